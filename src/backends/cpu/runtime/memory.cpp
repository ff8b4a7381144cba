// The CPU's caching allocator, and per-thread scratch memory.

#include "backends/cpu/runtime/memory.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "backends/cpu/runtime/cache.h"
#include "base/errors.h"
#include "base/machine.h"
#include "base/process.h"
#include "core/block_pool.h"

namespace numweft::cpu {
namespace {

/// Below this, malloc reuses memory well by itself.
constexpr int64_t kSmallestPooled = 64 << 10;

struct Heap {
  std::mutex mutex;
  BlockPool<Block> pool;
  MemoryMeter meter;
  /// A cap on cached memory, besides BlockPool's own. Linux kills a process that runs out of memory
  /// instead of failing an allocation, so there would be no chance to free the cache.
  int64_t most_cached = available_memory_bytes() / 16;
};

Heap& heap() {
  static Heap* const instance = [] {
    const auto lock = [] { heap().mutex.lock(); };
    const auto unlock = [] { heap().mutex.unlock(); };
    call_at_fork({.before = lock, .in_parent = unlock, .in_child = unlock});
    return new Heap;
  }();
  return *instance;
}

int64_t alignment_for(int64_t bytes) { return bytes >= kHugePage ? kHugePage : kCacheLine; }

/// Large blocks start half way into a page, to avoid 4K aliasing with malloc's, which start just
/// into one. AMD's processors copy slowly when the destination's page offset is a little above the
/// source's.
int64_t skew_for(int64_t bytes) { return bytes >= kHugePage ? 2048 : 0; }

std::byte* aligned_start(const Block& block) {
  const auto misplaced = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(block.address));
  return static_cast<std::byte*>(block.address) + (misplaced & (alignment_for(block.bytes) - 1)) +
         skew_for(block.bytes);
}

// Aligning by hand is several times faster than aligned_alloc for small blocks.
Block fresh_block(int64_t bytes) {
  const size_t reach = static_cast<size_t>(bytes) + skew_for(bytes);
  const Block block{std::malloc(reach + alignment_for(bytes)), bytes};
  if (block.address != nullptr && bytes >= kHugePage)
    prefer_huge_pages(aligned_start(block) - skew_for(bytes), reach);
  return block;
}

/// Tells AddressSanitizer where an array ends, in memory that is larger.
void allow_only([[maybe_unused]] std::byte* start, [[maybe_unused]] int64_t used,
                [[maybe_unused]] int64_t capacity) {
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(start, capacity);
  ASAN_UNPOISON_MEMORY_REGION(start, used);
#endif
}

void free_block(const Block& block) { std::free(block.address); }

void free_cached_blocks() {
  const std::scoped_lock lock(heap().mutex);
  heap().pool.drain(free_block);
}

Block required_block(int64_t bytes) {
  Block block = fresh_block(bytes);
  if (block.address == nullptr) {
    free_cached_blocks();
    block = fresh_block(bytes);
  }
  if (block.address == nullptr) {
    fail<MemoryError>("cpu is out of memory: cannot allocate {}", format_bytes(bytes));
  }
  return block;
}

Block fitted(const Block& block, int64_t used) {
  allow_only(aligned_start(block), used, block.bytes);
  return block;
}

/// Allocates a block that the statistics count. Large ones are pooled, because faulting in fresh
/// pages takes longer than most operations on them.
Block take(int64_t used) {
  const int64_t bytes = used >= kSmallestPooled ? size_class(used) : used;
  std::optional<Block> block;
  if (bytes >= kSmallestPooled) {
    Heap& state = heap();
    const std::scoped_lock lock(state.mutex);
    block = state.pool.take(bytes);
    if (!block) block = state.pool.take_larger_if_full(bytes, state.meter);
    if (!block) state.pool.make_room(bytes, state.meter, free_block);
  }
  if (!block) block = required_block(bytes);
  heap().meter.add(block->bytes);
  return fitted(*block, used);
}

void give_back(const Block& block) {
  Heap& state = heap();
  state.meter.add(-block.bytes);
  allow_only(aligned_start(block), 0, block.bytes);
  if (block.bytes < kSmallestPooled || block.bytes > state.most_cached) return free_block(block);
  const std::scoped_lock lock(state.mutex);
  state.pool.keep(block);
  state.pool.shrink_to(state.most_cached, free_block);
}

class InlineStorage final : public Storage {
 public:
  static constexpr int64_t kCapacity = 256;
  explicit InlineStorage(int64_t used) : Storage(bytes_) { allow_only(bytes_, used, kCapacity); }

 private:
  alignas(16) std::byte bytes_[kCapacity];
};

class BorrowedStorage final : public Storage {
 public:
  BorrowedStorage(void* data, std::shared_ptr<const void> owner)
      : Storage(static_cast<std::byte*>(data)), owner_(std::move(owner)) {}

 private:
  std::shared_ptr<const void> owner_;
};

class Buffer final : public Storage {
 public:
  explicit Buffer(Block block) : Storage(aligned_start(block)), block_(block) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() override { give_back(block_); }

 private:
  Block block_;
};

/// The largest blocks of scratch that this thread has finished with.
struct Spares {
  Spares() = default;
  Spares(const Spares&) = delete;
  Spares& operator=(const Spares&) = delete;
  ~Spares() {
    std::ranges::for_each(blocks, free_block);
    // A static object's destructor may still run an operation, which must not use the spares.
    are_gone = true;
  }

  std::array<Block, 2> blocks{};
  static inline thread_local bool are_gone = false;
};

thread_local Spares spares;

bool may_be_spare(int64_t bytes) { return bytes >= kSmallestPooled && !Spares::are_gone; }

}  // namespace

Scratch::Scratch(Block block, bool is_counted)
    : Storage(aligned_start(block)), block_(block), is_counted_(is_counted) {}

Scratch Scratch::counted(int64_t bytes) {
  return bytes >= kSmallestPooled ? Scratch(take(bytes), true) : Scratch(bytes);
}

Block Scratch::acquire(int64_t bytes) {
  if (bytes >= kHugePage) return take(bytes);
  if (may_be_spare(bytes)) {
    for (Block& spare : spares.blocks) {
      if (spare.bytes >= bytes) return fitted(std::exchange(spare, {}), bytes);
    }
  }
  return fitted(required_block(bytes), bytes);
}

Scratch::~Scratch() {
  if (is_counted_) {
    give_back(block_);
    return;
  }
  if (may_be_spare(block_.bytes)) {
    allow_only(data(), 0, block_.bytes);
    Block& smaller = *std::ranges::min_element(spares.blocks, {}, &Block::bytes);
    if (smaller.bytes < block_.bytes) std::swap(smaller, block_);
  }
  free_block(block_);
}

std::shared_ptr<Storage> allocate(int64_t bytes) {
  if (bytes <= InlineStorage::kCapacity) return std::make_shared<InlineStorage>(bytes);
  return std::make_shared<Buffer>(take(bytes));
}

std::shared_ptr<Storage> borrow(void* data, std::shared_ptr<const void> owner) {
  return std::make_shared<BorrowedStorage>(data, std::move(owner));
}

MemoryStats memory_stats() {
  const std::scoped_lock lock(heap().mutex);
  return heap().meter.stats(heap().pool.cached_bytes());
}

void empty_cache() {
  free_cached_blocks();
  heap().meter.reset_peak();
}

}  // namespace numweft::cpu
