#pragma once

#include <array>

#include "arguments.h"

namespace numweft::python {

/// The slots behind `x[key]`. Python calls them directly, where a bound method would take as long
/// to reach as an element takes to read.
std::array<PyType_Slot, 2> subscript_slots();

}  // namespace numweft::python
