#pragma once

// Stream-K for the last round of tiles, which seldom has one for every cluster. Those that would be
// idle are helpers: they take pieces from the end of the others' k, and leave their partial sums in
// memory for the tile's owner to add, always in the same order.
//
// CUDA does not promise that a helper is running, or can start, while an owner holds its
// multiprocessor. So an owner waits only for a short time. After that it leaves its own sums in
// memory and goes on, and the late helper finishes the tile with the same additions.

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

  /// Each warp calls it with its partial sums. Returns whether they have become the tile's totals,
  /// which this warp must then store.
  template <int kCount>
  NUMWEFT_DEVICE bool combine(Sum* sums, int rank, int warp) const {
    if (!helps && !is_helped) return true;
    const auto& tail = problem_.tail;
    // Each tile has a slot for each piece, and then one for the sums of whoever stops waiting.
    const u32 pieces_end = tail.pieces * tail.tiles;
    const u32 spare = slot_of(pieces_end + piece_ % tail.tiles, rank, warp);
#pragma unroll 1
    for (u32 piece = piece_; piece < pieces_end; piece += tail.tiles) {
      const u32 slot = slot_of(piece, rank, warp);
      u64* const flag = tail.flags + slot;
      const bool is_own = helps && piece == piece_;
      // The piece's helper and the holder of the sums before it meet at the flag. Whichever finds
      // that the other has been there adds the two, and a + b has the same bits as b + a.
      if (is_own || !becomes_ready(flag)) {
        store_sums<kCount>(sums, is_own ? slot : spare);
        if (!is_second_at(flag)) return false;
      }
      __syncwarp();
      if (threadIdx.x % 32 == 0) *flag = 0;
      add_sums<kCount>(sums, is_own ? spare : slot);
    }
    return true;
  }

  bool helps = false;
  bool is_helped = false;

 private:
  /// Says that one of the two has left its sums. No launch clears the flags first: each is wiped
  /// once it has been seen, so only a copy of these 64 arbitrary bits could be mistaken for it.
  static constexpr u64 kReady = 0x7FB5'3C9D'FFA7'E241;
  /// Each look at a flag is a trip to the L2 cache, so these take some tens of microseconds.
  static constexpr int kMostLooks = 128;

  NUMWEFT_DEVICE static bool becomes_ready(const u64* flag) {
#pragma unroll 1
    for (int look = 0; look < kMostLooks; ++look) {
      u64 seen;
      asm volatile("ld.acquire.gpu.global.b64 %0, [%1];" : "=l"(seen) : "l"(flag) : "memory");
      if (__all_sync(~0U, seen == kReady)) return true;
    }
    return false;
  }

  /// Sets the flag after this warp's stores, and says whether it was set already.
  NUMWEFT_DEVICE static bool is_second_at(u64* flag) {
    __syncwarp();
    u64 before = 0;
    if (threadIdx.x % 32 == 0) {
      asm volatile("atom.acq_rel.gpu.global.exch.b64 %0, [%1], %2;"
                   : "=l"(before)
                   : "l"(flag), "l"(kReady)
                   : "memory");
    }
    return __any_sync(~0U, before == kReady);
  }

  NUMWEFT_DEVICE static u32 slot_of(u32 piece, int rank, int warp) {
    return (piece * kCluster + rank) * numweft::cuda::kConsumerWarps + warp;
  }
  /// This thread's first four sums. The threads' fours lie side by side.
  template <int kCount>
  NUMWEFT_DEVICE uint4* contents(u32 slot) const {
    return reinterpret_cast<uint4*>(problem_.tail.sums) + slot * (8 * kCount) + threadIdx.x % 32;
  }

  template <int kCount>
  NUMWEFT_DEVICE void store_sums(const Sum* sums, u32 slot) const {
    uint4* const to = contents<kCount>(slot);
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      __stcg(to + 8 * i, {bit_cast<u32>(sums[i]), bit_cast<u32>(sums[i + 1]),
                          bit_cast<u32>(sums[i + 2]), bit_cast<u32>(sums[i + 3])});
    }
  }

  template <int kCount>
  NUMWEFT_DEVICE void add_sums(Sum* sums, u32 slot) const {
    const uint4* const from = contents<kCount>(slot);
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const uint4 four = __ldcg(from + 8 * i);
      sums[i] += bit_cast<Sum>(four.x);
      sums[i + 1] += bit_cast<Sum>(four.y);
      sums[i + 2] += bit_cast<Sum>(four.z);
      sums[i + 3] += bit_cast<Sum>(four.w);
    }
  }

  const GemmProblem& problem_;
  u32 tile_;
  u32 piece_ = 0;
};
