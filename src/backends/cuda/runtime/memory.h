#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "backends/cuda/runtime/context.h"
#include "backends/cuda/runtime/lenders.h"
#include "core/block_pool.h"
#include "core/storage.h"

namespace numweft::cuda {

/// Every Storage of a CUDA device is one of these.
class DeviceStorage : public Storage {
 public:
  Usage usage;
  /// Whether another library may have work on it, on a stream that we cannot watch.
  std::atomic<bool> lent_elsewhere = false;

  static DeviceStorage& of(Storage& storage) { return static_cast<DeviceStorage&>(storage); }

 protected:
  using Storage::Storage;
};

/// A caching allocator. It keeps freed blocks, up to BlockPool's cap, because the driver's own
/// calls are slow and wait for the device. A block can be reused at once: it remembers the streams
/// that used it, and its next writer waits for them.
class Allocator {
 public:
  Allocator(Context& context, int64_t card_bytes);

  std::shared_ptr<Storage> allocate(int64_t bytes);
  std::shared_ptr<Storage> borrow(void* data, std::shared_ptr<const void> owner);
  MemoryStats stats();
  void empty_cache();
  /// Returns to its owners the borrowed memory that the card has finished with. Called after a
  /// wait.
  void return_borrowed() { lenders_.release_finished(); }

 private:
  struct Block {
    DeviceAddress address;
    int64_t bytes;
    Usage usage;
  };
  class Owned;

  Block acquire(int64_t bytes);
  void release(Block block, bool was_lent_elsewhere) noexcept;
  void make_room(int64_t bytes);
  void free_cached_blocks();
  /// Waits for the card, and then returns the blocks to the driver.
  static void free_blocks(std::span<const Block> blocks);

  Context& context_;
  /// Whether blocks are cached. If not, each array is an exact allocation, whose bounds a sanitizer
  /// can check.
  bool pools_;
  std::mutex mutex_;
  BlockPool<Block> pool_;
  MemoryMeter meter_;
  Lenders lenders_;
};

}  // namespace numweft::cuda
