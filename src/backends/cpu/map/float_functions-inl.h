// The float32 functions that networks spend their time in. SLEEF's are a call for each vector, and
// take several times as long as these do inlined. Highway includes this once for each instruction
// set.

#if defined(NUMWEFT_FLOAT_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_FLOAT_FUNCTIONS_INL_H
#undef NUMWEFT_FLOAT_FUNCTIONS_INL_H
#else
#define NUMWEFT_FLOAT_FUNCTIONS_INL_H
#endif

#include <hwy/highway.h>

#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
using IntegerTag = hn::RebindToSigned<FloatTag>;
using Integers = hn::Vec<IntegerTag>;

/// A first part of ln 2, with so few bits that its product with an exponent is exact.
inline constexpr double kShortLn2 = 0.693359375;

HWY_INLINE Floats constant(double value) { return hn::Set(FloatTag(), static_cast<float>(value)); }

/// The highest power's coefficient comes first.
HWY_INLINE Floats polynomial(Floats x, double highest, auto... others) {
  Floats sum = constant(highest);
  ((sum = hn::MulAdd(sum, x, constant(others))), ...);
  return sum;
}

/// `n` is from -126 to 127.
HWY_INLINE Floats power_of_two(Integers n) {
  return hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::Add(n, hn::Set(IntegerTag(), 127))));
}

/// exp(x) as exp(rest) times a power of two. `x` is from -110 to 89.
struct ReducedPower {
  HWY_INLINE explicit ReducedPower(Floats x)
      : exponent(hn::NearestInt(hn::Mul(x, constant(std::numbers::log2e)))) {
    const Floats whole = hn::ConvertTo(FloatTag(), exponent);
    rest = hn::MulAdd(whole, constant(kShortLn2 - std::numbers::ln2),
                      hn::NegMulAdd(whole, constant(kShortLn2), x));
  }

  HWY_INLINE ReducedPower(Integers exponent, Floats rest) : exponent(exponent), rest(rest) {}

  HWY_INLINE Floats of_rest() const {
    return polynomial(rest, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1);
  }

  HWY_INLINE Floats scaled(Floats x) const {
#if HWY_TARGET == HWY_AVX3
    return Floats{_mm512_scalef_ps(x.raw, hn::ConvertTo(FloatTag(), exponent).raw)};
#else
    // Two factors reach the subnormals and infinity, which one exponent field cannot.
    const auto half = hn::ShiftRight<1>(exponent);
    return hn::Mul(hn::Mul(x, power_of_two(half)), power_of_two(hn::Sub(exponent, half)));
#endif
  }

  Integers exponent;
  Floats rest;
};

struct FloatExp {
  HWY_INLINE Floats operator()(FloatTag /*tag*/, Floats x) const {
    const ReducedPower power(hn::Min(hn::Max(x, constant(-105)), constant(89)));
    return hn::IfThenElse(hn::IsNaN(x), x, power.scaled(power.of_rest()));
  }
};

struct FloatExp2 {
  HWY_INLINE Floats operator()(FloatTag /*tag*/, Floats x) const {
    const Floats a = hn::Min(hn::Max(x, constant(-152)), constant(129));
    const Integers whole = hn::NearestInt(a);
    const Floats fraction = hn::Sub(a, hn::ConvertTo(FloatTag(), whole));
    const ReducedPower power(whole, hn::Mul(fraction, constant(std::numbers::ln2)));
    return hn::IfThenElse(hn::IsNaN(x), x, power.scaled(power.of_rest()));
  }
};

// The other polynomials are minimax fits, with each coefficient rounded before the next was found.

/// The power of two that a positive normal number is within a factor of √2 of.
HWY_INLINE Integers nearest_exponent(Floats x) {
  return hn::ShiftRight<23>(hn::Sub(hn::BitCast(IntegerTag(), x),
                                    hn::BitCast(IntegerTag(), constant(std::numbers::sqrt2 / 2))));
}

HWY_INLINE Floats without_exponent(Floats x, Integers exponent) {
  return hn::BitCast(FloatTag(),
                     hn::Sub(hn::BitCast(IntegerTag(), x), hn::ShiftLeft<23>(exponent)));
}

/// log(x), given that x is 1 + f times a power of two if it is positive and finite.
HWY_INLINE Floats logarithm(Floats x, Floats f, Integers exponent) {
  const Floats whole = hn::ConvertTo(FloatTag(), exponent);
  const Floats small =
      hn::MulAdd(hn::Mul(f, f),
                 polynomial(f, -0.07636356F, 0.12762144F, -0.131596F, 0.14201586F, -0.1662341F,
                            0.20001242F, -0.2500082F, 0.3333333F, -0.5),
                 hn::Mul(whole, constant(std::numbers::ln2 - kShortLn2)));
  const Floats value = hn::MulAdd(whole, constant(kShortLn2), hn::Add(f, small));
  const Floats infinity = hn::Inf(FloatTag());
  const Floats unless_positive = hn::IfThenElse(hn::Eq(x, constant(0)), hn::Neg(infinity),
                                                constant(std::numeric_limits<float>::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, constant(0)), hn::IfThenElse(hn::Lt(x, infinity), value, x),
                        unless_positive);
}

struct FloatLog {
  HWY_INLINE Floats operator()(FloatTag /*tag*/, Floats x) const {
    const auto is_subnormal = hn::Lt(x, constant(std::numeric_limits<float>::min()));
    const Floats normal = hn::IfThenElse(is_subnormal, hn::Mul(x, constant(0x1p23)), x);
    const Integers lift =
        hn::IfThenElseZero(hn::RebindMask(IntegerTag(), is_subnormal), hn::Set(IntegerTag(), 23));
    const Integers exponent = nearest_exponent(normal);
    return logarithm(x, hn::Sub(without_exponent(normal, exponent), constant(1)),
                     hn::Sub(exponent, lift));
  }
};

/// For a from 0 up, erfc(a) is exp(-a²) / (1 + 2a), times a factor between 1 and 1.3.
struct FloatErfc {
  HWY_INLINE Floats operator()(FloatTag /*tag*/, Floats x) const {
    const Floats a = hn::Min(hn::Abs(x), constant(10.25));
    const Floats w = hn::Div(a, hn::Add(a, constant(2)));
    const Floats excess = hn::Mul(
        w, polynomial(hn::Sub(w, constant(0.5)), -0.20521763F, -0.21294133F, 0.27418044F,
                      0.41546977F, -0.46553513F, -0.634506F, 1.6296864F, -1.4789691F, 0.5539568F));
    // The square of its first twelve bits is exact.
    const Floats head = hn::And(a, hn::BitCast(FloatTag(), hn::Set(IntegerTag(), -4096)));
    ReducedPower power(hn::Mul(hn::Neg(head), head));
    power.rest = hn::MulAdd(hn::Sub(head, a), hn::Add(head, a), power.rest);
    const Floats bell = power.of_rest();
    const Floats tail = power.scaled(
        hn::Div(hn::MulAdd(bell, excess, bell), hn::MulAdd(a, constant(2), constant(1))));
    const Floats value = hn::IfThenElse(hn::Lt(x, constant(0)), hn::Sub(constant(2), tail), tail);
    return hn::IfThenElse(hn::IsNaN(x), x, value);
  }
};

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
