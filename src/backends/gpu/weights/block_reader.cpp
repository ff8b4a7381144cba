#include "backends/gpu/weights/block_reader.h"

namespace numweft::gpu {
namespace {

#include "primitives/kernels/block_decoding.cuh"

}  // namespace

/// What block_decoding.cuh calls a `Block`.
struct BlockReader::Row {
  BlockReader& reader;
  int row;
  Value quad;

  Value header(const ir::Term& word) const { return reader.load(word.beside(quad))[row]; }
  Value codes(const ir::Term& word) const { return header(word + quad); }
  Value tail() const { return reader.tail(row); }
  static Value choose(Value condition, Value a, Value b) { return ir::select(condition, a, b); }
  static Value to_float(Value word) { return ir::cast(ir::bitcast(word, int32), float32); }
  static Value from_float32(Value word) { return ir::bitcast(word, float32); }
  static Value from_float16(Value word) {
    return ir::cast(ir::bitcast(ir::cast(word, uint16), float16), float32);
  }
};

const Values& BlockReader::load(Value word) {
  Values& loaded = loaded_[word.id];
  if (loaded.empty()) {
    const Value within = ir::cast(word, int32) * kWeightTileRows + row_;
    loaded = words_.load(block_ + ir::cast(within, block_.type()), rows_);
  }
  return loaded;
}

Value BlockReader::tail(int row) {
  const BlockLayout layout = layout_of(format_);
  const Value first_byte = row_ * layout.tail_bytes;
  if (tails_.empty()) {
    const Value within = layout.words * kWeightTileRows + (first_byte >> 2);
    tails_ = words_.load(block_ + ir::cast(within, block_.type()),
                         std::max(rows_ * layout.tail_bytes / 4, 1));
  }
  const int byte = row * layout.tail_bytes;
  return tails_[byte / 4] >> ir::cast(((first_byte + byte) & 3) * 8, uint32);
}

Values BlockReader::codes(int row, Value group, Value half, Value quad) {
  const Value four = decode_codes(format_, Row{*this, row, quad}, group, half);
  const BlockLayout layout = layout_of(format_);
  Values codes;
  for (int i = 0; i < 4; ++i) {
    if (layout.has_float_codes) {
      const Value code = (four >> (8 * i)) & 255;
      const Value magnitude = ir::bitcast((kE2m1Magnitudes >> ((code & 7) * 4)) & 15, int32);
      codes.push_back(ir::cast(ir::select(code < 8, magnitude, 0 - magnitude), float32));
    } else {
      // A code that leads the fraction of a power of two is added to it, with no slow conversion.
      const int place = 23 - layout.code_bits;
      const Value moved = 8 * i < place ? four << (place - 8 * i) : four >> (8 * i - place);
      const uint32_t mask = ((1U << layout.code_bits) - 1) << place;
      codes.push_back(Row::from_float32((moved & mask) | ((127 + layout.code_bits) << 23)));
    }
  }
  return codes;
}

std::array<Value, 2> BlockReader::scales(int row, Value group, Value half) {
  const auto [scale, offset] = decode_scales(format_, Row{*this, row, half}, group, half);
  return {scale, offset};
}

}  // namespace numweft::gpu
