#include "backends/cpu/gemm/symmetric.h"

#include "backends/cpu/gemm/regions.h"
#include "backends/cpu/kernels.h"
#include "primitives/map.h"

namespace numweft::cpu {

bool multiply_symmetric(const MatmulTask& task) {
  // Smaller parts would lose more to packing and to sharing out than they save.
  constexpr int64_t kFewestRows = 256;
  constexpr int64_t kLeastDepth = 128;
  constexpr int64_t kLeastWork = 1 << 26;
  const Matrices& a = task.a.stored;
  const Matrices b = task.b.stored.transposed();
  const bool is_own_transpose = task.m == task.n && task.batch_count() == 1 &&
                                task.a.is<Strided>() && a.storage == b.storage &&
                                a.offset == b.offset && a.row_stride == b.row_stride &&
                                a.column_stride == b.column_stride;
  if (!is_own_transpose || task.m < kFewestRows || task.k < kLeastDepth ||
      task.m * task.n < kLeastWork / task.k || task.epilogue().formula != nullptr ||
      task.update() != Update::kSet || task.semiring() != Semiring::kPlusTimes ||
      task.kernel != MatmulKernel::kAutomatic)
    return false;

  const auto multiply = [&](int64_t row, int64_t rows, int64_t column, int64_t columns) {
    MatmulTask part({task.batch, rows, columns, task.k}, from(a, {}, row, 0),
                    from(task.b.stored, {}, 0, column), from(task.c, {}, row, column));
    part.precision = task.precision;
    matmul(part);
  };
  // The two blocks on the diagonal are products of the same kind.
  const int64_t first = round_up(task.m / 2, 32);
  const int64_t second = task.m - first;
  multiply(0, first, 0, first);
  multiply(first, second, first, second);
  multiply(first, second, 0, first);
  run_copy(backend(), {first, second}, access_2d(from(task.c, {}, first, 0).transposed()),
           access_2d(from(task.c, {}, 0, first)));
  return true;
}

}  // namespace numweft::cpu
