#pragma once

// What the kernels of LU share. A thread has `kHeld` rows of `kWidth` columns. Rows stay with their
// threads, and pivoting exchanges only their places.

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

/// The best rows of the eight warps of a block, or of the eight blocks of a cluster.
struct Offers {
  static constexpr int kCount = 8;
  static constexpr int kBytes = kCount * (kWidth * sizeof(Element) + sizeof(u32));

  alignas(16) Element rows[kCount][kWidth];
  u32 places[kCount];

  /// Offers the best of this warp's rows. `live` has a bit for each that may be the pivot, and
  /// `place_of(i)` gives its place. The top bits of the magnitudes nearly always settle it.
  NUMWEFT_DEVICE void put_best(u32 live, const Element (&x)[kHeld][kWidth], const auto& place_of) {
    int sizes[kHeld];
    int peak = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      sizes[i] = top_bits(x[i][0]);
      if ((live >> i & 1) != 0) peak = max(peak, sizes[i]);
    }
    peak = __reduce_max_sync(kAllLanes, peak);
    u32 chosen = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (sizes[i] == peak) chosen |= 1U << i;
    }
    chosen &= live;
    const int count = __reduce_add_sync(kAllLanes, __popc(chosen));
    if (count > 1) chosen = break_tie(chosen, x, place_of);
    const int warp = threadIdx.x / 32;
    if (count == 0) {
      rows[warp][0] = 0;
      places[warp] = Candidate{}.place;
    } else if (chosen != 0) {
      const int slot = 31 - __clz(chosen);
      places[warp] = place_of(slot);
      with_slot<kHeld>(slot, [&](int i) { copy_row(rows[warp], x[i]); });
    }
  }

  NUMWEFT_DEVICE static u32 break_tie(u32 tied, const Element (&x)[kHeld][kWidth],
                                      const auto& place_of) {
    Candidate best;
    u32 chosen = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const Candidate own{size_of(x[i][0]), place_of(i)};
      if ((tied >> i & 1) == 0 || !own.beats(best)) continue;
      best = own;
      chosen = 1U << i;
    }
    return best.best_of_warp().place == best.place ? chosen : 0;
  }

  /// Sets `best`, and returns its row. The whole warp must call this.
  NUMWEFT_DEVICE const Element* choose(Candidate& best) const {
    const Candidate own{size_of(rows[threadIdx.x % kCount][0]), places[threadIdx.x % kCount]};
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
