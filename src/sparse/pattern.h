#pragma once

// The sparsity pattern of a matrix, and helpers that the files of this area share.

#include <mutex>

#include "base/errors.h"
#include "base/function_ref.h"
#include "base/locks.h"
#include "core/recording.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "numweft/sparse.h"
#include "ops/index/index_operation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"
#include "primitives/sparse.h"

namespace numweft::sparse {

/// A value that is computed on first use. Tracing is paused meanwhile, so that it holds real data.
template <class T>
class Lazy {
 public:
  template <class Make>
  const T& get(const Make& make) const {
    const std::lock_guard lock(mutex_);
    const PausedTracer paused;
    if (!value_) value_.emplace(make());
    return *value_;
  }

 private:
  mutable ForkSafeMutex mutex_;
  mutable std::optional<T> value_;
};

using SharedPattern = std::shared_ptr<const Pattern>;

/// The positions of a matrix's entries, distinct and in row-major order. All its arrays are int32.
class Pattern {
 public:
  struct Transpose {
    SharedPattern pattern;
    /// For each entry of the transpose, its index in the original pattern.
    Tensor origins;
  };
  /// The merge-path partition of rows and entries into tiles. See SparseProductTask.
  struct Tiling {
    Tensor tiles;
    int64_t longest_row;
  };

  static SharedPattern of_pointers(const Dims& shape, const Tensor& pointers,
                                   const Tensor& columns);
  static SharedPattern of_rows(const Dims& shape, const Tensor& rows, const Tensor& columns);
  Pattern(const Dims& shape, const Tensor& columns);

  const Dims& shape() const { return shape_; }
  int64_t size() const { return columns_.size(); }
  Device device() const { return columns_.device(); }

  const Tensor& columns() const { return columns_; }
  const Tensor& rows() const;
  const Tensor& pointers() const;
  const Transpose& transpose() const;
  const Tiling& tiling() const;
  SharedPattern to_device(Device device) const;

 private:
  Dims shape_;
  Tensor columns_;
  /// Either the row indices (COO) or the row pointers (CSR). The other is derived on demand.
  Tensor given_;
  bool has_given_rows_ = false;
  Lazy<Tensor> derived_;
  Lazy<Transpose> transpose_;
  Lazy<Tiling> tiling_;
};

/// Throws unless `shape` is that of a matrix, and both its sides and `entries` fit 32-bit indices.
void check_sizes(std::string_view name, const Dims& shape, int64_t entries);

/// The dtype in which the primitives work on values of `dtype`.
inline DType kernel_dtype(DType dtype) { return is_floating(dtype) ? compute_dtype(dtype) : int64; }

/// The linear index of each (row, column) in a row-major matrix of this shape.
Tensor flat_places(const Dims& shape, const Tensor& rows, const Tensor& columns);
/// Expands CSR row pointers into the row index of each of the `count` entries.
Tensor owners_of(const Tensor& pointers, int64_t count);
/// Row pointers from row lengths: zero and then the running totals, as int64.
Tensor pointers_from(const Tensor& lengths);

struct Found {
  /// The index of each entry. Where none was found it is arbitrary, but in range.
  Tensor entries;
  Tensor is_found;
};
/// Looks up linear indices, as `flat_places` gives them. The pattern must not be empty.
Found find_places(const Pattern& pattern, const Tensor& wanted);

/// The entries of some rows, which may repeat, one row after another.
class RowSelection {
 public:
  RowSelection(const Pattern& pattern, const Tensor& rows);

  int64_t size() const { return size_; }

  struct Entries {
    /// For each entry, its row's position in the selection, and its own index in the pattern.
    Tensor owners;
    Tensor origins;
  };
  Entries entries() const;

 private:
  Tensor starts_;
  Tensor pointers_;
  int64_t size_;
};

/// A CSR matrix from entries that are in range, in any order.
Array from_entries(std::string_view name, const Dims& shape, const Tensor& rows,
                   const Tensor& columns, const Tensor& data);
/// `a` with only the entries for which a vector of bools is true.
Array filtered(const Array& a, const Tensor& keeps);

}  // namespace numweft::sparse
