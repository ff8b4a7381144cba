#pragma once

// The basic operation behind every matrix product.

#include <span>
#include <string_view>

#include "core/apply.h"
#include "ir/formula.h"
#include "numweft/products.h"
#include "primitives/access.h"
#include "primitives/matmul.h"

namespace numweft {

enum class BlockFormat : unsigned char;

struct MatmulAttributes {
  /// The result's shape: the batch, then rows and columns.
  Dims shape;
  DType out_dtype;
  /// See `MatmulEpilogue::formula`.
  const ir::Formula* epilogue = nullptr;
  MatmulKernel kernel = MatmulKernel::kAutomatic;
  Precision precision = Precision::kFull;
  Semiring semiring = Semiring::kPlusTimes;
  /// A registered product, which takes the place of the kernels. It lives for ever.
  const MatmulFunction* outside = nullptr;
  /// Whether the result holds wide sums that the caller will round to the operands' dtype.
  bool is_narrowed_later = false;
  /// See `MatmulEpilogue::scalars`. Only the steps of a compiled plan have any, and those are never
  /// differentiated.
  std::vector<ElementBits> epilogue_scalars{};
  /// How the weights of a `kWeightProduct` are quantised, if they are.
  std::optional<BlockFormat> weight_format{};

  friend bool operator==(const MatmulAttributes&, const MatmulAttributes&) = default;
};

extern const Operation kMatmul;
extern const Derivatives kMatmulDerivatives;
/// A product that converts its weights as it loads them. See weight_operations.h.
extern const Operation kWeightProduct;

/// Whether its attributes are `MatmulAttributes`, and its inputs after the second are the operands
/// of an epilogue.
inline bool takes_epilogue(const Operation* operation) {
  return operation == &kMatmul || operation == &kWeightProduct;
}

// The inputs are two stacks of matrices of one dtype, then the epilogue's operands. The caller has
// checked that their shapes fit.
Tensor apply_matmul(std::string_view name, std::span<const Tensor> inputs,
                    const MatmulAttributes& attributes, const Tensor* out = nullptr);
/// The result of `attributes.outside`, checked.
Tensor multiply_outside(std::span<const Tensor> inputs, const MatmulAttributes& attributes);
MatmulPlan plan_matmul(std::span<const Tensor> inputs, const MatmulAttributes& attributes);

}  // namespace numweft
