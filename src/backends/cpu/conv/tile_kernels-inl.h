// The register tiles of direct convolution. Highway includes this once for each instruction set.
// `Math` has the type `Sum`, and a `multiply_add(a, b, sums)` of vectors of it.

#if defined(NUMWEFT_TILE_KERNELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_TILE_KERNELS_INL_H
#undef NUMWEFT_TILE_KERNELS_INL_H
#else
#define NUMWEFT_TILE_KERNELS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "backends/cpu/conv/tile_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Six rows of this many sums, a row of b and an element of a fill the register file.
inline constexpr int kWidest = HWY_MAX_BYTES == 64 || HWY_ARCH_ARM_A64 ? 4 : 2;
/// A short tile, for the rows that are left over.
inline constexpr int kFewRows = 3;

// NOLINTBEGIN(modernize-avoid-c-arrays): a template would drop the attributes of a vector
template <class Math, TileKind kKind, int kWidth>
class Tile {
 public:
  static void run(const TileTask& task) {
    constexpr int kRows = kWidth == kWidest ? 6 : 8;
    const auto count = static_cast<int64_t>(task.rows.size());
    int64_t row = 0;
    for (; count - row > kFewRows; row += kRows)
      multiply<kRows>(task, &task.rows[row], std::min<int64_t>(kRows, count - row));
    if (row < count) multiply<kFewRows>(task, &task.rows[row], count - row);
  }

 private:
  using T = typename Math::Sum;
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int kLanes = hn::MaxLanes(Tag());

  static HWY_INLINE auto exchange(int turn) {
    const hn::RebindToUnsigned<Tag> bits;
    return hn::IndicesFromVec(Tag(), hn::Xor(hn::Iota(bits, 0), hn::Set(bits, turn)));
  }

  static HWY_INLINE void store(Vector sums, T* to, bool accumulates, int64_t lanes) {
    const Tag tag;
    if (lanes == kLanes)
      return hn::StoreU(accumulates ? hn::Add(sums, hn::LoadU(tag, to)) : sums, tag, to);
    hn::StoreN(accumulates ? hn::Add(sums, hn::LoadN(tag, to, lanes)) : sums, tag, to, lanes);
  }

  static HWY_INLINE void store_row(const Vector (&sums)[kWidth], T* to, const TileTask& task) {
    if constexpr (kKind == TileKind::kGroups) {
      Vector total = sums[0];
      if constexpr (kWidth > 1) total = hn::TableLookupLanes(total, exchange(task.first_turn));
#pragma GCC unroll 4
      for (int v = 1; v < kWidth; ++v)
        total = hn::Add(total, hn::TableLookupLanes(sums[v], exchange(task.first_turn + v)));
      store(total, to, task.accumulates, task.last_lanes);
    } else {
#pragma GCC unroll 4
      for (int v = 0; v < kWidth; ++v, to += task.c_step) {
        if constexpr (kKind == TileKind::kDots) {
          *to = hn::ReduceSum(Tag(), sums[v]) + (task.accumulates ? *to : 0);
        } else {
          store(sums[v], to, task.accumulates, v == kWidth - 1 ? task.last_lanes : kLanes);
        }
      }
    }
  }

  /// Rows past `count` repeat the last one, and are not stored.
  template <int kRows>
  static HWY_NOINLINE void multiply(const TileTask& given, const OffsetPair* rows, int64_t count) {
    const Tag tag;
    const T* a[kRows];
    Vector sums[kRows][kWidth];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      a[r] = static_cast<const T*>(given.a) + rows[std::min<int64_t>(r, count - 1)].in_a;
      // Otherwise the compiler keeps offsets, and adds the base to each of them in every round.
      asm("" : "+r"(a[r]));
#pragma GCC unroll 4
      for (int v = 0; v < kWidth; ++v) sums[r][v] = hn::Zero(tag);
    }
    constexpr bool kHasAdjacentVectors =
        kKind == TileKind::kBroadcastA || kKind == TileKind::kGroups;
    const int64_t b_step = kHasAdjacentVectors ? kLanes : given.b_step;
    const int first_turn = given.first_turn;
    const T* const all_of_b = static_cast<const T*>(given.b);
    for (const OffsetPair& term : given.depth) {
      const T* const b = all_of_b + term.in_other;
      Vector of_b[kWidth];
#pragma GCC unroll 4
      for (int v = 0; v < kWidth; ++v) {
        if constexpr (kKind == TileKind::kBroadcastB) {
          of_b[v] = hn::Set(tag, b[v * b_step]);
        } else if constexpr (kKind == TileKind::kGroupsOfFilters && kWidth > 1) {
          of_b[v] = hn::TableLookupLanes(hn::LoadU(tag, b), exchange(first_turn + v));
        } else {
          of_b[v] = hn::LoadU(tag, b + v * b_step);
        }
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const T* const from = a[r] + term.in_a;
        const Vector of_a =
            kKind == TileKind::kBroadcastA ? hn::Set(tag, *from) : hn::LoadU(tag, from);
#pragma GCC unroll 4
        for (int v = 0; v < kWidth; ++v) sums[r][v] = Math::multiply_add(of_a, of_b[v], sums[r][v]);
      }
    }
    // A store of a vector might alias the task, which would then be read again after each.
    const TileTask task = given;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      if (r < count) store_row(sums[r], static_cast<T*>(task.c) + rows[r].in_other, task);
    }
  }
};
// NOLINTEND(modernize-avoid-c-arrays)

template <class Math, TileKind kKind, int kWidth = kWidest>
void run_width(int width, const TileTask& task) {
  constexpr bool kHasGroups = kKind == TileKind::kGroups || kKind == TileKind::kGroupsOfFilters;
  if constexpr (kWidth > 1) {
    if (width < kWidth)
      return run_width<Math, kKind, kHasGroups ? kWidth / 2 : kWidth - 1>(width, task);
  }
  Tile<Math, kKind, kWidth>::run(task);
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
