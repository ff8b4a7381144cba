// argmax and argmin of contiguous rows. Vectors find the least key of each block, and only the best
// block is searched for its position.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "backends/cpu/reduce/fold_loops.h"
#include "backends/cpu/sort/sort_keys.h"
#include "ir/formula.h"
#include "primitives/reduce.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduce/extreme_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/algo/find-inl.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kShortRow = 256;

/// Pairs compare by key and then by position, so the least is the first extreme element.
template <class Bits>
using KeyAndPosition = std::pair<Bits, int64_t>;

template <class Bits>
struct ArgExtreme {
  Keys<Bits> keys;
  /// NaN sorts last, but wins argmin too. Adding one wraps its key to the front.
  Bits lead;

  Bits key_of(Bits element) const { return keys(element) + lead; }

  KeyAndPosition<Bits> best_of(const Bits* row, int64_t begin, int64_t end) const {
    constexpr int64_t kBlock = 1024 / sizeof(Bits);
    KeyAndPosition<Bits> best{key_of(row[begin]), begin};
    for (int64_t first = begin; first < end; first += kBlock) {
      Bits least = best.first;
      for (int64_t i = first; i < std::min(first + kBlock, end); ++i)
        least = std::min(least, key_of(row[i]));
      if (least < best.first) best = {least, first};
    }
    std::array<Bits, kBlock> block;
    const int64_t count = std::min(kBlock, end - best.second);
    for (int64_t i = 0; i < count; ++i) block[i] = key_of(row[best.second + i]);
    // Should another thread write to the row meanwhile, the position still lies within it.
    const size_t place = hn::Find(hn::ScalableTag<Bits>(), best.first, block.data(), count - 1);
    return {best.first, best.second + static_cast<int64_t>(place)};
  }

  /// For short rows that follow one another. The keys of many rows are made in one loop.
  void locate_in_short_rows(const Bits* from, int64_t rows, int64_t length, int64_t* to,
                            int64_t to_stride) const {
    const hn::ScalableTag<Bits> tag;
    const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
    const auto last = hn::Set(tag, std::numeric_limits<Bits>::max());
    constexpr int64_t kBlock = 8 * kShortRow;
    std::array<Bits, kBlock + hn::MaxLanes(tag)> block{};
    const ArgExtreme own = *this;
    for (int64_t done = 0; done < rows; done += kBlock / length) {
      const int64_t count = std::min(kBlock / length, rows - done) * length;
      for (int64_t i = 0; i < count; ++i) block[i] = own.key_of(from[done * length + i]);
      for (const Bits* row = block.data(); row != &block[count]; row += length, to += to_stride) {
        auto least = last;
        for (int64_t i = 0; i < length; i += lanes)
          least = hn::Min(least, hn::IfThenElse(hn::FirstN(tag, std::min(lanes, length - i)),
                                                hn::LoadU(tag, row + i), last));
        least = hn::MinOfLanes(tag, least);
        // Going backwards leaves the first match, with no branch on the data.
        int64_t place = 0;
        for (int64_t i = (length - 1) / lanes * lanes; i >= 0; i -= lanes) {
          const int64_t lane = hn::FindFirstTrue(tag, hn::Eq(hn::LoadU(tag, row + i), least));
          place += (i + lane - place) & ~(lane >> 63);
        }
        *to = place;
      }
    }
  }

  int64_t position_in(const Bits* row, int64_t length) const {
    constexpr int64_t kPart = 4 * kGrainSize;
    if (length <= kPart) return best_of(row, 0, length).second;
    std::vector<KeyAndPosition<Bits>> found(ceil_div(length, kPart));
    parallel_ranges(std::ssize(found), 1, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t i = begin; i < end; ++i)
        found[i] = best_of(row, i * kPart, std::min((i + 1) * kPart, length));
    });
    return std::ranges::min(found).second;
  }
};

/// For rows of floats that the L1 cache holds. Making their keys would take longer than finding
/// each row's extreme, and then searching for it.
template <class T>
void search_for_extremes(ir::Fold fold, const T* row, int64_t rows, int64_t length, int64_t* to,
                         int64_t to_stride) {
  const RowsFolder find_extremes = find_rows_folder(fold, sizeof(T) == 4 ? float32 : float64);
  std::array<T, kBlockSize> extremes;
  for (const int64_t batch = ceil_div(kBlockSize, length); rows > 0; rows -= batch) {
    const int64_t count = std::min(batch, rows);
    find_extremes(extremes.data(), row, length, count, length);
    for (int64_t i = 0; i < count; ++i, row += length, to += to_stride) {
      *to =
          std::isnan(extremes[i])
              ? std::find_if(row, row + length - 1, [](T x) { return std::isnan(x); }) - row
              : static_cast<int64_t>(hn::Find(hn::ScalableTag<T>(), extremes[i], row, length - 1));
    }
  }
}

template <class Bits>
void locate_as(const ReduceTask& task) {
  const Access& input = task.operands[0];
  const Access& output = task.operands[2];
  const bool largest = task.reduction->locates == ir::Fold::kMaximum;
  const ArgExtreme<Bits> seeker{{input.dtype, largest}, !largest && is_floating(input.dtype)};
  const Dims kept = task.shape.slice(0, task.kept_rank);
  const int64_t length = task.length();
  parallel_ranges(task.outputs(), ceil_div(kGrainSize, length), [&](int64_t begin, int64_t end) {
    if (kept.size() == 1 && input.strides[0] == length) {
      const Bits* const first = reinterpret_cast<const Bits*>(input.address()) + begin * length;
      int64_t* const to = reinterpret_cast<int64_t*>(output.address()) + begin * output.strides[0];
      using Float = std::conditional_t<sizeof(Bits) == 4, float, double>;
      if (sizeof(Bits) >= 4 && is_floating(input.dtype) && length <= 4 * kBlockSize) {
        return search_for_extremes(*task.reduction->locates, reinterpret_cast<const Float*>(first),
                                   end - begin, length, to, output.strides[0]);
      }
      if (length <= kShortRow)
        return seeker.locate_in_short_rows(first, end - begin, length, to, output.strides[0]);
    }
    for (int64_t i = begin; i < end; ++i) {
      const Bits* const row =
          reinterpret_cast<const Bits*>(input.address()) + offset_at(i, kept, input.strides);
      reinterpret_cast<int64_t*>(output.address())[offset_at(i, kept, output.strides)] =
          seeker.position_in(row, length);
    }
  });
}

}  // namespace

void locate_in_rows(const ReduceTask& task) {
  visit_bits(task.operands[0].dtype, [&]<class Bits>(Bits) { locate_as<Bits>(task); });
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(locate_in_rows);

bool locate_extremes(const ReduceTask& task) {
  const bool is_dense = task.kept_rank == 1 && task.operands[0].strides[0] == task.length();
  if (!task.reduction->locates || task.shape.size() > task.kept_rank + 1 ||
      task.length() < (is_dense ? 5 : 32) || task.operands[0].strides.back() != 1)
    return false;
  HWY_DYNAMIC_DISPATCH(locate_in_rows)(task);
  return true;
}

}  // namespace numweft::cpu
#endif
