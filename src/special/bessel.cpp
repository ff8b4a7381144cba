// Bessel's and Airy's functions, Fresnel's integrals and the elliptic ones.

#include "special/double_double.h"
#include "special/records.h"

namespace numweft::special {
namespace formulas {
namespace {

using tables::Fit;

/// A complex number.
struct Wave {
  Value real;
  Value imag;

  Wave operator*(const Wave& other) const {
    return {real * other.real - imag * other.imag, real * other.imag + imag * other.real};
  }
};

Wave turned(Value angle) { return {ir::cos(angle), ir::sin(angle)}; }
Wave eighth_turns(Value like_this, int count) {
  return {like(like_this, std::cos(count * pi / 4)), like(like_this, std::sin(count * pi / 4))};
}
Wave amplitude(const Fit& even, const Fit& odd, Value x) {
  return {fitted(even, 1 / x / x), fitted(odd, 1 / x / x) / x};
}

/// The Hankel function J + iY, for x of 4 or more.
Wave hankel(int order, Value x) {
  const Wave slow = order == 0 ? amplitude(tables::kHankel0Even, tables::kHankel0Odd, x)
                               : amplitude(tables::kHankel1Even, tables::kHankel1Odd, x);
  const Wave wave = slow * eighth_turns(x, -2 * order - 1) * turned(x);
  const Value size = std::sqrt(2 / pi) / ir::sqrt(x);
  return {wave.real * size, wave.imag * size};
}

Value near_zero(int order, const Fit& fit, Value x) {
  return order == 0 ? ir::fma(x * x, fitted(fit, x * x), 1) : x * fitted(fit, x * x);
}

/// factor * exp(exponent), where the exponential alone may overflow.
Value grown(Value factor, Value exponent) {
  const Value root = ir::exp(exponent * 0.5);
  return rounded(factor * root) * root;
}

/// The power series in x whose coefficient k + 1 is coefficient k times ratio(k).
Value power_series(Value x, double first, int terms, FunctionRef<double(double)> ratio) {
  std::vector<double> coefficients{first};
  for (int k = 0; k + 1 < terms; ++k) coefficients.push_back(coefficients.back() * ratio(k));
  Value sum = like(x, coefficients.back());
  for (int k = terms - 2; k >= 0; --k) sum = ir::fma(sum, x, coefficients[k]);
  return sum;
}

/// For a derivative whose closed form divides by x, so that its own derivatives cancel near 0. Each
/// form gets only arguments at which it is finite.
Value series_or_closed(Value x, double radius, FunctionRef<Value(Value)> series,
                       FunctionRef<Value(Value)> closed) {
  const Value is_near = ir::abs(x) < radius;
  return select(is_near, series(select(is_near, x, 0)), closed(select(is_near, radius, x)));
}

/// The derivative of J₁, for a `sign` of -1, or of I₁.
Value first_order_slope(Value x, double sign, FunctionRef<Value(Value)> closed) {
  const auto series = [&](Value z) {
    return power_series(z * z, 0.5, is_double(z) ? 15 : 10, [&](double k) {
      return sign * (2 * k + 3) / (2 * k + 1) / (4 * (k + 1) * (k + 2));
    });
  };
  return series_or_closed(x, 2, series, closed);
}

template <int kOrder>
Value bessel_j(Value x) {
  const Value far = hankel(kOrder, ir::abs(x)).real;
  const Value value =
      select(ir::abs(x) <= 4, near_zero(kOrder, kOrder == 0 ? tables::kJ0 : tables::kJ1, x),
             kOrder == 0 ? far : select(x < 0, -far, far));
  return ir::with_derivative(value, {x}, [](const Values& v) {
    const auto closed = [](Value z) { return bessel_j<0>(z) - bessel_j<1>(z) / z; };
    return Values{kOrder == 0 ? -bessel_j<1>(v[0]) : first_order_slope(v[0], -1, closed)};
  });
}

template <int kOrder>
Value bessel_y(Value x) {
  const Value logarithmic =
      ir::log(x) * near_zero(kOrder, kOrder == 0 ? tables::kJ0 : tables::kJ1, x);
  const Value near = kOrder == 0
                         ? logarithmic * (2 / pi) + fitted(tables::kY0, x * x)
                         : (logarithmic - 1 / x) * (2 / pi) + x * fitted(tables::kY1, x * x);
  return ir::with_derivative(
      select(x == 0, -INFINITY, select(x <= 4, near, hankel(kOrder, x).imag)), {x},
      [](const Values& v) {
        // At 0 both terms are infinite and the second dominates, so the first is kept finite to
        // avoid NaN.
        return Values{kOrder == 0
                          ? -bessel_y<1>(v[0])
                          : bessel_y<0>(select(v[0] == 0, 1, v[0])) - bessel_y<1>(v[0]) / v[0]};
      });
}

template <int kOrder>
Value bessel_i(Value x) {
  const Value size = ir::abs(x);
  const Value far =
      grown(fitted(kOrder == 0 ? tables::kFarI0 : tables::kFarI1, 1 / size) / ir::sqrt(size), size);
  const Value value =
      select(size <= 4, near_zero(kOrder, kOrder == 0 ? tables::kI0 : tables::kI1, x),
             kOrder == 0 ? far : ir::copysign(far, x));
  return ir::with_derivative(value, {x}, [](const Values& v) {
    const auto closed = [](Value z) {
      // Where the first term has overflowed, it outweighs the second.
      const Value finite = select(ir::isinf(bessel_i<0>(z)), 2, z);
      return bessel_i<0>(z) - bessel_i<1>(finite) / finite;
    };
    return Values{kOrder == 0 ? bessel_i<1>(v[0]) : first_order_slope(v[0], 1, closed)};
  });
}

/// I, times exp(-|x|).
template <int kOrder>
Value scaled_bessel_i(Value x) {
  const Value size = ir::abs(x);
  const Value far =
      fitted(kOrder == 0 ? tables::kFarI0 : tables::kFarI1, 1 / size) / ir::sqrt(size);
  const Value near = near_zero(kOrder, kOrder == 0 ? tables::kI0 : tables::kI1, x) * ir::exp(-size);
  const Value value = select(size <= 4, near, kOrder == 0 ? far : ir::copysign(far, x));
  return ir::with_derivative(value, {x}, [](const Values& v) {
    const auto series = [](Value z) {
      return first_order_slope(z, 1, [](Value unused) { return unused; }) * ir::exp(-ir::abs(z));
    };
    const auto closed = [](Value z) { return scaled_bessel_i<0>(z) - scaled_bessel_i<1>(z) / z; };
    const Value growth =
        kOrder == 0 ? scaled_bessel_i<1>(v[0]) : series_or_closed(v[0], 2, series, closed);
    const Value sign = ir::cast(v[0] > 0, v[0].type()) - ir::cast(v[0] < 0, v[0].type());
    return Values{growth - sign * scaled_bessel_i<kOrder>(v[0])};
  });
}

template <int kOrder>
Value bessel_k(Value x) {
  const Value logarithmic =
      ir::log(x) * near_zero(kOrder, kOrder == 0 ? tables::kI0 : tables::kI1, x);
  const Value near = kOrder == 0 ? fitted(tables::kK0, x * x) - logarithmic
                                 : logarithmic + 1 / x + x * fitted(tables::kK1, x * x);
  const Value far =
      fitted(kOrder == 0 ? tables::kFarK0 : tables::kFarK1, 1 / x) / ir::sqrt(x) * ir::exp(-x);
  return ir::with_derivative(
      select(x == 0, INFINITY, select(x <= 2, near, far)), {x}, [](const Values& v) {
        return Values{kOrder == 0 ? -bessel_k<1>(v[0])
                                  : -bessel_k<0>(v[0]) - bessel_k<1>(v[0]) / v[0]};
      });
}

constexpr auto j0 = bessel_j<0>;
constexpr auto j1 = bessel_j<1>;
constexpr auto y0 = bessel_y<0>;
constexpr auto y1 = bessel_y<1>;
constexpr auto i0 = bessel_i<0>;
constexpr auto i1 = bessel_i<1>;
constexpr auto i0e = scaled_bessel_i<0>;
constexpr auto i1e = scaled_bessel_i<1>;
constexpr auto k0 = bessel_k<0>;
constexpr auto k1 = bessel_k<1>;

template <bool kIsBi, bool kIsSlope>
Value airy(Value x) {
  using namespace tables;
  const Value size = ir::abs(x);
  const Value root = ir::sqrt(size);
  // ζ is a phase or an exponent, which magnifies its rounding error, so it is a double-double.
  const DoubleDouble precise_root =
      fast_two_sum(root, (DoubleDouble::of(size) - two_product(root, root)).high / (root * 2));
  const DoubleDouble zeta = precise_root * DoubleDouble::of(size) / DoubleDouble::of(like(x, 1.5));
  const Value power = kIsSlope ? ir::sqrt(root) : 1 / ir::sqrt(root);

  const Fit& far = kIsBi ? (kIsSlope ? kFarBiSlope : kFarBi) : (kIsSlope ? kFarAiSlope : kFarAi);
  const Value is_beyond_range = size > 200;
  const DoubleDouble exponent = kIsBi ? zeta : -zeta;
  const Value right =
      select(is_beyond_range, select(ir::isinf(x), like(x, NAN), kIsBi ? INFINITY : 0),
             grown(fitted(far, 1 / zeta.high) * power * (exponent.low + 1), exponent.high));
  const Wave slow = kIsSlope ? amplitude(kAiryWaveSlopeEven, kAiryWaveSlopeOdd, zeta.high)
                             : amplitude(kAiryWaveEven, kAiryWaveOdd, zeta.high);
  const Wave wave =
      slow * eighth_turns(x, kIsSlope ? 3 : 1) * turned(-zeta.high) * turned(-zeta.low);
  const Value left =
      select(zeta.high * epsilon_of(x) < 16, (kIsBi ? wave.imag : wave.real) * power, NAN);
  const Value near = fitted(kIsBi ? (kIsSlope ? kBiSlope : kBi) : (kIsSlope ? kAiSlope : kAi), x);
  return ir::with_derivative(select(x > 2, right, select(x < -3, left, near)), {x},
                             [](const Values& v) {
                               const Value other = airy<kIsBi, !kIsSlope>(v[0]);
                               return Values{kIsSlope ? v[0] * other : other};
                             });
}

constexpr auto ai = airy<false, false>;
constexpr auto ai_slope = airy<false, true>;
constexpr auto bi = airy<true, false>;
constexpr auto bi_slope = airy<true, true>;

/// exp(iπx²/2). The argument is reduced from the exact double-double square, so large x keeps its
/// phase.
Wave chirp(Value x) {
  const DoubleDouble square = two_product(x, x);
  const auto reduced = [](Value part) { return rounded(part - ir::rint(part * 0.25) * 4); };
  return turned(ir::differentiated_as(reduced(square.high) + reduced(square.low), x * x) *
                (pi / 2));
}

template <bool kIsSine>
Value fresnel(Value x) {
  const Value size = ir::minimum(ir::abs(x), 1 / epsilon_of(x));
  const Value square = size * size;
  const Wave wave = amplitude(tables::kSpiralEven, tables::kSpiralOdd, square) * chirp(size);
  const Value far =
      select(size == ir::abs(x), 0.5 + (kIsSine ? wave.real : -wave.imag) / size, 0.5);
  const Value near = kIsSine ? size * square * fitted(tables::kFresnelS, square * square)
                             : size * fitted(tables::kFresnelC, square * square);
  return ir::with_derivative(
      ir::copysign(select(size > 1.6, far, near), x), {x},
      [](const Values& v) { return Values{kIsSine ? chirp(v[0]).imag : chirp(v[0]).real}; });
}

constexpr auto fresnel_s = fresnel<true>;
constexpr auto fresnel_c = fresnel<false>;

/// K, and E / K, by the arithmetic-geometric mean.
std::pair<Value, Value> elliptic(Value m) {
  Value a = like(m, 1);
  Value b = ir::sqrt(1 - m);
  Value ratio = 1 - m * 0.5;
  for (int step = 0; step < (is_double(m) ? 13 : 9); ++step) {
    const Value gap = (a - b) * 0.5;
    ratio = ratio - gap * gap * (1 << step);
    b = ir::sqrt(std::exchange(a, (a + b) * 0.5) * b);
  }
  return {pi / 2 / a, ratio};
}

/// π/8 times the hypergeometric function ₂F₁(a, 3/2; 2; m), for m up to ¼.
Value elliptic_slope_series(double a, Value m) {
  return power_series(m, pi / 8, is_double(m) ? 36 : 20,
                      [&](double k) { return (a + k) * (1.5 + k) / ((2 + k) * (1 + k)); });
}

Value ellipe(Value m);

Value ellipk(Value m) {
  const Value value = select(m == 1, INFINITY, select(m == -INFINITY, 0, elliptic(m).first));
  return ir::with_derivative(value, {m}, [](const Values& v) {
    return Values{series_or_closed(
        v[0], 0.25, [](Value z) { return elliptic_slope_series(1.5, z); },
        // At 1 both terms are infinite and the first dominates, so the second is kept finite to
        // avoid NaN.
        [](Value z) { return (ellipe(z) / (1 - z) - ellipk(select(z == 1, 0, z))) / z * 0.5; })};
  });
}

Value ellipe(Value m) {
  const Value value =
      select(m == 1, 1, select(m == -INFINITY, INFINITY, elliptic(m).first * elliptic(m).second));
  return ir::with_derivative(value, {m}, [](const Values& v) {
    return Values{series_or_closed(
        v[0], 0.25, [](Value z) { return -elliptic_slope_series(0.5, z); },
        [](Value z) { return (ellipe(z) - ellipk(z)) / z * 0.5; })};
  });
}

}  // namespace
}  // namespace formulas

NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, j0, "Bessel's function of the first kind and order 0.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, j1, "Bessel's function of the first kind and order 1.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, y0, "Bessel's function of the second kind and order 0.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, y1, "Bessel's function of the second kind and order 1.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, i0,
                "The modified Bessel function of the first kind and order 0.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, i1,
                "The modified Bessel function of the first kind and order 1.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, i0e, "i0(x) * exp(-abs(x)), without overflow.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, i1e, "i1(x) * exp(-abs(x)), without overflow.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, k0,
                "The modified Bessel function of the second kind and order 0.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, k1,
                "The modified Bessel function of the second kind and order 1.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, ellipk,
                "The complete elliptic integral of the first kind, of m = k².");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, ellipe,
                "The complete elliptic integral of the second kind, of m = k².");
NUMWEFT_SPECIAL_PART(airy, ai);
NUMWEFT_SPECIAL_PART(airy, ai_slope);
NUMWEFT_SPECIAL_PART(airy, bi);
NUMWEFT_SPECIAL_PART(airy, bi_slope);
NUMWEFT_SPECIAL_PART(fresnel, fresnel_s);
NUMWEFT_SPECIAL_PART(fresnel, fresnel_c);

AiryResult airy(const Tensor& x) {
  const auto part = [&](const Elementwise& record) {
    return apply_elementwise(record, {{Operand(x)}});
  };
  return {part(ai_record), part(ai_slope_record), part(bi_record), part(bi_slope_record)};
}

FresnelResult fresnel(const Tensor& x) {
  return {apply_elementwise(fresnel_s_record, {{Operand(x)}}),
          apply_elementwise(fresnel_c_record, {{Operand(x)}})};
}

}  // namespace numweft::special
