#pragma once

// Equal traces share the formulas that fusing makes, and so the kernels that those keep.

#include <memory>

#include "ir/formula.h"

namespace numweft::tracing {

/// The one copy of the formula.
std::shared_ptr<const ir::Formula> interned(ir::Formula formula);

/// Frees the formulas that no plan has. It spares the latest, so that a function which is compiled
/// again and again finds its kernels.
void free_unused_formulas();

}  // namespace numweft::tracing
