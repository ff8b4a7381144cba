#include <array>
#include <limits>

#include "backends/cpu/reduce/product_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduce/product_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/map/loop_shapes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

/// Takes floats apart as `ir::split_exponent` does, and adds up the exponents lane by lane.
template <class Tag>
class Splitter {
 public:
  using T = hn::TFromD<Tag>;
  using Integers = hn::RebindToSigned<Tag>;
  static constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;

  // An implicit constructor would not be compiled for this instruction set.
  Splitter() : fields_(hn::Zero(Integers())) {}

  /// The significands are below 4. Even those of subnormal numbers are so large that a product of
  /// five is normal.
  hn::Vec<Tag> operator()(hn::Vec<Tag> x) {
    const auto largest = hn::Set(Tag(), 1 / std::numeric_limits<T>::min());
    const auto infinity = hn::Set(Tag(), std::numeric_limits<T>::infinity());
    const auto power = hn::BitCast(Integers(), hn::Min(hn::And(x, infinity), largest));
    fields_ = hn::Add(fields_, hn::ShiftRight<kFractionBits>(power));
    ++count_;
    const auto twice_bias = hn::ShiftLeft<kFractionBits>(hn::Set(Integers(), 2 * kBias));
    return hn::Mul(x, hn::BitCast(Tag(), hn::Sub(twice_bias, power)));
  }

  hn::Vec<Integers> exponents() const {
    return hn::Sub(fields_, hn::Set(Integers(), count_ * kBias));
  }

 private:
  hn::Vec<Integers> fields_;
  int count_ = 0;
};

template <class T>
HWY_FLATTEN void multiply_into_one(void* significand, int64_t* exponent, const void* factors,
                                   int64_t count) {
  using Tag = hn::ScalableTag<T>;
  const Tag tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const auto one = hn::Set(tag, 1);
  const T* const x = static_cast<const T*>(factors);
  Splitter<Tag> split;
  auto product = one;
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    const auto pair = [&](int64_t at) HWY_ATTR {
      return hn::Mul(split(hn::LoadU(tag, x + at)), split(hn::LoadU(tag, x + at + lanes)));
    };
    product = split(hn::Mul(product, hn::Mul(pair(i), pair(i + 2 * lanes))));
  }
  for (; i < count; i += lanes)
    product = split(hn::Mul(product, split(hn::LoadNOr(one, tag, x + i, count - i))));

  std::array<T, hn::MaxLanes(tag)> parts;
  hn::StoreU(product, tag, parts.data());
  for (size_t left = parts.size() / 2; left > 0; left /= 2) {
    for (size_t lane = 0; lane < left; ++lane) parts[lane] *= parts[lane + left];
  }
  Splitter<Tag> last;
  T& total = *static_cast<T*>(significand);
  total = hn::GetLane(last(hn::Set(tag, total * parts[0])));
  *exponent +=
      hn::ReduceSum(hn::RebindToSigned<Tag>(), split.exponents()) + hn::GetLane(last.exponents());
}

template <class T>
HWY_FLATTEN void multiply_into_each(void* significands, int64_t* exponents, const void* factors,
                                    int64_t count) {
  const hn::ScalableTag<int64_t> wide;
  using Tag = hn::Rebind<T, hn::ScalableTag<int64_t>>;
  const Tag tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  T* const totals = static_cast<T*>(significands);
  const auto step = [&](int64_t i, const auto& load, const auto& store) HWY_ATTR {
    Splitter<Tag> split;
    const auto next = split(load(tag, static_cast<const T*>(factors) + i));
    store(split(hn::Mul(load(tag, totals + i), next)), tag, totals + i);
    if constexpr (sizeof(T) == 8) {
      store(hn::Add(load(wide, exponents + i), split.exponents()), wide, exponents + i);
    } else {
      const auto gained = hn::PromoteTo(wide, split.exponents());
      store(hn::Add(load(wide, exponents + i), gained), wide, exponents + i);
    }
  };
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    step(
        i, [](auto d, const auto* from) HWY_ATTR { return hn::LoadU(d, from); },
        [](auto x, auto d, auto* to) HWY_ATTR { hn::StoreU(x, d, to); });
  }
  if (const auto rest = static_cast<size_t>(count - i); rest != 0) {
    step(
        i, [rest](auto d, const auto* from) HWY_ATTR { return hn::LoadN(d, from, rest); },
        [rest](auto x, auto d, auto* to) HWY_ATTR { hn::StoreN(x, d, to, rest); });
  }
}

}  // namespace

ProductLoop find_product(DType type, bool into_one) {
  if (type == float32) return into_one ? multiply_into_one<float> : multiply_into_each<float>;
  return into_one ? multiply_into_one<double> : multiply_into_each<double>;
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_product);

ProductLoop find_product_loop(DType type, bool into_one) {
  return HWY_DYNAMIC_DISPATCH(find_product)(type, into_one);
}

}  // namespace numweft::cpu
#endif
