#pragma once

#include <mutex>
#include <vector>

#include "backends/webgpu/vulkan/types.h"

namespace numweft::webgpu::vulkan {

/// A slot into which the device writes the reading of its clock.
struct Query {
  Handle pool;
  uint32_t index;
};

/// Hands out queries, from pools that last as long as the device. Threads may share it.
class QueryPools {
 public:
  explicit QueryPools(Handle device) : device_(device) {}

  Query take();
  /// It may be taken again before the device has written it, since writes run in order.
  void give_back(Query query);
  /// The device must have finished the batch that writes it.
  uint64_t ticks(Query query) const;

 private:
  Handle device_;
  std::mutex mutex_;
  std::vector<Query> unused_;
};

}  // namespace numweft::webgpu::vulkan
