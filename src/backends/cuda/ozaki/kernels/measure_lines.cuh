#pragma once

// Finds the scale of each row of a and column of b, and whether rounding to integers at that scale
// keeps the bound on the product's error.
//
// A line is scaled to a norm between 2^57.2 and 2^58.3. Rounding it and its partner then changes
// their dot product by at most 2^-57.2 sqrt(k) |a| |b|. That must be small beside the sum of
// |a_i b_i|, which is not known. But let x be |a|^(1/8), element by element, and let the line's
// floor be (mean(x)^2 - variance(x))^4. By the inequalities of Hölder, Cauchy and Aczél, that sum
// is at least k times the two floors. So if each floor is at least 1/16 of the line's root mean
// square, the change is at most 7 sqrt(k) 2^-52 times the sum, which is within the bound from k =
// 64 on.

#include "prelude.cuh"
#include "residue_problem.cuh"

using numweft::cuda::Float64Lines;
using numweft::cuda::kMeasuredLines;

/// Stands in place of the exponent of a line that rules emulation out.
constexpr int kUnfit = 1 << 30;

struct Moments {
  double squares = 0;
  /// The sums of the eighth roots of the magnitudes, and of their squares.
  float roots = 0;
  float squared_roots = 0;
  /// The magnitudes' bits joined by "or", since squares can vanish.
  u32 bits = 0;

  NUMWEFT_DEVICE void note(double x) {
    const int high = __double2hiint(x) & 0x7FFFFFFF;
    // float32 has three more bits after its exponent, so reading these as one divides the logarithm
    // by 8. The root's eighth power is then too large by a factor of at most 1.62.
    const float root = __int_as_float(max(high - (7 << 20), 0));
    squares = fma(x, x, squares);
    roots += root;
    squared_roots = fmaf(root, root, squared_roots);
    bits |= high | __double2loint(x);
  }

  NUMWEFT_DEVICE void join_warp() {
#pragma unroll
    for (int lanes = 16; lanes > 0; lanes /= 2) {
      squares += __shfl_xor_sync(~0U, squares, lanes);
      roots += __shfl_xor_sync(~0U, roots, lanes);
      squared_roots += __shfl_xor_sync(~0U, squared_roots, lanes);
      bits |= __shfl_xor_sync(~0U, bits, lanes);
    }
  }

  NUMWEFT_DEVICE int exponent(int k) const {
    if (bits == 0) return 0;
    // In this range nothing here overflows or vanishes, and neither does the product. Infinities
    // and NaN fail the test.
    if (!(squares >= 0x1p-800 && squares <= 0x1p800)) return kUnfit;
    const float mean = roots / k;
    const double root_of_floor = 2 * mean * mean - squared_roots / k;
    const double square = root_of_floor * root_of_floor;
    constexpr double kLeastShare = 1.65 / 16;
    if (!(root_of_floor > 0 &&
          square * square * square * square * k >= kLeastShare * kLeastShare * squares))
      return kUnfit;
    // The scaled squares add up to less than 1.5 * 2^116, so every dot product is well within half
    // of the product of the moduli.
    return (115 - ((__double2hiint(squares * (1 / 1.5)) >> 20) - 1023)) >> 1;
  }
};

/// A thread takes every 32nd element of a line, so the result does not depend on the layout.
extern "C" __global__ void __launch_bounds__(32 * kMeasuredLines)
    matmul_measure_lines(const __grid_constant__ Float64Lines a,
                         const __grid_constant__ Float64Lines b) {
  constexpr int kAtOnce = 8;
  __shared__ alignas(Moments) char memory[kMeasuredLines][33][sizeof(Moments)];
  const int a_blocks = (a.count + kMeasuredLines - 1) / kMeasuredLines;
  const Float64Lines& lines = blockIdx.x < a_blocks ? a : b;
  const int first = (blockIdx.x < a_blocks ? blockIdx.x : blockIdx.x - a_blocks) * kMeasuredLines;
  const bool is_k_major = llabs(lines.along_k) <= llabs(lines.between_lines);
  const int line = is_k_major ? threadIdx.x / 32 : threadIdx.x % kMeasuredLines;
  const int slot = is_k_major ? threadIdx.x % 32 : threadIdx.x / kMeasuredLines;
  const double* from =
      lines.data + min(first + line, lines.count - 1) * lines.between_lines + slot * lines.along_k;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  Moments moments;
  for (int k = slot; k < lines.k; k += 32 * kAtOnce) {
    double x[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i, from += 32 * lines.along_k)
      x[i] = k + 32 * i < lines.k ? *from : 0;
#pragma unroll
    for (const double element : x) moments.note(element);
  }
  *reinterpret_cast<Moments*>(memory[line][slot]) = moments;
  __syncthreads();
  moments = *reinterpret_cast<const Moments*>(memory[threadIdx.x / 32][threadIdx.x % 32]);
  moments.join_warp();
  const int own = first + threadIdx.x / 32;
  if (threadIdx.x % 32 == 0 && own < lines.count) lines.exponents[own] = moments.exponent(lines.k);
}

/// One block sets `needs_native` to whether any line is unfit.
extern "C" __global__ void matmul_judge_lines(const int* exponents, i64 count, int* needs_native) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  bool is_unfit = false;
#pragma unroll 8
  for (i64 i = threadIdx.x; i < count; i += blockDim.x) is_unfit |= exponents[i] == kUnfit;
  is_unfit = __syncthreads_or(is_unfit);
  if (threadIdx.x == 0) *needs_native = is_unfit;
}
