#include "ops/elementwise/map_operation.h"

#include "base/errors.h"
#include "core/index_check.h"
#include "ops/rule_helpers.h"
#include "primitives/rows.h"

namespace numweft {
namespace {

void map_shape_rule(const Call& call, ResultSpecs& results) {
  const auto& map = call.attributes.as<MapAttributes>();
  for (int i = 0; i < map.formula->output_count(); ++i) {
    results.push_back({map.shape, map.formula->output_type(i), map.backend});
    if (has_axis(map.per_row_outputs, i)) results.back().shape = collapsed(map.shape, map.row_axes);
  }
}

Access lookup_in(const Tensor& memory, const Placement& placement) {
  const int64_t first = memory.internal().layout.offset;
  return {.kind = Access::Kind::kLookup,
          .dtype = memory.dtype(),
          .storage = memory.internal().storage.get(),
          .offset = first + placement.offset,
          .strides = placement.strides,
          .lookup = {{first, first + memory.size() - 1}, placement.displaced_by, placement.unit}};
}

IndexChecks add_operands(MapTask& task, const Call& call, std::span<const Tensor> results) {
  const auto& map = call.attributes.as<MapAttributes>();
  IndexChecks checks =
      add_accesses(task.operands, *map.formula, map.arguments, call.inputs, map.shape);
  for (const Tensor& result : results) task.operands.push_back(Access::of(result, map.shape));
  return checks;
}

void evaluate_map(const Call& call, std::span<const Tensor> results) {
  const auto& map = call.attributes.as<MapAttributes>();
  MapTask task{map.formula, map.shape, {}};
  const IndexChecks checks = add_operands(task, call, results);
  run_map(backend_of(results[0]), task);
  defer_checks(results, checks);
}

void evaluate_rows(const Call& call, std::span<const Tensor> results) {
  const auto& map = call.attributes.as<MapAttributes>();
  if (element_count(map.shape) == 0) return;
  const Dims order = axes_last(map.shape.size(), map.row_axes);
  RowsTask task{{map.formula, permuted(map.shape, order), {}},
                std::popcount(map.row_axes),
                map.per_row_outputs};
  add_operands(task, call, results);
  for (Access& operand : task.operands) operand.strides = permuted(operand.strides, order);
  run_rows(backend_of(results[0]), task);
}

Tensors batch_map(const Call& call, const Flags& batched, int64_t size) {
  MapAttributes map = call.attributes.as<MapAttributes>();
  const Tensors inputs = aligned_batches(call.inputs, batched, map.shape.size());
  map.shape.insert(0, size);
  map.arguments = behind_batch(map.arguments);
  map.row_axes <<= 1;
  return apply_formula(call.name(), map, inputs);
}

}  // namespace

const Operation kRows{.name = "rows",
                      .shape_rule = map_shape_rule,
                      .evaluate = evaluate_rows,
                      .derivatives = &kMapDerivatives,
                      .batching_rule = batch_map};
const Operation kMap{.name = "map",
                     .shape_rule = map_shape_rule,
                     .evaluate = evaluate_map,
                     .elementwise = true,
                     .derivatives = &kMapDerivatives,
                     .batching_rule = batch_map};

Sources sources_of(const MapArguments& arguments, std::span<const Tensor> tensors) {
  Sources sources;
  const Tensor* next = tensors.data();
  for (const MapArgument& argument : arguments)
    sources.push_back({argument, argument.is_tensor() ? *next++ : Tensor()});
  return sources;
}

std::pair<MapArguments, Tensors> split_sources(const Sources& sources) {
  std::pair<MapArguments, Tensors> parts;
  for (const Source& source : sources) {
    parts.first.push_back(source.argument);
    if (source.argument.is_tensor()) parts.second.push_back(source.tensor);
  }
  return parts;
}

Access checked_indices(std::string_view name, const Tensor& indices, const Dims& shape,
                       const IndexRule& rule, IndexChecks& checks) {
  const Tensor report = allocate_bad_index(name, backend_of(indices));
  Access access = Access::of(indices, shape);
  access.rule = rule;
  access.report = report.internal().storage.get();
  access.report_offset = report.internal().layout.offset;
  checks.push_back(std::make_shared<IndexCheck>(name, report, rule.size));
  return access;
}

IndexChecks add_accesses(Accesses& accesses, const ir::Formula& formula,
                         const MapArguments& arguments, std::span<const Tensor> tensors,
                         const Dims& shape) {
  IndexChecks checks;
  const Tensor* next = tensors.data();
  for (const MapArgument& argument : arguments) {
    if (argument.placement != nullptr) {
      const Placement& placement = *argument.placement;
      accesses.push_back(
          placement.rule.size > 0
              ? checked_indices(placement.name, *next++, shape, placement.rule, checks)
          : argument.is_tensor() ? lookup_in(*next++, placement)
                                 : Access{Access::Kind::kIndex, formula.inputs[accesses.size()],
                                          nullptr, placement.offset, placement.strides});
      continue;
    }
    if (argument.is_tensor()) {
      accesses.push_back(Access::of(*next++, shape));
      continue;
    }
    accesses.push_back(Access::of(argument.scalar, formula.inputs[accesses.size()], shape));
    accesses.back().kind = argument.kind;
    if (argument.kind == Access::Kind::kIndex) accesses.back().strides[argument.axis] = 1;
  }
  return checks;
}

MapArguments behind_batch(MapArguments arguments) {
  for (MapArgument& argument : arguments)
    argument.axis += argument.kind == Access::Kind::kIndex ? 1 : 0;
  return arguments;
}

Tensor apply_map(std::string_view name, const MapAttributes& attributes,
                 std::span<const Tensor> tensors, const Tensor* out) {
  return apply({kMap, tensors, Attributes(attributes), name}, out);
}

Tensors apply_formula(std::string_view name, const MapAttributes& attributes,
                      std::span<const Tensor> tensors) {
  return apply_many(
      {attributes.row_axes != 0 ? kRows : kMap, tensors, Attributes(attributes), name});
}

void check_out(std::string_view name, const Dims& shape, DType dtype, const Tensor& out) {
  if (!broadcasts_to(shape, out.shape())) {
    fail<ValueError>("{}: a result of shape {} does not fit a destination of shape {}", name, shape,
                     out.shape());
  }
  check_same_kind(name, dtype, out.dtype());
}

}  // namespace numweft
