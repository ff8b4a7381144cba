// Order statistics: quantiles, the median and the mode.

#include <cmath>

#include "base/errors.h"
#include "core/backend.h"
#include "core/transform.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/numpy/statistics.h"
#include "numweft/runtime.h"
#include "numweft/sorting.h"
#include "numweft/statistics.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/rule_helpers.h"
#include "ops/sort/sort_operation.h"

namespace numweft {
namespace {

/// An array reshaped to a matrix, with the reduced axes merged into its rows.
struct Samples {
  Samples(std::string_view name, const Tensor& x, const Axes& axis, bool keepdims) {
    if (is_complex(x.dtype())) fail<TypeError>("{}: {} has no order", name, x.dtype());
    const uint32_t mask = axis_mask(name, axis, x.ndim());
    const Tensor moved = permute_dims(x, axes_last(x.ndim(), mask));
    const int kept = x.ndim() - std::popcount(mask);
    length = element_count(moved.shape().slice(kept, x.ndim()));
    shape = keepdims ? collapsed(x.shape(), mask) : moved.shape().slice(0, kept);
    rows = moved.reshape({element_count(shape), length});
  }

  Tensor rows;
  int64_t length;
  /// The shape of the result.
  Dims shape;
};

/// The order statistics of ranks `lower` and `upper` in each row. The ranks are equal or adjacent.
Tensor selected(const Tensor& rows, int64_t lower, int64_t upper) {
  // A device that queues its work sorts in order to partition, so it selects the nearer end.
  if (!capabilities_of(rows).queues_work)
    return partition_rows(rows, lower, upper + 1, false)[{Slice{}, Slice{lower, upper + 1}}];
  const int64_t length = rows.shape()[1];
  const bool from_top = upper > length / 2;
  const Tensor part = select_first(rows, from_top ? length - lower : upper + 1, from_top).values;
  const Tensor edge = topk(part, upper - lower + 1, {.largest = !from_top}).values;
  return from_top ? edge : flip(edge, 1);
}

Tensor interpolated(const Tensor& low, const Tensor& high, const Tensor& share) {
  if (is_wide_integer(low.dtype())) {
    const Tensor is_early = share < 0.5;
    return where(is_early, low, high) +
           exact_difference(high, low) * where(is_early, share, share - 1);
  }
  // The weighted sum is used only where the gap is not finite. It keeps an infinity and cannot
  // overflow, but is not monotonic in `share`.
  const Tensor gap = high - low;
  const Tensor is_plain = isfinite(gap);
  const Tensor step = where(is_plain, gap, 0);
  return where(is_plain, where(share < 0.5, fma(step, share, low), fma(step, share - 1, high)),
               where(share == 0, low, low * (1 - share) + high * share));
}

struct Levels {
  Levels(const std::vector<double>& q) : values(q), shape{std::ssize(q)} {}
  Levels(std::string_view name, const Operand& q)
      : values(q.tensor() != nullptr ? read(name, *q.tensor()) : std::vector{q.scalar().real()}),
        shape(q.tensor() != nullptr ? q.tensor()->shape() : Dims()) {}

  static std::vector<double> read(std::string_view name, const Tensor& q) {
    const std::string subject = fmt::format("{}: q", name);
    require_readable(subject, without_idle_tags(subject, q), "pass numbers");
    return without_transforms(subject, q).to_vector<double>();
  }

  std::vector<double> values;
  Dims shape;
};

Tensor quantiles_of(std::string_view name, const Tensor& x, const Levels& q, double whole,
                    const QuantileOptions& options) {
  constexpr int64_t kWorthSelecting = 2048;
  const std::string& method = options.method;
  const bool interpolates = method == "linear" || method == "midpoint";
  choice_of(name, "method", method, {"linear", "lower", "higher", "midpoint", "nearest"});
  const Samples samples(name, x, options.axis, options.keepdims);
  const std::vector<double>& levels = q.values;
  std::vector<int64_t> lower;
  std::vector<int64_t> upper;
  std::vector<double> shares;
  for (const double level : levels) {
    if (!(level >= 0 && level <= whole))
      fail<ValueError>("{}: q is {}, but must be from 0 to {}", name, level, whole);
    double place = level / whole * static_cast<double>(samples.length - 1);
    if (!interpolates)
      place = method == "lower"    ? std::floor(place)
              : method == "higher" ? std::ceil(place)
                                   : std::nearbyint(place);
    lower.push_back(static_cast<int64_t>(std::floor(place)));
    upper.push_back(static_cast<int64_t>(std::ceil(place)));
    shares.push_back(method == "midpoint" ? (std::ceil(place) - std::floor(place)) / 2
                                          : place - std::floor(place));
  }
  Dims shape = q.shape;
  shape.append(samples.shape.span());
  const DType floats = statistic_dtype(x.dtype(), x.device());
  if (samples.length == 0) return full(shape, NAN, {floats, x.device()});

  const bool selects = levels.size() == 1 && samples.length >= kWorthSelecting;
  const Tensor ordered = selects ? selected(samples.rows, lower[0], upper[0]) : sort(samples.rows);
  const auto at = [&](const std::vector<int64_t>& places) {
    if (levels.size() == 1)
      return ordered[{Slice{}, places[0] - (selects ? lower[0] : 0), newaxis}];
    return take(ordered, asarray(places, {.device = x.device()}), 1);
  };
  Tensor result = at(lower);
  if (interpolates) {
    const CreationOptions work{compute_dtype(floats), x.device()};
    const DType ends = is_wide_integer(x.dtype()) ? x.dtype() : *work.dtype;
    result = converted(
        interpolated(converted(result, ends), converted(at(upper), ends),
                     levels.size() == 1 ? full({}, shares[0], work) : asarray(shares, work)),
        floats);
  }
  if (is_floating(x.dtype()))
    result = where(isnan(selects ? samples.rows.max(1, true) : ordered[{Slice{}, -1, newaxis}]),
                   NAN, result);
  return result.mT().reshape(shape);
}

/// The whole part and the fraction of each level times each count.
std::pair<Tensor, Tensor> places_at(const std::vector<double>& levels, const Tensor& counts) {
  const Device device = counts.device();
  if (holds_dtype(device, float64)) {
    const Tensor places = converted(counts, float64) * asarray(levels, {float64, device});
    return {converted(places, int64), places - floor(places)};
  }
  // A float32 would misplace the quantiles of a long row, so each level is split into two integers
  // of 31 bits, and the product has 31 bits after its point.
  constexpr int64_t kOne = int64_t{1} << 31;
  std::vector<int64_t> high;
  std::vector<int64_t> low;
  for (const double level : levels) {
    high.push_back(std::llround(std::ldexp(level, 62)) / kOne);
    low.push_back(std::llround(std::ldexp(level, 62)) % kOne);
  }
  const Tensor places = fma(counts, asarray(high, {int64, device}),
                            fma(counts, asarray(low, {int64, device}), kOne / 2) >> 31);
  return {places >> 31, converted(places & (kOne - 1), float32) / kOne};
}

Tensor nanquantiles_of(std::string_view name, const Tensor& x, std::vector<double> levels,
                       double whole, const QuantileOptions& options) {
  if (!is_floating(x.dtype()) || x.size() == 0)
    return quantiles_of(name, x, levels, whole, options);
  const std::string& method = options.method;
  choice_of(name, "method", method, {"linear", "lower", "higher", "midpoint", "nearest"});
  for (double& level : levels) {
    if (!(level >= 0 && level <= whole))
      fail<ValueError>("{}: q is {}, but must be from 0 to {}", name, level, whole);
    level /= whole;
  }
  const Samples samples(name, x, options.axis, options.keepdims);
  // NaN sorts to the end, so each row has places of its own.
  const Tensor ordered = sort(samples.rows);
  const auto [lower, share] =
      places_at(levels, maximum(count_nonzero(ordered == ordered, {1, true}) - 1, 0));
  const auto at = [&](const Tensor& places) { return take_along_axis(ordered, places, 1); };
  const Tensor upper = lower + (share > 0);
  Tensor result;
  if (method == "lower" || method == "higher") {
    result = at(method == "lower" ? lower : upper);
  } else if (method == "nearest") {
    result = at(where((share > 0.5) | ((share == 0.5) & (lower % 2 == 1)), upper, lower));
  } else {
    const Tensor weight =
        converted(method == "linear" ? share : ceil(share) / 2, compute_dtype(x.dtype()));
    result = converted(interpolated(widened(at(lower)), widened(at(upper)), weight), x.dtype());
  }
  return result.mT().reshape(joined({std::ssize(levels)}, samples.shape));
}

}  // namespace

Tensor nanquantile(const Tensor& x, const std::vector<double>& q, const QuantileOptions& options) {
  return nanquantiles_of("nanquantile", x, q, 1, options);
}
Tensor nanpercentile(const Tensor& x, const std::vector<double>& q,
                     const QuantileOptions& options) {
  return nanquantiles_of("nanpercentile", x, q, 100, options);
}

Tensor quantile(const Tensor& x, const Operand& q, const QuantileOptions& options) {
  return quantiles_of("quantile", x, {"quantile", q}, 1, options);
}
Tensor percentile(const Tensor& x, const Operand& q, const QuantileOptions& options) {
  return quantiles_of("percentile", x, {"percentile", q}, 100, options);
}
Tensor quantile(const Tensor& x, const std::vector<double>& q, const QuantileOptions& options) {
  return quantiles_of("quantile", x, q, 1, options);
}
Tensor percentile(const Tensor& x, const std::vector<double>& q, const QuantileOptions& options) {
  return quantiles_of("percentile", x, q, 100, options);
}
Tensor median(const Tensor& x, const ReduceOptions& options) {
  return quantiles_of("median", x, {"median", 0.5}, 1, {options.axis, options.keepdims});
}

stats::ModeResult stats::mode(const Tensor& a, const ModeOptions& options) {
  const Samples samples("mode", a, options.axis, options.keepdims);
  const CreationOptions counting{int64, a.device()};
  if (samples.length == 0)
    return {full(samples.shape, NAN, {statistic_dtype(a.dtype(), a.device()), a.device()}),
            zeros(samples.shape, counting)};
  const Tensor ordered = sort(samples.rows);
  const Tensor before = roll(ordered, {1}, 1);
  // The runs of equal elements are numbered, and counted.
  const Tensor starts = ((ordered != before) & ((ordered == ordered) | (before == before))) |
                        (arange(samples.length, counting) == 0);
  const Tensor run = cumulative_sum(starts, {1}) - 1;
  const Tensor counts =
      take_along_axis(scatter_reduce(zeros_like(run), run, 1, {.axis = 1}), run, 1);
  const Tensor best = argmax(counts, {1, true});
  return {take_along_axis(ordered, best, 1).reshape(samples.shape),
          take_along_axis(counts, best, 1).reshape(samples.shape)};
}

}  // namespace numweft
