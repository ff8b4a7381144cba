// The caching allocator's bookkeeping, which back ends share: size classes, statistics, and free
// lists.

#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "core/shapes.h"
#include "numweft/runtime.h"

namespace numweft {

/// Rounds a request up to its size class. There are eight classes to each doubling, at least 512
/// bytes apart, so a large block wastes at most an eighth and serves many nearby sizes.
inline int64_t size_class(int64_t bytes) {
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  // No device has this much, and rounding it up would overflow.
  if (octave >= int64_t{1} << 62) return bytes;
  return round_up(std::max<int64_t>(bytes, 1), std::max<int64_t>(octave / 8, 512));
}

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
  int64_t allocated_bytes() const { return allocated_; }
  int64_t peak_bytes() const { return peak_; }
  MemoryStats stats(int64_t cached_bytes) const { return {allocated_, peak_, cached_bytes}; }

 private:
  std::atomic<int64_t> allocated_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

/// Freed blocks by size, waiting for reuse. `Block` has a member `bytes`. The owner does the
/// locking, and serves a request with `take`, or else `take_larger_if_full`, or else `make_room`
/// and a new block from the driver.
///
/// The cap is on the memory that is held, in use or cached, and follows the most that has been in
/// use at once. Only a new block adds to what is held, so only `make_room` evicts, and a loop that
/// finds all its blocks here never calls the driver, however much it frees at each step.
template <class Block>
class BlockPool {
 public:
  /// Takes the most recently freed `suitable` block of this size, which is the likeliest to be
  /// still in a cache.
  template <class Suitable>
  std::optional<Block> take(int64_t bytes, const Suitable& suitable) {
    const auto bin = bins_.find(bytes);
    if (bin == bins_.end()) return std::nullopt;
    Bin& entries = bin->second;
    const auto found = std::find_if(entries.rbegin(), entries.rend(),
                                    [&](const Entry& entry) { return suitable(entry.block); });
    if (found == entries.rend()) return std::nullopt;
    const Block block = std::move(found->block);
    entries.erase(std::next(found).base());
    cached_bytes_ -= bytes;
    return block;
  }
  std::optional<Block> take(int64_t bytes) {
    return take(bytes, [](const Block&) { return true; });
  }

  /// Takes any block of this size, but only if so many are cached that allocating another would be
  /// wasteful.
  std::optional<Block> take_if_several(int64_t bytes) {
    constexpr size_t kSeveral = 4;
    const auto bin = bins_.find(bytes);
    return bin != bins_.end() && bin->second.size() >= kSeveral ? take(bytes) : std::nullopt;
  }

  /// Takes the smallest block of up to twice this size, if allocating a new one would exceed the
  /// cap. A loop whose sizes vary, as with batches of several lengths, then needs no separate set
  /// of blocks for each length.
  std::optional<Block> take_larger_if_full(int64_t bytes, const MemoryMeter& meter) {
    if (cached_bytes_ <= most_cached(kUsualMultiple, bytes, meter)) return std::nullopt;
    for (auto bin = bins_.lower_bound(bytes); bin != bins_.end() && bin->first / 2 <= bytes;
         ++bin) {
      if (!bin->second.empty()) return take(bin->first);
    }
    return std::nullopt;
  }

  /// Hands the longest-unused blocks to `release`, until a new one of this size is within the cap.
  template <class Release>
  void make_room(int64_t bytes, const MemoryMeter& meter, const Release& release) {
    const int multiple = evicted_sizes_.contains(bytes) ? kLoopMultiple : kUsualMultiple;
    shrink_to(most_cached(multiple, bytes, meter), release);
  }

  void keep(const Block& block) {
    bins_[block.bytes].push_back({block, ++clock_});
    cached_bytes_ += block.bytes;
  }

  /// Hands the longest-unused blocks to `release`, until at most `bytes` are cached.
  template <class Release>
  void shrink_to(int64_t bytes, const Release& release) {
    const auto oldest_time = [](const auto& bin) {
      return bin.second.empty() ? INT64_MAX : bin.second.front().freed_at;
    };
    while (cached_bytes_ > bytes) {
      auto& [size, entries] = *std::ranges::min_element(bins_, {}, oldest_time);
      release(entries.front().block);
      entries.pop_front();
      cached_bytes_ -= size;
      evicted_sizes_.insert(size);
    }
  }

  /// Hands every block to `release`.
  template <class Release>
  void drain(const Release& release) {
    shrink_to(0, release);
    bins_.clear();
    evicted_sizes_.clear();
  }

  int64_t cached_bytes() const { return cached_bytes_; }

 private:
  struct Entry {
    Block block;
    int64_t freed_at;
  };
  using Bin = std::deque<Entry>;

  /// The cap is this many times the peak, and `kSlackBytes` more.
  static constexpr int kUsualMultiple = 2;
  /// The higher multiple for a size that is requested again after its eviction. That indicates a
  /// loop whose phases use different sizes, and which would otherwise evict on every round.
  static constexpr int kLoopMultiple = 4;
  static constexpr int64_t kSlackBytes = 64 << 20;

  /// The most bytes that may stay cached once a new block of `bytes` has been allocated.
  static int64_t most_cached(int multiple, int64_t bytes, const MemoryMeter& meter) {
    // An absurd request will fail, and must not overflow before that.
    const int64_t in_use = meter.allocated_bytes() + std::min(bytes, int64_t{1} << 56);
    return multiple * std::max(meter.peak_bytes(), in_use) + kSlackBytes - in_use;
  }

  std::map<int64_t, Bin> bins_;
  std::set<int64_t> evicted_sizes_;
  int64_t cached_bytes_ = 0;
  int64_t clock_ = 0;
};

}  // namespace numweft
