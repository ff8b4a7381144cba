#pragma once

// The kernel language as CUDA C++.

#include <string>
#include <string_view>

#include "ir/formula.h"
#include "ir/kernel.h"

namespace numweft::cuda {

/// As prelude.cuh spells it.
std::string_view type_name(DType dtype);

/// A whole source file, whose kernel is named `entry_name(kernel)`.
std::string print_kernel(const ir::Kernel& kernel);
/// It tells which kernels have no shared memory, so that a search for races can pass over them.
std::string entry_name(const ir::Kernel& kernel);

/// A device function that returns the formula's only output, which will be rounded to `stored`.
std::string print_epilogue(std::string_view name, const ir::Formula& formula, DType stored);

}  // namespace numweft::cuda
