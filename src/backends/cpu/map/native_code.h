#pragma once

// On a processor with AVX-512, each run of a program's simple steps becomes one loop of machine
// code, which keeps the values between them in registers. It gives the same bits as the steps do.

#include <optional>

#include "backends/cpu/map/evaluator.h"

namespace numweft::cpu {

/// Fewer elements are not worth making code for.
inline constexpr int64_t kFewestNativeElements = 64;

/// The program with native steps, or as it is if this processor or process can have none. If
/// `broadcast` is set, operands may be direct, and those inputs have one element for each row.
Program with_native_code(const Program& program, std::optional<uint32_t> broadcast);

}  // namespace numweft::cpu
