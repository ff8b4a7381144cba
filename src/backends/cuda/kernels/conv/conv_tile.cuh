#pragma once

// A convolution as an implicit GEMM over channels-last arrays: where a tile lies, and how its sums
// are stored. A step of the depth is 64 terms.
//
//                         rows       columns                   a step
//   outputs               pixels     filters                   64 channels of one tap
//   images' gradient      pixels     channels                  64 filters of one tap of a phase
//   filters' gradient     filters    channels of each tap      64 pixels
//
// The generated source defines `epilogue`, and before this file the constants of gemm_tile.cuh that
// have a meaning here, and these:
//
//   kRank                     the axes that may be longer than 1, which are the last ones
//   kSumsPixels               whether the result is the filters' gradient
//   kStoreRun, kStoresColumns how many elements one store moves, and whether they are neighbouring
//                             columns or neighbouring rows
//   kMergesGroups             whether small groups have become one, with block-diagonal filters
//   kHasBias, Bias            whether the epilogue takes a bias, and its type

#include "conv/conv_division.cuh"
#include "warp_boxes.cuh"

using numweft::cuda::ConvPhase;
using numweft::cuda::ConvProblem;
using numweft::cuda::ConvSweep;

constexpr int kFirstAxis = 3 - kRank;

NUMWEFT_DEVICE float epilogue(float sum, Bias bias);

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

/// The offset in bytes of a multiple of 64 columns in its row, and how many columns follow there.
struct ColumnBlock {
  i64 offset;
  int count;

  NUMWEFT_DEVICE ColumnBlock(const ConvProblem& problem, int column) {
    if constexpr (kSumsPixels) {
      const TapBlock block(problem, column);
      offset = block.channel * problem.result.channel;
#pragma unroll
      for (int d = kFirstAxis; d < 3; ++d) offset += block.tap[d] * problem.axes[d].result_step;
      count = block.exists ? problem.source_channels - block.channel : 0;
    } else {
      offset = column * problem.result.channel;
      count = problem.result_channels - column;
    }
    offset *= kOutputBytes;
  }
};

/// Stores 16 rows of a warp's sums, which are laid out as tensor cores leave them.
class RowWriter {
  static constexpr int kPiecesOfColumn = 16 / kStoreRun;
  static constexpr int kOwnRows = kStoreRun == 1 ? 2 : kStoresColumns ? 4 : 1;

 public:
  NUMWEFT_DEVICE RowWriter(const ConvProblem& problem, const Tile& tile, int first_row)
      : problem_(problem), tile_(tile), lane_(threadIdx.x % 32) {
    const u64 own = reinterpret_cast<u64>(row_address(problem, tile, first_row + lane_ % 16));
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int row = kStoreRun == 1   ? lane_ / 4 + 8 * i
                      : kStoresColumns ? lane_ / 8 + 4 * i
                                       : lane_ % kPiecesOfColumn * kStoreRun;
      rows_[i] = reinterpret_cast<char*>(__shfl_sync(~0U, own, row));
    }
  }

  /// Takes the sums of 64 columns. The warp's two boxes are used in turn.
  NUMWEFT_DEVICE void store(float* sums, int column, char* boxes, u32& turn) const {
    const ColumnBlock block(problem_, column);
    if (block.count <= 0) return;
    if constexpr (kMergesGroups) report_nan(sums);
    finish(sums, column, block.count);
    if constexpr (kStoreRun == 1) {
      store_elements(sums, block);
    } else if constexpr (kStoresColumns) {
#pragma unroll
      for (int first = 0; first < 64; first += kBoxColumns)
        store_along_rows(sums + first / 2, block, first, boxes + (turn ^= kBoxBytes));
    } else {
      store_along_columns(sums, block, boxes + (turn ^= kBoxBytes));
    }
  }

 private:
  NUMWEFT_DEVICE int column_of(int sum) const { return sum / 4 * 8 + lane_ % 4 * 2 + sum % 2; }

  /// A zero of block-diagonal filters makes NaN of another group's infinity. Then a later kernel
  /// computes the result again.
  NUMWEFT_DEVICE void report_nan(const float* sums) const {
    float probe = 0;
#pragma unroll
    for (int i = 0; i < 32; ++i) probe += sums[i];
    if (probe != probe) *problem_.ranges.needs_fma = 1;
  }

  NUMWEFT_DEVICE void finish(float* sums, int column, int count) const {
    const Bias* const biases =
        reinterpret_cast<const Bias*>(problem_.bias.data) + tile_.group * problem_.bias.group;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      Bias bias{};
      if (kHasBias) bias = biases[(column + min(column_of(i), count - 1)) * problem_.bias.channel];
      sums[i] = epilogue(sums[i], bias);
    }
  }

  NUMWEFT_DEVICE void store_elements(const float* sums, const ColumnBlock& block) const {
    const i64 step = problem_.result.channel * kOutputBytes;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      char* const row = rows_[i / 2 % 2];
      if (row == nullptr || column_of(i) >= block.count) continue;
      char* const to = row + block.offset + column_of(i) * step;
      if constexpr (kOutputBytes == 2) {
        *reinterpret_cast<u16*>(to) = pack_pair<kOutputIsBfloat16>(sums[i], 0);
      } else {
        *reinterpret_cast<float*>(to) = sums[i];
      }
    }
  }

  NUMWEFT_DEVICE void store_along_rows(const float* sums, const ColumnBlock& block, int first,
                                       char* box) const {
    fill_box(box, sums);
    __syncwarp();
    const int column = first + lane_ % 8 * kStoreRun;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const uint4 piece =
          *reinterpret_cast<const uint4*>(box + box_offset(lane_ / 8 + 4 * i, lane_ % 8 * 16));
      if (rows_[i] != nullptr && column < block.count)
        *reinterpret_cast<uint4*>(rows_[i] + block.offset + column * kOutputBytes) = piece;
    }
  }

  /// For a channels-first result of 16 bits. The box has 32 bytes for each column.
  NUMWEFT_DEVICE void store_along_columns(const float* sums, const ColumnBlock& block,
                                          char* box) const {
    using Piece = typename Carrier<2 * kStoreRun>::Type;
    const auto place = [&](int column, int byte) {
      return box + column * 32 + (byte ^ (column & 4) << 2);
    };
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      u32 pair = pack_pair<kOutputIsBfloat16>(sums[2 * i], sums[2 * i + 1]);
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
      *reinterpret_cast<u32*>(place(i / 2 * 8 + lane_ / 4, i % 2 * 16 + lane_ % 4 * 4)) = pair;
    }
    __syncwarp();
#pragma unroll
    for (int first = 0; first < 64; first += 32 / kPiecesOfColumn) {
      const int column = first + lane_ / kPiecesOfColumn;
      const Piece piece =
          *reinterpret_cast<const Piece*>(place(column, lane_ % kPiecesOfColumn * sizeof(Piece)));
      if (rows_[0] != nullptr && column < block.count)
        *reinterpret_cast<Piece*>(rows_[0] + block.offset + column * problem_.result.channel * 2) =
            piece;
    }
  }

  const ConvProblem& problem_;
  const Tile& tile_;
  int lane_;
  char* rows_[kOwnRows];
};
