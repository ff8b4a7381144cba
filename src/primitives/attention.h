#pragma once

// The attention primitive, and the arithmetic that its kernels share. All of them are flash
// attention: the matrix of scores is never stored whole, and the backward pass computes it again.

#include <limits>
#include <optional>

#include "ir/arithmetic.h"
#include "primitives/access.h"

namespace numweft {

/// Arrays are [batch, heads, length, width], and none is empty. The keys' heads divide the
/// queries', which is grouped-query attention (GQA) if they are fewer.
struct AttentionTask {
  /// These have one real floating dtype.
  Tensor q;
  Tensor k;
  Tensor v;
  /// Bools that let a query see a key, or floats that are added to scores. It broadcasts to [batch,
  /// heads, queries, keys].
  std::optional<Tensor> mask;
  /// int64, of [batch, 1, 1, 1]: how many keys each item has. Later keys are never read. Kernels
  /// must stay inside the arrays even if a length is out of range.
  std::optional<Tensor> key_lengths;
  double scale;
  /// Whether a query sees no later key. The last query is aligned with the last key.
  bool causal;
  /// The softmax's statistics for each query, in the dtype of arithmetic: the row maximum of its
  /// scores, and 1 over the sum of exp(score - maximum). They are not joined into a log-sum-exp, in
  /// which a large maximum would round the sum away. Only the back end that wrote them reads them,
  /// so it may leave the scale out of the maxima.
  Tensor row_maxima;
  Tensor inverse_sums;

  int64_t batch() const { return q.shape()[0]; }
  int64_t heads() const { return q.shape()[1]; }
  int64_t queries() const { return q.shape()[2]; }
  int64_t keys() const { return k.shape()[2]; }
  /// How many query heads share one head of keys and values.
  int64_t gqa_group_size() const { return heads() / k.shape()[1]; }
};

/// What the backward pass takes in addition to the task, and the gradients that it fills.
struct AttentionGradients {
  Tensor cotangent;
  /// For each query, the dot product of its result and its cotangent: flash attention's delta, or
  /// D.
  Tensor deltas;
  Tensor q;
  Tensor k;
  Tensor v;
};

namespace attention {

using ir::Value;

inline constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// The scaled and masked score of a query and a key. `mask` and `is_visible` need not exist.
inline Value score(Value product, Value scale, Value mask, Value is_visible) {
  Value result = product * scale;
  if (mask.exists())
    result = mask.type() == bool_ ? ir::select(mask, result, kHidden)
                                  : result + ir::cast(mask, result.type());
  return is_visible.exists() ? ir::select(is_visible, result, kHidden) : result;
}

// A query that sees no key has a maximum of minus infinity and a sum of 0. These two give it zeros
// where plain arithmetic would give NaN.
inline Value shifted_exp(Value score, Value row_max) {
  return ir::exp(score - ir::select(row_max == kHidden, 0, row_max));
}
inline Value inverse(Value total) { return ir::select(total == 0, 0, 1 / total); }

/// The cotangent of a query's product with a key, from that of its weight.
inline Value product_cotangent(Value weight, Value of_weight, Value delta, Value scale) {
  return weight * (of_weight - delta) * scale;
}

}  // namespace attention
}  // namespace numweft
