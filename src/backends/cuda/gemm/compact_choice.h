#pragma once

// The configurations of the compact kernel, which multiplies small or thin matrices, and their cost
// model.

#include "backends/cuda/gemm/tensor_cores.h"

namespace numweft::cuda {

/// It must follow the offers of multiply-adds, and come before those of other tensor-core kernels.
void offer_compact_kernels(gpu::GemmChooser& chooser);

/// Whether a compact kernel copies a step of an operand as one run of memory, for a tile with
/// `outer` of its rows or columns.
bool is_one_run(const OperandLayout& layout, const gpu::GemmConfig& config, int outer);

/// How many tiles one block of a compact kernel takes.
inline int teams_of(const gpu::GemmConfig& config) {
  return config.threads / (32 * config.team_down * config.team_across);
}

}  // namespace numweft::cuda
