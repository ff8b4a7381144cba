// The prelude's functions for float64, and double-double arithmetic. Every sum stands between
// barriers, so no compiler regroups it or fuses a product into it.

const SIGN_F64 = 0x8000000000000000lu;
const INFINITY_F64 = 0x7FF0000000000000lu;
const NAN_F64 = 0x7FF8000000000000lu;

fn opaque_f64(bits: u64) -> f64 { return bitcast<f64>(bits | u64(arguments[0][0])); }
fn fixed_f64(x: f64) -> f64 { return opaque_f64(bitcast<u64>(x)); }
fn fixed_apart_f64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) ^ u64(arguments[0][0])); }

// NVIDIA's compiler takes a test of the exponent's bits for one of the number, and drops it after
// arithmetic, so these need a `fixed_f64` before them.
fn magnitude_bits_f64(x: f64) -> u64 { return bitcast<u64>(x) & ~SIGN_F64; }
fn sign_bit_f64(x: f64) -> u64 { return bitcast<u64>(x) & SIGN_F64; }
fn exponent_field(x: f64) -> i32 { return i32(u32(bitcast<u64>(x) >> 52u) & 0x7FFu); }
fn is_nan_f64(x: f64) -> bool { return magnitude_bits_f64(x) > INFINITY_F64; }
fn is_finite_f64(x: f64) -> bool { return exponent_field(x) != 0x7FF; }
fn is_zero_f64(x: f64) -> bool { return magnitude_bits_f64(x) == 0lu; }
fn negate_f64(x: f64) -> f64 { return opaque_f64(bitcast<u64>(x) ^ SIGN_F64); }
fn with_sign_f64(x: f64, sign: u64) -> f64 { return bitcast<f64>(magnitude_bits_f64(x) | sign); }

fn choose_f64(if_false: f64, if_true: f64, condition: bool) -> f64 {
  return bitcast<f64>(select(bitcast<u64>(if_false), bitcast<u64>(if_true), condition));
}

fn rank_f64(x: f64) -> i64 {
  let magnitude = bitcast<i64>(magnitude_bits_f64(x));
  return select(magnitude, -magnitude, sign_bit_f64(x) != 0lu);
}

fn are_numbers_f64(a: f64, b: f64) -> bool { return !is_nan_f64(a) & !is_nan_f64(b); }
fn is_equal_f64(a: f64, b: f64) -> bool { return are_numbers_f64(a, b) & (rank_f64(a) == rank_f64(b)); }
fn is_less_f64(a: f64, b: f64) -> bool { return are_numbers_f64(a, b) & (rank_f64(a) < rank_f64(b)); }
fn is_less_or_equal_f64(a: f64, b: f64) -> bool { return are_numbers_f64(a, b) & (rank_f64(a) <= rank_f64(b)); }
fn minimum_f64(a: f64, b: f64) -> f64 { return choose_f64(b, a, is_less_f64(a, b) | is_nan_f64(a)); }
fn maximum_f64(a: f64, b: f64) -> f64 { return choose_f64(b, a, is_less_f64(b, a) | is_nan_f64(a)); }

fn add_f64(a: f64, b: f64) -> f64 { return fixed_f64(fixed_f64(a) + fixed_f64(b)); }
fn subtract_f64(a: f64, b: f64) -> f64 { return fixed_f64(fixed_f64(a) - fixed_apart_f64(b)); }
fn multiply_f64(a: f64, b: f64) -> f64 { return fixed_f64(a * b); }

// Vulkan promises a quotient only float32's accuracy, and some drivers multiply by a reciprocal. The
// scale keeps that reciprocal normal, and a Newton step corrects the quotient.
fn divide_f64(a: f64, b: f64) -> f64 {
  if (IS_SOFTWARE) { return fixed_f64(a) / fixed_apart_f64(b); }
  let scale = select(select(1.0lf, 0.25lf, exponent_field(b) > 2040), 0x1p100lf, exponent_field(b) < 23);
  let x = multiply_f64(a, choose_f64(scale, 1.0, !is_finite_f64(b)));
  let y = multiply_f64(b, scale);
  let reciprocal = fixed_f64(1.0 / y);
  let rough = multiply_f64(x, reciprocal);
  let better = fixed_f64(fma(fixed_f64(fma(-rough, y, x)), reciprocal, rough));
  return choose_f64(rough, better, is_finite_f64(better) & !is_zero_f64(rough));
}

// The unevaluated sum of a number and its rounding error.
struct Pair {
  high: f64,
  low: f64,
}

// Needs |large| >= |small|.
fn fast_two_sum(large: f64, small: f64) -> Pair {
  let sum = add_f64(large, small);
  return Pair(sum, subtract_f64(small, subtract_f64(sum, large)));
}

fn two_sum(a: f64, b: f64) -> Pair {
  let sum = add_f64(a, b);
  let share_of_b = subtract_f64(sum, a);
  return Pair(sum, add_f64(subtract_f64(a, subtract_f64(sum, share_of_b)), subtract_f64(b, share_of_b)));
}

fn upper_half(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) & 0xFFFFFFFFF8000000lu); }

// a * b + c, where c is the negative of the rounded product. A driver may split an fma, so this is
// Dekker's method, in which products of halves are exact either way.
fn product_error(a: f64, b: f64, c: f64) -> f64 {
  let a1 = upper_half(a);
  let b1 = upper_half(b);
  let a2 = subtract_f64(a, a1);
  let b2 = subtract_f64(b, b1);
  return fixed_f64(fma(a2, b2, fixed_f64(fma(a2, b1, fixed_f64(fma(a1, b2, fixed_f64(fma(a1, b1, c))))))));
}

fn two_product(a: f64, b: f64) -> Pair {
  let product = multiply_f64(a, b);
  return Pair(product, product_error(a, b, negate_f64(product)));
}

fn pair_product(a: Pair, b: Pair) -> Pair {
  let product = two_product(a.high, b.high);
  return Pair(product.high, add_f64(product.low, a.high * b.low + a.low * b.high));
}

fn pair_value(x: Pair) -> f64 { return add_f64(x.high, x.low); }
