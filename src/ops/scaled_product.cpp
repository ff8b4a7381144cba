#include "ops/scaled_product.h"

#include "ir/arithmetic.h"

namespace numweft {
namespace {

using ir::Value;
using ir::Values;

/// The bits of float32 or float64.
struct Encoding {
  explicit Encoding(DType floats)
      : real(real_dtype(floats)),
        bits(signed_of_size(itemsize(real))),
        fraction_bits(real == float64 ? 52 : 23),
        bias(real == float64 ? 1023 : 127) {}

  /// `z` times 2^exponent, which is a normal number. That changes no digit.
  Value scaled(Value z, Value exponent) const {
    const Value factor = ir::bitcast((exponent + bias) << fraction_bits, real);
    return is_complex(z.type()) ? ir::complex(ir::real(z) * factor, ir::imag(z) * factor)
                                : z * factor;
  }

  /// A significand below 4, and its exponent. Zeros, infinities and NaN stay as they are.
  Values split(Value z) const {
    const Value size =
        is_complex(z.type()) ? ir::maximum(ir::abs(ir::real(z)), ir::abs(ir::imag(z))) : z;
    const Value field = ir::bitcast(size, bits) >> fraction_bits & (2 * bias + 1);
    const Value exponent = ir::minimum(field - bias, bias - 1);
    return {scaled(z, -exponent), ir::cast(exponent, int64)};
  }

  DType real;
  DType bits;
  int fraction_bits;
  int bias;
};

}  // namespace

ir::Reduction scaled_product(DType input, DType result) {
  const DType work = compute_dtype(result);
  const Encoding encoding(work);
  const auto start = [&](const Values& x) {
    return encoding.split(ir::cast(ir::cast(x[0], result), work));
  };
  const auto combine = [&](const Values& x) {
    const Values product = encoding.split(x[0] * x[2]);
    return Values{product[0], x[1] + x[3] + product[1]};
  };
  const auto finish = [&](const Values& x) {
    // Two factors reach past both ends of the range.
    const int most = 2 * (encoding.bias - 1);
    const Value exponent = ir::cast(ir::minimum(ir::maximum(x[1], -most), most), encoding.bits);
    const Value half = exponent >> 1;
    return Values{ir::cast(encoding.scaled(encoding.scaled(x[0], half), exponent - half), result)};
  };
  return {ir::make_formula("prod", {input}, start),
          ir::make_formula("prod", {work, int64, work, int64}, combine),
          {1, 0},
          ir::make_formula("prod", {work, int64, encoding.real}, finish)};
}

}  // namespace numweft
