#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/cuda/runtime/context.h"

namespace numweft::cuda {

class DeviceStorage;

/// The owners of borrowed memory that has been dropped while the card still works on it. Each is
/// kept with events that mark the end of that work, so that the host need not wait for it.
class Lenders {
 public:
  /// Once the memory held back in this way exceeds `most_bytes`, the host does wait, to release it.
  Lenders(Context& context, int64_t most_bytes) : context_(context), most_bytes_(most_bytes) {}

  /// Releases `owner` now if the card has finished with `storage`, and otherwise keeps it.
  void give_back(const DeviceStorage& storage, std::shared_ptr<const void> owner) noexcept;
  /// Releases the owners whose work has ended. That runs their code, so no lock may be held.
  void release_finished() noexcept;

 private:
  struct Lender {
    std::shared_ptr<const void> owner;
    std::vector<OwnedEvent> events;
    int64_t bytes;
  };

  Context& context_;
  int64_t most_bytes_;
  std::mutex mutex_;
  /// Oldest first.
  std::deque<Lender> waiting_;
  std::atomic<int64_t> waiting_bytes_ = 0;
};

}  // namespace numweft::cuda
