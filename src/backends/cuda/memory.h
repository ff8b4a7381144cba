#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "backends/cuda/context.h"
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

/// Keeps freed blocks, because the driver's own calls are slow and wait for the device. A block
/// can be reused at once: it remembers the streams that used it, and its next writer waits for
/// them.
class Allocator {
 public:
  explicit Allocator(Context& context);

  std::shared_ptr<Storage> allocate(int64_t bytes);
  std::shared_ptr<Storage> borrow(void* data, std::shared_ptr<const void> owner);
  MemoryStats stats();
  void empty_cache();

 private:
  struct Block {
    DeviceAddress address;
    int64_t bytes;
    Usage usage;
  };
  class Owned;

  Block acquire(int64_t bytes);
  void release(const Block& block, bool must_wait) noexcept;
  void free_cached_blocks();

  Context& context_;
  /// Without it, each array is an exact allocation of its own, whose ends a sanitizer can see.
  bool pools_;
  std::mutex mutex_;
  BlockPool<Block> pool_;
  MemoryMeter meter_;
};

}  // namespace numweft::cuda
