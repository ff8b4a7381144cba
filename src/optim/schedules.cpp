// Learning rates that depend on the step.

#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "numweft/training/optim.h"
#include "ops/elementwise/map_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::optim {
namespace {

constexpr std::string_view kName = "warmup_cosine";

/// It takes the step, the peak, the steps of the warm-up and of the decay, and the last rate.
const ir::Formula& warmup_cosine_formula(DType step, DType rate) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(step, rate), [&] {
    return ir::make_formula(kName, {step, rate, rate, rate, rate}, [&](const ir::Values& x) {
      const ir::Value now = ir::cast(x[0], rate);
      const ir::Value peak = x[1];
      const ir::Value warmup = x[2];
      const ir::Value decay = x[3];
      const ir::Value end = x[4];
      // (1 + cos(pi t)) / 2 is the square of this sine, which keeps its digits near the end.
      const ir::Value left = ir::maximum(warmup + decay - now, 0) / ir::maximum(decay, 1);
      const ir::Value sine = ir::sin(left * (std::numbers::pi / 2));
      return ir::Values{ir::select(now < warmup, peak * now / ir::maximum(warmup, 1),
                                   ir::fma(sine * sine, peak - end, end))};
    });
  });
}

}  // namespace

Schedule warmup_cosine(double peak, int64_t warmup_steps, int64_t total_steps, double end) {
  if (!(peak >= 0 && end >= 0 && std::isfinite(peak + end)))
    fail<ValueError>("{}: the rates are {} and {}, but must be finite, and 0 or more", kName, peak,
                     end);
  if (warmup_steps < 0 || total_steps < warmup_steps)
    fail<ValueError>("{}: warmup_steps is {}, but must be from 0 to total_steps, which is {}",
                     kName, warmup_steps, total_steps);
  return [=](const Tensor& step) {
    const DType rate = compute_dtype(real_float_for(kName, step.dtype()));
    MapAttributes map{
        &warmup_cosine_formula(step.dtype(), rate), step.shape(), {MapArgument::tensor()}};
    for (const double number : {peak, static_cast<double>(warmup_steps),
                                static_cast<double>(total_steps - warmup_steps), end})
      map.arguments.push_back(MapArgument::value(encode(kName, number, rate)));
    return apply_map(kName, map, {&step, 1});
  };
}

}  // namespace numweft::optim
