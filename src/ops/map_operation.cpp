#include "ops/map_operation.h"

#include "core/errors.h"

namespace numweft {
namespace {

void map_shape_rule(const Call& call, ResultSpecs& results) {
  const auto& map = call.attributes.as<MapAttributes>();
  for (int i = 0; i < map.formula->output_count(); ++i) {
    results.push_back({map.shape, map.formula->output_type(i), map.backend});
  }
}

void add_operands(MapTask& task, const Call& call, std::span<const Tensor> results) {
  const auto& map = call.attributes.as<MapAttributes>();
  const Tensor* next = call.inputs.data();
  for (const MapArgument& argument : map.arguments) {
    if (argument.kind == Access::Kind::kMemory) {
      task.operands.push_back(Access::of(*next++, map.shape));
      continue;
    }
    const DType dtype = map.formula->inputs[task.operands.size()];
    task.operands.push_back(Access::of(argument.scalar, dtype, map.shape));
    task.operands.back().kind = argument.kind;
    if (argument.kind == Access::Kind::kIndex) task.operands.back().strides[argument.axis] = 1;
  }
  for (const Tensor& result : results) task.operands.push_back(Access::of(result, map.shape));
}

void evaluate_map(const Call& call, std::span<const Tensor> results) {
  const auto& map = call.attributes.as<MapAttributes>();
  MapTask task{map.formula, map.shape, {}};
  add_operands(task, call, results);
  run_map(backend_of(results[0]), task);
}

void evaluate_rows(const Call& call, std::span<const Tensor> results) {
  const auto& map = call.attributes.as<MapAttributes>();
  const Dims order = axes_last(map.shape.size(), map.row_axes);
  RowsTask task{{map.formula, permuted(map.shape, order), {}}, std::popcount(map.row_axes)};
  add_operands(task, call, results);
  for (Access& operand : task.operands) operand.strides = permuted(operand.strides, order);
  run_rows(backend_of(results[0]), task);
}

constexpr Operation kRows{.name = "rows", .shape_rule = map_shape_rule, .evaluate = evaluate_rows};

constexpr Operation kMap{
    .name = "map", .shape_rule = map_shape_rule, .evaluate = evaluate_map, .elementwise = true};

}  // namespace

Tensor apply_map(std::string_view name, const MapAttributes& attributes,
                 std::span<const Tensor> tensors, const Tensor* out) {
  return apply({kMap, tensors, Attributes(attributes), name}, out);
}

Tensors apply_rows(std::string_view name, const MapAttributes& attributes,
                   std::span<const Tensor> tensors) {
  return apply_many({kRows, tensors, Attributes(attributes), name});
}

void check_out(std::string_view name, const Dims& shape, DType dtype, const Tensor& out) {
  if (!broadcasts_to(shape, out.shape())) {
    fail<ValueError>("{}: a result of shape {} does not fit a destination of shape {}", name, shape,
                     out.shape());
  }
  check_same_kind(name, dtype, out.dtype());
}

}  // namespace numweft
