#pragma once

#include "arguments.h"

namespace numweft::python {

void bind_trees(nb::module_& scope);

}  // namespace numweft::python
