#pragma once

// The basic operations on weights that are quantised, or of another dtype than what they multiply.

#include "ops/matmul/matmul_operation.h"
#include "primitives/weight_product.h"

namespace numweft {

/// The format that has this name. `caller` opens the message if there is none.
BlockFormat parse_block_format(std::string_view caller, std::string_view name);

/// Quantised matrices of n rows each, as [..., tiles, words].
struct Tiles {
  Tensor words;
  BlockFormat format;
  int64_t n;

  int64_t k() const {
    return words.shape().back() / layout_of(format).tile_words() * layout_of(format).weights();
  }
};

/// All the weights or, of one matrix, the `rows`, which are int32 and need not be in range.
Tensor dequantized(const Tiles& tiles, DType dtype, const std::optional<Tensor>& rows = {});

/// The dtype of a product. Unlike `promote`, it takes an 8-bit float beside a wider real float.
DType product_dtype(std::string_view name, DType a, DType b);

/// Whether `x @ weights.T` should leave these weights in their own dtype, and convert them as it
/// loads them, for a product in `dtype` with a result of `out_dtype`.
bool converts_as_it_loads(const Tensor& x, const Tensor& weights, DType dtype, DType out_dtype);

/// `x @ weights.T`, with an epilogue. The inputs are x of shape [..., k], in float32 or a 16-bit
/// float; one matrix of weights, as tiles if `attributes.weight_format` is set; and then the
/// epilogue's operands.
Tensor apply_weight_product(std::string_view name, Tensors inputs, MatmulAttributes attributes);

/// A grouped product with a stack of quantised matrices. `ends` are int32, and are not checked.
Tensor apply_grouped_weight_product(const Tensor& x, const Tiles& tiles, const Tensor& ends);

}  // namespace numweft
