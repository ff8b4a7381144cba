#pragma once

// Stream-K for the last wave of tiles, which seldom has one for every cluster. A cluster that gets
// a tile is its owner. Those that would be idle are contributors: they take pieces from the end of
// the owners' k, store their partial sums in memory and set a ready flag. The owner adds the
// partial sums, always in the same order.
//
// CUDA does not promise that a contributor is running, or can start, while an owner holds its
// multiprocessor. So an owner waits only for a short time. After that it stores its own partial
// sums and goes on, and the late contributor finishes the tile with the same additions.

#include "gemm_tile.cuh"

/// One unit of a persistent cluster's work: a whole tile, or a range of one tile's k. `index`
/// starts at the cluster's own number and goes up by the number of clusters.
class WorkUnit {
 public:
  NUMWEFT_DEVICE static u32 clusters() { return gridDim.x / kCluster; }
  NUMWEFT_DEVICE static u32 first() { return blockIdx.x / kCluster; }

  /// The end of this cluster's indices.
  NUMWEFT_DEVICE static u32 end(const GemmProblem& problem) {
    if (!kUsesStreamK) return problem.tiles;
    const u32 contributors = clusters() - problem.stream_k.tiles;
    const u32 pieces = problem.stream_k.tiles * problem.stream_k.pieces;
    const u32 turns =
        first() < contributors ? (pieces + contributors - 1 - first()) / contributors : 1;
    return problem.tiles - problem.stream_k.tiles + turns * clusters();
  }

  NUMWEFT_DEVICE WorkUnit(const GemmProblem& problem, u32 index) : problem_(problem), tile_(index) {
    const u32 whole = problem.tiles - problem.stream_k.tiles;
    if (!kUsesStreamK || index < whole) return;
    const u32 contributors = clusters() - problem.stream_k.tiles;
    is_contributor = first() < contributors;
    is_owner = !is_contributor;
    piece_ = is_contributor ? first() + (index - whole) / clusters() * contributors
                            : first() - contributors;
    tile_ = whole + piece_ % problem.stream_k.tiles;
  }

  NUMWEFT_DEVICE Tile tile(int rank) const {
    Tile tile(problem_, tile_, rank);
    const auto& stream_k = problem_.stream_k;
    // A grouped product has tiles that no group needs.
    if (kIsGrouped && tile.depth_end == 0) return tile;
    if (is_owner) tile.depth_end = stream_k.owned_depth;
    if (is_contributor) {
      const int before = piece_ / stream_k.tiles;
      tile.depth_begin = stream_k.owned_depth + before * stream_k.piece_depth +
                         before * (before - 1) / 2 * stream_k.stagger;
      tile.depth_end =
          min(tile.depth_begin + stream_k.piece_depth + before * stream_k.stagger, tile.depth_end);
    }
    return tile;
  }

  /// Each warp calls it with its partial sums. Returns whether they have become the tile's totals,
  /// which this warp must then store.
  template <int kCount>
  NUMWEFT_DEVICE bool combine(Sum* sums, int rank, int warp) const {
    if (!is_contributor && !is_owner) return true;
    const auto& stream_k = problem_.stream_k;
    // Each tile has a slot for each piece, and then one for the sums of whoever stops waiting.
    const u32 pieces_end = stream_k.pieces * stream_k.tiles;
    const u32 spare = slot_of(pieces_end + piece_ % stream_k.tiles, rank, warp);
#pragma unroll 1
    for (u32 piece = piece_; piece < pieces_end; piece += stream_k.tiles) {
      const u32 slot = slot_of(piece, rank, warp);
      u64* const flag = stream_k.ready_flags + slot;
      const bool is_own = is_contributor && piece == piece_;
      // The piece's contributor and the holder of the sums before it meet at the flag. Whichever
      // finds that the other has been there adds the two, and a + b has the same bits as b + a.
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

  bool is_contributor = false;
  bool is_owner = false;

 private:
  /// The value of a ready flag, which says that the owner or the contributor has stored its partial
  /// sums. No launch clears the flags first: each is wiped once it has been seen, so only a copy of
  /// these 64 arbitrary bits could be mistaken for it.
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
    return (piece * kCluster + rank) * (numweft::cuda::kConsumerWarps / (kPingPong ? 2 : 1)) + warp;
  }
  /// This thread's first four sums. The threads' fours lie side by side.
  template <int kCount>
  NUMWEFT_DEVICE uint4* contents(u32 slot) const {
    return reinterpret_cast<uint4*>(problem_.stream_k.partial_sums) + slot * (8 * kCount) +
           threadIdx.x % 32;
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
