// Clipping gradients by their joint norm.

#include <cmath>

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "numweft/autograd.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"
#include "optim/update_rule.h"

namespace numweft::optim {
namespace {

using ir::Values;

/// One pass over `x`, whatever its dtype.
Tensor sum_of_squares(std::string_view name, const Tensor& x) {
  static MemoTable<ir::Reduction> reductions;
  const DType work = compute_dtype(x.dtype());
  const ir::Reduction& reduction = reductions.get(MemoKey(x.dtype()), [&] {
    return sum_reduction(ir::make_formula("sum_of_squares", {x.dtype()},
                                          [&](const Values& given) {
                                            const ir::Value wide = ir::cast(given[0], work);
                                            return Values{wide * wide};
                                          }),
                         std::vector{work});
  });
  return apply_reduce(name, {&x, 1}, {&reduction, (1U << x.ndim()) - 1, false});
}

Tensor joint_norm(std::string_view name, const Tensors& gradients, double max_norm, double order) {
  if (!(max_norm >= 0))
    fail<ValueError>("{}: max_norm is {}, but must be 0 or more", name, max_norm);
  if (!(order > 0)) fail<ValueError>("{}: norm_type is {}, but must be above 0", name, order);
  Tensors parts;
  for (const Tensor& x : gradients) {
    if (!is_real_float(x.dtype()))
      fail<TypeError>("{}: a gradient is {}, but must be a real float", name, x.dtype());
    require_device(name, gradients[0].device(), x.device());
    if (x.size() == 0) continue;
    parts.push_back(order == 2          ? sum_of_squares(name, x)
                    : std::isinf(order) ? widened(max(abs(x)))
                                        : sum(pow(abs(widened(x)), order)));
  }
  if (parts.empty())
    return gradients.empty() ? zeros({}) : zeros({}, {.device = gradients[0].device()});
  const Tensor all = stack(parts);
  return order == 2 ? sqrt(sum(all)) : std::isinf(order) ? max(all) : pow(sum(all), 1 / order);
}

/// PyTorch's factor, whose small term keeps a norm of 0 from being divided by.
Tensor clipping_factor(const Tensor& norm, double max_norm) {
  return minimum(max_norm / (norm + 1e-6), 1);
}

/// Multiplies a gradient by a factor that may be wider, and keeps its dtype.
const ir::Formula& scaling(DType gradient, DType factor) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(gradient, factor), [&] {
    return ir::make_formula("clip", {gradient, factor}, [&](const Values& x) {
      const DType work = compute_dtype(gradient);
      return Values{ir::cast(ir::cast(x[0], work) * ir::cast(x[1], work), gradient)};
    });
  });
}

Tensor scaled(std::string_view name, const Tensor& x, const Tensor& factor,
              const Tensor* out = nullptr) {
  return apply_map(name,
                   {&scaling(x.dtype(), factor.dtype()), x.shape(),
                    MapArguments::filled(2, MapArgument::tensor())},
                   {{x, factor}}, out);
}

}  // namespace

Tensor clip_grad_norm(const Tensors& parameters, double max_norm, double norm_type) {
  constexpr std::string_view kName = "clip_grad_norm";
  if (std::ranges::none_of(parameters, detail::is_parameter))
    fail<ValueError>(
        "{}: none of the arrays has requires_grad; clip_by_global_norm takes gradients themselves",
        kName);
  const NoGrad paused;
  Tensors gradients;
  std::set<const Storage*> seen;
  std::set<const TensorData*> done;
  for (const Tensor& x : parameters) {
    std::optional<Tensor> gradient = detail::is_parameter(x) ? x.grad() : std::nullopt;
    if (!gradient || !done.insert(&x.internal()).second) continue;
    const auto overlaps = [&](const Tensor& other) { return may_overlap(*gradient, other); };
    const bool is_shared = !seen.insert(gradient->internal().storage.get()).second &&
                           std::ranges::any_of(gradients, overlaps);
    if (is_shared || !gradient->is_writable()) {
      gradient = gradient->copy();
      x.set_grad(gradient);
    }
    gradients.push_back(*gradient);
  }
  const Tensor norm = joint_norm(kName, gradients, max_norm, norm_type);
  if (gradients.empty()) return norm.to_device(parameters[0].device());
  const Tensor factor = clipping_factor(norm, max_norm);
  for_independent_items(backend_of(norm), gradients.size(),
                        [&](int64_t i) { scaled(kName, gradients[i], factor, &gradients[i]); });
  return norm;
}

ClipResult clip_by_global_norm(const Tensors& gradients, double max_norm, double norm_type) {
  constexpr std::string_view kName = "clip_by_global_norm";
  ClipResult result{{}, joint_norm(kName, gradients, max_norm, norm_type)};
  const Tensor factor = clipping_factor(result.norm, max_norm);
  for (const Tensor& x : gradients) result.gradients.push_back(scaled(kName, x, factor));
  return result;
}

}  // namespace numweft::optim
