// Scaling and squaring, with the Padé approximants and bounds of Higham (2005).

#include "core/recording.h"
#include "linalg/factors.h"
#include "numweft/autograd.h"

namespace numweft::linalg {
namespace {

/// A captured graph cannot read back how many squarings it needs. It always runs this many, and
/// gives NaN for a matrix that needs more.
constexpr int64_t kSquaringsInGraph = 64;

/// The Padé approximant of exp(x), minus the identity.
Tensor pade(const Tensor& x, int degree) {
  const Tensor squared = matmul(x, x);
  Tensor power = identity(x, rows_of(x));
  Tensor even = power;
  Tensor odd = power * 0.5;
  double coefficient = 0.5;
  for (int k = 2; k <= degree; ++k) {
    if (k % 2 == 0) power = k == 2 ? squared : matmul(power, squared);
    coefficient *= static_cast<double>(degree - k + 1) / (k * (2 * degree - k + 1));
    Tensor& part = k % 2 == 0 ? even : odd;
    part = fma(power, coefficient, part);
  }
  odd = matmul(x, odd);
  const Tensor denominator = even - odd;
  return solve_factored(denominator, factor_lu("expm", denominator), odd * 2);
}

void run_exponential(const RoutineCall& call) {
  const Tensor& a = call.in[0];
  const bool is_double = real_dtype(a.dtype()) == float64;
  // The number of squarings comes from the norms of powers of the matrix. They bound the error more
  // tightly than its own norm does, and needless squarings lose digits.
  const Tensor unit = unit_of(a);
  const Tensor scaled = a / unit;
  const Tensor second = matmul(scaled, scaled);
  const auto size_of = [](const Tensor& x) { return abs(x).sum(1, true).max(2, true); };
  const Tensor reach = maximum(sqrt(size_of(second)), cbrt(size_of(matmul(second, scaled))));
  const Tensor needed = maximum(ceil(log2(reach / (is_double ? 5.37 : 3.92)) + log2(unit)), 0);
  const int64_t most = GraphCapture::active() != nullptr
                           ? kSquaringsInGraph
                           : where(isfinite(needed), needed, 0).max().item<int64_t>();
  Tensor x = pade(a * exp2(-needed), is_double ? 13 : 7);
  // The matrix being squared is held as x + diag(ones), as in expm1. A 1 is added to its diagonal
  // element only once that exceeds 0.5, since adding it to a small one would lose digits, and
  // squaring magnifies the loss.
  Tensor ones = ones_like(real_part(diagonal_row(x)));
  for (int64_t done = 0; done < most; ++done) {
    const Tensor joins = where(abs(diagonal_row(x)) > 0.5, ones, 0);
    add(diagonal_row(x), joins, {diagonal_row(x)});
    ones = ones - joins;
    x = where(needed > done, fma(x, ones + ones.mT(), matmul(x, x)), x);
  }
  add(diagonal_row(x), ones, {diagonal_row(x)});
  where(needed <= most, x, NAN, {call.out[0]});
}

Tensor exponential(const Tensor& a);

/// The Fréchet derivative of the exponential at `a`, in the direction `change`.
Tensor frechet(const Tensor& a, const Tensor& change) {
  if (a.size() == 0) return change.copy();
  const int64_t n = rows_of(a);
  const Tensor unit = unit_of(stop_gradient(change));
  const Tensor block = concat({concat({a, change / unit}, 2), concat({zeros_like(a), a}, 2)}, 1);
  return columns(rows(exponential(block), 0, n), n) * unit;
}

constexpr Routine kExponential{
    .run = run_exponential,
    .tangents =
        [](const RoutineCall& call, const OptionalTensors& given) {
          return OptionalTensors{frechet(call.in[0], *given[0])};
        },
    .cotangents =
        [](const RoutineCall& call, const Tensor& given, const Flags& /*wanted*/) {
          return OptionalTensors{frechet(adjoint(call.in[0]), given)};
        }};

Tensor exponential(const Tensor& a) {
  return apply_routine(kExponential, "expm", {a}, {MatrixSpec::of(a)})[0];
}

}  // namespace

Tensor expm(const Tensor& a) {
  const Stack stack = Stack::square("expm", a);
  return stack.restored(exponential(stack.matrices));
}

}  // namespace numweft::linalg
