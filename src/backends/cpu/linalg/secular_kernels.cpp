#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/linalg/secular.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/secular_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<double>;
using Vector = hn::Vec<Tag>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());

/// The pole of each d, minus that of `origin`.
HWY_INLINE Vector distances(Vector d, double origin, bool are_squared) {
  const Vector origins = hn::Set(Tag(), origin);
  return are_squared ? hn::Mul(hn::Sub(d, origins), hn::Add(d, origins)) : hn::Sub(d, origins);
}

double distance(double d, double origin, bool are_squared) {
  return (d - origin) * (are_squared ? d + origin : 1);
}

/// Calls `visit` with the place, the count, z and z / (p - root), of each vector of some poles.
HWY_INLINE void each_quotient(const Poles poles, const double* z, SecularRoot root, int64_t begin,
                              int64_t end, const auto& visit) {
  const Tag tag;
  const auto gaps = [&](Vector d) HWY_ATTR {
    return hn::Sub(distances(d, root.origin, poles.are_squared), hn::Set(tag, root.offset));
  };
  for (; begin + kLanes <= end; begin += kLanes) {
    const Vector own = hn::LoadU(tag, z + begin);
    visit(begin, kLanes, own, hn::Div(own, gaps(hn::LoadU(tag, poles.d + begin))));
  }
  if (begin == end) return;
  const Vector own = hn::LoadN(tag, z + begin, end - begin);
  const Vector d = hn::LoadNOr(hn::Set(tag, root.origin), tag, poles.d + begin, end - begin);
  visit(begin, end - begin, own, hn::Div(own, gaps(d)));
}

/// The sum of some terms of the secular function, and its derivative.
struct Terms {
  double value;
  double slope;
};

HWY_INLINE Terms sum_terms(const Poles& poles, const double* z, SecularRoot root, int64_t begin,
                           int64_t end) {
  Vector value = hn::Zero(Tag());
  Vector slope = value;
  each_quotient(poles, z, root, begin, end,
                [&](int64_t /*first*/, int64_t /*count*/, Vector own, Vector quotient) HWY_ATTR {
                  value = hn::MulAdd(own, quotient, value);
                  slope = hn::MulAdd(quotient, quotient, slope);
                });
  return {hn::ReduceSum(Tag(), value), hn::ReduceSum(Tag(), slope)};
}

/// The root of c + near / (0 - t) + far / (other - t) that is between the poles, or else above
/// both.
double root_of_model(double c, double near, double far, double other, bool is_between) {
  const double a = c * other + near + far;
  const double root = std::sqrt(std::abs(a * a - 4 * c * near * other)) * (is_between ? 1 : -1);
  return a * root > 0 ? 2 * near * other / (a + root) : (a - root) / (2 * c);
}

// Each step solves a model with two poles that matches the function's value and slope. As in
// LAPACK, it changes between Li's "fixed weight" and "middle way" when it is slow. A bracket
// catches bad steps.
SecularRoot find_root(const Poles& poles, const double* z, int64_t i, double epsilon) {
  const int64_t count = poles.count;
  if (count == 1) return {poles.d[0], z[0] * z[0]};
  const bool is_last = i + 1 == count;
  const int64_t split = is_last ? i : i + 1;
  const double gap = distance(poles.d[split], poles.d[split - 1], poles.are_squared);
  double reach = is_last ? 0 : gap / 2;
  for (int64_t j = 0; is_last && j < count; ++j) reach += 2 * z[j] * z[j];

  // `sign` is that of the offset, whose magnitude is between `low` and `high`.
  SecularRoot root{poles.d[i], is_last ? reach / 2 : reach};
  double sign = 1;
  double low = 0;
  double high = reach;
  double last_value = INFINITY;
  bool has_fixed_weight = true;
  constexpr int kPatience = 16;
  for (int step = 0; step < 200; ++step) {
    const Terms below = sum_terms(poles, z, root, 0, split);
    const Terms above = sum_terms(poles, z, root, split, count);
    const double value = 1 + below.value + above.value;
    if (std::abs(value) <= 2 * epsilon * (1 + std::abs(below.value) + std::abs(above.value))) break;
    if (step == 0 && !is_last && value < 0) {
      root = {poles.d[split], -reach};
      sign = -1;
    }
    const double t = root.offset;
    (sign * value > 0 ? high : low) = sign * t;
    if (high - low <= 2 * epsilon * high) break;
    if (!is_last && std::abs(value) > std::abs(last_value) / 10) has_fixed_weight ^= true;
    last_value = value;

    const bool is_from_above = is_last || sign < 0;
    const double other = is_from_above ? -gap : gap;
    const double own = z[is_from_above ? split : split - 1];
    const double own_slope = is_from_above ? above.slope : below.slope;
    const double near_slope =
        has_fixed_weight ? std::min(own / t * (own / t), own_slope) : own_slope;
    const double far_slope = (is_from_above ? below.slope : above.slope) + (own_slope - near_slope);
    double next =
        sign * root_of_model(value + t * near_slope - (other - t) * far_slope, t * t * near_slope,
                             (other - t) * (other - t) * far_slope, other, !is_last);
    if (next == sign * t) break;
    if (!(next > low && next < high) || (step > kPatience && step % 2 == 0))
      next = low > 0 ? std::sqrt(low) * std::sqrt(high) : high / 256;
    root.offset = sign * next;
  }
  return root;
}

void fit(const Poles& poles, const SecularRoot* roots, int64_t begin, int64_t end, double* z) {
  const Tag tag;
  const Vector one = hn::Set(tag, 1);
  for (int64_t j = begin; j < end; j += kLanes) {
    const int64_t count = std::min(kLanes, end - j);
    const Vector d = hn::LoadNOr(hn::Set(tag, poles.d[j]), tag, poles.d + j, count);
    Vector product = one;
    for (int64_t i = 0; i < poles.count; ++i) {
      const Vector to_root =
          hn::Sub(distances(d, roots[i].origin, poles.are_squared), hn::Set(tag, roots[i].offset));
      const Vector to_pole = distances(d, poles.d[i], poles.are_squared);
      product = hn::Mul(
          product, hn::Div(to_root, hn::IfThenElse(hn::Eq(to_pole, hn::Zero(tag)), one, to_pole)));
    }
    hn::StoreN(hn::CopySign(hn::Sqrt(hn::Abs(product)), hn::LoadN(tag, z + j, count)), tag, z + j,
               count);
  }
}

double make_vector(const Poles& poles, const double* z, SecularRoot root, double* to) {
  Vector squares = hn::Zero(Tag());
  each_quotient(poles, z, root, 0, poles.count,
                [&](int64_t first, int64_t count, Vector /*own*/, Vector quotient) HWY_ATTR {
                  hn::StoreN(quotient, Tag(), to + first, count);
                  squares = hn::MulAdd(quotient, quotient, squares);
                });
  return hn::ReduceSum(Tag(), squares);
}

}  // namespace

SecularKernels find_secular_kernels() { return {find_root, fit, make_vector}; }

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_secular_kernels);

SecularKernels secular_kernels() { return HWY_DYNAMIC_DISPATCH(find_secular_kernels)(); }

}  // namespace numweft::cpu
#endif
