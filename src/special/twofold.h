#pragma once

#include "ir/twofold.h"
#include "special/formulas.h"

namespace numweft::special::formulas {

using ir::Twofold;

}  // namespace numweft::special::formulas
