// Interpolation, differences and integrals of samples, windows, and progressions.

#include "numweft/numpy/sampled.h"

#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "numweft/autograd.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/sorting.h"
#include "numweft/special.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/index/index_operation.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

using ir::select;
using ir::Value;
using std::numbers::pi;

/// The line through (`origin`, `height`), at x. It keeps its height at the origin whatever its
/// slope, and a level one keeps it at infinity.
Value on_line(Value x, Value origin, Value height, Value slope) {
  const Value run = select(ir::isinf(x) & (slope == 0), 0, x - origin);
  const Value line = slope * run + height;
  return ir::differentiated_as(select(run == 0, height, line), line);
}

/// The whole periods that bring a step within half a period of 0.
Value unwrapping(Value step, Value period, Value threshold) {
  if (is_integer(step.type())) {
    const Value rest = step % period;
    const Value nearest =
        select(ir::abs(rest) * 2 > period, select(rest > 0, rest - period, rest + period), rest);
    return select(ir::abs(step) < threshold, 0, nearest - step);
  }
  // Half a period keeps its sign.
  const Value turns = ir::ceil(ir::abs(step) / period - 0.5);
  return select(ir::abs(step) < threshold, 0,
                select(ir::isinf(step), NAN, ir::copysign(turns, step) * -period));
}

// clang-format off
constexpr Elementwise kLine{.name = "interp", .doc = "", .dtypes = Dtypes::kFloating,
    .value = [](Value x, Value origin, Value height, Value slope) {
      return on_line(x, origin, height, slope);
    }};
constexpr Elementwise kSlope{.name = "gradient", .doc = "", .dtypes = Dtypes::kFloating,
    .value = [](Value after, Value before, Value run) { return (after - before) / run; }};
constexpr Elementwise kUnwrapping{.name = "unwrap", .doc = "", .dtypes = Dtypes::kReal,
    .value = [](Value after, Value before, Value period, Value threshold) {
      return unwrapping(after - before, period, threshold);
    }};
/// a + b cos(πt) + c cos(2πt), from `edge`, which is a - b + c. That keeps the ends exact.
constexpr Elementwise kCosines{.name = "window", .doc = "", .dtypes = Dtypes::kRealFloating,
    .value = [](Value t, Value edge, Value b, Value c) {
      const Value cosine = ir::cos(t * pi);
      return edge + (1 + cosine) * (b + 2 * c * (cosine - 1));
    }};
// clang-format on

DType floats_for(const Tensor& x) { return statistic_dtype(x.dtype(), x.device()); }

/// A view of a vector that runs along `axis` of `ndim` axes.
Tensor along_axis(const Tensor& vector, int axis, int ndim) {
  Dims shape = Dims::filled(ndim, 1);
  shape[axis] = vector.size();
  return vector.reshape(shape);
}

/// The differences of neighbouring coordinates. Integers are subtracted before they are rounded.
Tensor steps_between(const Tensor& x, int64_t axis) {
  const int position = normalize_axis("diff", axis, x.ndim());
  const int64_t n = x.shape()[position];
  const Tensor after = view_range(x, position, std::min<int64_t>(n, 1), n);
  const Tensor before = view_range(x, position, 0, std::max<int64_t>(n - 1, 0));
  return is_wide_integer(x.dtype()) ? exact_difference(after, before)
                                    : as_floats(after) - as_floats(before);
}

/// The points of one period in order, with a neighbour from the next period at each end.
std::pair<Tensor, Tensor> one_period(const Tensor& xp, const Tensor& fp, double period) {
  const Tensor places = remainder(xp, period);
  const Tensor order = argsort(places);
  const auto wrapped = [&](const Tensor& all, double shift) {
    const Tensor sorted = take(all, order);
    return concat({sorted[Slice{-1}] - shift, sorted, sorted[Slice{0, 1}] + shift});
  };
  return {wrapped(places, period), wrapped(fp, 0)};
}

/// Evenly spaced from -1 to 1, and exactly symmetric. A window of one point has only its middle.
Tensor window_places(std::string_view name, int64_t m, const CreationOptions& options) {
  const DType dtype = options.dtype.value_or(default_dtype());
  if (!is_real_float(dtype)) fail<TypeError>("{}: gives real floats, not {}", name, dtype);
  const int64_t count = std::max<int64_t>(m, 0);
  check_shape(name, {count}, dtype);
  return arange(1 - count, count, 2, {compute_dtype(dtype), options.device}) /
         std::max<int64_t>(count - 1, 1);
}

Tensor as_window(const Tensor& x, const CreationOptions& options) {
  return converted(x, options.dtype.value_or(default_dtype()));
}

Tensor cosine_window(std::string_view name, int64_t m, const CreationOptions& options,
                     const std::array<double, 3>& terms) {
  const auto [a, b, c] = terms;
  const Tensor places = window_places(name, m, options);
  return as_window(apply_elementwise(kCosines, {{places, a - b + c, b, c}}), options);
}

/// `linspace` between arrays of floats, along a new first axis.
Tensor spaced(std::string_view name, const Tensor& start, const Tensor& stop, int64_t num,
              bool endpoint) {
  if (num < 0) fail<ValueError>("{}: num is {}, but must be 0 or more", name, num);
  const Tensor step = (stop - start) / std::max<int64_t>(num - (endpoint ? 1 : 0), 1);
  const Tensor counts = arange(num, {real_dtype(step.dtype()), step.device()});
  Tensor samples = fma(along_axis(counts, 0, step.ndim() + 1), step, start);
  if (endpoint && num > 1) copyto(samples[-1], stop);
  return samples;
}

}  // namespace

Tensor interp(const Tensor& x, const Tensor& xp, const Tensor& fp, const InterpOptions& options) {
  if (xp.ndim() != 1 || xp.shape() != fp.shape() || xp.size() == 0) {
    fail<ValueError>("interp: xp and fp must be vectors of one length above 0, not {} and {}",
                     xp.shape(), fp.shape());
  }
  const DType given = promote("interp", x.dtype(), xp.dtype());
  if (is_complex(given)) fail<TypeError>("interp: the positions are real, not {}", given);
  const DType dtype = statistic_dtype(promote("interp", given, fp.dtype()), x.device());
  const DType places =
      promote("interp", compute_dtype(real_dtype(dtype)), statistic_dtype(given, x.device()));
  const DType work = promote("interp", places, dtype);
  if (options.period) {
    const double period = std::abs(*options.period);
    if (!(period > 0)) fail<ValueError>("interp: the period is {}, but must not be 0", period);
    const auto [knots, heights] = one_period(converted(xp, places), converted(fp, work), period);
    return converted(interp(remainder(converted(x, places), period), knots, heights), dtype);
  }

  // There is a level line before the points, one at the last point alone, and one after them.
  const Tensor knots = converted(xp, places);
  const Tensor heights = converted(fp, work);
  const auto outside = [&](const std::optional<Tensor>& value, int64_t end) {
    return converted(value ? *value : heights[end], work).reshape({1});
  };
  const Tensor low = heights[Slice{.stop = -1}];
  const Tensor high = heights[Slice{1}];
  const Tensor runs = diff(knots);
  // A line from an infinity stays there, unless it goes to the other one.
  const Tensor rises = where(isinf(low) & ~isnan(low + high), 0, high - low);
  const Tensor slopes = pad(rises / where(runs == 0, 1, runs), {{1, 2}});
  const Tensor beyond = nextafter(stop_gradient(knots[Slice{-1}]), INFINITY);
  const Tensor points = converted(x, places).reshape({-1});
  const Tensor line = searchsorted(concat({stop_gradient(knots), beyond}), points, {"right"});
  const Tensor origins = concat({knots[Slice{0, 1}], knots, beyond});
  const Tensor starts = concat({outside(options.left, 0), heights, outside(options.right, -1)});
  const Tensor values =
      apply_elementwise(kLine, {{points, gather_vector(origins, line), gather_vector(starts, line),
                                 gather_vector(slopes, line)}});
  return converted(values, dtype).reshape(x.shape());
}

Tensor gradient(const Tensor& f, const Operand& spacing, int64_t axis, int64_t edge_order) {
  const int position = normalize_axis("gradient", axis, f.ndim());
  const int64_t n = f.shape()[position];
  if (edge_order != 1 && edge_order != 2)
    fail<ValueError>("gradient: edge_order is {}, but must be 1 or 2", edge_order);
  if (n <= edge_order)
    fail<ValueError>("gradient: axis {} has {} elements, but needs {}", axis, n, edge_order + 1);
  const Tensor* const given = spacing.tensor();
  const bool is_even = given == nullptr || given->ndim() == 0;
  if (!is_even && given->shape() != Dims{n})
    fail<ValueError>("gradient: coordinates of shape {} do not fit {} elements", given->shape(), n);

  const Tensor y = widened(shifted_floats(f, position));
  const DType reals = real_dtype(y.dtype());
  const Tensor runs =
      given == nullptr ? full({}, spacing.scalar(), {reals, f.device()})
      : is_even        ? converted(*given, reals)
                       : along_axis(converted(steps_between(*given, 0), reals), position, f.ndim());
  const auto part = [&](const Tensor& x, int64_t first, int64_t count) {
    return x.ndim() == 0 ? x : view_range(x, position, first, first + count);
  };
  const auto slopes = [&](int64_t first, int64_t count) {
    return apply_elementwise(
        kSlope, {{part(y, first + 1, count), part(y, first, count), part(runs, first, count)}});
  };
  // The slope at an end, of the parabola through the three points that are nearest.
  const auto at_end = [&](int64_t outer, int64_t inner) {
    Tensor slope = slopes(outer, 1);
    if (edge_order == 1) return slope;
    const Tensor run = part(runs, outer, 1);
    return slope + (slope - slopes(inner, 1)) * (run / (run + part(runs, inner, 1)));
  };
  Tensor middle;
  if (is_even) {
    middle = apply_elementwise(kSlope, {{part(y, 2, n - 2), part(y, 0, n - 2), runs * 2}});
  } else {
    // Each of the two slopes beside a point counts by the other's run.
    const Tensor all = slopes(0, n - 1);
    const Tensor before = part(runs, 0, n - 2);
    const Tensor after = part(runs, 1, n - 2);
    middle = fma(part(all, 0, n - 2), after / (before + after),
                 part(all, 1, n - 2) * (before / (before + after)));
  }
  return converted(concat({at_end(0, 1), middle, at_end(n - 2, n - 3)}, position), floats_for(f));
}

Tensor trapezoid(const Tensor& y, const TrapezoidOptions& options) {
  const int axis = normalize_axis("trapezoid", options.axis, y.ndim());
  const int64_t n = y.shape()[axis];
  const DType dtype = statistic_dtype(
      options.x ? promote("trapezoid", y.dtype(), options.x->dtype()) : y.dtype(), y.device());
  const Tensor heights = converted(y, compute_dtype(dtype));
  const Tensor after = view_range(heights, axis, std::min<int64_t>(n, 1), n);
  const Tensor before = view_range(heights, axis, 0, std::max<int64_t>(n - 1, 0));
  if (!options.x) return converted((after + before).sum(axis) * (options.dx / 2), dtype);
  const Tensor& x = *options.x;
  const Tensor runs = x.ndim() == 1 ? along_axis(steps_between(x, 0), axis, y.ndim())
                                    : steps_between(x, options.axis);
  if (Dims shape = runs.shape(); !broadcast_into(shape, after.shape()))
    fail<ValueError>("trapezoid: x of shape {} does not fit y of shape {}", x.shape(), y.shape());
  return converted(add_mul(after, before, runs).sum(options.axis) / 2, dtype);
}

Tensor unwrap(const Tensor& p, const UnwrapOptions& options) {
  if (is_complex(p.dtype())) fail<TypeError>("unwrap: is not defined for {}", p.dtype());
  const int axis = normalize_axis("unwrap", options.axis, p.ndim());
  const double period = options.period.real();
  if (!(period > 0)) fail<ValueError>("unwrap: the period is {}, but must be positive", period);
  const bool is_whole = is_integer(p.dtype()) && options.period.kind() == Scalar::Kind::kInteger;
  const DType dtype = is_whole ? p.dtype() : floats_for(p);
  const int64_t n = p.shape()[axis];
  if (n == 0) return p.astype(dtype);
  const Tensor x = converted(p, is_whole ? int64 : compute_dtype(dtype));
  const Tensor values = stop_gradient(x);
  const double least = std::clamp(options.discont.value_or(0), 0.0, 0x1p62);
  const Scalar threshold = is_whole ? Scalar(static_cast<int64_t>(std::ceil(least))) : least;
  const Tensor corrections = apply_elementwise(
      kUnwrapping, {{view_range(values, axis, 1, n), view_range(values, axis, 0, n - 1),
                     options.period, threshold}});
  return converted(x + cumulative_sum(corrections, {axis, {}, true}), dtype);
}

Tensor bartlett(int64_t m, const CreationOptions& options) {
  return as_window(1 - abs(window_places("bartlett", m, options)), options);
}
Tensor blackman(int64_t m, const CreationOptions& options) {
  return cosine_window("blackman", m, options, {0.42, 0.5, 0.08});
}
Tensor hamming(int64_t m, const CreationOptions& options) {
  return cosine_window("hamming", m, options, {0.54, 0.46, 0});
}
Tensor hanning(int64_t m, const CreationOptions& options) {
  return cosine_window("hanning", m, options, {0.5, 0.5, 0});
}

Tensor kaiser(int64_t m, double beta, const CreationOptions& options) {
  const Tensor t = window_places("kaiser", m, options);
  const Tensor peak = full({}, std::abs(beta), same_kind(t));
  const Tensor x = sqrt((1 - t) * (1 + t)) * peak;
  // The scaled Bessel functions do not overflow for a large beta.
  return as_window(special::i0e(x) / special::i0e(peak) * exp(x - peak), options);
}

Tensor logspace(const Tensor& start, const Tensor& stop, int64_t num, const Operand& base,
                bool endpoint) {
  const Tensor first = as_floats(start);
  const Dims shape = base.tensor() != nullptr ? base.tensor()->shape() : Dims();
  return pow(base, spaced("logspace", broadcast_to(first, broadcast_shapes(first.shape(), shape)),
                          as_floats(stop), num, endpoint));
}

Tensor geomspace(const Tensor& start, const Tensor& stop, int64_t num, bool endpoint) {
  const Tensor last = as_floats(stop);
  const Tensor given = as_floats(start) + zeros_like(last);
  const Tensor first = checked_copy("geomspace", given, (given != 0) & (last != 0),
                                    "a geometric progression cannot hold 0");
  // Turned to start on the positive axis, the progression has a logarithm. Base 10 keeps the
  // decades exact.
  const Tensor direction = sign(first);
  Tensor samples = pow(10, spaced("geomspace", log10(first / direction), log10(last / direction),
                                  num, endpoint)) *
                   direction;
  if (num > 0) copyto(samples[0], first);
  if (num > 1 && endpoint) copyto(samples[-1], last);
  return samples;
}

}  // namespace numweft
