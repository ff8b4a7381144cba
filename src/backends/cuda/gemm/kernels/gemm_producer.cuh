#pragma once

// The producers of Hopper's product, which fill the ring of stages by TMA. Each operand has a
// thread of its own, since one thread would take longer to issue a small tile's loads than they
// take.

#include "stream_k.cuh"
#include "wgmma_pipeline.cuh"

/// The TMA coordinates of a box. A broadcast batch has one matrix in its tensor map.
NUMWEFT_DEVICE hopper::Corner corner(const StridedMatrices& matrices, const Tile& tile, int x,
                                     int y, int parts = 1, int part = 0) {
  return {x, y, (matrices.inner_batch != 0 ? tile.inner_batch * parts : 0) + part,
          matrices.outer_batch != 0 ? tile.outer_batch : 0};
}

/// TMA takes several times as long to fill a line outside the matrix with zeros as to load one. So
/// a K-major operand has a second map, whose box has only the lines that its last box holds.
struct OperandMaps {
  TensorMap whole;
  TensorMap edge;
};

/// Loads a tile's steps of one operand. Each of `kSharers` blocks, whose ranks are `kApart` apart,
/// loads some of the lines, and multicasts them to all. Rows or columns outside the result keep
/// what the stage held before, and their sums are dropped.
template <int kOuter, bool kIsKMajor, int kSharers, int kApart>
class OperandLoader {
 public:
  /// The tile starts at row or column `outer`, and the matrix has `left` more from there.
  NUMWEFT_DEVICE OperandLoader(const OperandMaps& maps, const StridedMatrices& from,
                               const Tile& tile, int outer, int left, int rank)
      : from_(from),
        tile_(tile),
        outer_(outer),
        line_(rank / kApart % kSharers * kShare),
        sharers_(kFirstSharers << (rank - rank / kApart % kSharers * kApart)) {
    const int inside = min(max(left, 0), kOuter);
    boxes_ = kIsKMajor ? inside > line_ : (inside + 63) / 64;
    lines = kIsKMajor ? inside : 64 * boxes_;
    map_ = kIsKMajor && inside - line_ < kShare ? &maps.edge : &maps.whole;
  }

  NUMWEFT_DEVICE void load(SharedAddress to, int k, int part, Barrier full) const {
#pragma unroll
    for (int box = 0; box < (kIsKMajor ? 1 : kOuter / 64); ++box) {
      if (box >= boxes_) break;
      const SharedAddress place = to + box * kBlockBytes + line_ * 128;
      // Where groups cut k the map is ragged, so that a step reads zeros past its group's end.
      const hopper::Corner at =
          kGroupsDepth ? hopper::Corner{outer_ + 64 * box, k + line_, part, tile_.depth_end}
          : kIsKMajor  ? corner(from_, tile_, k, outer_ + line_, kParts, part)
                       : corner(from_, tile_, outer_ + 64 * box, k + line_, kParts, part);
      if constexpr (kSharers == 1) {
        hopper::load_box(place, *map_, at, full);
      } else {
        hopper::multicast_box(place, *map_, at, full, sharers_);
      }
    }
  }

  /// How many lines of each step arrive, from all the sharers.
  int lines;

 private:
  static constexpr int kShare = (kIsKMajor ? kOuter : kDepth) / kSharers;
  /// A bit for block 0, and for each block that shares with it.
  static constexpr int kFirstSharers = ((1 << kSharers * kApart) - 1) / ((1 << kApart) - 1);

  const StridedMatrices& from_;
  const Tile& tile_;
  const TensorMap* map_;
  int outer_;
  int line_;
  u16 sharers_;
  int boxes_;
};

/// Whether this is the one thread that its warp chooses. Under this test, and not under one of
/// `threadIdx`, the assembler knows that TMA's operands are uniform.
NUMWEFT_DEVICE bool is_elected() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

template <bool kIsA>
NUMWEFT_DEVICE void produce(Ring ring, const GemmProblem& problem, const OperandMaps& maps,
                            int rank) {
  using Loader = OperandLoader<kIsA ? kRows : kColumns, kIsA ? kAIsKMajor : kBIsKMajor,
                               kIsA ? kClusterAcross : kClusterDown, kIsA ? kClusterDown : 1>;
  const u32 first = WorkUnit::first();
  if (kHasGroups) wait_for_earlier_kernels();
  int parts = kParts;
  for (u32 index = first, end = WorkUnit::end(problem); index < end;
       index += WorkUnit::clusters()) {
    const Tile tile = WorkUnit(problem, index).tile(rank);
    // A group may start on any row, so no one box would fit all of their edges.
    const int left = kIsA ? problem.m - (kIsGrouped ? 0 : tile.row) : problem.n - tile.column;
    const Loader loader(maps, kIsA ? problem.a : problem.b, tile, kIsA ? tile.row : tile.column,
                        left, rank);
    if (index == first) {
      wait_for_earlier_kernels();
      parts = parts_in_use(has_scaled_parts(problem.ranges));
    }
    for (int k = tile.depth_begin; k < tile.depth_end; k += kDepth) {
      const int line = kGroupsDepth        ? problem.k - tile.depth_end + k
                       : kIsA && kIsSparse ? k / 2
                                           : k;
#pragma unroll 1
      for (int part = 0; part < parts; ++part, ring.advance()) {
        ring.empty().wait(ring.phase ^ 1);
        ring.full().arrive_expecting(loader.lines * (kIsA ? kABytes / kRows : 128));
        loader.load(kIsA ? ring.a() : ring.b(), line, part, ring.full());
      }
    }
  }
  // A block's barriers must outlive the last arrival from its neighbour.
#pragma unroll 1
  for (int i = 0; i < (kIsA && kCluster > 1 ? kStages : 0); ++i, ring.advance())
    ring.empty().wait(ring.phase ^ 1);
}
