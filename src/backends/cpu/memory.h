#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/storage.h"
#include "numweft/runtime.h"

namespace numweft::cpu {

/// Host memory, aligned to a cache line. Large blocks are kept for reuse, because touching fresh
/// pages takes longer than most operations on them.
class Buffer final : public Storage {
 public:
  explicit Buffer(int64_t bytes) : Buffer(acquire(bytes)) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() override;

  struct Block {
    void* address;
    int64_t bytes;
  };

 private:
  explicit Buffer(Block block);
  static Block acquire(int64_t bytes);

  Block block_;
};

std::shared_ptr<Storage> allocate(int64_t bytes);
std::shared_ptr<Storage> borrow(void* data, std::shared_ptr<const void> owner);

/// Arrays of a few hundred bytes live inside their storage, and are not counted.
MemoryStats memory_stats();
void empty_cache();

int64_t physical_memory_bytes();

}  // namespace numweft::cpu
