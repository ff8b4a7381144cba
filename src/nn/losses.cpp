// The losses that compare each element with its target.

#include "numweft/training/losses.h"

#include "base/errors.h"
#include "core/shapes.h"
#include "numweft/reductions.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

using ir::Value;

Value softplus(Value x) {
  const ElementPartials slope = [](Value z) { return formulas::sigmoid(z); };
  return slope.attach(ir::maximum(x, 0) + ir::log1p(ir::exp(-ir::abs(x))), {x});
}

/// A share of 0 gives 0, even of an infinite loss.
Value share_of(Value share, Value loss) {
  return share * ir::select((share == 0) & ir::isinf(loss), 0, loss);
}

constexpr Elementwise kMse =
    unlisted("mse_loss", [](Value x, Value target) { return (x - target) * (x - target); });
constexpr Elementwise kL1 =
    unlisted("l1_loss", [](Value x, Value target) { return ir::abs(x - target); });
constexpr Elementwise kHuber = unlisted(
    "huber_loss",
    [](Value x, Value target, Value delta) {
      const Value error = ir::abs(x - target);
      return ir::select(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta));
    },
    [](Value x, Value target, Value delta) {
      const Value slope = ir::minimum(ir::maximum(x - target, -delta), delta);
      return ir::Values{slope, -slope, {}};
    });
constexpr Elementwise kKlDiv = unlisted("kl_div", [](Value x, Value target) {
  return share_of(target, ir::log(ir::select(target == 0, 1, target)) - x);
});
constexpr Elementwise kKlDivOfLogs =
    unlisted("kl_div", [](Value x, Value target) { return share_of(ir::exp(target), target - x); });
constexpr Elementwise kBinaryCrossEntropy =
    unlisted("binary_cross_entropy_with_logits", [](Value x, Value target, Value pos_weight) {
      return share_of(pos_weight * target, softplus(-x)) + share_of(1 - target, softplus(x));
    });

void check_fits(std::string_view name, std::string_view role, const Tensor& x,
                const Tensor& input) {
  if (!broadcasts_to(x.shape(), input.shape()))
    fail<ValueError>("{}: a {} of shape {} does not fit an input of shape {}", name, role,
                     x.shape(), input.shape());
}

/// The loss of each element, and the dtype of the result. Narrow floats are rounded only once they
/// have been summed.
struct Losses {
  std::string_view name;
  Tensor each;
  DType dtype;

  Losses(const Elementwise& record, const Tensor& input, const Tensor& target,
         std::optional<Operand> setting = {})
      : name(record.name),
        dtype(real_float_for(name, promote(name, input.dtype(), target.dtype()))) {
    check_fits(name, "target", target, input);
    const Tensor wide = converted(input, compute_dtype(dtype));
    std::vector<Operand> operands{wide, target};
    if (setting) operands.push_back(*setting);
    each = apply_elementwise(record, operands);
  }

  Tensor reduced(const std::string& reduction) const {
    const int choice = choice_of(name, "reduction", reduction, {"mean", "sum", "none"});
    return converted(choice == 0 ? mean(each) : choice == 1 ? sum(each) : each, dtype);
  }
};

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return Losses(kMse, input, target).reduced(options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return Losses(kL1, input, target).reduced(options.reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  if (!(options.delta > 0))
    fail<ValueError>("huber_loss: delta is {}, but must be above 0", options.delta);
  return Losses(kHuber, input, target, options.delta).reduced(options.reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options) {
  choice_of("kl_div", "reduction", options.reduction, {"mean", "batchmean", "sum", "none"});
  const Losses losses(options.log_target ? kKlDivOfLogs : kKlDiv, input, target);
  if (options.reduction != "batchmean") return losses.reduced(options.reduction);
  return converted(sum(losses.each) / (input.ndim() > 0 ? input.shape()[0] : 1), losses.dtype);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  const std::string_view name = kBinaryCrossEntropy.name;
  if (options.weight) check_fits(name, "weight", *options.weight, input);
  if (options.pos_weight) check_fits(name, "pos_weight", *options.pos_weight, input);
  Losses losses(kBinaryCrossEntropy, input, target,
                options.pos_weight ? Operand(*options.pos_weight) : Operand(1));
  if (options.weight) losses.each = losses.each * *options.weight;
  return losses.reduced(options.reduction);
}

}  // namespace numweft::nn
