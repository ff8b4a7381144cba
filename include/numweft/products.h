#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "numweft/tensor.h"

namespace numweft {

struct MatmulOptions {
  /// Receives the result, and is returned. It may overlap the inputs.
  std::optional<Tensor> out{};
  /// The dtype that the accumulator is rounded to. Unset, that of `out`, or else of the inputs.
  std::optional<DType> out_dtype{};
  /// The least accuracy that a float32 product may have: "full" is that of fused multiply-adds or
  /// better, "fma" is those instructions themselves, "high" is as accurate on ordinary data but may
  /// round the last bit of each factor, and "tf32" allows 10-bit significands.
  std::string precision = "full";
  /// Forces a GPU kernel: "simple", "tiled", "shared", "wmma" or "wgmma", or a registered product.
  /// Empty chooses one.
  std::string kernel{};
};

/// The matrix product, with NumPy's rules for vectors and for broadcasting batches.
NUMWEFT_API Tensor matmul(const Tensor& x1, const Tensor& x2, const MatmulOptions& options = {});

/// Takes two stacks of matrices of one dtype, none of them empty, whose batches broadcast.
using MatmulFunction = std::function<Tensor(const Tensor& a, const Tensor& b)>;

/// Makes `kernel = name` call `function`. Derivatives still come from the library's own kernels.
NUMWEFT_API void register_matmul(const std::string& name, MatmulFunction function);

struct ScaledMatmulOptions {
  DType out_dtype;
};

/// `(a @ b) * scale_a * scale_b`, meant mainly for 8-bit floats. `scale_a` is one number or has
/// shape [rows, 1], and `scale_b` one number or [1, columns]; both may have batch axes too.
/// A scale may instead have an element for each block of its factor, such as [rows, k / 128] or
/// [k / 128, columns / 128]. A block's sides are powers of two.
NUMWEFT_API Tensor scaled_matmul(const Tensor& a, const Tensor& b, const Operand& scale_a,
                                 const Operand& scale_b, const ScaledMatmulOptions& options);

/// Rows `offsets[g - 1]` up to `offsets[g]` of `a`, times `b[g]`. The first run starts at 0, which
/// `offsets` may hold as well. Rows after the last run give zeros.
NUMWEFT_API Tensor grouped_matmul(const Tensor& a, const Tensor& b, const Tensor& offsets);

/// A product with other operations. "min_plus" is the minimum over k of `a[i, k] + b[k, j]`; the
/// others are "max_plus", "max_min", "min_max", "or_and" and "plus_max".
NUMWEFT_API Tensor semiring_matmul(const Tensor& a, const Tensor& b, const std::string& semiring);

struct EinsumOptions {
  /// Whether to choose the order of the products, or to go from left to right.
  bool optimize = true;
  /// An explicit order of contraction. Each pair of positions is removed from the list of operands,
  /// and its product is appended to the list.
  std::vector<std::pair<int64_t, int64_t>> path{};
};

/// NumPy's sums of products over labelled axes, such as "...ij,jk->...ik". The result may be a
/// view.
NUMWEFT_API Tensor einsum(const std::string& subscripts, const Tensors& operands,
                          const EinsumOptions& options = {});

/// The Kronecker product.
NUMWEFT_API Tensor kron(const Tensor& a, const Tensor& b);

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
