// What generated kernels are built from. WGSL compilers assume that there is no NaN, no infinity
// and no signed zero, so whatever depends on those looks at the bits.

const SIGN = 0x80000000u;
const INFINITY = 0x7F800000u;
const NAN = 0x7FC00000u;

// A float whose value the compiler cannot see: the first argument word is always 0.
fn opaque(bits: u32) -> f32 { return bitcast<f32>(bits | arguments[0][0]); }
// Keeps the compiler from rearranging the arithmetic on either side of it.
fn fixed(x: f32) -> f32 { return opaque(bitcast<u32>(x)); }
// The same for a second operand. A compiler knows that fixed(fixed(x)) is fixed(x), and would then
// make x - x zero even for NaN.
fn fixed_apart(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ arguments[0][0]); }

fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & ~SIGN; }
fn sign_bit(x: f32) -> u32 { return bitcast<u32>(x) & SIGN; }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > INFINITY; }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < INFINITY; }
fn negate(x: f32) -> f32 { return opaque(bitcast<u32>(x) ^ SIGN); }
fn with_sign(x: f32, sign: u32) -> f32 { return bitcast<f32>(magnitude_bits(x) | sign); }

fn choose(if_false: f32, if_true: f32, condition: bool) -> f32 {
  return bitcast<f32>(select(bitcast<u32>(if_false), bitcast<u32>(if_true), condition));
}

// An integer that is ordered as the float is. Comparing floats would flush subnormals to zero.
fn rank(x: f32) -> i32 {
  let magnitude = i32(magnitude_bits(x));
  return select(magnitude, -magnitude, sign_bit(x) != 0u);
}

fn has_bits(x: f32, first: u32, last: u32) -> bool { return bitcast<u32>(x) - first <= last - first; }
fn are_numbers(a: f32, b: f32) -> bool { return max(magnitude_bits(a), magnitude_bits(b)) <= INFINITY; }
// The rank of a NaN lies beyond that of an infinity, so only the outer ends need a check.
fn spans_numbers(low: f32, high: f32) -> bool { return (rank(low) >= -i32(INFINITY)) & (rank(high) <= i32(INFINITY)); }
fn is_equal(a: f32, b: f32) -> bool { return !is_nan(b) & (rank(a) == rank(b)); }
fn is_less(a: f32, b: f32) -> bool { return spans_numbers(a, b) & (rank(a) < rank(b)); }
fn is_less_or_equal(a: f32, b: f32) -> bool { return spans_numbers(a, b) & (rank(a) <= rank(b)); }
fn minimum(a: f32, b: f32) -> f32 { return choose(b, a, is_less(a, b) | is_nan(a)); }
fn maximum(a: f32, b: f32) -> f32 { return choose(b, a, is_less(b, a) | is_nan(a)); }

// Without the barriers, Mesa would simplify x - x to 0, (x + y) - x to y, and x y + x z to x (y +
// z).
fn add(a: f32, b: f32) -> f32 { return fixed(a + fixed(b)); }
fn subtract(a: f32, b: f32) -> f32 { return fixed(a - fixed_apart(b)); }

// A card multiplies by a rounded reciprocal, which is 0 for the largest divisors. One Newton step
// then makes the quotient exact wherever it can be.
fn divide(a: f32, b: f32) -> f32 {
  if (IS_SOFTWARE) { return a / fixed_apart(b); }
  let scale = select(1.0, 0.25, magnitude_bits(b) >= 0x7E000000u);
  let x = fixed(a * scale);
  let y = fixed(b * scale);
  let reciprocal = 1.0 / y;
  let rough = fixed(x * reciprocal);
  let better = fma(fma(-rough, y, x), reciprocal, rough);
  // The step would spoil an infinity, and the sign of a zero.
  return choose(rough, better, (bitcast<u32>(better) << 1u) - 1u < (INFINITY << 1u) - 1u);
}

fn widen_bfloat16(bits: u32) -> f32 { return bitcast<f32>(bits << 16u); }

fn narrow_to_bfloat16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select(bits + 0x7FFFu + ((bits >> 16u) & 1u), bits | NAN, is_nan(x)) >> 16u;
}

fn widen_float16(bits: u32) -> f32 {
  if (UNPACKS_EXACTLY) { return unpack2x16float(bits).x; }
  let magnitude = bits & 0x7FFFu;
  let normal = (magnitude << 13u) + select(112u << 23u, 224u << 23u, magnitude >= 0x7C00u);
  let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24f);
  return bitcast<f32>(select(normal, subnormal, magnitude < 0x400u) | ((bits & 0x8000u) << 16u));
}

// pack2x16float may round either way, and is undefined out of range.
fn narrow_to_float16(x: f32) -> u32 {
  let magnitude = magnitude_bits(x);
  let normal = ((magnitude + 0xFFFu + ((magnitude >> 13u) & 1u)) >> 13u) - (112u << 10u);
  // The last place of 0.5 is the smallest subnormal, so the adder does the rounding.
  let subnormal = bitcast<u32>(bitcast<f32>(magnitude) + 0.5) - 0x3F000000u;
  let number = select(min(normal, 0x7C00u), subnormal, magnitude < (113u << 23u));
  return select(number, 0x7E00u, is_nan(x)) | (sign_bit(x) >> 16u);
}
