#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/shapes.h"
#include "numweft/runtime.h"

namespace numweft {

/// Eight sizes to each doubling: a block wastes at most an eighth, and serves many nearby requests.
inline int64_t size_class(int64_t bytes) {
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  // No device has this much, and rounding it up would overflow.
  if (octave >= int64_t{1} << 62) return bytes;
  return round_up(std::max<int64_t>(bytes, 1), std::max<int64_t>(octave / 8, 512));
}

/// Freed blocks by size, waiting for reuse. `Block` has a member `bytes`. The owner does the
/// locking.
template <class Block>
class BlockPool {
 public:
  /// The last block of this size to be freed that is `suitable`: the likeliest to be in a cache.
  template <class Suitable>
  std::optional<Block> take(int64_t bytes, const Suitable& suitable) {
    const auto bin = bins_.find(bytes);
    if (bin == bins_.end()) return std::nullopt;
    std::vector<Block>& blocks = bin->second;
    const auto found = std::find_if(blocks.rbegin(), blocks.rend(), suitable);
    if (found == blocks.rend()) return std::nullopt;
    const Block block = std::move(*found);
    blocks.erase(std::next(found).base());
    cached_bytes_ -= bytes;
    return block;
  }
  std::optional<Block> take(int64_t bytes) {
    return take(bytes, [](const Block&) { return true; });
  }

  /// Any block of this size, once so many are waiting that making another would be waste.
  std::optional<Block> take_if_several(int64_t bytes) {
    constexpr size_t kSeveral = 4;
    const auto bin = bins_.find(bytes);
    return bin != bins_.end() && bin->second.size() >= kSeveral ? take(bytes) : std::nullopt;
  }

  void keep(const Block& block) {
    bins_[block.bytes].push_back(block);
    cached_bytes_ += block.bytes;
  }

  /// Hands every block to `release`.
  template <class Release>
  void drain(const Release& release) {
    for (const auto& [bytes, blocks] : bins_) std::ranges::for_each(blocks, release);
    bins_.clear();
    cached_bytes_ = 0;
  }

  int64_t cached_bytes() const { return cached_bytes_; }

 private:
  std::map<int64_t, std::vector<Block>> bins_;
  int64_t cached_bytes_ = 0;
};

/// The bytes in use on a device. Threads may share it.
class MemoryMeter {
 public:
  void add(int64_t bytes) {
    const int64_t now = allocated_.fetch_add(bytes, std::memory_order_relaxed) + bytes;
    int64_t peak = peak_.load(std::memory_order_relaxed);
    while (now > peak && !peak_.compare_exchange_weak(peak, now, std::memory_order_relaxed)) {
    }
  }
  void reset_peak() { peak_ = allocated_.load(); }
  MemoryStats stats(int64_t cached_bytes) const { return {allocated_, peak_, cached_bytes}; }

 private:
  std::atomic<int64_t> allocated_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

}  // namespace numweft
