#include "ops/reduce/guarded_sum.h"

#include <cstring>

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

/// Whether the contiguous floats of `x`, which is on the host, are all finite.
bool is_all_finite(const Tensor& x) {
  // A word holds one float or more. One more than the largest exponent carries into the sign.
  const DType part = real_dtype(x.dtype());
  const uint64_t ones = part == float64   ? 0x0010000000000000
                        : part == float32 ? 0x0080000000800000
                                          : 0x0080008000800080;
  const uint64_t signs = ones << (part == float64 ? 11 : 8);
  const std::byte* const bytes = address_of(x);
  uint64_t carries = 0;
  const auto look_at = [&](int64_t offset, size_t size) {
    uint64_t word = 0;
    std::memcpy(&word, bytes + offset, size);
    carries |= (word & (signs - ones)) + ones;
  };
  const int64_t end = x.nbytes();
  for (int64_t offset = 0; offset + 8 <= end; offset += 8) look_at(offset, 8);
  look_at(end - end % 8, end % 8);
  return (carries & signs) == 0;
}

}  // namespace

void run_guarded_sum(ReduceTask& task, bool averages, const Tensor& result) {
  Backend& backend = backend_of(result);
  // The terms of the narrowest floats are far too small for their float32 sums to overflow.
  const DType dtype = result.dtype();
  if (!is_floating(dtype) || dtype == float16 || is_float8(dtype)) return run_reduce(backend, task);
  // A GPU has the arithmetic to spare. The CPU first tries without the guard.
  if (&backend == &backend_of(Device())) {
    run_reduce(backend, task);
    if (is_all_finite(result)) return;
  }
  const ir::Reduction& plain = *task.reduction;
  task.reduction = &plain.start.derived.get(MemoKey("guarded", averages),
                                            [&] { return make_guarded(plain, averages); });
  run_reduce(backend, task);
}

}  // namespace numweft
