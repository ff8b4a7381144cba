#pragma once

// While a function is traced, some of its values are objects of the package's class `StandIn`: a
// float argument, or the elements that a mask selects. Elementwise calls on them go to the package.

#include <initializer_list>
#include <string_view>

#include "define.h"

namespace numweft::python {

bool is_stand_in(nb::handle object);
/// Calls the elementwise function `name` of `area`, by way of the stand-ins among its operands.
nb::object call_with_stand_ins(std::string_view area, std::string_view name,
                               std::initializer_list<nb::handle> operands, nb::handle out);
/// The stand-in for `x[mask]`.
nb::object select_while_tracing(nb::handle x, nb::handle mask);

void bind_stand_ins(nb::module_& scope);

}  // namespace numweft::python
