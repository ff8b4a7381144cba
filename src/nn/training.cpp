// Dropout and the cross-entropy loss.

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "numweft/creation.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/nn.h"
#include "numweft/reductions.h"
#include "ops/elementwise/map_operation.h"
#include "ops/index/index_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

using ir::Value;
using ir::Values;

constexpr std::string_view kLoss = "cross_entropy";

/// The cross entropy of a row: minus the sum of its log-probabilities, each times its target
/// probability (its share). The inputs are the logit; the target probability, or else the label and
/// the class index; the class's weight, if `is_weighted`; and the two coefficients of label
/// smoothing, 1 - smoothing and smoothing / classes.
const ir::Formula& loss_formula(DType logits, DType target, bool is_weighted, bool smooths) {
  static MemoTable<ir::Formula> formulas;
  const DType work = compute_dtype(logits);
  const bool has_labels = is_integer(target);
  return formulas.get(MemoKey(logits, target, is_weighted, smooths), [&] {
    std::vector<DType> inputs{logits, target};
    if (has_labels) inputs.push_back(target);
    inputs.insert(inputs.end(), is_weighted ? 3 : 2, work);
    return ir::make_formula(kLoss, inputs, [&](const Values& x) {
      const Value logit = ir::cast(x[0], work);
      const Value shifted = logit - ir::held_constant(ir::row_max(logit));
      const Value normalizer = ir::log(ir::row_sum(ir::exp(shifted)));
      Value share = ir::cast(has_labels ? x[1] == x[2] : x[1], work);
      if (smooths) share = ir::fma(share, x[x.size() - 2], x.back());
      if (is_weighted) share = share * x[x.size() - 3];
      // A class that is masked with a logit of -infinity adds 0, and not NaN, if its share is 0.
      const Value surprise = normalizer - shifted;
      return Values{
          ir::row_sum(share * ir::select((share == 0) & ir::isinf(surprise), 0, surprise))};
    });
  });
}

// With labels and no smoothing, the formula also gives each row's maximum, and the logarithm of the
// sum of the exponentials below that. The gradient is then a map, which folds no row again.
enum LabelledResult : uint8_t { kRowLoss, kMaximum, kNormalizer };

/// The inputs are the logit, the label and the class index.
const ir::Formula& labelled_formula(DType logits, DType labels) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(logits, labels), [&] {
    return ir::make_formula(kLoss, {logits, labels, labels}, [&](const Values& x) {
      const Value logit = ir::cast(x[0], compute_dtype(logits));
      const Value maximum = ir::held_constant(ir::row_max(logit));
      const Value normalizer = ir::log(ir::row_sum(ir::exp(logit - maximum)));
      const Value chosen = ir::row_sum(ir::select(x[1] == x[2], logit, 0));
      return Values{normalizer + (maximum - chosen), maximum, normalizer};
    });
  });
}

OptionalTensors labelled_reverse(const Call& call, std::span<const Tensor> results,
                                 const OptionalTensors& cotangents, const Flags& /*wanted*/) {
  static MemoTable<ir::Formula> formulas;
  const auto& map = call.attributes.as<MapAttributes>();
  const Tensor& logits = call.inputs[0];
  const DType work = compute_dtype(logits.dtype());
  const ir::Formula& formula = formulas.get(MemoKey(map.formula), [&] {
    std::vector<DType> inputs = map.formula->inputs;
    inputs.insert(inputs.end(), 4, work);
    return ir::make_formula("cross_entropy_backward", inputs, [&](const Values& x) {
      const Value probability = ir::exp(ir::cast(x[0], work) - x[3] - x[4]);
      const Value slope = probability * x[6] - ir::select(x[1] == x[2], x[5], 0);
      return Values{ir::cast(slope, logits.dtype())};
    });
  });
  const Tensor of_loss =
      cotangents[kRowLoss] ? *cotangents[kRowLoss] : zeros_like(results[kMaximum]);
  const Tensor of_both = cotangents[kNormalizer] ? of_loss + *cotangents[kNormalizer] : of_loss;
  MapArguments arguments = map.arguments;
  for (int i = 0; i < 4; ++i) arguments.push_back(MapArgument::tensor());
  const Tensors operands{logits,  call.inputs[1], results[kMaximum], results[kNormalizer],
                         of_loss, of_both};
  return {summed_like(apply_map(formula.name, {&formula, map.shape, arguments}, operands), logits)};
}

constexpr Derivatives kLabelledDerivatives{
    .reverse = labelled_reverse, .reads = [](const Call& /*call*/, const Flags& /*wanted*/) {
      return Flags{true, true, false, true, true};
    }};

Tensor labelled_losses(const Tensor& logits, const Tensor& labels, int axis) {
  const MapAttributes map{
      .formula = &labelled_formula(logits.dtype(), labels.dtype()),
      .shape = logits.shape(),
      .arguments = {MapArgument::tensor(), MapArgument::tensor(), MapArgument::index(axis)},
      .row_axes = 1U << axis,
      .per_row_outputs = 0b111,
      .custom_reverse = &kLabelledDerivatives};
  return squeeze(apply_formula(kLoss, map, Tensors{logits, labels})[kRowLoss], axis);
}

Tensor row_losses(const Tensor& logits, const Tensor& target, const std::optional<Tensor>& weight,
                  int axis, double smoothing) {
  const DType work = compute_dtype(logits.dtype());
  Sources sources{{.tensor = logits}, {.tensor = target}};
  if (is_integer(target.dtype())) sources.push_back({MapArgument::index(axis)});
  if (weight) {
    Dims along = Dims::filled(logits.ndim() - axis, 1);
    along[0] = weight->size();
    sources.push_back({.tensor = weight->reshape(along)});
  }
  for (const double share : {1 - smoothing, smoothing / static_cast<double>(logits.shape()[axis])})
    sources.push_back({MapArgument::value(encode(kLoss, share, work))});
  const auto [arguments, tensors] = split_sources(sources);
  const ir::Formula& formula =
      loss_formula(logits.dtype(), target.dtype(), weight.has_value(), smoothing > 0);
  return squeeze(apply_formula(kLoss, {&formula, logits.shape(), arguments, nullptr, 1U << axis, 1},
                               tensors)[0],
                 axis);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options) {
  const std::string& reduction = options.reduction;
  choice_of("cross_entropy", "reduction", reduction, {"mean", "sum", "none"});
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1))
    fail<ValueError>("cross_entropy: label_smoothing is {}, but must be from 0 to 1",
                     options.label_smoothing);
  const int axis =
      normalize_axis(kLoss, options.axis.value_or(logits.ndim() == 1 ? 0 : 1), logits.ndim());
  const int64_t classes = logits.shape()[axis];
  const bool has_labels = is_integer(target.dtype());
  if (!has_labels && !is_real_float(target.dtype()))
    fail<TypeError>("cross_entropy: the target is {}, but must be integer labels or probabilities",
                    target.dtype());
  Dims expected = logits.shape();
  if (has_labels) expected.erase(axis);
  if (classes == 0)
    fail<ValueError>("cross_entropy: logits of shape {} have no classes", logits.shape());
  if (target.shape() != expected)
    fail<ValueError>(
        "cross_entropy: logits of shape {}, with the classes on axis {}, take {} of shape {}, not "
        "{}",
        logits.shape(), axis, has_labels ? "labels" : "probabilities", expected, target.shape());
  const DType dtype = real_float_for(kLoss, logits.dtype());
  const DType work = compute_dtype(dtype);
  std::optional<Tensor> weight = options.weight;
  if (weight && (weight->shape() != Dims{classes} || is_complex(weight->dtype())))
    fail<ValueError>("cross_entropy: a weight of {} and shape {} does not fit {} classes",
                     weight->dtype(), weight->shape(), classes);
  if (weight) weight = converted(*weight, work);

  if (!has_labels) {
    const Tensor losses =
        row_losses(converted(logits, dtype), target, weight, axis, options.label_smoothing);
    return converted(reduction == "none"  ? losses
                     : reduction == "sum" ? sum(losses)
                                          : mean(losses),
                     dtype);
  }
  const Tensor given = converted(target, int64);
  const Tensor counts = given != options.ignore_index;
  const Tensor labels = checked_below("cross_entropy: a label", where(counts, given, 0), classes);
  const Tensor narrow = expand_dims(converted(labels, classes <= INT32_MAX ? int32 : int64), axis);
  const Tensor values = converted(logits, dtype);
  const bool smooths = options.label_smoothing > 0;
  Tensor losses = smooths ? row_losses(values, narrow, weight, axis, options.label_smoothing)
                          : labelled_losses(values, narrow, axis);
  if (weight) weight = take(*weight, labels);
  // A class of weight 0 may be masked with a logit of -infinity.
  if (weight && !smooths) losses = where((*weight == 0) & isinf(losses), 0, losses) * *weight;
  losses = where(counts, losses, 0);
  if (reduction != "mean") return converted(reduction == "none" ? losses : sum(losses), dtype);
  return converted(sum(losses) / sum(weight ? where(counts, *weight, 0) : counts, {.dtype = work}),
                   dtype);
}

Tensor dropout(const Tensor& x, double p, std::optional<random::Generator> generator,
               const DropoutOptions& options) {
  if (!(p >= 0 && p <= 1)) fail<ValueError>("dropout: p is {}, but must be from 0 to 1", p);
  if (generator && generator->device() != x.device())
    fail<ValueError>("dropout: the generator is on {}, but x is on {}", generator->device(),
                     x.device());
  if (!options.training || p == 0) return x;
  if (!generator) generator = random::default_rng({}, x.device());
  return where(generator->random(x.shape(), {float32}) >= p, x * (p < 1 ? 1 / (1 - p) : 0), 0);
}

}  // namespace numweft::nn
