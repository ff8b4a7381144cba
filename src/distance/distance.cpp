#include "numweft/distance.h"

#include <cmath>

#include "core/errors.h"
#include "core/memo_table.h"
#include "core/transform.h"
#include "distance/integer_distances.h"
#include "ir/arithmetic.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/linalg.h"
#include "numweft/manipulation.h"
#include "numweft/sorting.h"
#include "ops/checks.h"
#include "ops/integer_statistics.h"
#include "ops/matmul_operation.h"
#include "ops/reduce_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::distance {
namespace {

Tensor product(const Tensor& a, const Tensor& b, Semiring semiring) {
  return apply_matmul(
      "cdist", {{a, b.mT()}},
      {.shape = {a.shape()[0], b.shape()[0]}, .out_dtype = a.dtype(), .semiring = semiring});
}

Tensor squared_distances(const Tensor& a, const Tensor& b) {
  Tensor squares = product(stop_gradient(a), stop_gradient(b), Semiring::kPlusSquaredGap);
  if (innermost_transform({{a, b}}) == nullptr) return squares;
  // The derivative is that of the expanded square, whose terms need no memory. They cancel for
  // near points, so they get all the digits that the device has.
  const DType wide = holds_dtype(a.device(), float64) ? float64 : float32;
  const auto finite = [&](const Tensor& points) {
    return converted(where(isfinite(points), points, 0), wide);
  };
  const Tensor middle = nan_to_num(finite(stop_gradient(a)).mean(0));
  const Tensor x = finite(a) - middle;
  const Tensor y = finite(b) - middle;
  const Tensor expanded = square(x).sum(1, true) + square(y).sum(1) - matmul(x, y.mT()) * 2;
  return squares + converted(where(isfinite(squares) & isfinite(expanded),
                                   expanded - stop_gradient(expanded), 0),
                             a.dtype());
}

/// Its derivative at 0 is 0.
Tensor root_of(const Tensor& x, double degree) {
  const auto root = [&](const Tensor& y) { return degree == 2 ? sqrt(y) : pow(y, 1 / degree); };
  return innermost_transform({&x, 1}) == nullptr ? root(x)
                                                 : where(x == 0, 0, root(where(x == 0, 1, x)));
}

/// The sum of `term` over the pairs of coordinates, and of anything more, which broadcasts.
Tensor sum_over_pairs(const Tensor& a, const Tensor& b, Tensors more,
                      ir::Value (*term)(const ir::Values&), DType dtype) {
  static MemoTable<ir::Reduction> reductions;
  more.insert(more.begin(),
              {broadcast_to(expand_dims(a, 1), {a.shape()[0], b.shape()[0], a.shape()[1]}), b});
  const ir::Reduction& reduction =
      reductions.get(MemoKey(reinterpret_cast<uintptr_t>(term), a.dtype(), dtype), [&] {
        return sum_reduction(ir::make_formula("cdist", std::vector(more.size(), a.dtype()),
                                              [&](const ir::Values& x) {
                                                return ir::Values{ir::cast(term(x), dtype)};
                                              }),
                             {dtype});
      });
  return apply_reduce("cdist", more, {&reduction, 0b100, false});
}

Tensor minkowski(const Tensor& a, const Tensor& b, double p) {
  if (p == 2) return root_of(squared_distances(a, b), 2);
  if (p == 1 || std::isinf(p))
    return product(a, b, p == 1 ? Semiring::kPlusGap : Semiring::kMaxGap);
  // In units of the largest gap, no power overflows, and not all vanish.
  const Tensor peak = product(stop_gradient(a), stop_gradient(b), Semiring::kMaxGap);
  const Tensor unit = where((peak > 0) & isfinite(peak), peak, 1);
  const auto term = [](const ir::Values& x) { return ir::pow(ir::abs(x[0] - x[1]) / x[2], x[3]); };
  return root_of(sum_over_pairs(a, b, {expand_dims(unit, 2), full({}, p, {a.dtype(), a.device()})},
                                term, a.dtype()),
                 p) *
         unit;
}

Tensor distances(std::string_view name, const Tensor& xa, const Tensor& xb,
                 const DistanceOptions& options) {
  if (xa.ndim() != 2 || xb.ndim() != 2 || xa.shape()[1] != xb.shape()[1]) {
    fail<ValueError>("{}: takes matrices with as many columns, not shapes {} and {}", name,
                     xa.shape(), xb.shape());
  }
  const DType common = promote(name, xa.dtype(), xb.dtype());
  if (compute_dtype(common) == float32 &&
      (is_wide_integer(xa.dtype()) || is_wide_integer(xb.dtype()))) {
    const auto [a, b] = as_float_points(xa, xb, options.metric);
    return converted(distances(name, a, b, options), float32);
  }
  const DType dtype = compute_dtype(real_float_for(name, statistic_dtype(common, xa.device())));
  const bool keeps_integers = is_wide_integer(common) && dtype != float64;
  const std::string& metric = options.metric;
  if (metric == "hamming") {
    const auto differs = [](const ir::Values& x) { return x[0] != x[1]; };
    return sum_over_pairs(converted(xa, compute_dtype(common)),
                          converted(xb, compute_dtype(common)), {}, differs, dtype) /
           xa.shape()[1];
  }
  const auto points = [&](const Tensor& x) {
    if (metric == "jaccard") return converted(x != 0, dtype);
    if (metric == "correlation") return converted(shifted_floats(x, 1), dtype);
    return converted(x, keeps_integers && metric != "cosine" ? common : dtype);
  };
  const Tensor a = points(xa);
  const Tensor b = points(xb);
  if (metric == "jaccard") {
    const Tensor both = matmul(a, b.mT());
    const Tensor either = a.sum(1, true) + b.sum(1) - both;
    return (either - both) / maximum(either, 1);
  }
  if (metric == "cosine" || metric == "correlation") {
    const auto direction = [&](const Tensor& x) {
      const Tensor centered = metric == "cosine" ? x : x - x.mean(1, true);
      return centered / linalg::vector_norm(centered, {1, true});
    };
    return minimum(squared_distances(direction(a), direction(b)) * 0.5, 2);
  }
  if (metric == "sqeuclidean")
    return keeps_integers ? squared_integer_distances(a, b) : squared_distances(a, b);
  if (metric == "minkowski" && !(options.p > 0))
    fail<ValueError>("{}: p is {}, but must be positive", name, options.p);
  const auto measure = keeps_integers ? integer_distances : minkowski;
  if (metric == "minkowski" || metric == "euclidean")
    return measure(a, b, metric == "euclidean" ? 2 : options.p);
  if (metric == "cityblock" || metric == "chebyshev")
    return measure(a, b, metric == "cityblock" ? 1 : INFINITY);
  fail<ValueError>(
      "{}: unknown metric {}; the metrics are euclidean, sqeuclidean, cityblock, chebyshev, "
      "minkowski, cosine, correlation, hamming and jaccard",
      name, quote(metric));
}

/// Where each row's part above the diagonal starts in the vector.
Tensor row_starts(const Tensor& row, int64_t n) { return (row * (2 * n - 1 - row)) >> 1; }

Tensor condensed(const Tensor& matrix) {
  const int64_t n = matrix.shape()[0];
  const CreationOptions positions{int64, matrix.device()};
  const Tensor place = arange(n * (n - 1) / 2, positions);
  const Tensor row = searchsorted(row_starts(arange(1, n, 1, positions), n), place, {"right"});
  return take(matrix, row * (n + 1) + 1 + place - row_starts(row, n));
}

}  // namespace

Tensor cdist(const Tensor& xa, const Tensor& xb, const DistanceOptions& options) {
  return distances("cdist", xa, xb, options);
}
Tensor pdist(const Tensor& x, const DistanceOptions& options) {
  return condensed(distances("pdist", x, x, options));
}

Tensor squareform(const Tensor& x, bool checks) {
  if (x.ndim() == 2 && x.shape()[0] == x.shape()[1]) {
    if (!checks) return condensed(x);
    return condensed(checked_copy("squareform", x, (x == x.mT()) & (linalg::diagonal(x) == 0),
                                  "the matrix must be symmetric, with zeros on its diagonal"));
  }
  const int64_t n = std::llround((1 + std::sqrt(1 + 8 * static_cast<double>(x.size()))) / 2);
  if (x.ndim() != 1 || n * (n - 1) / 2 != x.size())
    fail<ValueError>("squareform: shape {} is neither square nor that of the pairs of some points",
                     x.shape());
  const Tensor j = arange(n, {int64, x.device()});
  const Tensor i = expand_dims(j, 1);
  return take(pad(x, {{1, 0}}), where(i == j, 0, row_starts(minimum(i, j), n) + abs(i - j)));
}

}  // namespace numweft::distance
