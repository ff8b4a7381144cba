#pragma once

// Low-bit weights, in the block formats of GGUF: "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k",
// "q5_k", "q6_k" and "mxfp4". Products decode them as they load them.

#include <optional>
#include <string>
#include <string_view>

#include "numweft/nn.h"
#include "numweft/tensor.h"

namespace numweft {

/// How many weights one block of a format holds, and in how many bytes.
struct BlockSize {
  int64_t weights;
  int64_t bytes;
};

/// An unknown format is a ValueError.
NUMWEFT_API BlockSize block_size(std::string_view format);

/// A matrix, or a stack of matrices, whose rows are cut into quantised blocks. It cannot be
/// changed.
class NUMWEFT_API QuantizedTensor {
 public:
  /// From GGUF's bytes: uint8 of shape [..., rows, bytes of a row]. They are copied, on their
  /// device.
  static QuantizedTensor from_blocks(const Tensor& blocks, std::string_view format,
                                     DType dtype = float32);
  /// The inverse of `from_blocks`.
  Tensor to_blocks() const;

  /// That of the array that it stands for.
  Dims shape() const;
  int ndim() const { return words_.ndim(); }
  std::string_view format() const;
  /// The dtype in which `dequantize` and `nn::embedding` give its values.
  DType dtype() const { return dtype_; }
  Device device() const { return words_.device(); }
  /// The memory that it takes. Each matrix is padded to a multiple of 16 rows.
  int64_t nbytes() const { return words_.nbytes(); }

  Tensor dequantize(std::optional<DType> dtype = {}) const;
  QuantizedTensor to_device(Device device) const;
  /// The same blocks, standing for another dtype. Nothing is copied.
  QuantizedTensor astype(DType dtype) const;
  /// The same blocks, standing for the transposed matrices: the right operand that `matmul` and
  /// `grouped_matmul` are fast with.
  QuantizedTensor mT() const;
  bool is_transposed() const { return is_transposed_; }

  /// The blocks, in the order that kernels read. That order may change from one version to the
  /// next, so store `to_blocks()` instead. This is for passing the weights through `compile`.
  const Tensor& words() const { return words_; }
  /// From the `words()` of one whose matrices have `rows` rows, before any transposition.
  QuantizedTensor(Tensor words, std::string_view format, int64_t rows, DType dtype);

 private:
  Tensor words_;
  int format_;
  int64_t rows_;
  DType dtype_;
  bool is_transposed_ = false;
};

/// Quantises along the last axis, whose length the format's block size must divide. Weights that
/// are not finite, or too large for the format's scales, are a ValueError. It waits for the device.
NUMWEFT_API QuantizedTensor quantize(const Tensor& w, std::string_view format);

// Each of these gives what it would for the dequantised weights, in the dtype of the other operand.
// Gradients reach every operand but the weights.

NUMWEFT_API Tensor matmul(const Tensor& a, const QuantizedTensor& b);
/// `b` has shape [groups, k, n], so for weights of [groups, n, k] it is `weights.mT()`.
NUMWEFT_API Tensor grouped_matmul(const Tensor& a, const QuantizedTensor& b, const Tensor& offsets);

namespace nn {

NUMWEFT_API Tensor linear(const Tensor& x, const QuantizedTensor& weight,
                          const std::optional<Tensor>& bias = {},
                          const LinearOptions& options = {});
/// The result has the weight's dtype.
NUMWEFT_API Tensor embedding(const Tensor& indices, const QuantizedTensor& weight);

}  // namespace nn
}  // namespace numweft
