#pragma once

#include "special/twofold.h"

namespace numweft::special::formulas {

/// Gauss's hypergeometric function, of operands that have twice the precision.
Value gauss(const Twofold& a, const Twofold& b, const Twofold& c, const Twofold& argument);

}  // namespace numweft::special::formulas
