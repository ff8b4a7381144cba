#include "numweft/polynomial.h"

#include "core/errors.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/linalg.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "numweft/sorting.h"
#include "ops/rule_helpers.h"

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

/// Of the rows of two matrices. `a` is the shorter.
Tensor convolved(const Tensor& a, const Tensor& b) {
  const int64_t overlap = a.shape()[1] - 1;
  const Tensor windows =
      sliding_window_view(pad(b, {{0, 0}, {overlap, overlap}}), {overlap + 1}, 1);
  return vecdot(conjugated(expand_dims(flip(a, 1), 1)), windows);
}

}  // namespace

Tensor polyval(const Operand& x, const Tensor& c, bool tensor) {
  if (c.ndim() > 0 && c.shape()[0] == 0)
    fail<ValueError>("polyval: shape {} has no coefficients", c.shape());
  Tensor terms = c.ndim() == 0 ? c.reshape({1}) : c;
  // Integers keep all the digits that x has.
  const bool is_double = x.tensor() != nullptr && real_dtype(x.tensor()->dtype()) == float64;
  terms = is_double && !is_floating(c.dtype()) ? converted(terms, float64) : floating(terms);
  for (int d = 0; tensor && x.tensor() != nullptr && d < x.tensor()->ndim(); ++d)
    terms = expand_dims(terms, -1);
  Tensor sum = x.tensor() != nullptr ? terms[-1] + zeros_like(*x.tensor())
                                     : terms[-1].astype(result_type(terms.dtype(), x.scalar()));
  for (int64_t power = terms.shape()[0] - 2; power >= 0; --power) sum = fma(sum, x, terms[power]);
  return sum;
}

Tensor polyroots(const Tensor& c) {
  const Tensor terms = widened(as_coefficients("polyroots", c));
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
  // Sorted, and paired half a list apart, the roots of each factor are spread out.
  const Tensor sorted = sort(floating(roots).reshape({-1}));
  Tensor factors = stack({pad(-sorted, {{0, padded - count}}, {.constant_values = 1}),
                          pad(ones_like(sorted), {{0, padded - count}})},
                         1);
  for (int64_t half = padded / 2; half > 0; half /= 2)
    factors = convolved(factors[Slice{0, half}], factors[Slice{half}]);
  return factors[{0, Slice{0, count + 1}}];
}

Tensor polymul(const Tensor& c1, const Tensor& c2) {
  const Tensor a = expand_dims(as_coefficients("polymul", c1), 0);
  const Tensor b = expand_dims(as_coefficients("polymul", c2), 0);
  return (a.size() <= b.size() ? convolved(a, b) : convolved(b, a))[0];
}

}  // namespace numweft::polynomial
