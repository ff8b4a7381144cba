#include "ops/index/runs.h"

#include <utility>

#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/reduce/scans.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"
#include "ops/sort/sort_operation.h"
#include "primitives/index.h"

namespace numweft {
namespace {

/// At this mean run length or more, a binary search for each run's end is less work than examining
/// every row.
constexpr int64_t kLongRun = 16;

/// A bit for each dimension of the selection that spans a whole axis of the array, and along which
/// the indices do not vary. Those dimensions make up a row of the table.
uint32_t row_dimensions(const Tensor& x, const Selection& selection) {
  Dims varying = Dims::filled(selection.shape.size(), 1);
  for (const Tensor& indices : selection.indices) broadcast_into(varying, indices.shape());
  uint32_t mask = 0;
  for (int d = 0; d < varying.size(); ++d) {
    const auto axis = static_cast<int>(selection.walked[d]);
    if (axis >= 0 && varying[d] == 1 && x.shape()[axis] == selection.shape[d]) mask |= 1U << d;
  }
  return mask;
}

}  // namespace

Runs::Runs(std::string_view name, const Tensor& x, Selection selection)
    : name_(name), array_shape_(x.shape()) {
  for (Tensor& indices : selection.indices) indices = without_broadcasts(indices);
  row_dimensions_ = row_dimensions(x, selection);
  int64_t row_length = 1;
  for (int d = 0; d < selection.shape.size(); ++d) {
    if (!has_axis(row_dimensions_, d)) continue;
    row_axes_ |= 1U << selection.walked[d];
    row_length *= std::exchange(selection.shape[d], 1);
  }
  const int64_t height = x.size() / row_length;
  table_shape_ = {height, row_length};

  const Tensor all_places = as_sort_keys(arange(height, {int64, x.device()}), height);
  const auto [sorted, origins] = sort_with_indices(
      gather(name, all_places.reshape(collapsed(x.shape(), row_axes_)), selection).reshape({-1}),
      false);
  origins_ = origins;
  heads_ = starts_of_runs(sorted);
  if (sorted.size() / kLongRun < height) {
    places_ = converted(sorted, int64);
    is_total_ = roll(heads_, {-1});
    return;
  }
  // For a table row that receives no values, the search lands on another row's run, and `is_total_`
  // is false.
  const Tensor ends = search(sorted, all_places, true);
  kept_ = maximum(ends - 1, 0);
  const Tensor found = gather_vector(sorted, *kept_);
  places_ = converted(found, int64);
  is_total_ = found == all_places;
}

// A selection keeps the order of the axes that it runs along, so a row of values lines up with a
// row of the table.
Tensor Runs::table_of(const Tensor& x) const {
  return permute_dims(x, axes_last(x.ndim(), row_axes_)).copy().reshape(table_shape_);
}

Tensor Runs::array_of(const Tensor& table) const {
  const Dims order = axes_last(array_shape_.size(), row_axes_);
  return permute_dims(table.reshape(permuted(array_shape_, order)), inverse_of(order));
}

Tensor Runs::totals(Fold fold, const Tensor& values) const {
  const Tensor rows = permute_dims(values, axes_last(values.ndim(), row_dimensions_))
                          .reshape({origins_.size(), table_shape_[1]});
  return scan_rows(fold, take_rows(rows, origins_, true));
}

Tensor Runs::lengths() const {
  return scan_rows(Fold::kSum, ones({origins_.size(), 1}, same_kind(origins_)));
}

Tensor Runs::read(const Tensor& table) const { return take_rows(table, places_); }

void Runs::write(const Tensor& table, const Tensor& rows) const {
  const Tensor targets = where(is_total_, places_, IndexTask::kSkip);
  scatter(name_, table, Selection::taking(table, targets, 0, Bounds::kTrusted), rows);
}

Tensor Runs::take_rows(const Tensor& table, const Tensor& indices, bool are_distinct) const {
  Selection selection = Selection::taking(table, indices, 0, Bounds::kTrusted);
  selection.is_distinct = are_distinct;
  return gather(name_, table, selection);
}

Tensor Runs::scan_rows(Fold fold, const Tensor& sorted_rows) const {
  const Tensor running = segmented_scan(fold, sorted_rows, expand_dims(heads_, 1));
  return kept_ ? take_rows(running, *kept_) : running;
}

}  // namespace numweft
