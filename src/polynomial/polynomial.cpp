#include "numweft/polynomial.h"

#include "base/errors.h"
#include "core/transform.h"
#include "linalg/routine.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/linalg.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "numweft/sorting.h"
#include "ops/rule_helpers.h"
#include "polynomial/correlation.h"

namespace numweft::polynomial {
namespace {

Tensor floating(const Tensor& x) {
  return is_floating(x.dtype()) ? x : converted(x, default_dtype());
}

Tensor as_coefficients(std::string_view name, const Tensor& c) {
  if (c.ndim() > 1 || c.size() == 0)
    fail<ValueError>("{}: takes a vector of coefficients, not shape {}", name, c.shape());
  return floating(c).reshape({-1});
}

/// The full convolution of the rows of two stacks. `a` has the shorter rows.
Tensor convolved(const Tensor& a, const Tensor& b) {
  const int64_t overlap = a.shape().back() - 1;
  return correlated(flip(a, 2), pad(b, {{0, 0}, {0, 0}, {overlap, overlap}}));
}

/// Correlation has custom derivatives, since differentiating through the sliding windows would
/// store every product.
constexpr linalg::Routine kCorrelation{
    .run =
        [](const linalg::RoutineCall& call) {
          const Tensor windows = sliding_window_view(call.in[1], {call.in[0].shape().back()}, 2);
          copyto(call.out[0], vecdot(conjugated(expand_dims(call.in[0], 2)), windows));
        },
    .tangents =
        [](const linalg::RoutineCall& call, const OptionalTensors& given) {
          Tensor change = zeros_like(call.out[0]);
          if (given[0]) change = change + correlated(*given[0], call.in[1]);
          if (given[1]) change = change + correlated(call.in[0], *given[1]);
          return OptionalTensors{change};
        },
    .cotangents =
        [](const linalg::RoutineCall& call, const Tensor& given, const Flags& wanted) {
          OptionalTensors found(2);
          if (wanted[0]) found[0] = correlated(given, conjugated(call.in[1]));
          if (wanted[1]) found[1] = convolved(conjugated(call.in[0]), given);
          return found;
        }};

}  // namespace

Tensor correlated(const Tensor& a, const Tensor& b) {
  return linalg::apply_routine(kCorrelation, "polymul", {a, b},
                               {{1, b.shape().back() - a.shape().back() + 1, a.dtype()}})[0];
}

Tensor polyval(const Operand& x, const Tensor& c, bool tensor) {
  if (c.ndim() > 0 && c.shape()[0] == 0)
    fail<ValueError>("polyval: shape {} has no coefficients", c.shape());
  Tensor terms = c.ndim() == 0 ? c.reshape({1}) : c;
  // Integers keep all the digits that x has.
  const bool is_double = x.tensor() != nullptr && real_dtype(x.tensor()->dtype()) == float64;
  terms = is_double && !is_floating(c.dtype()) ? converted(terms, float64) : floating(terms);
  for (int d = 0; tensor && x.tensor() != nullptr && d < x.tensor()->ndim(); ++d)
    terms = expand_dims(terms, -1);
  if (const Tensor* const points = x.tensor()) {
    require_device("polyval", points->device(), c.device());
    if (Dims shape = points->shape(); !broadcast_into(shape, terms[0].shape())) {
      fail<ValueError>("polyval: points of shape {} do not fit coefficients of shape {}",
                       points->shape(), c.shape());
    }
  }
  Tensor sum = x.tensor() != nullptr ? terms[-1] + zeros_like(*x.tensor())
                                     : terms[-1].astype(result_type(terms.dtype(), x.scalar()));
  for (int64_t power = terms.shape()[0] - 2; power >= 0; --power) sum = fma(sum, x, terms[power]);
  return sum;
}

Tensor polyroots(const Tensor& c) {
  const Tensor terms = widened(as_coefficients("polyroots", c));
  const Tensor is_finite = all(isfinite(terms));
  require_readable("polyroots", is_finite);
  if (!is_finite.item<bool>())
    fail<linalg::LinAlgError>("polyroots: a coefficient is NaN or infinite");
  const auto degree =
      where(terms != 0, arange(terms.size(), {int64, c.device()}), 0).max().item<int64_t>();
  if (degree == 0) return empty({0}, {terms.dtype(), c.device()});
  const Tensor top = flip(terms[Slice{.stop = degree}]) / -terms[degree];
  const Tensor roots = sort(linalg::eigvals(
      concat({expand_dims(top, 0), eye(degree - 1, degree, {0, top.dtype(), c.device()})})));
  return is_complex(c.dtype()) || any(imag(roots)).item<bool>() ? roots : real(roots);
}

Tensor polyfromroots(const Tensor& roots) {
  if (roots.ndim() > 1)
    fail<ValueError>("polyfromroots: takes a vector, not shape {}", roots.shape());
  const int64_t count = roots.size();
  const int64_t padded = power_of_two_above(count);
  // Roots are sorted and paired half a list apart, so each partial product has well-spread roots,
  // which limits the growth of its coefficients.
  const Tensor sorted = sort(floating(roots).reshape({-1}));
  Tensor factors = stack({pad(-sorted, {{0, padded - count}}, {.constant_values = 1}),
                          pad(ones_like(sorted), {{0, padded - count}})},
                         1)
                       .reshape({padded, 1, 2});
  for (int64_t half = padded / 2; half > 0; half /= 2)
    factors = convolved(factors[Slice{0, half}], factors[Slice{half}]);
  return factors[{0, 0, Slice{0, count + 1}}];
}

Tensor polymul(const Tensor& c1, const Tensor& c2) {
  const Tensor first = as_coefficients("polymul", c1);
  const Tensor second = as_coefficients("polymul", c2);
  const DType dtype = promote("polymul", first.dtype(), second.dtype());
  const Tensor a = converted(first, dtype).reshape({1, 1, -1});
  const Tensor b = converted(second, dtype).reshape({1, 1, -1});
  return (a.size() <= b.size() ? convolved(a, b) : convolved(b, a)).reshape({-1});
}

}  // namespace numweft::polynomial
