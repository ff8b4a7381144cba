// The named functions for float64, which Vulkan lacks altogether. Like those for float32, none counts
// on fma being fused. Polynomials are Taylor's series, unless a comment says otherwise.

const ONE_F64 = 0x3FF0000000000000lu;
// The first part has 32 bits, so its product with an exponent is exact.
const LN2_HIGH = 0.6931471803691238;
const LN2_LOW = 1.9082149292705877e-10;
const HALF_PI = 1.5707963267948966;
const HALF_PI_LOW = 6.123233995736766e-17;

fn or_nan_f64(y: f64, is_undefined: bool) -> f64 { return choose_f64(y, opaque_f64(NAN_F64), is_undefined); }
fn is_negative_f64(x: f64) -> bool { return bitcast<u64>(x) > SIGN_F64; }
fn is_below_power(x: f64, exponent: i32) -> bool { return exponent_field(x) < 1023 + exponent; }
fn flip_sign(x: f64, sign: u64) -> f64 { return bitcast<f64>(bitcast<u64>(x) ^ sign); }

fn magnitude_f64(x: f64) -> f64 { return with_sign_f64(x, 0lu); }

fn whole_f64(x: f64, nearby: f64) -> f64 {
  return choose_f64(x, with_sign_f64(nearby, sign_bit_f64(x)), is_below_power(x, 52));
}
fn trunc_f64(x: f64) -> f64 { return whole_f64(x, trunc(x)); }
// Above 2^52 the last place is 1, so the adder does the rounding.
fn round_f64(x: f64) -> f64 { return whole_f64(x, subtract_f64(add_f64(magnitude_f64(x), 0x1p52), 0x1p52)); }
fn floor_f64(x: f64) -> f64 {
  let toward_zero = trunc_f64(x);
  return choose_f64(toward_zero, toward_zero - 1.0, is_less_f64(x, toward_zero));
}
fn ceil_f64(x: f64) -> f64 { return negate_f64(floor_f64(negate_f64(x))); }

fn sqrt_f64(x: f64) -> f64 {
  var root = fixed_f64(sqrt(x));
  if (!IS_SOFTWARE) {
    let better = fixed_f64(fma(fixed_f64(fma(-root, root, x)), 0.5 / root, root));
    root = choose_f64(root, better, is_finite_f64(better) & !is_below_power(x, -960));
  }
  return or_nan_f64(choose_f64(root, x, !is_finite_f64(x) | is_zero_f64(x)), is_negative_f64(x));
}

fn power_of_two_f64(n: i32) -> f64 { return opaque_f64(u64(u32(n + 1023)) << 52u); }

// x * 2^n, for n from -2044 to 2046.
fn scaled_f64(x: f64, n: i32) -> f64 {
  return multiply_f64(multiply_f64(x, power_of_two_f64(n >> 1u)), power_of_two_f64(n - (n >> 1u)));
}

fn bounded_f64(x: f64, limit: f64) -> f64 {
  return bitcast<f64>(min(magnitude_bits_f64(x), bitcast<u64>(limit)) | sign_bit_f64(x));
}

// exp(r) - 1 - r, for |r| <= ln(2) / 2.
fn exp_tail(r: f64) -> f64 {
  var p = fma(fma(fma(1.0 / 6227020800, r, 1.0 / 479001600), r, 1.0 / 39916800), r, 1.0 / 3628800);
  p = fma(fma(fma(p, r, 1.0 / 362880), r, 1.0 / 40320), r, 1.0 / 5040);
  p = fma(fma(fma(p, r, 1.0 / 720), r, 1.0 / 120), r, 1.0 / 24);
  p = fma(fma(p, r, 1.0 / 6), r, 1.0 / 2);
  return multiply_f64(r * r, p);
}

// A number is steps * ln(2) + rest.
struct Octaves {
  steps: i32,
  rest: Pair,
}

fn octaves_of(x: Pair) -> Octaves {
  let n = round_f64(x.high * LOG2E);
  return Octaves(i32(n), two_sum(subtract_f64(x.high, n * LN2_HIGH), subtract_f64(x.low, n * LN2_LOW)));
}

// start + exp(r) - 1. Only the last sum rounds much, so a result that a float holds is exact.
fn plus_expm1(start: f64, r: Pair) -> f64 {
  let leading = two_sum(start, r.high);
  return add_f64(leading.high, add_f64(exp_tail(r.high), add_f64(leading.low, fma(r.low, r.high, r.low))));
}

// factor * exp(x), for |x| <= 1400.
fn times_exp(factor: f64, x: Pair) -> f64 {
  let octaves = octaves_of(x);
  return scaled_f64(multiply_f64(factor, plus_expm1(1.0, octaves.rest)), octaves.steps);
}

fn exp_f64(x: f64) -> f64 {
  return choose_f64(times_exp(1.0, Pair(bounded_f64(x, 800.0), 0.0)), x, is_nan_f64(x));
}

fn exp2_f64(x: f64) -> f64 {
  let t = bounded_f64(x, 1100.0);
  let n = round_f64(t);
  let r = multiply_f64(subtract_f64(t, n), LN2);
  return choose_f64(scaled_f64(plus_expm1(1.0, Pair(r, 0.0)), i32(n)), x, is_nan_f64(x));
}

// 2^n * exp(r) - 1 is 2^n * (1 - 2^-n + expm1(r)).
fn expm1_f64(x: f64) -> f64 {
  let octaves = octaves_of(Pair(bounded_f64(x, select(800.0lf, 40.0lf, is_negative_f64(x))), 0.0));
  let start = subtract_f64(1.0, power_of_two_f64(-min(octaves.steps, 60)));
  let y = scaled_f64(plus_expm1(start, octaves.rest), octaves.steps);
  return choose_f64(y, x, is_nan_f64(x) | is_below_power(x, -54));
}

fn tanh_f64(x: f64) -> f64 {
  let t = expm1_f64(2.0 * bounded_f64(magnitude_f64(x), 20.0));
  let y = with_sign_f64(divide_f64(t, add_f64(t, 2.0)), sign_bit_f64(x));
  return choose_f64(y, x, is_nan_f64(x) | is_below_power(x, -28));
}

// |x| is mantissa * 2^exponent, with the mantissa from sqrt(1/2) to sqrt(2).
struct Parts64 {
  mantissa: f64,
  exponent: i32,
}

fn parts_of_f64(x: f64) -> Parts64 {
  let is_subnormal = exponent_field(x) == 0;
  let bits = bitcast<i64>(choose_f64(magnitude_f64(x), f64(magnitude_bits_f64(x)), is_subnormal));
  let exponent = (bits - 0x3FE6A09E667F3BCDli) >> 52u;
  return Parts64(bitcast<f64>(bits - (exponent << 52u)), i32(exponent) - select(0, 1074, is_subnormal));
}

// (atanh(s) - s - s^3 / 3) / s^5, for z = s * s up to 0.03.
fn atanh_tail_f64(z: f64) -> f64 {
  var p = fma(fma(fma(1.0 / 25, z, 1.0 / 23), z, 1.0 / 21), z, 1.0 / 19);
  p = fma(fma(fma(p, z, 1.0 / 17), z, 1.0 / 15), z, 1.0 / 13);
  p = fma(fma(fma(p, z, 1.0 / 11), z, 1.0 / 9), z, 1.0 / 7);
  p = fma(p, z, 1.0 / 5);
  return fixed_f64(p);
}

// log(1 + f), for f from sqrt(1/2) - 1 to sqrt(2) - 1. It is 2 atanh(s) with s = f / (2 + f), and
// writing 2s as f - sf leaves the largest term exact.
fn small_log1p_f64(f: f64) -> f64 {
  let s = fixed_f64(divide_f64(f, 2.0 + f));
  let z = multiply_f64(s, s);
  return subtract_f64(f, s * subtract_f64(f, 2.0 * z * fma(z, atanh_tail_f64(z), 1.0 / 3)));
}

// log|x| to about 64 bits.
fn wide_log(x: f64) -> Pair {
  let parts = parts_of_f64(x);
  let f = subtract_f64(parts.mantissa, 1.0);
  let divisor = fast_two_sum(2.0, f);
  let quotient = fixed_f64(divide_f64(f, divisor.high));
  let back = pair_product(Pair(quotient, 0.0), divisor);
  let s = Pair(quotient, subtract_f64(subtract_f64(f, back.high), back.low) / divisor.high);
  let z = pair_product(s, s);
  let series = fast_two_sum(2.0 / 3, add_f64(2.0 * z.high * atanh_tail_f64(z.high), 3.700743415417188e-17));
  let tail = pair_product(pair_product(z, s), series);
  let of_mantissa = fast_two_sum(2.0 * s.high, tail.high);
  let n = f64(parts.exponent);
  let sum = two_sum(n * LN2_HIGH, of_mantissa.high);
  return fast_two_sum(sum.high, add_f64(sum.low + of_mantissa.low + fma(2.0, s.low, tail.low), n * LN2_LOW));
}

// `y` is the logarithm of x if that is finite and positive.
fn logarithm_f64(x: f64, y: f64) -> f64 {
  let at_zero = opaque_f64(SIGN_F64 | INFINITY_F64);
  return or_nan_f64(choose_f64(choose_f64(y, x, !is_finite_f64(x)), at_zero, is_zero_f64(x)), is_negative_f64(x));
}

// log(x) + correction.
fn corrected_log(x: f64, correction: f64) -> f64 {
  let parts = parts_of_f64(x);
  let n = f64(parts.exponent);
  let small = add_f64(small_log1p_f64(subtract_f64(parts.mantissa, 1.0)), fma(n, LN2_LOW, correction));
  return logarithm_f64(x, add_f64(n * LN2_HIGH, small));
}

fn log_f64(x: f64) -> f64 { return corrected_log(x, 0.0); }

fn log2_f64(x: f64) -> f64 {
  let parts = parts_of_f64(x);
  return logarithm_f64(x, add_f64(f64(parts.exponent), small_log1p_f64(subtract_f64(parts.mantissa, 1.0)) * LOG2E));
}

// The extra bits make it exact at powers of ten.
fn log10_f64(x: f64) -> f64 {
  return logarithm_f64(x, pair_value(pair_product(wide_log(x), Pair(0.4342944819032518, 1.098319650216765e-17))));
}

fn log1p_f64(x: f64) -> f64 {
  let sum = two_sum(1.0, x);
  return choose_f64(corrected_log(sum.high, sum.low / sum.high), x, is_below_power(x, -54));
}

fn cbrt_f64(x: f64) -> f64 {
  let parts = parts_of_f64(x);
  let thirds = (parts.exponent + 1200) / 3 - 400;
  let m = multiply_f64(parts.mantissa, power_of_two_f64(parts.exponent - 3 * thirds));
  var root = fixed_f64(f64(exp2(log2(f32(m)) / 3.0)));
  for (var i = 0; i < 3; i++) {
    root = subtract_f64(root, subtract_f64(root, divide_f64(m, root * root)) * (1.0 / 3));
  }
  let y = with_sign_f64(root * power_of_two_f64(thirds), sign_bit_f64(x));
  return choose_f64(y, x, !is_finite_f64(x) | is_zero_f64(x));
}

// The significand of a finite float as an integer, and the exponent of its last place.
fn significand_f64(x: f64) -> u64 {
  return (bitcast<u64>(x) & 0xFFFFFFFFFFFFFlu) | select(1lu << 52u, 0lu, exponent_field(x) == 0);
}
fn last_place_f64(x: f64) -> i32 { return max(exponent_field(x), 1) - 1075; }

fn pow_f64(x: f64, y: f64) -> f64 {
  if (is_zero_f64(y) || bitcast<u64>(x) == ONE_F64) { return 1.0; }
  if (!are_numbers_f64(x, y)) { return opaque_f64(NAN_F64); }
  let is_whole = bitcast<u64>(trunc_f64(y)) == bitcast<u64>(y);
  let is_odd = is_whole && is_below_power(y, 53) && ((significand_f64(y) >> u32(-last_place_f64(y))) & 1lu) != 0lu;
  var power = 1.0lf;
  if (magnitude_bits_f64(x) != ONE_F64) {
    let grows = (magnitude_bits_f64(x) > ONE_F64) == (sign_bit_f64(y) == 0lu);
    power = opaque_f64(select(0lu, INFINITY_F64, grows));
    if (!is_zero_f64(x) && is_finite_f64(x) && is_below_power(y, 64)) {
      let exponent = pair_product(wide_log(x), Pair(y, 0.0));
      power = choose_f64(power, times_exp(1.0, exponent), is_below_power(exponent.high, 10));
    }
  }
  let is_undefined = is_negative_f64(x) && is_finite_f64(x) && !is_whole;
  return or_nan_f64(with_sign_f64(power, select(0lu, sign_bit_f64(x), is_odd)), is_undefined);
}

fn fmod_f64(x: f64, y: f64) -> f64 {
  if (!is_finite_f64(x) || is_nan_f64(y) || is_zero_f64(y)) { return opaque_f64(NAN_F64); }
  if (magnitude_bits_f64(x) < magnitude_bits_f64(y)) { return x; }
  let divisor = significand_f64(y);
  var rest = significand_f64(x) % divisor;
  for (var left = last_place_f64(x) - last_place_f64(y); left > 0; left -= 11) {
    rest = (rest << u32(min(left, 11))) % divisor;
  }
  return with_sign_f64(scaled_f64(f64(rest), last_place_f64(y)), sign_bit_f64(x));
}

fn hypot_f64(x: f64, y: f64) -> f64 {
  if (magnitude_bits_f64(x) == INFINITY_F64 || magnitude_bits_f64(y) == INFINITY_F64) { return opaque_f64(INFINITY_F64); }
  let large = bitcast<f64>(max(magnitude_bits_f64(x), magnitude_bits_f64(y)));
  let small = bitcast<f64>(min(magnitude_bits_f64(x), magnitude_bits_f64(y)));
  if (is_nan_f64(large) || is_zero_f64(small)) { return large; }
  let exponent = parts_of_f64(large).exponent;
  let a = scaled_f64(large, -exponent);
  let b = scaled_f64(small, -exponent);
  return scaled_f64(sqrt_f64(fma(a, a, b * b)), exponent);
}

// |x| is quadrant * pi / 2 + angle, with the angle within pi / 4 of zero.
struct Turn64 {
  angle: Pair,
  quadrant: u32,
}

// Payne and Hanek's reduction, for |x| >= 2^20. The significand times a window of 192 bits of 2 / pi
// has the quadrant in its top two bits, and the fraction after them.
fn distant_turn(x: f64) -> Turn64 {
  var two_over_pi = array(
    0u, 0u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u, 0xDB629599u, 0x3C439041u,
    0xFE5163ABu, 0xDEBBC561u, 0xB7246E3Au, 0x424DD2E0u, 0x06492EEAu, 0x09D1921Cu, 0xFE1DEB1Cu, 0xB129A73Eu,
    0xE88235F5u, 0x2EBB4484u, 0xE99C7026u, 0xB45F7E41u, 0x3991D639u, 0x835339F4u, 0x9C845F8Bu, 0xBDF9283Bu,
    0x1FF897FFu, 0xDE05980Fu, 0xEF2F118Bu, 0x5A0A6D1Fu, 0x6D367ECFu, 0x27CB09B7u, 0x4F463F66u, 0x9E5FEA2Du,
    0x7527BAC7u, 0xEBE5F17Bu, 0x3D0739F7u, 0x8A5292EAu, 0x6BFB5FB1u, 0x1F8D5D08u, 0x56033046u);
  let start = u32(min(last_place_f64(x), 971) + 62);
  var high = 0lu;
  var low = 0lu;
  var carry = 0lu;
  for (var i = 6u; i > 0u; i--) {
    let words = (u64(two_over_pi[start / 32u + i - 1u]) << 32u) | u64(two_over_pi[start / 32u + i]);
    let word = (words << (start % 32u)) >> 32u;
    let term = word * (significand_f64(x) & 0xFFFFFFFFlu) + (carry & 0xFFFFFFFFlu);
    carry = (carry >> 32u) + (term >> 32u) + word * (significand_f64(x) >> 32u);
    low = (low >> 32u) | (high << 32u);
    high = (high >> 32u) | (term << 32u);
  }
  let quadrant = (high + (1lu << 61u)) >> 62u;
  high -= quadrant << 62u;
  // All ones if the fraction is negative, which then gives its magnitude.
  let mask = bitcast<u64>(bitcast<i64>(high) >> 63u);
  high ^= mask;
  let fraction = two_sum(f64(high & ~1023lu), add_f64(f64(high & 1023lu), f64(low ^ mask) * 0x1p-64));
  let angle = pair_product(fraction, Pair(HALF_PI * 0x1p-62, HALF_PI_LOW * 0x1p-62));
  return Turn64(Pair(flip_sign(angle.high, mask & SIGN_F64), flip_sign(angle.low, mask & SIGN_F64)), u32(quadrant));
}

// Cody and Waite's reduction. The first three parts of pi / 2 have 33 bits, so their products with n
// are exact.
fn turn_of_f64(x: f64) -> Turn64 {
  if (!is_below_power(x, 20)) { return distant_turn(x); }
  let n = round_f64(magnitude_f64(x) * (1.0 / HALF_PI));
  let second = two_sum(subtract_f64(magnitude_f64(x), n * 1.5707963267341256), n * -6.077100506303966e-11);
  let third = two_sum(second.high, n * -2.0222662487111665e-21);
  return Turn64(Pair(third.high, subtract_f64(second.low + third.low, n * 8.4784276603689e-32)), u32(n));
}

fn small_sin_f64(r: Pair) -> f64 {
  let z = multiply_f64(r.high, r.high);
  var p = fma(fma(fma(1.0 / 355687428096000, z, -1.0 / 1307674368000), z, 1.0 / 6227020800), z, -1.0 / 39916800);
  p = fma(fma(fma(p, z, 1.0 / 362880), z, -1.0 / 5040), z, 1.0 / 120);
  p = fma(p, z, -1.0 / 6);
  return add_f64(r.high, fma(r.high * z, p, r.low * fma(z, -0.5, 1.0)));
}

fn small_cos_f64(r: Pair) -> f64 {
  let z = multiply_f64(r.high, r.high);
  var p = fma(fma(fma(1.0 / 20922789888000, z, -1.0 / 87178291200), z, 1.0 / 479001600), z, -1.0 / 3628800);
  p = fma(fma(fma(p, z, 1.0 / 40320), z, -1.0 / 720), z, 1.0 / 24);
  let leading = fast_two_sum(1.0, z * -0.5);
  return add_f64(leading.high, add_f64(leading.low, fma(z * z, p, -r.high * r.low)));
}

fn sine_of_f64(turn: Turn64, quarter_turns: u32) -> f64 {
  let quadrant = turn.quadrant + quarter_turns;
  let y = choose_f64(small_sin_f64(turn.angle), small_cos_f64(turn.angle), (quadrant & 1u) != 0u);
  return flip_sign(y, u64(quadrant & 2u) << 62u);
}

// An odd function of x, from its value at |x|. Near zero it is x itself.
fn odd_in(x: f64, y: f64) -> f64 {
  return or_nan_f64(choose_f64(flip_sign(y, sign_bit_f64(x)), x, is_below_power(x, -28)), !is_finite_f64(x));
}

fn sin_f64(x: f64) -> f64 { return odd_in(x, sine_of_f64(turn_of_f64(x), 0u)); }
fn cos_f64(x: f64) -> f64 { return or_nan_f64(sine_of_f64(turn_of_f64(x), 1u), !is_finite_f64(x)); }

fn tan_f64(x: f64) -> f64 {
  let turn = turn_of_f64(x);
  return odd_in(x, divide_f64(sine_of_f64(turn, 0u), sine_of_f64(turn, 1u)));
}

// For t from 0 to 1. The angle is measured from that of a nearby multiple of 1/4.
fn unit_atan_f64(t: f64) -> Pair {
  let quarters = i32(fma(t, 4.0, 0.25));
  var base = Pair(0.0, 0.0);
  if (quarters == 1) { base = Pair(0.24497866312686414, 1.0698755618734451e-17); }
  if (quarters == 2) { base = Pair(0.4636476090008061, 2.2698777452961687e-17); }
  if (quarters == 3) { base = Pair(0.6435011087932844, 1.5834785051444286e-17); }
  if (quarters == 4) { base = Pair(HALF_PI / 2, HALF_PI_LOW / 2); }
  let center = f64(quarters) * 0.25;
  let r = fixed_f64(divide_f64(subtract_f64(t, center), fma(t, center, 1.0)));
  let z = multiply_f64(r, r);
  var p = fma(fma(fma(1.0 / 21, z, -1.0 / 19), z, 1.0 / 17), z, -1.0 / 15);
  p = fma(fma(fma(p, z, 1.0 / 13), z, -1.0 / 11), z, 1.0 / 9);
  p = fma(fma(fma(p, z, -1.0 / 7), z, 1.0 / 5), z, -1.0 / 3);
  let leading = fast_two_sum(base.high, r);
  return Pair(leading.high, add_f64(leading.low, fma(r * z, p, base.low)));
}

// quarter_turns * pi / 2 - angle.
fn reflected(angle: Pair, quarter_turns: f64) -> Pair {
  let leading = fast_two_sum(quarter_turns * HALF_PI, -angle.high);
  return Pair(leading.high, add_f64(leading.low, subtract_f64(quarter_turns * HALF_PI_LOW, angle.low)));
}

fn atan2_f64(y: f64, x: f64) -> f64 {
  let large = max(magnitude_bits_f64(x), magnitude_bits_f64(y));
  let small = min(magnitude_bits_f64(x), magnitude_bits_f64(y));
  var ratio = choose_f64(divide_f64(bitcast<f64>(small), bitcast<f64>(large)), 1.0, small == large);
  // An adapter that flushes subnormal numbers finds 0 / 0 for two of them.
  ratio = choose_f64(ratio, 0.0, small == 0lu || is_nan_f64(ratio) || (large == INFINITY_F64 && small != large));
  var angle = unit_atan_f64(ratio);
  if (magnitude_bits_f64(y) > magnitude_bits_f64(x)) { angle = reflected(angle, 1.0); }
  if (sign_bit_f64(x) != 0lu) { angle = reflected(angle, 2.0); }
  return or_nan_f64(with_sign_f64(pair_value(angle), sign_bit_f64(y)), large > INFINITY_F64);
}

fn atan_f64(x: f64) -> f64 { return choose_f64(atan2_f64(x, 1.0), x, is_below_power(x, -28)); }

// sqrt(1 - x * x), which is NaN beyond 1.
fn other_side_f64(x: f64) -> f64 {
  let square = two_product(x, x);
  let side = sqrt_f64(subtract_f64(subtract_f64(1.0, square.high), square.low));
  return or_nan_f64(magnitude_f64(side), magnitude_bits_f64(x) > ONE_F64);
}
fn asin_f64(x: f64) -> f64 { return choose_f64(atan2_f64(x, other_side_f64(x)), x, is_below_power(x, -28)); }
fn acos_f64(x: f64) -> f64 { return atan2_f64(other_side_f64(x), x); }

fn small_erf(x: f64) -> f64 {
  let z = multiply_f64(x, x);
  var p = fma(fma(fma(1.0 / 11975040000, z, -1.0 / 918086400), z, 1.0 / 76204800), z, -1.0 / 6894720);
  p = fma(fma(fma(p, z, 1.0 / 685440), z, -1.0 / 75600), z, 1.0 / 9360);
  p = fma(fma(fma(p, z, -1.0 / 1320), z, 1.0 / 216), z, -1.0 / 42);
  p = fma(fma(p, z, 1.0 / 10), z, -1.0 / 3);
  return multiply_f64(add_f64(x, x * z * p), 1.1283791670955126);
}

// From 1/2 on, erfc(a) = exp(-a * a) * p(t) / (1 + 2a), where t = (a - 4) / (a + 4) and p is a
// Chebyshev fit.
fn erfc_f64(x: f64) -> f64 {
  if (is_below_power(x, -1)) { return subtract_f64(1.0, small_erf(x)); }
  let a = bounded_f64(magnitude_f64(x), 27.5);
  let t = fixed_f64(divide_f64(a - 4.0, a + 4.0));
  var p = fma(fma(fma(-1.0584315800092539e-08, t, -1.2307439672359533e-08), t, 1.0597059762801646e-07), t, 6.724741028727314e-08);
  p = fma(fma(fma(p, t, -8.228929299321569e-07), t, 2.9930534208115295e-07), t, 5.708855199403216e-06);
  p = fma(fma(fma(p, t, -1.122457422226363e-05), t, -2.4399065923152382e-05), t, 0.0001506224355538403);
  p = fma(fma(fma(p, t, -0.00019925669365832713), t, -0.00075777343482625), t, 0.005031969972671415);
  p = fma(fma(fma(p, t, -0.01619773404021866), t, 0.03716751553844642), t, -0.0663303658134497);
  p = fma(fma(fma(p, t, 0.09373283499827546), t, -0.10103906603626016), t, 0.06809705425469505);
  p = fma(fma(p, t, 0.015379652102619127), t, -0.13962111684056253);
  let divisor = two_sum(2.0 * a, 1.0);
  let quotient = divide_f64(add_f64(1.2329951186255526, fma(p, t, -1.25 * divisor.low / divisor.high)), divisor.high);
  let y = times_exp(quotient, two_product(-a, a));
  return choose_f64(choose_f64(y, 2.0 - y, sign_bit_f64(x) != 0lu), x, is_nan_f64(x));
}
