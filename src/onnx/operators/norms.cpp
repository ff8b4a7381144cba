// Norms and losses.

#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

using MaybeTensor = std::optional<Tensor>;

double epsilon(const Context& c) { return c.real("epsilon", 1e-5); }

Results batch_norm(const Context& c) {
  const Tensor x = c.ranked(0, 2);
  if (!c.flag("training_mode"))
    return nn::batch_norm(x, c[3], c[4], c[1], c[2], {.eps = epsilon(c)});
  Dims axes = axes_from(0, x.ndim());
  axes.erase(1);
  const Tensor mean = widened(x).mean(axes);
  const Tensor variance = var(widened(x), {axes});
  const double momentum = c.real("momentum", 0.9);
  const auto moved = [&](const Tensor& running, const Tensor& now) {
    return converted(running * momentum + now * (1 - momentum), running.dtype());
  };
  return Tensors{nn::batch_norm(x, mean, variance, c[1], c[2], {.eps = epsilon(c)}),
                 moved(c[3], mean), moved(c[4], variance)};
}

/// A norm in groups, whose weight and bias have an element for each channel or for each group.
Tensor in_groups(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                 double eps) {
  const int64_t size = extent(x, 1) / bounded("the number of groups", groups, 1);
  const auto each_channel = [&](const Tensor& vector) {
    if (vector.size() != groups || size == 1) return vector;
    return broadcast_to(vector.reshape({groups, 1}), {groups, size}).reshape({groups * size});
  };
  return nn::group_norm(x, groups, each_channel(weight), each_channel(bias), eps);
}

/// Layer norm or RMS norm over the last `rank` axes. The weight and the bias broadcast to `x`.
Tensor over_last_axes(const Tensor& x, int rank, bool is_centred, MaybeTensor weight,
                      MaybeTensor bias, double eps) {
  if ((weight && weight->ndim() > rank) || (bias && bias->ndim() > rank)) {
    const Tensor unit = over_last_axes(widened(x), rank, is_centred, {}, {}, eps);
    const Tensor scaled = weight ? unit * *weight : unit;
    return converted(bias ? scaled + *bias : scaled, x.dtype());
  }
  // The functions of `nn` count the axes of the weight.
  if (rank > 1)
    weight = broadcast_to(weight ? *weight : ones({}, same_kind(x)),
                          x.shape().slice(x.ndim() - rank, x.ndim()));
  return is_centred ? nn::layer_norm(x, weight, bias, eps) : nn::rms_norm(x, weight, eps);
}

Results layer_norm(const Context& c) {
  const Tensor x = c[0];
  const int axis = axis_of(x, c.integer("axis", -1));
  Tensors results{over_last_axes(x, x.ndim() - axis, true, c[1], c.optional(2), epsilon(c))};
  if (!c.wants(1) && !c.wants(2)) return results;
  const Tensor wide = converted(x, dtype_from_code(c.integer("stash_type", 1)));
  const Dims axes = axes_from(axis, x.ndim());
  results.push_back(wide.mean(axes, true));
  results.push_back(rsqrt(var(wide, {axes, 0, true}) + epsilon(c)));
  return results;
}

Results rms_norm(const Context& c) {
  const Tensor x = c[0];
  const int rank = x.ndim() - axis_of(x, c.integer("axis", -1));
  return converted(over_last_axes(x, rank, false, c[1], {}, epsilon(c)), c[1].dtype());
}

/// How many last axes of `x` a `ReduceMean` folds and keeps, or 0 if it does anything else.
int last_axes_of(const Context& mean, const Tensor& x) {
  const Axes axes = reduced_axes(mean);
  const int count = axes.is_all() ? x.ndim() : axes.list().size();
  const bool are_last =
      axis_mask("axes", axes, x.ndim()) == axis_mask("axes", axes_from(-count, 0), x.ndim());
  return are_last && mean.flag("keepdims", true) ? count : 0;
}

template <bool kIsCentred>
Results spelled_out_norm(const Context& c) {
  const Tensor x = c[0];
  const std::optional<double> eps = c.constant(kNormEps, x.ndim());
  const int rank = last_axes_of(c.with(*c.part("ReduceMean")), x);
  bool fits = rank > 0 && eps >= 0 && is_real_float(x.dtype());
  for (int i = 1; const Node* const mean = c.part("ReduceMean", i); ++i)
    fits &= last_axes_of(c.with(*mean), x) == rank;
  for (const size_t i : {kNormWeight, kNormBias})
    fits &= !c.has(i) || broadcasts_to(c.outline(i).shape(), x.shape());
  if (!fits) return {};
  return over_last_axes(x, rank, kIsCentred, c.optional(kNormWeight), c.optional(kNormBias), *eps);
}

/// PyTorch exports a group norm as an instance norm of [batch, groups, rest].
Results spelled_out_group_norm(const Context& c) {
  const Tensor x = c[0];
  const Integers inner = c.read_integers(1);
  if (x.ndim() < 2 || inner.size() != 3 || inner[2] != -1 || inner[1] != c.outline(2).size() ||
      inner[1] < 1 || x.shape()[1] % inner[1] != 0 || (inner[0] != 0 && inner[0] != x.shape()[0]) ||
      !std::ranges::equal(c.read_integers(4), x.shape()) || x.size() == 0)
    return {};
  return in_groups(x, inner[1], c[2], c[3], epsilon(c.with(*c.part("InstanceNormalization"))));
}

Results lp_norm(const Context& c) {
  const Tensor x = widened(c[0]);
  const int64_t axis = c.integer("axis", -1);
  const int64_t p = c.integer("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2");
  const Tensor norms = p == 1 ? abs(x).sum(axis, true) : sqrt(square(x).sum(axis, true));
  return converted(where(norms == 0, 0, x / norms), c[0].dtype());
}

Results mean_variance_norm(const Context& c) {
  const Tensor x = widened(c[0]);
  const Dims listed = c.has_attribute("axes") ? Dims(c.integers("axes")) : Dims{0, 2, 3};
  const Axes axes = listed.empty() ? Axes::all() : Axes(listed);
  return converted((x - x.mean(axes, true)) / (std_(x, {axes, 0, true}) + c.real("epsilon", 1e-9)),
                   c[0].dtype());
}

Results local_response_norm(const Context& c) {
  const Tensor x = widened(c.ranked(0, 2));
  const int64_t size = bounded("size", c.integer("size"), 1);
  const Tensor means =
      sliding_window_view(padded(square(x), 1, (size - 1) / 2, size / 2), {size}, 1).mean(-1);
  return converted(x / pow(c.real("bias", 1) + c.real("alpha", 1e-4) * means, c.real("beta", 0.75)),
                   c[0].dtype());
}

Tensor negative_log_likelihood(const Context& c, const Tensor& log_probabilities) {
  const Tensor labels = converted(c[1], int64);
  const Tensor counts = c.has_attribute("ignore_index") ? labels != c.integer("ignore_index")
                                                        : ones_like(labels, {bool_});
  const Tensor classes = where(counts, labels, 0);
  const Tensor chosen =
      widened(squeeze(take_along_axis(log_probabilities, expand_dims(classes, 1), 1), 1));
  const Tensor weights =
      c.has(2) ? where(counts, widened(take(c[2], classes)), 0) : converted(counts, chosen.dtype());
  const Tensor losses = where(counts, -chosen * weights, 0);
  const int reduction = c.choice("reduction", {"mean", "sum", "none"});
  return converted(reduction == 2   ? losses
                   : reduction == 1 ? losses.sum()
                                    : losses.sum() / weights.sum(),
                   c[0].dtype());
}

Results cross_entropy(const Context& c) {
  if (c.wants(1)) {
    const Tensor log_probabilities = nn::log_softmax(c.ranked(0, 2), 1);
    return Tensors{negative_log_likelihood(c, log_probabilities), log_probabilities};
  }
  return nn::cross_entropy(
      c.ranked(0, 2), c[1],
      {c.optional(2), c.integer("ignore_index", INT32_MIN), c.text("reduction", "mean")});
}

using C = const Context&;
constexpr Operator kRows[] = {
    {"BatchNormalization", batch_norm},
    {"GroupNormalization",
     [](C c) -> Results {
       return in_groups(c[0], c.integer("num_groups"), c[1], c[2], epsilon(c));
     }},
    {"InstanceNormalization",
     [](C c) -> Results { return in_groups(c[0], extent(c[0], 1), c[1], c[2], epsilon(c)); }},
    {"LayerNormalization", layer_norm},
    {"LpNormalization", lp_norm},
    {"LRN", local_response_norm},
    {"MeanVarianceNormalization", mean_variance_norm},
    {"NegativeLogLikelihoodLoss",
     [](C c) -> Results { return negative_log_likelihood(c, c.ranked(0, 2)); }},
    {"RMSNormalization", rms_norm},
    {"SoftmaxCrossEntropyLoss", cross_entropy},
};

}  // namespace

Rows norm_operators() { return kRows; }

const Operator kFusedLayerNorm{"LayerNormalization", spelled_out_norm<true>};
const Operator kFusedRmsNorm{"RMSNormalization", spelled_out_norm<false>};
const Operator kFusedGroupNorm{"GroupNormalization", spelled_out_group_norm};

}  // namespace numweft::onnx
