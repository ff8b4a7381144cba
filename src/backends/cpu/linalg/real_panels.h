#pragma once

// The common panel steps for real matrices, blocked so that they can be wide.

#include "primitives/linalg/panel.h"

namespace numweft::cpu {

/// Runs the task if it is one of those, and says whether it was.
bool run_real_panel(const PanelTask& task);
int64_t widest_panel(PanelStep step, const Tensor& matrices);

}  // namespace numweft::cpu
