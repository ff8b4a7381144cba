#include "backends/webgpu/vulkan/timestamps.h"

#include "base/errors.h"

namespace numweft::webgpu::vulkan {

Query QueryPools::take() {
  const std::lock_guard lock(mutex_);
  if (unused_.empty()) {
    const QueryPoolCreateInfo info{.count = 1024};
    Handle pool = nullptr;
    if (call_loader("vkCreateQueryPool", device_, &info, Handle{}, &pool) != kSuccess)
      fail<MemoryError>("webgpu has no room for another timestamp");
    for (uint32_t index = 0; index < info.count; ++index) unused_.push_back({pool, index});
  }
  const Query query = unused_.back();
  unused_.pop_back();
  return query;
}

void QueryPools::give_back(Query query) {
  const std::lock_guard lock(mutex_);
  unused_.push_back(query);
}

uint64_t QueryPools::ticks(Query query) const {
  constexpr uint32_t kOf64Bits = 1;
  uint64_t ticks = 0;
  const Result result = call_loader("vkGetQueryPoolResults", device_, query.pool, query.index,
                                    uint32_t{1}, sizeof ticks, &ticks, sizeof ticks, kOf64Bits);
  if (result != kSuccess)
    fail<DeviceError>("WebGPU failed while reading a timestamp: Vulkan's result {}", result);
  return ticks;
}

}  // namespace numweft::webgpu::vulkan
