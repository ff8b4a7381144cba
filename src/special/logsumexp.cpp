#include <limits>

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/special.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::special {

Tensor logsumexp(const Tensor& x, const ReduceOptions& options) {
  using ir::Values;
  static MemoTable<ir::Reduction> reductions;
  const DType dtype = real_float_for("logsumexp", x.dtype());
  const DType work = compute_dtype(dtype);
  const uint32_t axes = axis_mask("logsumexp", options.axis, x.ndim());
  if (x.size() == 0) return log(sum(x, {options.axis, dtype, options.keepdims}));

  const ir::Reduction& reduction = reductions.get(MemoKey(x.dtype(), work), [&] {
    const auto start = [&](const Values& v) {
      return Values{ir::exp(ir::cast(v[0], work) - v[1])};
    };
    return sum_reduction(ir::make_formula("logsumexp", {x.dtype(), work}, start),
                         ir::make_formula("log", {work, work},
                                          [](const Values& v) { return Values{ir::log(v[0])}; }));
  });
  // The shift is kept finite, since infinity minus itself is NaN. The result does not depend on it.
  const Tensor shift = nan_to_num(max(stop_gradient(x), {options.axis, true}).astype(work),
                                  {.posinf = 0, .neginf = 0});
  const Tensor logarithm =
      apply_reduce("logsumexp", {{x, shift}}, {&reduction, axes, options.keepdims});
  return astype(logarithm + shift.reshape(logarithm.shape()), dtype, {.copy = false});
}

}  // namespace numweft::special
