// The positions of extrema, and the count of elements that are not zero.

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft {
namespace {

using ir::Value;
using ir::Values;

/// The reduction for argmax or argmin. Its accumulator is a sort key, of which the smallest wins,
/// and that key's position.
ir::Reduction position_reduction(std::string_view name, DType dtype, bool largest) {
  const DType key = itemsize(dtype) == 8 ? uint64 : uint32;
  const auto start = [&](const Values& x) {
    const Value ordered = ir::sort_key(x[0], largest);
    return Values{largest || !is_floating(dtype)
                      ? ordered
                      : ir::select(ir::isnan(ir::cast(x[0], compute_dtype(dtype))), 0, ordered),
                  x[1]};
  };
  const auto combine = [](const Values& x) {
    const Value first_wins = (x[0] < x[2]) | ((x[0] == x[2]) & (x[1] < x[3]));
    return Values{ir::minimum(x[0], x[2]), ir::select(first_wins, x[1], x[3])};
  };
  return {ir::make_formula(name, {dtype, int64}, start),
          ir::make_formula(name, {key, int64, key, int64}, combine),
          {highest_of(key), INT64_MAX},
          ir::make_formula(name, {key, int64, int32}, [](const Values& x) { return Values{x[1]}; }),
          largest ? Fold::kMaximum : Fold::kMinimum};
}

Tensor position_of(const Tensor& x, bool largest, const ArgOptions& options) {
  static MemoTable<ir::Reduction> reductions;
  const std::string_view name = largest ? "argmax" : "argmin";
  if (is_complex(x.dtype())) fail<TypeError>("{}: {} has no order", name, x.dtype());
  const uint32_t axes = axis_mask(name, options.axis ? Axes(*options.axis) : Axes(), x.ndim());
  if (reduced_count(x.shape(), axes) == 0)
    fail<ValueError>("{}: an axis of shape {} that is reduced is empty", name, x.shape());
  const ir::Reduction& reduction = reductions.get(
      MemoKey(x.dtype(), largest), [&] { return position_reduction(name, x.dtype(), largest); });
  return apply_reduce(name, {&x, 1},
                      {.reduction = &reduction,
                       .axes = axes,
                       .keepdims = options.keepdims,
                       .takes_position = true});
}

}  // namespace

Tensor argmax(const Tensor& x, const ArgOptions& options) { return position_of(x, true, options); }
Tensor argmin(const Tensor& x, const ArgOptions& options) { return position_of(x, false, options); }

Tensor count_nonzero(const Tensor& x, const ReduceOptions& options) {
  return sum(astype(x, bool_, {.copy = false}),
             {.axis = options.axis, .keepdims = options.keepdims});
}

}  // namespace numweft
