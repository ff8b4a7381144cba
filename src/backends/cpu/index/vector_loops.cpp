#include "backends/cpu/index/vector_loops.h"

#include <algorithm>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/index/vector_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class Index>
bool find_outside(const Index* indices, int64_t step, int64_t count, uint64_t below_zero,
                  uint64_t last) {
  // The distance to one end of the range or the other is negative for a bad index.
  uint64_t signs = 0;
  const auto add = [&](uint64_t index) { signs |= (index + below_zero) | (last - index); };
  if (step == 1) {
    for (int64_t i = 0; i < count; ++i) add(indices[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) add(indices[i * step]);
  }
  return signs >> 63 != 0;
}

void widen_and_add(double* totals, const float* terms, int64_t length) {
  for (int64_t i = 0; i < length; ++i) totals[i] += terms[i];
}

template <class Term>
void sum_lines(Term* row, const Term* start, const Term* const* lines, int64_t count,
               int64_t length) {
  using Total = std::conditional_t<std::is_same_v<Term, float>, double, Term>;
  const hn::ScalableTag<Total> wide;
  const hn::Rebind<Term, decltype(wide)> narrow;
  constexpr int64_t kLanes = hn::MaxLanes(wide);
  const auto add_columns = [&](int64_t first, const auto& load) HWY_ATTR {
    const auto widened = [&](const Term* from) HWY_ATTR {
      if constexpr (std::is_same_v<Term, Total>) {
        return load(from + first);
      } else {
        return hn::PromoteTo(wide, load(from + first));
      }
    };
    auto totals = widened(start);
    for (int64_t line = 0; line < count; ++line) totals = hn::Add(totals, widened(lines[line]));
    if constexpr (std::is_same_v<Term, Total>) {
      return totals;
    } else {
      return hn::DemoteTo(narrow, totals);
    }
  };
  int64_t first = 0;
  for (; first + kLanes <= length; first += kLanes) {
    const auto load = [&](const Term* from) HWY_ATTR { return hn::LoadU(narrow, from); };
    hn::StoreU(add_columns(first, load), narrow, row + first);
  }
  if (const int64_t left = length - first; left > 0) {
    const auto load = [&](const Term* from) HWY_ATTR { return hn::LoadN(narrow, from, left); };
    hn::StoreN(add_columns(first, load), narrow, row + first, left);
  }
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

template <class Index>
bool any_outside(const Index* indices, int64_t step, int64_t count, int64_t below_zero,
                 int64_t last) {
  HWY_EXPORT_T(Table, find_outside<Index>);
  return HWY_DYNAMIC_DISPATCH_T(Table)(indices, step, count, below_zero, last);
}

template bool any_outside(const int32_t*, int64_t, int64_t, int64_t, int64_t);
template bool any_outside(const int64_t*, int64_t, int64_t, int64_t, int64_t);

HWY_EXPORT(widen_and_add);

void add_widened(double* totals, const float* terms, int64_t length) {
  HWY_DYNAMIC_DISPATCH(widen_and_add)(totals, terms, length);
}

template <class Term>
void add_lines(Term* row, const Term* start, const Term* const* lines, int64_t count,
               int64_t length) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(sum_lines<Term>)(row, start, lines, count, length);
}

template void add_lines(float*, const float*, const float* const*, int64_t, int64_t);
template void add_lines(double*, const double*, const double* const*, int64_t, int64_t);
template void add_lines(uint64_t*, const uint64_t*, const uint64_t* const*, int64_t, int64_t);

}  // namespace numweft::cpu
#endif
