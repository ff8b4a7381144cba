#pragma once

// LU with partial pivoting, as a pipeline of columns. A column's mail is its multipliers, with the
// rows where they began, and its note is the pivot's row. A row of U is stored as it is chosen, and
// after that its registers hold nothing of use. The last block also posts where each row ends, and
// a second set of blocks then moves the multipliers from the mailbox to those places.

#include "column_pipeline.cuh"
#include "pivoting.cuh"

constexpr int kMostColumns = 1024;

/// Where the interchanges so far have taken the rows. One thread keeps it up.
struct Permutation {
  u16 place_of[kHeld * kThreads];
  u16 row_at[kMostColumns];

  NUMWEFT_DEVICE void start() {
    for (int r = threadIdx.x; r < kHeld * kThreads; r += kThreads) place_of[r] = r;
    for (int r = threadIdx.x; r < kMostColumns; r += kThreads) row_at[r] = r;
  }

  NUMWEFT_DEVICE void bring_up(int row, int j) {
    const int place = place_of[row];
    const int displaced = row_at[j];
    place_of[displaced] = place;
    place_of[row] = j;
    if (place < kMostColumns && place != j) row_at[place] = displaced;
  }
};

class BlockOfColumns {
 public:
  NUMWEFT_DEVICE BlockOfColumns(const PanelProblem& problem, const Panel& a, Bits* mail, int left,
                                int right, Permutation& permutation)
      : problem_(problem),
        a_(a),
        mail_(mail),
        left_(left),
        right_(right),
        permutation_(permutation) {
    load_block(problem, a, left, x_);
    permutation.start();
#pragma unroll
    for (int i = 0; i < kHeld; ++i) live_ |= own_row(i) < problem.rows ? 1U << i : 0;
  }

  NUMWEFT_DEVICE void apply_earlier() {
    // A warp may be a column ahead of another, so odd and even columns have their own.
    __shared__ __align__(16) Element lines[2][kWidth];
    for_earlier_columns(mail_, left_, [&](int j, const Element(&multipliers)[kHeld], Element note) {
      const int pivot = note;
      if (pivot % kThreads == threadIdx.x)
        with_slot<kHeld>(pivot / kThreads, [&](int i) { copy_row(lines[j % 2], x_[i]); });
      __syncthreads();
      Element line[kWidth];
      copy_row(line, lines[j % 2]);
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
#pragma unroll
        for (int c = 0; c < kWidth; ++c) x_[i][c] = fma(-multipliers[i], line[c], x_[i][c]);
      }
      retire(pivot, j, left_, lines[j % 2]);
    });
    __syncthreads();
  }

  /// Each round shifts the rows left by one, so that the current column is always the first.
  NUMWEFT_DEVICE void factor() {
    __shared__ Offers of_warps[2];
    // The table may not have the last interchange yet.
    int displaced = -1;
    int its_place = 0;
#pragma unroll 1
    for (int j = left_; j < right_; ++j) {
      // An offer's place has the row's own number in its low half.
      of_warps[j % 2].put_best(live_, x_, [&](int i) -> u32 {
        return (own_row(i) == displaced ? its_place : permutation_.place_of[own_row(i)]) << 16 |
               own_row(i);
      });
      __syncthreads();
      Candidate best;
      const Element* const line = of_warps[j % 2].choose(best);
      const int pivot = best.place & 0xFFFF;
      const Divider divided(line[0]);
      Bits* const own = settled(mail_ + j * kMailPitch + threadIdx.x);
      if (threadIdx.x == 0) post(own + kNote, Element(pivot));
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const Element multiplier = divided(x_[i][0]);
        post(own + i * kThreads, multiplier);
#pragma unroll
        for (int c = 1; c < kWidth; ++c) x_[i][c - 1] = fma(-multiplier, line[c], x_[i][c]);
      }
      displaced = permutation_.row_at[j];
      its_place = best.place >> 16;
      if (threadIdx.x == 64) a_.side<i32>(j) = its_place + problem_.origin;
      retire(pivot, j, j, line);
    }
  }

  NUMWEFT_DEVICE void post_places() const {
    __syncthreads();
    Bits* const column = mail_ + right_ * kMailPitch;
    for (int r = threadIdx.x; r < kNote; r += kThreads)
      post(column + r, Element(permutation_.place_of[r]));
    if (threadIdx.x == 0) post(column + kNote, Element(0));
  }

 private:
  /// Makes a row row j of U. `line` has its columns from `first` on. Two warps share the work.
  NUMWEFT_DEVICE void retire(int row, int j, int first, const Element* line) {
    if (row % kThreads == threadIdx.x) live_ &= ~(1U << row / kThreads);
    if (threadIdx.x < right_ - first) a_(j, first + threadIdx.x) = line[threadIdx.x];
    if (threadIdx.x == 32) permutation_.bring_up(row, j);
  }

  const PanelProblem& problem_;
  const Panel& a_;
  Bits* mail_;
  int left_;
  int right_;
  Permutation& permutation_;
  /// A bit for each of this thread's rows that is not yet in U.
  u32 live_ = 0;
  Rows x_;
};

NUMWEFT_DEVICE void deliver(const PanelProblem& problem, const Panel& a, const Bits* mail, int left,
                            int right) {
  const ColumnPlaces last{mail + problem.columns * kMailPitch};
  if (threadIdx.x == 0) {
    while (top_of(peek(last(kHeld))) == kEmpty) __nanosleep(200);
  }
  __syncthreads();
  Letter<kHeld + 1> letter;
  letter.request(last);
  letter.wait(true, last);
  int places[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) places[i] = own_row(i) < problem.rows ? int(letter[i]) : -1;
  for_earlier_columns(mail + left * kMailPitch, right - left,
                      [&](int c, const Element(&multipliers)[kHeld], Element /*pivot*/) {
                        const Line column = a.column(left + c);
#pragma unroll
                        for (int i = 0; i < kHeld; ++i) {
                          if (places[i] > left + c) column[places[i]] = multipliers[i];
                        }
                      });
}

extern "C" __global__ void __launch_bounds__(kThreads)
    pipelined_lu(const __grid_constant__ PanelProblem problem) {
  __shared__ Permutation permutation;
  wait_for_earlier_kernels();
  const int ticket = take_ticket(problem);
  const Panel a(problem, ticket % problem.count);
  Bits* const mail = mail_of(problem, ticket % problem.count);
  const int block = ticket / problem.count;
  const int left = block % problem.blocks * kWidth;
  const int right = min(left + kWidth, problem.columns);
  if (block >= problem.blocks) return deliver(problem, a, mail, left, right);

  BlockOfColumns columns(problem, a, mail, left, right, permutation);
  columns.apply_earlier();
  columns.factor();
  if (right == problem.columns) columns.post_places();
}
