#pragma once

// The primitives for weights that are stored narrower than they are multiplied: in quantised
// blocks, or in another dtype.

#include <optional>

#include "primitives/kernels/block_formats.cuh"
#include "primitives/matmul.h"

namespace numweft {

/// Up to this many rows, as in decoding, every back end converts weights as it loads them.
inline constexpr int kMostDecodingRows = 64;
/// Rows of x, and of weights that are not quantised, start at multiples of this many bytes.
inline constexpr int kWeightAlignment = 16;
/// The length of a row of weights that are not quantised is a multiple of this.
inline constexpr int kPlainWeightRun = 64;

/// c = epilogue(x @ weights.T), with sums in float32. No size is 0, and m and n fit an int32.
struct WeightProductTask {
  int64_t m;
  int64_t n;
  int64_t k;
  /// m by k, of float32 or a 16-bit float, with adjacent columns.
  Matrices x;
  /// With a format, its rows are the tiles of block_formats.cuh, as uint32. Without one, it is n by
  /// k, of a dtype of one or two bytes, with adjacent columns.
  Matrices weights;
  std::optional<BlockFormat> format;
  /// m by n, of float32 or a 16-bit float, with adjacent columns.
  Matrices c;
  MatmulEpilogue epilogue{};
  /// For a grouped product, the row at which each group ends, as contiguous int32. Group g takes
  /// item g of the weights' inner batch, and rows after the last group give zeros. Kernels stay
  /// inside the arrays even if these are wrong. No back end declines such a task.
  const Tensor* group_ends = nullptr;

  int64_t groups() const { return group_ends != nullptr ? group_ends->size() : 1; }
  int64_t tiles() const { return ceil_div(n, kWeightTileRows); }

  /// The product of x and the weights as `dense`, which is k by n and has the dtype of x.
  MatmulTask with_dense(const Matrices& dense) const;
  /// The part of the product that has `count` columns from `first` on, which starts a tile.
  WeightProductTask columns(int64_t first, int64_t count) const;
};

/// Whether rows of these matrices are contiguous, and start at multiples of `kWeightAlignment`.
bool has_aligned_rows(const Matrices& matrices, int64_t rows);

/// An ordinary product of 16-bit floats as this task, if it has the layout and no other features.
std::optional<WeightProductTask> as_weight_product(const MatmulTask& task);

/// Writes out the weights that quantised blocks stand for.
struct DequantizeTask {
  BlockFormat format;
  /// As in `WeightProductTask`. The inner batch is a stack of matrices, each with n rows.
  Matrices weights;
  int64_t n;
  /// Null for all the rows of all the matrices. Otherwise the rows of the first matrix to take, as
  /// contiguous int32. One that is out of range gives any row.
  const Tensor* rows;
  /// Contiguous, of float32 or a 16-bit float. Its last axis runs along a row.
  const Tensor& result;

  int64_t k() const { return result.shape().back(); }
  int64_t result_rows() const { return result.size() / k(); }
};

}  // namespace numweft
