// The products and lookups that take quantised weights.

#include "base/errors.h"
#include "nn/linear.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/quantization.h"
#include "numweft/reductions.h"
#include "ops/checks.h"
#include "ops/matmul/weight_operations.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

/// `weights` are not transposed.
Tiles tiles_of(const QuantizedTensor& weights) {
  return {weights.words(), parse_block_format("matmul", weights.format()),
          weights.shape()[weights.ndim() - 2]};
}

/// The real float that `weights` are taken as, beside `x`.
DType factor_dtype(const Tensor& x, const QuantizedTensor& weights) {
  return is_floating(x.dtype()) && !is_float8(x.dtype()) ? real_dtype(x.dtype()) : weights.dtype();
}

/// Whether the kernels can multiply `x` by the transposes of `weights`.
bool suits_kernels(const Tensor& x, const QuantizedTensor& weights, int rank) {
  const DType dtype = factor_dtype(x, weights);
  return (dtype == float32 || is_half(dtype)) && !is_complex(x.dtype()) &&
         !weights.is_transposed() && weights.ndim() == rank && weights.nbytes() > 0 &&
         x.ndim() > 0 && x.shape().back() == weights.shape().back();
}

}  // namespace

Tensor nn::linear(const Tensor& x, const QuantizedTensor& weight, const std::optional<Tensor>& bias,
                  const LinearOptions& options) {
  const DType dtype = factor_dtype(x, weight);
  Layer layer(x, weight.shape(), product_dtype("linear", x.dtype(), dtype), bias, options);
  if (!suits_kernels(x, weight, 2) || layer.inputs[0].dtype() != dtype)
    return linear(x, weight.dequantize(dtype), bias, options);
  layer.inputs[1] = weight.words();
  layer.attributes.weight_format = tiles_of(weight).format;
  return apply_weight_product("linear", layer.inputs, layer.attributes);
}

Tensor nn::embedding(const Tensor& indices, const QuantizedTensor& weight) {
  if (weight.is_transposed() || weight.ndim() != 2) return embedding(indices, weight.dequantize());
  // Looking the indices up in a column of zeros checks them, as any other table would.
  const Tensor column = broadcast_to(zeros({}, {int32, weight.device()}), {weight.shape()[0], 1});
  const Tensor checked = squeeze(embedding(indices, column), -1);
  return dequantized(tiles_of(weight), weight.dtype(), checked + converted(indices, int32));
}

Tensor matmul(const Tensor& a, const QuantizedTensor& b) {
  return suits_kernels(a, b.mT(), 2) ? nn::linear(a, b.mT())
                                     : matmul(a, b.dequantize(factor_dtype(a, b)));
}

Tensor grouped_matmul(const Tensor& a, const QuantizedTensor& b, const Tensor& offsets) {
  const int64_t groups = b.shape()[0];
  const int64_t rows = a.ndim() == 2 ? a.shape()[0] : 0;
  const bool has_offsets = offsets.ndim() == 1 && is_integer(offsets.dtype()) &&
                           (offsets.size() == groups || offsets.size() == groups + 1);
  // The dense product is the faster for long groups, and it says what is wrong with bad arguments.
  if (!suits_kernels(a, b.mT(), 3) || !has_offsets || groups > kMostGroups || rows == 0 ||
      rows > kMostDecodingRows * groups)
    return grouped_matmul(a, b.dequantize(factor_dtype(a, b)), offsets);

  const Tensor given = offsets.dtype() == int32 ? offsets : converted(offsets, int64);
  const Tensor bounds =
      given.size() > groups ? given : concat({zeros({1}, same_kind(given)), given});
  const Tensor ends = view_range(bounds, 0, 1, groups + 1);
  const Tensor is_valid = logical_not(is_bad_offset(ends, view_range(bounds, 0, 0, groups), rows)) &
                          equal(bounds[0], 0);
  return apply_grouped_weight_product(
      converted(a, factor_dtype(a, b)), tiles_of(b.mT()),
      checked_copy("grouped_matmul", converted(ends, int32), is_valid,
                   "offsets must rise from 0 to at most the rows of a"));
}

}  // namespace numweft
