// Implicit GEMM in the kernel language. For the outputs and the images' gradient, a tile has pixels
// as rows and channels as columns. For the filters' gradient it has filters as rows, and the
// channels of each tap as columns. Each tap's channels are padded to whole chunks.

#include <algorithm>

#include "backends/gpu/conv/tiled_conv.h"

namespace numweft::gpu {
namespace {

/// What the kernel knows of one of the task's arrays.
struct ArrayForm {
  /// The dimension along which a chunk lies.
  int chunked;
  /// Whether all chunks are whole. If not, their elements move one at a time.
  bool has_whole_chunks;
  bool is_channels_last;
  OperandForm operand;

  ArrayForm(const ConvTask& task, ConvRole role, int dimension, int64_t split_stride)
      : chunked(dimension),
        has_whole_chunks(task.shape_of(role)[dimension] % kTileChunk == 0),
        is_channels_last(task.is_channels_last(role)),
        operand(OperandForm::of(task.array(role), dimension,
                                has_whole_chunks && split_stride % 4 == 0 ? kTileChunk : 1)) {}
};

ConvRole dense_role(const ConvTask& task) {
  return task.computes == ConvRole::kFilters ? ConvRole::kOutputs : ConvRole::kFilters;
}

/// A channels-first result is stored in chunks of pixels, if those stay within a line.
int chunked_dimension_of_result(const ConvTask& task) {
  const bool by_pixels = task.computes != ConvRole::kFilters &&
                         !task.is_channels_last(task.computes) && task.sweep(2).phases == 1 &&
                         task.sweep(2).length % kTileChunk == 0;
  return by_pixels ? kConvRank - 1 : kChannelDim;
}

struct TiledForm {
  TiledForm(const ConvTask& task, const Tiling& given, const Splits& splits, bool conditional)
      : tiling(given),
        index_type(index_type_of(task, splits)),
        is_conditional(conditional),
        source(task, task.source_role(), kChannelDim, 0),
        dense(task, dense_role(task),
              task.computes != ConvRole::kFilters && task.filters.strides[kOuterDim] == 1
                  ? kOuterDim
                  : kChannelDim,
              0),
        result(task, task.computes, chunked_dimension_of_result(task), splits.stride) {}

  MemoKey key(const ConvTask& task) const {
    MemoKey key("tiled conv", task.computes, task.first_axis(), tiling.rows, tiling.columns,
                index_type, is_conditional);
    for (const ArrayForm& array : {source, dense, result})
      key.add(array.chunked, array.has_whole_chunks, array.is_channels_last, array.operand.code());
    return key;
  }

  Tiling tiling;
  DType index_type;
  bool is_conditional;
  ArrayForm source;
  ArrayForm dense;
  ArrayForm result;
};

class TiledKernel {
 public:
  TiledKernel(const ConvTask& task, const TiledForm& form)
      : task_(task),
        form_(form),
        first_axis_(task.first_axis()),
        source_(declare(form.source, Operand::Role::kInput)),
        dense_(declare(form.dense, Operand::Role::kInput)),
        result_(declare(form.result, Operand::Role::kOutput)),
        finish_(builder_, task, form.index_type),
        tiles_(builder_, 4 + kConvAxes, form.index_type),
        pixels_(builder_, 1 + kConvAxes - first_axis_, form.index_type),
        terms_(builder_, 2, form.index_type) {
    for (Value* number : {&pixel_count_, &source_channels_, &result_channels_, &padded_channels_,
                          &split_depth_, &split_stride_})
      *number = builder_.scalar(form.index_type);
    for (int d = first_axis_; d < kConvAxes; ++d) {
      Axis& axis = axes_[d];
      for (Value* number : {&axis.length, &axis.source_length, &axis.phases, &axis.stride,
                            &axis.dilation, &axis.tap_step, &axis.taps, &axis.start, &axis.spacing})
        *number = builder_.scalar(form.index_type);
    }
  }

  /// Returns the number of tiles.
  static int64_t pass(Arguments& arguments, const ConvTask& task, const TiledForm& form,
                      const Splits& splits) {
    for (const ConvRole role : {task.source_role(), dense_role(task), task.computes})
      Operand::pass(arguments, task.array(role));
    Finisher::pass(arguments, task.bias);
    const ProductSizes sizes(task);
    Dims tiles = joined({splits.count, task.groups}, sizes.phases);
    tiles.append(
        {{ceil_div(sizes.rows, form.tiling.rows), ceil_div(sizes.columns, form.tiling.columns)}});
    Dims pixels{task.batch};
    for (int d = task.first_axis(); d < kConvAxes; ++d) pixels.push_back(task.sweep(d).places());
    const int64_t padded_channels = round_up(task.source_channels(), kTileChunk);
    for (const Dims& shape : {tiles, pixels, Dims{1, padded_channels}})
      Unravel::pass(arguments, shape, form.index_type);
    const int64_t split_depth = round_up(ceil_div(sizes.depth, splits.count), kTileDepth);
    for (const int64_t number :
         {element_count(pixels), task.source_channels(), task.result_channels(), padded_channels,
          split_depth, splits.stride})
      arguments.integer(number);
    for (int d = task.first_axis(); d < kConvAxes; ++d) {
      const Sweep s = task.sweep(d);
      for (const int64_t number : {s.length, s.source_length, s.phases, s.stride, s.dilation,
                                   s.tap_step, s.axis.taps, -s.axis.padding, s.axis.dilation})
        arguments.integer(number);
    }
    arguments.expect_rounds({split_depth / kTileDepth});
    return element_count(tiles);
  }

  ir::Kernel build() {
    const auto compute = [&](Value tile) {
      locate_tile(tile);
      task_.computes == ConvRole::kFilters ? sum_over_pixels() : sum_over_taps();
    };
    const Value group = ir::cast(builder_.group(), form_.index_type);
    if (form_.is_conditional) {
      // A few groups share the tiles, so that a launch with nothing to do is soon over.
      const Value is_wanted = builder_.read_buffer(int32).load(builder_.constant(int32, 0)) != 0;
      const Value tiles = builder_.scalar(form_.index_type);
      builder_.loop(group, ir::select(is_wanted, tiles, 0), builder_.scalar(form_.index_type),
                    compute);
    } else {
      compute(group);
    }
    return builder_.finish("conv_tiled", 2);
  }

 private:
  /// A `Sweep`, and the tile's phase of it.
  struct Axis {
    Value length;
    Value source_length;
    Value phases;
    Value stride;
    Value dilation;
    Value tap_step;
    Value taps;
    Value start;
    /// The dilation of the whole filter.
    Value spacing;
    Value phase;
    Value first_tap;
  };

  /// An image, or a channel, and a position along each axis.
  struct Point {
    Value outer;
    Values positions;
    Value exists;
  };

  Operand declare(const ArrayForm& array, Operand::Role role) {
    return {builder_, array.operand, role, kConvRank, array.chunked, form_.index_type};
  }
  Value zero() { return builder_.constant(form_.index_type, 0); }

  void locate_tile(Value index) {
    const Values tile = tiles_(index);
    split_ = tile[0];
    group_ = tile[1];
    row_ = tile[2 + kConvAxes] * form_.tiling.rows;
    column_ = tile[3 + kConvAxes] * form_.tiling.columns;
    taps_ = zero() + 1;
    for (int d = first_axis_; d < kConvAxes; ++d) {
      Axis& axis = axes_[d];
      axis.phase = tile[2 + d];
      axis.first_tap = zero();
      if (task_.is_transposed()) find_phase(axis);
      taps_ = taps_ * axis.taps;
      axis.taps = ir::maximum(axis.taps, 1);
    }
  }

  /// As `Sweep::phase`.
  void find_phase(Axis& axis) {
    const ir::Variable last(zero() - 1);
    // The added multiple of the phases keeps the number from being negative.
    const Value lift = (axis.taps * axis.spacing / axis.phases + 1) * axis.phases;
    const auto reached = [&](Value tap) { return axis.phase - axis.start - tap * axis.spacing; };
    builder_.loop(zero(), axis.taps, 1, [&](Value tap) {
      last.set(ir::select((reached(tap) + lift) % axis.phases == 0, tap, last.get()));
    });
    axis.first_tap = ir::maximum(last.get(), 0);
    axis.start = (reached(axis.first_tap) + lift) / axis.phases - lift / axis.phases;
    axis.taps = ir::select(last.get() < 0, 0, axis.first_tap / -axis.tap_step + 1);
  }

  Point pixel_at(Value index) {
    const Values digits = pixels_(index);
    Point pixel{digits[0], Values(first_axis_, zero()), index < pixel_count_};
    pixel.positions.insert(pixel.positions.end(), digits.begin() + 1, digits.end());
    return pixel;
  }

  /// The channel that a term has, and which of the phase's taps.
  Point term_at(Value index) {
    const Values digits = terms_(index);
    Point term{digits[1], Values(kConvAxes, zero()), digits[0] < taps_};
    Value rest = digits[0];
    for (int d = kConvAxes - 1; d > first_axis_; --d) {
      const Value quotient = rest / axes_[d].taps;
      term.positions[d] = rest - quotient * axes_[d].taps;
      rest = quotient;
    }
    term.positions[first_axis_] = rest;
    return term;
  }

  Values coordinates(Value outer, Value channel, const Values& positions) const {
    Values place{outer, group_, channel};
    place.insert(place.end(), positions.begin(), positions.end());
    return place;
  }

  /// Reads a chunk whose first element is `first` of `count` along the chunked dimension.
  Values read(const Operand& array, const ArrayForm& form, Value offset, Value exists, Value first,
              Value count) const {
    if (form.has_whole_chunks)
      return load_or_zeros(array, offset, kTileChunk, exists & (first < count),
                           task_.accumulator());
    Values chunk;
    for (int i = 0; i < kTileChunk; ++i) {
      chunk.push_back(load_or_zeros(array, array.further(offset, i), 1,
                                    exists & (first + i < count), task_.accumulator())[0]);
    }
    return chunk;
  }

  Values read_patch(const Point& pixel, const Point& term) {
    Values corner(kConvAxes, zero());
    Values shift = corner;
    Value exists = pixel.exists & term.exists;
    for (int d = first_axis_; d < kConvAxes; ++d) {
      const Axis& axis = axes_[d];
      corner[d] = pixel.positions[d] * axis.stride + axis.start;
      shift[d] = term.positions[d] * axis.dilation;
      exists = exists & (corner[d] + shift[d] >= 0) & (corner[d] + shift[d] < axis.source_length);
    }
    const Value offset =
        source_.offset(coordinates(pixel.outer, zero(), corner)) +
        (source_.offset({term.outer}, kChannelDim) + source_.offset(shift, kFirstAxisDim));
    return read(source_, form_.source, offset, exists, term.outer, source_channels_);
  }

  /// Stores a chunk of sums from `place` on, of which `count` are inside the result.
  void store(const Values& place, const Values& sums, Value exists, Value count) {
    const int chunked = form_.result.chunked;
    const int width = form_.result.has_whole_chunks ? kTileChunk : 1;
    for (int first = 0; first < kTileChunk; first += width) {
      builder_.when(exists & (place[chunked] + first < count), [&] {
        Values results;
        for (int i = first; i < first + width; ++i) {
          Values own = place;
          own[chunked] = own[chunked] + i;
          results.push_back(finish_(sums[i], own));
        }
        result_.store_chunk(result_.further(result_.offset(place), first) + split_ * split_stride_,
                            results);
      });
    }
  }

  std::vector<TileBlock> multiply(const TileOperand& a, const TileOperand& b, Value depth) {
    const Value begin = split_ * split_depth_;
    return multiply_tile(builder_, a, b, begin, ir::minimum(begin + split_depth_, depth),
                         task_.accumulator());
  }

  Values read_filters(Value column, const Point& term, bool along_depth) {
    Values taps(kConvAxes, zero());
    for (int d = first_axis_; d < kConvAxes; ++d)
      taps[d] = axes_[d].first_tap + term.positions[d] * axes_[d].tap_step;
    const Value offset =
        dense_.offset(task_.is_transposed() ? coordinates(term.outer, column, taps)
                                            : coordinates(column, term.outer, taps));
    return along_depth
               ? read(dense_, form_.dense, offset, term.exists & (column < result_channels_),
                      term.outer, source_channels_)
               : read(dense_, form_.dense, offset, term.exists & (term.outer < source_channels_),
                      column, result_channels_);
  }

  void sum_over_taps() {
    const TileOperand patches{form_.tiling.rows, true, form_.source.is_channels_last,
                              [&](Value row) -> TileOperand::Reader {
                                return [this, pixel = pixel_at(row_ + row)](Value k) {
                                  return read_patch(pixel, term_at(k));
                                };
                              }};
    const bool along_depth = (form_.dense.chunked == kOuterDim) == task_.is_transposed();
    const TileOperand filters{form_.tiling.columns, along_depth, along_depth,
                              [&](Value column) -> TileOperand::Reader {
                                return [=, this](Value k) {
                                  return read_filters(column_ + column, term_at(k), along_depth);
                                };
                              }};
    const bool by_pixels = form_.result.chunked != kChannelDim;
    for (const TileBlock& block : multiply(patches, filters, taps_ * padded_channels_)) {
      for (int i = 0; i < kTileChunk; ++i) {
        Point pixel = pixel_at(row_ + block.row + (by_pixels ? 0 : i));
        for (int d = first_axis_; d < kConvAxes && task_.is_transposed(); ++d) {
          pixel.positions[d] = pixel.positions[d] * axes_[d].phases + axes_[d].phase;
          pixel.exists = pixel.exists & (pixel.positions[d] < axes_[d].length);
        }
        const Value channel = column_ + block.column + (by_pixels ? i : 0);
        store(coordinates(pixel.outer, channel, pixel.positions),
              by_pixels ? lane_of(block.sums, i) : block.sums[i],
              pixel.exists & (channel < result_channels_),
              by_pixels ? axes_.back().length : result_channels_);
      }
    }
  }

  void sum_over_pixels() {
    const TileOperand cotangent{
        form_.tiling.rows, false, !form_.dense.is_channels_last,
        [&](Value row) -> TileOperand::Reader {
          return [this, filter = row_ + row](Value k) {
            const Point pixel = pixel_at(k);
            const Value offset = dense_.offset(coordinates(pixel.outer, zero(), pixel.positions)) +
                                 dense_.offset({filter}, kChannelDim);
            return read(dense_, form_.dense, offset, pixel.exists, filter, result_channels_);
          };
        }};
    const TileOperand patches{form_.tiling.columns, false, !form_.source.is_channels_last,
                              [&](Value column) -> TileOperand::Reader {
                                return [this, term = term_at(column_ + column)](Value k) {
                                  return read_patch(pixel_at(k), term);
                                };
                              }};
    for (const TileBlock& block : multiply(cotangent, patches, pixel_count_)) {
      const Point term = term_at(column_ + block.column);
      for (int i = 0; i < kTileChunk; ++i) {
        const Value filter = row_ + block.row + i;
        store(coordinates(filter, term.outer, term.positions), block.sums[i],
              term.exists & (filter < result_channels_), source_channels_);
      }
    }
  }

  const ConvTask& task_;
  const TiledForm& form_;
  int first_axis_;
  KernelBuilder builder_;
  Operand source_;
  Operand dense_;
  Operand result_;
  Finisher finish_;
  Unravel tiles_;
  Unravel pixels_;
  Unravel terms_;
  Value pixel_count_;
  Value source_channels_;
  Value result_channels_;
  Value padded_channels_;
  Value split_depth_;
  Value split_stride_;
  std::array<Axis, kConvAxes> axes_;
  // Where the tile lies, and the taps of its phase.
  Value split_;
  Value group_;
  Value row_;
  Value column_;
  Value taps_;
};

}  // namespace

void launch_tiles(GpuBackend& backend, const ConvTask& task, const Tiling& tiling,
                  const Splits& splits, const Tensor* condition) {
  const TiledForm form(task, tiling, splits, condition != nullptr);
  Arguments arguments;
  int64_t groups = TiledKernel::pass(arguments, task, form, splits);
  if (condition != nullptr) {
    arguments.buffer(*condition);
    arguments.integer(groups);
    groups = std::min(groups, 2 * int64_t{backend.hardware().processors});
    arguments.integer(groups);
  }
  Finisher::kernel(backend, task, form.key(task), [&] {
    return TiledKernel(task, form).build();
  }).launch(groups, arguments);
}

}  // namespace numweft::gpu
