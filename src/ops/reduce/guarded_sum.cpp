#include "ops/reduce/guarded_sum.h"

#include "core/backend.h"
#include "ir/arithmetic.h"
#include "ops/elementwise/formulas.h"

namespace numweft {
namespace {

using ir::Value;
using ir::Values;

/// No array has so many terms that they could overflow once they are divided by this.
constexpr double kScale = 0x1p64;

ir::Reduction make_guarded(const ir::Reduction& plain, bool averages) {
  const DType type = plain.combine.inputs[0];
  const auto start = [&](const Values& x) {
    const Value term = plain.start(*x[0].builder, x)[0];
    return Values{term, formulas::scale(term, 1 / kScale)};
  };
  const auto combine = [](const Values& x) { return Values{x[0] + x[2], x[1] + x[3]}; };
  const auto finish = [&](const Values& x) {
    const Value count = x[2];
    // A mean is divided before it is scaled back, as it may be in range where its sum is not.
    const auto choose = [&](Value total, Value scaled) {
      const Value is_finite = ir::isfinite(total);
      const Value chosen = ir::select(is_finite, total, scaled);
      const Value answer = averages ? chosen / count : chosen;
      return ir::select(is_finite, answer, answer * kScale);
    };
    const Value answer = is_complex(type) ? ir::complex(choose(ir::real(x[0]), ir::real(x[1])),
                                                        choose(ir::imag(x[0]), ir::imag(x[1])))
                                          : choose(x[0], x[1]);
    return Values{ir::cast(answer, plain.finish.output_type(0))};
  };
  const std::string& name = plain.start.name;
  return {ir::make_plain_formula(name, plain.start.inputs, start),
          ir::make_plain_formula(name, {type, type, type, type}, combine),
          {0, 0},
          ir::make_plain_formula(name, {type, type, real_dtype(type)}, finish)};
}

}  // namespace

void run_guarded_sum(ReduceTask& task, bool averages, const Tensor& result) {
  Backend& backend = backend_of(result);
  // The terms of the narrowest floats are far too small for their float32 sums to overflow.
  const DType dtype = result.dtype();
  if (!is_floating(dtype) || dtype == float16 || is_float8(dtype)) return run_reduce(backend, task);
  // A GPU has the arithmetic to spare. The CPU first tries without the guard.
  if (&backend == &backend_of(Device())) {
    std::atomic<bool> may_overflow = false;
    task.may_overflow = &may_overflow;
    run_reduce(backend, task);
    task.may_overflow = nullptr;
    if (!may_overflow) return;
  }
  const ir::Reduction& plain = *task.reduction;
  task.reduction = &plain.start.derived.get(MemoKey("guarded", averages),
                                            [&] { return make_guarded(plain, averages); });
  run_reduce(backend, task);
}

}  // namespace numweft
