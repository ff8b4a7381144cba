#include "backends/cuda/runtime/lenders.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/runtime/memory.h"

namespace numweft::cuda {
namespace {

/// The size of the allocation that the storage lies in, which may be much larger than the array.
int64_t allocation_bytes(const DeviceStorage& storage) {
  // The driver allocates in pages of this size. It is also the guess for memory that the driver
  // does not know.
  constexpr size_t kPageBytes = 2 << 20;
  size_t bytes = 0;
  driver().pointer_attribute(&bytes, PointerAttribute::kAllocationBytes,
                             std::bit_cast<DeviceAddress>(storage.data()));
  return static_cast<int64_t>(std::max(bytes, kPageBytes));
}

}  // namespace

void Lenders::give_back(const DeviceStorage& storage, std::shared_ptr<const void> owner) noexcept {
  if_driver_works(context_, [&] {
    std::vector<OwnedEvent> events;
    if (storage.lent_elsewhere) events.push_back(context_.record_all_streams());
    for (uint32_t streams = storage.usage.streams(); streams != 0; streams &= streams - 1) {
      const int id = std::countr_zero(streams);
      if (driver().query_stream(context_.stream(id)) == kNotReady)
        events.push_back(context_.record_stream(id));
    }
    if (events.empty()) return;
    const int64_t bytes = allocation_bytes(storage);
    const std::lock_guard lock(mutex_);
    waiting_.push_back({std::move(owner), std::move(events), bytes});
    waiting_bytes_ += bytes;
  });
  release_finished();
}

void Lenders::release_finished() noexcept {
  // This many owners may wait whatever their size, since JAX cuts all its arrays from one huge
  // allocation.
  constexpr size_t kFew = 2;
  if (waiting_bytes_ == 0) return;
  // This is declared first so that the owners are released last, outside the lock and the context.
  std::vector<std::shared_ptr<const void>> finished;
  if_driver_works(context_, [&] {
    const std::lock_guard lock(mutex_);
    for (; !waiting_.empty(); waiting_.pop_front()) {
      Lender& oldest = waiting_.front();
      const bool must_wait = waiting_.size() > kFew && waiting_bytes_ > most_bytes_;
      for (const OwnedEvent& event : oldest.events) {
        if (must_wait) driver().synchronize_event(event.get());
        if (driver().query_event(event.get()) == kNotReady) return;
      }
      finished.push_back(std::move(oldest.owner));
      waiting_bytes_ -= oldest.bytes;
    }
  });
}

}  // namespace numweft::cuda
