// The derivatives of gather and scatter.

#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/index/index_operation.h"
#include "ops/index/runs.h"
#include "ops/rule_helpers.h"
#include "primitives/index.h"

namespace numweft {
namespace {

constexpr std::string_view kName = "index_backward";

Tensor positions_in(const Dims& shape, Device device) {
  return arange(element_count(shape), {int64, device}).reshape(shape);
}

bool may_repeat(const Tensor& x, const Selection& selection) {
  for (int d = 0; d < selection.shape.size() && !selection.is_distinct; ++d) {
    const auto axis = static_cast<int>(selection.walked[d]);
    if (selection.shape[d] != (axis < 0 ? 1 : x.shape()[axis])) return true;
  }
  return false;
}

Flags reads_indices(const Call& call, const Flags& /*wanted*/) {
  Flags flags(call.inputs.size(), true);
  std::fill(flags.begin(), flags.end() - call.attributes.as<Selection>().axes.size(), false);
  return flags;
}

OptionalTensors gather_forward(const Call& call, std::span<const Tensor> /*results*/,
                               const OptionalTensors& tangents) {
  return {gather(call.name(), *tangents[0], selection_of(call))};
}

OptionalTensors gather_reverse(const Call& call, std::span<const Tensor> /*results*/,
                               const OptionalTensors& cotangents, const Flags& /*wanted*/) {
  return {added_at(call.inputs[0], selection_of(call), *cotangents[0])};
}

OptionalTensors scatter_forward(const Call& call, std::span<const Tensor> /*results*/,
                                const OptionalTensors& tangents) {
  const auto tangent = [&](int i) {
    return tangents[i] ? *tangents[i] : zeros_like(call.inputs[i]);
  };
  Selection selection = selection_of(call);
  selection.defers_check = true;
  return {scattered(call.name(), tangent(0), selection, tangent(1))};
}

/// The cotangent of a scatter's values, given that of its result. A value that was skipped, or
/// overwritten by a later one, gets zero.
Tensor landed_part(const Tensor& g, Selection selection) {
  if (g.size() == 0) return zeros(selection.shape, {g.dtype(), g.device()});
  if (selection.bounds == Bounds::kTrusted && selection.indices.size() == 1) {
    const Tensor landed = selection.indices[0] != IndexTask::kSkip;
    selection.indices[0] = where(landed, selection.indices[0], 0);
    selection.is_distinct = false;
    return where(landed, gather(kName, g, selection), 0);
  }
  if (selection.bounds == Bounds::kTrusted || !may_repeat(g, selection))
    return gather(kName, g, selection);
  const Tensor numbers = positions_in(selection.shape, g.device());
  const Tensor winners = scattered(kName, zeros_like(g, {int64}), selection, numbers);
  return where(gather(kName, winners, selection) == numbers, gather(kName, g, selection), 0);
}

OptionalTensors scatter_reverse(const Call& call, std::span<const Tensor> /*results*/,
                                const OptionalTensors& cotangents, const Flags& wanted) {
  const Tensor& g = *cotangents[0];
  Selection selection = selection_of(call);
  selection.defers_check = true;
  if (std::exchange(selection.adds, false)) {
    if (!wanted[1]) return {g};
    return {g, summed_like(gather(kName, converted(g, call.inputs[1].dtype()), selection),
                           call.inputs[1])};
  }
  OptionalTensors found(2);
  if (wanted[0]) found[0] = scattered(kName, g, selection, zeros({}, {g.dtype(), g.device()}));
  if (wanted[1]) found[1] = summed_like(landed_part(g, selection), call.inputs[1]);
  return found;
}

}  // namespace

Tensor added_at(const Tensor& x, Selection selection, const Tensor& values) {
  if (values.size() == 0) return zeros_like(x);
  if (!may_repeat(x, selection)) {
    selection.is_distinct = selection.defers_check = true;
    const Tensor result = zeros_like(x);
    scatter(kName, result, selection, values);
    return result;
  }
  const Tensor terms = widened(values);
  const Tensor nothing = broadcast_to(zeros({}, same_kind(x)), x.shape());
  if (const std::optional<Tensor> totals = scatter_added(kName, nothing, selection, terms))
    return *totals;
  const Runs runs(kName, x, selection);
  const Tensor table = zeros(runs.table_shape(), same_kind(x));
  runs.write(table, runs.totals(Fold::kSum, terms));
  return runs.array_of(table);
}

const Derivatives kGatherDerivatives{
    .forward = gather_forward, .reverse = gather_reverse, .reads = reads_indices};
const Derivatives kScatterDerivatives{
    .forward = scatter_forward, .reverse = scatter_reverse, .reads = reads_indices};

}  // namespace numweft
