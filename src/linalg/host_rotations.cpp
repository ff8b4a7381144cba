#include "linalg/host_rotations.h"

#include <algorithm>
#include <new>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "linalg/host_rotations.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::linalg::host::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<double>;
using Doubles = hn::Vec<Tag>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());

// Products and sums stay apart, so that each instruction set gives the bits of `Rotation::apply`.
template <class T>
HWY_INLINE void rotate_runs(const Rotation<T>& rotation, T* first, T* second, int64_t count) {
  const Tag tag;
  const Doubles cosine = hn::Set(tag, rotation.cosine);
  const Doubles real = hn::Set(tag, std::real(rotation.sine));
  const Doubles imaginary =
      hn::OddEven(hn::Set(tag, std::imag(rotation.sine)), hn::Set(tag, -std::imag(rotation.sine)));
  const auto rotated = [&](Doubles x, Doubles y, Doubles& new_y) HWY_ATTR {
    Doubles from_y = hn::Mul(real, y);
    Doubles from_x = hn::Mul(real, x);
    if constexpr (std::is_same_v<T, Complex>) {
      from_y = hn::Add(from_y, hn::Mul(imaginary, hn::Shuffle01(y)));
      from_x = hn::Sub(from_x, hn::Mul(imaginary, hn::Shuffle01(x)));
    }
    new_y = hn::Sub(hn::Mul(cosine, y), from_x);
    return hn::Add(hn::Mul(cosine, x), from_y);
  };
  auto* x = reinterpret_cast<double*>(first);
  auto* y = reinterpret_cast<double*>(second);
  int64_t left = count * (std::is_same_v<T, Complex> ? 2 : 1);
  Doubles new_y;
  for (; left >= kLanes; left -= kLanes, x += kLanes, y += kLanes) {
    hn::StoreU(rotated(hn::LoadU(tag, x), hn::LoadU(tag, y), new_y), tag, x);
    hn::StoreU(new_y, tag, y);
  }
  if (left == 0) return;
  hn::StoreN(rotated(hn::LoadN(tag, x, left), hn::LoadN(tag, y, left), new_y), tag, x, left);
  hn::StoreN(new_y, tag, y, left);
}

/// Parting even lanes from odd ones, once for each bit of a lane's number, transposes a square.
HWY_INLINE void transpose_square(double* to, int64_t to_step, const double* from, int64_t step) {
  const Tag tag;
  std::array<Doubles, kLanes> lines;
  for (int i = 0; i < kLanes; ++i) lines[i] = hn::LoadU(tag, from + i * step);
  for (int bit = 1; bit < kLanes; bit *= 2) {
    const std::array<Doubles, kLanes> old = lines;
    for (int i = 0; i < kLanes / 2; ++i) {
      lines[i] = hn::ConcatEven(tag, old[2 * i + 1], old[2 * i]);
      lines[i + kLanes / 2] = hn::ConcatOdd(tag, old[2 * i + 1], old[2 * i]);
    }
  }
  for (int i = 0; i < kLanes; ++i) hn::StoreU(lines[i], tag, to + i * to_step);
}

/// Of `rows` rows and `columns` columns, from the start of each.
template <class T>
void copy_corner(const Elements<T> to, const Elements<T> from, int64_t rows, int64_t columns) {
  const bool transposes = to.row_step != from.row_step;
  if (!transposes) {
    for (int64_t j = 0; j < columns; ++j) std::copy_n(&from(0, j), rows, &to(0, j));
    return;
  }
  for (int64_t i = 0; i < rows; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      if constexpr (std::is_same_v<T, double>) {
        if (i + kLanes <= rows && j + kLanes <= columns) {
          transpose_square(&to(i, j), to.row_step * to.column_step, &from(i, j),
                           from.row_step * from.column_step);
          continue;
        }
      }
      for (int64_t r = i; r < std::min(i + kLanes, rows); ++r) {
        for (int64_t c = j; c < std::min(j + kLanes, columns); ++c) to(r, c) = from(r, c);
      }
    }
  }
}

template <class T>
void rotate_block(std::span<const ColumnRotation<T>> due, const Elements<T>& matrix, int64_t top,
                  T* room) {
  constexpr int64_t kRows = kBlockRows<T>;
  const int64_t rows = std::min(kRows, matrix.side - top);
  int64_t lowest = matrix.side;
  int64_t end = 0;
  for (const ColumnRotation<T>& each : due) {
    if (each.height <= top) continue;
    lowest = std::min<int64_t>(lowest, each.first);
    end = std::max<int64_t>(end, each.first + 2);
  }
  if (end == 0) return;
  const Elements<T> block{&matrix(top, lowest), 0, matrix.row_step, matrix.column_step};
  const Elements<T> packed{room, 0, 1, kRows};
  copy_corner(packed, block, rows, end - lowest);
  for (const auto& [rotation, first, height] : due) {
    if (height <= top) continue;
    T* const x = &packed(0, first - lowest);
    height >= top + kRows ? rotate_runs(rotation, x, x + kRows, kRows)
                          : rotate_runs(rotation, x, x + kRows, height - top);
  }
  copy_corner(block, packed, rows, end - lowest);
}

}  // namespace

RotationLoops<double> real_loops() { return {rotate_runs<double>, rotate_block<double>}; }
RotationLoops<Complex> complex_loops() { return {rotate_runs<Complex>, rotate_block<Complex>}; }

}  // namespace numweft::linalg::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::linalg::host {
namespace {

HWY_EXPORT(real_loops);
HWY_EXPORT(complex_loops);

/// Up to this, a matrix is in the cache already, and nothing waits.
constexpr int64_t kSmallSide = 96;

template <class T>
void rotate_in_place(const ColumnRotation<T> each, const Elements<T> matrix, int64_t top,
                     int64_t end) {
  for (int64_t i = top; i < std::min<int64_t>(end, each.height); ++i)
    each.rotation.apply(matrix(i, each.first), matrix(i, each.first + 1));
}

}  // namespace

template <class T>
RotatedMatrix<T>::RotatedMatrix(const Elements<T>& elements) : elements_(elements) {
  if constexpr (std::is_same_v<T, double>) {
    loops_ = HWY_DYNAMIC_DISPATCH(real_loops)();
  } else {
    loops_ = HWY_DYNAMIC_DISPATCH(complex_loops)();
  }
  if (side() <= kSmallSide) return;
  taken_.resize((side() - 1) / kBlockRows<T> + 1);
  room_ = hwy::AllocateAligned<double>(side() * kBlockRows<double>);
  if (!room_) throw std::bad_alloc();
}

template <class T>
void RotatedMatrix<T>::rotate_rows(const Rotation<T>& rotation, int64_t k, int64_t first_column) {
  if (first_column >= side()) return;
  loops_.on_runs(rotation, &(*this)(k, first_column), &(*this)(k + 1, first_column),
                 side() - first_column);
}

template <class T>
void RotatedMatrix<T>::rotate_columns(const Rotation<T>& rotation, int64_t k, int64_t last_row) {
  constexpr size_t kMostWaiting = 1 << 14;
  const ColumnRotation<T> each{rotation, static_cast<int32_t>(k),
                               static_cast<int32_t>(std::min(last_row + 1, side()))};
  if (side() > kSmallSide) {
    waiting_.push_back(each);
    if (waiting_.size() == kMostWaiting) settle();
  } else if (elements_.row_step == 1 && side() > 0) {
    loops_.on_runs(rotation, &elements_(0, k), &elements_(0, k + 1), each.height);
  } else {
    rotate_in_place(each, elements_, 0, side());
  }
}

template <class T>
void RotatedMatrix<T>::settle(int64_t block) const {
  constexpr size_t kWorthPacking = 8;
  const int64_t top = block * kBlockRows<T>;
  const auto due = std::span(waiting_).subspan(std::exchange(taken_[block], waiting_.size()));
  if (due.size() >= kWorthPacking)
    return loops_.on_block(due, elements_, top, reinterpret_cast<T*>(room_.get()));
  for (const ColumnRotation<T>& each : due)
    rotate_in_place(each, elements_, top, top + kBlockRows<T>);
}

template <class T>
void RotatedMatrix<T>::settle() {
  for (int64_t block = 0; block < std::ssize(taken_); ++block) settle(block);
  std::ranges::fill(taken_, 0);
  waiting_.clear();
}

template class RotatedMatrix<double>;
template class RotatedMatrix<Complex>;

}  // namespace numweft::linalg::host
#endif
