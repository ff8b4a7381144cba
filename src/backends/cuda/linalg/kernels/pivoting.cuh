#pragma once

// What the kernels of LU share. A thread has `kHeld` rows of `kWidth` columns. Rows stay with their
// threads, and pivoting exchanges only their places. A row beyond the matrix has the place -1.

#include "panel.cuh"

struct Candidate {
  u64 size = 0;
  u32 place = ~0U;

  NUMWEFT_DEVICE bool beats(Candidate other) const {
    return size > other.size || (size == other.size && place < other.place);
  }

  NUMWEFT_DEVICE Candidate best_of_warp() const {
    const u32 high = kIsSingle ? 0 : __reduce_max_sync(kAllLanes, u32(size >> 32));
    const u32 low = __reduce_max_sync(kAllLanes, size >> 32 == high ? u32(size) : 0);
    const u64 largest = u64{high} << 32 | low;
    return {largest, __reduce_min_sync(kAllLanes, size == largest ? place : ~0U)};
  }
};

/// The best of a warp's rows from place j on.
NUMWEFT_DEVICE Candidate best_from(int j, const int (&places)[kHeld],
                                   const Element (&x)[kHeld][kWidth]) {
  Candidate best;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const Candidate own{size_of(x[i][0]), u32(places[i])};
    if (places[i] >= j && own.beats(best)) best = own;
  }
  return best.best_of_warp();
}

/// The best rows of the eight warps of a block, or of the eight blocks of a cluster.
struct Offers {
  static constexpr int kCount = 8;
  static constexpr int kBytes = kCount * (kWidth * sizeof(Element) + sizeof(u64) + sizeof(u32));

  alignas(16) Element rows[kCount][kWidth];
  u64 sizes[kCount];
  u32 places[kCount];

  /// Offers the row that is the best of this warp.
  NUMWEFT_DEVICE void put(Candidate best, const int (&own_places)[kHeld],
                          const Element (&x)[kHeld][kWidth]) {
    const int warp = threadIdx.x / 32;
    if (threadIdx.x % 32 == 0) {
      sizes[warp] = best.size;
      places[warp] = best.place;
    }
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (u32(own_places[i]) != best.place || own_places[i] < 0) continue;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) rows[warp][c] = x[i][c];
    }
  }

  /// Sets `best`, and returns its row. The whole warp must call this.
  NUMWEFT_DEVICE const Element* choose(Candidate& best) const {
    const Candidate own{sizes[threadIdx.x % kCount], places[threadIdx.x % kCount]};
    best = own.best_of_warp();
    return rows[__ffs(__ballot_sync(kAllLanes, own.place == best.place)) - 1];
  }
};

NUMWEFT_DEVICE int exchanged(int place, int one, int other) {
  return place == one ? other : place == other ? one : place;
}

/// Divides by a pivot, with one reciprocal for all rows. The pivot is scaled by a power of two, so
/// that its reciprocal is normal.
class Divider {
 public:
  NUMWEFT_DEVICE explicit Divider(Element pivot) {
    // Division by infinity gives 0, and by a zero pivot, whose column is all zeros, 0 as well.
    const bool gives_zero = pivot == 0 || isinf(pivot);
    scale_ = gives_zero ? 0 : PowerOfTwo(top_bits(pivot)).inverse();
    pivot_ = gives_zero ? 1 : pivot * scale_;
    reciprocal_ = quick_reciprocal(pivot_);
  }

  NUMWEFT_DEVICE Element operator()(Element x) const {
    return quotient(x * scale_, pivot_, reciprocal_);
  }

 private:
  Element scale_;
  Element pivot_;
  Element reciprocal_;
};
