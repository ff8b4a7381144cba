#pragma once

// The product of small or thin matrices on warp-level tensor cores, for sm_80 and later. Memory
// limits such products, so this kernel reads its operands where they lie, its tile is fitted to the
// matrices, and it is light enough for many blocks to hide one another's waits.
//
// float32 is multiplied and summed as float64. That needs no parts and no fallback, and the cards
// that do it are as fast at it as at multiply-adds of float32, with far fewer instructions.

#include "compact_panel.cuh"
#include "float64_instructions.cuh"

constexpr int kWarpRows = kRows / kTeamDown;
constexpr int kWarpColumns = kColumns / kTeamAcross;
constexpr int kTeams = kThreads / kTeamThreads;
constexpr int kResidentBlocks =
    numweft::cuda::blocks_by_registers(kWarpRows * kWarpColumns, kFactorBytes, kThreads);

using PanelOfA = Panel<kRows, kAIsKMajor, true, kAIsOneRun>;
using PanelOfB = Panel<kColumns, kBIsKMajor, false, kBIsOneRun>;
constexpr int kStageBytes = PanelOfA::kBytes + PanelOfB::kBytes;

template <class Number>
using WarpSums = Number[kWarpRows / 16][kWarpColumns / 8][4];

NUMWEFT_DEVICE int warp_row() { return member() / 32 / kTeamAcross * kWarpRows; }
NUMWEFT_DEVICE int warp_column() { return member() / 32 % kTeamAcross * kWarpColumns; }
NUMWEFT_DEVICE void sync_team() { kTeams > 1 ? __syncwarp() : __syncthreads(); }

template <class Number>
NUMWEFT_DEVICE void multiply_slice(WarpSums<Number>& sums, const PanelOfA& of_a,
                                   const PanelOfB& of_b, u32 stage, int k) {
  const u32 stage_of_b = stage + PanelOfA::kBytes;
  if constexpr (sizeof(Number) == 4) {
    u32 a[kWarpRows / 16][4];
#pragma unroll
    for (int i = 0; i < kWarpRows / 16; ++i) of_a.read(a[i], stage, 16 * i, k);
#pragma unroll
    for (int j = 0; j < kWarpColumns / 8; j += 2) {
      u32 b[4];
      of_b.read(b, stage_of_b, 8 * j, k);
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        multiply_add<kInputIsBfloat16>(sums[i][j], a[i], b[0], b[1]);
        multiply_add<kInputIsBfloat16>(sums[i][j + 1], a[i], b[2], b[3]);
      }
    }
  } else {
    double a[kWarpRows / 16][4];
#pragma unroll
    for (int i = 0; i < kWarpRows / 4; ++i)
      a[i / 4][i % 4] = of_a.read(stage, i / 4 * 16 + i % 2 * 8, k + (i & 2) * 2);
#pragma unroll
    for (int j = 0; j < kWarpColumns / 8; ++j) {
      const double b[2] = {of_b.read(stage_of_b, 8 * j, k), of_b.read(stage_of_b, 8 * j, k + 4)};
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) multiply<kSlice>(sums[i][j], a[i], b);
    }
  }
}

template <class Number>
NUMWEFT_DEVICE void multiply_tile(WarpSums<Number>& sums, u32 ring, const GemmProblem& problem,
                                  const Tile& tile) {
  PanelOfA a(problem.a, problem.last_chunks[0], tile, tile.row, problem.m, warp_row());
  PanelOfB b(problem.b, problem.last_chunks[1], tile, tile.column, problem.n, warp_column());
  const bool is_inside =
      tile.row + warp_row() < problem.m && tile.column + warp_column() < problem.n;
  const int depth = tile.depth_end - tile.depth_begin;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  // The first turns only fill the ring.
#pragma unroll 1
  for (int ahead = 0, slot = 0; ahead < depth + (kStages - 1) * kDepth; ahead += kDepth) {
    if (ahead < depth) {
      a.copy(ring + slot * kStageBytes, min(depth - ahead, kDepth));
      b.copy(ring + slot * kStageBytes + PanelOfA::kBytes, min(depth - ahead, kDepth));
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    slot = slot == kStages - 1 ? 0 : slot + 1;
    const int done = ahead - (kStages - 1) * kDepth;
    if (done < 0) continue;
    const u32 stage = ring + slot * kStageBytes;
    const int left = min(depth - done, kDepth);
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 1) : "memory");
    a.align(stage, left);
    b.align(stage + PanelOfA::kBytes, left);
    sync_team();
    if (is_inside && left > kDepth - kSlice) {
#pragma unroll
      for (int k = 0; k < kDepth; k += kSlice) multiply_slice(sums, a, b, stage, k);
    } else if (is_inside && kDepth > kSlice) {
#pragma unroll 1
      for (int k = 0; k < left; k += kSlice) multiply_slice(sums, a, b, stage, k);
    }
    sync_team();
  }
}

/// Runs the epilogue, and puts the tile in shared memory with rows `pitch` elements apart.
template <class Number>
NUMWEFT_DEVICE void stage_result(const WarpSums<Number>& sums, Output* staged, int pitch,
                                 const GemmProblem& problem, const Tile& tile) {
#pragma unroll
  for (int j = 0; j < kWarpColumns / 8; ++j) {
    const int across = warp_column() + 8 * j + threadIdx.x % 4 * 2;
    const int column = tile.column + across;
    if (column >= problem.n) break;
#pragma unroll
    for (int i = 0; i < kWarpRows / 8; ++i) {
      const int down = warp_row() + 8 * i + threadIdx.x % 32 / 4;
      const Number* const own = sums[i / 2][j] + i % 2 * 2;
      const Sum first = finish(Sum(own[0]), {problem, tile, tile.row + down, column});
      const Sum second = finish(Sum(own[1]), {problem, tile, tile.row + down, column + 1});
      Pack<Output, 2> pair;
      if constexpr (kOutputBytes == 2) {
        pair = bit_cast<Pack<Output, 2>>(pack_pair<kOutputIsBfloat16>(first, second));
      } else {
        pair = {{Output(first), Output(second)}};
      }
      Output* const to = staged + down * pitch + across;
      if constexpr (kStoreBytes > kOutputBytes) {
        store<2>(to, pair);
      } else {
        to[0] = pair.lanes[0];
        if (column + 1 < problem.n) to[1] = pair.lanes[1];
      }
    }
  }
}

/// Stores `count` adjacent elements, which are aligned alike in shared and in global memory.
NUMWEFT_DEVICE void store_run(Output* to, const Output* staged, int count) {
  constexpr int kPerChunk = 16 / kOutputBytes;
  const int head = min(int(-reinterpret_cast<u64>(to) % 16) / kOutputBytes, count);
  const int end = head + (count - head) / kPerChunk * kPerChunk;
  const int edge = member() < head ? member() : end + member() - head;
  if (edge < count) to[edge] = staged[edge];
#pragma unroll 4
  for (int i = head + member() * kPerChunk; i < end; i += kTeamThreads * kPerChunk)
    *reinterpret_cast<uint4*>(to + i) = *reinterpret_cast<const uint4*>(staged + i);
}

/// Stores the rows of a tile, in the widest pieces that the result's alignment allows. Writing a
/// part of a 32-byte sector is slow, so where rows are misaligned each store starts on one.
NUMWEFT_DEVICE void store_rows(char* to, i64 stride, const char* staged, int rows, u32 bytes) {
  using Piece = typename Carrier<kStoreBytes>::Type;
  constexpr int kPitch = numweft::cuda::result_pitch(kColumns) * kOutputBytes;
  constexpr int kRowBytes = kColumns * kOutputBytes;
  constexpr int kLanes = kStoreBytes < 16 || kRowBytes > 256 ? 32 : kRowBytes > 128 ? 16 : 8;
  to += member() / kLanes * stride;
#pragma unroll 4
  for (int row = member() / kLanes; row < rows; row += kTeamThreads / kLanes) {
    const int skipped = kStoreBytes < 16 ? reinterpret_cast<u64>(to) % 32 : 0;
    const int own = member() % kLanes * kStoreBytes - skipped;
#pragma unroll
    for (int start = 0; start < kRowBytes + (kStoreBytes < 16 ? 32 : 0);
         start += kLanes * kStoreBytes) {
      if (u32(start + own) >= bytes) continue;
      *reinterpret_cast<Piece*>(to + own + start) =
          *reinterpret_cast<const Piece*>(staged + row * kPitch + own + start);
    }
    to += kTeamThreads / kLanes * stride;
  }
}

template <class Number>
NUMWEFT_DEVICE void run_tile(char* memory, const GemmProblem& problem, const Tile& tile) {
  WarpSums<Number> sums = {};
  multiply_tile(sums, __cvta_generic_to_shared(memory), problem, tile);

  Output* const corner = reinterpret_cast<Output*>(problem.c.data) + tile.offset_in(problem.c) +
                         tile.row * problem.c.row + tile.column;
  const int rows = min(problem.m - tile.row, kRows);
  // Whole rows that follow one another are stored as one run, however each is aligned.
  const bool is_one_run = kStoreBytes < 16 && problem.n <= kColumns && problem.c.row == problem.n;
  Output* const staged =
      reinterpret_cast<Output*>(memory + (is_one_run ? reinterpret_cast<u64>(corner) % 16 : 0));
  stage_result(sums, staged, is_one_run ? problem.n : numweft::cuda::result_pitch(kColumns),
               problem, tile);
  sync_team();
  if (is_one_run) return store_run(corner, staged, rows * problem.n);
  store_rows(reinterpret_cast<char*>(corner), problem.c.row * kOutputBytes, memory, rows,
             min(problem.n - tile.column, kColumns) * kOutputBytes);
}

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks)
    matmul_compact(const __grid_constant__ GemmProblem problem) {
  extern __shared__ __align__(128) char memory[];
  // The shuffle shows the compiler that the whole warp has the same value.
  const u32 team = kTeams > 1 ? __shfl_sync(~0U, threadIdx.x / 32, 0) : 0;
  const u32 index = blockIdx.x * kTeams + team;
  if (index >= problem.tiles) return;
  u32 block_bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(block_bytes));
  char* const own = memory + team * (block_bytes / kTeams);
  const Tile tile = Tile::in_row_order(problem, index);
  if constexpr (kFactorBytes == 2) {
    run_tile<float>(own, problem, tile);
  } else {
    run_tile<double>(own, problem, tile);
  }
}
