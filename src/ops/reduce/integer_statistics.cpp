#include "ops/reduce/integer_statistics.h"

#include <cmath>

#include "base/memo_table.h"
#include "numweft/manipulation.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

using ir::Value;
using ir::Values;

/// The exact mean of integers. The upper and lower 32 bits are summed separately, so that neither
/// sum overflows, and are then divided by the count by long division. Signed integers are offset by
/// 2^63 first, so that nothing is negative.
ir::Reduction exact_mean_reduction(DType dtype, DType floats) {
  const uint64_t offset = is_signed_integer(dtype) ? uint64_t{1} << 63 : 0;
  const auto start = [&](const Values& x) {
    const Value bits = ir::cast(x[0], uint64) + offset;
    return Values{bits >> 32, bits & 0xFFFFFFFFU};
  };
  const auto finish = [&](const Values& x) {
    const Value count = ir::maximum(x[2], 1);
    const Value lower = ((x[0] % count) << 32) + x[1];
    const Value rest = lower % count;
    const Value carry = ir::cast(rest * 2 > count, uint64);
    const Value whole = ((x[0] / count) << 32) + lower / count + carry - offset;
    const Value fraction =
        ir::cast(ir::cast(rest - carry * count, int64), floats) / ir::cast(count, floats);
    return Values{ir::cast(whole, dtype), ir::select(x[2] == 0, NAN, fraction)};
  };
  return sum_reduction(ir::make_formula("mean", {dtype}, start),
                       ir::make_formula("mean", {uint64, uint64, uint64}, finish));
}

}  // namespace

DType statistic_dtype(DType dtype, Device device) {
  if (is_floating(dtype)) return dtype;
  return is_wide_integer(dtype) && holds_dtype(device, float64) ? float64 : default_dtype();
}

ExactMean exact_mean(const Tensor& x, const ReduceOptions& options) {
  static MemoTable<ir::Reduction> reductions;
  const DType floats = statistic_dtype(x.dtype(), x.device());
  const ir::Reduction& reduction = reductions.get(
      MemoKey(x.dtype(), floats), [&] { return exact_mean_reduction(x.dtype(), floats); });
  const uint32_t axes = axis_mask("mean", options.axis, x.ndim());
  const Tensors parts = apply_reduction(
      "mean", {&x, 1},
      {&reduction, axes, options.keepdims, ElementBits::of(reduced_count(x.shape(), axes))});
  return {parts[0], parts[1]};
}

Tensor exact_difference(const Tensor& a, const Tensor& b) {
  static MemoTable<ir::Formula> formulas;
  const DType floats = statistic_dtype(a.dtype(), a.device());
  const ir::Formula& formula = formulas.get(MemoKey(a.dtype(), floats), [&] {
    return ir::make_formula("subtract", {a.dtype(), a.dtype()}, [&](const Values& x) {
      return Values{integer_difference(x[0], x[1], floats)};
    });
  });
  return apply_map("subtract",
                   {&formula,
                    broadcast_shapes(a.shape(), b.shape()),
                    {MapArgument::tensor(), MapArgument::tensor()}},
                   {{a, b}});
}

Tensor shifted_floats(const Tensor& x, const Axes& axes) {
  const DType floats = compute_dtype(statistic_dtype(x.dtype(), x.device()));
  if (!loses_integers(x.dtype(), floats)) return converted(x, floats);
  return exact_difference(x, exact_mean(x, {axes, true}).whole);
}

}  // namespace numweft
