#pragma once

// The float64 product on warp-level tensor cores, for sm_80 and later. Its products are slow enough
// that elements can be copied one by one, so it takes any strides.

#include "gemm_tile.cuh"

constexpr int kWarpColumns = 32;
constexpr int kWarpsAcross = kColumns / kWarpColumns;
constexpr int kWarpRows = kRows * kWarpsAcross / (kThreads / 32);
/// Between lines in shared memory. It puts the four by four elements of half a warp in distinct
/// banks.
constexpr int kPadding = 4;
constexpr int kAElements = kRows * (kDepth + kPadding);
constexpr int kStageElements = (kRows + kColumns) * (kDepth + kPadding);

/// Loads steps of an operand into shared memory, where its lines lie as they do in global memory,
/// and reads fragments from there.
template <int kOuter, bool kIsKMajor>
class OperandLoader {
  static constexpr int kLength = kIsKMajor ? kDepth : kOuter;
  static constexpr int kPitch = kLength + kPadding;
  static constexpr int kWidth = kWholeChunks ? 2 : 1;
  static constexpr int kCopiesPerLine = kLength / kWidth;
  static constexpr int kLinesPerCopy = kThreads / kCopiesPerLine;

 public:
  NUMWEFT_DEVICE OperandLoader(const StridedMatrices& from, const Tile& tile, int first, int size)
      : from_(from) {
    const int line = threadIdx.x / kCopiesPerLine + (kIsKMajor ? first : tile.depth_begin);
    const int along =
        threadIdx.x % kCopiesPerLine * kWidth + (kIsKMajor ? tile.depth_begin : first);
    source_ = reinterpret_cast<const double*>(from.data) +
              (tile.offset_in(from) + line * from.row + along * from.column);
    lines_left_ = (kIsKMajor ? size : tile.depth_end) - line;
    elements_left_ = (kIsKMajor ? tile.depth_end : size) - along;
  }

  /// Starts this thread's copies of the next step. What lies outside the matrix becomes zeros.
  NUMWEFT_DEVICE void copy(double* stage) {
    const u32 to = __cvta_generic_to_shared(stage + threadIdx.x / kCopiesPerLine * kPitch +
                                            threadIdx.x % kCopiesPerLine * kWidth);
    const int lines = elements_left_ > 0 ? lines_left_ : 0;
    const double* source = source_;
#pragma unroll
    for (int line = 0; line < kOuter * kDepth / kLength;
         line += kLinesPerCopy, source += kLinesPerCopy * from_.row) {
#define NUMWEFT_COPY(cache, bytes)                                                              \
  asm volatile("{.reg .pred outside; setp.le.s32 outside, %2, %3; cp.async." cache              \
               ".shared.global [%0], [%1], " bytes ", outside;}" ::"r"(to + line * kPitch * 8), \
               "l"(source), "r"(lines), "r"(line)                                               \
               : "memory")
      if constexpr (kWholeChunks) {
        NUMWEFT_COPY("cg", "16");
      } else {
        NUMWEFT_COPY("ca", "8");
      }
    }
    source_ += kDepth * (kIsKMajor ? from_.column : from_.row);
    (kIsKMajor ? elements_left_ : lines_left_) -= kDepth;
  }

  /// This thread's element of the 8 by 4 that start there.
  NUMWEFT_DEVICE static double read(const double* stage, int outer, int k) {
    outer += threadIdx.x % 32 / 4;
    k += threadIdx.x % 4;
    return stage[kIsKMajor ? outer * kPitch + k : k * kPitch + outer];
  }

 private:
  const StridedMatrices& from_;
  const double* source_;
  int lines_left_;
  int elements_left_;
};

/// 16 by 8 sums += 16 by 8 of a, times 8 by 8 of b.
NUMWEFT_DEVICE void multiply(double (&sums)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[i % 2 * 2]), "+d"(sums[i % 2 * 2 + 1])
        : "d"(a[i]), "d"(b[i / 2]));
  }
#endif
}

extern "C" __global__ void __launch_bounds__(kThreads)
    matmul_wmma(const __grid_constant__ GemmProblem problem) {
  extern __shared__ __align__(16) double ring[];
  using A = OperandLoader<kRows, kAIsKMajor>;
  using B = OperandLoader<kColumns, kBIsKMajor>;
  const Tile tile = start_only_tile(problem);
  if (kIsGrouped && tile.steps() == 0) return;
  const int warp_row = threadIdx.x / 32 / kWarpsAcross * kWarpRows;
  const int warp_column = threadIdx.x / 32 % kWarpsAcross * kWarpColumns;
  A a(problem.a, tile, tile.row, problem.m);
  B b(problem.b, tile, tile.column, problem.n);
  const auto copy_step = [&](int stage) {
    a.copy(ring + stage * kStageElements);
    b.copy(ring + stage * kStageElements + kAElements);
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
#pragma unroll
  for (int stage = 0; stage < kStages - 1; ++stage) copy_step(stage);

  double sums[kWarpRows / 16][kWarpColumns / 8][4] = {};
#pragma unroll 1
  for (u32 step = 0, steps = tile.steps(); step < steps; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
    __syncthreads();
    const double* const stage = ring + step % kStages * kStageElements;
#pragma unroll
    for (int k = 0; k < kDepth; k += 8) {
      double from_b[kWarpColumns / 8][2];
#pragma unroll
      for (int j = 0; j < kWarpColumns / 4; ++j)
        from_b[j / 2][j % 2] = B::read(stage + kAElements, warp_column + j / 2 * 8, k + j % 2 * 4);
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        double from_a[4];
#pragma unroll
        for (int q = 0; q < 4; ++q)
          from_a[q] = A::read(stage, warp_row + 16 * i + q % 2 * 8, k + q / 2 * 4);
#pragma unroll
        for (int j = 0; j < kWarpColumns / 8; ++j) multiply(sums[i][j], from_a, from_b[j]);
      }
      // Here, the copies are issued while the tensor cores have work.
      if (k == 0) copy_step((step + kStages - 1) % kStages);
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");

  double* const result = reinterpret_cast<double*>(problem.c.data) + tile.offset_in(problem.c);
#pragma unroll
  for (int i = 0; i < kWarpRows / 8; ++i) {
#pragma unroll
    for (int j = 0; j < kWarpColumns / 8; ++j) {
      const int row = tile.row + warp_row + 8 * i + threadIdx.x % 32 / 4;
      const int column = tile.column + warp_column + 8 * j + threadIdx.x % 4 * 2;
      if (row >= tile.row_end || column >= problem.n) continue;
      const double* const pair = sums[i / 2][j] + i % 2 * 2;
      const Pack<double, 2> finished{{finish(pair[0], {problem, tile, row, column}),
                                      finish(pair[1], {problem, tile, row, column + 1})}};
      double* const to = result + (row * problem.c.row + column);
      if constexpr (kStoreBytes == 16) {
        store<2>(to, finished);
      } else {
        to[0] = finished.lanes[0];
        if (column + 1 < problem.n) to[1] = finished.lanes[1];
      }
    }
  }
}
