#pragma once

#include <nanobind/nanobind.h>

namespace numweft::python {

/// Adds `Survey`, the walk over Python's objects that each call of a compiled function begins with.
void bind_survey(nanobind::module_& scope);

}  // namespace numweft::python
