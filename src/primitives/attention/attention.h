#pragma once

// The attention primitive, and the arithmetic that its kernels share. All of them are flash
// attention: the matrix of scores is never stored whole, and the backward pass computes it again.

#include <algorithm>
#include <limits>
#include <optional>

#include "ir/arithmetic.h"
#include "primitives/access.h"
#include "primitives/matmul.h"

namespace numweft {

/// Which keys a query sees, and how its scores are made.
struct AttentionRules {
  double scale = 1;
  /// Whether a query sees no later key. The last real query is aligned with the last real key.
  bool causal = false;
  /// If it is not 0, the task is causal, and a query sees only this many keys. It is less than the
  /// number of keys.
  int64_t window = 0;
  /// If it is not 0, a scaled product x becomes softcap * tanh(x / softcap), before any mask.
  double softcap = 0;
  /// The probability that a weight is dropped.
  double dropout = 0;
  Precision precision = Precision::kFull;

  /// Dropout keeps a weight whose hash is at least this, and multiplies it by `kept_factor`.
  uint32_t least_kept() const {
    return static_cast<uint32_t>(std::min(dropout * 0x1p32, double{UINT32_MAX}));
  }
  double kept_factor() const { return dropout < 1 ? 1 / (1 - dropout) : 0; }

  friend bool operator==(const AttentionRules&, const AttentionRules&) = default;
};

/// Arrays are [batch, heads, length, width], and none is empty. The keys' heads divide the
/// queries', which is grouped-query attention (GQA) if they are fewer.
struct AttentionTask : AttentionRules {
  /// Its dtype is a real float, and is that of the result and of all gradients.
  Tensor q;
  /// These two have one dtype: that of `q`, a narrower float, or int8.
  Tensor k;
  Tensor v;
  /// Bools that let a query see a key, or floats that are added to scores. It broadcasts to [batch,
  /// heads, queries, keys].
  std::optional<Tensor> mask{};
  /// int64, of [batch, 1, 1, 1]: how many real keys and queries each item has. Later rows may hold
  /// anything, and their results and gradients are zeros. Kernels must stay inside the arrays even
  /// if a length is out of range.
  std::optional<Tensor> key_lengths{};
  std::optional<Tensor> query_lengths{};
  /// uint32, of [batch, heads, 1, 1], if there is dropout.
  std::optional<Tensor> seeds{};
  /// The softmax's statistics for each query, in the dtype of arithmetic: the row maximum of its
  /// scores, and 1 over the sum of exp(score - maximum). They are not joined into a log-sum-exp, in
  /// which a large maximum would round the sum away. Only the back end that wrote them reads them,
  /// so it may keep them in another form.
  Tensor row_maxima{};
  Tensor inverse_sums{};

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

/// `softcap` need not exist.
struct Scaling {
  Value scale;
  Value softcap;

  /// The capped score of a product, over the cap.
  Value share(Value product) const { return ir::tanh(product * (scale / softcap)); }
};

/// The scaled and masked score of a query and a key. `mask` and `is_visible` need not exist.
inline Value score(Value product, const Scaling& scaling, Value mask, Value is_visible) {
  Value result =
      scaling.softcap.exists() ? scaling.softcap * scaling.share(product) : product * scaling.scale;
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
inline Value product_cotangent(Value product, const Scaling& scaling, Value weight, Value of_weight,
                               Value delta) {
  const Value uncapped = weight * (of_weight - delta) * scaling.scale;
  if (!scaling.softcap.exists()) return uncapped;
  const Value share = scaling.share(product);
  return uncapped * ir::fma(-share, share, 1);
}

/// Whether dropout keeps a weight. It is a function of the weight's place, so the backward pass and
/// every device find the same mask without storing it. The query and the key are each hashed by
/// MurmurHash3's finaliser, which a kernel does once for a row or a column, and then only
/// multiplied.
inline Value is_kept(Value seed, Value query, Value key, Value least_kept) {
  const auto mix = [](Value x) {
    x = (x ^ (x >> 16)) * 0x85EBCA6BU;
    x = (x ^ (x >> 13)) * 0xC2B2AE35U;
    return x ^ (x >> 16);
  };
  const Value a = mix(seed + ir::cast(query, uint32) * 0x9E3779B9U) | 1;
  const Value b = mix((seed ^ UINT32_MAX) + ir::cast(key, uint32) * 0xBB67AE85U);
  return ((a * b) ^ ir::multiply_high(a, b)) >= least_kept;
}

/// What dropout does to a weight, and to its cotangent. Without values, it does nothing.
struct Dropout {
  Value is_kept{};
  Value factor{};

  Value operator()(Value x) const {
    return factor.exists() ? ir::select(is_kept, x * factor, 0) : x;
  }
};

}  // namespace attention
}  // namespace numweft
