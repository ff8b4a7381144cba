#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "numweft/core/device.h"

namespace numweft {

/// The library's version, such as "0.1.0".
NUMWEFT_API std::string_view version();

/// How many threads work on the CPU. It starts as NUMWEFT_NUM_THREADS, or else the number of
/// processors that this process may use. Results do not depend on it.
NUMWEFT_API int get_num_threads();
NUMWEFT_API void set_num_threads(int count);

/// Sizes are after rounding up to the allocator's size classes.
struct MemoryStats {
  int64_t allocated_bytes = 0;
  /// The most that was allocated at once since the start, or since `empty_cache`.
  int64_t peak_bytes = 0;
  /// Freed, and kept for reuse.
  int64_t cached_bytes = 0;
};

NUMWEFT_API MemoryStats memory_stats(Device device = default_device());

/// Gives the memory that is kept for reuse back to the system, and resets the peak.
NUMWEFT_API void empty_cache(Device device = default_device());

class Event;

/// A queue of work on one device. Work on different streams may overlap; where it touches the
/// same array, the library orders it. The CPU runs all work at once, whatever the stream.
class NUMWEFT_API Stream {
 public:
  /// Streams come from a fixed pool of 23 per device, which are handed out round-robin.
  explicit Stream(Device device = default_device());

  /// Wraps the CUDA stream `handle`. The caller owns it, and must keep it alive until this Stream
  /// and its copies are destroyed. 0 and 1 are the legacy default stream. A device may have 8 other
  /// wrapped streams at once.
  static Stream from_handle(intptr_t handle, Device device = Device(DeviceKind::kCuda));

  Device device() const { return device_; }
  /// Its cudaStream_t, or 0 on other devices.
  intptr_t handle() const;
  void synchronize() const;
  /// Its later work starts only once the device has reached `event`. The host does not wait.
  void wait(const Event& event) const;

 private:
  friend class StreamScope;
  Stream(Device device, std::shared_ptr<const int> id) : device_(device), id_(std::move(id)) {}

  Device device_;
  std::shared_ptr<const int> id_;
};

/// While it lives, this thread's work on the stream's device goes to that stream.
class NUMWEFT_API StreamScope {
 public:
  explicit StreamScope(const Stream& stream);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();

 private:
  Stream stream_;
  int previous_id_;
};

class Timestamp;

/// The end of the work that this thread's stream had when the event was made. On CUDA, making one
/// does not wait for that work.
class NUMWEFT_API Event {
 public:
  explicit Event(Device device = default_device());

  Device device() const { return device_; }
  /// Waits until the device has reached it.
  void synchronize() const;
  /// The device's time between the two. It waits for both.
  double seconds_since(const Event& earlier) const;

 private:
  friend class Stream;
  Device device_;
  std::shared_ptr<const Timestamp> timestamp_;
};

/// The compiled GPU kernels that are kept on disk.
struct KernelCacheInfo {
  /// Empty if there is no place to keep them.
  std::string directory;
  int64_t entries = 0;
  int64_t bytes = 0;
};

NUMWEFT_API KernelCacheInfo kernel_cache_info();
NUMWEFT_API void clear_kernel_cache();

namespace detail {
/// For a language binding. Long calls run `check` now and then, and it throws to stop them.
NUMWEFT_API void set_interruption_check(void (*check)());
}  // namespace detail

}  // namespace numweft
