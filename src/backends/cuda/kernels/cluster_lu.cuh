#pragma once

// LU with partial pivoting of a tall panel, which a cluster of blocks holds in its registers. Rows
// stay with their threads, and pivoting exchanges only their places. For each column, every block
// sends its best row to all the others, so one barrier of the cluster settles the pivot.
//
//   Element   float or double
//   kHeld     the rows of a thread
//   kWidth    the most columns

#include "prelude.cuh"

constexpr int kBlocks = 8;
/// Each warp writes to one block.
constexpr int kThreads = 32 * kBlocks;

struct Candidate {
  /// The bits of the magnitude, which order like it. NaN is the largest.
  u64 size = 0;
  u32 place = ~0U;

  NUMWEFT_DEVICE bool beats(Candidate other) const {
    return size > other.size || (size == other.size && place < other.place);
  }

  NUMWEFT_DEVICE Candidate best_of_warp() const {
    const u32 high = sizeof(Element) == 8 ? __reduce_max_sync(~0U, u32(size >> 32)) : 0;
    const u32 low = __reduce_max_sync(~0U, size >> 32 == high ? u32(size) : 0);
    const u64 largest = u64{high} << 32 | low;
    return {largest, __reduce_min_sync(~0U, size == largest ? place : ~0U)};
  }
};

NUMWEFT_DEVICE u64 size_of(float x) { return __float_as_uint(fabsf(x)); }
NUMWEFT_DEVICE u64 size_of(double x) { return __double_as_longlong(x) & ~0ULL >> 1; }

/// The best rows of the warps of a block, or of the blocks of the cluster.
struct Offers {
  alignas(16) Element rows[kBlocks][kWidth];
  u64 sizes[kBlocks];
  u32 places[kBlocks];

  NUMWEFT_DEVICE void put(int slot, Candidate candidate) {
    sizes[slot] = candidate.size;
    places[slot] = candidate.place;
  }

  /// Sets `best`, and returns its row. The whole warp must call this.
  NUMWEFT_DEVICE const Element* choose(Candidate& best) const {
    const Candidate own{sizes[threadIdx.x % kBlocks], places[threadIdx.x % kBlocks]};
    best = own.best_of_warp();
    return rows[__ffs(__ballot_sync(~0U, own.place == best.place)) - 1];
  }
};

NUMWEFT_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

extern "C" __global__ void __launch_bounds__(kThreads)
    cluster_lu(Element* panel, i64 matrix_stride, i64 row_stride, i64 column_stride, i64 rows,
               i64 columns, i32* pivots, i64 pivots_stride, i64 pivot_stride, i64 origin) {
  __shared__ Offers of_warps;
  // A block may be a column ahead of another, so odd and even columns have their own.
  __shared__ Offers of_blocks[2];
  const int rank = blockIdx.x % kBlocks;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int width = columns;
  panel += blockIdx.x / kBlocks * matrix_stride;
  pivots += blockIdx.x / kBlocks * pivots_stride;

  wait_for_earlier_kernels();
  Element x[kHeld][kWidth];
  int places[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int row = (i * kBlocks + rank) * kThreads + threadIdx.x;
    places[i] = row < rows ? row : -1;
#pragma unroll
    for (int c = 0; c < kWidth; ++c)
      x[i][c] = row < rows && c < width ? panel[row * row_stride + c * column_stride] : 0;
  }
  // A block's shared memory may be written only once the block runs.
  sync_cluster();

  // Each round rotates the rows left by one, so that the current column is always the first.
#pragma unroll 1
  for (int j = 0; j < width; ++j) {
    Candidate best;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const Candidate own{size_of(x[i][0]), u32(places[i])};
      if (places[i] >= j && own.beats(best)) best = own;
    }
    best = best.best_of_warp();
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (u32(places[i]) != best.place) continue;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) of_warps.rows[warp][c] = x[i][c];
    }
    if (lane == 0) of_warps.put(warp, best);
    __syncthreads();

    Offers* remote;
    asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(&of_blocks[j % 2]), "r"(warp));
    const Element* const offered = of_warps.choose(best);
    if (lane < kWidth) remote->rows[rank][lane] = offered[lane];
    if (lane == 0) remote->put(rank, best);
    sync_cluster();

    const Element* const line = of_blocks[j % 2].choose(best);
    if (rank == 0 && threadIdx.x == 0) pivots[j * pivot_stride] = best.place + origin;
    const Element divisor = line[0] == 0 ? 1 : line[0];
    Element first[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      places[i] = u32(places[i]) == best.place ? j : places[i] == j ? best.place : places[i];
      // Other rows divide the pivot by itself, since dividing a zero takes a slow path.
      const Element multiplier = (places[i] > j ? x[i][0] : divisor) / divisor;
      first[i] = places[i] > j ? multiplier : x[i][0];
    }
#pragma unroll
    for (int c = 1; c < kWidth; ++c) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i)
        x[i][c - 1] = places[i] > j && c < kWidth - j ? fma(-first[i], line[c], x[i][c]) : x[i][c];
    }
#pragma unroll
    for (int i = 0; i < kHeld; ++i) x[i][kWidth - 1] = first[i];
  }

  let_next_kernel_start();
#pragma unroll
  for (int c = 0; c < kWidth; ++c) {
    const int column = (c + width) % kWidth;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (places[i] >= 0 && column < width)
        panel[places[i] * row_stride + column * column_stride] = x[i][c];
    }
  }
}
