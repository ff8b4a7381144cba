#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/runtime/driver.h"

namespace numweft::cuda {

/// Which streams have work on a block of memory: the last that wrote it, and all since.
class Usage {
 public:
  Usage() = default;
  Usage(const Usage& other) : bits_(other.bits_.load()) {}
  Usage& operator=(const Usage& other) {
    bits_ = other.bits_.load();
    return *this;
  }
  ~Usage() = default;

  /// A bit for each stream.
  uint32_t streams() const { return static_cast<uint32_t>(bits_.load(std::memory_order_relaxed)); }

  /// The streams that new work on `stream` must wait for.
  uint32_t conflicts(int stream, bool writes) const;
  /// Notes that work, once its waits are queued.
  void add(int stream, bool writes);

 private:
  /// The streams, and above them the writer's bit again.
  std::atomic<uint64_t> bits_ = 0;
};

struct LaunchShape {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;

  friend bool operator==(const LaunchShape&, const LaunchShape&) = default;
};

struct LaunchArguments {
  std::span<void*> pointers;
  /// Of what each points to. Empty if all have 8 bytes.
  std::span<const size_t> sizes{};
};

/// A launch that has been written down.
struct Launch {
  FunctionHandle function;
  LaunchShape shape;
  std::vector<uint64_t> words{};
  /// The word at which each argument starts.
  std::vector<size_t> starts{};

  friend bool operator==(const Launch&, const Launch&) = default;
};

/// While it is set, this thread's launches go here, and not to the device.
inline thread_local std::vector<Launch>* diverted_launches = nullptr;

struct DestroyEvent {
  void operator()(EventHandle event) const { driver().destroy_event(event); }
};
/// A stream that waits for an event goes on waiting after the event is destroyed.
using OwnedEvent = std::unique_ptr<OpaqueEvent, DestroyEvent>;

/// One card's primary context, which other libraries share, and our streams on it.
class Context {
 public:
  static constexpr int kStreams = 32;
  /// The numbers from here on are for streams that users own.
  static constexpr int kFirstBorrowed = 24;

  Context(int index, bool overlaps_kernels);

  /// While it lives, the context is this thread's. The methods below that call the driver need one.
  /// It leaves the thread as it found it, even with no context, since other libraries take the
  /// thread's context to say which card is meant by "cuda".
  class Scope {
   public:
    explicit Scope(Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    std::optional<ContextHandle> to_restore_;
  };

  int index() const { return index_; }

  /// This thread's stream. Stream 0 is the legacy default stream, where other libraries work too.
  int& stream_id() const;
  StreamHandle stream() const { return stream(stream_id()); }
  StreamHandle stream(int id) const { return streams_[id]; }
  int next_stream();
  std::shared_ptr<const int> borrow_stream(StreamHandle handle);

  /// Orders the next work on this thread's stream after whatever else uses the memory.
  void use(Usage& usage, bool writes) const {
    const int id = stream_id();
    if (const uint32_t earlier = usage.conflicts(id, writes)) make_wait(stream(id), earlier);
    usage.add(id, writes);
  }
  /// `streams` has a bit for each of ours that `waiter` waits for.
  void make_wait(StreamHandle waiter, uint32_t streams) const;
  /// An event at the end of the work that one of our streams has so far.
  OwnedEvent record_stream(int id) const;
  /// An event at the end of the work of all streams, those of other libraries too. With a driver
  /// before CUDA 12.5, which has no such events, the host waits for that work instead.
  OwnedEvent record_all_streams();

  FunctionHandle load(const std::string& binary, const std::string& name, int shared_bytes) const;
  void launch(FunctionHandle function, const LaunchShape& shape,
              const LaunchArguments& arguments) const;
  /// For a kernel that does not wait for earlier ones by itself. `config` has the sizes alone.
  void launch_plainly(FunctionHandle function, LaunchConfig config, unsigned cluster,
                      void** arguments) const;

 private:
  ContextHandle handle();
  /// Memory remembers a stream by its number, so the one that takes a number waits for the last.
  void hand_over(int id, StreamHandle successor);

  struct Loan {
    std::weak_ptr<const int> holders;
    /// Has the number between loans, as the user may destroy theirs.
    StreamHandle keeper = nullptr;
  };

  int index_;
  bool overlaps_kernels_;
  /// Making a context takes time and memory, so listing devices does not.
  std::once_flag retained_;
  ContextHandle handle_ = nullptr;
  std::mutex streams_mutex_;
  std::array<std::atomic<StreamHandle>, kStreams> streams_{};
  std::array<Loan, kStreams - kFirstBorrowed> loans_{};
  int last_stream_ = 0;
};

/// For destructors. At exit or in a forked child the driver is gone, and there is nothing to wait
/// for or to free.
template <class Work>
void if_driver_works(Context& context, const Work& work) noexcept {
  try {
    const Context::Scope scope(context);
    work();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call reports it
  }
}

/// A kernel that `Context::load` gave, which is unloaded with this object.
class OwnedFunction {
 public:
  OwnedFunction(Context& context, FunctionHandle function)
      : context_(context), function_(function) {}
  OwnedFunction(const OwnedFunction&) = delete;
  OwnedFunction& operator=(const OwnedFunction&) = delete;
  ~OwnedFunction();

  FunctionHandle get() const { return function_; }

 private:
  Context& context_;
  FunctionHandle function_;
};

/// The most cards that one process can use.
inline constexpr int kMostDevices = 64;

}  // namespace numweft::cuda
