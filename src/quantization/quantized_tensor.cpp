// The array of quantised blocks, and its conversions to and from GGUF's order of bytes.

#include "base/errors.h"
#include "numweft/core/bindings.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "numweft/quantization.h"
#include "ops/matmul/weight_operations.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

DType checked_dtype(std::string_view caller, DType dtype) {
  if (!is_real_float(dtype))
    fail<TypeError>("{}: quantised weights stand for real floats, not {}", caller, dtype);
  return dtype;
}

/// The two parts of every block, each as [tile, row, block, element].
struct Parts {
  /// Bytes in GGUF's order, and uint32 in tiles.
  Tensor words;
  Tensor tails;
};

/// `blocks` is contiguous, and its matrices have whole tiles.
Parts parts_of_blocks(const Tensor& blocks, const BlockLayout& layout) {
  const Tensor bytes =
      blocks.reshape({-1, kWeightTileRows, blocks.shape().back() / layout.bytes(), layout.bytes()});
  const int first = layout.ends_with_tail ? 0 : layout.tail_bytes;
  const int tail = layout.ends_with_tail ? 4 * layout.words : 0;
  return {view_range(bytes, 3, first, first + 4 * layout.words),
          view_range(bytes, 3, tail, tail + layout.tail_bytes)};
}

Parts parts_of_tiles(const Tensor& words, const BlockLayout& layout) {
  const int64_t blocks = words.shape().back() / layout.tile_words();
  const Tensor all = words.reshape({-1, blocks, layout.tile_words()});
  const int64_t tiles = all.shape()[0];
  const int64_t body = int64_t{kWeightTileRows} * layout.words;
  const Tensor tails = view_range(detail::view_as(all, uint8), 2, 4 * body, 4 * all.shape()[2]);
  return {permute_dims(
              view_range(all, 2, 0, body).reshape({tiles, blocks, layout.words, kWeightTileRows}),
              {0, 3, 1, 2}),
          permute_dims(tails.reshape({tiles, blocks, kWeightTileRows, layout.tail_bytes}),
                       {0, 2, 1, 3})};
}

Dims with_matrix(Dims shape, int64_t rows, int64_t columns) {
  shape[shape.size() - 2] = rows;
  shape.back() = columns;
  return shape;
}

}  // namespace

BlockSize block_size(std::string_view format) {
  const BlockLayout layout = layout_of(parse_block_format("block_size", format));
  return {layout.weights(), layout.bytes()};
}

QuantizedTensor::QuantizedTensor(Tensor words, std::string_view format, int64_t rows, DType dtype)
    : words_(std::move(words)),
      format_(static_cast<int>(parse_block_format("QuantizedTensor", format))),
      rows_(rows),
      dtype_(checked_dtype("QuantizedTensor", dtype)) {
  if (words_.dtype() != uint32)
    fail<TypeError>("QuantizedTensor: its words must stay uint32, not {}", words_.dtype());
  const Dims& shape = words_.shape();
  if (shape.size() < 2 || rows < 0 || rows > INT32_MAX ||
      shape[shape.size() - 2] != ceil_div(rows, kWeightTileRows) ||
      shape.back() % layout_of(static_cast<BlockFormat>(format_)).tile_words() != 0) {
    fail<ValueError>("QuantizedTensor: words of shape {} are not {} rows of {}", shape, rows,
                     format);
  }
}

QuantizedTensor QuantizedTensor::from_blocks(const Tensor& blocks, std::string_view format,
                                             DType dtype) {
  const BlockLayout layout = layout_of(parse_block_format("from_blocks", format));
  if (blocks.dtype() != uint8)
    fail<TypeError>("from_blocks: the blocks must be uint8, not {}", blocks.dtype());
  if (blocks.ndim() < 2 || blocks.shape().back() % layout.bytes() != 0) {
    fail<ValueError>("from_blocks: takes matrices whose rows are {} blocks of {} bytes, not {}",
                     format, layout.bytes(), blocks.shape());
  }
  const int axis = blocks.ndim() - 2;
  const int64_t rows = blocks.shape()[axis];
  const int64_t tiles = ceil_div(rows, kWeightTileRows);
  const int64_t bytes = blocks.shape().back();
  const Tensor words = empty(with_matrix(blocks.shape(), tiles, bytes * kWeightTileRows / 4),
                             {uint32, blocks.device()});
  if (words.size() > 0) {
    std::vector<std::pair<int64_t, int64_t>> padding(blocks.ndim());
    padding[axis].second = tiles * kWeightTileRows - rows;
    const Parts from = parts_of_blocks(
        padding[axis].second > 0 ? pad(blocks, padding) : ascontiguousarray(blocks), layout);
    const Parts to = parts_of_tiles(words, layout);
    copyto(to.words, detail::view_as(from.words.copy(), uint32));
    copyto(to.tails, from.tails);
  }
  return {words, format, rows, checked_dtype("from_blocks", dtype)};
}

Tensor QuantizedTensor::to_blocks() const {
  if (is_transposed_)
    fail<ValueError>("to_blocks: blocks run along rows, so transpose these weights back first");
  const BlockLayout layout = layout_of(static_cast<BlockFormat>(format_));
  const Tensor blocks = empty(with_matrix(words_.shape(), round_up(rows_, kWeightTileRows),
                                          words_.shape().back() * 4 / kWeightTileRows),
                              {uint8, device()});
  if (blocks.size() > 0) {
    const Parts from = parts_of_tiles(ascontiguousarray(words_), layout);
    const Parts to = parts_of_blocks(blocks, layout);
    copyto(to.words, detail::view_as(from.words.copy(), uint8));
    copyto(to.tails, from.tails);
  }
  return ascontiguousarray(view_range(blocks, ndim() - 2, 0, rows_));
}

Dims QuantizedTensor::shape() const {
  const int64_t k = Tiles{words_, static_cast<BlockFormat>(format_), rows_}.k();
  return with_matrix(words_.shape(), is_transposed_ ? k : rows_, is_transposed_ ? rows_ : k);
}

std::string_view QuantizedTensor::format() const {
  return layout_of(static_cast<BlockFormat>(format_)).name;
}

Tensor QuantizedTensor::dequantize(std::optional<DType> dtype) const {
  const Tensor values = dequantized({words_, static_cast<BlockFormat>(format_), rows_},
                                    checked_dtype("dequantize", dtype.value_or(dtype_)));
  return is_transposed_ ? values.mT() : values;
}

QuantizedTensor QuantizedTensor::to_device(Device device) const {
  QuantizedTensor moved = *this;
  moved.words_ = words_.to_device(device);
  return moved;
}

QuantizedTensor QuantizedTensor::astype(DType dtype) const {
  QuantizedTensor relabelled = *this;
  relabelled.dtype_ = checked_dtype("astype", dtype);
  return relabelled;
}

QuantizedTensor QuantizedTensor::mT() const {
  QuantizedTensor turned = *this;
  turned.is_transposed_ = !is_transposed_;
  return turned;
}

}  // namespace numweft
