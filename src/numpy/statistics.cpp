// Weighted means, reductions that leave NaN out, and the rules that choose bins. The quantiles and
// the histograms are in src/stats, beside the functions that they extend.

#include "numweft/numpy/statistics.h"

#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "core/transform.h"
#include "numweft/autograd.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/sorting.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/reduce/scans.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

using ir::select;
using ir::Value;

// clang-format off
constexpr Elementwise kNumberOr{.name = "nan_to_num", .doc = "", .dtypes = Dtypes::kAll,
    .value = [](Value x, Value other) { return select(ir::isnan(x), other, x); }};
constexpr Elementwise kSquaredDeviation{.name = "nanvar", .doc = "", .dtypes = Dtypes::kFloating,
    .value = [](Value x, Value mean) {
      const Value gap = select(ir::isnan(x), 0, x - mean);
      const Value square = ir::real(gap) * ir::real(gap);
      return is_complex(x.type()) ? square + ir::imag(gap) * ir::imag(gap) : square;
    }};
// clang-format on

Tensor with_nan_as(const Tensor& x, int value) {
  return is_floating(x.dtype()) ? apply_elementwise(kNumberOr, {{x, value}}) : x;
}

Tensor running_extreme(std::string_view name, Fold fold, const Tensor& x, int64_t axis) {
  if (is_complex(x.dtype())) fail<TypeError>("{}: {} has no order", name, x.dtype());
  const DType dtype = x.dtype() == bool_ ? uint8 : x.dtype();
  return converted(apply_scan({&x, 1}, {fold, normalize_axis(name, axis, x.ndim()), dtype}, name),
                   x.dtype());
}

/// A view of weights that run along the reduced axes alone, which broadcasts against `x`.
Tensor aligned_weights(const Tensor& x, const Tensor& weights, const Axes& axis) {
  if (weights.shape() == x.shape()) return weights;
  if (axis.is_all()) {
    fail<TypeError>("average: weights of shape {} need an axis, as the array has shape {}",
                    weights.shape(), x.shape());
  }
  const uint32_t mask = axis_mask("average", axis, x.ndim());
  Dims sizes;
  Dims order;
  for (const int64_t given : axis.list()) {
    const int position = normalize_axis("average", given, x.ndim());
    sizes.push_back(x.shape()[position]);
    order.push_back(std::popcount(mask & ((1U << position) - 1)));
  }
  if (weights.shape() != sizes) {
    fail<ValueError>("average: weights of shape {} do not fit axes of sizes {}", weights.shape(),
                     sizes);
  }
  return permute_dims(weights, inverse_of(order)).reshape(collapsed(x.shape(), ~mask));
}

template <auto kExtreme>
Tensor position_of_extreme(std::string_view name, const Tensor& x, const ArgOptions& options) {
  const Tensor values = stop_gradient(x);
  const Tensor extreme = kExtreme(values, {options.axis ? Axes(*options.axis) : Axes(), true});
  return argmax(values == checked_copy(name, extreme, ~isnan(extreme), "a slice is all NaN"),
                options);
}

/// The width of a bin by one of NumPy's rules, for a vector that is not empty.
double bin_width(const Tensor& x, std::string_view rule) {
  const auto n = static_cast<double>(x.size());
  const auto span = ptp(x).item<double>();
  if (rule == "sqrt") return span / std::sqrt(n);
  if (rule == "sturges") return span / (std::log2(n) + 1);
  if (rule == "rice") return span / (2 * std::cbrt(n));
  if (rule == "scott") return std::cbrt(24 / std::numbers::inv_sqrtpi / n) * std_(x).item<double>();
  if (rule == "fd")
    return 2 * diff(quantile(x, std::vector{0.25, 0.75})).item<double>() / std::cbrt(n);
  if (rule == "auto")
    return std::min(std::max(bin_width(x, "fd"), bin_width(x, "sqrt") / 2),
                    bin_width(x, "sturges"));
  if (n <= 2 || span == 0) return 0;
  // Doane's rule adds bins for skewness, in units of its standard error.
  const double error = std::sqrt(6 * (n - 2) / ((n + 1) * (n + 3)));
  return span / (1 + std::log2(n) + std::log2(1 + std::abs(stats::skew(x).item<double>()) / error));
}

}  // namespace

Tensor ptp(const Tensor& x, const ReduceOptions& options) {
  return max(x, options) - min(x, options);
}

std::pair<Tensor, Tensor> average(const Tensor& x, const Tensor& weights,
                                  const ReduceOptions& options) {
  const DType dtype = statistic_dtype(promote("average", x.dtype(), weights.dtype()), x.device());
  const DType work = compute_dtype(dtype);
  const Tensor shares = converted(aligned_weights(x, weights, options.axis), work);
  const SumOptions along{options.axis, {}, options.keepdims};
  const Tensor total = sum(shares, along);
  const Tensor mean = sum(converted(x, work) * shares, along) /
                      checked_copy("average", total, total != 0, "the weights sum to 0");
  return {converted(mean, dtype), broadcast_to(total, mean.shape()).astype(dtype)};
}

Tensor nanprod(const Tensor& x, const SumOptions& options) {
  return prod(with_nan_as(x, 1), options);
}
Tensor nancumsum(const Tensor& x, const CumulativeOptions& options) {
  return cumulative_sum(with_nan_as(x, 0), options);
}
Tensor nancumprod(const Tensor& x, const CumulativeOptions& options) {
  return cumulative_prod(with_nan_as(x, 1), options);
}

Tensor running_maximum(const Tensor& x, int64_t axis) {
  return running_extreme("maximum.accumulate", Fold::kMaximum, x, axis);
}
Tensor running_minimum(const Tensor& x, int64_t axis) {
  return running_extreme("minimum.accumulate", Fold::kMinimum, x, axis);
}

Tensor nanargmax(const Tensor& x, const ArgOptions& options) {
  return position_of_extreme<nanmax>("nanargmax", x, options);
}
Tensor nanargmin(const Tensor& x, const ArgOptions& options) {
  return position_of_extreme<nanmin>("nanargmin", x, options);
}

Tensor nanvar(const Tensor& x, const VarianceOptions& options) {
  if (!is_floating(x.dtype())) return var(x, options);
  const Tensor values = widened(x);
  const Tensor count =
      converted(count_nonzero(values == values, {options.axis, true}), real_dtype(values.dtype()));
  const Tensor mean = nansum(values, {options.axis, {}, true}) / maximum(count, 1);
  const Tensor squares = sum(apply_elementwise(kSquaredDeviation, {{values, mean}}),
                             {options.axis, {}, options.keepdims});
  const Tensor freedom = count.reshape(squares.shape()) - options.correction;
  return converted(where(freedom > 0, squares / where(freedom > 0, freedom, 1), NAN),
                   real_dtype(x.dtype()));
}

Tensor nanstd(const Tensor& x, const VarianceOptions& options) {
  if (!is_floating(x.dtype())) return std_(x, options);
  return converted(sqrt(nanvar(widened(x), options)), real_dtype(x.dtype()));
}

Tensor nanmedian(const Tensor& x, const ReduceOptions& options) {
  return nanquantile(x, {0.5}, {options.axis, options.keepdims})[0];
}

Tensor digitize(const Tensor& x, const Tensor& bins, bool right) {
  if (bins.ndim() != 1) fail<ValueError>("digitize: bins is a vector, not shape {}", bins.shape());
  const Tensor edges = stop_gradient(bins);
  const Tensor before = edges[Slice{.stop = -1}];
  const Tensor after = edges[Slice{1}];
  // NaN counts as the largest, as it does in a sort.
  const Tensor rises = all((before <= after) | isnan(after));
  const Tensor ordered =
      checked_copy("digitize", where(rises, edges, flip(edges)),
                   rises | all((before >= after) | isnan(before)), "bins must rise or fall");
  // Edges that fall are counted from the other end.
  return fma(searchsorted(ordered, x, {right ? "left" : "right"}), converted(rises, int64) * 2 - 1,
             converted(~rises, int64) * bins.size());
}

int64_t histogram_bin_count(const Tensor& a, const std::string& rule,
                            const std::optional<std::pair<double, double>>& range) {
  constexpr std::string_view kName = "histogram_bin_edges";
  choice_of(kName, "bins", rule, {"auto", "fd", "doane", "scott", "rice", "sturges", "sqrt"});
  require_readable(kName, a, "give a number of bins, and a range");
  Tensor x = stop_gradient(a).reshape({-1});
  const Tensor ends = histogram_bin_edges(x, {1, range});
  if (range) x = x[(x >= range->first) & (x <= range->second)];
  if (x.size() == 0) return 1;
  const double width = bin_width(converted(x, compute_dtype(ends.dtype())), rule);
  if (width == 0) return 1;
  const double count = std::ceil(diff(ends).item<double>() /
                                 (is_floating(a.dtype()) ? width : std::max(width, 1.0)));
  if (!(count < 0x1p62)) fail<ValueError>("{}: the rule asks for {} bins", kName, count);
  return static_cast<int64_t>(count);
}

}  // namespace numweft
