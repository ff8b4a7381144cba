#include <cmath>

#include "base/memo_table.h"
#include "core/backend.h"
#include "core/recording.h"
#include "core/transform.h"
#include "ir/arithmetic.h"
#include "linalg/factors.h"
#include "numweft/autograd.h"
#include "ops/elementwise/map_operation.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft::linalg {
namespace {

/// The maximum or the minimum of magnitudes. The maximum of none is 0, and the minimum an error.
Tensor extreme(std::string_view name, const Tensor& sizes, const Axes& axes, bool is_largest) {
  if (sizes.size() > 0) return is_largest ? sizes.max(axes, true) : sizes.min(axes, true);
  Tensor zero = sizes.sum(axes, true);
  if (!is_largest && zero.size() > 0)
    fail<ValueError>("{}: a negative order needs elements, but the shape is {}", name,
                     sizes.shape());
  return zero;
}

/// A power of two near `size`, so that scaling by it rounds nothing. Its inverse is normal too.
ir::Value power_near(ir::Value size) {
  const bool is_single = size.type() == float32;
  const double most = is_single ? 0x1p100 : 0x1p1000;
  const ir::Value bits =
      ir::bitcast(ir::minimum(ir::maximum(size, 1 / most), most), is_single ? uint32 : uint64);
  const int fraction = is_single ? 23 : 52;
  return ir::bitcast(bits >> fraction << fraction, size.type());
}

/// The 2-norm of a row. Scaling by the largest part keeps the squares from overflowing, and from
/// all underflowing.
ir::Value length_of_row(ir::Value element) {
  const ir::Value x = ir::cast(element, float_for(element.type()));
  const ir::Values parts =
      is_complex(x.type()) ? ir::Values{ir::real(x), ir::imag(x)} : ir::Values{x};
  ir::Value size = ir::abs(parts[0]);
  if (parts.size() > 1) size = ir::maximum(size, ir::abs(parts[1]));
  const ir::Value peak = ir::held_constant(ir::row_max(size));
  const ir::Value is_scaled = (peak > 0) & ir::isfinite(peak);
  const ir::Value unit = ir::held_constant(power_near(peak));
  const auto square_of = [&](ir::Value part) {
    const ir::Value ratio = part * (1 / unit);
    return ratio * ratio;
  };
  ir::Value square = square_of(parts[0]);
  if (parts.size() > 1) square = square + square_of(parts[1]);
  const ir::Value total = ir::select(is_scaled, ir::row_sum(square), 1);
  return ir::select(is_scaled, ir::sqrt(total) * unit, peak);
}

/// The 2-norm in one pass. Beside the squares, it sums those of the elements scaled down and up,
/// and uses one of these if the plain sum has overflowed, or is so small that underflow matters.
/// Without `is_guarded`, it gives NaN then.
ir::Reduction length_reduction(DType dtype, bool is_guarded) {
  const DType real = real_dtype(float_for(dtype));
  const double scale = real == float32 ? 0x1p90 : 0x1p600;
  const double least = real == float32 ? 0x1p-60 : 0x1p-900;
  const auto start = [&](const ir::Values& v) {
    const ir::Value x = ir::cast(v[0], float_for(dtype));
    const auto square = [&](double factor) {
      const auto of_part = [&](ir::Value part) {
        const ir::Value scaled = factor == 1 ? part : part * factor;
        return scaled * scaled;
      };
      return is_complex(dtype) ? of_part(ir::real(x)) + of_part(ir::imag(x)) : of_part(x);
    };
    return is_guarded ? ir::Values{square(1), square(1 / scale), square(scale)}
                      : ir::Values{square(1)};
  };
  const auto finish = [&](const ir::Values& sums) {
    const ir::Value is_tiny = sums[0] < least;
    const ir::Value rescaled =
        is_guarded ? ir::select(is_tiny, ir::sqrt(sums[2]) * (1 / scale), ir::sqrt(sums[1]) * scale)
                   : ir::like(sums[0], NAN);
    return ir::Values{ir::select(is_tiny | !ir::isfinite(sums[0]), rescaled, ir::sqrt(sums[0]))};
  };
  std::vector<DType> totals(is_guarded ? 3 : 1, real);
  totals.push_back(int32);
  return sum_reduction(ir::make_formula("length", {dtype}, start),
                       ir::make_formula("finish", totals, finish));
}

/// 2-norms in one pass: on a GPU of rows that are too long to stay in a cache, and on the CPU of
/// any large array. Returns nothing if they need the two passes of `length_of_row`, whose
/// derivatives are the safe ones too.
std::optional<Tensor> one_pass_lengths(std::string_view name, const Tensor& x, uint32_t axes) {
  constexpr int64_t kLongRow = 1 << 15;
  constexpr int64_t kLargeArray = 1 << 12;
  // A GPU has arithmetic to spare for the guard. The CPU looks at the result instead.
  const bool is_guarded = capabilities_of(x).queues_work;
  if ((is_guarded ? reduced_count(x.shape(), axes) <= kLongRow : x.size() <= kLargeArray) ||
      innermost_transform({&x, 1}) != nullptr || (!is_guarded && Tracer::active() != nullptr))
    return std::nullopt;
  static MemoTable<ir::Reduction> reductions;
  const ir::Reduction& reduction =
      reductions.get(MemoKey(x.dtype(), float_for(x.dtype()), is_guarded),
                     [&] { return length_reduction(x.dtype(), is_guarded); });
  Tensor lengths = apply_reduce(name, {&x, 1}, {&reduction, axes, true});
  if (!is_guarded && any(isnan(lengths)).item<bool>()) return std::nullopt;
  return lengths;
}

Tensor kept_length(std::string_view name, const Tensor& x, uint32_t axes) {
  if (const std::optional<Tensor> lengths = one_pass_lengths(name, x, axes)) return *lengths;
  static MemoTable<ir::Formula> formulas;
  const ir::Formula& formula = formulas.get(MemoKey(x.dtype(), float_for(x.dtype())), [&] {
    return ir::make_formula("length", {x.dtype()},
                            [](const ir::Values& v) { return ir::Values{length_of_row(v[0])}; });
  });
  return apply_formula(name,
                       {.formula = &formula,
                        .shape = x.shape(),
                        .arguments = {MapArgument::tensor()},
                        .row_axes = axes,
                        .per_row_outputs = 1},
                       {&x, 1})[0];
}

Tensor kept_vector_norm(std::string_view name, const Tensor& x, const Axes& axes, double order) {
  if (std::isnan(order)) fail<ValueError>("{}: the order is NaN", name);
  const uint32_t mask = axis_mask(name, axes, x.ndim());
  if (order == 2 && mask != 0 && x.size() > 0) return kept_length(name, x, mask);
  const Tensor sizes = abs(as_floats(x));
  if (order == 0) return converted(sizes != 0, sizes.dtype()).sum(axes, true);
  if (order == 1) return sizes.sum(axes, true);
  if (std::isinf(order)) return extreme(name, sizes, axes, order > 0);
  // Scaling by the dominant term keeps the powers from overflowing, and from all underflowing.
  const Tensor peak = extreme(name, stop_gradient(sizes), axes, order > 0);
  const Tensor is_scaled = (peak > 0) & isfinite(peak);
  const Tensor unit = where(is_scaled, peak, 1);
  const Tensor ratios = where(is_scaled, sizes / unit, 1);
  return where(is_scaled, pow(pow(ratios, order).sum(axes, true), 1 / order) * unit, peak);
}

Tensor kept_matrix_norm(std::string_view name, const Tensor& x, const Order& order) {
  const auto singular_values = [&] { return expand_dims(svdvals(x), -1); };
  require_matrices(name, x);
  if (const auto* const word = std::get_if<std::string>(&order)) {
    return choice_of(name, "order", *word, {"fro", "nuc"}) == 0
               ? kept_vector_norm(name, x, {-2, -1}, 2)
               : singular_values().sum(-2, true);
  }
  const double p = std::get<double>(order);
  if (std::abs(p) == 2) return extreme(name, singular_values(), -2, p > 0);
  if (std::abs(p) != 1 && !std::isinf(p))
    fail<ValueError>(
        "{}: {} is no order of a matrix norm; they are 1, 2, inf, their negatives, fro and nuc",
        name, p);
  return extreme(name, abs(x).sum(std::isinf(p) ? -1 : -2, true), {-2, -1}, p > 0);
}

/// A norm of narrow floats has their dtype, as their sum does.
Tensor finished(const Tensor& kept, const Tensor& x, const Axes& axes, bool keepdims) {
  const Tensor result = is_narrow_float(x.dtype()) ? converted(kept, x.dtype()) : kept;
  return keepdims ? result : squeeze(result, axes);
}

Tensor vector_norm_as(std::string_view name, const Tensor& x, const VectorNormOptions& options) {
  const Axes axes = axes_in(axis_mask(name, options.axis, x.ndim()));
  return finished(kept_vector_norm(name, x, axes, options.ord), x, axes, options.keepdims);
}

}  // namespace

Tensor vector_norm(const Tensor& x, const VectorNormOptions& options) {
  return vector_norm_as("vector_norm", x, options);
}

Tensor matrix_norm(const Tensor& x, const MatrixNormOptions& options) {
  return finished(kept_matrix_norm("matrix_norm", as_floats(x), options.ord), x, {-2, -1},
                  options.keepdims);
}

Tensor norm(const Tensor& x, const NormOptions& options) {
  const Axes all_axes = axes_in(axis_mask("norm", options.axis, x.ndim()));
  const Axes axes = options.axis.is_all() ? all_axes : options.axis;
  const int rank = axes.list().size();
  if (!options.ord) return vector_norm_as("norm", x, {axes, options.keepdims});
  if (rank == 1 && std::holds_alternative<double>(*options.ord))
    return vector_norm_as("norm", x, {axes, options.keepdims, std::get<double>(*options.ord)});
  if (rank != 2)
    fail<ValueError>(
        "norm: this order does not fit {} axes; numbers take one or two, and fro and nuc take two",
        rank);
  const Tensor kept =
      kept_matrix_norm("norm", moveaxis(as_floats(x), axes, {-2, -1}), *options.ord);
  return finished(moveaxis(kept, {-2, -1}, axes), x, axes, options.keepdims);
}

Tensor cond(const Tensor& x, const Order& p) {
  const Stack a("cond", x);
  const Tensor& matrices = a.matrices;
  if (shorter_side(x) == 0) fail<LinAlgError>("cond: is not defined for shape {}", x.shape());
  Tensor ratio;
  if (p == Order(2.0) || p == Order(-2.0)) {
    const Tensor s = factor_svd("cond", matrices, false).s;
    const Tensor largest = columns(s, 0, 1);
    const Tensor least = columns(s, columns_of(s) - 1);
    ratio = p == Order(2.0) ? largest / least : least / largest;
  } else {
    require_square("cond", x);
    const Tensor inverse = solve_factored(matrices, factor_lu("cond", stop_gradient(matrices)),
                                          identity(matrices, rows_of(x)));
    ratio = kept_matrix_norm("cond", matrices, p) * kept_matrix_norm("cond", inverse, p);
  }
  return a.as_numbers(where(isnan(ratio) & ~any(isnan(matrices), {{1, 2}, true}), INFINITY, ratio));
}

}  // namespace numweft::linalg
