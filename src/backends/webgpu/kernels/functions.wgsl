// The named functions. WGSL's own are inexact near zero, and undefined for NaN, infinities and large
// arguments. None of these counts on fma being fused, or on sums keeping their order, and extra
// precision comes from 64-bit integers. Subnormal inputs may count as zero.

const LN2 = 0.6931471805599453;
const LOG2E = 1.4426950408889634;
const PI = 3.141592653589793;
const ONE = 0x3F800000u;
const SMALLEST_NORMAL = 0x00800000u;

fn or_nan(y: f32, is_undefined: bool) -> f32 { return choose(y, opaque(NAN), is_undefined); }
fn is_negative(x: f32) -> bool { return rank(x) < 0; }

fn magnitude_f32(x: f32) -> f32 { return with_sign(x, 0u); }

fn whole(x: f32, rounded: f32) -> f32 {
  return choose(with_sign(rounded, sign_bit(x)), x, magnitude_bits(x) >= 0x4B000000u);
}
fn trunc_f32(x: f32) -> f32 { return whole(x, trunc(x)); }
fn round_f32(x: f32) -> f32 { return whole(x, round(x)); }
fn floor_f32(x: f32) -> f32 { return whole(x, select(floor(x), min(floor(x), -1.0), is_negative(x))); }
fn ceil_f32(x: f32) -> f32 { return negate(floor_f32(negate(x))); }

fn sqrt_f32(x: f32) -> f32 {
  var root = fixed(sqrt(x));
  if (!IS_SOFTWARE) {
    let better = fma(fma(-root, root, x), 0.5 / root, root);
    root = choose(root, better, is_finite(better));
  }
  return or_nan(choose(root, x, !is_finite(x) | (rank(x) == 0)), is_negative(x));
}

fn power_of_two(n: i32) -> f32 { return opaque(u32(n + 127) << 23u); }

// x * 2^n, for n from -252 to 254.
fn scaled(x: f32, n: i32) -> f32 { return fixed(x * power_of_two(n >> 1u)) * power_of_two(n - (n >> 1u)); }

// For |r| <= ln(2) / 2, by Taylor's series.
fn small_expm1(r: f32) -> f32 {
  let tail = fma(fma(fma(fma(r, 1.0 / 5040, 1.0 / 720), r, 1.0 / 120), r, 1.0 / 24), r, 1.0 / 6);
  return fma(fma(tail, r, 0.5), r * r, r);
}

// x - n ln(2). The first part of the constant has so few bits that its product is exact.
fn less_ln2(x: f32, n: f32) -> f32 { return fma(n, 2.12194440e-4, fixed(fma(n, -0.693359375, x))); }

fn bounded(x: f32, limit: f32) -> f32 {
  return bitcast<f32>(min(magnitude_bits(x), bitcast<u32>(limit)) | sign_bit(x));
}

// Adding this to a small float rounds it to a whole number, which then lies in the low bits of the
// sum. That is several times as fast as `round` and a conversion.
const ROUNDER = 0x1.8p23f;
fn whole_part(biased: f32) -> f32 { return fixed(biased - ROUNDER); }
// Multiplies by 2 to the power of that whole number. The result must be normal.
fn with_exponent(x: f32, biased: f32) -> u32 { return bitcast<u32>(x) + (bitcast<u32>(biased) << 23u); }

fn exp_f32(x: f32) -> f32 {
  let biased = fixed(fma(x, LOG2E, ROUNDER));
  let normal = with_exponent(1.0 + fixed(small_expm1(less_ln2(x, whole_part(biased)))), biased);
  // The result is normal from -87.34 to 88.72.
  let is_normal = has_bits(x, 0u, 0x42B17217u) | has_bits(x, SIGN, 0xC2AEAC4Fu);
  let extreme = select(max(bitcast<u32>(x), INFINITY), 0u, has_bits(x, SIGN, SIGN | INFINITY));
  return bitcast<f32>(select(extreme, normal, is_normal));
}

fn exp2_f32(x: f32) -> f32 {
  let t = bounded(x, 160.0);
  let n = round(t);
  return choose(scaled(1.0 + fixed(small_expm1(fixed(t - n) * LN2)), i32(n)), x, is_nan(x));
}

fn expm1_f32(x: f32) -> f32 {
  let t = bounded(x, 20.0);
  let n = round(t * LOG2E);
  let power = power_of_two(i32(n));
  let moderate = fixed(power * small_expm1(less_ln2(t, n))) + fixed(power - 1.0);
  return choose(choose(moderate, exp_f32(x), is_less(20.0, x)), x, is_nan(x) | (magnitude_bits(x) < 0x33000000u));
}

// Near zero it is a Chebyshev fit. Further out the quotient is small beside 1, which hides the errors
// of WGSL's own exp2 and division.
fn tanh_f32(x: f32) -> f32 {
  let a = bounded(magnitude_f32(x), 10.0);
  let z = a * a;
  let p = fma(fma(fma(fma(z, -0.00609671417, 0.020997179), z, -0.0538509096), z, 0.133327697), z, -0.333333289);
  let y = choose(fma(a * z, p, a), 1.0 - 2.0 / (exp2(a * (2 * LOG2E)) + 1.0), a > 0.625);
  return choose(with_sign(y, sign_bit(x)), x, is_nan(x) | (magnitude_bits(x) < 0x39000000u));
}

// A positive x is mantissa * 2^exponent, with the mantissa from sqrt(1/2) to sqrt(2).
struct Parts {
  mantissa: f32,
  exponent: i32,
}

fn parts_of(x: f32) -> Parts {
  let is_subnormal = magnitude_bits(x) < SMALLEST_NORMAL;
  let bits = select(magnitude_bits(x), bitcast<u32>(f32(magnitude_bits(x))), is_subnormal);
  let exponent = (i32(bits) - 0x3F3504F3) >> 23u;
  return Parts(bitcast<f32>(i32(bits) - (exponent << 23u)), exponent - select(0, 149, is_subnormal));
}

// atanh(s) / s - 1, for z = s * s.
fn atanh_tail(z: f32) -> f32 { return z * fma(fma(fma(fma(z, 1.0 / 11, 1.0 / 9), z, 1.0 / 7), z, 0.2), z, 1.0 / 3); }

// log(1 + f), for f from sqrt(1/2) - 1 to sqrt(2) - 1.
fn small_log1p(f: f32) -> f32 {
  let twice_s = 2.0 * divide(f, 2.0 + f);
  return fma(twice_s, atanh_tail(0.25 * twice_s * twice_s), twice_s);
}

// `unit` is the logarithm of 2 in the wanted base, and `factor` that of e.
fn logarithm(x: f32, unit: f32, factor: f32) -> f32 {
  let parts = parts_of(x);
  let y = fma(f32(parts.exponent), unit, fixed(small_log1p(fixed(parts.mantissa - 1.0)) * factor));
  return or_nan(choose(choose(y, x, !is_finite(x)), opaque(SIGN | INFINITY), rank(x) == 0), is_negative(x));
}
fn log_f32(x: f32) -> f32 { return logarithm(x, LN2, 1.0); }
fn log2_f32(x: f32) -> f32 { return logarithm(x, 1.0, LOG2E); }
fn log10_f32(x: f32) -> f32 { return logarithm(x, 0.3010299956639812, 0.4342944819032518); }

fn log1p_f32(x: f32) -> f32 {
  let y = choose(log_f32(fixed(1.0 + x)), small_log1p(x), is_less(-0.29, x) & is_less(x, 0.41));
  return choose(y, x, magnitude_bits(x) < 0x33000000u);
}

fn cbrt_f32(x: f32) -> f32 {
  let parts = parts_of(x);
  let thirds = (parts.exponent + 150) / 3 - 50;
  let m = parts.mantissa * power_of_two(parts.exponent - 3 * thirds);
  var root = fixed(exp2(log2(m) / 3.0));
  for (var i = 0; i < 2; i++) { root = fixed(root - fixed(root - divide(m, root * root)) / 3.0); }
  return choose(with_sign(root * power_of_two(thirds), sign_bit(x)), x, !is_finite(x) | (rank(x) == 0));
}

// The significand of a finite float as an integer, and the exponent of its last place.
fn significand(x: f32) -> u32 {
  return (magnitude_bits(x) & 0x7FFFFFu) | select(SMALLEST_NORMAL, 0u, magnitude_bits(x) < SMALLEST_NORMAL);
}
fn last_place(x: f32) -> i32 { return max(i32(magnitude_bits(x) >> 23u), 1) - 150; }

// log2(x), with 54 bits after the point, of which about 30 leading ones are right.
fn wide_log2(x: f32) -> i64 {
  let parts = parts_of(x);
  let f = fixed(parts.mantissa - 1.0);
  let s = divide(f, 2.0 + f);
  let whole_f = i64(i32(f * 0x1p24f));
  // log2(m) / (m - 1) is 2 log2(e) / (m + 1) * atanh(s) / s, here with 30 bits after the point.
  let leading = 51978566788454384li / (whole_f + (2li << 24u));
  let ratio = leading + i64(i32(f32(leading) * atanh_tail(s * s)));
  return (i64(parts.exponent) << 54u) + whole_f * ratio;
}

// |x|^y, for finite x and y that are not 0.
fn positive_power(x: f32, y: f32) -> f32 {
  let logarithm = wide_log2(x);
  let rough = f32(logarithm) * 0x1p-54f * y;
  if (magnitude_bits(rough) > 0x43200000u) { return exp2_f32(rough); }
  // The logarithm's top 38 bits times y's 24, brought to 32 bits after the point.
  let dropped = max(last_place(f32(logarithm)) - 14, 0);
  let product = (logarithm >> u32(dropped)) * i64(significand(y));
  let shift = 22 - dropped - last_place(y);
  var exponent = select(product >> u32(clamp(shift, 0, 63)), product << u32(clamp(-shift, 0, 63)), shift < 0);
  if (sign_bit(y) != 0u) { exponent = -exponent; }
  let n = (exponent + (1li << 31u)) >> 32u;
  return scaled(1.0 + fixed(small_expm1(f32(i32(exponent - (n << 32u))) * (LN2 * 0x1p-32f))), i32(n));
}

fn pow_f32(x: f32, y: f32) -> f32 {
  if (rank(y) == 0 || bitcast<u32>(x) == ONE) { return 1.0; }
  if (!are_numbers(x, y)) { return opaque(NAN); }
  let is_whole = rank(trunc_f32(y)) == rank(y);
  let is_odd = is_whole && magnitude_bits(y) < 0x4B800000u && (i32(y) & 1) != 0;
  let base = magnitude_f32(x);
  var power = 1.0;
  if (magnitude_bits(x) == ONE) {
  } else if (rank(x) == 0 || !is_finite(x) || !is_finite(y)) {
    power = opaque(select(0u, INFINITY, (magnitude_bits(x) > ONE) == (sign_bit(y) == 0u)));
  } else if (is_whole && y > 0.0 && y <= 8.0) {
    // Small powers of small whole numbers come out exact.
    for (var i = 0; i < i32(y); i++) { power *= base; }
  } else {
    power = positive_power(base, y);
  }
  return or_nan(with_sign(power, select(0u, sign_bit(x), is_odd)), is_negative(x) && is_finite(x) && !is_whole);
}

fn fmod_f32(x: f32, y: f32) -> f32 {
  if (!is_finite(x) || is_nan(y) || rank(y) == 0) { return opaque(NAN); }
  if (magnitude_bits(x) < magnitude_bits(y)) { return x; }
  let divisor = u64(significand(y));
  var rest = u64(significand(x)) % divisor;
  for (var left = last_place(x) - last_place(y); left > 0; left -= 40) {
    rest = (rest << u32(min(left, 40))) % divisor;
  }
  return with_sign(scaled(f32(u32(rest)), last_place(y)), sign_bit(x));
}

fn hypot_f32(x: f32, y: f32) -> f32 {
  if (magnitude_bits(x) == INFINITY || magnitude_bits(y) == INFINITY) { return opaque(INFINITY); }
  let large = bitcast<f32>(max(magnitude_bits(x), magnitude_bits(y)));
  let small = bitcast<f32>(min(magnitude_bits(x), magnitude_bits(y)));
  if (is_nan(large) || magnitude_bits(small) < SMALLEST_NORMAL) { return large; }
  let exponent = parts_of(large).exponent;
  let a = fixed(scaled(large, -exponent));
  let b = fixed(scaled(small, -exponent));
  return scaled(sqrt_f32(fma(a, a, b * b)), exponent);
}

// |x| is quadrant * pi / 2 + angle, with the angle within pi / 4 of zero.
struct Turn {
  angle: f32,
  quadrant: u32,
}

// Up to 128 it is Cody and Waite's reduction: the first two parts of pi / 2 have so few bits that
// their products are exact. Beyond, it is Payne and Hanek's: only 96 bits of 2 / pi matter to the last
// two bits of the quadrant and to the fraction after them.
fn turn_of(x: f32) -> Turn {
  if (magnitude_bits(x) <= 0x43000000u) {
    let a = magnitude_f32(x);
    let n = round(a * (2 / PI));
    let rest = fixed(fma(n, 4.45445766672492e-06, fixed(fma(n, -1.57080078125, a))));
    return Turn(choose(fixed(fma(n, -2.563344152e-12, rest)), a, n == 0.0), u32(n));
  }
  var two_over_pi = array(0u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u, 0xDB629599u, 0x3C439041u, 0xFE5163ABu);
  let start = u32(min(last_place(x), 104) + 30);
  var product = 0lu;
  for (var i = 0u; i < 3u; i++) {
    let pair = (u64(two_over_pi[start / 32u + i]) << 32u) | u64(two_over_pi[start / 32u + i + 1u]);
    let term = ((pair << (start % 32u)) >> 32u) * u64(significand(x));
    product += select(select(term >> 32u, term, i == 1u), term << 32u, i == 0u);
  }
  let quadrant = (product + (1lu << 61u)) >> 62u;
  return Turn(fixed(f32(bitcast<i64>(product - (quadrant << 62u))) * (PI * 0x1p-63f)), u32(quadrant));
}

fn small_sin(r: f32) -> f32 {
  let z = r * r;
  return fma(r * z, fma(fma(fma(z, 1.0 / 362880, -1.0 / 5040), z, 1.0 / 120), z, -1.0 / 6), r);
}

fn small_cos(r: f32) -> f32 {
  let z = r * r;
  return fma(z, fma(fma(fma(fma(z, -1.0 / 3628800, 1.0 / 40320), z, -1.0 / 720), z, 1.0 / 24), z, -0.5), 1.0);
}

fn sine_of(turn: Turn, quarter_turns: u32, sign: u32) -> f32 {
  let quadrant = turn.quadrant + quarter_turns;
  let y = choose(small_sin(turn.angle), small_cos(turn.angle), (quadrant & 1u) != 0u);
  return bitcast<f32>(bitcast<u32>(y) ^ ((quadrant & 2u) << 30u) ^ sign);
}

fn sin_f32(x: f32) -> f32 { return or_nan(sine_of(turn_of(x), 0u, sign_bit(x)), !is_finite(x)); }
fn cos_f32(x: f32) -> f32 { return or_nan(sine_of(turn_of(x), 1u, 0u), !is_finite(x)); }

fn tan_f32(x: f32) -> f32 {
  let turn = turn_of(x);
  return or_nan(divide(sine_of(turn, 0u, sign_bit(x)), sine_of(turn, 1u, 0u)), !is_finite(x));
}

// For t from 0 to 1. Above tan(pi / 8) it is measured from pi / 4, and then Taylor's series serves.
fn unit_atan(t: f32) -> f32 {
  let is_large = t > 0.41421356;
  let r = choose(t, divide(t - 1.0, t + 1.0), is_large);
  let z = r * r;
  var series = 1.0 / 17;
  for (var n = 15.0; n > 1.0; n -= 2.0) { series = fma(series, -z, 1.0 / n); }
  return fixed(fma(-r * z, series, r)) + select(0.0, PI / 4, is_large);
}

fn atan2_f32(y: f32, x: f32) -> f32 {
  let large = max(magnitude_bits(x), magnitude_bits(y));
  let small = min(magnitude_bits(x), magnitude_bits(y));
  var ratio = divide(bitcast<f32>(small), bitcast<f32>(large));
  ratio = choose(choose(ratio, 1.0, small == large), 0.0, small == 0u || (small != large && (large < SMALLEST_NORMAL || large == INFINITY)));
  var angle = fixed(unit_atan(ratio));
  angle = fixed(choose(angle, PI / 2 - angle, magnitude_bits(y) > magnitude_bits(x)));
  return or_nan(with_sign(choose(angle, PI - angle, sign_bit(x) != 0u), sign_bit(y)), large > INFINITY);
}

fn atan_f32(x: f32) -> f32 { return atan2_f32(x, 1.0); }

fn other_side(x: f32) -> f32 { return sqrt_f32(fixed(1.0 - x) * fixed(1.0 + x)); }
fn asin_f32(x: f32) -> f32 { return or_nan(atan2_f32(x, magnitude_f32(other_side(x))), magnitude_bits(x) > ONE); }
fn acos_f32(x: f32) -> f32 { return or_nan(atan2_f32(magnitude_f32(other_side(x)), x), magnitude_bits(x) > ONE); }

// x / y, given roughly 1 / y, where nothing is near the ends of the range.
fn quotient(x: f32, y: f32, reciprocal: f32) -> f32 {
  if (IS_SOFTWARE) { return x / y; }
  let rough = fixed(x * reciprocal);
  return fma(fma(-rough, y, x), reciprocal, rough);
}

// erfc(a) = exp(-a * a) * p(t) / (1 + 2a), where t = (a - 2) / (a + 2) and p is a Chebyshev fit.
fn erfc_f32(x: f32) -> f32 {
  let a = bounded(magnitude_f32(x), 10.5);
  // One reciprocal serves both quotients, and a Newton step mends each.
  let below = fixed(a + 2.0);
  let wide = fixed(fma(2.0, a, 1.0));
  let reciprocal = 1.0 / fixed(below * wide);
  let t = quotient(fixed(a - 2.0), below, fixed(reciprocal * wide));
  var p = 2.686109146e-05;
  p = fma(p, t, -3.622954947e-04);
  p = fma(p, t, -1.249958389e-03);
  p = fma(p, t, 1.273455176e-03);
  p = fma(p, t, 8.635760434e-03);
  p = fma(p, t, -8.045565183e-03);
  p = fma(p, t, -5.420453925e-02);
  p = fma(p, t, 1.640534215e-01);
  p = fma(p, t, -1.660314027e-01);
  p = fma(p, t, -9.276391145e-02);
  p = fma(p, t, 1.276978393e+00);
  // The square of the top twelve bits is exact.
  let top = bitcast<f32>(bitcast<u32>(a) & 0xFFFFF000u);
  let biased = fixed(fma(a * a, -LOG2E, ROUNDER));
  let rest = fma(fixed(top - a), top + a, fixed(less_ln2(fixed(-top * top), whole_part(biased))));
  let factor = fixed(quotient(p, wide, fixed(reciprocal * below)));
  // If the exponent runs out, the bits become those of a subnormal or a negative number.
  let bits = with_exponent(fma(factor, fixed(small_expm1(rest)), factor), biased);
  let y = bitcast<f32>(select(bits, 0u, i32(bits) < i32(SMALLEST_NORMAL)));
  return choose(choose(y, 2.0 - y, sign_bit(x) != 0u), x, is_nan(x));
}
