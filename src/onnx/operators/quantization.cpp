// Quantisation, and products of quantised arrays.

#include "numweft/quantization.h"

#include <bit>

#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

/// A scale or a zero point, shaped to broadcast over `x`. It has one element, one for each position
/// along the axis, or one for each block along it.
Tensor spread_over(const Context& c, const Tensor& parameter, const Tensor& x) {
  if (parameter.size() == 1) return parameter.reshape({});
  const int axis = axis_of(x, c.integer("axis", 1));
  const int64_t block = bounded("block_size", c.integer("block_size", 0), 0);
  if (block == 0) return along(parameter, axis, x.ndim());
  return take(parameter, floor_divide(iota(c, x.shape()[axis]), block), axis);
}

/// Rounds to the nearest, ties to even, adds the zero point, and saturates.
Tensor rounded(const Tensor& x, const Tensor& zero_point) {
  const IntegerInfo range = iinfo(zero_point.dtype());
  return converted(clip(round(x) + converted(zero_point, x.dtype()), range.min, range.max),
                   zero_point.dtype());
}

Results quantize_linear(const Context& c) {
  const Tensor x = c[0];
  const DType dtype = c.has(2) ? c.outline(2).dtype() : c.dtype("output_dtype", uint8);
  const DType precision = c.dtype("precision", is_floating(c[1].dtype()) ? c[1].dtype() : float32);
  const Tensor ratio =
      widened(converted(x, precision) / converted(spread_over(c, c[1], x), precision));
  const Tensor zero_point = c.has(2) ? spread_over(c, c[2], x) : zeros({}, c.of(dtype));
  if (!is_floating(dtype)) return rounded(ratio, zero_point);
  const Tensor y = ratio + widened(zero_point);
  return converted(c.flag("saturate", true) ? clip(y, finfo(dtype).min, finfo(dtype).max) : y,
                   dtype);
}

Results dequantize_linear(const Context& c) {
  const Tensor x = c[0];
  Tensor values = converted(x, float32);
  if (c.has(2)) values = values - converted(spread_over(c, c[2], x), float32);
  return converted(values * widened(spread_over(c, c[1], x)),
                   c.dtype("output_dtype", c[1].dtype()));
}

Results quantize_dynamically(const Context& c) {
  const Tensor x = widened(c[0]);
  const Tensor low = minimum(x.min(), 0);
  const Tensor span = maximum(x.max(), 0) - low;
  const Tensor scale = where(span == 0, 1, span / 255);
  const Tensor zero_point = rounded(-low / scale, zeros({}, c.of(uint8)));
  return Tensors{rounded(x / scale, zero_point), scale, zero_point};
}

using MaybeTensor = std::optional<Tensor>;

/// (a - a_zero) @ (b - b_zero), in int32. The factors stay bytes, which multiply fastest, and the
/// zero points become sums along their rows and columns.
Tensor integer_product(Tensor a, Tensor b, const MaybeTensor& a_zero, const MaybeTensor& b_zero) {
  require(a.ndim() > 1 && b.ndim() > 1, "the factors must be matrices");
  const auto to_signed = [](Tensor& x, const MaybeTensor& zero) {
    const int shift = x.dtype() == uint8 ? 128 : 0;
    x = converted(shift == 0 ? x : x ^ shift, int8);
    return (zero ? converted(*zero, int32) : zeros({}, {int32, x.device()})) - shift;
  };
  Tensor row_zero = to_signed(a, a_zero);
  if (row_zero.ndim() == 1) row_zero = expand_dims(row_zero, 1);
  const Tensor column_zero = to_signed(b, b_zero);
  const Tensor rows = sum(a, {-1, int32, true}) - row_zero * extent(a, -1);
  return matmul(a, b, {.out_dtype = int32}) - row_zero * sum(b, {-2, int32, true}) -
         rows * column_zero;
}

/// The same for a convolution, as a product with the patches of the image.
Tensor integer_convolution(const Context& c, const Tensor& x, const Tensor& filters,
                           const MaybeTensor& x_zero, const MaybeTensor& filter_zero) {
  require(x.ndim() > 2 && filters.ndim() == x.ndim(),
          "the image and the filters must have the same spatial axes");
  const int rank = x.ndim() - 2;
  const Windows windows(c, x.shape().slice(2, x.ndim()), filters.shape().slice(2, x.ndim()));
  const int64_t groups = bounded("group", c.integer("group", 1), 1);
  const int64_t batch = x.shape()[0];
  const int64_t count = filters.shape()[0];
  const int64_t depth = extents(filters, 1, x.ndim());
  // The padding is the zero point, which stands for 0.
  Tensor patches = windows.patches(x, 0);
  if (x_zero) {
    const Tensor is_inside =
        windows.patches(ones(x.shape().slice(2, x.ndim()), c.of(bool_)), false);
    patches = where(is_inside, patches, x_zero->reshape({}));
  }
  const Tensor columns = moveaxis(patches, axes_from(2, 2 + rank), axes_from(-rank, 0))
                             .reshape({batch, groups, depth, element_count(windows.outputs)});
  const MaybeTensor row_zero = filter_zero && filter_zero->size() > 1
                                   ? filter_zero->reshape({groups, count / groups, 1})
                                   : filter_zero;
  return integer_product(filters.reshape({groups, count / groups, depth}), columns, row_zero,
                         x_zero)
      .reshape(joined({batch, count}, windows.outputs));
}

/// The inputs of both operators are two triples of array, scale and zero point, and then the
/// result's scale and zero point.
Tensor requantized(const Context& c, const Tensor& sums, const Tensor& first_scale,
                   const Tensor& second_scale) {
  return rounded(
      converted(sums, float32) * (widened(first_scale) * widened(second_scale) / widened(c[6])),
      c[7]);
}

Results quantized_product(const Context& c) {
  return requantized(c, integer_product(c[0], c[3], c[2], c[5]),
                     c[1].ndim() == 1 ? expand_dims(c[1], 1) : c[1], c[4]);
}

Results quantized_convolution(const Context& c) {
  const Tensor sums = integer_convolution(c, c[0], c[3], c[2], c[5]);
  const int rank = sums.ndim();
  return requantized(c, c.has(8) ? sums + along(c[8], 1, rank) : sums, c[1], along(c[4], 1, rank));
}

Results dequantize_packed(const Context& c) {
  // Blocks are viewed as words, which a trace cannot follow.
  c.require_values();
  const std::string format = c.text("format");
  const Dims shape = c.integers("shape");
  require(format.starts_with("gguf:") && !shape.empty(),
          "it needs a shape, and one of GGUF's formats");
  check_shape("shape", shape, float32);
  const DType dtype = c.dtype("output_dtype", float32);
  if (element_count(shape) == 0) return zeros(shape, c.of(dtype));
  const Tensor rows = c[0].reshape({element_count(shape) / shape.back(), -1});
  return converted(QuantizedTensor::from_blocks(rows, format.substr(5), float32).dequantize(),
                   dtype)
      .reshape(shape);
}

/// How `Pack` lays codes out: each group of them is the digits of one number of `bits` bits.
struct Packing {
  explicit Packing(const Context& c) {
    const bool is_binary = c.has_attribute("bits");
    const int64_t width = c.integer("bits", 1);
    require(width >= 1 && width <= 8, "bits must be from 1 to 8");
    radix = is_binary ? int64_t{1} << width : bounded("radix", c.integer("radix"), 2);
    int64_t power = 1;
    for (int64_t i = is_binary ? 1 : bounded("group_size", c.integer("group_size"), 1); i > 0;
         --i) {
      require(power <= INT64_MAX / radix, "a group must fit in 63 bits");
      powers.push_back(std::exchange(power, power * radix));
    }
    bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(power - 1)));
  }

  int64_t radix;
  Integers powers;
  int64_t bits;
};

/// The last axis, padded with zeros and cut into rows of `width`.
Tensor in_rows(const Tensor& x, int64_t width) {
  const int64_t rows = ceil_div(extent(x, -1), width);
  return padded(x, -1, 0, rows * width - extent(x, -1))
      .reshape(joined(x.shape().slice(0, x.ndim() - 1), {rows, width}));
}

Tensor last_axes_joined(const Tensor& x) {
  return x.reshape(joined(x.shape().slice(0, x.ndim() - 2), {extents(x, x.ndim() - 2, x.ndim())}));
}

/// Reads the last axis as a stream of numbers of `from` bits, and cuts it into numbers of `to`
/// bits.
Tensor regrouped(const Context& c, const Tensor& x, int64_t from, int64_t to) {
  const Tensor stream =
      last_axes_joined((expand_dims(converted(x, int64), -1) >> iota(c, from)) & 1);
  return (in_rows(stream, to) << iota(c, to)).sum(-1);
}

Results pack(const Context& c) {
  const Packing packing(c);
  const int64_t axis = c.integer("axis", -1);
  const DType dtype = c.dtype("output_type", uint8);
  require(dtype == uint8 || dtype == uint32, "output_type must be UINT8 or UINT32");
  const Tensor digits =
      in_rows(converted(moveaxis(c[0], axis, -1), int64), std::ssize(packing.powers));
  const Tensor numbers = (digits * asarray(packing.powers, c.of(int64))).sum(-1);
  return moveaxis(converted(regrouped(c, numbers, packing.bits, bit_width(dtype)), dtype), -1,
                  axis);
}

Results unpack(const Context& c) {
  const Packing packing(c);
  const int64_t axis = c.integer("axis", -1);
  const int64_t count = c.read_integer(1);
  const Tensor words = moveaxis(c[0], axis, -1);
  const int64_t word_bits = bit_width(words.dtype());
  require(count >= 0 && count < INT64_MAX / 128 &&
              extent(words, -1) ==
                  ceil_div(ceil_div(count, std::ssize(packing.powers)) * packing.bits, word_bits),
          "the count does not fit the words");
  const Tensor numbers = expand_dims(regrouped(c, words, word_bits, packing.bits), -1);
  const Tensor digits = floor_divide(numbers, asarray(packing.powers, c.of(int64))) % packing.radix;
  return moveaxis(converted(sliced(last_axes_joined(digits), -1, 0, count), uint8), -1, axis);
}

using C = const Context&;
constexpr Operator kRows[] = {
    {"ConvInteger",
     [](C c) -> Results {
       return integer_convolution(c, c[0], c[1], c.optional(2), c.optional(3));
     }},
    {"DequantizeLinear", dequantize_linear},
    {"DequantizePacked", dequantize_packed},
    {"DynamicQuantizeLinear", quantize_dynamically},
    {"MatMulInteger",
     [](C c) -> Results { return integer_product(c[0], c[1], c.optional(2), c.optional(3)); }},
    {"Pack", pack},
    {"QLinearConv", quantized_convolution},
    {"QLinearMatMul", quantized_product},
    {"QuantizeLinear", quantize_linear},
    {"Unpack", unpack},
};

}  // namespace

Rows quantization_operators() { return kRows; }

}  // namespace numweft::onnx
