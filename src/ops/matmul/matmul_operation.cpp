#include "ops/matmul/matmul_operation.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/function_ref.h"
#include "core/backend.h"
#include "ops/rule_helpers.h"
#include "primitives/map.h"

namespace numweft {
namespace {

// Positions among a product's accesses. The epilogue's operands follow.
constexpr int kA = 0;
constexpr int kB = 1;
constexpr int kC = 2;

/// The dtype that a kernel stores, for a result of `wanted`.
DType stored_dtype(DType input, DType wanted) {
  const DType accumulator = accumulator_dtype(input);
  return wanted == input || (accumulator == float32 && is_half(wanted)) ? wanted : accumulator;
}

bool kernels_can_fill(const Tensor& result) {
  return (result.strides().back() == 1 || result.shape().back() == 1) &&
         std::ranges::none_of(result.strides(), [](int64_t stride) { return stride < 0; });
}

/// Many matrices times one are one taller product, if their rows are evenly spaced.
void fold_batch_into_rows(Dims& shape, Accesses& operands) {
  const int rows = shape.size() - 2;
  const int batch = rows - 1;
  for (int i = 0; i < operands.size(); ++i) {
    const Dims& strides = operands[i].strides;
    const bool fits = i == kB ? strides[batch] == 0
                              : shape[rows] == 1 || strides[batch] == shape[rows] * strides[rows];
    if (!fits || shape[batch] == 1) return;
  }
  for (int i = 0; i < operands.size(); ++i) {
    Dims& strides = operands[i].strides;
    if (i != kB && shape[rows] == 1) strides[rows] = strides[batch];
    strides[batch] = 0;
  }
  shape[rows] *= shape[batch];
  shape[batch] = 1;
}

/// A task has two batch dimensions. Broadcasts that leave more take several tasks.
void for_each_task(std::span<const Tensor> inputs, const MatmulAttributes& attributes,
                   const Access& c, FunctionRef<void(const MatmulTask&)> run) {
  Dims shape = attributes.shape;
  Accesses operands{Access::of(inputs[kA], shape), Access::of(inputs[kB], shape), c};
  operands[kC].strides.back() = 1;
  for (const Tensor& operand : inputs.subspan(2)) operands.push_back(Access::of(operand, shape));
  merge_dimensions(shape, operands, 0, shape.size() - 2, kC);
  fold_batch_into_rows(shape, operands);
  if (shape.size() == 3) {
    shape.insert(0, 1);
    for (Access& operand : operands) operand.strides.insert(0, 0);
  }

  const int outer = shape.size() - 4;
  const Dims outer_shape = shape.slice(0, outer);
  for (int64_t item = 0; item < element_count(outer_shape); ++item) {
    const auto matrices = [&](int i) {
      const Access& whole = operands[i];
      const Dims& strides = whole.strides;
      return Matrices{whole.storage,
                      whole.dtype,
                      whole.offset + offset_at(item, outer_shape, strides),
                      {strides[outer], strides[outer + 1]},
                      strides[outer + 2],
                      strides[outer + 3]};
    };
    MatmulEpilogue epilogue{.formula = attributes.epilogue, .scalars = attributes.epilogue_scalars};
    for (int i = kC + 1; i < operands.size(); ++i) epilogue.operands.push_back(matrices(i));
    const MatmulSizes sizes{.batch = {shape[outer], shape[outer + 1]},
                            .m = shape[outer + 2],
                            .n = shape[outer + 3],
                            .k = inputs[kA].shape().back()};
    MatmulTask task(sizes, matrices(kA), matrices(kB), matrices(kC), epilogue, attributes.semiring);
    task.kernel = attributes.kernel;
    task.precision = attributes.precision;
    run(task);
  }
}

/// With no inner dimension every sum is of no terms, and only the epilogue is left.
void finish_empty_sums(const Call& call, const Tensor& result) {
  const auto& attributes = call.attributes.as<MatmulAttributes>();
  const DType sums = accumulator_dtype(call.inputs[kA].dtype());
  const Dims& shape = result.shape();
  MapTask task{
      &epilogue_or_cast(attributes.epilogue, sums, result.dtype()),
      shape,
      {Access::of(encode(call.name(), identity_of(attributes.semiring, sums), sums), sums, shape)}};
  for (const Tensor& operand : call.inputs.subspan(2)) {
    task.operands.push_back(Access::of(operand, shape));
  }
  for (const ElementBits& scalar : attributes.epilogue_scalars)
    task.operands.push_back(Access::of(scalar, task.formula->inputs[task.operands.size()], shape));
  task.operands.push_back(Access::of(result, shape));
  run_map(backend_of(result), task);
}

void evaluate_matmul(const Call& call, std::span<const Tensor> results) {
  const Tensor& result = results[0];
  if (call.inputs[kA].shape().back() == 0) return finish_empty_sums(call, result);

  if (call.attributes.as<MatmulAttributes>().outside != nullptr)
    return run_copy(multiply_outside(call.inputs, call.attributes.as<MatmulAttributes>()), result);

  Backend& backend = backend_of(result);
  const DType dtype = stored_dtype(call.inputs[kA].dtype(), result.dtype());
  const bool direct = dtype == result.dtype() && kernels_can_fill(result);
  const Tensor c = direct ? result : allocate_tensor(call.name(), result.shape(), dtype, backend);
  for_each_task(call.inputs, call.attributes.as<MatmulAttributes>(), Access::of(c, c.shape()),
                [&](const MatmulTask& task) { backend.matmul(task); });
  if (!direct) run_copy(c, result);
}

void matmul_shape_rule(const Call& call, ResultSpecs& results) {
  const auto& attributes = call.attributes.as<MatmulAttributes>();
  results.push_back({attributes.shape, attributes.out_dtype});
}

Tensors batch_matmul(const Call& call, const Flags& batched, int64_t size) {
  MatmulAttributes attributes = call.attributes.as<MatmulAttributes>();
  const Tensors inputs = aligned_batches(call.inputs, batched, attributes.shape.size());
  attributes.shape.insert(0, size);
  return {apply_matmul(call.name(), inputs, attributes)};
}

void count_flops(const Call& call, std::span<const Tensor> results, Work& work) {
  const double per_term = is_complex(call.inputs[kA].dtype()) ? 8 : 2;
  work.flops = per_term * static_cast<double>(results[0].size()) *
               static_cast<double>(call.inputs[kA].shape().back());
}

}  // namespace

const Operation kMatmul{.name = "matmul",
                        .shape_rule = matmul_shape_rule,
                        .evaluate = evaluate_matmul,
                        .derivatives = &kMatmulDerivatives,
                        .batching_rule = batch_matmul,
                        .work = count_flops};

Tensor apply_matmul(std::string_view name, std::span<const Tensor> inputs,
                    const MatmulAttributes& attributes, const Tensor* out) {
  return apply({kMatmul, inputs, Attributes(attributes), name}, out);
}

Tensor multiply_outside(std::span<const Tensor> inputs, const MatmulAttributes& attributes) {
  Tensor result = (*attributes.outside)(inputs[kA], inputs[kB]);
  if (result.shape() != attributes.shape || result.device() != inputs[kA].device()) {
    fail<ValueError>("matmul: the registered product gave shape {} on {}, not {} on {}",
                     result.shape(), result.device(), attributes.shape, inputs[kA].device());
  }
  return result;
}

MatmulPlan plan_matmul(std::span<const Tensor> inputs, const MatmulAttributes& attributes) {
  MatmulPlan plan{"none", "there is nothing to multiply"};
  if (inputs[kA].shape().back() == 0 || element_count(attributes.shape) == 0) return plan;
  Backend& backend = backend_of(inputs[kA]);
  // Address 0 is as well aligned as a new result would be.
  const std::shared_ptr<Storage> nowhere = backend.borrow(nullptr, {});
  const Access c{Access::Kind::kMemory, stored_dtype(inputs[kA].dtype(), attributes.out_dtype),
                 nowhere.get(), 0, contiguous_strides(attributes.shape)};
  bool first = true;
  for_each_task(inputs, attributes, c, [&](const MatmulTask& task) {
    if (std::exchange(first, false)) plan = backend.explain(task);
  });
  return plan;
}

}  // namespace numweft
