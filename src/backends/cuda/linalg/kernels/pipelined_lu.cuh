#pragma once

// LU with partial pivoting, as a pipeline of columns. A column is posted with its rows where they
// began, and its pivot as the note. The last block also posts where each row ends. A second set of
// blocks then moves the columns from the mailbox to those places.

#include "column_pipeline.cuh"
#include "pivoting.cuh"

NUMWEFT_DEVICE void apply_earlier(const Bits* mail, int left, int (&places)[kHeld], Rows& x) {
  // A warp may be a column ahead of another, so odd and even columns have their own.
  __shared__ __align__(16) Element lines[2][kWidth];
  for_earlier_columns(mail, left, [&](int j, const Element(&multipliers)[kHeld], Element note) {
    const int pivot = note;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (places[i] == pivot) store_row(lines[j % 2], x[i]);
      places[i] = exchanged(places[i], pivot, j);
    }
    __syncthreads();
    Element line[kWidth];
    store_row(line, lines[j % 2]);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        if (places[i] > j) x[i][c] = fma(-multipliers[i], line[c], x[i][c]);
      }
    }
  });
}

/// Each round shifts the rows left by one, so that the current column is always the first.
NUMWEFT_DEVICE void factor(Bits* mail, int left, int right, int (&places)[kHeld], Rows& x) {
  __shared__ Offers of_warps[2];
  Candidate best = best_from(left, places, x);
#pragma unroll 1
  for (int j = left; j < right; ++j) {
    of_warps[j % 2].put(best, places, x);
    __syncthreads();
    const Element* const line = of_warps[j % 2].choose(best);
    Bits* const column = mail + j * kMailPitch;
    if (threadIdx.x == 0) post(column + kNote, best.place);
    const Divider divided(line[0]);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      places[i] = exchanged(places[i], best.place, j);
      const Element first = places[i] > j ? divided(x[i][0]) : x[i][0];
      post(column + own_row(i), first);
#pragma unroll
      for (int c = 1; c < kWidth; ++c)
        x[i][c - 1] = places[i] > j ? fma(-first, line[c], x[i][c]) : x[i][c];
    }
    best = best_from(j + 1, places, x);
  }
}

NUMWEFT_DEVICE void deliver(const PanelProblem& problem, const Panel& a, const Bits* mail, int left,
                            int right) {
  Letter<kHeld + 1> places;
  const ColumnPlaces last{mail + problem.columns * kMailPitch};
  if (threadIdx.x == 0) {
    while (peek(last(kHeld)) == kEmpty) __nanosleep(200);
  }
  __syncthreads();
  places.request(last);
  places.wait(true, last);
  for_earlier_columns(mail + left * kMailPitch, right - left,
                      [&](int c, const Element(&rows)[kHeld], Element pivot) {
                        if (threadIdx.x == 0) a.side<i32>(left + c) = int(pivot) + problem.origin;
#pragma unroll
                        for (int i = 0; i < kHeld; ++i) {
                          if (places[i] >= 0) a(int(places[i]), left + c) = rows[i];
                        }
                      });
}

extern "C" __global__ void __launch_bounds__(kThreads)
    pipelined_lu(const __grid_constant__ PanelProblem problem) {
  wait_for_earlier_kernels();
  const int ticket = take_ticket(problem);
  const Panel a(problem, ticket % problem.count);
  Bits* const mail = mail_of(problem, ticket % problem.count);
  const int block = ticket / problem.count;
  const int left = block % problem.blocks * kWidth;
  const int right = min(left + kWidth, problem.columns);
  if (block >= problem.blocks) return deliver(problem, a, mail, left, right);

  Rows x;
  load_block(problem, a, left, x);
  int places[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) places[i] = own_row(i) < problem.rows ? own_row(i) : -1;
  apply_earlier(mail, left, places, x);
  factor(mail, left, right, places, x);
  if (right < problem.columns) return;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) post(mail + right * kMailPitch + own_row(i), places[i]);
  if (threadIdx.x == 0) post(mail + right * kMailPitch + kNote, 0);
}
