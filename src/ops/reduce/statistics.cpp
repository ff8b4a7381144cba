// The reductions that carry more than one running value, or read more than one array.

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/reduce/integer_statistics.h"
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

/// The variance or the standard deviation, in two passes. The one-pass formula, mean(x²) -
/// mean(x)², would suffer cancellation.
Tensor spread_of(const Tensor& x, bool takes_root, const VarianceOptions& options) {
  static MemoTable<ir::Reduction> reductions;
  const std::string_view name = takes_root ? "std" : "var";
  const DType floating = statistic_dtype(x.dtype(), x.device());
  const DType work = compute_dtype(floating);
  const DType real = real_dtype(work);
  const bool centers_exactly = loses_integers(x.dtype(), work);
  const uint32_t axes = axis_mask(name, options.axis, x.ndim());
  const auto count = static_cast<double>(reduced_count(x.shape(), axes));
  const ir::Reduction& reduction = reductions.get(MemoKey(x.dtype(), floating, takes_root), [&] {
    const auto start = [&](const Values& v) {
      const Value gap = centers_exactly ? integer_difference(v[0], v[1], work) - v[2]
                                        : ir::cast(v[0], work) - v[1];
      return Values{is_complex(work) ? ir::real(gap) * ir::real(gap) + ir::imag(gap) * ir::imag(gap)
                                     : gap * gap};
    };
    const auto finish = [&](const Values& v) {
      const Value variance = v[0] / v[1];
      // The inner select makes the derivative at a variance of 0 be 0, and not NaN.
      const Value root =
          ir::select(variance == 0, 0, ir::sqrt(ir::select(variance == 0, 1, variance)));
      return Values{ir::cast(takes_root ? root : variance, real_dtype(floating))};
    };
    const std::vector<DType> inputs =
        centers_exactly ? std::vector{x.dtype(), x.dtype(), work} : std::vector{x.dtype(), work};
    return sum_reduction(ir::make_formula(name, inputs, start),
                         ir::make_formula(name, {real, real}, finish));
  });
  const double divisor = count > options.correction && count > 0 ? count - options.correction : NAN;
  const ReduceAttributes attributes{&reduction, axes, options.keepdims,
                                    encode(name, divisor, real)};
  if (!centers_exactly)
    return apply_reduce(name, {{x, mean_in(work, x, {options.axis, true})}}, attributes);
  const auto [whole, fraction] = exact_mean(x, {options.axis, true});
  return apply_reduce(name, {{x, whole, fraction}}, attributes);
}

}  // namespace

Tensor argmax(const Tensor& x, const ArgOptions& options) { return position_of(x, true, options); }
Tensor argmin(const Tensor& x, const ArgOptions& options) { return position_of(x, false, options); }
Tensor var(const Tensor& x, const VarianceOptions& options) { return spread_of(x, false, options); }
Tensor std_(const Tensor& x, const VarianceOptions& options) { return spread_of(x, true, options); }

Tensor count_nonzero(const Tensor& x, const ReduceOptions& options) {
  return sum(astype(x, bool_, {.copy = false}),
             {.axis = options.axis, .keepdims = options.keepdims});
}

}  // namespace numweft
