#pragma once

// A convolution as an implicit GEMM over channels-last arrays: where a tile lies, and how its sums
// are stored. A step of the depth is 64 terms.
//
//                         rows       columns                   a step
//   outputs               pixels     filters                   64 channels of one tap
//   images' gradient      pixels     channels                  64 filters of one tap of a phase
//   filters' gradient     filters    channels of each tap      64 pixels
//
// The generated source defines what conv_writer.cuh takes, the constants of gemm_tile.cuh that have
// a meaning here, and these:
//
//   kRank                     the axes that may be longer than 1, which are the last ones
//   kSumsPixels               whether the result is the filters' gradient
//   kTakesMoments             whether the kernel takes the moments of the result's channels
//   kMergesGroups             whether small groups have become one, with block-diagonal filters

#include "conv/conv_problem.cuh"
#include "conv/conv_writer.cuh"
#include "prelude.cuh"

using numweft::cuda::ConvPhase;
using numweft::cuda::ConvProblem;
using numweft::cuda::ConvSweep;

constexpr int kFirstAxis = 3 - kRank;

struct Tile {
  int row;
  int column;
  int group;
  int split;
  int phase[3]{};
  int first_step;
  int steps;

  NUMWEFT_DEVICE Tile(const ConvProblem& problem, u32 index) {
    column = take_digit(index, problem.tile_columns) * kColumns;
    u32 phases = take_digit(index, problem.phases);
    const u32 tile_row = take_digit(index, problem.tile_rows);
    row = tile_row * kRows;
    group = take_digit(index, problem.groups);
    split = index;
    int depth = (problem.pixels + 63) / 64;
    if constexpr (!kSumsPixels) {
      // Phases differ in their number of taps. They rotate, so that no block keeps the deepest.
      phases += tile_row / problem.rows_in_flight;
      depth = problem.chunks.value;
#pragma unroll
      for (int d = 2; d >= kFirstAxis; --d) {
        phase[d] = take_digit(phases, problem.axes[d].phases);
        depth *= problem.axes[d].phase[phase[d]].taps;
      }
    }
    first_step = split * problem.split_steps;
    steps = max(min(depth - first_step, problem.split_steps), 0);
  }
};

/// A pixel's image, and its place along each axis.
struct Pixel {
  u32 image;
  int place[3]{};

  NUMWEFT_DEVICE Pixel(const ConvProblem& problem, u32 index) : image(index) {
#pragma unroll
    for (int d = 2; d >= kFirstAxis; --d) place[d] = take_digit(image, problem.axes[d].places);
  }
  /// Where the earliest tap of any phase falls in the source.
  NUMWEFT_DEVICE int corner(const ConvProblem& problem, int d) const {
    return place[d] * problem.axes[d].stride + problem.axes[d].corner;
  }
};

/// Counts the steps of a tile of pixels: the channels of a tap, and then the taps of its phase.
class TapCounter {
 public:
  NUMWEFT_DEVICE TapCounter(const ConvProblem& problem, const Tile& tile) : problem_(problem) {
    u32 rest = tile.first_step;
    channel = take_digit(rest, problem.chunks) * 64;
#pragma unroll
    for (int d = 2; d >= kFirstAxis; --d) {
      phase_[d] = problem.axes[d].phase[tile.phase[d]];
      if (rest == 0 || tile.steps == 0) continue;
      count_[d] = rest % phase_[d].taps;
      rest /= phase_[d].taps;
    }
  }

  /// From a pixel's corner to where this tap falls.
  NUMWEFT_DEVICE int shift(int d) const {
    return phase_[d].start + count_[d] * problem_.axes[d].dilation;
  }
  NUMWEFT_DEVICE int tap() const {
    int tap = 0;
#pragma unroll
    for (int d = kFirstAxis; d < 3; ++d)
      tap += phase_[d].first_tap + count_[d] * problem_.axes[d].tap_step;
    return tap;
  }
  NUMWEFT_DEVICE void advance() {
    if ((channel += 64) < problem_.source_channels) return;
    channel = 0;
#pragma unroll
    for (int d = 2; d >= kFirstAxis; --d) {
      if (++count_[d] < phase_[d].taps) return;
      count_[d] = 0;
    }
  }

  int channel;

 private:
  const ConvProblem& problem_;
  ConvPhase phase_[3];
  int count_[3]{};
};

/// What 64 columns of the filters' gradient stand for.
struct TapBlock {
  int channel;
  int tap[3]{};
  bool exists;

  NUMWEFT_DEVICE TapBlock() {}
  NUMWEFT_DEVICE TapBlock(const ConvProblem& problem, int column) {
    u32 rest = column / 64;
    channel = take_digit(rest, problem.chunks) * 64;
    exists = rest < problem.taps;
#pragma unroll
    for (int d = 2; d >= kFirstAxis; --d) tap[d] = take_digit(rest, problem.axes[d].taps);
  }
};

/// The address of a row's first element, or null if the row is outside the result.
NUMWEFT_DEVICE char* row_address(const ConvProblem& problem, const Tile& tile, int row) {
  i64 offset = tile.split * problem.split_stride + tile.group * problem.result.group;
  bool is_inside = row < (kSumsPixels ? problem.result_channels : problem.pixels);
  if constexpr (kSumsPixels) {
    offset += row * problem.result.outer;
  } else {
    const Pixel pixel(problem, row);
    offset += pixel.image * problem.result.outer;
#pragma unroll
    for (int d = kFirstAxis; d < 3; ++d) {
      const ConvSweep& axis = problem.axes[d];
      const int position = pixel.place[d] * axis.phases.value + tile.phase[d];
      is_inside &= position < axis.length;
      offset += position * axis.result_step;
    }
  }
  return is_inside ? problem.result.data + offset * kOutputBytes : nullptr;
}

NUMWEFT_DEVICE ColumnBlock column_block(const ConvProblem& problem, int column) {
  if constexpr (!kSumsPixels)
    return {column * problem.result.channel * kOutputBytes, problem.result_channels - column};
  const TapBlock block(problem, column);
  i64 offset = block.channel * problem.result.channel;
#pragma unroll
  for (int d = kFirstAxis; d < 3; ++d) offset += block.tap[d] * problem.axes[d].result_step;
  return {offset * kOutputBytes, block.exists ? problem.source_channels - block.channel : 0};
}

/// A zero of block-diagonal filters makes NaN of another group's infinity. Then a later kernel
/// computes the result again.
NUMWEFT_DEVICE void report_nan(const float* sums, const ConvProblem& problem) {
  float probe = 0;
#pragma unroll
  for (int i = 0; i < 32; ++i) probe += sums[i];
  if (probe != probe) problem.ranges.verdict->needs_fma = 1;
}

/// Stores a warp's 16 rows of a tile from `first_row` on, and `kWidth` columns from `first_column`.
/// The warp's two boxes are used in turn. `inspect` is told of each block of 64 columns.
template <int kWidth>
NUMWEFT_DEVICE void store_rows(float* sums, const ConvProblem& problem, const Tile& tile,
                               int first_row, int first_column, char* boxes, u32& turn,
                               auto inspect) {
  const RowWriter writer(row_address(problem, tile, tile.row + first_row + threadIdx.x % 16),
                         problem.result.channel);
  const Bias* const biases =
      reinterpret_cast<const Bias*>(problem.bias.data) + tile.group * problem.bias.group;
#pragma unroll
  for (int first = 0; first < kWidth; first += 64, sums += 32) {
    const int column = tile.column + first_column + first;
    const ColumnBlock block = column_block(problem, column);
    if (block.count <= 0) continue;
    if constexpr (kMergesGroups) report_nan(sums, problem);
    writer.store(sums, block, biases + column * problem.bias.channel, problem.bias.channel,
                 [&] { return boxes + (turn ^= kBoxBytes); });
    inspect(first / 64);
  }
}
