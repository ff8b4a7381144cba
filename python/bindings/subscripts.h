#pragma once

#include <array>
#include <vector>

#include "arguments.h"

namespace numweft::python {

/// The slots behind `x[key]`. Python calls them directly, where a bound method would take as long
/// to reach as an element takes to read.
std::array<PyType_Slot, 2> subscript_slots();

/// What stands between square brackets. Lists and other libraries' arrays are brought to the device
/// of `beside`.
std::vector<Index> subscript_of(nb::handle key, const Tensor& beside);

}  // namespace numweft::python
