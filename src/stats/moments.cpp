// Statistics that are sums.

#include <cmath>

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "numweft/autograd.h"
#include "numweft/elementwise.h"
#include "numweft/linalg.h"
#include "numweft/manipulation.h"
#include "numweft/statistics.h"
#include "ops/checks.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

Tensor narrowed_like(const Tensor& result, const Tensor& x) {
  return is_narrow_float(x.dtype()) ? converted(result, x.dtype()) : result;
}

/// A row for each variable, which may have been shifted.
Tensor variables_of(std::string_view name, const Tensor& x, bool rowvar) {
  if (x.ndim() > 2)
    fail<ValueError>("{}: takes a vector or a matrix, not shape {}", name, x.shape());
  return shifted_floats(x.ndim() < 2 ? x.reshape({1, x.size()}) : rowvar ? x : x.mT(), 1);
}

Tensor covariances(std::string_view name, const Tensor& m, const CovarianceOptions& options) {
  Tensor x = variables_of(name, m, options.rowvar);
  const int64_t count = x.shape()[1];
  if (options.y) {
    const Tensor y = variables_of(name, *options.y, options.rowvar);
    if (y.shape()[1] != count)
      fail<ValueError>("{}: the arrays have {} and {} observations", name, count, y.shape()[1]);
    x = concat({x, y});
  }
  const auto weights_from = [&](const std::optional<Tensor>& given, std::string_view rule) {
    if (!given) return ones({count}, {real_dtype(x.dtype()), x.device()});
    if (given->shape() != Dims{count})
      fail<ValueError>("{}: weights of shape {} do not fit {} observations", name, given->shape(),
                       count);
    return checked_copy(name, converted(*given, real_dtype(x.dtype())), *given >= 0, rule);
  };
  const Tensor trust = weights_from(options.aweights, "aweights must be 0 or more");
  const Tensor weights = weights_from(options.fweights, "fweights must be 0 or more") * trust;
  const Tensor total = weights.sum();
  // Without weights it is a matrix times its own transpose, which takes less arithmetic.
  const auto weighted = [&](const Tensor& y) {
    return options.aweights || options.fweights ? y * weights : y;
  };
  const Tensor centered = x - weighted(x).sum(1, true) / total;
  return matmul(weighted(centered), conjugated(centered.mT())) /
         maximum(total - (weights * trust).sum() * options.ddof / total, 0);
}

/// A standardised moment: skewness for a power of 3, and kurtosis for 4.
Tensor standard_moment(std::string_view name, const Tensor& a, int power,
                       const stats::MomentOptions& options) {
  real_float_for(name, a.dtype());
  const Tensor x = shifted_floats(a, options.axis);
  if (x.size() == 0) return x.mean(options.axis, options.keepdims);
  // Subtracting the mean again removes the rounding of the first, so equal elements give exact
  // zeros.
  const Tensor nearly = x - x.mean(options.axis, true);
  const Tensor gaps = nearly - nearly.mean(options.axis, true);
  const Tensor scaled = gaps / abs(stop_gradient(gaps)).max(options.axis, true);
  const Tensor squares = square(scaled);
  return (squares * (power == 3 ? scaled : squares)).mean(options.axis, options.keepdims) /
         pow(squares.mean(options.axis, options.keepdims), power / 2.0);
}

double sample_size(std::string_view name, const Tensor& a, const Axes& axis) {
  return static_cast<double>(reduced_count(a.shape(), axis_mask(name, axis, a.ndim())));
}

}  // namespace

Tensor nansum(const Tensor& x, const SumOptions& options) {
  if (!is_floating(x.dtype())) return sum(x, options);
  if (options.dtype.value_or(x.dtype()) != x.dtype()) return sum(where(isnan(x), 0, x), options);
  static MemoTable<ir::Reduction> reductions;
  const ir::Reduction& reduction = reductions.get(MemoKey(x.dtype()), [&] {
    const auto start = [](const ir::Values& v) {
      const ir::Value wide = ir::cast(v[0], compute_dtype(v[0].type()));
      return ir::Values{ir::select(ir::isnan(wide), 0, wide)};
    };
    return sum_reduction(ir::make_formula("nansum", {x.dtype()}, start), {x.dtype()});
  });
  return apply_reduce("nansum", {&x, 1},
                      {&reduction, axis_mask("nansum", options.axis, x.ndim()), options.keepdims});
}

Tensor nanmean(const Tensor& x, const ReduceOptions& options) {
  if (!is_floating(x.dtype())) return mean(x, options);
  const Tensor total = nansum(widened(x), {options.axis, {}, options.keepdims});
  return narrowed_like(total / converted(count_nonzero(x == x, options), real_dtype(total.dtype())),
                       x);
}

Tensor cov(const Tensor& m, const CovarianceOptions& options) {
  const Tensor c = covariances("cov", m, options);
  return c.size() == 1 ? c.reshape({}) : c;
}

Tensor corrcoef(const Tensor& x, const CovarianceOptions& options) {
  const Tensor c = covariances("corrcoef", x, options);
  const Tensor deviations = sqrt(real(linalg::diagonal(c)));
  const Tensor ratios = c / deviations / expand_dims(deviations, 1);
  const Tensor r = is_complex(c.dtype()) ? ratios : where(abs(ratios) > 1, sign(ratios), ratios);
  return r.size() == 1 ? r.reshape({}) : r;
}

Tensor stats::skew(const Tensor& a, const MomentOptions& options) {
  const double n = sample_size("skew", a, options.axis);
  return narrowed_like(standard_moment("skew", a, 3, options) *
                           (options.bias || n < 3 ? 1 : std::sqrt(n * (n - 1)) / (n - 2)),
                       a);
}

Tensor stats::kurtosis(const Tensor& a, const MomentOptions& options) {
  const double n = sample_size("kurtosis", a, options.axis);
  Tensor excess = standard_moment("kurtosis", a, 4, options) - 3;
  if (!options.bias && n > 3) excess = fma(excess, n + 1, 6) * ((n - 1) / ((n - 2) * (n - 3)));
  return narrowed_like(options.fisher ? excess : excess + 3, a);
}

}  // namespace numweft
