// A GPU takes the moments in one pass. Each thread sums a short run about the run's first element,
// which keeps cancellation small, and the runs are merged by the pairwise update of Chan, Golub and
// LeVeque. The CPU has less arithmetic to spare, and can look at its first sums before it decides
// on a second pass, so it runs the formula of layer norm.

#include "nn/norms/moments.h"

#include <bit>
#include <cmath>

#include "base/memo_table.h"
#include "core/backend.h"
#include "nn/norms/row_statistics.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"
#include "primitives/reduce.h"
#include "primitives/rows.h"

namespace numweft::nn {
namespace {

using ir::select;
using ir::Value;
using ir::Values;

/// A power of two that makes numbers safe to square, and its reciprocal.
struct Rescaling {
  static constexpr int kExponent = 72;

  Value factor;
  Value inverse;

  Rescaling(Value like, Value is_large, Value is_small) {
    const Value up = power_of_two(like, kExponent);
    const Value down = power_of_two(like, -kExponent);
    factor = select(is_large, down, select(is_small, up, 1));
    inverse = select(is_large, up, select(is_small, down, 1));
  }
  explicit Rescaling(Value largest)
      : Rescaling(largest, largest > power_of_two(largest, 36),
                  largest < power_of_two(largest, -36)) {}

  Value square_of(Value x) const { return (x * factor) * (x * factor); }
};

/// The state of a run: its length, its first element, the sum of the differences from that, and the
/// sums of their squares at three scales. All are of halved elements, so no difference overflows.
Values run_step(const Values& v) {
  const Value half = ir::cast(v[6], v[0].type()) * 0.5;
  const Value anchor = select(v[0] == 0, half, v[1]);
  const Value gap = half - anchor;
  const Value shrunk = gap * power_of_two(gap, -Rescaling::kExponent);
  const Value grown = gap * power_of_two(gap, Rescaling::kExponent);
  return {v[0] + 1,
          anchor,
          ir::fma(gap, 1.0 / RunFold::kLongest, v[2]),
          ir::fma(gap, gap, v[3]),
          ir::fma(shrunk, shrunk, v[4]),
          ir::fma(grown, grown, v[5])};
}

/// The accumulator of a run: its length, its mean and its standard deviation.
Values run_end(const Values& v) {
  const Value is_large = !(v[3] < power_of_two(v[3], 80));
  const Value is_small = v[3] < power_of_two(v[3], -72);
  const Rescaling scale(v[3], is_large, is_small);
  const Value share = 1 / ir::maximum(v[0], 1);
  const Value mean_gap = v[2] * (share * RunFold::kLongest);
  const Value squares = select(is_large, v[4], select(is_small, v[5], v[3]));
  const Value variance = ir::maximum(squares * share - scale.square_of(mean_gap), 0);
  return {v[0], (v[1] + mean_gap) * 2, ir::sqrt(variance) * (scale.inverse * 2)};
}

Values merge(const Values& v) {
  const Value count = v[0] + v[3];
  const Value share = 1 / ir::maximum(count, 1);
  const Value first = v[0] * share;
  const Value second = v[3] * share;
  const Value half_gap = select((v[0] == 0) | (v[3] == 0), 0, v[4] * 0.5 - v[1] * 0.5);
  const Rescaling scale(ir::maximum(ir::maximum(v[2], v[5]), ir::abs(half_gap)));
  const Value variance = first * scale.square_of(v[2]) + second * scale.square_of(v[5]) +
                         first * second * 4 * scale.square_of(half_gap);
  return {count, select(v[0] == 0, v[4], ir::fma(half_gap, second * 2, v[1])),
          ir::sqrt(variance) * scale.inverse};
}

/// Of the accumulator, and the root of eps.
Values finish(const Values& v) {
  const Rescaling scale(ir::maximum(v[2], v[3]));
  return {v[1], scale.factor / ir::sqrt(scale.square_of(v[2]) + scale.square_of(v[3])),
          v[2] * v[2]};
}

struct OnePass {
  ir::Reduction reduction;
  RunFold run;
};

OnePass one_pass(DType dtype, DType work) {
  constexpr std::string_view kName = "moments";
  const auto start = [&](const Values& v) {
    const Value x = ir::cast(v[0], work);
    return Values{ir::like(x, 1), x, ir::like(x, 0)};
  };
  const std::vector state(6, work);
  std::vector step = state;
  step.push_back(dtype);
  return {{ir::make_formula(kName, {dtype}, start),
           ir::make_formula(kName, state, &merge),
           {0, 0, 0},
           ir::make_formula(kName, std::vector(4, work), &finish)},
          {ir::make_formula(kName, step, &run_step), ir::make_formula(kName, state, &run_end)}};
}

ir::Formula over_rows(DType dtype, DType work) {
  return ir::make_plain_formula("moments", {dtype, work, work}, [&](const Values& v) {
    return row_moments(ir::cast(v[0], work), {ir::uniform(v[1]), ir::uniform(v[2])});
  });
}

void evaluate_moments(const Call& call, std::span<const Tensor> results) {
  static MemoTable<OnePass> reductions;
  static MemoTable<ir::Formula> formulas;
  const auto [axes, eps] = call.attributes.as<MomentsAttributes>();
  const Tensor& x = call.inputs[0];
  const DType work = results[0].dtype();
  const MemoKey key(x.dtype(), work);
  const Dims order = axes_last(x.ndim(), axes);
  const Dims shape = permuted(x.shape(), order);
  const auto access = [&](const Tensor& of) { return Access::of(permute_dims(of, order), shape); };
  const auto number = [&](double value) { return encode(call.name(), value, work); };
  Accesses operands{access(x)};
  if (capabilities_of(x).queues_work) {
    const OnePass& pass = reductions.get(key, [&] { return one_pass(x.dtype(), work); });
    for (const Tensor& result : results) operands.push_back(access(result));
    ReduceTask task{&pass.reduction,        shape,    x.ndim() - std::popcount(axes), operands,
                    number(std::sqrt(eps)), &pass.run};
    return run_reduce(backend_of(x), task);
  }
  for (const double value : {static_cast<double>(reduced_count(x.shape(), axes)), eps})
    operands.push_back(Access::of(number(value), work, shape));
  for (const Tensor& result : results) operands.push_back(access(result));
  RowsTask task{{&formulas.get(key, [&] { return over_rows(x.dtype(), work); }), shape, operands},
                std::popcount(axes),
                0b111};
  run_rows(backend_of(x), task);
}

OptionalTensors forward(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& tangents) {
  const Axes axes = axes_in(call.attributes.as<MomentsAttributes>().axes);
  const Tensor& inverse = results[1];
  const Tensor tangent = converted(*tangents[0], inverse.dtype());
  const Tensor slope = ((call.inputs[0] - results[0]) * inverse * tangent).mean(axes, true);
  return {tangent.mean(axes, true), -(slope * inverse) * inverse, slope * 2 / inverse};
}

// A norm's own reverse rule accounts for its statistics, so only higher derivatives come here.
OptionalTensors reverse(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& cotangents, const Flags& /*wanted*/) {
  const Tensor& x = call.inputs[0];
  const Tensor& inverse = results[1];
  const Tensor centered = x - results[0];
  Tensor total = broadcast_to(cotangents[0] ? *cotangents[0] : zeros_like(inverse), x.shape());
  if (cotangents[1]) total = total - centered * inverse * (*cotangents[1] * inverse * inverse);
  if (cotangents[2]) total = total + centered * (*cotangents[2] * 2);
  const int64_t count = reduced_count(x.shape(), call.attributes.as<MomentsAttributes>().axes);
  return {converted(total / count, x.dtype())};
}

constexpr Derivatives kDerivatives{
    .forward = forward,
    .reverse = reverse,
    .reads = [](const Call& /*call*/, const Flags& /*wanted*/) { return Flags{true, true, true}; }};

}  // namespace

const Operation kMoments{.name = "moments",
                         .shape_rule =
                             [](const Call& call, ResultSpecs& results) {
                               const Tensor& x = call.inputs[0];
                               const Dims shape = collapsed(
                                   x.shape(), call.attributes.as<MomentsAttributes>().axes);
                               for (int i = 0; i < 3; ++i)
                                 results.push_back({shape, float_for(x.dtype())});
                             },
                         .evaluate = evaluate_moments,
                         .derivatives = &kDerivatives,
                         .batching_rule =
                             [](const Call& call, const Flags& /*batched*/, int64_t /*size*/) {
                               const auto [axes, eps] = call.attributes.as<MomentsAttributes>();
                               const MomentsAttributes shifted{axes << 1, eps};
                               return apply_many({kMoments, call.inputs, Attributes(shifted)});
                             }};

void merge_moments(const Tensor& shares, double eps, std::span<const Tensor> results) {
  static MemoTable<OnePass> reductions;
  const DType work = shares.dtype();
  const OnePass& pass = reductions.get(MemoKey(work), [&] { return one_pass(work, work); });
  const Dims shape = shares.shape().slice(1, 3);
  ReduceTask task{
      &ir::merge_of(pass.reduction), shape, 1, {}, encode("moments", std::sqrt(eps), work)};
  for (int i = 0; i < 3; ++i) task.operands.push_back(Access::of(shares[i], shape));
  for (const Tensor& result : results) {
    task.operands.push_back(Access::of(result, result.shape()));
    task.operands.back().strides = {1, 0};
  }
  run_reduce(backend_of(shares), task);
}

Moments moments(const Tensor& x, uint32_t axes, double eps) {
  if (x.size() == 0) {
    const Tensor none = zeros(collapsed(x.shape(), axes), {float_for(x.dtype()), x.device()});
    return {none, none, none};
  }
  const MomentsAttributes attributes{axes, eps};
  const Tensors results = apply_many({kMoments, {&x, 1}, Attributes(attributes)});
  return {results[0], results[1], results[2]};
}

}  // namespace numweft::nn
