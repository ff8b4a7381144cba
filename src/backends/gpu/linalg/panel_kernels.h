#pragma once

// What the kernels of the panel steps share.

#include <limits>

#include "backends/gpu/team.h"
#include "primitives/linalg/panel.h"

namespace numweft::gpu {

/// The arithmetic that the steps ask of their machine, for real and complex numbers alike.
class PanelKernel {
 public:
  PanelKernel(const PanelTask& task, DType index_type)
      : dtype_(task.panel.dtype()), index_type_(index_type), panel_(declare(dtype_, true)) {
    if (task.side) side_.emplace(declare(task.side->dtype(), task.writes_side()));
  }

  static Arguments pass(const PanelTask& task) {
    Arguments arguments;
    Operand::pass(arguments, Access::of(task.panel, task.panel.shape()));
    if (task.side) Operand::pass(arguments, Access::of(*task.side, task.side->shape()));
    return arguments;
  }

  static Value least(Value a, Value b) { return ir::minimum(a, b); }
  static Value choose(Value condition, Value a, Value b) { return ir::select(condition, a, b); }
  Value number(int value) { return builder_.constant(dtype_, value); }
  Value widen(Value x) const { return ir::cast(x, dtype_); }
  static Value real(Value x) { return ir::real(x); }
  static Value imag(Value x) { return ir::imag(x); }
  static Value abs(Value x) { return ir::abs(x); }
  static Value sqrt(Value x) { return ir::sqrt(x); }
  static Value hypot(Value x, Value y) { return ir::hypot(x, y); }
  static Value times(Value a, Value b) { return a * b; }
  static Value over(Value x, Value divisor) {
    return is_complex(x.type()) ? ir::complex(real(x) / divisor, imag(x) / divisor) : x / divisor;
  }
  static Value conj(Value x) { return is_complex(x.type()) ? ir::complex(real(x), -imag(x)) : x; }
  static Value size(Value x) {
    return is_complex(x.type()) ? abs(real(x)) * 0.5 + abs(imag(x)) * 0.5 : abs(x);
  }
  static Value square(Value x) { return real(conj(x) * x); }
  Value nan() {
    return builder_.constant(real_dtype(dtype_), std::numeric_limits<double>::quiet_NaN());
  }
  double epsilon() const { return finfo(dtype_).eps; }
  double tiny() const { return finfo(dtype_).smallest_normal / epsilon(); }

 protected:
  /// The argmax of two (magnitude, position) pairs. A tie goes to the earlier position.
  static Values better(const Values& a, const Values& b) {
    return select_each((b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1])), b, a);
  }

  Operand declare(DType dtype, bool is_written) {
    return {builder_,
            {Access::Kind::kMemory, dtype, OperandForm::Step::kStrided},
            is_written ? Operand::Role::kOutput : Operand::Role::kInput,
            3,
            2,
            index_type_};
  }

  DType dtype_;
  DType index_type_;
  KernelBuilder builder_;
  Operand panel_;
  std::optional<Operand> side_;
};

/// Runs a step with its rows in registers, and returns false if they do not fit. All offsets must
/// fit int32.
bool run_in_registers(GpuBackend& backend, const PanelTask& task);

/// The same for a substitution, if its systems are many and small.
bool run_small_triangles(GpuBackend& backend, const PanelTask& task);

/// The same for a substitution that is too wide for registers, if it has no more unknowns than a
/// workgroup has threads. That pays only if it `has_few_right_sides`.
bool run_large_triangles(GpuBackend& backend, const PanelTask& task);
bool has_few_right_sides(const Tensor& right_sides, const Hardware& hardware);

void run_exchange(GpuBackend& backend, const PanelTask& task, DType index_type);

}  // namespace numweft::gpu
