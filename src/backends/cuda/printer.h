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
/// The kernel for up to `items` launches at once. It takes a table, and then the parameters that
/// are the same for all. The table has, as 32-bit words, the block after each item's last; and then
/// for each item in turn, the 64-bit words of its `varying` parameters. `items` is a multiple of 2.
std::string print_batched_kernel(const ir::Kernel& kernel, const std::vector<bool>& varying,
                                 int items);
/// The kernel's symbol. It shows whether the kernel uses shared memory, so that a race checker can
/// skip those that do not.
std::string entry_name(const ir::Kernel& kernel);

/// A device function that returns the formula's only output, which will be rounded to `stored`.
std::string print_epilogue(std::string_view name, const ir::Formula& formula, DType stored);

}  // namespace numweft::cuda
