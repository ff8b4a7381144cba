#include "backends/webgpu/vulkan/recorder.h"

#include <algorithm>
#include <utility>

namespace numweft::webgpu::vulkan {
namespace {

/// One side of a barrier.
struct Scope {
  uint32_t stages;
  uint32_t writes;
  uint32_t reads;
};

constexpr Scope kKernels{.stages = 0x800, .writes = 0x40, .reads = 0x20};
/// It adds transfers, and reads of uniform buffers.
constexpr Scope kKernelsAndCopies{.stages = 0x1800, .writes = 0x1040, .reads = 0x828};

constexpr uint32_t kEndOfPipeline = 0x2000;

/// The recorder whose marker wgpu is about to clear on this thread.
thread_local Recorder* waiting = nullptr;

}  // namespace

Recorder::Recorder(const Device& device, Handle marker) : device_(device.handle), marker_(marker) {
  const auto find = [&]<class Function>(const char* name, Function& function) {
    function = reinterpret_cast<Function>(find_in_driver(device_, name));
  };
  find("vkCmdBindPipeline", bind_pipeline_);
  find("vkCmdPushDescriptorSetKHR", push_descriptors_);
  find("vkCmdPushConstants", push_constants_);
  find("vkCmdDispatch", dispatch_);
  find("vkCmdPipelineBarrier", barrier_);
  find("vkCmdResetQueryPool", reset_queries_);
  find("vkCmdWriteTimestamp", write_timestamp_);
}

Handle Recorder::layout(uint32_t bindings, uint32_t pushed_bytes) {
  const std::lock_guard lock(layouts_mutex_);
  Handle& layout = layouts_[{bindings, pushed_bytes}];
  if (layout != nullptr) return layout;
  std::vector<DescriptorSetLayoutBinding> entries(bindings);
  for (uint32_t i = 0; i < bindings; ++i)
    entries[i] = {i, i == 0 && pushed_bytes == 0 ? kUniformBuffer : kStorageBuffer};
  const auto create = [&](const char* name, const void* info) {
    Handle made = nullptr;
    return call_loader(name, device_, info, Handle{}, &made) == kSuccess ? made : nullptr;
  };
  const DescriptorSetLayoutCreateInfo set_info{.binding_count = bindings,
                                               .bindings = entries.data()};
  Handle set = create("vkCreateDescriptorSetLayout", &set_info);
  if (set == nullptr) return nullptr;
  const PushConstantRange range{.bytes = pushed_bytes};
  const PipelineLayoutCreateInfo info{
      .sets = &set, .range_count = pushed_bytes > 0 ? 1U : 0U, .ranges = &range};
  return layout = create("vkCreatePipelineLayout", &info);
}

void Recorder::add(const Dispatch& dispatch) {
  int64_t level = first_level_;
  for (const auto& [buffer, hazards, is_written] : dispatch.bindings)
    level = std::max({level, hazards->last_write + 1, is_written ? hazards->last_read + 1 : 0});
  last_level_ = std::max(last_level_, level);

  const auto first_word = static_cast<uint32_t>(words_.size());
  const auto first_descriptor = static_cast<uint32_t>(descriptors_.size());
  words_.insert(words_.end(), dispatch.pushed.begin(), dispatch.pushed.end());
  if (dispatch.pushed.empty()) descriptors_.push_back(dispatch.uniform);
  for (const auto& [buffer, hazards, is_written] : dispatch.bindings) {
    descriptors_.push_back({buffer});
    int64_t& last = is_written ? hazards->last_write : hazards->last_read;
    last = std::max(last, level);
  }
  commands_.push_back(
      {.level = level,
       .pipeline = dispatch.pipeline,
       .layout = dispatch.layout,
       .groups = dispatch.groups,
       .pushed = {first_word, static_cast<uint32_t>(dispatch.pushed.size())},
       .descriptors = {first_descriptor,
                       static_cast<uint32_t>(descriptors_.size()) - first_descriptor}});
}

void Recorder::add_timestamp(Query query) {
  // Within a level the order is kept, so it comes after the last level's dispatches.
  commands_.push_back({.level = last_level_, .query = query});
  first_level_ = ++last_level_;
}

bool Recorder::record_during(FunctionRef<void()> encode) {
  waiting = this;
  encode();
  commands_.clear();
  words_.clear();
  descriptors_.clear();
  first_level_ = ++last_level_;
  return std::exchange(waiting, nullptr) == nullptr;
}

void Recorder::record(Handle commands) {
  const auto barrier = [&](const Scope& earlier, const Scope& later) {
    const MemoryBarrier memory{.earlier_accesses = earlier.writes,
                               .later_accesses = later.reads | later.writes};
    barrier_(commands, earlier.stages, later.stages, 0, 1, &memory, 0, nullptr, 0, nullptr);
  };
  std::ranges::stable_sort(commands_, {}, &Command::level);
  // wgpu does not know which buffers these dispatches use, so they are fenced on both sides.
  barrier(kKernelsAndCopies, kKernelsAndCopies);
  const Command* before = nullptr;
  for (const Command& command : commands_) {
    if (const auto [pool, index] = command.query; pool != nullptr) {
      reset_queries_(commands, pool, index, 1);
      write_timestamp_(commands, kEndOfPipeline, pool, index);
      continue;
    }
    if (before != nullptr && before->level != command.level) barrier(kKernels, kKernels);
    if (before == nullptr || before->pipeline != command.pipeline)
      bind_pipeline_(commands, kComputeBindPoint, command.pipeline);
    record(commands, command);
    before = &command;
  }
  barrier(kKernels, kKernelsAndCopies);
}

void Recorder::record(Handle commands, const Command& command) const {
  // One write may run on through all the bindings of its type.
  const DescriptorBufferInfo* descriptors = &descriptors_[command.descriptors.first];
  const uint32_t uniforms = command.pushed.count == 0 ? 1 : 0;
  const std::array writes{
      WriteDescriptorSet{.binding = uniforms,
                         .count = command.descriptors.count - uniforms,
                         .descriptor_type = kStorageBuffer,
                         .buffers = descriptors + uniforms},
      WriteDescriptorSet{
          .binding = 0, .count = 1, .descriptor_type = kUniformBuffer, .buffers = descriptors}};
  push_descriptors_(commands, kComputeBindPoint, command.layout, 0, 1 + uniforms, writes.data());
  if (uniforms == 0) {
    push_constants_(commands, command.layout, kComputeShader, 0, command.pushed.count * 4,
                    &words_[command.pushed.first]);
  }
  dispatch_(commands, command.groups[0], command.groups[1], 1);
}

// No fill ever reaches the driver. Apart from the marker, wgpu only fills the parts of a buffer
// that it has not seen written, with zeros, and that would erase the results of recorded
// dispatches.
void Recorder::fill_buffer(Handle commands, Handle buffer, uint64_t /*offset*/, uint64_t /*bytes*/,
                           uint32_t /*value*/) {
  if (waiting != nullptr && buffer == waiting->marker_)
    std::exchange(waiting, nullptr)->record(commands);
}

void* Recorder::wrapper(std::string_view name) {
  return name == "vkCmdFillBuffer" ? reinterpret_cast<void*>(fill_buffer) : nullptr;
}

}  // namespace numweft::webgpu::vulkan
