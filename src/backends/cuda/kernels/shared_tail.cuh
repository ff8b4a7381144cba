#pragma once

// The last round of tiles seldom has one for every cluster. Those that would be idle take pieces
// from the end of the others' k, and leave their sums in memory for the tile's owner to add, always
// in the same order. These helpers are the first clusters to start and wait for nothing, so an
// owner cannot keep them from running.

#include "gemm_tile.cuh"

/// What a cluster does when it comes to `index`, which starts at its own number and goes up by the
/// number of clusters.
class Turn {
 public:
  NUMWEFT_DEVICE static u32 clusters() { return gridDim.x / kCluster; }
  NUMWEFT_DEVICE static u32 first() { return blockIdx.x / kCluster; }

  /// This cluster's indices are below it.
  NUMWEFT_DEVICE static u32 end(const GemmProblem& problem) {
    if (!kSharesTail) return problem.tiles;
    const u32 helpers = clusters() - problem.tail.tiles;
    const u32 pieces = problem.tail.tiles * problem.tail.pieces;
    const u32 turns = first() < helpers ? (pieces + helpers - 1 - first()) / helpers : 1;
    return problem.tiles - problem.tail.tiles + turns * clusters();
  }

  NUMWEFT_DEVICE Turn(const GemmProblem& problem, u32 index) : problem_(problem), tile_(index) {
    const u32 whole = problem.tiles - problem.tail.tiles;
    if (!kSharesTail || index < whole) return;
    const u32 helpers = clusters() - problem.tail.tiles;
    helps = first() < helpers;
    is_helped = !helps;
    piece_ = helps ? first() + (index - whole) / clusters() * helpers : first() - helpers;
    tile_ = whole + piece_ % problem.tail.tiles;
  }

  NUMWEFT_DEVICE Tile tile(int rank) const {
    Tile tile(problem_, tile_, rank);
    const auto& tail = problem_.tail;
    if (is_helped) tile.depth_end = tail.owned_depth;
    if (helps) {
      const int before = piece_ / tail.tiles;
      tile.depth_begin =
          tail.owned_depth + before * tail.piece_depth + before * (before - 1) / 2 * tail.stagger;
      tile.depth_end =
          min(tile.depth_begin + tail.piece_depth + before * tail.stagger, tile.depth_end);
    }
    return tile;
  }

  /// A warp of a helper calls it in place of storing.
  template <int kCount>
  NUMWEFT_DEVICE void hand_over(const Sum* sums, int rank, int warp) const {
    const u32 parcel = parcel_of(piece_, rank, warp);
    uint4* const to = contents<kCount>(parcel);
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      __stcg(to + 8 * i, {bit_cast<u32>(sums[i]), bit_cast<u32>(sums[i + 1]),
                          bit_cast<u32>(sums[i + 2]), bit_cast<u32>(sums[i + 3])});
    }
    __syncwarp();
    if (threadIdx.x % 32 != 0) return;
    asm volatile("st.release.gpu.global.b64 [%0], %1;" ::"l"(problem_.tail.seals + parcel),
                 "l"(kSeal)
                 : "memory");
  }

  /// The same warp of the owner calls it before storing.
  template <int kCount>
  NUMWEFT_DEVICE void collect(Sum* sums, int rank, int warp) const {
#pragma unroll 1
    for (int piece = 0; piece < problem_.tail.pieces; ++piece) {
      const u32 parcel = parcel_of(piece_ + piece * problem_.tail.tiles, rank, warp);
      u64* const seal = problem_.tail.seals + parcel;
      for (u64 seen = 0; seen != kSeal;)
        asm volatile("ld.acquire.gpu.global.b64 %0, [%1];" : "=l"(seen) : "l"(seal) : "memory");
      __syncwarp();
      if (threadIdx.x % 32 == 0) *seal = 0;
      const uint4* const from = contents<kCount>(parcel);
#pragma unroll
      for (int i = 0; i < kCount; i += 4) {
        const uint4 four = __ldcg(from + 8 * i);
        sums[i] += bit_cast<Sum>(four.x);
        sums[i + 1] += bit_cast<Sum>(four.y);
        sums[i + 2] += bit_cast<Sum>(four.z);
        sums[i + 3] += bit_cast<Sum>(four.w);
      }
    }
  }

  bool helps = false;
  bool is_helped = false;

 private:
  /// Marks a parcel as ready. No launch clears the workspace first: each seal is wiped once it has
  /// been read, so only a copy of these 64 arbitrary bits could be mistaken for one.
  static constexpr u64 kSeal = 0x7FB5'3C9D'FFA7'E241;

  NUMWEFT_DEVICE static u32 parcel_of(u32 piece, int rank, int warp) {
    return (piece * kCluster + rank) * numweft::cuda::kConsumerWarps + warp;
  }
  /// This thread's first four sums. The threads' fours lie side by side.
  template <int kCount>
  NUMWEFT_DEVICE uint4* contents(u32 parcel) const {
    return reinterpret_cast<uint4*>(problem_.tail.sums) + parcel * (8 * kCount) + threadIdx.x % 32;
  }

  const GemmProblem& problem_;
  u32 tile_;
  u32 piece_ = 0;
};
