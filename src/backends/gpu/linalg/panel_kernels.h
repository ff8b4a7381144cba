#pragma once

// The kernels of the panel steps.
//
// LU, Cholesky and QR take a wide panel in a *sweep*, which is one launch for each block of its
// columns. In a launch, every later block is updated by the block that was factored last, and the
// first of them is then factored at once. That is a look-ahead: the other updates run beside it.

#include "backends/gpu/linalg/kernel_arithmetic.h"
#include "primitives/linalg/panel.h"

namespace numweft::gpu {

/// A kernel whose first parameters are the arrays of a panel step.
class PanelKernel : public KernelArithmetic {
 public:
  explicit PanelKernel(const PanelTask& task)
      : KernelArithmetic(task.panel.dtype()),
        index_type_(index_type_of(task)),
        panel_(declare(dtype_, true)) {
    if (task.side) side_.emplace(declare(task.side->dtype(), task.writes_side()));
  }

  static DType index_type_of(const PanelTask& task) {
    DType widest = MatrixOperand::index_type_of(task.panel);
    for (const std::optional<Tensor>* x : {&task.side, &task.reflectors}) {
      if (*x) widest = std::max(widest, MatrixOperand::index_type_of(**x));
    }
    return widest;
  }

  /// The task's panel and side, and then some integers.
  static Arguments pass(const PanelTask& task, std::initializer_list<int64_t> integers) {
    Arguments arguments;
    MatrixOperand::pass(arguments, task.panel);
    if (task.side) MatrixOperand::pass(arguments, *task.side);
    for (const int64_t integer : integers) arguments.integer(integer);
    return arguments;
  }

 protected:
  MatrixOperand declare(DType dtype, bool is_written) {
    return {builder_, dtype, is_written ? Operand::Role::kOutput : Operand::Role::kInput,
            index_type_};
  }

  DType index_type_;
  MatrixOperand panel_;
  std::optional<MatrixOperand> side_;
};

/// The most blocks in a sweep whose workgroups hold whole columns. The updates of one launch should
/// all run at once, and not outlast its factorisation.
inline int64_t blocks_in_sweep(const Tensor& matrices, const Hardware& hardware) {
  const int64_t count = std::max<int64_t>(matrices.shape()[0], 1);
  return power_of_two_above(std::max<int64_t>(hardware.processors / 3 / count, 8));
}

// Each `widest_` function gives the most columns that its step should get, or 0 if the kernel
// cannot take matrices of that height. Each `run_` function that returns a bool says whether it
// could.

int64_t widest_lu(const Tensor& matrices, const Hardware& hardware);
bool run_lu(GpuBackend& backend, const PanelTask& task);
/// The columns in a block of an LU sweep over so many rows, or 0 if they do not fit in registers.
int lu_block_width(int64_t rows, DType dtype);

int64_t widest_cholesky(const Tensor& matrices, const Hardware& hardware);
bool run_cholesky(GpuBackend& backend, const PanelTask& task);

int64_t widest_householder(const Tensor& matrices, const Hardware& hardware);
bool run_householder(GpuBackend& backend, const PanelTask& task);
int64_t most_reflectors(const Tensor& matrices, const Hardware& hardware);
void run_reflect(GpuBackend& backend, const PanelTask& task);

int64_t widest_triangle(const Tensor& right_sides, const Hardware& hardware);
void run_substitution(GpuBackend& backend, const PanelTask& task);

int64_t widest_tridiagonalization(const Tensor& matrices);
void run_tridiagonalization(GpuBackend& backend, const PanelTask& task);

void run_rank_one_update(GpuBackend& backend, const PanelTask& task);
void run_exchange(GpuBackend& backend, const PanelTask& task);

}  // namespace numweft::gpu
