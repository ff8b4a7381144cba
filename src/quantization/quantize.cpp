// Chooses the scales and the codes of weights, and lays them out as GGUF does. In the formats with
// blocks of 32, it makes the same choices as GGUF's reference code.

#include <algorithm>

#include "base/errors.h"
#include "core/backend.h"
#include "core/transform.h"
#include "numweft/autograd.h"
#include "numweft/core/bindings.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/quantization.h"
#include "numweft/reductions.h"
#include "ops/matmul/weight_operations.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

const ReduceOptions kLast{.axis = -1, .keepdims = true};

/// The fields of a run of blocks. The first axis of every array counts blocks.
struct Encoded {
  /// uint8, in their order in a block.
  Tensors fields;
  /// The float16 scales among them, which overflow if the weights are too large.
  Tensors scales{};
};

Tensor flat(const Tensor& x) { return x.reshape({x.shape()[0], -1}); }
Tensor bytes_of_floats(const Tensor& x) { return detail::view_as(flat(x), uint8); }
Tensor inverse_or_zero(const Tensor& x) { return where(abs(x) < 0x1p-126, 0, 1 / x); }
Tensor clamped(const Tensor& x, int low, int high) { return minimum(maximum(x, low), high); }

/// The element of the largest magnitude along the last axis, with its sign.
Tensor extreme_of(const Tensor& x) {
  return take_along_axis(x, argmax(abs(x), {.axis = -1, .keepdims = true}));
}

/// Packs `bits` bits of each code, from bit `first` on. The codes that share a byte are `distance`
/// apart, and the earliest takes its lowest bits.
Tensor packed(const Tensor& codes, int first, int bits, int64_t distance) {
  const Tensor fields = bitwise_right_shift(codes, first) & ((1 << bits) - 1);
  const Tensors parts = unstack(fields.reshape({codes.shape()[0], -1, 8 / bits, distance}), 2);
  Tensor bytes = parts[0];
  for (int i = 1; i < 8 / bits; ++i) bytes = bytes | bitwise_left_shift(parts[i], i * bits);
  return flat(bytes);
}

Encoded encode_q8_0(const Tensor& w) {
  const Tensor step = max(abs(w), kLast) / 127;
  const Tensor scaled = w * inverse_or_zero(step);
  // Halves are rounded away from zero.
  const Tensor whole = trunc(scaled);
  const Tensor codes = (whole + trunc(2 * (scaled - whole))).astype(int8);
  const Tensor scale = step.astype(float16);
  return {{bytes_of_floats(scale), detail::view_as(codes, uint8)}, {scale}};
}

/// q4_0, q4_1, q5_0 and q5_1.
Encoded encode_nibbles(const Tensor& w, const BlockLayout& layout) {
  const int top = (1 << layout.code_bits) - 1;
  Encoded encoded;
  Tensor raised;
  if (layout.has_offset) {
    const Tensor low = min(w, kLast);
    const Tensor step = (max(w, kLast) - low) / top;
    raised = (w - low) * inverse_or_zero(step) + 0.5;
    encoded.scales = {step.astype(float16), low.astype(float16)};
  } else {
    const Tensor step = extreme_of(w) / -layout.zero_point;
    raised = w * inverse_or_zero(step) + (layout.zero_point + 0.5);
    encoded.scales = {step.astype(float16)};
  }
  const Tensor codes = clamped(raised, 0, top).astype(uint8);
  for (const Tensor& scale : encoded.scales) encoded.fields.push_back(bytes_of_floats(scale));
  if (layout.code_bits == 5) encoded.fields.push_back(packed(codes, 4, 1, 1));
  encoded.fields.push_back(packed(codes, 0, 4, 16));
  return encoded;
}

/// Factors of the groups, as a float16 for the block and a small integer for each group.
struct Factors {
  Tensor unit;
  Tensor multiples;

  Tensor values() const { return expand_dims(unit.astype(float32) * multiples, -1); }
};

/// No multiple falls short of its factor, so no weight is clipped.
Factors six_bit_factors(const Tensor& factors) {
  const Tensor unit = (max(flat(factors), kLast) / 63).astype(float16);
  return {unit, clamped(ceil(flat(factors) * inverse_or_zero(unit.astype(float32))), 0, 63)};
}

/// q4_k and q5_k.
Encoded encode_super_blocks(const Tensor& blocks, const BlockLayout& layout) {
  const int top = (1 << layout.code_bits) - 1;
  const Tensor w = blocks.reshape({-1, layout.groups, kGroupWeights});
  const Factors depths = six_bit_factors(maximum(-min(w, kLast), 0));
  const Tensor raised = w + depths.values();
  const Factors steps = six_bit_factors(maximum(max(raised, kLast), 0) / top);
  const Tensor codes =
      flat(clamped(round(raised * inverse_or_zero(steps.values())), 0, top).astype(uint8));

  Encoded encoded{{bytes_of_floats(steps.unit), bytes_of_floats(depths.unit)},
                  {steps.unit, depths.unit}};
  Tensors late;
  for (const Factors* factors : {&steps, &depths}) {
    const Tensors halves = split(factors->multiples.astype(uint8), 2, 1);
    encoded.fields.push_back(halves[0] | bitwise_left_shift(halves[1] & 48, 2));
    late.push_back(halves[1]);
  }
  encoded.fields.push_back(packed(concat(late, 1), 0, 4, 4));
  if (layout.code_bits == 5) encoded.fields.push_back(packed(codes, 4, 1, 32));
  encoded.fields.push_back(packed(codes, 0, 4, 32));
  return encoded;
}

Encoded encode_q6_k(const Tensor& blocks) {
  const Tensor w = blocks.reshape({-1, 16, 16});
  const Tensor wanted = flat(extreme_of(w) / -32);
  const Tensor unit = (max(abs(wanted), kLast) / 127).astype(float16);
  const Factors steps{unit,
                      clamped(round(wanted * inverse_or_zero(unit.astype(float32))), -127, 127)};
  const Tensor codes =
      flat(clamped(round(w * inverse_or_zero(steps.values())) + 32, 0, 63).astype(uint8));
  return {{packed(codes, 0, 4, 64), packed(codes, 4, 2, 32),
           detail::view_as(steps.multiples.astype(int8), uint8), bytes_of_floats(unit)},
          {unit}};
}

Encoded encode_mxfp4(const Tensor& w) {
  const Tensor exponent =
      maximum(bitwise_right_shift(detail::view_as(max(abs(w), kLast), int32), 23) - 2, 0);
  // This is in units of half the block's scale, where the magnitudes are whole numbers.
  const Tensor size = abs(w) * detail::view_as(bitwise_left_shift(254 - exponent, 23), float32) * 2;
  Tensor codes = zeros(w.shape(), {uint8, w.device()});
  for (unsigned table = kE2m1Magnitudes; table > 15; table >>= 4)
    codes = codes + (size > 0.5 * ((table & 15) + (table >> 4 & 15)));
  codes = where((w < 0) & (codes > 0), codes + 8, codes);
  return {{exponent.astype(uint8), packed(codes, 0, 4, 16)}};
}

/// `w` is float32, with a row for each block.
Encoded encode_blocks(const Tensor& w, BlockFormat format) {
  switch (format) {
    case BlockFormat::kQ8_0: return encode_q8_0(w);
    case BlockFormat::kQ4_K:
    case BlockFormat::kQ5_K: return encode_super_blocks(w, layout_of(format));
    case BlockFormat::kQ6_K: return encode_q6_k(w);
    case BlockFormat::kMxfp4: return encode_mxfp4(w);
    default: return encode_nibbles(w, layout_of(format));
  }
}

}  // namespace

QuantizedTensor quantize(const Tensor& w, std::string_view format) {
  const BlockFormat chosen = parse_block_format("quantize", format);
  const BlockLayout layout = layout_of(chosen);
  if (!is_real_float(w.dtype())) fail<TypeError>("quantize: takes real floats, not {}", w.dtype());
  if (w.ndim() < 2 || w.shape().back() % layout.weights() != 0) {
    fail<ValueError>("quantize: {} takes matrices whose width is a multiple of {}, not shape {}",
                     format, layout.weights(), w.shape());
  }
  const int64_t count = w.size() / layout.weights();
  const Tensor values = stop_gradient(w).reshape({count, layout.weights()});
  require_readable("quantize", values, "quantise the weights beforehand");

  // Pieces keep the intermediate arrays small.
  const int64_t piece =
      std::max<int64_t>(capabilities_of(w).elements_per_piece, 1 << 18) / layout.weights();
  const Tensor blocks = empty({count, layout.bytes()}, {uint8, w.device()});
  Tensor fits = full({}, true, {bool_, w.device()});
  for (int64_t first = 0; first < count; first += piece) {
    const int64_t end = std::min(first + piece, count);
    const Tensor part = converted(view_range(values, 0, first, end), float32);
    const Encoded encoded = encode_blocks(part, chosen);
    copyto(view_range(blocks, 0, first, end), concat(encoded.fields, 1));
    fits = fits & all(isfinite(part));
    for (const Tensor& scale : encoded.scales) fits = fits & all(isfinite(scale));
  }
  if (!fits.item<bool>()) {
    if (!all(isfinite(values)).item<bool>()) fail<ValueError>("quantize: a weight is not finite");
    fail<ValueError>("quantize: a weight of magnitude {} is too large for the scales of {}",
                     max(abs(values)).item<double>(), format);
  }
  Dims shape = w.shape();
  shape.back() = shape.back() / layout.weights() * layout.bytes();
  return QuantizedTensor::from_blocks(blocks.reshape(shape), format, w.dtype());
}

}  // namespace numweft
