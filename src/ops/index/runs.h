#pragma once

#include <optional>

#include "ops/index/index_operation.h"
#include "primitives/access.h"

namespace numweft {

using ir::Fold;

/// Combines the values that a selection sends to one place. Atomics would add in a different order
/// each time, so they are sorted by where they go, each run is scanned, and its last total is
/// written. Elements that share their indices travel together, as a row of a *table*.
class Runs {
 public:
  /// For a selection from `x` that is not empty.
  Runs(std::string_view name, const Tensor& x, Selection selection);

  /// A copy of an array like `x`.
  Tensor table_of(const Tensor& x) const;
  const Dims& table_shape() const { return table_shape_; }
  /// The reverse, as a view.
  Tensor array_of(const Tensor& table) const;

  // These take or give a row for each run, and others that mean nothing.

  /// Of values that have the selection's shape.
  Tensor totals(Fold fold, const Tensor& values) const;
  /// A column of int64.
  Tensor lengths() const;
  Tensor read(const Tensor& table) const;
  void write(const Tensor& table, const Tensor& rows) const;

 private:
  Tensor take_rows(const Tensor& table, const Tensor& indices, bool are_distinct = false) const;
  Tensor scan_rows(Fold fold, const Tensor& sorted_rows) const;

  std::string_view name_;
  Dims array_shape_;
  /// A bit for each axis of the array, and for each dimension of the selection, along a row.
  uint32_t row_axes_ = 0;
  uint32_t row_dimensions_ = 0;
  Dims table_shape_;
  /// For each sorted row, where it came from, and whether it starts a run.
  Tensor origins_;
  Tensor heads_;
  /// Where runs are long, only these sorted rows are kept after a scan.
  std::optional<Tensor> kept_;
  /// For each row that is kept, its row of the table, and whether it is the one to be written.
  Tensor places_;
  Tensor is_total_;
};

}  // namespace numweft
