#pragma once

#include <optional>

#include "ops/index/index_operation.h"
#include "primitives/access.h"

namespace numweft {

using ir::Fold;

/// A deterministic scatter-reduce, for any fold and dtype. The values are sorted by destination,
/// each run of equal destinations gets a segmented scan, and its last total is written. The array
/// is treated as a 2-d *table*, in which the elements that share their indices form one row and
/// move together.
class Runs {
 public:
  /// `selection` selects from `x`, and is not empty.
  Runs(std::string_view name, const Tensor& x, Selection selection);

  /// A copy of an array of the selected array's shape, rearranged as a table.
  Tensor table_of(const Tensor& x) const;
  const Dims& table_shape() const { return table_shape_; }
  /// The inverse of `table_of`, as a view.
  Tensor array_of(const Tensor& table) const;

  // The next four functions take or return one row for each run, mixed with filler rows that
  // `write` ignores.

  /// `totals` folds each run of `values`, which have the selection's shape.
  Tensor totals(Fold fold, const Tensor& values) const;
  /// The length of each run, as a column of int64.
  Tensor lengths() const;
  Tensor read(const Tensor& table) const;
  void write(const Tensor& table, const Tensor& rows) const;

 private:
  Tensor take_rows(const Tensor& table, const Tensor& indices, bool are_distinct = false) const;
  Tensor scan_rows(Fold fold, const Tensor& sorted_rows) const;

  std::string_view name_;
  Dims array_shape_;
  /// Bit masks of the array's axes, and of the selection's dimensions, that make up a row.
  uint32_t row_axes_ = 0;
  uint32_t row_dimensions_ = 0;
  Dims table_shape_;
  /// For each sorted row, where it came from, and whether it starts a run.
  Tensor origins_;
  Tensor heads_;
  /// Where runs are long, only these sorted rows are kept after a scan.
  std::optional<Tensor> kept_;
  /// For each kept row, its destination row in the table, and whether it holds its run's final
  /// total.
  Tensor places_;
  Tensor is_total_;
};

}  // namespace numweft
