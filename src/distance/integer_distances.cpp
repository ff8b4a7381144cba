#include "distance/integer_distances.h"

#include <cmath>

#include "base/memo_table.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::distance {
namespace {

using ir::Value;
using ir::Values;

/// A term of a distance, from the absolute difference of two coordinates and the reduction's
/// inputs, of which those coordinates are the first two.
using Term = Value (*)(Value gap, const Values& inputs);

/// Folds `term` over the coordinates of each pair of points. `more` are float32, and broadcast.
Tensor fold_gaps(const Tensor& a, const Tensor& b, Fold fold, Term term, Tensors more = {}) {
  static MemoTable<ir::Reduction> reductions;
  more.insert(more.begin(),
              {broadcast_to(expand_dims(a, 1), {a.shape()[0], b.shape()[0], a.shape()[1]}), b});
  const MemoKey key(reinterpret_cast<uintptr_t>(term), fold, a.dtype());
  const ir::Reduction& reduction = reductions.get(key, [&] {
    std::vector<DType> inputs(more.size(), float32);
    inputs[0] = inputs[1] = a.dtype();
    const auto start = [&](const Values& x) {
      return Values{term(ir::cast(integer_gap(x[0], x[1]), float32), x)};
    };
    const auto combine = [&](const Values& x) { return Values{ir::apply_fold(fold, x[0], x[1])}; };
    return ir::Reduction{
        ir::make_formula("cdist", inputs, start),
        ir::make_formula("cdist", {float32, float32}, combine),
        {0},
        ir::make_formula("cdist", {float32, int32}, [](const Values& x) { return Values{x[0]}; })};
  });
  return apply_reduce("cdist", more, {&reduction, 0b100, false});
}

}  // namespace

std::pair<Tensor, Tensor> as_float_points(const Tensor& a, const Tensor& b,
                                          std::string_view metric) {
  if (holds_dtype(a.device(), float64)) return {converted(a, float64), converted(b, float64)};
  if (metric == "cosine" || metric == "jaccard") return {as_floats(a), as_floats(b)};
  if (metric == "correlation") return {shifted_floats(a, 1), shifted_floats(b, 1)};
  const Tensor center = (is_floating(a.dtype()) ? b : a).mean(0);
  return {a - center, b - center};
}

Tensor squared_integer_distances(const Tensor& a, const Tensor& b) {
  return fold_gaps(a, b, Fold::kSum, [](Value gap, const Values& /*inputs*/) { return gap * gap; });
}

Tensor integer_distances(const Tensor& a, const Tensor& b, double p) {
  const Term itself = [](Value gap, const Values& /*inputs*/) { return gap; };
  if (p == 1) return fold_gaps(a, b, Fold::kSum, itself);
  if (p == 2) return sqrt(squared_integer_distances(a, b));
  Tensor peak = fold_gaps(a, b, Fold::kMaximum, itself);
  if (std::isinf(p)) return peak;
  // In units of the largest gap, no power overflows.
  const Tensor unit = maximum(peak, 1);
  const Term power = [](Value gap, const Values& x) { return ir::pow(gap / x[2], x[3]); };
  const Tensors more{expand_dims(unit, 2), full({}, p, same_kind(unit))};
  return pow(fold_gaps(a, b, Fold::kSum, power, more), 1 / p) * unit;
}

}  // namespace numweft::distance
