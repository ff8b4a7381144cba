// The plain reductions: sum, prod, mean, max, min, nanmax, nanmin, all and any.

#include "numweft/reductions.h"

#include <limits>

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "ir/nan_extreme.h"
#include "ir/scaled_product.h"
#include "numweft/elementwise.h"
#include "numweft/statistics.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft {
namespace {

using ir::Values;

/// Describes a reduction with one accumulator, which has the result's compute dtype.
struct Rule {
  std::string_view name;
  Fold fold;
  Scalar (*identity)(DType accumulator);
  /// Whether the result is divided by the number of elements.
  bool averages = false;
  bool needs_elements = false;
  bool skips_nan = false;
};

Scalar zero(DType /*accumulator*/) { return 0; }
Scalar one(DType /*accumulator*/) { return 1; }

constexpr Rule kSum{"sum", Fold::kSum, zero};
constexpr Rule kProd{"prod", Fold::kProduct, one};
constexpr Rule kMean{.name = "mean", .fold = Fold::kSum, .identity = zero, .averages = true};
constexpr Rule kMax{
    .name = "max", .fold = Fold::kMaximum, .identity = lowest_of, .needs_elements = true};
constexpr Rule kMin{
    .name = "min", .fold = Fold::kMinimum, .identity = highest_of, .needs_elements = true};
constexpr Rule kNanMax{.name = "nanmax",
                       .fold = Fold::kMaximum,
                       .identity = lowest_of,
                       .needs_elements = true,
                       .skips_nan = true};
constexpr Rule kNanMin{.name = "nanmin",
                       .fold = Fold::kMinimum,
                       .identity = highest_of,
                       .needs_elements = true,
                       .skips_nan = true};
constexpr Rule kAll{"all", Fold::kProduct, one};
constexpr Rule kAny{"any", Fold::kSum, zero};

ir::Reduction make_reduction(const Rule& rule, DType input, DType result) {
  const DType accumulator = compute_dtype(result);
  const auto start = [&](const Values& x) {
    return Values{ir::cast(ir::cast(x[0], result), accumulator)};
  };
  const auto combine = [&](const Values& x) {
    return Values{ir::apply_fold(rule.fold, x[0], x[1])};
  };
  const auto finish = [&](const Values& x) {
    if (!rule.averages) return Values{ir::cast(x[0], result)};
    if (!is_complex(result)) return Values{ir::cast(x[0] / x[1], result)};
    return Values{ir::complex(ir::real(x[0]) / x[1], ir::imag(x[0]) / x[1])};
  };
  return {ir::make_formula(rule.name, {input}, start),
          ir::make_formula(rule.name, {accumulator, accumulator}, combine),
          {rule.identity(accumulator)},
          ir::make_formula(rule.name, {accumulator, real_dtype(accumulator)}, finish)};
}

Tensor reduce(const Rule& rule, const Tensor& x, DType result, const Axes& axis, bool keepdims) {
  static MemoTable<ir::Reduction> reductions;
  if (is_complex(x.dtype()) && (rule.needs_elements || (!is_complex(result) && result != bool_))) {
    fail<TypeError>("{}: cannot give {} from {}", rule.name,
                    rule.needs_elements ? "an order" : to_string(result), x.dtype());
  }
  const uint32_t axes = axis_mask(rule.name, axis, x.ndim());
  const int64_t count = reduced_count(x.shape(), axes);
  if (count == 0 && rule.needs_elements) {
    fail<ValueError>("{}: an axis of shape {} that is reduced is empty", rule.name, x.shape());
  }
  const auto make = [&] { return make_reduction(rule, x.dtype(), result); };
  const bool skips_nan = rule.skips_nan && is_floating(result);
  const ir::Reduction& reduction = skips_nan ? ir::nan_extreme(result, rule.fold)
                                   : rule.fold == Fold::kProduct && is_floating(result)
                                       ? ir::scaled_product(x.dtype(), result)
                                       : reductions.get(MemoKey(&rule, x.dtype(), result), make);
  const ElementBits divisor =
      rule.averages ? encode(rule.name, count, reduction.finish.inputs.back()) : ElementBits();
  return apply_reduce(rule.name, {&x, 1},
                      {.reduction = &reduction,
                       .axes = axes,
                       .keepdims = keepdims,
                       .parameter = divisor,
                       .fold = rule.fold,
                       .averages = rule.averages,
                       .skips_nan = skips_nan});
}

Tensor accumulate(const Rule& rule, const Tensor& x, const SumOptions& options) {
  return reduce(rule, x, options.dtype.value_or(total_dtype(x.dtype())), options.axis,
                options.keepdims);
}

}  // namespace

Tensor sum(const Tensor& x, const SumOptions& options) { return accumulate(kSum, x, options); }
Tensor prod(const Tensor& x, const SumOptions& options) { return accumulate(kProd, x, options); }

Tensor mean_in(DType dtype, const Tensor& x, const ReduceOptions& options) {
  return reduce(kMean, x, dtype, options.axis, options.keepdims);
}

Tensor mean(const Tensor& x, const ReduceOptions& options) {
  const DType dtype = statistic_dtype(x.dtype(), x.device());
  if (!is_wide_integer(x.dtype()) || dtype == float64) return mean_in(dtype, x, options);
  const auto [whole, fraction] = exact_mean(x, options);
  return whole + fraction;
}

Tensor max(const Tensor& x, const ReduceOptions& options) {
  return reduce(kMax, x, x.dtype(), options.axis, options.keepdims);
}

Tensor min(const Tensor& x, const ReduceOptions& options) {
  return reduce(kMin, x, x.dtype(), options.axis, options.keepdims);
}

Tensor nanmax(const Tensor& x, const ReduceOptions& options) {
  return reduce(kNanMax, x, x.dtype(), options.axis, options.keepdims);
}

Tensor nanmin(const Tensor& x, const ReduceOptions& options) {
  return reduce(kNanMin, x, x.dtype(), options.axis, options.keepdims);
}

Tensor all(const Tensor& x, const ReduceOptions& options) {
  return reduce(kAll, x, bool_, options.axis, options.keepdims);
}

Tensor any(const Tensor& x, const ReduceOptions& options) {
  return reduce(kAny, x, bool_, options.axis, options.keepdims);
}

Tensor Tensor::sum(const Axes& axis, bool keepdims) const {
  return numweft::sum(*this, {.axis = axis, .keepdims = keepdims});
}

Tensor Tensor::prod(const Axes& axis, bool keepdims) const {
  return numweft::prod(*this, {.axis = axis, .keepdims = keepdims});
}

Tensor Tensor::mean(const Axes& axis, bool keepdims) const {
  return numweft::mean(*this, {axis, keepdims});
}

Tensor Tensor::max(const Axes& axis, bool keepdims) const {
  return numweft::max(*this, {axis, keepdims});
}

Tensor Tensor::min(const Axes& axis, bool keepdims) const {
  return numweft::min(*this, {axis, keepdims});
}

}  // namespace numweft
