#pragma once

#include <optional>
#include <string>

#include "numweft/tensor.h"

namespace numweft {

struct MatmulOptions {
  /// Receives the result, and is returned. It may overlap the inputs.
  std::optional<Tensor> out{};
  /// The dtype that the accumulator is rounded to. Unset, that of `out`, or else of the inputs.
  std::optional<DType> out_dtype{};
  /// The least accuracy that a float32 product may have: "full" is that of fused multiply-adds or
  /// better, "fma" is those instructions themselves, and "tf32" allows 10-bit significands.
  std::string precision = "full";
  /// Forces a GPU kernel: "simple", "tiled", "shared", "wmma" or "wgmma". Empty chooses one.
  std::string kernel{};
};

/// The matrix product, with NumPy's rules for vectors and for broadcasting batches.
NUMWEFT_API Tensor matmul(const Tensor& x1, const Tensor& x2, const MatmulOptions& options = {});

/// Sums over the last `axes` axes of `x1` and the first of `x2`, or over the axes that are listed.
NUMWEFT_API Tensor tensordot(const Tensor& x1, const Tensor& x2, int64_t axes = 2);
NUMWEFT_API Tensor tensordot(const Tensor& x1, const Tensor& x2, const Dims& axes1,
                             const Dims& axes2);

/// The sum of `conj(x1) * x2` along an axis.
NUMWEFT_API Tensor vecdot(const Tensor& x1, const Tensor& x2, int64_t axis = -1);

/// How a product is computed.
struct MatmulPlan {
  /// On a GPU, one of the names that `kernel` takes, or "dot". On the CPU "packed", "dot" or
  /// "axpy". "none" if there is nothing to multiply.
  std::string kernel;
  /// Tile sizes and the like, for people to read. The wording may change.
  std::string detail;
};

/// What `matmul` would do with these arguments.
NUMWEFT_API MatmulPlan explain_matmul(const Tensor& x1, const Tensor& x2,
                                      const MatmulOptions& options = {});

}  // namespace numweft
