#pragma once

// One launch of an LU sweep over a tall panel, as gpu/linalg/panel_kernels.h describes. A cluster
// holds a block of columns in its registers. Rows stay with their threads, and pivoting exchanges
// only their places. For each column, every member of the cluster sends its best row to all the
// others, so one message settles the pivot.
//
//   Element   float or double
//   kHeld     the rows of a thread
//   kWidth    the columns of a block, at most 32

#include "prelude.cuh"

constexpr int kMembers = 8;
/// Each warp writes to one member.
constexpr int kThreads = 32 * kMembers;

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

/// The best rows of the warps of a member, or of the members of the cluster.
struct Offers {
  static constexpr int kBytes = kMembers * (kWidth * sizeof(Element) + sizeof(u64) + sizeof(u32));

  alignas(16) Element rows[kMembers][kWidth];
  u64 sizes[kMembers];
  u32 places[kMembers];

  /// Sets `best`, and returns its row. The whole warp must call this.
  NUMWEFT_DEVICE const Element* choose(Candidate& best) const {
    const Candidate own{sizes[threadIdx.x % kMembers], places[threadIdx.x % kMembers]};
    best = own.best_of_warp();
    return rows[__ffs(__ballot_sync(~0U, own.place == best.place)) - 1];
  }
};

NUMWEFT_DEVICE u32 shared_address(const void* x) { return __cvta_generic_to_shared(x); }

/// Stores `value` where `slot` lies in another member, and counts its bytes on `barrier` there.
template <class T>
NUMWEFT_DEVICE void send(int member, const T& slot, T value, const u64& barrier) {
  u32 to;
  u32 counter;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(to) : "r"(shared_address(&slot)), "r"(member));
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(counter)
      : "r"(shared_address(&barrier)), "r"(member));
  if constexpr (sizeof(T) == 8) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(to),
        "l"(bit_cast<u64>(value)), "r"(counter)
        : "memory");
  } else {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(to),
        "r"(bit_cast<u32>(value)), "r"(counter)
        : "memory");
  }
}

NUMWEFT_DEVICE void receive_offers(const u64& barrier, int parity) {
  if (threadIdx.x == 0) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
        "n"(Offers::kBytes)
        : "memory");
  }
  for (u32 has_come = 0; has_come == 0;) {
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, "
        "p;}"
        : "=r"(has_come)
        : "r"(shared_address(&barrier)), "r"(parity)
        : "memory");
  }
}

/// Divides by a pivot, with one reciprocal for all rows. The pivot is scaled by a power of two, so
/// that its reciprocal is normal.
class Divider {
 public:
  NUMWEFT_DEVICE explicit Divider(Element pivot) {
    constexpr bool kIsSingle = sizeof(Element) == 4;
    constexpr int kLeast = kIsSingle ? 1 << 23 : 1 << 20;
    constexpr int kTwiceOne = kIsSingle ? 0x7F000000 : 0x7FE00000;
    const int exponent = int(size_of(pivot) >> (kIsSingle ? 0 : 32)) & -kLeast;
    const int bits = kTwiceOne - min(max(exponent, kLeast), kTwiceOne - kLeast);
    scale_ = kIsSingle ? Element(__int_as_float(bits)) : Element(__hiloint2double(bits, 0));
    pivot_ = pivot == 0 ? 1 : pivot * scale_;
    reciprocal_ = 1 / pivot_;
  }

  NUMWEFT_DEVICE Element operator()(Element x) const {
    const Element rough = x * scale_ * reciprocal_;
    return reciprocal_ == 0 ? rough : fma(fma(-rough, pivot_, x * scale_), reciprocal_, rough);
  }

 private:
  Element scale_;
  Element pivot_;
  Element reciprocal_;
};

struct Panel {
  Element* elements;
  i64 row_stride;
  i64 column_stride;

  NUMWEFT_DEVICE Element& operator()(int row, int column) const {
    return elements[row * row_stride + column * column_stride];
  }
};

/// The interchanges of the last block. Each lane has one: its two rows, and the rows from which
/// their elements come in the end.
struct Interchange {
  int rows[2];
  int sources[2];

  NUMWEFT_DEVICE Interchange(int top, int partner)
      : rows{top + int(threadIdx.x % kWidth), partner}, sources{rows[0], partner} {
#pragma unroll 8
    for (int j = kWidth - 1; j >= 0; --j) {
      const int other = __shfl_sync(~0U, partner, j);
      for (int& row : sources) row = row == top + j ? other : row == other ? top + j : row;
    }
  }

  /// Makes them in every `step`th column.
  NUMWEFT_DEVICE void apply(const Panel& a, int first, int end, int step) const {
    for (int c = first; c < end; c += step) {
      const Element moved[2] = {a(sources[0], c), a(sources[1], c)};
      __syncwarp();
      a(rows[0], c) = moved[0];
      a(rows[1], c) = moved[1];
    }
  }
};

using Rows = Element[kHeld][kWidth];

NUMWEFT_DEVICE void load_block(const Panel& a, int left, int width, const int (&rows)[kHeld],
                               Rows& x) {
#pragma unroll
  for (int c = 0; c < kWidth; ++c) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) x[i][c] = rows[i] >= 0 && c < width ? a(rows[i], left + c) : 0;
  }
}

/// Solves for the rows of U beside the last block, which starts at `top`. A lane has a row.
NUMWEFT_DEVICE void solve_upper(const Panel& a, int top, int left, int width, int source,
                                Element (&upper)[kWidth][kWidth]) {
  constexpr int kOfAWarp = (kWidth + kMembers - 1) / kMembers;
  const int row = threadIdx.x % kWidth;
  const int first = threadIdx.x / 32 * kOfAWarp;
  Element x[kOfAWarp];
  Element lower[kWidth - 1];
#pragma unroll
  for (int k = 0; k < kOfAWarp; ++k) x[k] = first + k < width ? a(source, left + first + k) : 0;
#pragma unroll
  for (int c = 0; c < kWidth - 1; ++c) lower[c] = a(top + row, top + c);
#pragma unroll
  for (int c = 0; c < kWidth - 1; ++c) {
#pragma unroll
    for (Element& own : x) {
      const Element solved = __shfl_sync(~0U, own, c);
      if (row > c) own = fma(-lower[c], solved, own);
    }
  }
  if (first >= kWidth || threadIdx.x % 32 >= kWidth) return;
#pragma unroll
  for (int k = 0; k < kOfAWarp; ++k) upper[row][first + k] = x[k];
}

NUMWEFT_DEVICE void subtract_product(const Panel& a, int top, const int (&rows)[kHeld],
                                     const Element (&upper)[kWidth][kWidth], Rows& x) {
  constexpr int kAtOnce = kHeld <= 4 ? 4 : 1;
#pragma unroll 1
  for (int first = 0; first < kWidth; first += kAtOnce) {
    Element lower[kAtOnce][kHeld];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) lower[j][i] = rows[i] >= 0 ? a(rows[i], top + first + j) : 0;
    }
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
#pragma unroll
        for (int i = 0; i < kHeld; ++i) x[i][c] = fma(-lower[j][i], upper[first + j][c], x[i][c]);
      }
    }
  }
}

/// The best of a warp's rows from place j on.
NUMWEFT_DEVICE Candidate best_from(int j, const int (&places)[kHeld], const Rows& x) {
  Candidate best;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const Candidate own{size_of(x[i][0]), u32(places[i])};
    if (places[i] >= j && own.beats(best)) best = own;
  }
  return best.best_of_warp();
}

/// Each round rotates the rows left by one, so that the current column is always the first. Returns
/// the pivot of column `left + threadIdx.x`.
NUMWEFT_DEVICE int factor(int left, int width, const u64 (&barriers)[2], int (&places)[kHeld],
                          Rows& x) {
  // A warp may be a column ahead of another, so odd and even columns have their own.
  __shared__ Offers of_warps[2];
  __shared__ Offers of_members[2];
  const int rank = blockIdx.x % kMembers;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  int own_pivot = 0;
  Candidate best = best_from(left, places, x);
#pragma unroll 1
  for (int step = 0; step < width; ++step) {
    const int j = left + step;
    Offers& near = of_warps[step % 2];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (u32(places[i]) != best.place || places[i] < 0) continue;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) near.rows[warp][c] = x[i][c];
    }
    if (lane == 0) {
      near.sizes[warp] = best.size;
      near.places[warp] = best.place;
    }
    __syncthreads();

    const Offers& far = of_members[step % 2];
    const u64& barrier = barriers[step % 2];
    const Element* const offered = near.choose(best);
    if (lane < kWidth) send(warp, far.rows[rank][lane], offered[lane], barrier);
    if (lane == 0) {
      send(warp, far.sizes[rank], best.size, barrier);
      send(warp, far.places[rank], best.place, barrier);
    }
    receive_offers(barrier, step / 2 % 2);

    const Element* const line = far.choose(best);
    if (threadIdx.x == step) own_pivot = best.place;
    const Divider divided(line[0]);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      places[i] = u32(places[i]) == best.place ? j : places[i] == j ? best.place : places[i];
      const Element first = places[i] > j ? divided(x[i][0]) : x[i][0];
#pragma unroll
      for (int c = 1; c < kWidth; ++c)
        x[i][c - 1] = places[i] > j && c < kWidth - step ? fma(-first, line[c], x[i][c]) : x[i][c];
      x[i][kWidth - 1] = first;
    }
    best = best_from(j + 1, places, x);
  }
  return own_pivot;
}

/// `done` columns have been factored. A matrix has a cluster for each later block, unless there are
/// none done, and then one that makes the last block's interchanges in the earlier blocks.
extern "C" __global__ void __launch_bounds__(kThreads)
    cluster_lu(Element* panel, i64 matrix_stride, i64 row_stride, i64 column_stride, i64 rows,
               i64 columns, i32* pivots, i64 pivots_stride, i64 pivot_stride, i64 origin, i64 count,
               i64 done) {
  __shared__ __align__(16) Element upper[kWidth][kWidth];
  __shared__ u64 barriers[2];
  const int rank = blockIdx.x % kMembers;
  const int item = blockIdx.x / kMembers % int(count);
  const int top = done - kWidth;
  const int left = done + blockIdx.x / kMembers / int(count) * kWidth;
  const int width = min(int(columns) - left, kWidth);
  const Panel a{panel + item * matrix_stride, row_stride, column_stride};
  pivots += item * pivots_stride;
  if (threadIdx.x == 0) {
    for (const u64& barrier : barriers)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&barrier))
                   : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  wait_for_earlier_kernels();
  int places[kHeld];
  int sources[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int row = done + (i * kMembers + rank) * kThreads + threadIdx.x;
    sources[i] = places[i] = row < rows ? row : -1;
  }
  if (done > 0) {
    const int own = top + threadIdx.x % kWidth;
    const Interchange interchange(top, own < columns ? pivots[own * pivot_stride] - origin : own);
    if (width <= 0)
      return interchange.apply(a, rank * kMembers + threadIdx.x / 32, top, kMembers * kMembers);
#pragma unroll 8
    for (int j = 0; j < kWidth; ++j) {
      const int row = __shfl_sync(~0U, interchange.rows[1], j);
      const int source = __shfl_sync(~0U, interchange.sources[1], j);
#pragma unroll
      for (int i = 0; i < kHeld; ++i) sources[i] = places[i] == row ? source : sources[i];
    }
    solve_upper(a, top, left, width, interchange.sources[0], upper);
  }
  Rows x;
  load_block(a, left, width, sources, x);
  __syncthreads();
  if (done > 0) subtract_product(a, top, places, upper, x);
  // No member may store before all have loaded, or send before all have made their barriers.
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");

  const int steps = left == done ? width : 0;
  const int pivot = factor(left, steps, barriers, places, x);
  asm volatile("barrier.cluster.arrive.relaxed;");
  let_next_kernel_start();
  if (rank == 0 && threadIdx.x < steps)
    pivots[(left + threadIdx.x) * pivot_stride] = pivot + origin;
  for (int i = rank * kThreads + threadIdx.x; done > 0 && i < kWidth * width;
       i += kMembers * kThreads)
    a(top + i % kWidth, left + i / kWidth) = upper[i % kWidth][i / kWidth];
#pragma unroll
  for (int c = 0; c < kWidth; ++c) {
    const int column = (c + steps) % kWidth;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (places[i] >= 0 && column < width) a(places[i], left + column) = x[i][c];
    }
  }
  // A member stays until its messages have arrived.
  asm volatile("barrier.cluster.wait;");
}
