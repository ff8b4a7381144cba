#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/storage.h"
#include "numweft/runtime.h"

namespace numweft::cpu {

inline constexpr int64_t kHugePage = 2 << 20;

/// What malloc gave, before it was aligned.
struct Block {
  void* address;
  int64_t bytes;
};

/// Scratch memory for one thread, aligned to a cache line. Unless it is large, it takes no lock and
/// updates no shared counter, since contention for those could outlast the work.
class Scratch final : public Storage {
 public:
  explicit Scratch(int64_t bytes) : Scratch(acquire(bytes), bytes >= kHugePage) {}
  /// For the working copy of a whole array, which the statistics count as they do the array.
  static Scratch counted(int64_t bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() override;

 private:
  Scratch(Block block, bool is_counted);
  static Block acquire(int64_t bytes);

  Block block_;
  bool is_counted_;
};

std::shared_ptr<Storage> allocate(int64_t bytes);
std::shared_ptr<Storage> borrow(void* data, std::shared_ptr<const void> owner);

/// Arrays of a few hundred bytes live inside their storage, and are not counted.
MemoryStats memory_stats();
void empty_cache();

}  // namespace numweft::cpu
