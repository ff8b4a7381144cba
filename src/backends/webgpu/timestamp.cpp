#include "backends/webgpu/queue.h"
#include "core/observers.h"

namespace numweft::webgpu {

class Queue::DeviceTimestamp final : public Timestamp {
 public:
  DeviceTimestamp(Queue& queue, vulkan::QueryPools& pools)
      : queue_(queue), pools_(pools), query_(pools.take()) {}
  DeviceTimestamp(const DeviceTimestamp&) = delete;
  DeviceTimestamp& operator=(const DeviceTimestamp&) = delete;
  ~DeviceTimestamp() override {
    if (!is_forked_child()) pools_.give_back(query_);
  }

  vulkan::Query query() const { return query_; }
  void wait() const override { ticks(); }
  double microseconds_since(const Timestamp& earlier) const override {
    const auto elapsed =
        static_cast<int64_t>(ticks() - static_cast<const DeviceTimestamp&>(earlier).ticks());
    return static_cast<double>(elapsed) * api().QueueGetTimestampPeriod(queue_.queue_) / 1e3;
  }

 private:
  uint64_t ticks() const {
    if (ticks_ == 0) {
      queue_.synchronize();
      ticks_ = pools_.ticks(query_);
    }
    return ticks_;
  }

  Queue& queue_;
  vulkan::QueryPools& pools_;
  vulkan::Query query_;
  /// It is 0 until it has been read.
  mutable std::atomic<uint64_t> ticks_ = 0;
};

std::unique_ptr<Timestamp> Queue::timestamp() {
  if (!recorder_ || !queries_) return nullptr;
  const auto held = lock();
  auto timestamp = std::make_unique<DeviceTimestamp>(*this, *queries_);
  recorder_->add_timestamp(timestamp->query());
  // An event is sent at once, so that the host's later work counts towards the next one.
  if (!is_profiled()) submit();
  return timestamp;
}

}  // namespace numweft::webgpu
