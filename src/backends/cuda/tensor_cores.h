#pragma once

// The tensor-core kernels, as far as they need no device: which there are, what they cost, and
// their source.

#include <string>

#include "backends/gpu/gemm_choice.h"

namespace numweft::cuda {

void offer_tensor_cores(gpu::GemmChooser& chooser);

/// A factor as lines of adjacent elements, which run along k or across it.
struct Lines {
  /// Its rows are the lines.
  Matrices matrices;
  int64_t count;
  int64_t length;
  bool along_depth;

  /// `factor` is `outer` by k: a as it is, or b transposed.
  Lines(const Matrices& factor, int64_t outer, int64_t k);

  /// Whether every line starts on 16 bytes, as the copy instructions demand. If not, it is
  /// repacked.
  bool is_aligned() const;
};

/// Everything that a compiled tensor-core kernel depends on.
struct TensorCoreKernel {
  gpu::GemmConfig config;
  DType input;
  DType output;
  bool a_along_depth;
  bool b_along_depth;
  /// Whether the factors' lines are multiples of 16 bytes. TMA does not care.
  bool whole_chunks;
  /// The widest piece of the result that is aligned everywhere.
  int store_bytes;
  const ir::Formula* epilogue;
  /// A bit for each operand of the epilogue that differs from row to row.
  uint32_t varies_by_row = 0;

  TensorCoreKernel(const MatmulTask& task, const gpu::GemmConfig& chosen);

  MemoKey key() const;
  std::string source() const;
  std::string entry_name() const { return "matmul_" + std::string(config.kernel_name()); }
};

int threads_of(const gpu::GemmConfig& config);
int shared_bytes_of(const gpu::GemmConfig& config);

}  // namespace numweft::cuda
