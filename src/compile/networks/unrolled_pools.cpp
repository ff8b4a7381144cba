// A small pool of what a map has just computed becomes a map with an input for each tap, so that
// the two fuse, and the large array between them is never stored.

#include <algorithm>

#include "base/memo_table.h"
#include "compile/program.h"
#include "ir/arithmetic.h"
#include "nn/resample/resample_operation.h"
#include "ops/elementwise/memory_order.h"

namespace numweft::tracing {
namespace {

constexpr int64_t kMostTaps = 4;

const ir::Formula& pool_formula(bool averages, DType dtype, int taps) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(averages, dtype, taps), [&] {
    return ir::make_plain_formula("pool", std::vector(taps, dtype), [&](const ir::Values& x) {
      ir::Value total = ir::cast(x[0], compute_dtype(dtype));
      for (const ir::Value tap : std::span(x).subspan(1)) {
        const ir::Value next = ir::cast(tap, total.type());
        total = averages ? total + next : ir::select((next > total) | ir::isnan(next), next, total);
      }
      return ir::Values{ir::cast(averages ? total / taps : total, dtype)};
    });
  });
}

/// Whether the windows are whole, and no two share an element.
bool are_apart(const nn::AxisRule& rule) {
  return rule.method == nn::AxisRule::Method::kSliding && rule.padding == 0 && rule.dilation == 1 &&
         rule.divisor == 0 && rule.taps <= rule.stride &&
         (rule.outputs - 1) * rule.stride + rule.taps <= rule.inputs;
}

void unroll(Step& step) {
  const auto& pool = step.attributes.as<nn::ResampleAttributes>();
  const bool averages = pool.resampling == nn::Resampling::kAverage;
  const Place source = step.inputs[0];
  if ((!averages && pool.resampling != nn::Resampling::kMaximum) || pool.is_transposed ||
      pool.takes_choices || pool.gives_choices || !is_floating(source.dtype) ||
      !std::ranges::all_of(pool.rules, are_apart) || element_count(pool.taps) > kMostTaps)
    return;
  const Layout& whole = source.layout;
  Layout tap = whole;
  for (int d = 2; d < tap.shape.size(); ++d) {
    tap.shape[d] = pool.rules[d - 2].outputs;
    tap.strides[d] *= pool.rules[d - 2].stride;
  }
  if (pool.channels_last) {
    const Dims order = channels_last_order(tap.shape.size());
    tap = {permuted(tap.shape, order), permuted(tap.strides, order)};
  }
  const auto taps = static_cast<int>(element_count(pool.taps));
  step.inputs.clear();
  for (int i = 0; i < taps; ++i) {
    tap.offset = whole.offset + offset_at(i, pool.taps, whole.strides.slice(2, whole.shape.size()));
    step.inputs.push_back({source.buffer, source.dtype, tap});
  }
  step.operation = &kMap;
  step.set_attributes(MapAttributes{&pool_formula(averages, source.dtype, taps), tap.shape,
                                    MapArguments::filled(taps, MapArgument::tensor())});
}

}  // namespace

void unroll_small_pools(Program& program) {
  const Uses uses(program);
  for (Step& step : program.steps) {
    if (step.operation != &nn::kResample) continue;
    const int buffer = step.inputs[0].buffer;
    if (uses.is_value(buffer) && !uses.is_output[buffer] && uses.readers[buffer].size() == 1 &&
        program.steps[uses.writers[buffer][0]].operation == &kMap)
      unroll(step);
  }
}

}  // namespace numweft::tracing
