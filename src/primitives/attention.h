#pragma once

// The attention primitive, and the arithmetic that all of its kernels share.

#include <limits>
#include <optional>

#include "ir/arithmetic.h"
#include "primitives/access.h"

namespace numweft {

/// Arrays are [batch, heads, length, width], none is empty, and the keys' heads divide the
/// queries'.
struct AttentionTask {
  /// These have one real floating dtype.
  Tensor q;
  Tensor k;
  Tensor v;
  /// Bools that let a query see a key, or floats that are added to scores. It broadcasts to [batch,
  /// heads, queries, keys].
  std::optional<Tensor> mask;
  /// int64, of [batch, 1, 1, 1]. Keys from there on are never read. One that is out of range may do
  /// no harm.
  std::optional<Tensor> key_lengths;
  double scale;
  /// Each query sees as many keys fewer than all as there are queries after it.
  bool causal;
  /// For each query, its largest score and 1 over the sum of its powers, in the dtype of
  /// arithmetic. They are not joined in a logarithm, which beside a large score would lose the sum.
  /// Only the back end that wrote them reads them, so it may leave the scale out of the peaks.
  Tensor peaks;
  Tensor inverses;

  int64_t batch() const { return q.shape()[0]; }
  int64_t heads() const { return q.shape()[1]; }
  int64_t queries() const { return q.shape()[2]; }
  int64_t keys() const { return k.shape()[2]; }
  /// How many heads of queries share one of keys.
  int64_t sharing() const { return heads() / k.shape()[1]; }
};

/// What the backward pass has besides.
struct AttentionGradients {
  Tensor cotangent;
  /// For each query, the product of its result and its cotangent.
  Tensor agreements;
  Tensor q;
  Tensor k;
  Tensor v;
};

namespace attention {

using ir::Value;

inline constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// `mask` and `is_visible` need not exist.
inline Value score(Value product, Value scale, Value mask, Value is_visible) {
  Value result = product * scale;
  if (mask.exists())
    result = mask.type() == bool_ ? ir::select(mask, result, kHidden)
                                  : result + ir::cast(mask, result.type());
  return is_visible.exists() ? ir::select(is_visible, result, kHidden) : result;
}

// A query that sees no key gets zeros.
inline Value power(Value score, Value peak) {
  return ir::exp(score - ir::select(peak == kHidden, 0, peak));
}
inline Value inverse(Value total) { return ir::select(total == 0, 0, 1 / total); }

/// The cotangent of a query's product with a key, from that of its weight.
inline Value product_cotangent(Value weight, Value of_weight, Value agreement, Value scale) {
  return weight * (of_weight - agreement) * scale;
}

}  // namespace attention
}  // namespace numweft
