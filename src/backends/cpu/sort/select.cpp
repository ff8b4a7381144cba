// Top-k selection: the elements of each row that would sort first.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <vector>

#include "backends/cpu/runtime/memory.h"
#include "backends/cpu/sort/select_few.h"
#include "backends/cpu/sort/sort_keys.h"
#include "primitives/host_mask.h"

namespace numweft::cpu {
namespace {

/// The key that would sort to the place `rank`.
template <class Bits>
Bits key_of_rank(const Bits* from, int64_t length, int64_t rank, const Keys<Bits> keys) {
  const Scratch scratch(length * sizeof(SortedKey<Bits>));
  auto* const parted = reinterpret_cast<SortedKey<Bits>*>(scratch.data());
  keys.encode(from, parted, length);
  hwy::VQSelect(parted, length, rank, hwy::SortAscending());
  return static_cast<Bits>(parted[rank]);
}

/// For a large count: finds the k-th key by quickselect, and then collects all the keys up to it.
template <class Bits>
void select_many_indices(const Bits* from, int64_t length, int64_t* indices, int64_t count,
                         const Keys<Bits> keys) {
  constexpr int64_t kBlock = 2048;
  const Bits bar = key_of_rank(from, length, count - 1, keys);
  struct Tally {
    int64_t below = 0;
    int64_t ties = 0;
  };
  // First the counts of each block, and then their exclusive prefix sums.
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
      // This is branchless, since on a random row a branch would often be mispredicted.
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

/// Selection among one row of bools, which is what `nonzero` is. It returns false, having written
/// nothing, unless the task asks for exactly those that are true.
bool select_true(const SortTask& task) {
  const HostMask mask(row_of<std::byte>(task.input, 0), task.length());
  if (mask.count() != task.indices->size()) return false;
  mask.write_positions(row_of<int64_t>(*task.indices, 0));
  std::fill_n(row_of<uint8_t>(*task.values, 0), mask.count(), 1);
  return true;
}

}  // namespace

void select(const SortTask& task) {
  if (task.input.dtype() == bool_ && task.descending && task.rows() == 1 && select_true(task))
    return;
  visit_bits(task.input.dtype(), [&]<class Bits>(Bits) {
    const Keys<Bits> keys(task.input.dtype(), task.descending);
    parallel_ranges(task.rows(), grain_of(task), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t count = task.indices->shape().back();
        (count > std::max(task.length() / 64, std::min<int64_t>(task.length() / 16, 64))
             ? select_many_indices<Bits>
             : select_few_indices<Bits>)(row_of<Bits>(task.input, row), task.length(),
                                         row_of<int64_t>(*task.indices, row), count, keys);
        fetch_values<Bits>(task, row);
      }
    });
  });
}

}  // namespace numweft::cpu
