// Stable sorts of rows.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <mutex>
#include <numeric>
#include <vector>

#include "backends/cpu/runtime/memory.h"
#include "backends/cpu/sort/sort_keys.h"
#include "numweft/runtime.h"

namespace numweft::cpu {
namespace {

/// The fewest keys that are worth a thread.
constexpr int64_t kLeastPart = 16384;

/// Partitions the keys at their median, recursively, until each thread has a part to sort.
template <class Key>
void sort_keys(Key* keys, int64_t length, int threads) {
  // Highway 1.2 partitions 128-bit keys at the wrong place.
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

/// The offsets for a counting sort: how many keys are below each key, and then the length. Empty
/// unless the row is at least as long as the number of possible keys, when counting beats
/// comparing.
template <class Bits>
std::vector<int64_t> starts_of_keys(const Bits* from, int64_t length, const Keys<Bits> keys) {
  constexpr int64_t kKeys = sizeof(Bits) <= 2 ? std::numeric_limits<Bits>::max() + 1 : 0;
  if (kKeys == 0 || length < kKeys) return {};
  std::vector<int64_t> starts(kKeys + 1);
  for (int64_t i = 0; i < length; ++i) ++starts[keys(from[i]) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

/// Sorts the keys and converts them back. Only zeros and NaNs have several bit patterns for one
/// key, so only they are copied from the input, in order, to keep the sort stable.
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

/// The least and the greatest key.
template <class Bits>
std::pair<Bits, Bits> range_of(const Bits* from, int64_t length, const Keys<Bits> keys) {
  std::pair range(keys(from[0]), keys(from[0]));
  std::mutex mutex;
  parallel_ranges(length, kGrainSize, [&](int64_t begin, int64_t end) {
    Bits least = keys(from[begin]);
    Bits most = least;
    for (int64_t i = begin; i < end; ++i) {
      least = std::min(least, keys(from[i]));
      most = std::max(most, keys(from[i]));
    }
    const std::lock_guard lock(mutex);
    range = {std::min(range.first, least), std::max(range.second, most)};
  });
  return range;
}

/// An argsort. Each key is packed above its index, so no two are equal, and any sort is stable.
template <class Bits>
void sort_indices(const Bits* from, int64_t* indices, int64_t length, const Keys<Bits> keys,
                  void* scratch, int threads) {
  if (std::vector<int64_t> next = starts_of_keys(from, length, keys); !next.empty()) {
    for (int64_t i = 0; i < length; ++i) indices[next[keys(from[i])]++] = i;
    return;
  }
  // Wide integers seldom need all their bits, and then they too fit a word with their index.
  const auto index_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(length)));
  const auto [least, most] = sizeof(Bits) <= 4 || keys.is_float()
                                 ? std::pair(Bits{0}, std::numeric_limits<Bits>::max())
                                 : range_of(from, length, keys);
  if (uint64_t{static_cast<Bits>(most - least)} >> (64 - index_bits) == 0) {
    auto* const pairs = reinterpret_cast<uint64_t*>(indices);
    for_each_index(length, [=, least = uint64_t{least}](int64_t i) {
      pairs[i] = (keys(from[i]) - least) << index_bits | i;
    });
    sort_keys(pairs, length, threads);
    for_each_index(length, [=](int64_t i) { pairs[i] &= (uint64_t{1} << index_bits) - 1; });
    return;
  }
  auto* const pairs = static_cast<hwy::uint128_t*>(scratch);
  for_each_index(length, [=](int64_t i) { pairs[i] = {static_cast<uint64_t>(i), keys(from[i])}; });
  sort_keys(pairs, length, threads);
  for_each_index(length, [=](int64_t i) { indices[i] = static_cast<int64_t>(pairs[i].lo); });
}

}  // namespace

void sort(const SortTask& task) {
  const int64_t length = task.length();
  // Threads share a row only if rows are few, since the first partition is serial and limits the
  // gain.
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

}  // namespace numweft::cpu
