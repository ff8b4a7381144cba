#pragma once

// wgpu validates each dispatch, which takes microseconds, and puts a barrier between any two that
// share a buffer, which leaves the card idle for as long again. So we record the dispatches of
// generated kernels ourselves, straight into wgpu's command buffer, with only the barriers that
// they need. wgpu still submits that, and orders it with copies and with a user's own kernels.
//
// The way in is a command to clear a *marker* buffer. When wgpu passes that on to Vulkan, we record
// the dispatches in its place.

#include <map>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "backends/webgpu/vulkan/objects.h"
#include "backends/webgpu/vulkan/timestamps.h"

namespace numweft::webgpu::vulkan {

/// The dispatches of a batch are sorted into levels, with a barrier after each level. These are the
/// latest levels that read and write a buffer. They go on counting from batch to batch.
struct Hazards {
  int64_t last_read = -1;
  int64_t last_write = -1;
};

struct Binding {
  Handle buffer;
  Hazards* hazards;
  bool is_written;
};

struct Dispatch {
  Handle pipeline;
  Handle layout;
  std::array<uint32_t, 2> groups;
  /// A kernel has push constants, or else a uniform buffer at binding 0.
  std::span<const uint32_t> pushed{};
  DescriptorBufferInfo uniform{};
  std::span<const Binding> bindings;
};

/// Gathers the dispatches of one batch at a time. The caller does the locking, except for `layout`.
class Recorder {
 public:
  /// Every device with push descriptors takes this many.
  static constexpr size_t kMostBindings = 32;

  /// The device has push descriptors.
  Recorder(const Device& device, Handle marker);

  /// The layout of a pipeline whose dispatches go through here, or null if the driver has no room.
  /// With no push constants, the first of the bindings is a uniform buffer.
  Handle layout(uint32_t bindings, uint32_t pushed_bytes);

  /// The dispatch goes in the first level that comes after all whose results it reads, and all that
  /// use what it writes. So it may overtake earlier ones, and runs beside others of its level.
  void add(const Dispatch& dispatch);
  /// The device writes the time when all earlier dispatches have ended, before later ones start.
  void add_timestamp(Query query);
  bool is_empty() const { return commands_.empty(); }

  /// Runs the calls of wgpu-native that clear the marker and finish the command buffer, and then
  /// starts a new batch. It says whether the dispatches were recorded.
  bool record_during(FunctionRef<void()> encode);

  /// What wgpu should call in place of the Vulkan function `name`, or null.
  static void* wrapper(std::string_view name);

 private:
  struct Range {
    uint32_t first;
    uint32_t count;
  };
  struct Command {
    int64_t level;
    Handle pipeline;
    Handle layout;
    std::array<uint32_t, 2> groups;
    /// Its parts of `words_` and `descriptors_`.
    Range pushed;
    Range descriptors;
    /// A timestamp has this and its level alone.
    Query query{};
  };

  static void fill_buffer(Handle commands, Handle buffer, uint64_t offset, uint64_t bytes,
                          uint32_t value);
  void record(Handle commands);
  void record(Handle commands, const Command& command) const;

  Handle device_;
  Handle marker_;
  void (*bind_pipeline_)(Handle, int32_t, Handle) = nullptr;
  void (*push_descriptors_)(Handle, int32_t, Handle, uint32_t, uint32_t,
                            const WriteDescriptorSet*) = nullptr;
  void (*push_constants_)(Handle, Handle, uint32_t, uint32_t, uint32_t, const void*) = nullptr;
  void (*dispatch_)(Handle, uint32_t, uint32_t, uint32_t) = nullptr;
  void (*barrier_)(Handle, uint32_t, uint32_t, uint32_t, uint32_t, const MemoryBarrier*, uint32_t,
                   const void*, uint32_t, const void*) = nullptr;
  void (*reset_queries_)(Handle, Handle, uint32_t, uint32_t) = nullptr;
  void (*write_timestamp_)(Handle, uint32_t, Handle, uint32_t) = nullptr;

  /// Layouts are few, and last as long as the device.
  std::map<std::pair<uint32_t, uint32_t>, Handle> layouts_;
  std::mutex layouts_mutex_;

  std::vector<Command> commands_;
  std::vector<uint32_t> words_;
  std::vector<DescriptorBufferInfo> descriptors_;
  int64_t first_level_ = 0;
  int64_t last_level_ = 0;
};

}  // namespace numweft::webgpu::vulkan
