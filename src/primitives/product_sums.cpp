#include "primitives/product_sums.h"

#include <utility>

#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "ir/dot_product.h"
#include "ir/formula.h"
#include "primitives/map.h"
#include "primitives/reduce.h"

namespace numweft {
namespace {

using ir::Values;

bool is_dense(const MatmulTask& task) {
  const Dims shape = task.result_shape();
  return broadcast_strides(shape, task.c.access().strides, shape) ==
         broadcast_strides(shape, contiguous_strides(shape), shape);
}

}  // namespace

const ir::Reduction& sum_of_products(int factors, DType input, DType output) {
  if (factors == 2 && input == output && input == accumulator_dtype(input) && is_floating(input))
    return ir::dot_product(input);
  static MemoTable<ir::Reduction> reductions;
  return reductions.get(MemoKey(factors, input, output), [&] {
    const DType sums = accumulator_dtype(input);
    const auto start = [&](const Values& x) {
      return Values{factors == 1 ? x[0] : ir::cast(x[0], sums) * ir::cast(x[1], sums)};
    };
    return ir::Reduction{
        ir::make_formula(factors == 1 ? "matmul_join" : "matmul_dot", std::vector(factors, input),
                         start),
        ir::make_formula("add", {sums, sums}, [](const Values& x) { return Values{x[0] + x[1]}; }),
        {0},
        ir::make_formula("finish", {sums, int32},
                         [&](const Values& x) { return Values{ir::cast(x[0], output)}; })};
  });
}

void reduce_into_result(Backend& backend, const MatmulTask& task, const Accesses& factors,
                        int64_t length) {
  const Dims shape = task.result_shape();
  const bool direct = task.epilogue().formula == nullptr && is_dense(task);
  const Tensor buffer =
      direct ? Tensor() : allocate_tensor("matmul", shape, task.accumulator(), backend);
  const Access sums = direct ? task.c.access() : Access::of(buffer, shape);

  ReduceTask reduction{&sum_of_products(factors.size(), factors[0].dtype, sums.dtype), shape,
                       shape.size(), factors};
  reduction.shape.push_back(length);
  reduction.operands.push_back(sums);
  reduction.operands.back().strides.push_back(0);
  run_reduce(backend, reduction);
  if (direct) return;

  MapTask finish{
      &epilogue_or_cast(task.epilogue().formula, sums.dtype, task.c.dtype), shape, {sums}};
  for (const Access& operand : task.epilogue_inputs()) finish.operands.push_back(operand);
  finish.operands.push_back(task.c.access());
  run_map(backend, finish);
}

void run_dot_products(Backend& backend, const MatmulTask& task) {
  Access a = task.a.stored.access();
  Access b = task.b.stored.transposed().access();
  a.strides.insert(3, 0);
  b.strides.insert(2, 0);
  // The first operand's layout decides how threads are arranged, so the larger matrix leads.
  reduce_into_result(backend, task, task.m >= task.n ? Accesses{a, b} : Accesses{b, a}, task.k);
}

void run_split_k(Backend& backend, const MatmulTask& task, int64_t depth,
                 FunctionRef<void(const MatmulTask&)> multiply) {
  const int64_t splits = ceil_div(task.k, depth);
  const Tensor partial_sums = allocate_tensor("matmul", {splits, task.batch[1], task.m, task.n},
                                              task.accumulator(), backend);
  Access sums = Access::of(partial_sums, partial_sums.shape());
  sums.strides.back() = 1;
  MatmulTask split = task.without_epilogue(Matrices::of(sums));
  split.batch[0] = splits;
  split.a.stored.batch_strides[0] = split.b.stored.batch_strides[0] = 0;
  multiply(split);

  sums.strides.push_back(std::exchange(sums.strides[0], 0));
  reduce_into_result(backend, task, {sums}, splits);
}

}  // namespace numweft
