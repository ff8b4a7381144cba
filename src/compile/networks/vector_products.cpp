// A product of a vector and a matrix that a map has just computed becomes a reduction, so that the
// two fuse, and the matrix is never stored. Dequantised weights and kernel matrices are like that.

#include "compile/fusion_parts.h"
#include "compile/program.h"
#include "core/backend.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"
#include "primitives/product_sums.h"

namespace numweft::tracing {
namespace {

/// Whether the step is an ordinary product of real floats, whose kernel is ours to choose.
bool is_plain_product(const Step& step) {
  if (step.operation != &kMatmul) return false;
  const auto& product = step.attributes.as<MatmulAttributes>();
  return product.epilogue == nullptr && product.outside == nullptr &&
         product.kernel == MatmulKernel::kAutomatic && product.semiring == Semiring::kPlusTimes &&
         is_real_float(step.inputs[0].dtype) && is_real_float(product.out_dtype);
}

/// A view with its last two axes exchanged.
Place transposed(Place x) {
  const int last = x.layout.shape.size() - 1;
  std::swap(x.layout.shape[last - 1], x.layout.shape[last]);
  std::swap(x.layout.strides[last - 1], x.layout.strides[last]);
  return x;
}

/// `side` is the matrix's place among the operands. The terms keep that matrix's order in memory.
void make_reduction(Step& step, int side) {
  Place matrix = step.inputs[side];
  Place vector = transposed(step.inputs[1 - side]);
  const int last = matrix.layout.shape.size() - 1;
  int summed = last - side;
  if (matrix.layout.strides[last] > matrix.layout.strides[last - 1]) {
    matrix = transposed(matrix);
    vector = transposed(vector);
    summed = last - 1 + side;
  }
  Place& result = step.results[0];
  result.layout.shape = collapsed(matrix.layout.shape, 1U << summed);
  result.layout.strides = contiguous_strides(result.layout.shape);
  step.operation = &kReduce;
  step.inputs = {matrix, vector};
  step.set_attributes(
      ReduceAttributes{&sum_of_products(2, matrix.dtype, result.dtype), 1U << summed, true});
}

}  // namespace

void sum_vector_products(Program& program) {
  const Uses uses(program);
  // The product must be the only reader of the map's result, and read each element once.
  const auto can_fuse = [&](const Place& matrix, const Dims& batch) {
    const int buffer = matrix.buffer;
    const Dims& shape = matrix.layout.shape;
    return uses.is_value(buffer) && !uses.is_output[buffer] && uses.readers[buffer].size() == 1 &&
           program.steps[uses.writers[buffer][0]].operation == &kMap &&
           shape.slice(0, shape.size() - 2) == batch && element_count(shape) > 0 &&
           element_count(shape) * itemsize(matrix.dtype) == program.buffers[buffer].bytes;
  };
  for (Step& step : program.steps) {
    if (!is_plain_product(step) || !is_whole_local(program, step.results[0])) continue;
    const Dims shape = step.results[0].layout.shape;
    const int last = shape.size() - 1;
    for (const int side : {0, 1}) {
      if (shape[last - side] != 1 || !can_fuse(step.inputs[side], shape.slice(0, last - 1)))
        continue;
      // The CPU's reductions match its products only along the rows of one matrix.
      const Layout& matrix = step.inputs[side].layout;
      if (!backend_of(program, step).capabilities().queues_work &&
          (matrix.strides[last - side] != 1 || element_count(shape.slice(0, last - 1)) > 1))
        continue;
      make_reduction(step, side);
      break;
    }
  }
}

}  // namespace numweft::tracing
