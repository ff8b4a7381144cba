#pragma once

#include "ir/double_double.h"
#include "special/formulas.h"

namespace numweft::special::formulas {

using ir::DoubleDouble;

}  // namespace numweft::special::formulas
