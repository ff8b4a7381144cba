// Splits a row at two keys, which a sample shows to lie just either side of the wanted places. That
// is Floyd and Rivest's selection. Quickselect would leave an order that depends on random pivots.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "backends/cpu/sort/sort_keys.h"
#include "backends/cpu/sort/split.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sort/split_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kBlock = 1024;

/// A number for each part: before the middle, the middle, and after it.
using Tally = std::array<int64_t, 3>;

template <class Bits>
class Splitter {
 public:
  Splitter(const SortTask& task, int64_t row)
      : keys_(task.input.dtype(), task.descending),
        from_(row_of<Bits>(task.input, row)),
        length_(task.length()) {
    const auto size = static_cast<int64_t>(std::pow(length_, 2.0 / 3) / 2);
    const int64_t step = length_ / size;
    std::vector<SortedKey<Bits>> sample(size);
    // The steps are uneven, so that a period in the row does not bias the sample.
    for (int64_t i = 0; i < size; ++i) sample[i] = keys_(from_[i * step + i * i * 7919 % step]);
    hwy::VQSort(sample.data(), size, hwy::SortAscending());
    const auto rank_near = [&](int64_t place, double side) {
      const double share = static_cast<double>(place) / static_cast<double>(length_);
      const double rank = share * static_cast<double>(size);
      constexpr double kDeviations = 3.5;
      return std::lround(rank + side * kDeviations * (1 + std::sqrt(rank * (1 - share))));
    };
    if (const int64_t rank = rank_near(task.places->first, -1); rank >= 0) low_ = sample[rank];
    if (const int64_t rank = rank_near(task.places->stop, 1); rank < size) high_ = sample[rank];
  }

  /// For each block, how many elements of each part come before it; and then the totals.
  std::vector<Tally> count() const {
    std::vector<Tally> tallies(ceil_div(length_, kBlock) + 1);
    for_each_block([&](int64_t block, int64_t size) HWY_ATTR {
      SortedKey<Bits> before = 0;
      SortedKey<Bits> after = 0;
      for (const Bits element : std::span(from_ + block * kBlock, size)) {
        before += keys_(element) < low_ ? 1 : 0;
        after += keys_(element) > high_ ? 1 : 0;
      }
      const auto outside = std::array{static_cast<int64_t>(before), static_cast<int64_t>(after)};
      tallies[block + 1] = {outside[0], size - outside[0] - outside[1], outside[1]};
    });
    std::partial_sum(tallies.begin(), tallies.end(), tallies.begin(),
                     [](Tally a, Tally b) { return Tally{a[0] + b[0], a[1] + b[1], a[2] + b[2]}; });
    return tallies;
  }

  /// Writes the elements, or their positions, to their parts.
  template <class Item, bool kPositions>
  void write(const std::vector<Tally>& tallies, Item* to) const {
    const Tally starts{0, tallies.back()[0], tallies.back()[0] + tallies.back()[1]};
    for_each_block([&](int64_t block, int64_t size) HWY_ATTR {
      const hn::ScalableTag<Item> tag;
      const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
      const Bits* const elements = from_ + block * kBlock;
      std::array<Item, kBlock> parts;
      // Each part is gathered here first, as a compressing store may write a whole vector.
      std::array<Item, kBlock + hn::MaxLanes(tag)> gathered;
      const Splitter own = *this;
      for (int64_t i = 0; i < size; ++i) parts[i] = own.part_of(elements[i]);
      std::fill(parts.begin() + size, parts.end(), 3);
      for (int part = 0; part < 3; ++part) {
        Item* next = gathered.data();
        for (int64_t i = 0; i < size; i += lanes) {
          const auto is_in_part = hn::Eq(hn::LoadU(tag, &parts[i]), hn::Set(tag, part));
          if constexpr (kPositions) {
            next += hn::CompressStore(hn::Iota(tag, block * kBlock + i), is_in_part, tag, next);
          } else {
            next +=
                hn::CompressStore(hn::LoadN(tag, elements + i, size - i), is_in_part, tag, next);
          }
        }
        // The count is the earlier one, should another thread have written to the row since.
        const int64_t count = tallies[block + 1][part] - tallies[block][part];
        std::fill(std::min(next, &gathered[count]), &gathered[count], 0);
        std::copy_n(gathered.data(), count, to + starts[part] + tallies[block][part]);
      }
    });
  }

 private:
  Bits part_of(Bits element) const {
    const Bits key = keys_(element);
    return (key >= low_ ? 1 : 0) + (key > high_ ? 1 : 0);
  }

  void for_each_block(const auto& visit) const {
    parallel_ranges(ceil_div(length_, kBlock), kGrainSize / kBlock,
                    [&](int64_t begin, int64_t end) HWY_ATTR {
                      for (int64_t i = begin; i < end; ++i)
                        visit(i, std::min(kBlock, length_ - i * kBlock));
                    });
  }

  Keys<Bits> keys_;
  const Bits* from_;
  int64_t length_;
  /// The least and the greatest key of the middle.
  Bits low_ = 0;
  Bits high_ = std::numeric_limits<Bits>::max();
};

}  // namespace

std::optional<SortTask::Places> split_row(const SortTask& task, int64_t row) {
  std::optional<SortTask::Places> middle;
  visit_bits(task.input.dtype(), [&]<class Bits>(Bits) {
    // Bytes are sorted by counting, which is as fast.
    if constexpr (sizeof(Bits) > 1) {
      const Splitter<Bits> splitter(task, row);
      const std::vector<Tally> tallies = splitter.count();
      const SortTask::Places found{tallies.back()[0], tallies.back()[0] + tallies.back()[1]};
      if (found.first > task.places->first || found.stop < task.places->stop) return;
      middle = found;
      task.indices
          ? splitter.template write<int64_t, true>(tallies, row_of<int64_t>(*task.indices, row))
          : splitter.template write<Bits, false>(tallies, row_of<Bits>(*task.values, row));
    }
  });
  return middle;
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(split_row);

std::optional<SortTask::Places> split_around_places(const SortTask& task, int64_t row) {
  constexpr int64_t kShortRow = 4096;
  if (task.length() < kShortRow || task.places->stop - task.places->first > task.length() / 2)
    return std::nullopt;
  return HWY_DYNAMIC_DISPATCH(split_row)(task, row);
}

}  // namespace numweft::cpu
#endif
