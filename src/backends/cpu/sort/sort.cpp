// Stable sorts of rows.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <mutex>
#include <numeric>
#include <span>
#include <vector>

#include "backends/cpu/runtime/memory.h"
#include "backends/cpu/sort/sort_keys.h"
#include "backends/cpu/sort/split.h"
#include "numweft/runtime.h"

namespace numweft::cpu {
namespace {

/// The fewest keys that are worth a thread.
constexpr int64_t kLeastPart = 16384;
/// Up to this length, comparing all pairs costs less than a call of the vector sort.
constexpr int64_t kShortRow = 8;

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
    keys.encode(from, sorted, length);
    sort_keys(sorted, length, threads);
  }
  const std::array<Bits, 2> ambiguous{keys(0), keys(~Bits{0})};
  std::array<std::pair<Key*, Key*>, 2> runs;
  for (int i = 0; i < 2; ++i) runs[i] = std::equal_range(sorted, sorted + length, ambiguous[i]);
  keys.decode(sorted, to, length);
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

/// Sorts the indices in the low bits of `run`, which rise, by all the bits of their keys.
template <class Bits>
void sort_by_whole_keys(const Bits* from, std::span<uint64_t> run, uint64_t index_mask,
                        const Keys<Bits> keys, void* scratch, int threads) {
  const auto key_of = [=](uint64_t pair) { return keys(from[pair & index_mask]); };
  if (std::ranges::is_sorted(run, {}, key_of)) return;
  auto* const wide = static_cast<hwy::uint128_t*>(scratch);
  for_each_index(std::ssize(run), [=](int64_t i) { wide[i] = {run[i], key_of(run[i])}; });
  sort_keys(wide, std::ssize(run), threads);
  for_each_index(std::ssize(run), [=](int64_t i) { run[i] = wide[i].lo; });
}

/// An argsort. Each key is packed above its index, so no two are equal, and any sort is stable.
template <class Bits>
void sort_indices(const Bits* from, int64_t* indices, int64_t length, const Keys<Bits> keys,
                  void* scratch, int threads) {
  if (std::vector<int64_t> next = starts_of_keys(from, length, keys); !next.empty()) {
    for (int64_t i = 0; i < length; ++i) indices[next[keys(from[i])]++] = i;
    return;
  }
  // Keys whose range is too wide to fit a word with their index lose their lowest bits.
  const auto index_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(length)));
  const uint64_t index_mask = (uint64_t{1} << index_bits) - 1;
  const auto [least, most] = sizeof(Bits) <= 4
                                 ? std::pair(Bits{0}, std::numeric_limits<Bits>::max())
                                 : range_of(from, length, keys);
  const int lost_bits = std::max(index_bits - std::countl_zero(uint64_t{most} - least), 0);
  auto* const pairs = reinterpret_cast<uint64_t*>(indices);
  for_each_index(length, [=, least = uint64_t{least}](int64_t i) {
    pairs[i] = (keys(from[i]) - least) >> lost_bits << index_bits | i;
  });
  sort_keys(pairs, length, threads);
  if (lost_bits > 0) {
    const auto ties = [=](uint64_t a, uint64_t b) { return (a ^ b) <= index_mask; };
    uint64_t* const end = pairs + length;
    for (uint64_t* first = pairs; (first = std::adjacent_find(first, end, ties)) != end;) {
      uint64_t* const last =
          std::find_if_not(first, end, [=](uint64_t x) { return ties(x, *first); });
      sort_by_whole_keys(from, {first, last}, index_mask, keys, scratch, threads);
      first = last;
    }
  }
  for_each_index(length, [=](int64_t i) { pairs[i] &= index_mask; });
}

/// Sorts a very short row without a branch: an element's place is the number of those before it.
template <class Bits>
void sort_by_ranks(const SortTask& task, int64_t begin, int64_t end, const Keys<Bits> keys) {
  const int64_t length = task.length();
  const Bits* from = row_of<Bits>(task.input, begin);
  Bits* const values = task.values ? row_of<Bits>(*task.values, 0) : nullptr;
  int64_t* const indices = task.indices ? row_of<int64_t>(*task.indices, 0) : nullptr;
  std::array<Bits, kShortRow> row_keys;
  for (int64_t row = begin; row < end; ++row, from += length) {
    std::transform(from, from + length, row_keys.begin(), keys);
    for (int64_t i = 0; i < length; ++i) {
      int64_t place = row * length;
      for (int64_t j = 0; j < length; ++j)
        place += (j < i ? row_keys[j] <= row_keys[i] : row_keys[j] < row_keys[i]) ? 1 : 0;
      if (values != nullptr) values[place] = from[i];
      if (indices != nullptr) indices[place] = i;
    }
  }
}

/// Sorts only the part of a row that holds the task's places. False means that it has done nothing.
template <class Bits>
bool partition(const SortTask& task, int64_t row, const Keys<Bits> keys, void* scratch,
               int threads) {
  const std::optional<SortTask::Places> middle = split_around_places(task, row);
  if (!middle) return false;
  const int64_t count = middle->stop - middle->first;
  if (!task.indices) {
    Bits* const values = row_of<Bits>(*task.values, row) + middle->first;
    sort_values(std::vector(values, values + count).data(), values, count, keys, scratch, threads);
    return true;
  }
  const Bits* const from = row_of<Bits>(task.input, row);
  int64_t* const indices = row_of<int64_t>(*task.indices, row) + middle->first;
  const std::vector positions(indices, indices + count);
  std::vector<Bits> elements(count);
  std::ranges::transform(positions, elements.begin(), [=](int64_t i) { return from[i]; });
  sort_indices(elements.data(), indices, count, keys, scratch, threads);
  std::transform(indices, indices + count, indices, [&](int64_t i) { return positions[i]; });
  if (task.values) fetch_values<Bits>(task, row);
  return true;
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
    const bool wide_pairs = task.indices && (sizeof(Bits) > 4 || length >= UINT32_MAX);
    parallel_ranges(
        task.rows(), shares_rows ? task.rows() : grain_of(task), [&](int64_t begin, int64_t end) {
          if (length <= kShortRow) return sort_by_ranks(task, begin, end, keys);
          const Scratch scratch(wide_pairs ? 16 * length : sizeof(Bits) == 1 ? 2 * length : 0);
          for (int64_t row = begin; row < end; ++row) {
            if (task.places && partition(task, row, keys, scratch.data(), threads)) continue;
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
