// Elementary functions of ordinary arguments, in float32 and float64: those that are finite, and
// far from overflow and underflow. Leaving the rest to SLEEF makes these two to five times as fast
// as its own. Highway includes this once for each instruction set.

#if defined(NUMWEFT_ORDINARY_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_ORDINARY_FUNCTIONS_INL_H
#undef NUMWEFT_ORDINARY_FUNCTIONS_INL_H
#else
#define NUMWEFT_ORDINARY_FUNCTIONS_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <limits>
#include <numbers>
#include <utility>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
class Ordinary {
  using Tag = hn::ScalableTag<T>;
  using V = hn::Vec<Tag>;
  using Mask = hn::Mask<Tag>;

 public:
  struct Result {
    V value;
    /// The lanes whose arguments were ordinary. The other lanes' values mean nothing.
    Mask is_right;
  };

  static Result expm1(V x) {
    return {hn::CopySign(exp_less_one(hn::Max(x, set(-40))), x), hn::Lt(x, set(kLargestExponent))};
  }

  static Result tanh(V x) {
    const V t = exp_less_one(hn::Min(hn::Abs(x), set(20)) * set(2));
    const V divisor = t + set(2);
    const V quotient = t / divisor;
    // This takes back the roundings of the divisor and the quotient, where they matter and
    // 1 - quotient has the digits to stand for 2 / divisor.
    const V residual = hn::IfThenElseZero(
        hn::Lt(t, set(1024)),
        hn::NegMulAdd(quotient, t - (divisor - set(2)), hn::NegMulAdd(quotient, divisor, t)));
    const V size = hn::MulAdd(residual, hn::NegMulAdd(quotient, set(0.5), set(0.5)), quotient);
    return {hn::CopySign(size, x), hn::Eq(x, x)};
  }

  static Result log1p(V x) {
    const auto exponent = nearest_exponent(x + set(1));
    // The 1 is scaled apart from x, whose last digits the sum has lost.
    const V one = without_exponent(set(1), hn::Min(exponent, hn::Set(IntegerTag(), 64)));
    const V f = without_exponent(x, exponent) + (one - set(1));
    const V s = unless_tiny(f) / (f + set(2));
    const V z = s * s;
    const V whole = hn::ConvertTo(Tag(), exponent);
    // log(1 + f) is 2 atanh(s), and 2s is f - sf.
    const V shortfall = hn::NegMulAdd(z, hn::MulAdd(z, atanh_tail(z), set(2.0 / 3)), f);
    const V small = f + hn::NegMulAdd(s, shortfall, whole * set(kRestOfLn2));
    return {hn::CopySign(hn::MulAdd(whole, set(kShortLn2), small), x),
            hn::And(hn::Gt(x, set(-1)), hn::Lt(x, hn::Inf(Tag())))};
  }

  static Result cbrt(V x) {
    const V a = hn::Abs(x);
    // The bits of a float are nearly its logarithm, so this is within 4% of 1 / cbrt(a).
    const V guess = hn::MulAdd(hn::ConvertTo(Tag(), bits(a)), set(-1.0 / 3),
                               set((kBias - 0.05) * 4 / 3 * kUnitsInOne));
    V inverse = hn::BitCast(Tag(), hn::ConvertTo(IntegerTag(), guess));
    // Each step multiplies by the binomial series of (1 - e) to the power -1/3.
    const auto error = [&]() HWY_ATTR {
      return hn::NegMulAdd(a * inverse, inverse * inverse, set(1));
    };
    const V e = error();
    inverse =
        hn::MulAdd(inverse * e, polynomial(e, 35.0 / 243, 14.0 / 81, 2.0 / 9, 1.0 / 3), inverse);
    if constexpr (!kIsFloat) inverse = hn::MulAdd(inverse * set(1.0 / 3), error(), inverse);
    // The last step is Newton's with an exact residual, so that a cube gives its root.
    const V slope = inverse * inverse;
    const V root = a * slope;
    const Pair square = product(root, root);
    const V residual = hn::MulAdd(square.low, root, hn::MulSub(square.high, root, a));
    return {hn::CopySign(hn::NegMulAdd(residual, slope * set(1.0 / 3), root), x),
            hn::Or(is_moderate(a), hn::Eq(a, set(0)))};
  }

  static Result atan(V x) { return atan2(x, set(1)); }

  static Result atan2(V y, V x) {
    const Mask is_steep = hn::Gt(hn::Abs(y), hn::Abs(x));
    const V larger = hn::IfThenElse(is_steep, hn::Abs(y), hn::Abs(x));
    const V smaller = hn::IfThenElse(is_steep, hn::Abs(x), hn::Abs(y));
    // From a slope of 1/2 on, the angle is measured from the diagonal. The difference is exact.
    const Mask is_diagonal = hn::Gt(smaller + smaller, larger);
    const V rise = hn::IfThenElse(is_diagonal, smaller - larger, smaller);
    const Pair run = sum(larger, hn::IfThenElseZero(is_diagonal, smaller));
    const V inverse = set(1) / run.high;
    const V t = rise * inverse;
    const V z = t * t;
    // The slope's rounding error is added back, times roughly the derivative there.
    const V error = hn::NegMulAdd(t, run.low, hn::NegMulAdd(t, run.high, rise)) * inverse;
    const V others = hn::MulAdd(t * z, atan_tail(z), hn::NegMulAdd(error, z * set(0.85), error));
    const Angle angle = Angle{hn::IfThenElseZero(is_diagonal, set(1)), t, others}
                            .taken_from(2, is_steep)
                            .taken_from(4, hn::IsNegative(x));
    return {hn::CopySign(angle.value(), y), hn::And(is_moderate(larger), hn::Eq(smaller, smaller))};
  }

  static Result asin(V x) {
    const Mask is_far = hn::Gt(hn::Abs(x), set(0.5));
    return {hn::CopySign(arc(x, is_far).taken_from(2, is_far).value(), x),
            hn::Le(hn::Abs(x), set(1))};
  }

  static Result acos(V x) {
    const Mask is_far = hn::Gt(hn::Abs(x), set(0.5));
    return {arc(x, is_far).taken_from(2, hn::Not(is_far)).taken_from(4, hn::IsNegative(x)).value(),
            hn::Le(hn::Abs(x), set(1))};
  }

  static Result pow(V x, V y) {
    const V a = hn::Abs(x);
    const Pair logarithm = wide_log(a);
    const Pair exponent = product(y, logarithm.high);
    const Power power(exponent.high, hn::MulAdd(y, logarithm.low, exponent.low));
    // One rounding at the end makes a power exact wherever a float holds it.
    const Pair head = sum(set(1), power.rest);
    const V size = (head.high + (head.low + power.curve)) * power.scale;
    const Mask is_whole = hn::Eq(hn::Round(y), y);
    const Mask is_odd = hn::And(is_whole, hn::Ne(hn::Round(y * set(0.5)), y * set(0.5)));
    const Mask is_zero = hn::And(hn::Eq(a, set(0)), hn::Gt(y, set(0)));
    const Mask is_in_range =
        hn::And(is_moderate(a), hn::Lt(hn::Abs(exponent.high), set(kLargestExponent)));
    return {hn::CopySign(hn::IfThenZeroElse(is_zero, size), hn::IfThenElseZero(is_odd, x)),
            hn::Or(is_zero, hn::And(is_in_range, hn::Or(is_whole, hn::Gt(x, set(0)))))};
  }

  static Result hypot(V x, V y) {
    const V larger = hn::Max(hn::Abs(x), hn::Abs(y));
    const V smaller = hn::Min(hn::Abs(x), hn::Abs(y));
    const V squares = hn::MulAdd(larger, larger, smaller * smaller);
    const Mask is_zero = hn::And(hn::Eq(x, set(0)), hn::Eq(y, set(0)));
    return {hn::Sqrt(squares),
            hn::Or(is_zero, hn::AndNot(hn::IsEitherNaN(x, y), is_moderate(squares)))};
  }

 private:
  using IntegerTag = hn::RebindToSigned<Tag>;
  using Integers = hn::Vec<IntegerTag>;
  using Limits = std::numeric_limits<T>;

  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  static constexpr int kFractionBits = Limits::digits - 1;
  static constexpr int kBias = Limits::max_exponent - 1;
  static constexpr double kUnitsInOne = 1 / Limits::epsilon();
  static constexpr double kHuge = Limits::max() / 8;
  /// Below this, exp and its reciprocal are normal numbers.
  static constexpr double kLargestExponent = kIsFloat ? 87 : 708;
  /// A first part of ln 2, with so few bits that its product with an exponent is exact.
  static constexpr double kShortLn2 = kIsFloat ? 0x1.62e4p-1 : 0x1.62e42fefa2p-1;
  static constexpr double kRestOfLn2 = kIsFloat ? 1.4286068203094173e-06 : 7.371002565167799e-13;

  static V set(double value) { return hn::Set(Tag(), static_cast<T>(value)); }
  static Integers bits(V x) { return hn::BitCast(IntegerTag(), x); }

  /// Whether `a` is positive, and sums and rounding errors of its size are normal numbers.
  static Mask is_moderate(V a) {
    return hn::And(hn::Gt(a, set(Limits::min() * kUnitsInOne * 64)), hn::Lt(a, set(kHuge)));
  }

  /// 0 in place of a number whose square is lost beside it. The square may be subnormal, and slow.
  static V unless_tiny(V x) {
    return hn::IfThenZeroElse(hn::Lt(hn::Abs(x), set(Limits::epsilon() / 8)), x);
  }

  /// Of degree 2 or more, with the highest power's coefficient first. Even and odd powers are
  /// summed side by side, since one long chain would leave the processor waiting.
  static V polynomial(V x, auto... given) {
    const std::array<double, sizeof...(given)> coefficients{given...};
    V ahead = set(coefficients[0]);
    V behind = set(coefficients[1]);
#pragma GCC unroll 16
    for (size_t i = 2; i + 1 < sizeof...(given); ++i)
      ahead = std::exchange(behind, hn::MulAdd(ahead, x * x, set(coefficients[i])));
    return hn::MulAdd(hn::MulAdd(ahead, x, behind), x, set(coefficients.back()));
  }

  // These are Chebyshev fits. z is the square of the argument.

  /// (exp(r) - 1 - r) / r², for r within ln(2) / 2 of 0.
  static V exp_tail(V r) {
    if constexpr (kIsFloat)
      return polynomial(r, 0.00019892008F, 0.0013933894F, 0.00833331F, 0.041666463F, 0.16666667F,
                        0.5F);
    return polynomial(r, 2.091577846431406e-09, 2.5105506645023565e-08, 2.755727074045303e-07,
                      2.755725470238583e-06, 2.480158732820053e-05, 0.0001984126987537228,
                      0.0013888888888882783, 0.008333333333325976, 0.04166666666666667,
                      0.1666666666666667, 0.5);
  }
  /// 2 (atanh(s) - s - s³ / 3) / s⁵, for s within 0.172 of 0.
  static V atanh_tail(V z) {
    if constexpr (kIsFloat) return polynomial(z, 0.23048232F, 0.28562236F, 0.40000015F);
    return polynomial(z, 0.11723170160841832, 0.11706237148811655, 0.13334804663624544,
                      0.1538459496307413, 0.181818183353876, 0.22222222221655907,
                      0.28571428571429364, 0.4);
  }
  /// (atan(t) - t) / t³, for t within 1/2 of 0.
  static V atan_tail(V z) {
    if constexpr (kIsFloat)
      return polynomial(z, 0.04225686F, -0.08235506F, 0.110068806F, -0.142798F, 0.19999875F,
                        -0.33333334F);
    return polynomial(z, -0.009215792047089858, 0.025006503566489507, -0.03806653672057366,
                      0.04628024868570153, -0.05240099507994713, 0.05879578429582425,
                      -0.06666435677235948, 0.07692294712540285, -0.09090908620322523,
                      0.11111111100917376, -0.14285714285599188, 0.19999999999999488,
                      -0.3333333333333333);
  }
  /// (asin(t) - t) / t³, for t within 1/2 of 0.
  static V asin_tail(V z) {
    if constexpr (kIsFloat)
      return polynomial(z, 0.033690847F, 0.017149238F, 0.031100662F, 0.044599403F, 0.07500094F,
                        0.16666666F);
    return polynomial(z, 0.028757851367421566, -0.014851887071247204, 0.01740087944269402,
                      0.005457506718640358, 0.01032281435018578, 0.011479177415184906,
                      0.013971212973552933, 0.017352392720869973, 0.02237217294214989,
                      0.030381944138531247, 0.04464285714635543, 0.07499999999998433,
                      0.16666666666666669);
  }

  /// A rounded number, and what the rounding took from it.
  struct Pair {
    V high;
    V low;
  };
  static Pair product(V a, V b) { return {a * b, hn::MulSub(a, b, a * b)}; }
  /// `a` is 0, or has the larger exponent.
  static Pair sum(V a, V b) { return {a + b, b - ((a + b) - a)}; }

  /// exp(x + low), as scale × (1 + rest + curve). Only `curve` is rounded, and it is below 0.07.
  struct Power {
    Power(V x, V low) {
      // The sum's last bits are the exponent field of the scale.
      const V shifter = set(1.5 * kUnitsInOne + kBias);
      const V shifted = hn::MulAdd(x, set(std::numbers::log2e), shifter);
      const V whole = shifted - shifter;
      scale = hn::BitCast(Tag(), hn::ShiftLeft<kFractionBits>(bits(shifted)));
      rest = hn::NegMulAdd(whole, set(kShortLn2), x);
      const V correction = hn::NegMulAdd(whole, set(kRestOfLn2), low);
      const V r = unless_tiny(rest + correction);
      curve = hn::MulAdd(r * r, exp_tail(r), correction);
    }

    V scale;
    V rest;
    V curve;
  };

  static V exp_less_one(V x) {
    const Power power(x, set(0));
    return hn::MulAdd(power.scale, power.curve,
                      hn::MulAdd(power.scale, power.rest, power.scale - set(1)));
  }

  /// The power of two that a positive normal number is within a factor of √2 of.
  static Integers nearest_exponent(V x) {
    return hn::ShiftRight<kFractionBits>(bits(x) - bits(set(std::numbers::sqrt2 / 2)));
  }
  static V without_exponent(V x, Integers exponent) {
    return hn::BitCast(Tag(), bits(x) - hn::ShiftLeft<kFractionBits>(exponent));
  }

  /// log(a) with ten more bits than a float has, since a power multiplies its error by up to 708.
  static Pair wide_log(V a) {
    const Integers exponent = nearest_exponent(a);
    const V f = without_exponent(a, exponent) - set(1);
    // log(1 + f) is 2 atanh(s), where s is f / (2 + f).
    const V inverse = set(1) / (f + set(2));
    const V s = f * inverse;
    const V s_low = hn::NegMulAdd(s, f, hn::NegMulAdd(s, set(2), f)) * inverse;
    const Pair z = product(s, s);
    const Pair cube = product(z.high, s);
    const V cube_low = hn::MulAdd(z.high * set(3), s_low, hn::MulAdd(z.low, s, cube.low));
    const Pair factor = sum(set(2.0 / 3), hn::MulAdd(s + s, s_low, z.high) * atanh_tail(z.high));
    const Pair tail = product(cube.high, factor.high);
    constexpr double kRestOfTwoThirds = 2.0 / 3 - static_cast<T>(2.0 / 3) + 3.700743415417188e-17;
    const V tail_low = hn::MulAdd(cube.high, factor.low + set(kRestOfTwoThirds),
                                  hn::MulAdd(cube_low, factor.high, tail.low));
    const V whole = hn::ConvertTo(Tag(), exponent);
    const Pair head = sum(whole * set(kShortLn2), s + s);
    const Pair total = sum(head.high, tail.high);
    return {total.high, hn::MulAdd(whole, set(kRestOfLn2), hn::MulAdd(s_low, set(2), tail_low)) +
                            (head.low + total.low)};
  }

  /// A whole number of eighths of a turn, and a series for the rest.
  struct Angle {
    V eighths;
    V first_term;
    V other_terms;

    /// In the lanes of `mask`, this angle subtracted from `whole` eighths.
    Angle taken_from(double whole, Mask mask) const {
      return {hn::IfThenElse(mask, set(whole) - eighths, eighths),
              hn::IfThenElse(mask, hn::Neg(first_term), first_term),
              hn::IfThenElse(mask, hn::Neg(other_terms), other_terms)};
    }

    V value() const {
      // A first part of π/4, whose small multiples are exact, and the rest.
      constexpr double kEighth = kIsFloat ? 0x1.921fb8p-1 : std::numbers::pi / 4;
      constexpr double kRest = std::numbers::pi / 4 - kEighth + 3.061616997868383e-17;
      const Pair head = sum(eighths * set(kEighth), first_term);
      return head.high + (head.low + hn::MulAdd(eighths, set(kRest), other_terms));
    }
  };

  /// asin|x|, or where x is far from 0, acos|x|, which is 2 asin √((1 - |x|) / 2).
  static Angle arc(V x, Mask is_far) {
    const V z = hn::IfThenElse(is_far, hn::NegMulAdd(hn::Abs(x), set(0.5), set(0.5)), x * x);
    const V first_term = hn::IfThenElse(is_far, hn::Sqrt(z * set(4)), hn::Abs(x));
    return {set(0), first_term, first_term * z * asin_tail(z)};
  }
};

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
