#pragma once

// Convolutions on warp-level tensor cores, for sm_75 and later. All threads gather chunks of eight
// channels into a multistage pipeline, and each warp multiplies 32 rows by 64 columns.

#include "conv/conv_tile.cuh"

// A stage holds blocks of 64 lines, those of a and then those of b. A line has eight chunks.
constexpr u32 kBlockBytes = 64 * 128;
constexpr u32 kABytes = kRows * 128;
constexpr u32 kStageBytes = kABytes + kColumns * 128;
constexpr int kLinesPerCopy = kThreads / 8;

static_assert(kThreads == kRows * kColumns / 64);
static_assert(kStages * kStageBytes >= kThreads / 32 * 2 * kBoxBytes, "the boxes reuse the ring");

NUMWEFT_DEVICE int own_line(int copy) { return threadIdx.x / 8 + copy * kLinesPerCopy; }
NUMWEFT_DEVICE int own_channel() { return threadIdx.x % 8 * 8; }

/// Starts a copy of this thread's chunk of a line, or of zeros.
NUMWEFT_DEVICE void copy_chunk(char* lines, int line, const char* data, i64 offset, bool exists) {
  char* const to = lines + box_offset(line, own_channel() * 2);
  const char* const from = data + (offset + own_channel()) * 2;
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{.reg .pred outside; setp.eq.s32 outside, %2, 0;"
      " cp.async.cg.shared.global [%0], [%1], 16, outside;}" ::"r"(
          u32(__cvta_generic_to_shared(to))),
      "l"(from), "r"(int{exists})
      : "memory");
#else
  *reinterpret_cast<uint4*>(to) = exists ? *reinterpret_cast<const uint4*>(from) : uint4{};
#endif
}

/// Where a pixel's patch starts in the source.
struct Patch {
  i64 offset;
  int corner[3];
  bool exists;

  NUMWEFT_DEVICE Patch() {}
  NUMWEFT_DEVICE Patch(const ConvProblem& problem, const Tile& tile, int index)
      : exists(index < problem.pixels) {
    const Pixel pixel(problem, index);
    offset = pixel.image * problem.source.outer + tile.group * problem.source.group;
#pragma unroll
    for (int d = kFirstAxis; d < 3; ++d) {
      corner[d] = pixel.corner(problem, d);
      offset += corner[d] * problem.axes[d].source_step;
    }
  }

  NUMWEFT_DEVICE void copy(char* lines, int line, const ConvProblem& problem, int channel,
                           auto shift_of) const {
    i64 moved = channel;
    bool is_inside = exists && channel + own_channel() < problem.source_channels;
#pragma unroll
    for (int d = kFirstAxis; d < 3; ++d) {
      moved += shift_of(d) * problem.axes[d].source_step;
      is_inside &= u32(corner[d] + shift_of(d)) < u32(problem.axes[d].source_length);
    }
    copy_chunk(lines, line, problem.source.data, offset + moved, is_inside);
  }
};

class PixelTileLoader {
 public:
  NUMWEFT_DEVICE PixelTileLoader(const ConvProblem& problem, const Tile& tile)
      : problem_(problem), tile_(tile), counter_(problem, tile) {
#pragma unroll
    for (int i = 0; i < kRows / kLinesPerCopy; ++i)
      patches_[i] = {problem, tile, tile.row + own_line(i)};
  }

  NUMWEFT_DEVICE void load_next(char* stage) {
#pragma unroll
    for (int i = 0; i < kRows / kLinesPerCopy; ++i) {
      patches_[i].copy(stage, own_line(i), problem_, counter_.channel,
                       [&](int d) { return counter_.shift(d); });
    }
    const i64 tap = tile_.group * problem_.dense.group + counter_.tap() * problem_.dense_step;
    const int filters = kBIsKMajor ? problem_.result_channels : problem_.source_channels;
    const int channels = kBIsKMajor ? problem_.source_channels : problem_.result_channels;
#pragma unroll
    for (int i = 0; i < kColumns / kLinesPerCopy; ++i) {
      const int line = own_line(i);
      const int filter = kBIsKMajor ? tile_.column + line : counter_.channel + line % 64;
      const int channel = kBIsKMajor ? counter_.channel : tile_.column + line / 64 * 64;
      copy_chunk(stage + kABytes, line, problem_.dense.data,
                 tap + filter * problem_.dense.outer + channel,
                 filter < filters && channel + own_channel() < channels);
    }
    counter_.advance();
  }

 private:
  const ConvProblem& problem_;
  const Tile& tile_;
  TapCounter counter_;
  Patch patches_[kRows / kLinesPerCopy];
};

class FilterTileLoader {
 public:
  NUMWEFT_DEVICE FilterTileLoader(const ConvProblem& problem, const Tile& tile)
      : problem_(problem), tile_(tile), first_pixel_(64 * tile.first_step) {
#pragma unroll
    for (int i = 0; i < kColumns / 64; ++i) columns_[i] = {problem, tile.column + 64 * i};
  }

  NUMWEFT_DEVICE void load_next(char* stage) {
#pragma unroll
    for (int copy = 0; copy < 64 / kLinesPerCopy; ++copy) {
      const int line = own_line(copy);
      const Patch patch(problem_, tile_, first_pixel_ + line);
      const i64 pixel =
          tile_.group * problem_.dense.group + (first_pixel_ + line) * problem_.dense_step;
#pragma unroll
      for (int first = 0; first < kRows; first += 64) {
        copy_chunk(stage, first + line, problem_.dense.data, pixel + tile_.row + first,
                   patch.exists && tile_.row + first + own_channel() < problem_.result_channels);
      }
#pragma unroll
      for (int i = 0; i < kColumns / 64; ++i) {
        patch.copy(stage + kABytes, 64 * i + line, problem_, columns_[i].channel,
                   [&](int d) { return columns_[i].tap[d] * problem_.axes[d].dilation; });
      }
    }
    first_pixel_ += 64;
  }

 private:
  const ConvProblem& problem_;
  const Tile& tile_;
  int first_pixel_;
  TapBlock columns_[kColumns / 64];
};

/// Reads 16 rows or columns by 16 terms, in the order that the product wants for a or for b.
template <bool kIsA, bool kIsKMajor>
NUMWEFT_DEVICE void read_operand(u32 (&fragment)[4], const char* lines, int outer, int depth) {
  outer += threadIdx.x / (kIsA ? 8 : 16) % 2 * 8;
  depth += threadIdx.x / (kIsA ? 16 : 8) % 2 * 8;
  const u32 offset = kIsKMajor
                         ? box_offset(outer + threadIdx.x % 8, 2 * depth)
                         : box_offset(outer / 64 * 64 + depth + threadIdx.x % 8, outer % 64 * 2);
  read_fragment<!kIsKMajor>(fragment, u32(__cvta_generic_to_shared(lines)) + offset);
}

NUMWEFT_DEVICE void multiply_step(float (&sums)[2][32], const char* stage, int row, int column) {
#pragma unroll
  for (int depth = 0; depth < 64; depth += 16) {
    u32 a[2][4];
#pragma unroll
    for (int i = 0; i < 2; ++i) read_operand<true, kAIsKMajor>(a[i], stage, row + 16 * i, depth);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      u32 b[4];
      read_operand<false, kBIsKMajor>(b, stage + kABytes, column + 16 * j, depth);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        multiply_add<kInputIsBfloat16>(sums[i] + 8 * j, a[i], b[0], b[1]);
        multiply_add<kInputIsBfloat16>(sums[i] + 8 * j + 4, a[i], b[2], b[3]);
      }
    }
  }
}

template <class Loader>
NUMWEFT_DEVICE void multiply_tile(float (&sums)[2][32], char* ring, Loader loader, int steps,
                                  int row, int column) {
#pragma unroll 1
  for (int step = 1 - kStages; step < steps; ++step) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
#endif
    __syncthreads();
    const int ahead = step + kStages - 1;
    if (ahead < steps) loader.load_next(ring + ahead % kStages * kStageBytes);
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
    if (step >= 0) multiply_step(sums, ring + step % kStages * kStageBytes, row, column);
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(kThreads)
    conv_wmma(const __grid_constant__ ConvProblem problem) {
  extern __shared__ __align__(128) char ring[];
  const Tile tile(problem, blockIdx.x);
  const int warp = threadIdx.x / 32;
  const int row = warp / (kColumns / 64) * 32;
  const int column = warp % (kColumns / 64) * 64;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  float sums[2][32]{};
  if constexpr (kSumsPixels) {
    multiply_tile(sums, ring, FilterTileLoader(problem, tile), tile.steps, row, column);
  } else {
    multiply_tile(sums, ring, PixelTileLoader(problem, tile), tile.steps, row, column);
  }
  u32 turn = 0;
#pragma unroll
  for (int i = 0; i < 2; ++i)
    store_rows<64>(sums[i], problem, tile, row + 16 * i, column, ring + 2 * warp * kBoxBytes, turn,
                   [](int) {});
}
