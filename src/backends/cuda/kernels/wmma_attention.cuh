#pragma once

// Flash attention on warp-level tensor cores, for sm_75 and later. Each warp has 16 rows. With two
// stages, one is filled while the other is multiplied.

#include "attention_passes.cuh"

constexpr int kThreads = 128 * kWarpgroups;

struct Engine {
  const AttentionProblem& problem;
  char* memory;
  /// The step that is copied next.
  Step coming;
  u32 stage = 0;

  /// Rows before 0 or from `end` on, and columns past the width, become zeros and are not read.
  template <int kCount, int kWhich>
  NUMWEFT_DEVICE void copy_rows(u32 offset, const StridedMatrices& from, const Tile& tile,
                                Step place, int end) const {
    const u16* const corner = tile.at<u16>(from, place.head, 0);
#pragma unroll
    for (int i = 0; i < kCount * blocks_of(kWhich) * 8; i += kThreads) {
      const int row = (i + threadIdx.x) / 8 % kCount;
      const int chunk = (i + threadIdx.x) / 8 / kCount * 8 + threadIdx.x % 8;
      const int count =
          u32(place.row + row) < u32(end) ? min(max(problem.widths[kWhich] - 8 * chunk, 0), 8) : 0;
      const u16* source = count > 0 ? corner + (place.row + row) * from.row + 8 * chunk : corner;
      char* const to = memory + offset + chunk_offset(kCount, row, chunk);
#if __CUDA_ARCH__ >= 800
      asm volatile(
          "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(u32(__cvta_generic_to_shared(to))),
          "l"(source), "r"(2 * count)
          : "memory");
#else
      *reinterpret_cast<uint4*>(to) = count == 8
                                          ? *reinterpret_cast<const uint4*>(source)
                                          : load_part(reinterpret_cast<const char*>(source), count);
#endif
    }
  }

  template <int kWhich>
  NUMWEFT_DEVICE void copy_resident(const Tile& tile) const {
    copy_rows<kRows, kWhich>(resident_offset(0, kWhich), problem.resident[kWhich], tile,
                             tile.resident_rows(problem), tile.resident_length());
  }

  template <int kWhich>
  NUMWEFT_DEVICE void copy_streamed(const Tile& tile, int number) const {
    if (!tile.stage_holds(number, kWhich)) return;
    copy_rows<kStep, kWhich>(streamed_offset(number % kStages, kWhich), problem.streamed[kWhich],
                             tile, Tile::lagged(coming, kWhich),
                             kKeysAreResident ? tile.query_length : tile.key_length);
  }

  NUMWEFT_DEVICE void copy_stage(const Tile& tile, int number) {
    copy_streamed<0>(tile, number);
    copy_streamed<1>(tile, number);
    if constexpr (kKeysAreResident) {
      copy_statistics(memory + statistics_offset(number % kStages), problem, tile, coming,
                      kThreads);
    }
    coming = tile.after(coming);
  }

  NUMWEFT_DEVICE void take_resident(const Tile& tile) {
    copy_resident<0>(tile);
    if constexpr (kResidentArrays == 2) copy_resident<1>(tile);
    if (kStages == 2) copy_stage(tile, 0);
  }

  NUMWEFT_DEVICE void take_stage(const Tile& tile, int number) {
    if (kStages == 1) {
      __syncthreads();
      copy_stage(tile, number);
    }
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
    if (kStages == 2 && number + 1 < tile.stages()) copy_stage(tile, number + 1);
    stage = number % kStages;
  }

  // A block has one tile, and its products end before they return.
  NUMWEFT_DEVICE void release_resident() const {}
  NUMWEFT_DEVICE void release_stage() const {}
  NUMWEFT_DEVICE void in_turn(auto start) const { start(); }
  template <int kLater>
  NUMWEFT_DEVICE void finish(auto&) const {}
  NUMWEFT_DEVICE void compute_now(Scores&) const {}

  template <int kWhich>
  NUMWEFT_DEVICE void store(float (&sums)[width_of(kWhich) / 2], const float (&factors)[2],
                            const AttentionProblem&, const Tile& tile) const {
    store_result<kWhich>(sums, factors, problem, tile);
  }

  NUMWEFT_DEVICE const float* statistics() const {
    return reinterpret_cast<const float*>(memory + statistics_offset(stage));
  }

  template <int kWhich>
  NUMWEFT_DEVICE void start_products(Scores& products) const {
    const u32 base = __cvta_generic_to_shared(memory);
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (float& product : products) product = 0;
#pragma unroll
    for (int slice = 0; slice < width_of(kWhich) / 16; ++slice) {
      u32 resident[4];
      read_fragment<false>(resident, base + resident_offset(0, kWhich) +
                                         chunk_offset(kRows, threadIdx.x / 32 * 16 + lane % 16,
                                                      2 * slice + lane / 16));
#pragma unroll
      for (int j = 0; j < kStep; j += 16) {
        u32 streamed[4];
        read_fragment<false>(
            streamed, base + streamed_offset(stage, kWhich) + j * 128 +
                          chunk_offset(kStep, lane / 16 * 8 + lane % 8, 2 * slice + lane / 8 % 2));
        multiply_add<kIsBfloat16>(products + j / 2, resident, streamed[0], streamed[1]);
        multiply_add<kIsBfloat16>(products + j / 2 + 4, resident, streamed[2], streamed[3]);
      }
    }
  }

  template <int kWhich>
  NUMWEFT_DEVICE void start_weighted_sums(float (&sums)[width_of(kWhich) / 2],
                                          const Weights& weights) const {
    const u32 base = __cvta_generic_to_shared(memory) + streamed_offset(stage, kWhich);
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int slice = 0; slice < kStep / 16; ++slice) {
#pragma unroll
      for (int j = 0; j < width_of(kWhich); j += 16) {
        u32 streamed[4];
        read_fragment<true>(streamed, base + (j / 64 * kStep + 16 * slice) * 128 +
                                          chunk_offset(kStep, lane % 16, j % 64 / 8 + lane / 16));
        multiply_add<kIsBfloat16>(sums + j / 2, weights[0][slice], streamed[0], streamed[1]);
        multiply_add<kIsBfloat16>(sums + j / 2 + 4, weights[0][slice], streamed[2], streamed[3]);
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(kThreads)
    attention_wmma(const __grid_constant__ AttentionProblem problem) {
  extern __shared__ __align__(128) char memory[];
  begin_pass();
  const Tile tile(problem, blockIdx.x / problem.tiles_in_head, blockIdx.x % problem.tiles_in_head);
  Engine engine{problem, memory, tile.first_step(problem)};
  run_pass(engine, problem, tile);
  if (blockIdx.x == 0) end_pass();
}
