#pragma once

// Quantised blocks in the kernel language.

#include <map>

#include "backends/gpu/addressing.h"
#include "primitives/kernels/block_formats.cuh"

namespace numweft::gpu {

/// Reads one block of 1, 2 or 4 adjacent rows of a tile, with one load for each word of all of
/// them.
class BlockReader {
 public:
  /// `block` is the index of the block's first word, and `row` is an int32 multiple of `rows`.
  BlockReader(BlockFormat format, ir::Memory words, Value block, Value row, int rows)
      : format_(format), words_(words), block_(block), row_(row), rows_(rows) {}

  // `group`, `half` and `quad` are uint32.

  /// Four weights as float32, before their scale and offset, and with `bias()` added.
  Values codes(int row, Value group, Value half, Value quad);
  int bias() const {
    const BlockLayout layout = layout_of(format_);
    return layout.has_float_codes ? 0 : layout.zero_point + (1 << layout.code_bits);
  }
  /// The scale, and then the offset.
  std::array<Value, 2> scales(int row, Value group, Value half);

 private:
  struct Row;

  const Values& load(Value word);
  Value tail(int row);

  BlockFormat format_;
  ir::Memory words_;
  Value block_;
  Value row_;
  int rows_;
  /// Loads are never merged, so those that were made are kept, by the number of their word.
  std::map<int64_t, Values> loaded_;
  Values tails_;
};

/// The type that can index `elements` elements, with room to look past the end.
inline DType index_type_for(int64_t elements) { return elements < INT32_MAX / 2 ? int32 : int64; }

}  // namespace numweft::gpu
