#pragma once

// The tensor-core kernels, as far as they need no device: which there are, what they cost, and
// their source.

#include <string>

#include "backends/gpu/gemm/gemm_choice.h"

namespace numweft::cuda {

void offer_tensor_cores(gpu::GemmChooser& chooser);

/// What a kernel multiplies in place of a task's factors.
struct InputForm {
  /// Factors of another dtype are converted first, exactly. float32 stands for tf32.
  DType dtype;
  /// Each element is the sum of this many.
  int parts = 1;
  /// Whether a convolution's filters and images are repacked with their channels last, for TMA.
  bool by_taps = false;

  explicit InputForm(DType as_given) : dtype(as_given) {}
  InputForm(const MatmulTask& task, MatmulKernel kernel);

  /// Whether ordinary additions take over the sums after each step.
  bool promotes() const { return parts > 1 || (itemsize(dtype) == 1 && is_floating(dtype)); }
  bool needs_lines_along_depth() const { return !is_half(dtype) && dtype != float64; }
};

/// A factor as lines of adjacent elements, which run along k or across it.
struct Lines {
  /// Its rows are the lines.
  Matrices matrices;
  /// A broadcast dimension has one matrix.
  std::array<int64_t, 2> batch;
  int64_t count;
  int64_t length;
  bool along_depth;
  /// Whether they are patches, which the kernel gathers element by element.
  bool is_gathered = false;

  Lines(const Matrices& factor, std::array<int64_t, 2> whole_batch, int64_t outer, int64_t k,
        bool only_along_depth);
  static Lines of_a(const MatmulTask& task, const InputForm& form);
  static Lines of_b(const MatmulTask& task, const InputForm& form);

  int64_t all_lines() const { return batch[0] * batch[1] * count; }
  /// Most copy instructions demand that every line starts on 16 bytes.
  bool needs_repacking(const InputForm& form) const;
  bool is_aligned() const;
};

/// The largest power of two, up to 16, that divides the address, the strides and `also_elements`,
/// in bytes.
int alignment_of(const Matrices& matrices, int64_t also_elements);

/// How far the last output's first tap lies past the image's last element.
inline int64_t overhang(const Patches::Axis& axis) {
  return (axis.outputs - 1) * axis.stride - axis.padding - (axis.size - 1);
}

/// The k of a convolution whose taps each take whole steps.
int64_t depth_by_taps(const MatmulTask& task);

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
  /// How many of the epilogue's inputs after the sum are matrices. The rest are scalars.
  int operand_count;
  /// A bit for each operand of the epilogue that differs from row to row, or column to column.
  uint32_t varies_by_row = 0;
  uint32_t varies_by_column = 0;
  /// And for each whose columns are adjacent, if they fill whole boxes of the result.
  uint32_t is_adjacent = 0;
  /// Of the ends of the groups. bool if there are none.
  DType group_end;
  bool has_patches;
  bool is_pruned;

  TensorCoreKernel(const MatmulTask& task, const gpu::GemmConfig& chosen);

  /// Of all but the epilogue, which keeps its own kernels.
  MemoKey key() const;
  std::string source() const;
  std::string entry_name() const { return "matmul_" + std::string(config.kernel_name()); }
};

/// Of the kernel that aligns lines of 16 bits.
inline constexpr const char* kRepackSource = "#include \"repack_factors.cuh\"\n";
/// Of the kernel that cuts float32 into parts.
inline constexpr const char* kSplitSource = "#include \"split_float32.cuh\"\n";

/// The enumerator of `hopper::Input`. Empty if wgmma does not take the dtype.
std::string_view wgmma_input_name(DType dtype);

}  // namespace numweft::cuda
