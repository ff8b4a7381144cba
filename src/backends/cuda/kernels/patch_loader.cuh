#pragma once

// Implicit GEMM on warp-level tensor cores: gathers the im2col matrix from the images, as the right
// operand. Neighbouring threads gather neighbouring columns, and a warp has eight rows at a time.

#include "gemm_tile.cuh"

/// `Layout` places the chunks in shared memory.
template <class Layout>
class PatchLoader {
  static constexpr int kWarps = kThreads / 32;
  static constexpr int kOwnColumns = kColumns / 32;

 public:
  static constexpr int kCopies = kDepth / 8 / kWarps;

  NUMWEFT_DEVICE PatchLoader(const GemmProblem& problem, const Tile& tile)
      : problem_(problem),
        images_(reinterpret_cast<const u16*>(problem.b.data) + tile.offset_in(problem.b)),
        row_(tile.depth_begin + __shfl_sync(~0U, threadIdx.x / 32, 0) * 8),
        row_end_(tile.depth_end) {
    const auto& [down, across] = problem.patches;
#pragma unroll
    for (int i = 0; i < kOwnColumns; ++i) {
      const u32 column = min(tile.column + 32 * i + int(threadIdx.x % 32), problem.n - 1);
      const u32 line = column / across.outputs;
      const int y = line % down.outputs * down.stride - down.padding;
      const int x = column % across.outputs * across.stride - across.padding;
      columns_[i] = {y, x,
                     int(line / down.outputs * problem.b.column) + y * down.step + x * across.step};
    }
  }

  /// Starts the loads of eight rows, which wait in registers.
  NUMWEFT_DEVICE void copy(int index, char*) {
    const auto& [down, across] = problem_.patches;
    const u32 first = row_ + index * kWarps * 8;
    int tap_across = first % across.taps;
    int tap_down = first / across.taps % down.taps;
    int channel = first / across.taps / down.taps;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int y = tap_down * down.dilation;
      const int x = tap_across * across.dilation;
      const int offset = channel * int(problem_.b.row) + y * down.step + x * across.step;
      const u32 height = first + j < row_end_ ? down.size : 0;
#pragma unroll
      for (int i = 0; i < kOwnColumns; ++i) {
        const bool is_inside =
            u32(columns_[i].y + y) < height && u32(columns_[i].x + x) < across.size;
        held_[index][i].lanes[j] = is_inside ? images_[columns_[i].offset + offset] : 0;
      }
      if (++tap_across == across.taps) tap_across = 0, ++tap_down;
      if (tap_down == down.taps) tap_down = 0, ++channel;
    }
  }

  /// Ends a step's copies.
  NUMWEFT_DEVICE void advance(char* stage) {
#pragma unroll
    for (int i = 0; i < kCopies * kOwnColumns; ++i) {
      *reinterpret_cast<uint4*>(stage +
                                Layout::offset(i % kOwnColumns * 32 + threadIdx.x % 32,
                                               i / kOwnColumns * kWarps + threadIdx.x / 32)) =
          bit_cast<uint4>(held_[i / kOwnColumns][i % kOwnColumns]);
    }
    row_ += kDepth;
  }

 private:
  /// Where a column's first tap falls.
  struct Corner {
    int y;
    int x;
    int offset;
  };

  const GemmProblem& problem_;
  const u16* images_;
  int row_;
  int row_end_;
  Corner columns_[kOwnColumns];
  Pack<u16, 8> held_[kHasPatches ? kCopies : 1][kOwnColumns];
};
