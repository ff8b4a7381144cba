// A real matrix in a thread's cache, and the loops over four of its columns at a time. Highway
// includes this once for each instruction set.

#if defined(NUMWEFT_QUADS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_QUADS_INL_H
#undef NUMWEFT_QUADS_INL_H
#else
#define NUMWEFT_QUADS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/runtime/memory.h"
#include "core/shapes.h"
#include "core/strided_copy.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr int kQuad = 4;
/// A number for each of four columns of a source, and each of four that it changes.
template <class T>
using Weights = std::array<std::array<T, kQuad>, kQuad>;

// NOLINTBEGIN(modernize-avoid-c-arrays): a template would drop the attributes of a vector

/// It is column-major. Zeros fill up each column's last vector, and the last four columns.
template <class T>
class Quads {
 public:
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());

  Quads(int64_t most_rows, int64_t most_columns)
      // Columns a power of two apart would share cache sets.
      : pitch_(round_up(most_rows, kUnit) + (round_up(most_rows, kUnit) % 64 == 0 ? kUnit : 0)),
        memory_(pitch_ * round_up(most_columns, kQuad) * sizeof(T)) {}

  T* operator[](int64_t column) const {
    return reinterpret_cast<T*>(memory_.data()) + column * pitch_;
  }

  void resize(int64_t height, int64_t width) {
    rows = height;
    columns = width;
    end_ = round_up(rows, kUnit);
  }
  void load(const Grid& from, int64_t height, int64_t width) {
    resize(height, width);
    load_columns(from, 0, width);
  }
  void store(const Grid& to) const { store_columns(to, 0, columns); }

  /// These copy the columns from `first` up to `end`, or to the last.
  void load_columns(const Grid& from, int64_t first, int64_t end) const {
    for (int64_t j = first; j < round_up(end, kQuad); ++j) {
      for (int64_t i = j < columns ? end_ - kUnit : 0; i < end_; i += kLanes)
        hn::Store(hn::Zero(Tag()), Tag(), (*this)[j] + i);
    }
    strided_copy(from_column({memory_.data(), 1, pitch_}, first), from_column(from, first), rows,
                 std::min(end, columns) - first, sizeof(T));
  }
  void store_columns(const Grid& to, int64_t first, int64_t end) const {
    strided_copy(from_column(to, first), from_column({memory_.data(), 1, pitch_}, first), rows,
                 std::min(end, columns) - first, sizeof(T));
  }

  /// Calls `visit` with the first row of each vector that has rows from `first` on, and a function
  /// that takes a new vector and an old one, and keeps the old one's rows before `first`.
  HWY_INLINE void each_vector(int64_t first, const auto& visit) const {
    const int64_t end = end_;
    int64_t i = first / kLanes * kLanes;
    if (i < first) {
      const auto before = hn::FirstN(Tag(), first - i);
      visit(i, [=](Vector x, Vector old) HWY_ATTR { return hn::IfThenElse(before, old, x); });
      i += kLanes;
    }
    for (; i < end; i += kLanes) visit(i, [](Vector x, Vector /*old*/) HWY_ATTR { return x; });
  }

  /// From row `first` on, subtracts from four columns the products of `source`'s four and `w`.
  HWY_INLINE void subtract(int64_t first, int64_t column, const T* source,
                           const Weights<T>& w) const {
    T* const x = (*this)[column];
    const int64_t pitch = pitch_;
    Vector factors[kQuad][kQuad];
    for (int k = 0; k < kQuad; ++k) {
      for (int c = 0; c < kQuad; ++c) factors[k][c] = hn::Set(Tag(), w[k][c]);
    }
    each_vector(first, [&](int64_t i, const auto& keep) HWY_ATTR {
      Vector from[kQuad];
      for (int k = 0; k < kQuad; ++k) from[k] = hn::Load(Tag(), source + k * pitch + i);
#pragma GCC unroll 4
      for (int c = 0; c < kQuad; ++c) {
        const Vector old = hn::Load(Tag(), x + c * pitch + i);
        Vector y = old;
        for (int k = 0; k < kQuad; ++k) y = hn::NegMulAdd(from[k], factors[k][c], y);
        hn::Store(keep(y, old), Tag(), x + c * pitch + i);
      }
    });
  }

  /// The inner products of `source`'s four columns, which are zero before row `first`, with four.
  HWY_INLINE Weights<T> products(int64_t first, int64_t column, const T* source) const {
    const T* const x = (*this)[column];
    Vector sums[kQuad][kQuad];
    for (auto& line : sums) std::fill_n(line, kQuad, hn::Zero(Tag()));
    for (int64_t i = first / kLanes * kLanes; i < end_; i += kLanes) {
#pragma GCC unroll 4
      for (int c = 0; c < kQuad; ++c) {
        const Vector y = hn::Load(Tag(), x + c * pitch_ + i);
        for (int k = 0; k < kQuad; ++k)
          sums[k][c] = hn::MulAdd(hn::Load(Tag(), source + k * pitch_ + i), y, sums[k][c]);
      }
    }
    Weights<T> w;
#pragma GCC unroll 4
    for (int k = 0; k < kQuad; ++k) {
      for (int c = 0; c < kQuad; ++c) w[k][c] = hn::ReduceSum(Tag(), sums[k][c]);
    }
    return w;
  }

  /// From row `first` on, divides column j, and subtracts multiples of it from the rest of its
  /// four.
  HWY_INLINE void eliminate(int64_t first, int64_t j, T divisor, const auto& factor_of) const {
    const int64_t later = kQuad - 1 - j % kQuad;
    Vector factors[kQuad - 1];
    for (int c = 0; c < kQuad - 1; ++c)
      factors[c] = hn::Set(Tag(), c < later ? factor_of(j + 1 + c) : 0);
    T* const x = (*this)[j];
    const int64_t pitch = pitch_;
    each_vector(first, [&](int64_t i, const auto& keep) HWY_ATTR {
      Vector y = hn::Load(Tag(), x + i);
      if (divisor != 1) y = keep(hn::Div(y, hn::Set(Tag(), divisor)), y);
      hn::Store(y, Tag(), x + i);
#pragma GCC unroll 3
      for (int c = 0; c < kQuad - 1; ++c) {
        if (c >= later) break;
        const Vector old = hn::Load(Tag(), x + (c + 1) * pitch + i);
        hn::Store(keep(hn::NegMulAdd(y, factors[c], old), old), Tag(), x + (c + 1) * pitch + i);
      }
    });
  }

  /// The largest magnitude in column j from row `first` on. NaN does not count.
  HWY_INLINE T peak(int64_t first, int64_t j) const {
    Vector most = hn::Zero(Tag());
    each_vector(first, [&](int64_t i, const auto& keep) HWY_ATTR {
      const Vector size = keep(hn::Abs(hn::Load(Tag(), (*this)[j] + i)), most);
      most = hn::IfThenElse(hn::Gt(size, most), size, most);
    });
    return hn::ReduceMax(Tag(), most);
  }

  int64_t rows = 0;
  int64_t columns = 0;

 private:
  static constexpr int64_t kUnit = std::max<int64_t>(kLanes, kQuad);

  static Grid from_column(Grid grid, int64_t column) {
    grid.data += column * grid.column_stride * int64_t{sizeof(T)};
    return grid;
  }

  int64_t pitch_;
  int64_t end_ = 0;
  Scratch memory_;
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
