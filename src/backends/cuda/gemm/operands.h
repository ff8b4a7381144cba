#pragma once

// How the tensor-core kernels are given their operands: repacked where need be, and described to
// TMA.

#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/kernels/gemm_problem.cuh"
#include "backends/cuda/runtime/driver.h"

namespace numweft::cuda {

inline constexpr int kSwizzleBytes = 128;

inline int narrow(int64_t size) { return static_cast<int>(size); }

StridedMatrices describe(const Matrices& matrices);

/// The first byte of the memory that an operand's elements lie in, and the byte after the last.
std::array<const char*, 2> memory_of(const OperandLayout& layout);

/// The launches of the kernel that makes a split.
inline InlineVector<SplitPass, 2> passes_of(Split split) {
  if (split == Split::kScaled) return {SplitPass::kGuess, SplitPass::kCheck};
  return {SplitPass::kExact};
}

/// An operand where the kernel reads it: in place, or repacked in a buffer whose lines are aligned.
/// In the buffer, the parts of a float32 matrix follow one another.
struct PreparedOperand {
  OperandLayout layout;
  Matrices original;
  Tensor buffer{};

  /// Whether `CudaBackend::repack` has still to fill the buffer.
  bool awaits_repack = false;

  /// Fills the buffer, unless that is left to `repack` or to `split_into_parts`.
  PreparedOperand(Backend& backend, const OperandLayout& given, const InputForm& form);

  Repacking repacking() const;
};

/// Some rows and columns of one matrix of a batch, as a product of its own.
MatmulTask part_of(const MatmulTask& task, std::array<int64_t, 2> item, int64_t row, int64_t column,
                   int64_t rows, int64_t columns);

GemmProblem describe_problem(const MatmulTask& task, const gpu::GemmConfig& config,
                             const OperandLayout& a, const OperandLayout& b);

/// A TMA descriptor for boxes of `box_lines` lines of 128 or 64 bytes. The third coordinate counts
/// parts.
///
/// A ragged map is of one matrix, and lets each load choose the line from which on it reads zeros.
/// That line, `end`, is the fourth coordinate, and line i has the second coordinate
/// `count - end + i`. Both step by lines from an origin `count` lines before the matrix, so they
/// add up to line i, while TMA's own bounds check on the second cuts the box off at `end`.
RawTensorMap tensor_map(const OperandLayout& layout, int box_lines, int parts, int type,
                        int line_bytes = kSwizzleBytes, bool is_ragged = false);

}  // namespace numweft::cuda
