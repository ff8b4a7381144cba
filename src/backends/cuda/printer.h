#pragma once

// The kernel language as CUDA C++.

#include <string>
#include <string_view>

#include "ir/formula.h"
#include "ir/kernel.h"

namespace numweft::cuda {

/// The name of a dtype's type in prelude.cuh.
std::string_view type_name(DType dtype);

/// A whole source file, whose kernel is named `entry_name(kernel)`.
std::string print_kernel(const ir::Kernel& kernel);
/// The kernel's symbol. It shows whether the kernel uses shared memory, so that a race checker can
/// skip those that do not.
std::string entry_name(const ir::Kernel& kernel);

/// A device function that returns the formula's only output, which will be rounded to `stored`.
std::string print_epilogue(std::string_view name, const ir::Formula& formula, DType stored);

}  // namespace numweft::cuda
