#pragma once

// The matrix product on warp-level tensor cores, for sm_75 and later. A multistage pipeline in
// shared memory is filled ahead, and each warp reads its next fragments while it multiplies the
// last.

#include "result_boxes.cuh"
#include "sparse_instructions.cuh"

constexpr int kWarpColumns = 64;
constexpr int kWarpsAcross = kColumns / kWarpColumns;
constexpr int kWarpRows = kRows * kWarpsAcross / (kThreads / 32);
/// A fragment is 16 by 16. One of a 2:4 operand stands for 32 of k, and so meets two of b.
constexpr int kFragmentsOfB = kIsSparse ? 2 : 1;
constexpr int kSlices = kDepth / 16 / kFragmentsOfB;
constexpr u32 kABytes = kRows * kDepth * 2 / kFragmentsOfB;
constexpr u32 kStageBytes = kABytes + kColumns * kDepth * 2;

static_assert(kSlices % 2 == 0, "the two sets of fragments must swap back within a step");
static_assert(kStages * kStageBytes >= kThreads / 32 * kBoxBytes,
              "the result's boxes reuse the ring");

/// Loads steps of an operand into shared memory, where its lines lie as they do in global memory,
/// and reads fragments from there.
template <int kOuter, bool kIsKMajor, int kThinning = 1>
class OperandLoader {
  static constexpr int kDepth = ::kDepth / kThinning;
  static constexpr int kLines = kIsKMajor ? kOuter : kDepth;
  /// Chunks are 16 bytes.
  static constexpr int kChunksPerLine = (kIsKMajor ? kDepth : kOuter) / 8;
  static constexpr int kLinesPerCopy = kThreads / kChunksPerLine;

 public:
  static constexpr int kCopies = kLines / kLinesPerCopy;

  NUMWEFT_DEVICE OperandLoader(const StridedMatrices& from, const Tile& tile, int first, int size)
      : pitch_(from.row * 2) {
    const int begin = tile.depth_begin / kThinning;
    const int end = tile.depth_end / kThinning;
    const int line = threadIdx.x / kChunksPerLine + (kIsKMajor ? first : begin);
    const int along = threadIdx.x % kChunksPerLine * 8 + (kIsKMajor ? begin : first);
    source_ = from.data + (tile.offset_in(from) + line * from.row + along) * 2;
    lines_left_ = (kIsKMajor ? size : end) - line;
    elements_left_ = (kIsKMajor ? end : size) - along;
  }

  /// Starts one of this thread's copies. What lies outside the matrix becomes zeros.
  NUMWEFT_DEVICE void copy(int index, char* stage) {
    const char* from = source_ + index * kLinesPerCopy * pitch_;
    const int count = index * kLinesPerCopy < lines_left_ ? elements_left_ : 0;
#if __CUDA_ARCH__ >= 800
    if (!kWholeChunks && count > 0 && count < 8) {
      *reinterpret_cast<uint4*>(stage + own_offset(index)) = load_part(from, count);
      return;
    }
    asm volatile(
        "{.reg .pred outside; setp.le.s32 outside, %2, 0;"
        " cp.async.cg.shared.global.L2::128B [%0], [%1], 16, outside;}" ::"r"(
            u32(__cvta_generic_to_shared(stage)) + own_offset(index)),
        "l"(from), "r"(count)
        : "memory");
#else
    held_[index] = count >= 8 ? *reinterpret_cast<const uint4*>(from)
                              : load_part(from, kWholeChunks ? 0 : count);
#endif
  }

  /// Ends a step's copies. Before sm_80 they have waited in registers until now.
  NUMWEFT_DEVICE void advance(char* stage) {
#if __CUDA_ARCH__ < 800
#pragma unroll
    for (int i = 0; i < kCopies; ++i) *reinterpret_cast<uint4*>(stage + own_offset(i)) = held_[i];
#endif
    source_ += kIsKMajor ? kDepth * 2 : kDepth * pitch_;
    (kIsKMajor ? elements_left_ : lines_left_) -= kDepth;
  }

  /// Each register holds an 8 by 8 quarter, in the order that the product wants for a or for b.
  template <bool kIsA>
  NUMWEFT_DEVICE static void read(u32 (&fragment)[4], const char* stage, int outer, int slice) {
    const int line = threadIdx.x % 8;
    const int outer_half = threadIdx.x / (kIsA ? 8 : 16) % 2;
    const int depth_half = threadIdx.x / (kIsA ? 16 : 8) % 2;
    const u32 base = __cvta_generic_to_shared(stage);
    read_fragment<!kIsKMajor>(
        fragment, base + (kIsKMajor ? outer * kDepth * 2 +
                                          offset(8 * outer_half + line, 2 * slice + depth_half)
                                    : slice * 16 * kOuter * 2 +
                                          offset(8 * depth_half + line, outer / 8 + outer_half)));
  }

  /// The swizzle: the same chunk of eight neighbouring lines lies in eight different sets of banks.
  NUMWEFT_DEVICE static u32 offset(int line, int chunk) {
    return (line * kChunksPerLine + (chunk ^ (kChunksPerLine >= 8 ? line & 7 : line >> 1 & 3))) *
           16;
  }

 private:
  NUMWEFT_DEVICE static u32 own_offset(int index) {
    return offset(threadIdx.x / kChunksPerLine + index * kLinesPerCopy,
                  threadIdx.x % kChunksPerLine);
  }

  const char* source_;
  i64 pitch_;
  int lines_left_;
  int elements_left_;
#if __CUDA_ARCH__ < 800
  uint4 held_[kCopies];
#endif
};

/// Closes a step's copies, and waits until the oldest step in the ring is whole for every thread.
NUMWEFT_DEVICE void end_copies(bool wait) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
  if (wait) asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
#endif
  if (wait) __syncthreads();
}

extern "C" __global__ void __launch_bounds__(kThreads)
    matmul_wmma(const __grid_constant__ GemmProblem problem) {
  extern __shared__ __align__(128) char ring[];
  using A = OperandLoader<kRows, kAIsKMajor, kFragmentsOfB>;
  using B = OperandLoader<kColumns, kBIsKMajor>;
  const Tile tile = start_only_tile(problem);
  if (kIsGrouped && tile.steps() == 0) return;
  const int warp = threadIdx.x / 32;
  const int warp_row = warp / kWarpsAcross * kWarpRows;
  const int warp_column = warp % kWarpsAcross * kWarpColumns;
  A a(problem.a, tile, tile.row, problem.m);
  B b(problem.b, tile, tile.column, problem.n);

  // A step's copies are spread over `parts` calls, between the products.
  const auto copy_part = [&](char* stage, int part, int parts) {
#pragma unroll
    for (int i = part; i < A::kCopies; i += parts) a.copy(i, stage);
#pragma unroll
    for (int i = part; i < B::kCopies; i += parts) b.copy(i, stage + kABytes);
  };
  const auto end_step = [&](char* stage, bool wait) {
    a.advance(stage);
    b.advance(stage + kABytes);
    end_copies(wait);
  };
  u32 from_a[2][kWarpRows / 16][4];
  u32 from_b[2][kWarpColumns / 16][kFragmentsOfB][4];
  const auto read_slice = [&](const char* stage, int slice) {
#pragma unroll
    for (int i = 0; i < kWarpRows / 16; ++i)
      A::read<true>(from_a[slice % 2][i], stage, warp_row + 16 * i, slice);
#pragma unroll
    for (int j = 0; j < kWarpColumns / 16; ++j) {

#pragma unroll
      for (int part = 0; part < kFragmentsOfB; ++part) {
        B::read<false>(from_b[slice % 2][j][part], stage + kABytes, warp_column + 16 * j,
                       slice * kFragmentsOfB + part);
      }
    }
  };

#pragma unroll
  for (int stage = 0; stage < kStages - 1; ++stage) {
    copy_part(ring + stage * kStageBytes, 0, 1);
    end_step(ring + stage * kStageBytes, stage == kStages - 2);
  }
  u32 reading = 0;
  u32 filling = (kStages - 1) * kStageBytes;
  read_slice(ring, 0);

  float sums[kWarpRows / 16][kWarpColumns / 2] = {};
  SparseMetadata metadata[kWarpRows / 16];
#pragma unroll
  for (int i = 0; kIsSparse && i < kWarpRows / 16; ++i)
    metadata[i] = {problem, tile, tile.row + warp_row + 16 * i};
#pragma unroll 1
  for (int steps = tile.steps(); steps > 0; --steps) {
    u32 words[kWarpRows / 16];
#pragma unroll
    for (int i = 0; kIsSparse && i < kWarpRows / 16; ++i) words[i] = metadata[i].take(steps - 1);
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      if (slice == kSlices - 1) {
        end_step(ring + filling, true);
        filling = reading;
        reading = reading == (kStages - 1) * kStageBytes ? 0 : reading + kStageBytes;
      }
      read_slice(ring + reading, (slice + 1) % kSlices);
      if (slice < kSlices - 1) copy_part(ring + filling, slice, kSlices - 1);
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
#pragma unroll
        for (int j = 0; j < kWarpColumns / 8; ++j) {
          const u32* const early = from_b[slice % 2][j / 2][0] + j % 2 * 2;
          const u32* const late = from_b[slice % 2][j / 2][kFragmentsOfB - 1] + j % 2 * 2;
          if constexpr (kIsSparse) {
            multiply_add_sparse<kInputIsBfloat16>(sums[i] + 4 * j, from_a[slice % 2][i], early,
                                                  late, words[i], slice);
          } else {
            multiply_add<kInputIsBfloat16>(sums[i] + 4 * j, from_a[slice % 2][i], early[0],
                                           early[1]);
          }
        }
      }
    }
  }

  // The copies of zeros past the end of k must land before the ring is reused.
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
  char* const box = ring + warp * kBoxBytes;
#pragma unroll
  for (int i = 0; i < kWarpRows / 16; ++i) {
#pragma unroll
    for (int j = 0; j < kWarpColumns; j += kBoxColumns) {
      const int row = tile.row + warp_row + 16 * i;
      const int column = tile.column + warp_column + j;
      if (column >= problem.n) continue;
      finish_box(sums[i] + j / 2, problem, tile, row, column);
      fill_box(box, sums[i] + j / 2);
      __syncwarp();
      drain_box(box, problem, tile, row, column);
      __syncwarp();
    }
  }
}
