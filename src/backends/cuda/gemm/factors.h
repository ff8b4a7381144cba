#pragma once

// How the tensor-core kernels are given their arrays.

#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/kernels/gemm_problem.cuh"
#include "backends/cuda/runtime/driver.h"

namespace numweft::cuda {

inline constexpr int kSwizzleBytes = 128;

inline int narrow(int64_t size) { return static_cast<int>(size); }

StridedMatrices describe(const Matrices& matrices);

/// A factor where the kernel reads it: in place, or in a buffer whose lines are aligned. There the
/// parts of a matrix follow one another.
struct Factor {
  Lines lines;
  Matrices original;
  Tensor buffer{};

  /// Whether the buffer is left for `repack`.
  bool awaits_shift = false;

  /// Parts are left for the caller to fill.
  Factor(Backend& backend, const Lines& given, const InputForm& form);

  SplitFactor to_split() const;
};

/// For boxes of `box_lines` lines of 128 or 64 bytes. The third coordinate counts parts.
RawTensorMap tensor_map(const Lines& lines, int box_lines, int parts, int type,
                        int line_bytes = kSwizzleBytes);

/// For runs of `pixels` places of a filter over repacked images. The last coordinate counts
/// matrices.
RawTensorMap pixel_map(const Lines& images, const Patches& patches, int pixels, int parts);

}  // namespace numweft::cuda
