// Taking, putting and combining at given positions.

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "core/backend.h"
#include "core/transform.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/copies.h"
#include "ops/index/index_operation.h"
#include "ops/index/packed_masks.h"
#include "ops/index/runs.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/rule_helpers.h"
#include "ops/sort/sort_operation.h"

namespace numweft {
namespace {

struct Combiner {
  std::string_view name;
  Fold fold;
  Tensor (*combine)(const Operand&, const Operand&, const OutOptions&);
};

constexpr std::array<Combiner, 5> kCombiners{{{"sum", Fold::kSum, add},
                                              {"prod", Fold::kProduct, multiply},
                                              {"mean", Fold::kSum, add},
                                              {"max", Fold::kMaximum, maximum},
                                              {"min", Fold::kMinimum, minimum}}};

const Combiner& find_combiner(const std::string& name, DType dtype) {
  const Combiner& found = entry_of("scatter_reduce", "op", name, kCombiners);
  if (is_complex(dtype) && found.fold >= Fold::kMaximum)
    fail<TypeError>("scatter_reduce: {} has no order", dtype);
  return found;
}

Tensor set_positions(const Tensor& is_set) {
  if (is_set.size() == 0) return empty({0}, {int64, is_set.device()});
  if (std::optional<Tensor> positions = positions_by_packing(is_set)) return std::move(*positions);
  // Bools in memory that another library shares may be bytes other than 0 and 1. Clamp the count,
  // so that `select_first` cannot read past the end.
  const int64_t count = std::min(count_nonzero(is_set).item<int64_t>(), is_set.size());
  return select_first(is_set, count, true).indices;
}

}  // namespace

Tensor take(const Tensor& x, const Tensor& indices, std::optional<int64_t> axis) {
  const Tensor source = axis ? x : x.reshape({-1});
  return gather(
      "take", source,
      Selection::taking(source, indices, normalize_axis("take", axis.value_or(0), source.ndim()),
                        Bounds::kWrapping));
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  return gather("take_along_axis", x,
                Selection::along("take_along_axis", x, indices, axis, Bounds::kWrapping));
}

void put_along_axis(const Tensor& x, const Tensor& indices, const Operand& values, int64_t axis) {
  Selection selection = Selection::along("put_along_axis", x, indices, axis, Bounds::kWrapping);
  // Broadcast the indices, so that the scatter sees that one index for several values is a repeated
  // position.
  selection.indices[0] = broadcast_to(indices, selection.shape);
  scatter("put_along_axis", x, selection, values);
}

Tensor scatter_reduce(const Tensor& x, const Tensor& indices, const Operand& values,
                      const ScatterReduceOptions& options) {
  constexpr std::string_view kName = "scatter_reduce";
  const Combiner& combiner = find_combiner(options.op, x.dtype());
  const bool averages = options.op == "mean";
  const DType dtype = averages ? statistic_dtype(x.dtype(), x.device()) : x.dtype();
  check_same_kind(kName,
                  values.tensor() != nullptr ? values.tensor()->dtype()
                                             : promote(dtype, values.scalar().kind()),
                  dtype);
  const Tensor start = converted(x, compute_dtype(dtype));
  const Selection selection = Selection::along(kName, x, indices, options.axis, Bounds::kWrapping);
  Tensor spread = as_values_for(kName, start, values, selection.shape);
  if (spread.shape() != selection.shape) spread = broadcast_to(spread, selection.shape);
  if (spread.size() == 0 || x.size() == 0) {
    // There is nothing to combine, but the scatter still checks the indices.
    return converted(scattered(kName, start, selection, spread), dtype);
  }
  if (options.op == "sum") {
    if (const std::optional<Tensor> totals = scatter_added(kName, start, selection, spread))
      return ascontiguousarray(converted(*totals, dtype));
  }
  const Runs runs(kName, x, selection);
  const Tensor table = runs.table_of(start);
  const Tensor totals = combiner.combine(runs.read(table), runs.totals(combiner.fold, spread), {});
  runs.write(table, averages ? totals / (runs.lengths() + 1) : totals);
  return ascontiguousarray(converted(runs.array_of(table), dtype));
}

std::vector<Tensor> nonzero(const Tensor& x) {
  require_readable("nonzero", x, "where(x, a, b) and count_nonzero have fixed shapes");
  if (x.ndim() == 0) fail<ValueError>("nonzero: an array without dimensions has no positions");
  Tensor flat = set_positions(astype(x, bool_, {.copy = false}).reshape({-1}));
  std::vector<Tensor> positions(x.ndim());
  for (int d = x.ndim() - 1; d > 0; --d) {
    positions[d] = flat % x.shape()[d];
    flat = floor_divide(flat, x.shape()[d]);
  }
  positions[0] = flat;
  return positions;
}

}  // namespace numweft
