#pragma once

// The densities of the gamma and beta distributions, which are the derivatives of the incomplete
// functions. Their own derivatives in x are right up to the ends of the domain.

#include "special/formulas.h"

namespace numweft::special::formulas {

/// xᵃ exp(-x) / Γ(a).
Value gamma_slope(Value a, Value x);
/// a - (a + b) x, computed in double-double to avoid cancellation.
Value beta_excess(Value a, Value b, Value x);
/// xᵃ (1 - x)ᵇ / B(a, b).
Value beta_power(Value a, Value b, Value x);

Value gamma_density(Value a, Value x);
Value beta_density(Value a, Value b, Value x);

}  // namespace numweft::special::formulas
