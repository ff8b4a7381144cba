#include "numweft/distance.h"

#include <cmath>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/body_tracer.h"
#include "core/transform.h"
#include "distance/condensed.h"
#include "distance/integer_distances.h"
#include "ir/arithmetic.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/linalg.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/checks.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft::distance {
namespace {

Tensor product(const Tensor& a, const Tensor& b, Semiring semiring) {
  return apply_matmul(
      "cdist", {{a, b.mT()}},
      {.shape = {a.shape()[0], b.shape()[0]}, .out_dtype = a.dtype(), .semiring = semiring});
}

/// For a `measure` whose derivative holds a term for each coordinate of each pair. Under a
/// transform it takes a few rows at a time, and the backward pass computes their terms again.
Tensor in_blocks(const Tensor& a, const Tensor& b,
                 const std::function<Tensor(const Tensor&, const Tensor&)>& measure) {
  constexpr int64_t kFewTerms = 1 << 18;
  const int64_t n = a.shape()[0];
  const int64_t step =
      ceil_div(std::max(kFewTerms, 2 * n * b.shape()[0]), std::max<int64_t>(b.size(), 1));
  if (n <= step || innermost_transform({{a, b}}) == nullptr) return measure(a, b);
  const ArrayFunction block = checkpoint(
      ArrayFunction([measure](const Tensors& x) { return Tensors{measure(x[0], x[1])}; }));
  Tensors parts;
  for (int64_t first = 0; first < n; first += step)
    parts.push_back(block({view_range(a, 0, first, std::min(first + step, n)), b})[0]);
  return concat(parts);
}

/// The squared distances as |x|² + |y|² - 2 x·y, whose derivative is made of matrix products.
Tensor expanded_squares(const Tensor& a, const Tensor& b) {
  const Tensor middle = nan_to_num(stop_gradient(a).mean(0));
  const Tensor x = a - middle;
  const Tensor y = b - middle;
  return square(x).sum(1, true) + square(y).sum(1) - matmul(x, y.mT()) * 2;
}

Tensor squared_distances(const Tensor& a, const Tensor& b) {
  Tensor squares = product(stop_gradient(a), stop_gradient(b), Semiring::kPlusSquaredDistance);
  if (!may_be_transformed({{a, b}})) return squares;
  // The derivative comes from a second computation, with non-finite coordinates zeroed, whose value
  // is subtracted out again. The expanded square cancels for close points, so it is used only where
  // there is float64.
  const auto finite = [&](const Tensor& points) { return where(isfinite(points), points, 0); };
  const Tensor twin =
      holds_dtype(a.device(), float64)
          ? expanded_squares(converted(finite(a), float64), converted(finite(b), float64))
          : in_blocks(finite(a), finite(b), [](const Tensor& x, const Tensor& y) {
              return product(x, y, Semiring::kPlusSquaredDistance);
            });
  return squares +
         converted(where(isfinite(squares) & isfinite(twin), twin - stop_gradient(twin), 0),
                   a.dtype());
}

/// A root whose derivative at 0 is taken as 0, not infinity.
Tensor root_of(const Tensor& x, double degree) {
  const auto root = [&](const Tensor& y) { return degree == 2 ? sqrt(y) : pow(y, 1 / degree); };
  return may_be_transformed({&x, 1}) ? where(x == 0, 0, root(where(x == 0, 1, x))) : root(x);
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

/// Minkowski distances of any order but 2.
Tensor norms_of_gaps(const Tensor& a, const Tensor& b, double p) {
  if (p == 1 || std::isinf(p))
    return product(a, b, p == 1 ? Semiring::kPlusDistance : Semiring::kMaxDistance);
  // Scaling by the largest difference keeps the powers from overflowing, and from all underflowing.
  const Tensor peak = product(stop_gradient(a), stop_gradient(b), Semiring::kMaxDistance);
  const Tensor unit = where((peak > 0) & isfinite(peak), peak, 1);
  const auto term = [](const ir::Values& x) { return ir::pow(ir::abs(x[0] - x[1]) / x[2], x[3]); };
  return root_of(sum_over_pairs(a, b, {expand_dims(unit, 2), full({}, p, {a.dtype(), a.device()})},
                                term, a.dtype()),
                 p) *
         unit;
}

Tensor minkowski(const Tensor& a, const Tensor& b, double p) {
  if (p == 2) return root_of(squared_distances(a, b), 2);
  return in_blocks(a, b, [p](const Tensor& x, const Tensor& y) { return norms_of_gaps(x, y, p); });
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

}  // namespace

Tensor cdist(const Tensor& xa, const Tensor& xb, const DistanceOptions& options) {
  return distances("cdist", xa, xb, options);
}
Tensor pdist(const Tensor& x, const DistanceOptions& options) {
  if (x.ndim() != 2) fail<ValueError>("pdist: takes a matrix, not shape {}", x.shape());
  const int64_t n = x.shape()[0];
  const int64_t step = rows_at_a_time(n, n);
  const auto pairs_from = [&](int64_t first) {
    return condensed("pdist", distances("pdist", view_range(x, 0, first, std::min(first + step, n)),
                                        view_range(x, 0, first, n), options));
  };
  Tensors parts{pairs_from(0)};
  if (n <= step) return parts[0];
  // A transform follows one concatenation more cheaply than many writes.
  if (innermost_transform({&x, 1}) != nullptr || Tracer::active() != nullptr) {
    for (int64_t first = step; first < n; first += step) parts.push_back(pairs_from(first));
    return concat(parts);
  }
  Tensor all = empty({pairs_before(n, n)}, same_kind(parts[0]));
  for (int64_t first = 0; first < n; first += step) {
    copyto(all[Slice{pairs_before(first, n), pairs_before(std::min(first + step, n), n)}],
           first == 0 ? parts[0] : pairs_from(first));
  }
  return all;
}

Tensor squareform(const Tensor& x, bool checks) {
  if (x.ndim() == 2 && x.shape()[0] == x.shape()[1]) {
    const Tensor pairs = condensed("squareform", x);
    if (!checks) return pairs;
    return checked_copy("squareform", pairs, all(x == x.mT()) & all(linalg::diagonal(x) == 0),
                        "the matrix must be symmetric, with zeros on its diagonal");
  }
  const int64_t n = std::llround((1 + std::sqrt(1 + 8 * static_cast<double>(x.size()))) / 2);
  if (x.ndim() != 1 || n * (n - 1) / 2 != x.size())
    fail<ValueError>("squareform: shape {} is neither square nor that of the pairs of some points",
                     x.shape());
  return symmetric_matrix("squareform", x, n);
}

}  // namespace numweft::distance
