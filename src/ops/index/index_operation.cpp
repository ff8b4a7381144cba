#include "ops/index/index_operation.h"

#include <numeric>
#include <utility>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/backend.h"
#include "core/index_check.h"
#include "ir/arithmetic.h"
#include "ir/formula.h"
#include "numweft/creation.h"
#include "ops/copies.h"
#include "ops/rule_helpers.h"
#include "primitives/index.h"
#include "primitives/map.h"
#include "primitives/reduce.h"

namespace numweft {
namespace {

using ir::Value;
using ir::Values;

/// The index arrays are the last inputs of a call, so its selection holds none.
std::span<const Tensor> indices_of(const Call& call) {
  return call.inputs.last(call.attributes.as<Selection>().axes.size());
}

Value widen(Value index) {
  return ir::cast(index.type() == uint64 ? ir::minimum(index, INT64_MAX) : index, int64);
}

Value is_in_range(Value index, Value size, Bounds bounds) {
  return (index < size) & (bounds == Bounds::kWrapping ? index >= -size : index >= 0);
}

const ir::Reduction& bad_index_reduction(DType dtype, Bounds bounds) {
  static MemoTable<ir::Reduction> reductions;
  return reductions.get(MemoKey(dtype, bounds), [&] {
    const auto start = [](const Values& x) { return Values(2, widen(x[0])); };
    const auto combine = [](const Values& x) {
      return Values{ir::minimum(x[0], x[2]), ir::maximum(x[1], x[3])};
    };
    // The inputs are the least index, the greatest index and the axis's size. The output is a bad
    // index, or 0 if all are in range.
    const auto finish = [&](const Values& x) {
      const Value lower =
          ir::select(is_in_range(x[0], x[2], bounds), 0, ir::maximum(x[0], -INT64_MAX));
      return Values{ir::select(x[1] >= x[2], x[1], lower)};
    };
    return ir::Reduction{ir::make_formula("check_indices", {dtype}, start),
                         ir::make_formula("combine", {int64, int64, int64, int64}, combine),
                         {INT64_MAX, 0},
                         ir::make_formula("finish", {int64, int64, int64}, finish)};
  });
}

std::shared_ptr<IndexCheck> start_check(const Call& call, const Tensor& indices, int64_t size,
                                        Bounds bounds) {
  Backend& backend = backend_of(indices);
  const Dims& shape = indices.shape();
  Tensor bad_index = allocate_bad_index(call.name(), backend);
  ReduceTask task{&bad_index_reduction(indices.dtype(), bounds),
                  shape,
                  0,
                  {Access::of(indices, shape), Access::of(bad_index, shape)},
                  ElementBits::of(size)};
  run_reduce(backend, task);
  return std::make_shared<IndexCheck>(call.name(), std::move(bad_index), size);
}

/// The formula that adds one index array's term to the offsets. Its inputs are the offset so far,
/// an index, and the size and stride of its axis. A bad index is skipped by a scatter, and counts
/// as 0 in a gather.
const ir::Formula& offset_formula(DType dtype, Bounds bounds, bool scatters) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(dtype, bounds, scatters), [&] {
    return ir::make_formula("offsets", {int64, dtype, int64, int64}, [&](const Values& x) {
      const Value index = widen(x[1]);
      const bool is_trusted = bounds == Bounds::kTrusted;
      const Value is_good =
          is_trusted ? index != IndexTask::kSkip : is_in_range(index, x[2], bounds);
      const Value offset =
          x[0] + (is_trusted ? index : ir::select(index < 0, index + x[2], index)) * x[3];
      return Values{scatters
                        ? ir::select(is_good & (x[0] != IndexTask::kSkip), offset, IndexTask::kSkip)
                        : ir::select(is_good, offset, x[0])};
    });
  });
}

/// What the index arrays of a call broadcast to.
Dims shape_of_indices(const Call& call) {
  Dims shape;
  for (const Tensor& indices : indices_of(call)) broadcast_into(shape, indices.shape());
  return shape;
}

void write_offsets(const Call& call, const Tensor& indexed, const Tensor& offsets, bool scatters) {
  const auto& selection = call.attributes.as<Selection>();
  const Dims& shape = offsets.shape();
  const auto scalar = [&](int64_t value) {
    return Access::of(ElementBits::of(value), int64, shape);
  };
  for (int i = 0; i < selection.axes.size(); ++i) {
    const Tensor& indices = indices_of(call)[i];
    const int axis = static_cast<int>(selection.axes[i]);
    MapTask step{&offset_formula(indices.dtype(), selection.bounds, scatters),
                 shape,
                 {i == 0 ? scalar(0) : Access::of(offsets, shape), Access::of(indices, shape),
                  scalar(indexed.shape()[axis]), scalar(indexed.strides()[axis]),
                  Access::of(offsets, shape)}};
    run_map(backend_of(indexed), step);
  }
}

/// The IndexTask of a gather or a scatter, with the tensor of offsets that it refers to.
struct Moves {
  Tensor offsets;
  IndexTask task;

  Moves(const Call& call, const Tensor& indexed, const Tensor& dense, bool scatters) {
    const auto& selection = call.attributes.as<Selection>();
    const Dims shape = shape_of_indices(call);
    const Extent extent = extent_of(indexed.shape(), indexed.strides());
    task = {
        selection.shape,
        {},
        0,
        extent.highest - extent.lowest + 1,
        selection.bounds != Bounds::kTrusted && !selection.is_distinct && element_count(shape) > 1};

    for (const int64_t axis : selection.axes)
      task.offset_unit = std::gcd(task.offset_unit, indexed.strides()[static_cast<int>(axis)]);
    if (selection.axes.size() == 1 && selection.bounds == Bounds::kTrusted &&
        indexed.strides()[static_cast<int>(selection.axes[0])] == 1 &&
        call.inputs.back().dtype() == int64) {
      offsets = call.inputs.back();
    } else {
      offsets = allocate_tensor(call.name(), shape, int64, backend_of(indexed));
      write_offsets(call, indexed, offsets, scatters);
    }

    const Access whole = Access::of(indexed, indexed.shape());
    task.operands = {whole, Access::of(offsets, task.shape), Access::of(dense, task.shape)};
    task.operands[IndexTask::kIndexed].strides = {};
    for (const int64_t axis : selection.walked) {
      task.operands[IndexTask::kIndexed].strides.push_back(
          axis < 0 ? 0 : whole.strides[static_cast<int>(axis)]);
    }
  }
};

void check_selection(const Call& call) {
  const auto& selection = call.attributes.as<Selection>();
  bool selects = true;
  for (const Tensor& indices : indices_of(call)) {
    if (!is_integer(indices.dtype()))
      fail<IndexError>("{}: indices are integers, not {}", call.name(), indices.dtype());
    selects = selects && indices.size() > 0;
  }
  for (const int64_t axis : selection.axes) {
    if (selects && selection.bounds != Bounds::kTrusted &&
        call.inputs[0].shape()[static_cast<int>(axis)] == 0) {
      fail<IndexError>("{}: any index is out of range for an axis of size 0", call.name());
    }
  }
}

IndexChecks start_checks(const Call& call) {
  const auto& selection = call.attributes.as<Selection>();
  IndexChecks checks;
  for (int i = 0; i < selection.axes.size() && selection.bounds != Bounds::kTrusted; ++i) {
    checks.push_back(start_check(call, indices_of(call)[i],
                                 call.inputs[0].shape()[static_cast<int>(selection.axes[i])],
                                 selection.bounds));
  }
  return checks;
}

void gather_shape_rule(const Call& call, ResultSpecs& results) {
  check_selection(call);
  results.push_back({call.attributes.as<Selection>().shape, call.inputs[0].dtype()});
}

void evaluate_gather(const Call& call, std::span<const Tensor> results) {
  for (const std::shared_ptr<IndexCheck>& check : start_checks(call))
    defer_check(results[0], check);
  Moves moves(call, call.inputs[0], results[0], false);
  run_gather(backend_of(results[0]), moves.task);
}

void evaluate_offsets(const Call& call, std::span<const Tensor> results) {
  for (const std::shared_ptr<IndexCheck>& check : start_checks(call))
    defer_check(results[0], check);
  write_offsets(call, call.inputs[0], results[0], false);
}

void scatter_shape_rule(const Call& call, ResultSpecs& results) {
  check_selection(call);
  results.push_back({call.inputs[0].shape(), call.inputs[0].dtype()});
}

void evaluate_scatter(const Call& call, std::span<const Tensor> results) {
  const Tensor& result = results[0];
  if (!same_elements(result, call.inputs[0])) run_copy(call.inputs[0], result);
  if (element_count(call.attributes.as<Selection>().shape) == 0) return;
  // Unless the check is deferred, wait for it before writing, so that a bad index leaves the array
  // unchanged.
  for (const std::shared_ptr<IndexCheck>& check : start_checks(call)) {
    call.attributes.as<Selection>().defers_check ? defer_check(result, check)
                                                 : wait_for_check(check);
  }
  Moves moves(call, result, call.inputs[1], true);
  // If all writes store the same value, their order does not matter.
  if (call.inputs[1].size() == 1) moves.task.may_repeat = false;
  moves.task.adds = call.attributes.as<Selection>().adds;
  run_scatter(backend_of(result), moves.task);
}

/// The call's selection with a leading batch dimension. With `walks_batch`, the indexed array has a
/// batch axis too, and the new dimension runs along it.
Selection batched_selection(const Call& call, const Flags& batched, int64_t size,
                            bool walks_batch) {
  Selection selection = selection_of(call);
  selection.indices =
      aligned_batches(selection.indices, {batched.end() - selection.axes.size(), batched.end()},
                      selection.shape.size());
  for (int64_t& axis : selection.axes) axis += walks_batch ? 1 : 0;
  for (int64_t& axis : selection.walked) axis += walks_batch && axis >= 0 ? 1 : 0;
  selection.shape.insert(0, size);
  selection.walked.insert(0, walks_batch ? 0 : -1);
  selection.is_distinct = selection.is_distinct && walks_batch;
  return selection;
}

Tensors batch_gather(const Call& call, const Flags& batched, int64_t size) {
  return {gather(call.name(), call.inputs[0], batched_selection(call, batched, size, batched[0]))};
}

Tensors batch_scatter(const Call& call, const Flags& batched, int64_t size) {
  const Selection selection = batched_selection(call, batched, size, true);
  return {scattered(
      call.name(), as_batch(call.inputs[0], batched[0], size), selection,
      aligned_batches(call.inputs.subspan(1, 1), {batched[1]}, selection.shape.size() - 1)[0])};
}

/// A profile counts only the selected elements of the indexed array, and not all of it.
void count_selected(const Call& call, std::span<const Tensor> /*results*/, Work& work) {
  const auto count = static_cast<double>(element_count(call.attributes.as<Selection>().shape));
  work.bytes = 2 * count * itemsize(call.inputs[0].dtype());
  for (const Tensor& indices : indices_of(call))
    work.bytes += static_cast<double>(indices.nbytes());
}

constexpr Operation kScatter{.name = "scatter",
                             .shape_rule = scatter_shape_rule,
                             .evaluate = evaluate_scatter,
                             .updates = true,
                             .derivatives = &kScatterDerivatives,
                             .batching_rule = batch_scatter,
                             .work = count_selected};

Tensor apply_indexed(const Operation& operation, std::string_view name, Tensors inputs,
                     Selection selection, const Tensor* out) {
  for (const Tensor& indices : std::exchange(selection.indices, {})) inputs.push_back(indices);
  return apply({operation, inputs, Attributes(selection), name}, out);
}

}  // namespace

const Operation kGather{.name = "gather",
                        .shape_rule = gather_shape_rule,
                        .evaluate = evaluate_gather,
                        .derivatives = &kGatherDerivatives,
                        .batching_rule = batch_gather,
                        .work = count_selected};
const Operation kGatherOffsets{
    .name = "offsets",
    .shape_rule = [](const Call& call,
                     ResultSpecs& results) { results.push_back({shape_of_indices(call), int64}); },
    .evaluate = evaluate_offsets,
    .work = [](const Call& /*call*/, std::span<const Tensor> results,
               Work& work) { work.bytes = 2.0 * static_cast<double>(results[0].nbytes()); }};

Selection Selection::taking(const Tensor& x, const Tensor& indices, int axis, Bounds bounds) {
  Selection selection{.axes = {axis}, .bounds = bounds};
  Dims aligned = indices.shape();
  for (int d = 0; d < axis; ++d) selection.add_dimension(x.shape()[d], d);
  for (const int64_t size : indices.shape()) selection.add_dimension(size, -1);
  for (int d = axis + 1; d < x.ndim(); ++d) {
    selection.add_dimension(x.shape()[d], d);
    aligned.push_back(1);
  }
  selection.indices = {indices.reshape(aligned)};
  return selection;
}

Selection Selection::along(std::string_view name, const Tensor& x, const Tensor& indices,
                           int64_t axis, Bounds bounds) {
  const int indexed = normalize_axis(name, axis, x.ndim());
  Selection selection{
      .shape = x.shape(), .axes = {indexed}, .indices = {indices}, .bounds = bounds};
  selection.shape[indexed] = 1;
  if (indices.ndim() != x.ndim() || !broadcast_into(selection.shape, indices.shape())) {
    fail<ValueError>("{}: indices of shape {} do not fit shape {} along axis {}", name,
                     indices.shape(), x.shape(), axis);
  }
  for (int d = 0; d < x.ndim(); ++d) selection.walked.push_back(d == indexed ? -1 : d);
  return selection;
}

Tensor gather(std::string_view name, const Tensor& x, const Selection& selection) {
  return apply_indexed(kGather, name, {x}, selection, nullptr);
}

void scatter(std::string_view name, const Tensor& x, const Selection& selection,
             const Operand& values) {
  apply_indexed(kScatter, name, {x, as_values_for(name, x, values, selection.shape)}, selection,
                &x);
}

Tensor scattered(std::string_view name, const Tensor& x, const Selection& selection,
                 const Tensor& values) {
  return apply_indexed(kScatter, name, {x, values}, selection, nullptr);
}

std::optional<Tensor> added_in_order(std::string_view name, const Tensor& x, Selection selection,
                                     const Tensor& values) {
  // Totals are kept in 64 bits to limit rounding error, which means converting all of `x` there and
  // back. That does not pay if `x` has many more elements than there are values.
  constexpr int64_t kMostPlacesForAValue = 4;
  const DType dtype = values.dtype();
  if (!capabilities_of(x).scatter_adds ||
      (dtype != float32 && dtype != float64 && dtype != int64) ||
      x.size() / kMostPlacesForAValue > element_count(selection.shape))
    return std::nullopt;
  selection.adds = selection.defers_check = true;
  const Tensor totals = converted(x, dtype == int64 ? int64 : float64);
  return converted(scattered(name, totals, selection, values), x.dtype());
}

Selection selection_of(const Call& call) {
  Selection selection = call.attributes.as<Selection>();
  selection.indices.assign(indices_of(call).begin(), indices_of(call).end());
  return selection;
}

Tensor checked_below(std::string_view name, const Tensor& integers, int64_t limit) {
  const Tensor allowed = arange(limit, {int64, integers.device()});
  return gather(name, allowed, Selection::taking(allowed, integers, 0, Bounds::kFromZero));
}

Tensor gather_vector(const Tensor& x, const Tensor& indices) {
  return gather("take", x, Selection::taking(x, indices, 0, Bounds::kTrusted));
}

void scatter_vector(const Tensor& x, const Tensor& indices, const Operand& values) {
  scatter("scatter", x, Selection::taking(x, indices, 0, Bounds::kTrusted), values);
}

}  // namespace numweft
