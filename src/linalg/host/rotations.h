#pragma once

// Givens rotations of a matrix on the host.

#include <hwy/aligned_allocator.h>

#include <cmath>
#include <span>
#include <vector>

#include "base/givens.h"
#include "linalg/host/host.h"

namespace numweft::linalg::host {

/// Rotates columns `first` and `first + 1`, in the first `height` rows.
template <class T>
struct ColumnRotation {
  Rotation<T> rotation;
  int32_t first;
  int32_t height;
};

/// A square whose rows or columns are contiguous.
template <class T>
struct Elements {
  T* data;
  int64_t side;
  int64_t row_step;
  int64_t column_step;

  T& operator()(int64_t i, int64_t j) const { return data[i * row_step + j * column_step]; }
};

/// The height of a block of rows, such that each of its columns fills four cache lines.
template <class T>
inline constexpr int64_t kBlockRows = 256 / sizeof(T);

template <class T>
struct RotationLoops {
  void (*on_runs)(const Rotation<T>& rotation, T* x, T* y, int64_t count);
  /// Applies the rotations `due` to the block of rows from `top`. `room` is scratch for one block.
  void (*on_block)(std::span<const ColumnRotation<T>> due, const Elements<T>& matrix, int64_t top,
                   T* room);
};

/// A view of a matrix that defers column rotations until their rows are accessed. A block of rows
/// then gets all its pending rotations at once, in cache and with SIMD. Each element still sees the
/// rotations in their original order.
template <class T>
class RotatedMatrix {
 public:
  explicit RotatedMatrix(const Matrix<T>& m) : RotatedMatrix({m.data, m.side, m.pitch, 1}) {}
  /// A view of the transpose of `m`, of which only the columns can be rotated.
  static RotatedMatrix transpose_of(const Matrix<T>& m) {
    return RotatedMatrix({m.data, m.side, 1, m.pitch});
  }

  int64_t side() const { return elements_.side; }
  /// The reference is good until the next rotation.
  T& operator()(int64_t row, int64_t column) const {
    const int64_t block = row / kBlockRows<T>;
    if (!waiting_.empty() && taken_[block] < waiting_.size()) settle(block);
    return elements_(row, column);
  }

  /// Rotates rows k and k + 1, from `first_column` on.
  void rotate_rows(const Rotation<T>& rotation, int64_t k, int64_t first_column);
  /// Rotates columns k and k + 1, down to `last_row`.
  void rotate_columns(const Rotation<T>& rotation, int64_t k, int64_t last_row = INT32_MAX);
  /// Applies all deferred rotations to the underlying matrix.
  void settle();

 private:
  explicit RotatedMatrix(const Elements<T>& elements);
  void settle(int64_t block) const;

  Elements<T> elements_;
  RotationLoops<T> loops_;
  std::vector<ColumnRotation<T>> waiting_;
  /// For each block of rows, how many of `waiting_` have been applied to it.
  mutable std::vector<size_t> taken_;
  hwy::AlignedFreeUniquePtr<double[]> room_;  // NOLINT(modernize-avoid-c-arrays): Highway's type
};

extern template class RotatedMatrix<double>;
extern template class RotatedMatrix<Complex>;

}  // namespace numweft::linalg::host
