#pragma once

// One launch of an LU sweep over a tall panel, as gpu/linalg/panel_kernels.h describes. A cluster
// holds a block of columns in its registers. For each column, every member of the cluster sends its
// best row to all the others, so one message settles the pivot.
//
//   kHeld     the rows of a thread
//   kWidth    the columns of a block, at most 32

#include "pivoting.cuh"

constexpr int kMembers = 8;
/// Each warp writes to one member.
constexpr int kThreads = 32 * kMembers;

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

/// The interchanges of the last block. Each lane has one: its two rows, and the rows from which
/// their elements come in the end.
struct Interchange {
  int rows[2];
  int sources[2];

  NUMWEFT_DEVICE Interchange(int top, int partner)
      : rows{top + int(threadIdx.x % kWidth), partner}, sources{rows[0], partner} {
#pragma unroll 8
    for (int j = kWidth - 1; j >= 0; --j) {
      const int other = __shfl_sync(kAllLanes, partner, j);
      for (int& row : sources) row = exchanged(row, top + j, other);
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

/// Columns beyond the panel repeat its last.
NUMWEFT_DEVICE void load_block(const Panel& a, int left, int width, const int (&rows)[kHeld],
                               Rows& x) {
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const Line row = a.row(max(rows[i], 0));
#pragma unroll
    for (int c = 0; c < kWidth; ++c) x[i][c] = row[left + min(c, width - 1)];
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
  for (int k = 0; k < kOfAWarp; ++k) x[k] = a.row(source)[left + min(first + k, width - 1)];
#pragma unroll
  for (int c = 0; c < kWidth - 1; ++c) lower[c] = a.row(top + row)[top + c];
#pragma unroll
  for (int c = 0; c < kWidth - 1; ++c) {
#pragma unroll
    for (Element& own : x) {
      const Element solved = __shfl_sync(kAllLanes, own, c);
      if (row > c) own = fma(-lower[c], solved, own);
    }
  }
  if (first >= kWidth || threadIdx.x % 32 >= kWidth) return;
#pragma unroll
  for (int k = 0; k < kOfAWarp; ++k) upper[row][first + k] = x[k];
}

NUMWEFT_DEVICE void subtract_product(const Panel& a, int top, const int (&rows)[kHeld],
                                     const Element (&upper)[kWidth][kWidth], Rows& x) {
  // The multipliers are loaded so many columns ahead of their use.
  constexpr int kAhead = kHeld * sizeof(Element) <= 16 ? 4 : kHeld <= 8 ? 2 : 1;
  Element lower[kAhead][kHeld];
  const auto fetch = [&](int slot, int j) {
    const Line column = a.column(top + min(j, kWidth - 1));
#pragma unroll
    for (int i = 0; i < kHeld; ++i) lower[slot][i] = column[max(rows[i], 0)];
  };
#pragma unroll
  for (int j = 0; j < kAhead; ++j) fetch(j, j);
#pragma unroll 1
  for (int first = 0; first < kWidth; first += kAhead) {
#pragma unroll
    for (int j = 0; j < kAhead; ++j) {
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
#pragma unroll
        for (int i = 0; i < kHeld; ++i) x[i][c] = fma(-lower[j][i], upper[first + j][c], x[i][c]);
      }
      fetch(j, first + j + kAhead);
    }
  }
}

/// Each round shifts the rows left by one, so that the current column is always the first. A row
/// of U is stored as it is chosen, and after that its registers hold nothing of use. The
/// multipliers wait in shared memory until the rows' places are known.
NUMWEFT_DEVICE void factor(const PanelProblem& problem, const Panel& a, int left, int width,
                           const u64 (&barriers)[2], int (&places)[kHeld], Rows& x) {
  // A warp may be a column ahead of another, so odd and even columns have their own.
  __shared__ Offers of_warps[2];
  __shared__ Offers of_members[2];
  extern __shared__ Element multipliers[][kHeld][kThreads];
  const int rank = blockIdx.x % kMembers;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int step = 0; step < width; ++step) {
    const int j = left + step;
    u32 live = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) live |= places[i] >= j ? 1U << i : 0;
    Offers& near = of_warps[step % 2];
    near.put_best(live, x, [&](int slot) {
      u32 place = 0;
#pragma unroll
      for (int i = 0; i < kHeld; ++i) place = i == slot ? places[i] : place;
      return place;
    });
    __syncthreads();

    const Offers& far = of_members[step % 2];
    const u64& barrier = barriers[step % 2];
    Candidate best;
    const Element* const offered = near.choose(best);
    if (lane < kWidth) send(warp, far.rows[rank][lane], offered[lane], barrier);
    if (lane == 0) send(warp, far.places[rank], best.place, barrier);
    receive_offers(barrier, step / 2 % 2);

    const Element* const line = far.choose(best);
    const Divider divided(line[0]);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      places[i] = exchanged(places[i], best.place, j);
      const Element multiplier = divided(x[i][0]);
      multipliers[step][i][threadIdx.x] = multiplier;
#pragma unroll
      for (int c = 1; c < kWidth; ++c) x[i][c - 1] = fma(-multiplier, line[c], x[i][c]);
    }
    if (rank == step % kMembers && threadIdx.x < width - step) a(j, j + lane) = line[lane];
    if (rank == 0 && threadIdx.x == kThreads - 1) a.side<i32>(j) = best.place + problem.origin;
  }
  let_next_kernel_start();
#pragma unroll 2
  for (int c = 0; c < width; ++c) {
    const Line column = a.column(left + c);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (places[i] > left + c) column[places[i]] = multipliers[c][i][threadIdx.x];
    }
  }
}

NUMWEFT_DEVICE void store_block(const Panel& a, int left, int width, const int (&rows)[kHeld],
                                const Rows& x) {
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (rows[i] < 0) continue;
    const Line row = a.row(rows[i]);
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      if (c < width) row[left + c] = x[i][c];
    }
  }
}

/// A matrix has a cluster for each later block, or in the first launch only for the first. Then it
/// has one that makes the last block's interchanges in the earlier blocks.
extern "C" __global__ void __launch_bounds__(kThreads)
    cluster_lu(const __grid_constant__ PanelProblem problem) {
  __shared__ __align__(16) Element upper[kWidth][kWidth];
  __shared__ u64 barriers[2];
  const int rank = blockIdx.x % kMembers;
  const int done = problem.done;
  const int top = done - kWidth;
  const int left = done + blockIdx.x / kMembers / problem.count * kWidth;
  const int width = min(problem.columns - left, kWidth);
  const Panel a(problem, blockIdx.x / kMembers % problem.count);
  if (threadIdx.x == 0) {
    for (const u64& barrier : barriers)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&barrier))
                   : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  wait_for_earlier_kernels();
  // A row beyond the matrix has the place -1.
  int places[kHeld];
  int sources[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int row = done + (i * kMembers + rank) * kThreads + threadIdx.x;
    sources[i] = places[i] = row < problem.rows ? row : -1;
  }
  if (done > 0) {
    const int own = top + threadIdx.x % kWidth;
    const Interchange interchange(top,
                                  own < problem.columns ? a.side<i32>(own) - problem.origin : own);
    if (width <= 0)
      return interchange.apply(a, rank * kMembers + threadIdx.x / 32, top, kMembers * kMembers);
#pragma unroll 8
    for (int j = 0; j < kWidth; ++j) {
      const int row = __shfl_sync(kAllLanes, interchange.rows[1], j);
      const int source = __shfl_sync(kAllLanes, interchange.sources[1], j);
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

  for (int i = rank * kThreads + threadIdx.x; done > 0 && i < kWidth * width;
       i += kMembers * kThreads)
    a(top + i % kWidth, left + i / kWidth) = upper[i % kWidth][i / kWidth];
  if (left > done) return store_block(a, left, width, places, x);
  factor(problem, a, left, width, barriers, places, x);
  // A member stays until its messages have arrived.
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
}
