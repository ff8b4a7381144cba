#include "backends/gpu/gemm/complex_gemm.h"

#include "backends/gpu/gemm/gemm_choice.h"
#include "ir/formula.h"
#include "primitives/map.h"

namespace numweft::gpu {
namespace {

/// Complex matrices with adjacent columns, seen as real ones of twice the width.
Matrices as_real(const Matrices& z) {
  return {z.storage,        real_dtype(z.dtype),
          2 * z.offset,     {2 * z.batch_strides[0], 2 * z.batch_strides[1]},
          2 * z.row_stride, 1};
}

Dims distinct_shape(const MatmulTask& task, const Matrices& matrices, int64_t rows,
                    int64_t columns) {
  return {matrices.batch_strides[0] != 0 ? task.batch[0] : 1,
          matrices.batch_strides[1] != 0 ? task.batch[1] : 1, rows, columns};
}

Matrices dense(const Matrices& like, Storage* storage, const Dims& shape) {
  const int64_t size = shape[2] * shape[3];
  return {storage,  like.dtype, 0, {shape[0] > 1 ? shape[1] * size : 0, shape[1] > 1 ? size : 0},
          shape[3], 1};
}

const ir::Formula& with_rotation(DType dtype) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(dtype), [&] {
    return ir::make_formula("matmul_rotate", {dtype}, [](const ir::Values& z) {
      return ir::Values{z[0], ir::complex(-ir::imag(z[0]), ir::real(z[0]))};
    });
  });
}

}  // namespace

MatmulTask real_form_of(const MatmulTask& task) {
  MatmulTask real = task;
  real.n *= 2;
  real.k *= 2;
  real.a.stored = as_real(task.a.stored.column_stride == 1
                              ? task.a.stored
                              : dense(task.a.stored, task.a.stored.storage,
                                      distinct_shape(task, task.a.stored, task.m, task.k)));
  real.b.stored = as_real(dense(task.b.stored, task.b.stored.storage,
                                distinct_shape(task, task.b.stored, real.k, task.n)));
  real.c = as_real(task.c);
  return real;
}

void run_as_real(GpuBackend& backend, const MatmulTask& task) {
  MatmulTask real = real_form_of(task);
  Tensor copy_of_a;
  if (task.a.stored.column_stride != 1) {
    const Dims shape = distinct_shape(task, task.a.stored, task.m, task.k);
    copy_of_a = allocate_tensor("matmul", shape, task.a.dtype(), backend);
    run_copy(backend, shape, task.a.stored.access(), Access::of(copy_of_a, shape));
    real.a.stored.storage = copy_of_a.internal().storage.get();
  }
  const Dims shape = distinct_shape(task, task.b.stored, task.k, 2 * task.n);
  const Tensor rows = allocate_tensor("matmul", shape, task.b.dtype(), backend);
  MapTask rotate{&with_rotation(task.b.dtype()),
                 distinct_shape(task, task.b.stored, task.k, task.n),
                 {task.b.stored.access(), Access::of(rows, shape), Access::of(rows, shape)}};
  rotate.operands.back().offset += task.n;
  run_map(backend, rotate);
  real.b.stored.storage = rows.internal().storage.get();
  backend.matmul(real);
}

}  // namespace numweft::gpu
