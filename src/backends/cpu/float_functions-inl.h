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

#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;

HWY_INLINE Floats constant(double value) { return hn::Set(FloatTag(), static_cast<float>(value)); }

/// The highest power's coefficient comes first.
HWY_INLINE Floats polynomial(Floats x, double highest, auto... others) {
  Floats sum = constant(highest);
  ((sum = hn::MulAdd(sum, x, constant(others))), ...);
  return sum;
}

/// exp(x) as exp(rest) times a power of two. `x` is from -110 to 89.
struct ReducedPower {
  HWY_INLINE explicit ReducedPower(Floats x)
      : exponent(hn::NearestInt(hn::Mul(x, constant(std::numbers::log2e)))) {
    const Floats whole = hn::ConvertTo(FloatTag(), exponent);
    // The first part of ln 2 has so few bits that its product is exact.
    constexpr double kShortLn2 = 0.693359375;
    rest = hn::MulAdd(whole, constant(kShortLn2 - std::numbers::ln2),
                      hn::NegMulAdd(whole, constant(kShortLn2), x));
  }

  HWY_INLINE Floats of_rest() const {
    return polynomial(rest, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1);
  }

  HWY_INLINE Floats scaled(Floats x) const {
#if HWY_TARGET == HWY_AVX3
    return Floats{_mm512_scalef_ps(x.raw, hn::ConvertTo(FloatTag(), exponent).raw)};
#else
    // Two factors reach the subnormals and infinity, which one exponent field cannot.
    const auto half = hn::ShiftRight<1>(exponent);
    const auto power_of_two = [](auto n) HWY_ATTR {
      return hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::Add(n, hn::Set(IntegerTag(), 127))));
    };
    return hn::Mul(hn::Mul(x, power_of_two(half)), power_of_two(hn::Sub(exponent, half)));
#endif
  }

  using IntegerTag = hn::RebindToSigned<FloatTag>;
  hn::Vec<IntegerTag> exponent;
  Floats rest;
};

struct FloatExp {
  HWY_INLINE Floats operator()(FloatTag /*tag*/, Floats x) const {
    const ReducedPower power(hn::Min(hn::Max(x, constant(-105)), constant(89)));
    return hn::IfThenElse(hn::IsNaN(x), x, power.scaled(power.of_rest()));
  }
};

// The other polynomials are minimax fits, with each coefficient rounded before the next was found.

struct FloatTanh {
  HWY_INLINE Floats operator()(FloatTag /*tag*/, Floats x) const {
    const Floats a = hn::Min(hn::Abs(x), constant(10));
    const ReducedPower power(hn::Add(a, a));
    const Floats far = hn::Sub(
        constant(1), hn::Div(constant(2), hn::Add(power.scaled(power.of_rest()), constant(1))));
    // The cube of a smaller number would be subnormal, and slow.
    const Floats small = hn::IfThenZeroElse(hn::Lt(a, constant(1e-5)), a);
    const Floats square = hn::Mul(small, small);
    const Floats near = hn::MulAdd(
        hn::Mul(square, a),
        polynomial(square, -0.005716198F, 0.020649707F, -0.053743172F, 0.13331486F, -0.33333284F),
        a);
    const Floats size = hn::IfThenElse(hn::Lt(a, constant(0.625)), near, far);
    return hn::IfThenElse(hn::IsNaN(x), x, hn::CopySignToAbs(size, x));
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
    const Floats head =
        hn::And(a, hn::BitCast(FloatTag(), hn::Set(ReducedPower::IntegerTag(), -4096)));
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
