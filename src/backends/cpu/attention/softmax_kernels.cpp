#include "backends/cpu/attention/softmax_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/softmax_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/map/float_functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(FloatTag()));

/// The lanes of one vector: all of them, or the first few at the end of a row.
struct Whole {
  static HWY_INLINE Floats load(const float* from) { return hn::LoadU(FloatTag(), from); }
  static HWY_INLINE void store(Floats x, float* to) { hn::StoreU(x, FloatTag(), to); }
  static HWY_INLINE Floats or_else(Floats x, float /*outside*/) { return x; }
};
struct Partial {
  size_t count;

  HWY_INLINE Floats load(const float* from) const { return hn::LoadN(FloatTag(), from, count); }
  HWY_INLINE void store(Floats x, float* to) const { hn::StoreN(x, FloatTag(), to, count); }
  HWY_INLINE Floats or_else(Floats x, float outside) const {
    return hn::IfThenElse(hn::FirstN(FloatTag(), count), x, constant(outside));
  }
};

HWY_INLINE void for_each_vector(const ScoreRow& row, const auto& visit) {
  int64_t i = row.begin;
  for (; i + kLanes <= row.end; i += kLanes) visit(i, Whole());
  if (i < row.end) visit(i, Partial{static_cast<size_t>(row.end - i)});
}

void clear_hidden(const ScoreRow& row, float* x) {
  std::fill(x, x + row.begin, 0);
  std::fill(x + row.end, x + row.keys, 0);
}

/// exp(score - row maximum). The score is rounded first, as it was for the maximum.
HWY_INLINE Floats shifted_exp(Floats products, float scale, float row_max) {
  const Floats scores = hn::Mul(products, constant(scale));
  return FloatExp()(FloatTag(), hn::Sub(scores, constant(row_max == kHidden ? 0 : row_max)));
}

RowStatistics forward(const ScoreRow& given, const float* products, float* weights) {
  const ScoreRow row = given;
  Floats highest = constant(kHidden);
  for_each_vector(row, [&](int64_t i, auto lanes) HWY_ATTR {
    const Floats scores = hn::Mul(lanes.load(products + i), constant(row.scale));
    highest = hn::Max(highest, lanes.or_else(scores, kHidden));
  });
  const float row_max = hn::ReduceMax(FloatTag(), highest);
  Floats totals = constant(0);
  for_each_vector(row, [&](int64_t i, auto lanes) HWY_ATTR {
    const Floats powers = shifted_exp(lanes.load(products + i), row.scale, row_max);
    lanes.store(powers, weights + i);
    totals = hn::Add(totals, lanes.or_else(powers, 0));
  });
  const float total = hn::ReduceSum(FloatTag(), totals);
  const float inverse = total == 0 ? 0 : 1 / total;
  for_each_vector(row, [&](int64_t i, auto lanes) HWY_ATTR {
    lanes.store(hn::Mul(lanes.load(weights + i), constant(inverse)), weights + i);
  });
  clear_hidden(row, weights);
  return {row_max, inverse};
}

void backward(const ScoreRow& given, RowStatistics statistics, float delta, float* products,
              float* cotangents) {
  const ScoreRow row = given;
  for_each_vector(row, [&](int64_t i, auto lanes) HWY_ATTR {
    const Floats weights =
        hn::Mul(shifted_exp(lanes.load(products + i), row.scale, statistics.row_max),
                constant(statistics.inverse_sum));
    const Floats excess = hn::Sub(lanes.load(cotangents + i), constant(delta));
    lanes.store(weights, products + i);
    lanes.store(hn::Mul(hn::Mul(weights, excess), constant(row.scale)), cotangents + i);
  });
  clear_hidden(row, products);
  clear_hidden(row, cotangents);
}

}  // namespace

SoftmaxKernels find_softmax_kernels() { return {forward, backward}; }

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_softmax_kernels);

SoftmaxKernels softmax_kernels() { return HWY_DYNAMIC_DISPATCH(find_softmax_kernels)(); }

}  // namespace numweft::cpu
#endif
