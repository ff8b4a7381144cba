#pragma once

// The tensor-core kernels, as far as they need no device: which there are, what they cost, and
// their source.

#include <string>

#include "backends/cuda/gemm/kernels/float32_parts.cuh"
#include "backends/cuda/kernel_constants.h"
#include "backends/gpu/gemm/gemm_choice.h"

namespace numweft::cuda {

void offer_tensor_cores(gpu::GemmChooser& chooser);

/// How to cut float32 for sums of `terms` terms, and `multiply_adds` in all.
Split split_for(Precision precision, int64_t terms, double multiply_adds);
/// The enumerator of `Split`.
std::string_view split_name(Split split);

/// The form in which the tensor cores take a task's operands.
struct InputForm {
  /// Operands of another dtype are converted to this one first, exactly. float32 stands for tf32.
  DType dtype;
  /// How float32 is cut into parts. `dtype` is then that of exact ones.
  Split split = Split::kNone;
  /// How many parts of each element a buffer has room for.
  int parts = 1;
  /// Whether the kernel reads operands where they lie, however they are aligned.
  bool is_in_place = false;

  static InputForm in_place(DType stored) {
    InputForm form(stored);
    form.is_in_place = true;
    return form;
  }
  explicit InputForm(DType stored, Split cut = Split::kNone)
      : dtype(stored), split(cut), parts(stored_parts(cut)), is_in_place(stored == float64) {}
  InputForm(const MatmulTask& task, MatmulKernel kernel, bool warps_take_float8 = false);

  /// Whether the tensor cores' partial sums are promoted after each step: added to float32 totals
  /// by ordinary additions, which round properly.
  bool promotes() const { return parts > 1 || (itemsize(dtype) == 1 && is_floating(dtype)); }
  /// Only 16-bit floats can be transposed by the instructions that read whole fragments.
  bool needs_k_major() const { return !is_half(dtype) && !is_in_place; }
};

/// How an operand lies in memory: as `count` lines of `length` adjacent elements. The lines of a
/// K-major operand run along k, and those of an MN-major one along m or n.
struct OperandLayout {
  /// The operand or its transpose, whichever has the lines as its rows.
  Matrices matrices;
  /// A broadcast dimension has one matrix.
  std::array<int64_t, 2> batch;
  int64_t count;
  int64_t length;
  bool is_k_major;

  OperandLayout(const Matrices& operand, std::array<int64_t, 2> whole_batch, int64_t outer,
                int64_t k, bool must_be_k_major);
  static OperandLayout of_a(const MatmulTask& task, const InputForm& form);
  static OperandLayout of_b(const MatmulTask& task, const InputForm& form);

  int64_t all_lines() const { return batch[0] * batch[1] * count; }
  /// Most copy instructions demand that every line starts on 16 bytes.
  bool needs_repacking(const InputForm& form) const;
  bool is_aligned() const;
};

/// The largest power of two, up to 16, that divides the address, the strides and `also_elements`,
/// in bytes.
int alignment_of(const Matrices& matrices, int64_t also_elements);

/// One instance of a tensor-core kernel. Its code depends on its constants and its epilogue alone.
class TensorCoreKernel {
 public:
  TensorCoreKernel(const MatmulTask& task, const gpu::GemmConfig& chosen);

  /// Covers all but the epilogue's formula, which keeps a cache of its own kernels.
  MemoKey key() const { return constants_.key(); }
  std::string source() const;
  std::string entry_name() const {
    return config.team_down > 0 ? "matmul_compact" : "matmul_" + std::string(config.kernel_name());
  }

  gpu::GemmConfig config;
  InputForm input;
  /// The widest store, in bytes, that is aligned everywhere in the result.
  int store_bytes;

 private:
  const ir::Formula* epilogue_;
  DType output_;
  KernelConstants constants_;
};

/// The source of the kernel that copies 16-bit operands to aligned buffers.
inline constexpr const char* kRepackSource = "#include \"repack_operands.cuh\"\n";
/// The source of the kernel that cuts float32 operands into parts.
inline constexpr const char* kSplitSource = "#include \"split_float32.cuh\"\n";

/// The enumerator of `hopper::Input`. Empty if wgmma does not take the dtype.
std::string_view wgmma_input_name(DType dtype);

}  // namespace numweft::cuda
