#pragma once

// Householder QR, as a pipeline of columns. A column's mail is its whole vector v, and its note is
// tau. Each column is scaled by a power of two as it is loaded, so that squares do not overflow.

#include "column_pipeline.cuh"

/// A panel is so narrow that only this many of a thread's rows can be on or above its diagonal.
constexpr int kNearDiagonal = kWidth == 8 ? 4 : 1;

/// Sums over the block. A warp may be a call ahead of another, so calls take turns with two
/// buffers.
class BlockSums {
 public:
  /// Gives every thread the sums. It includes a barrier.
  NUMWEFT_DEVICE void operator()(Element (&x)[kWidth]) {
    __shared__ Element of_warps[2][kWarps * kWidth];
    Element* const parts = of_warps[turn_ ^= 1];
    const int lane = threadIdx.x % 32;
    parts[threadIdx.x / 32 * kWidth + lane * kWidth / 32] = warp_sums(x);
    __syncthreads();
    Element sum = kWidth == 4 ? parts[lane] : parts[lane] + parts[lane + 32];
#pragma unroll
    for (int span = kWidth; span < 32; span *= 2) sum += __shfl_xor_sync(kAllLanes, sum, span);
#pragma unroll
    for (int c = 0; c < kWidth; ++c) x[c] = __shfl_sync(kAllLanes, sum, c);
  }

 private:
  int turn_ = 0;
};

NUMWEFT_DEVICE void dot(const Element (&v)[kHeld], const Rows& x, Element (&sums)[kWidth]) {
#pragma unroll
  for (int c = 0; c < kWidth; ++c) {
    sums[c] = v[0] * x[0][c];
#pragma unroll
    for (int i = 1; i < kHeld; ++i) sums[c] = fma(v[i], x[i][c], sums[c]);
  }
}

/// It also zeroes the rows beyond the panel.
NUMWEFT_DEVICE void scale_columns(int rows, int (&peaks)[kWidth], Rows& x) {
  if (threadIdx.x < kWidth) peaks[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int c = 0; c < kWidth; ++c) {
    int peak = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) peak = max(peak, top_bits(x[i][c]));
    peak = __reduce_max_sync(kAllLanes, peak);
    if (threadIdx.x % 32 == 0) atomicMax(&peaks[c], peak);
  }
  __syncthreads();
#pragma unroll
  for (int c = 0; c < kWidth; ++c) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i)
      x[i][c] = own_row(i) < rows ? x[i][c] * PowerOfTwo(peaks[c]).inverse() : 0;
  }
}

/// Makes the reflector of column j, which is the first of `x`, and shifts the rows left by one as
/// it applies it.
NUMWEFT_DEVICE void factor_column(const PanelProblem& problem, const Panel& a, Bits* column, int j,
                                  Element unit, BlockSums& block_sums, Rows& x) {
  // What is left of a column may be so small that its squares would vanish. Then it is magnified.
  constexpr Element kSmallSquares = kIsSingle ? 0x1p-60 : 0x1p-400;
  constexpr Element kMagnification = kIsSingle ? 0x1p40 : 0x1p300;
  __shared__ __align__(16) Element lines[2][kWidth];
  const Element* const line = lines[j % 2];
  const auto is_below = [&](int i) { return i >= kNearDiagonal || own_row(i) > j; };
  Element v[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (i < kNearDiagonal && own_row(i) == j) copy_row(lines[j % 2], x[i]);
    v[i] = is_below(i) ? x[i][0] : 0;
  }
  Element sums[kWidth];
  Element scale = 1;
  Element first;
#pragma unroll 1
  for (int tries = 0;; ++tries) {
    dot(v, x, sums);
    sums[0] = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) sums[0] = fma(v[i], v[i], sums[0]);
    block_sums(sums);
    first = line[0] * scale;
    if (!(fma(first, first, sums[0]) < kSmallSquares) || tries == 3) break;
    scale *= kMagnification;
#pragma unroll
    for (Element& element : v) element *= kMagnification;
  }
  const Reflector reflector(first, sums[0]);
  Bits* const own = settled(column + threadIdx.x);
  if (threadIdx.x == 0) {
    post(column + kNote, reflector.tau);
    a.side<Element>(j) = reflector.tau;
  }
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    v[i] = i < kNearDiagonal && own_row(i) == j ? 1 : v[i] * reflector.factor;
    post(own + i * kThreads, v[i]);
  }
#pragma unroll
  for (int c = 1; c < kWidth; ++c)
    sums[c] = reflector.tau * fma(reflector.factor, sums[c], line[c]);
  const Line result = a.column(j);
  const Element diagonal = reflector.diagonal * PowerOfTwo(top_bits(scale)).inverse();
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int row = own_row(i);
    const Element element = is_below(i) ? v[i] : (row == j ? diagonal : x[i][0]) * unit;
    if (row < problem.rows) result[row] = element;
#pragma unroll
    for (int c = 1; c < kWidth; ++c) x[i][c - 1] = fma(-v[i], sums[c], x[i][c]);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    pipelined_qr(const __grid_constant__ PanelProblem problem) {
  __shared__ int peaks[kWidth];
  wait_for_earlier_kernels();
  const int ticket = take_ticket(problem);
  const Panel a(problem, ticket % problem.count);
  Bits* const mail = mail_of(problem, ticket % problem.count);
  const int left = ticket / problem.count * kWidth;
  Rows x;
  load_block(problem, a, left, x);
  scale_columns(problem.rows, peaks, x);
  BlockSums block_sums;
  for_earlier_columns(mail, left, [&](int /*j*/, const Element(&v)[kHeld], Element tau) {
    Element sums[kWidth];
    dot(v, x, sums);
    block_sums(sums);
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) x[i][c] = fma(-v[i], tau * sums[c], x[i][c]);
    }
  });
#pragma unroll 1
  for (int j = left; j < min(left + kWidth, problem.columns); ++j)
    factor_column(problem, a, mail + j * kMailPitch, j, PowerOfTwo(peaks[j - left]).value(),
                  block_sums, x);
}
