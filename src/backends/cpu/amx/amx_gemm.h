#pragma once

#include <optional>
#include <string>

#include "primitives/matmul.h"

namespace numweft::cpu::amx {

/// Runs the product on AMX if that is present and faster, and says whether it did.
bool multiply(const MatmulTask& task, int threads);
/// The blocks that `multiply` would use, if any.
std::optional<std::string> explain(const MatmulTask& task);

}  // namespace numweft::cpu::amx
