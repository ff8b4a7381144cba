// Attention, as one operator and as exporters spell it out, and rotary embeddings.

#include "numweft/control.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

using MaybeTensor = std::optional<Tensor>;

/// From [batch, length, heads * width] to [batch, heads, length, width].
Tensor split_heads(const Tensor& x, int64_t heads) {
  require(x.ndim() == 3, "queries, keys and values must have the same number of axes");
  const Dims& shape = x.shape();
  return swapaxes(
      x.reshape({shape[0], shape[1], heads, shape[2] / bounded("the number of heads", heads, 1)}),
      1, 2);
}

Tensor join_heads(const Tensor& x) {
  const Dims& shape = x.shape();
  return swapaxes(x, 1, 2).reshape({shape[0], shape[2], shape[1] * shape[3]});
}

/// Each head of `x`, as often as makes `heads` of them.
Tensor with_heads(const Tensor& x, int64_t heads) {
  require(x.shape()[1] > 0 && heads % x.shape()[1] == 0,
          "the heads of the keys must divide those of the queries");
  return heads == x.shape()[1] ? x : repeat(x, heads / x.shape()[1], 1);
}

/// `mask`, which is bools, floats or nothing, with the keys outside `seen` hidden too.
Tensor restricted(const MaybeTensor& mask, const Tensor& seen) {
  return !mask ? seen : mask->dtype() == bool_ ? *mask & seen : where(seen, *mask, -INFINITY);
}

nn::AttentionOptions options_of(const Context& c, const Tensor& q, const Tensor& k) {
  const int64_t queries = q.shape()[2];
  const int64_t keys = k.shape()[2];
  nn::AttentionOptions options;
  options.scale = c.real("scale", 1 / std::sqrt(static_cast<double>(q.shape()[3])));
  if (c.real("softcap", 0) > 0) options.softcap = c.real("softcap", 0);
  if (c.has(3)) {
    const Tensor mask =
        c[3].dtype() == bool_ || is_floating(c[3].dtype()) ? c[3] : converted(c[3], q.dtype());
    options.mask = padded(mask, -1, 0, keys - extent(mask, -1),
                          mask.dtype() == bool_ ? Scalar(false) : Scalar(-INFINITY));
  }
  const int64_t left = bounded("left_window_size", c.integer("left_window_size", -1), -1);
  int64_t right = bounded("right_window_size", c.integer("right_window_size", -1), -1);
  if (c.flag("is_causal")) right = 0;
  const int64_t past = c.has(4) ? extent(c.outline(4), 2) : 0;
  if (c.has(6)) options.key_lengths = c[6];
  // The kernels' own causal mask lines the last query up with the last key.
  if (right == 0 && !c.has(6) && past == keys - queries && !c.wants(3)) {
    options.causal = true;
    if (left >= 0) options.window = left + 1;
  } else if (left >= 0 || right >= 0) {
    const Tensor rows = along(iota(c, queries), 2, 4);
    const Tensor behind =
        (c.has(6) ? rows + (along(c[6], 0, 4) - queries) : rows + past) - iota(c, keys);
    if (left >= 0) options.mask = restricted(options.mask, behind <= left);
    if (right >= 0) options.mask = restricted(options.mask, behind >= -right);
  }
  return options;
}

/// The scores at the stage that `qk_matmul_output_mode` names.
Tensor scores_of(const Context& c, const Tensor& q, const Tensor& k,
                 const nn::AttentionOptions& options) {
  const int64_t stage = c.integer("qk_matmul_output_mode", 0);
  Tensor scores = matmul(widened(q), widened(with_heads(k, q.shape()[1])).mT()) * *options.scale;
  if (options.softcap) scores = tanh(scores / *options.softcap) * *options.softcap;
  if (stage < 2) return scores;
  MaybeTensor mask = options.mask;
  if (c.has(6)) mask = restricted(mask, iota(c, k.shape()[2]) < along(c[6], 0, 4));
  if (mask) scores = mask->dtype() == bool_ ? where(*mask, scores, -INFINITY) : scores + *mask;
  return stage == 2 ? scores : where(scores.max(-1, true) == -INFINITY, 0, nn::softmax(scores));
}

Results attention(const Context& c) {
  const bool is_flat = c.ranked(0, 3, 4).ndim() == 3;
  const auto heads_of = [&](size_t i, std::string_view count) {
    return is_flat ? split_heads(c[i], c.integer(count)) : c.ranked(i, 4, 4);
  };
  const Tensor q = heads_of(0, "q_num_heads");
  Tensor k = heads_of(1, "kv_num_heads");
  Tensor v = heads_of(2, "kv_num_heads");
  if (c.has(4)) k = concat({c[4], k}, 2);
  if (c.has(4)) v = concat({c[5], v}, 2);
  const nn::AttentionOptions options = options_of(c, q, k);
  const Tensor y = converted(nn::attention(q, k, v, options), q.dtype());
  Tensors results{is_flat ? join_heads(y) : y, k, v};
  if (c.wants(3)) results.push_back(converted(scores_of(c, q, k, options), q.dtype()));
  return results;
}

/// The product of two inputs, of which the second may be absent. A number goes into `scale`.
Tensor without_number(const Context& c, size_t array, size_t factor, double& scale) {
  if (!c.has(factor)) return c[array];
  for (int turn = 0; turn < 2; ++turn, std::swap(array, factor)) {
    if (const std::optional<double> number = c.constant(factor, c.outline(array).ndim())) {
      scale *= *number;
      return c[array];
    }
  }
  return c[array] * c[factor];
}

/// Whether a factor of the scores is the same for all keys, and so can multiply the queries.
bool is_factor_of_queries(const Tensor& factor, const Tensor& q) {
  return broadcasts_to(factor.shape(), collapsed(q.shape(), 1U << (q.ndim() - 1)));
}

Results spelled_out_attention(const Context& c) {
  double scale = 1;
  Tensor q = without_number(c, kQueries, kQueryFactor, scale);
  const Tensor keys = without_number(c, kKeys, kKeyFactor, scale);
  const Tensor v = c[kValues];
  const int rank = q.ndim();
  const Context softmax = c.with(*c.part("Softmax"));
  const int64_t axis = softmax.integer("axis", softmax.opset() < 13 ? 1 : -1);
  const auto has_batch = [&](const Tensor& x) {
    return x.ndim() == rank && x.shape().slice(0, rank - 2) == q.shape().slice(0, rank - 2);
  };
  if (rank < 2 || rank > 4 || !has_batch(keys) || !has_batch(v) || !is_real_float(q.dtype()) ||
      (axis != -1 && axis != rank - 1) || keys.size() == 0 || c.part("Softmax", 1) != nullptr)
    return {};
  for (const size_t i : {kScoreFactor, kScoreDivisor}) {
    if (!c.has(i)) continue;
    if (const std::optional<double> number = c.constant(i, rank)) {
      scale *= i == kScoreFactor ? *number : 1 / *number;
    } else if (is_factor_of_queries(c.outline(i), q)) {
      q = i == kScoreFactor ? q * c[i] : q / c[i];
    } else {
      return {};
    }
  }

  MaybeTensor mask = c.optional(kAddedMask);
  if (c.has(kMaskFill)) {
    // Adding such a low number to a score gives the same as putting it in the score's place.
    const std::optional<double> fill = c.constant(kMaskFill, rank);
    if (!fill || !(c.read_real(kMaskFill) <= -1e20)) return {};
    mask = c.has(kSeenMask) ? c[kSeenMask] : logical_not(c[kHiddenMask]);
    if (std::isfinite(*fill)) mask = where(*mask, zeros({}, same_kind(q)), *fill);
  }
  Dims scores = q.shape();
  scores.back() = keys.shape().back();
  if (!(scale > 0 && std::isfinite(scale)) || (mask && !broadcasts_to(mask->shape(), scores)))
    return {};
  return nn::attention(q, keys.mT(), v, {.mask = mask, .scale = scale});
}

Results rotary_embedding(const Context& c) {
  const bool is_flat = c.ranked(0, 3, 4).ndim() == 3;
  const Tensor x = is_flat ? split_heads(c[0], c.integer("num_heads")) : c[0];
  const int64_t given = bounded("rotary_embedding_dim", c.integer("rotary_embedding_dim", 0), 0);
  const int64_t width = given == 0 ? x.shape()[3] : given;
  const auto table = [&](size_t i) {
    return expand_dims(widened(c.has(3) ? take(c[i], c[3], 0) : c[i]), 1);
  };
  const bool is_interleaved = c.flag("interleaved");
  const Tensor first = is_interleaved ? sliced(x, 3, 0, width, 2) : sliced(x, 3, 0, width / 2);
  const Tensor second = is_interleaved ? sliced(x, 3, 1, width, 2) : sliced(x, 3, width / 2, width);
  const Tensor cosines = table(1);
  const Tensor sines = table(2);
  const Tensors turned{cosines * first - sines * second, sines * first + cosines * second};
  Tensor y = is_interleaved ? stack(turned, 4).reshape(joined(x.shape().slice(0, 3), {width}))
                            : concat(turned, 3);
  y = converted(y, x.dtype());
  if (width < x.shape()[3]) y = concat({y, sliced(x, 3, width, {})}, 3);
  return is_flat ? join_heads(y) : y;
}

/// The recurrence of gated linear attention and DeltaNet, a token at a time.
Results linear_attention(const Context& c) {
  const int64_t key_heads = c.integer("kv_num_heads");
  const int64_t value_heads = c.integer("v_num_heads", 0);
  const int64_t heads =
      bounded("the number of heads", value_heads != 0 ? value_heads : key_heads, 1);
  const int rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool is_gated = rule == 0 || rule == 2;
  const bool corrects = rule == 0 || rule == 3;
  const auto of = [&](size_t i, int64_t count) {
    return split_heads(converted(c[i], float32), count);
  };
  Tensor q = of(0, c.integer("q_num_heads"));
  if (value_heads != 0) q = with_heads(q, heads);
  const Dims& shape = q.shape();
  Tensors steps{q, with_heads(of(1, key_heads), heads), of(2, heads)};
  if (is_gated) steps.push_back(exp(of(4, heads)));
  if (corrects) steps.push_back(of(5, extent(c[5], -1)));
  const Dims sizes{shape[0], heads, shape[3], steps[2].shape()[3]};
  const double scale =
      c.real("scale", 0) != 0 ? c.real("scale", 0) : 1 / std::sqrt(static_cast<double>(shape[3]));
  for (Tensor& x : steps) x = expand_dims(moveaxis(x, 2, 0), 3);

  const auto step = [&](const Tensors& carry, const Tensors& x) {
    Tensor state = is_gated ? carry[0] * x[3].mT() : carry[0];
    state = state + x[1].mT() * (corrects ? x.back() * (x[2] - matmul(x[1], state)) : x[2]);
    const Tensor read =
        matmul(x[0].reshape({shape[0], heads, shape[1] / heads, shape[3]}), state) * scale;
    return ScanResult{{state}, c.wants(2) ? Tensors{read, state} : Tensors{read}};
  };
  const auto [last, stacked] =
      scan(step, {c.has(3) ? converted(c[3], float32) : zeros(sizes, c.of(float32))}, steps);
  const DType state_dtype = c[c.has(3) ? 3 : 0].dtype();
  Tensors results{converted(swapaxes(stacked[0], 0, 1), c[0].dtype())
                      .reshape({shape[0], shape[2], shape[1] * sizes[3]}),
                  converted(last[0], state_dtype)};
  if (c.wants(2)) results.push_back(converted(swapaxes(stacked[1], 0, 1), state_dtype));
  return results;
}

constexpr Operator kRows[] = {
    {"Attention", attention},
    {"LinearAttention", linear_attention},
    {"RotaryEmbedding", rotary_embedding},
};

}  // namespace

Rows attention_operators() { return kRows; }

const Operator kFusedAttention{"Attention", spelled_out_attention};

}  // namespace numweft::onnx
