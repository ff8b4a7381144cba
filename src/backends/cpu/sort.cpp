// Sorting, selecting and searching, on unsigned keys that are ordered as the elements are.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/thread_pool.h"
#include "numweft/runtime.h"

namespace numweft::cpu {
namespace {

/// The fewest keys that are worth a thread.
constexpr int64_t kLeastPart = 16384;

/// `ir::sort_key`, for elements that are held as `Bits`.
template <class Bits>
class Keys {
 public:
  Keys(DType dtype, bool descending)
      : is_float_(is_floating(dtype)),
        largest_number_(is_float_ ? largest_number_bits(dtype) : 0),
        flipped_((descending ? kAll : 0) ^ (is_signed_integer(dtype) ? kSign : 0)) {}

  Bits operator()(Bits bits) const {
    const Bits magnitude = bits & (kSign - 1);
    const Bits ordered = bits < kSign ? kSign + magnitude : kSign - magnitude;
    return (!is_float_ ? bits : magnitude > largest_number_ ? kAll : ordered) ^ flipped_;
  }

  /// The inverse, but for the signs of zeros and the bits of NaN.
  Bits element(Bits key) const {
    const Bits plain = key ^ flipped_;
    return !is_float_ ? plain : plain >= kSign ? plain - kSign : kSign | (kSign - plain);
  }

  bool is_float() const { return is_float_; }

 private:
  static constexpr Bits kAll = ~Bits{0};
  static constexpr Bits kSign = kAll / 2 + 1;

  bool is_float_;
  Bits largest_number_;
  Bits flipped_;
};

/// The vector sort has no 8-bit keys.
template <class Bits>
using SortedKey = std::conditional_t<sizeof(Bits) == 1, uint16_t, Bits>;

template <class Visit>
void visit_bits(DType dtype, const Visit& visit) {
  switch (itemsize(dtype)) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    default: return visit(uint64_t{});
  }
}

template <class T>
T* row_of(const Tensor& x, int64_t row) {
  return static_cast<T*>(x.data()) + row * x.shape().back();
}

/// Calls `visit` for each index of a row, on several threads if they are free and it is long.
template <class Visit>
void for_each_index(int64_t length, const Visit& visit) {
  parallel_ranges(length, kGrainSize, [&visit](int64_t begin, int64_t end) {
    // A copy, so that the loop's stores cannot be thought to change what it holds.
    const Visit own = visit;
    for (int64_t i = begin; i < end; ++i) own(i);
  });
}

/// Parts the keys at their median, and the halves at theirs, until each thread has some to sort.
template <class Key>
void sort_keys(Key* keys, int64_t length, int threads) {
  // Highway 1.2 parts keys of 128 bits at the wrong place.
  constexpr bool kCanPart = sizeof(Key) < 16 || HWY_MAJOR > 1 || HWY_MINOR > 2;
  const auto wanted = std::min<uint64_t>(threads, length / kLeastPart);
  if (wanted < 2 || !kCanPart) return hwy::VQSort(keys, length, hwy::SortAscending());
  const auto parts =
      static_cast<int64_t>(std::has_single_bit(wanted) ? wanted : 2 * std::bit_ceil(wanted));
  const auto start_of = [&](int64_t part) { return length * part / parts; };
  for (int64_t span = parts; span > 0; span /= 2) {
    parallel_ranges(parts / span, 1, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin * span; part < end * span; part += span) {
        const int64_t first = start_of(part);
        const int64_t count = start_of(part + span) - first;
        if (span == 1) {
          hwy::VQSort(keys + first, count, hwy::SortAscending());
        } else {
          hwy::VQSelect(keys + first, count, start_of(part + span / 2) - first,
                        hwy::SortAscending());
        }
      }
    });
  }
}

/// For each key, how many are below it, and then the length. Empty unless the row has more elements
/// than there can be keys, which is when counting them beats comparing them.
template <class Bits>
std::vector<int64_t> starts_of_keys(const Bits* from, int64_t length, const Keys<Bits> keys) {
  constexpr int64_t kKeys = sizeof(Bits) <= 2 ? std::numeric_limits<Bits>::max() + 1 : 0;
  if (kKeys == 0 || length < kKeys) return {};
  std::vector<int64_t> starts(kKeys + 1);
  for (int64_t i = 0; i < length; ++i) ++starts[keys(from[i]) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

/// Equal keys are the same element, except zeros and NaNs, which get their old order back.
template <class Bits>
void sort_values(const Bits* from, Bits* to, int64_t length, const Keys<Bits> keys, void* scratch,
                 int threads) {
  using Key = SortedKey<Bits>;
  Key* const sorted = static_cast<Key*>(sizeof(Bits) == 1 ? scratch : to);
  if (const std::vector<int64_t> starts = starts_of_keys(from, length, keys); !starts.empty()) {
    for (size_t key = 0; key + 1 < starts.size(); ++key)
      std::fill(sorted + starts[key], sorted + starts[key + 1], static_cast<Key>(key));
  } else {
    for_each_index(length, [=](int64_t i) { sorted[i] = keys(from[i]); });
    sort_keys(sorted, length, threads);
  }
  const std::array<Bits, 2> ambiguous{keys(0), keys(~Bits{0})};
  std::array<std::pair<Key*, Key*>, 2> runs;
  for (int i = 0; i < 2; ++i) runs[i] = std::equal_range(sorted, sorted + length, ambiguous[i]);
  for_each_index(length, [=](int64_t i) { to[i] = keys.element(sorted[i]); });
  for (int i = 0; i < 2 && keys.is_float(); ++i) {
    if (runs[i].first == runs[i].second) continue;
    std::copy_if(from, from + length, to + (runs[i].first - sorted),
                 [&](Bits bits) { return keys(bits) == ambiguous[i]; });
  }
}

/// With the index as the low half of a pair, no two are equal, so any sort is stable.
template <class Bits>
void sort_indices(const Bits* from, int64_t* indices, int64_t length, const Keys<Bits> keys,
                  void* scratch, int threads) {
  if (std::vector<int64_t> next = starts_of_keys(from, length, keys); !next.empty()) {
    for (int64_t i = 0; i < length; ++i) indices[next[keys(from[i])]++] = i;
    return;
  }
  if (sizeof(Bits) <= 4 && length <= UINT32_MAX) {
    auto* const pairs = reinterpret_cast<uint64_t*>(indices);
    for_each_index(length, [=](int64_t i) { pairs[i] = uint64_t{keys(from[i])} << 32 | i; });
    sort_keys(pairs, length, threads);
    for_each_index(length, [=](int64_t i) { pairs[i] &= UINT32_MAX; });
    return;
  }
  auto* const pairs = static_cast<hwy::uint128_t*>(scratch);
  for_each_index(length, [=](int64_t i) { pairs[i] = {static_cast<uint64_t>(i), keys(from[i])}; });
  sort_keys(pairs, length, threads);
  for_each_index(length, [=](int64_t i) { indices[i] = static_cast<int64_t>(pairs[i].lo); });
}

/// Keeps what beats the last of the best so far, and halves that list whenever it has doubled.
template <class Bits>
void select_indices(const Bits* from, int64_t length, int64_t* indices, int64_t count,
                    const Keys<Bits> keys) {
  constexpr int64_t kBlock = 32;
  std::vector<std::pair<Bits, int64_t>> best;
  const auto keep_best = [&] {
    std::ranges::nth_element(best, best.begin() + count - 1);
    best.resize(count);
    return best.back().first;
  };
  for (int64_t i = 0; i < count; ++i) best.emplace_back(keys(from[i]), i);
  Bits bar = keep_best();
  for (int64_t first = count; first < length; first += kBlock) {
    const int64_t end = std::min(first + kBlock, length);
    // Most blocks hold nothing, which this loop finds out in vectors.
    Bits beats = 0;
    for (int64_t i = first; i < end; ++i) beats |= keys(from[i]) < bar ? 1 : 0;
    for (int64_t i = first; beats != 0 && i < end; ++i) {
      if (keys(from[i]) < bar) best.emplace_back(keys(from[i]), i);
    }
    if (std::ssize(best) >= 2 * count) bar = keep_best();
  }
  keep_best();
  std::ranges::transform(best, indices, &std::pair<Bits, int64_t>::second);
  std::sort(indices, indices + count);
}

/// The key that would sort to the place `rank`.
template <class Bits>
Bits key_of_rank(const Bits* from, int64_t length, int64_t rank, const Keys<Bits> keys) {
  const Scratch scratch(length * sizeof(SortedKey<Bits>));
  auto* const parted = reinterpret_cast<SortedKey<Bits>*>(scratch.data());
  for_each_index(length, [=](int64_t i) { parted[i] = keys(from[i]); });
  hwy::VQSelect(parted, length, rank, hwy::SortAscending());
  return static_cast<Bits>(parted[rank]);
}

/// For a count that is much of the row: finds the last key to be kept, and takes all up to that.
template <class Bits>
void select_many_indices(const Bits* from, int64_t length, int64_t* indices, int64_t count,
                         const Keys<Bits> keys) {
  constexpr int64_t kBlock = 2048;
  const Bits bar = key_of_rank(from, length, count - 1, keys);
  struct Tally {
    int64_t below = 0;
    int64_t ties = 0;
  };
  // Of each block, and then of all before it.
  std::vector<Tally> tallies(ceil_div(length, kBlock) + 1);
  const auto for_each_block = [&](const auto& visit) {
    parallel_ranges(std::ssize(tallies) - 1, kGrainSize / kBlock, [&](int64_t begin, int64_t end) {
      std::array<Bits, kBlock> block;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t size = std::min(kBlock, length - i * kBlock);
        std::transform(from + i * kBlock, from + i * kBlock + size, block.begin(), keys);
        visit(i, std::span(block).first(size));
      }
    });
  };
  for_each_block([&](int64_t i, std::span<const Bits> block) {
    uint16_t below = 0;
    uint16_t ties = 0;
    for (const Bits key : block) {
      below += static_cast<uint16_t>(key < bar);
      ties += static_cast<uint16_t>(key == bar);
    }
    tallies[i + 1] = {below, ties};
  });
  std::partial_sum(tallies.begin(), tallies.end(), tallies.begin(),
                   [](Tally a, Tally b) { return Tally{a.below + b.below, a.ties + b.ties}; });
  const int64_t kept_ties = count - tallies.back().below;
  const auto kept_before = [&](int64_t i) {
    return tallies[i].below + std::min(tallies[i].ties, kept_ties);
  };
  for_each_block([&](int64_t i, std::span<const Bits> block) {
    int64_t* next = indices + kept_before(i);
    const auto keep_if = [&next, block, first = i * kBlock,
                          end = indices + kept_before(i + 1)](auto keeps) {
      // Without a branch, which a random row would send the wrong way half of the time.
      for (int64_t j = 0; next != end; ++j) {
        *next = first + j;
        next += static_cast<int>(keeps(block[j]));
      }
    };
    if (tallies[i + 1].ties <= kept_ties) return keep_if([bar](Bits key) { return key <= bar; });
    keep_if([bar, ties = kept_ties - tallies[i].ties](Bits key) mutable {
      return key == bar ? ties-- > 0 : key < bar;
    });
  });
}

template <class Bits>
void fetch_values(const SortTask& task, int64_t row) {
  const Bits* from = row_of<Bits>(task.input, row);
  const int64_t* indices = row_of<int64_t>(*task.indices, row);
  Bits* const to = row_of<Bits>(*task.values, row);
  for_each_index(task.indices->shape().back(), [=](int64_t i) { to[i] = from[indices[i]]; });
}

int64_t grain_of(const SortTask& task) { return ceil_div(kGrainSize / 8, task.length()); }

}  // namespace

void sort(const SortTask& task) {
  const int64_t length = task.length();
  // The first parting is one thread's work, which limits what sharing a row gains.
  const bool shares_rows =
      length >= 2 * kLeastPart && task.rows() <= std::min(3, get_num_threads() / 2);
  const int threads = shares_rows ? get_num_threads() : 1;
  visit_bits(task.input.dtype(), [&]<class Bits>(Bits) {
    const Keys<Bits> keys(task.input.dtype(), task.descending);
    const bool wide_pairs = task.indices && (sizeof(Bits) > 4 || length > UINT32_MAX);
    parallel_ranges(
        task.rows(), shares_rows ? task.rows() : grain_of(task), [&](int64_t begin, int64_t end) {
          const Scratch scratch(wide_pairs ? 16 * length : sizeof(Bits) == 1 ? 2 * length : 0);
          for (int64_t row = begin; row < end; ++row) {
            const Bits* from = row_of<Bits>(task.input, row);
            if (!task.indices) {
              sort_values(from, row_of<Bits>(*task.values, row), length, keys, scratch.data(),
                          threads);
              continue;
            }
            sort_indices(from, row_of<int64_t>(*task.indices, row), length, keys, scratch.data(),
                         threads);
            if (task.values) fetch_values<Bits>(task, row);
          }
        });
  });
}

void select(const SortTask& task) {
  visit_bits(task.input.dtype(), [&]<class Bits>(Bits) {
    const Keys<Bits> keys(task.input.dtype(), task.descending);
    parallel_ranges(task.rows(), grain_of(task), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t count = task.indices->shape().back();
        (count > task.length() / 64
             ? select_many_indices<Bits>
             : select_indices<Bits>)(row_of<Bits>(task.input, row), task.length(),
                                     row_of<int64_t>(*task.indices, row), count, keys);
        fetch_values<Bits>(task, row);
      }
    });
  });
}

void search(const Tensor& sorted, const Tensor& queries, bool right, const Tensor& positions) {
  visit_bits(sorted.dtype(), [&]<class Bits>(Bits) {
    const Keys<Bits> keys(sorted.dtype(), false);
    const std::span haystack(static_cast<const Bits*>(sorted.data()), sorted.size());
    const auto* const needles = static_cast<const Bits*>(queries.data());
    auto* const results = static_cast<int64_t*>(positions.data());
    parallel_ranges(queries.size(), kGrainSize / 32, [&](int64_t begin, int64_t end) {
      size_t found = 0;
      for (int64_t i = begin; i < end; ++i) {
        const Bits key = keys(needles[i]);
        const auto is_before = [&](Bits bits) {
          return right ? keys(bits) <= key : keys(bits) < key;
        };
        // Queries often come in order, and then the answer is just after the last one.
        constexpr size_t kNear = 16;
        const bool is_near = found > 0 && found + kNear < haystack.size() &&
                             is_before(haystack[found - 1]) & !is_before(haystack[found + kNear]);
        if (is_near) {
          while (is_before(haystack[found])) ++found;
        } else {
          found = std::ranges::partition_point(haystack, is_before) - haystack.begin();
        }
        results[i] = static_cast<int64_t>(found);
      }
    });
  });
}

}  // namespace numweft::cpu
