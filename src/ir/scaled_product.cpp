#include "ir/scaled_product.h"

#include "base/memo_table.h"
#include "ir/arithmetic.h"

namespace numweft::ir {
namespace {

/// The bit layout of float32 or float64.
struct Encoding {
  explicit Encoding(DType floats)
      : part(real_dtype(floats)),
        bits(signed_of_size(itemsize(part))),
        fraction_bits(part == float64 ? 52 : 23),
        bias(part == float64 ? 1023 : 127) {}

  /// `z` times 2^exponent. The power of two must be a normal number.
  Value scaled(Value z, Value exponent) const {
    const Value factor = bitcast((exponent + bias) << fraction_bits, part);
    return is_complex(z.type()) ? complex(real(z) * factor, imag(z) * factor) : z * factor;
  }

  DType part;
  DType bits;
  int fraction_bits;
  int bias;
};

}  // namespace

Values split_exponent(Value z) {
  const Encoding encoding(z.type());
  const Value size = is_complex(z.type()) ? maximum(abs(real(z)), abs(imag(z))) : z;
  const Value field =
      bitcast(size, encoding.bits) >> encoding.fraction_bits & (2 * encoding.bias + 1);
  const Value exponent = minimum(field - encoding.bias, encoding.bias - 1);
  return {encoding.scaled(z, -exponent), cast(exponent, int64)};
}

Values multiply_split(const Values& a, const Values& b) {
  const Values product = split_exponent(a[0] * b[0]);
  return {product[0], a[1] + b[1] + product[1]};
}

Value join_exponent(const Values& pair) {
  const Encoding encoding(pair[0].type());
  // One power of two cannot span the whole range from underflow to overflow, so the exponent is
  // applied in two halves.
  const int most = 2 * (encoding.bias - 1);
  const Value exponent = cast(minimum(maximum(pair[1], -most), most), encoding.bits);
  const Value half = exponent >> 1;
  return encoding.scaled(encoding.scaled(pair[0], half), exponent - half);
}

const Reduction& scaled_product(DType input, DType result) {
  static MemoTable<Reduction> reductions;
  const DType work = compute_dtype(result);
  const auto start = [&](const Values& x) {
    return split_exponent(cast(cast(x[0], result), work));
  };
  const auto combine = [](const Values& x) { return multiply_split(x, {x[2], x[3]}); };
  const auto finish = [&](const Values& x) { return Values{cast(join_exponent(x), result)}; };
  return reductions.get(MemoKey(input, result), [&] {
    return Reduction{make_formula("prod", {input}, start),
                     make_formula("prod", {work, int64, work, int64}, combine),
                     {1, 0},
                     make_formula("prod", {work, int64, real_dtype(work)}, finish)};
  });
}

}  // namespace numweft::ir
