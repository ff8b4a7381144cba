// Vector loops for Givens rotations, and the deferred rotations of `RotatedMatrix`.

#include "linalg/host/rotations.h"

#include <algorithm>
#include <new>
#include <utility>

#include "core/strided_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "linalg/host/rotations.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::linalg::host::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<double>;
using Doubles = hn::Vec<Tag>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());

// This uses no fused multiply-add, so that every instruction set gives the same bits as
// `Rotation::apply`.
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
  const Grid block{reinterpret_cast<std::byte*>(&matrix(top, lowest)), matrix.row_step,
                   matrix.column_step};
  const Grid packed{reinterpret_cast<std::byte*>(room), 1, kRows};
  strided_copy(packed, block, rows, end - lowest, sizeof(T));
  for (const auto& [rotation, first, height] : due) {
    if (height <= top) continue;
    T* const x = room + (first - lowest) * kRows;
    height >= top + kRows ? rotate_runs(rotation, x, x + kRows, kRows)
                          : rotate_runs(rotation, x, x + kRows, height - top);
  }
  strided_copy(block, packed, rows, end - lowest, sizeof(T));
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

/// A matrix up to this side fits in the cache, so its rotations are not deferred.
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
