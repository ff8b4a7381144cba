#pragma once

// What the formulas of the special functions share. Each works in the precision of its argument.

#include <cmath>
#include <numbers>

#include "ir/repeat.h"
#include "special/tables.h"

namespace numweft::special::formulas {

using ir::like;
using ir::select;
using ir::Value;
using ir::Values;
using ir::where_needed;
using std::numbers::pi;

inline bool is_double(Value x) { return x.type() == float64; }
inline double epsilon_of(Value x) { return finfo(x.type()).eps; }
inline Value always(Value x) { return x.builder->constant(bool_, true); }
inline Value is_whole(Value x) { return ir::floor(x) == x; }
/// 0, -1, -2 and so on.
inline Value is_pole(Value x) { return (x <= 0) & is_whole(x); }
/// -1 to a whole power.
inline Value parity(Value n) { return select(is_whole(n * 0.5), like(n, 1), -1); }

/// xᵖ, for a fixed p. For a whole p, the derivatives beyond the p-th are 0 however small x is.
inline Value power(Value x, Value p) {
  return ir::with_derivative(ir::pow(x, p), {x, p}, [](const Values& v) {
    return Values{v[1] * power(select(v[1] == 0, 1, v[0]), v[1] - 1), {}};
  });
}

/// Evaluates a Chebyshev fit, with as many terms as the precision of x needs.
Value fitted(const tables::Fit& fit, Value x);

Value gammaln(Value x);
Value sign_of_gamma(Value x);
/// log Γ(1 + t), with all its digits, for t from 0 to 1.
Value log_factorial(Value t);
/// The error of Stirling's formula: log Γ(x) - ((x - ½) log x - x + ½ log 2π), for positive x.
Value stirling_error(Value x);
/// log(Γ(a + b) / Γ(a)), with all its digits for a small positive b.
Value log_rising(Value a, Value b);
/// k log(k / mean) + mean - k, for positive numbers whose difference k - mean is `excess`.
Value deviance(Value k, Value mean, Value excess);
/// Γ(a) Γ(b) / (Γ(c) Γ(d)).
Value gamma_ratio(Value a, Value b, Value c, Value d);

}  // namespace numweft::special::formulas
