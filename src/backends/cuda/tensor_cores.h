#pragma once

// The tensor-core kernels, as far as they need no device: which there are, what they cost, and
// their source.

#include <string>

#include "backends/gpu/gemm_choice.h"

namespace numweft::cuda {

void offer_tensor_cores(gpu::GemmChooser& chooser);

/// What a kernel multiplies in place of a task's factors.
struct InputForm {
  /// Factors of another dtype are converted first, exactly. float32 stands for tf32.
  DType dtype;
  /// Each element is the sum of this many.
  int parts = 1;

  InputForm(const MatmulTask& task, MatmulKernel kernel);

  /// Whether ordinary additions take over the sums after each step.
  bool promotes() const { return parts > 1 || (itemsize(dtype) == 1 && is_floating(dtype)); }
  bool needs_lines_along_depth() const { return !is_half(dtype) && dtype != float64; }
};

/// A factor as lines of adjacent elements, which run along k or across it.
struct Lines {
  /// Its rows are the lines.
  Matrices matrices;
  int64_t count;
  int64_t length;
  bool along_depth;

  static Lines of_a(const MatmulTask& task, const InputForm& form) {
    // A group may start on any row, and a copy only on 16 bytes.
    return {task.a, task.m, task.k, form.needs_lines_along_depth() || task.groups != nullptr};
  }
  static Lines of_b(const MatmulTask& task, const InputForm& form) {
    return {task.b.transposed(), task.n, task.k, form.needs_lines_along_depth()};
  }

  /// Most copy instructions demand that every line starts on 16 bytes.
  bool needs_repacking(const InputForm& form) const;
  bool is_aligned() const;

 private:
  Lines(const Matrices& factor, int64_t outer, int64_t k, bool only_along_depth);
};

/// Everything that a compiled tensor-core kernel depends on.
struct TensorCoreKernel {
  gpu::GemmConfig config;
  InputForm input;
  DType output;
  bool a_along_depth;
  bool b_along_depth;
  /// Whether the factors' lines are aligned multiples of 16 bytes. TMA does not care.
  bool whole_chunks;
  /// The widest piece of the result that is aligned everywhere.
  int store_bytes;
  const ir::Formula* epilogue;
  /// A bit for each operand of the epilogue that differs from row to row, or column to column.
  uint32_t varies_by_row = 0;
  uint32_t varies_by_column = 0;
  /// Of the ends of the groups. bool if there are none.
  DType group_end;

  TensorCoreKernel(const MatmulTask& task, const gpu::GemmConfig& chosen);

  MemoKey key() const;
  std::string source() const;
  std::string entry_name() const { return "matmul_" + std::string(config.kernel_name()); }
};

/// Of the kernel that cuts float32 into parts.
inline constexpr const char* kSplitSource = "#include \"split_float32.cuh\"\n";

/// The enumerator of `hopper::Input`. Empty if wgmma does not take the dtype.
std::string_view wgmma_input_name(DType dtype);

}  // namespace numweft::cuda
