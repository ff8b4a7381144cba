#include "ops/index/index_operation.h"

#include <numeric>
#include <utility>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/backend.h"
#include "core/index_check.h"
#include "core/recording.h"
#include "ir/arithmetic.h"
#include "ir/formula.h"
#include "numweft/creation.h"
#include "ops/copies.h"
#include "ops/elementwise/map_operation.h"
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

/// Whether kernels check the call's indices as they read them. Otherwise a reduction does so first.
bool checks_in_kernel(const Call& call) {
  return capabilities_of(call.inputs[0]).queues_work &&
         call.attributes.as<Selection>().bounds != Bounds::kTrusted;
}

/// Whether a scatter's kernel reads the call's one index array itself, in place of offsets.
bool scatters_by_rule(const Call& call) {
  const auto& selection = call.attributes.as<Selection>();
  const DType dtype = call.inputs.back().dtype();
  return selection.axes.size() == 1 && selection.bounds != Bounds::kTrusted &&
         (checks_in_kernel(call) || dtype == int64 || dtype == int32);
}

IndexChecks start_checks(const Call& call) {
  const auto& selection = call.attributes.as<Selection>();
  IndexChecks checks;
  for (int i = 0; i < selection.axes.size() && selection.bounds != Bounds::kTrusted; ++i) {
    checks.push_back(start_check(call, without_broadcasts(indices_of(call)[i]),
                                 call.inputs[0].shape()[static_cast<int>(selection.axes[i])],
                                 selection.bounds));
  }
  return checks;
}

/// Where the index arrays of a gather or a scatter lead in the array `indexed`.
class Offsets {
 public:
  Offsets(const Call& call, const Tensor& indexed, bool scatters)
      : call_(call),
        selection_(call.attributes.as<Selection>()),
        indexed_(indexed),
        scatters_(scatters) {}

  void write(const Tensor& offsets) {
    const Dims& shape = offsets.shape();
    const auto scalar = [&](int64_t value) {
      return Access::of(ElementBits::of(value), int64, shape);
    };
    // An operand with a rule gives offsets that are good already.
    const bool has_rules = checks_in_kernel(call_);
    for (int i = 0; i < selection_.axes.size(); ++i) {
      const IndexRule rule = rule_of(i);
      MapTask step{
          has_rules ? &offset_formula(int64, Bounds::kTrusted, scatters_)
                    : &offset_formula(indices_of(call_)[i].dtype(), selection_.bounds, scatters_),
          shape,
          {i == 0 ? scalar(0) : Access::of(offsets, shape), indices_over(i, shape),
           scalar(rule.size), scalar(has_rules ? 1 : rule.stride), Access::of(offsets, shape)}};
      run_map(backend_of(indexed_), step);
    }
  }

  /// The offsets as an operand over the selection's shape. One index array can often be that
  /// itself.
  Access access() {
    const bool are_offsets = selection_.bounds == Bounds::kTrusted && selection_.axes.size() == 1 &&
                             rule_of(0).stride == 1 && call_.inputs.back().dtype() == int64;
    if (scatters_ && scatters_by_rule(call_))
      return checked_indices(call_.name(), call_.inputs.back(), selection_.shape, rule_of(0),
                             checks);
    if (are_offsets || (selection_.axes.size() == 1 && checks_in_kernel(call_)))
      return indices_over(0, selection_.shape);
    // An index that is broadcast along a row gets one offset, so that the row moves as a whole.
    Dims shape;
    for (const Tensor& indices : indices_of(call_))
      broadcast_into(shape, without_broadcasts(indices).shape());
    written_ = allocate_tensor(call_.name(), shape, int64, backend_of(indexed_));
    write(written_);
    return Access::of(written_, selection_.shape);
  }

  /// What each offset is a multiple of.
  int64_t unit() const {
    int64_t common = 0;
    for (int i = 0; i < selection_.axes.size(); ++i) common = std::gcd(common, rule_of(i).stride);
    return common;
  }

  /// The indexed array over the selection's shape, before the offsets are added.
  Access walked() const {
    const Access whole = Access::of(indexed_, indexed_.shape());
    Access access = whole;
    access.strides = {};
    for (const int64_t axis : selection_.walked)
      access.strides.push_back(axis < 0 ? 0 : whole.strides[static_cast<int>(axis)]);
    return access;
  }

  /// Those that the kernels make.
  IndexChecks checks;

 private:
  IndexRule rule_of(int i) const {
    const int axis = static_cast<int>(selection_.axes[i]);
    return {indexed_.shape()[axis], indexed_.strides()[axis],
            selection_.bounds == Bounds::kWrapping, scatters_};
  }

  Access indices_over(int i, const Dims& shape) {
    const Tensor indices = without_broadcasts(indices_of(call_)[i]);
    return checks_in_kernel(call_)
               ? checked_indices(call_.name(), indices, shape, rule_of(i), checks)
               : Access::of(indices, shape);
  }

  const Call& call_;
  const Selection& selection_;
  const Tensor& indexed_;
  bool scatters_;
  Tensor written_;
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

void gather_shape_rule(const Call& call, ResultSpecs& results) {
  check_selection(call);
  results.push_back({call.attributes.as<Selection>().shape, call.inputs[0].dtype()});
}

/// Gathers single elements or long rows in one pass on the CPU, and says whether it did. A map is
/// faster for short rows, and any other gather.
bool gather_on_host(const Call& call, const Tensor& result) {
  constexpr int64_t kLongRow = 16;
  if (capabilities_of(result).queues_work || !scatters_by_rule(call)) return false;
  const auto& selection = call.attributes.as<Selection>();
  const Tensor& x = call.inputs[0];
  if (selection.shape.size() != 1 && (selection.shape.empty() || selection.shape.back() < kLongRow))
    return false;
  Offsets offsets(call, x, true);
  IndexTask task{selection.shape,
                 {offsets.walked(), offsets.access(), Access::of(result, selection.shape)},
                 offsets.unit(),
                 x.size()};
  task.is_reversed = true;
  run_scatter(backend_of(x), task);
  if (!offsets.checks[0]->passes()) defer_checks({&result, 1}, start_checks(call));
  return true;
}

void evaluate_gather(const Call& call, std::span<const Tensor> results) {
  if (gather_on_host(call, results[0])) return;
  if (!checks_in_kernel(call)) defer_checks(results, start_checks(call));
  const Tensor& x = call.inputs[0];
  const Dims& shape = call.attributes.as<Selection>().shape;
  Offsets offsets(call, x, false);
  Access elements = offsets.walked();
  const Extent reach = extent_of(x.shape(), x.strides());
  elements.kind = Access::Kind::kLookup;
  elements.lookup = {
      {elements.offset + reach.lowest, elements.offset + reach.highest}, 0, offsets.unit()};
  MapTask task{nullptr, shape, {offsets.access(), elements, Access::of(results[0], shape)}};
  task.formula = &gather_formula(task.operands[0].dtype, x.dtype());
  run_map(backend_of(x), task);
  defer_checks(results, offsets.checks);
}

void evaluate_offsets(const Call& call, std::span<const Tensor> results) {
  if (!checks_in_kernel(call)) defer_checks(results, start_checks(call));
  Offsets offsets(call, call.inputs[0], false);
  offsets.write(results[0]);
  defer_checks(results, offsets.checks);
}

void scatter_shape_rule(const Call& call, ResultSpecs& results) {
  check_selection(call);
  results.push_back({call.inputs[0].shape(), call.inputs[0].dtype()});
}

void evaluate_scatter(const Call& call, std::span<const Tensor> results) {
  const Tensor& result = results[0];
  const Tensor& given = call.inputs[0];
  const auto& selection = call.attributes.as<Selection>();
  const bool is_empty = element_count(selection.shape) == 0;
  const bool is_in_place = same_elements(result, given);
  // A sum ends with a pass over the array, which can read the given one.
  const bool reads_given = selection.adds && !is_empty && !is_in_place && given.is_contiguous();
  if (!is_in_place && !reads_given) run_copy(given, result);
  if (is_empty) return;
  // If all writes store the same value, their order does not matter.
  const bool may_repeat = selection.bounds != Bounds::kTrusted && !selection.is_distinct &&
                          element_count(shape_of_indices(call)) > 1 && call.inputs[1].size() > 1;
  // Unless the check is deferred, a bad index must leave the array unchanged. A GPU reads all the
  // indices of repeated writes first, and so can see to that, as can the CPU for a vector of them.
  // Otherwise the host waits for a check.
  const bool is_all_or_nothing = may_repeat && !selection.defers_check && scatters_by_rule(call) &&
                                 (checks_in_kernel(call) || selection.shape.size() == 1) &&
                                 GraphCapture::active() == nullptr;
  const bool is_checked_after =
      is_all_or_nothing ||
      (selection.defers_check && !checks_in_kernel(call) && scatters_by_rule(call));
  const auto check_now = [&] { std::ranges::for_each(start_checks(call), wait_for_check); };
  if (!is_checked_after && !selection.defers_check) {
    check_now();
  } else if (!is_checked_after && !checks_in_kernel(call)) {
    defer_checks(results, start_checks(call));
  }
  Offsets offsets(call, result, true);
  const Extent extent = extent_of(result.shape(), result.strides());
  IndexTask task{selection.shape,
                 {offsets.walked(), offsets.access(), Access::of(call.inputs[1], selection.shape)},
                 offsets.unit(),
                 extent.highest - extent.lowest + 1,
                 may_repeat,
                 selection.adds,
                 extent.lowest == 0,
                 is_all_or_nothing};
  task.start = reads_given ? &given : nullptr;
  run_scatter(backend_of(result), task);
  // Reports from racing threads can mix, so the error comes from a check of its own.
  if (is_checked_after && !offsets.checks[0]->passes()) check_now();
  if (checks_in_kernel(call) && (selection.defers_check || GraphCapture::active() != nullptr))
    defer_checks(results, offsets.checks);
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

Tensor apply_indexed(const Operation& operation, std::string_view name, Tensors inputs,
                     Selection selection, const Tensor* out) {
  for (const Tensor& indices : std::exchange(selection.indices, {})) inputs.push_back(indices);
  return apply({operation, inputs, Attributes(selection), name}, out);
}

}  // namespace

const ir::Formula& gather_formula(DType displacements, DType dtype) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(displacements, dtype), [&] {
    return ir::make_plain_formula("gather", {displacements, dtype},
                                  [](const Values& x) { return Values{x[1]}; });
  });
}

const Operation kScatter{.name = "scatter",
                         .shape_rule = scatter_shape_rule,
                         .evaluate = evaluate_scatter,
                         .updates = true,
                         .derivatives = &kScatterDerivatives,
                         .batching_rule = batch_scatter,
                         .work = count_selected};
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
