#pragma once

#include "core/apply.h"

namespace numweft::nn {

/// The inputs are q, k and v, then the mask and the lengths if there are any, all as AttentionTask
/// has them.
struct AttentionAttributes {
  double scale;
  bool causal;
  bool has_mask;
  bool has_lengths;

  friend bool operator==(const AttentionAttributes&, const AttentionAttributes&) = default;
};

Tensor apply_attention(const Tensors& inputs, const AttentionAttributes& attributes);

}  // namespace numweft::nn
