#pragma once

// float64 products from exact products of bytes: the Ozaki scheme, with the Chinese remainder
// theorem. It takes four steps.
//
// 1. Each row of a and column of b is measured, for the power of two that makes its norm about
//    2^58. The same pass finds whether rounding at that scale keeps the bound on the error.
// 2. The scaled elements are rounded to integers, and reduced by 15 moduli of up to 256.
// 3. Tensor cores multiply the residues, modulus by modulus, and reduce the sums again.
// 4. Those 15 residues of a sum determine it, as it is less than half of the moduli's product.
//
// If step 1 finds an unfit line, the others do nothing, and a native kernel that was launched
// behind them does the product. The host never hears which.

#include <string_view>

#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/ozaki/kernels/residue_problem.cuh"

namespace numweft::cuda {

/// Why a kernel cannot do a float64 product, natively or by emulation. Empty if it can.
std::string_view float64_obstacle(MatmulKernel kernel, const MatmulTask& task,
                                  const gpu::Hardware& hardware);

/// Offers the emulated product, if `kernel` is the one that multiplies bytes on this card and the
/// task allows it.
void offer_emulated_float64(gpu::GemmChooser& chooser, MatmulKernel kernel);

/// The part of the result that is computed at a time, which keeps the workspace bounded.
struct OzakiPanel {
  int64_t rows;
  int64_t columns;
  /// The length of a line of residues.
  int64_t depth;

  OzakiPanel(const MatmulSizes& sizes, const gpu::Hardware& hardware);

  int64_t workspace_bytes() const;
};

/// The products of residues for one panel, with the operands and the result in `workspace`.
MatmulTask residue_task(const OzakiPanel& panel, Storage* workspace);

inline constexpr const char* kMeasureSource = "#include \"measure_lines.cuh\"\n";
inline constexpr const char* kConvertSource = "#include \"convert_to_residues.cuh\"\n";

}  // namespace numweft::cuda
