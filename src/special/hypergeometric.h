#pragma once

#include "special/double_double.h"

namespace numweft::special::formulas {

/// Gauss's hypergeometric function ₂F₁, of double-double operands.
Value gauss(const DoubleDouble& a, const DoubleDouble& b, const DoubleDouble& c,
            const DoubleDouble& argument);

}  // namespace numweft::special::formulas
