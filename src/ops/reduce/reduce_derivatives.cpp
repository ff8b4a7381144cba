// The derivatives of reductions.

#include "ir/formula.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

std::optional<Tensors> composition(const Call& call) {
  const auto& reduce = call.attributes.as<ReduceAttributes>();
  if (reduce.fold || reduce.takes_position) return std::nullopt;
  const ir::Reduction& reduction = *reduce.reduction;
  Tensors totals = apply_formula(
      call.name(),
      {&reduction.start, call.inputs[0].shape(), reduce.arguments_for(call.inputs.size())},
      call.inputs);
  for (Tensor& total : totals) total = total.sum(axes_in(reduce.axes), reduce.keepdims);
  MapArguments arguments =
      MapArguments::filled(static_cast<int>(totals.size()), MapArgument::tensor());
  arguments.push_back(MapArgument::value(reduce.parameter));
  return apply_formula(call.name(), {&reduction.finish, totals[0].shape(), arguments}, totals);
}

/// The exclusive cumulative product along the last axis.
Tensor products_before(const Tensor& x) {
  const Tensor products = cumulative_prod(x, {.axis = -1, .include_initial = true});
  return view_range(products, x.ndim() - 1, 0, x.shape().back());
}

/// For each element, the product of the others. It divides by nothing, so zeros do no harm.
Tensor products_of_others(const Tensor& x, uint32_t axes) {
  const Dims order = axes_last(x.ndim(), axes);
  const Tensor moved = permute_dims(x, order);
  Dims shape = moved.shape().slice(0, x.ndim() - std::popcount(axes));
  shape.push_back(reduced_count(x.shape(), axes));
  const Tensor rows = moved.reshape(shape);
  const Tensor others = products_before(rows) * flip(products_before(flip(rows, -1)), -1);
  return permute_dims(others.reshape(moved.shape()), inverse_of(order));
}

/// A call of a plain reduction: one that has `ReduceAttributes::fold` set.
struct Plain {
  const ReduceAttributes& reduce;
  const Tensor& x;
  const Tensor& result;
  Dims kept_shape = collapsed(x.shape(), reduce.axes);

  Plain(const Call& call, std::span<const Tensor> results)
      : reduce(call.attributes.as<ReduceAttributes>()), x(call.inputs[0]), result(results[0]) {}

  /// `t` times the derivative of the result with respect to each element. It is for a product, a
  /// maximum or a minimum.
  Tensor weighted(const Tensor& t, bool backwards) const {
    if (reduce.fold == Fold::kProduct) {
      const Tensor others =
          products_of_others(converted(x, compute_dtype(result.dtype())), reduce.axes);
      return converted(t, others.dtype()) * (backwards ? conjugated(others) : others);
    }
    // Elements that tie for the extremum share the derivative equally.
    const Tensor is_equal = x == result.reshape(kept_shape);
    const Tensor is_chosen = reduce.skips_nan ? is_equal : is_equal | isnan(x);
    const Tensor wide = widened(t);
    const Tensor ties = sum(is_chosen, {axes_in(reduce.axes), wide.dtype(), true});
    return where(is_chosen, wide / (reduce.skips_nan ? maximum(ties, 1) : ties), 0);
  }
};

OptionalTensors forward(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& tangents) {
  const Plain plain(call, results);
  const Tensor& t = *tangents[0];
  if (plain.reduce.fold == Fold::kSum) return {apply(call.with_inputs({&t, 1}))};
  return {converted(plain.weighted(t, false).sum(axes_in(plain.reduce.axes), plain.reduce.keepdims),
                    results[0].dtype())};
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& cotangents, const Flags& /*wanted*/) {
  const Plain plain(call, results);
  Tensor g = cotangents[0]->reshape(plain.kept_shape);
  if (plain.reduce.averages) g = widened(g) / reduced_count(plain.x.shape(), plain.reduce.axes);
  if (plain.reduce.fold != Fold::kSum) g = plain.weighted(g, true);
  return {broadcast_to(converted(g, plain.x.dtype()), plain.x.shape())};
}

Flags reads(const Call& call, const Flags& /*wanted*/) {
  const Fold fold = *call.attributes.as<ReduceAttributes>().fold;
  return {fold != Fold::kSum, fold != Fold::kSum && fold != Fold::kProduct};
}

}  // namespace

const Derivatives kReduceDerivatives{composition, forward, reverse, reads};

}  // namespace numweft
