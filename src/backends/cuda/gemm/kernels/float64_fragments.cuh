#pragma once

// What the float64 kernels share: loading a step, multiplying it on warp-level tensor cores, and
// storing a tile. The products are slow enough that elements can be copied one by one, so any
// strides will do.

#include "float64_instructions.cuh"
#include "gemm_tile.cuh"

/// The warps that multiply. On Hopper a block may have a warpgroup of producers besides.
constexpr int kWarps = kRows * kColumns > 128 * 64 ? 8 : 4;
constexpr int kWarpColumns = kColumns == 96 ? 48 : 32;
constexpr int kWarpsAcross = kColumns / kWarpColumns;
constexpr int kWarpRows = kRows * kWarpsAcross / kWarps;
constexpr int kAElements = kRows * kDepth;
/// The loaders share out the elements of a line by powers of two.
constexpr int kHeldColumns = kColumns == 96 ? 128 : kColumns;
constexpr int kStageElements = (kRows + kHeldColumns) * kDepth;

/// The byte at which an element lies in a stage. The swizzle puts the four by four elements that
/// half a warp reads in distinct banks.
template <int kLength>
NUMWEFT_DEVICE u32 place(u32 line, u32 along) {
  return 8 * (line * kLength + (along ^ line % 4 * 4));
}

/// Loads steps of an operand into shared memory, where its lines lie as they do in global memory.
/// `kLoaders` threads share the copies.
template <int kOuter, bool kIsKMajor, int kLoaders>
class OperandLoader {
  static constexpr int kLength = kIsKMajor ? kDepth : kOuter;
  static constexpr int kWidth = kWholeChunks ? 2 : 1;
  static constexpr int kCopiesPerLine = kLength / kWidth;
  static constexpr int kLinesPerCopy = kLoaders / kCopiesPerLine;

 public:
  NUMWEFT_DEVICE OperandLoader(const StridedMatrices& from, const Tile& tile, int first, int size)
      : from_(from) {
    const int line = own_line() + (kIsKMajor ? first : tile.depth_begin);
    const int along = own_start() + (kIsKMajor ? tile.depth_begin : first);
    source_ = reinterpret_cast<const double*>(from.data) +
              (tile.offset_in(from) + line * from.row + along * from.column);
    lines_left_ = (kIsKMajor ? size : tile.depth_end) - line;
    elements_left_ = (kIsKMajor ? tile.depth_end : size) - along;
  }

  /// Starts this thread's copies of the next step. What lies outside the matrix becomes zeros.
  NUMWEFT_DEVICE void copy(double* stage) {
    const u32 base = __cvta_generic_to_shared(stage);
    const int lines = elements_left_ > 0 ? lines_left_ : 0;
    const double* source = source_;
#pragma unroll
    for (int line = 0; line < kOuter * kDepth / kLength; line += kLinesPerCopy) {
      const u32 to =
          base + place<kLength>(own_line() + line % 4, own_start()) + line / 4 * 4 * kLength * 8;
#define NUMWEFT_COPY(cache, bytes)                                                 \
  asm volatile("{.reg .pred outside; setp.le.s32 outside, %2, %3; cp.async." cache \
               ".shared.global [%0], [%1], " bytes ", outside;}" ::"r"(to),        \
               "l"(source), "r"(lines), "r"(line)                                  \
               : "memory")
      if constexpr (kWholeChunks) {
        NUMWEFT_COPY("cg", "16");
      } else {
        NUMWEFT_COPY("ca", "8");
      }
      // This keeps the compiler from holding every line's address in registers.
      asm volatile("add.s64 %0, %0, %1;" : "+l"(source) : "l"(8 * kLinesPerCopy * from_.row));
    }
    source_ += kDepth * (kIsKMajor ? from_.column : from_.row);
    (kIsKMajor ? elements_left_ : lines_left_) -= kDepth;
  }

 private:
  NUMWEFT_DEVICE static int own_line() { return threadIdx.x % kLoaders / kCopiesPerLine; }
  NUMWEFT_DEVICE static int own_start() { return threadIdx.x % kCopiesPerLine * kWidth; }

  const StridedMatrices& from_;
  const double* source_;
  int lines_left_;
  int elements_left_;
};

template <int kLoaders>
using LoaderOfA = OperandLoader<kRows, kAIsKMajor, kLoaders>;
template <int kLoaders>
using LoaderOfB = OperandLoader<kBIsKMajor ? kColumns : kHeldColumns, kBIsKMajor, kLoaders>;

/// Reads a warp's fragments of an operand from a stage.
template <int kOuter, bool kIsKMajor>
class FragmentReader {
  static constexpr int kLength = kIsKMajor ? kDepth : kOuter;

 public:
  NUMWEFT_DEVICE explicit FragmentReader(u32 first) {
    const u32 outer = first + threadIdx.x % 32 / 4;
    const u32 k = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < (kIsKMajor ? 4 : 2); ++i) {
      places_[i] = kIsKMajor ? place<kLength>(outer, k + 4 * i) : place<kLength>(k, outer + 8 * i);
      // Otherwise the compiler works out each read's address anew, inside the main loop.
      asm volatile("" : "+r"(places_[i]));
    }
  }

  /// This thread's element of the 8 by 4 that start there.
  NUMWEFT_DEVICE double read(const double* stage, int outer, int k) const {
    const u32 own = places_[kIsKMajor ? k % 16 / 4 : outer % 16 / 8];
    return reinterpret_cast<const double*>(
        reinterpret_cast<const char*>(stage) +
        own)[kIsKMajor ? outer * kLength + k / 16 * 16 : k * kLength + outer / 16 * 16];
  }

 private:
  u32 places_[4];
};

/// The sums of one warp's part of a tile.
class WarpTile {
 public:
  /// Reads the first fragments of a tile.
  NUMWEFT_DEVICE void start(const double* stage) {
    read_a(stage, 0);
#pragma unroll
    for (int j = 0; j < kWarpColumns / 8; ++j) read_b(stage, 0, j);
  }

  /// Multiplies a step whose first fragments have been read, and reads each further one as soon as
  /// it has registers. `turn` is called once the whole stage has been read. It gives the next
  /// step's stage, unless this one `is_last`.
  NUMWEFT_DEVICE void add_step(const double* stage, bool is_last, auto turn) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int next = (run + 1) % kRuns;
      if (next == 0) stage = turn();
      const bool reads = next > 0 || !is_last;
      if (reads) read_a(stage, next);
#pragma unroll
      for (int j = 0; j < kWarpColumns / 8; ++j) {
        multiply<kSlice>(sums_[run % kRunsDown][j], from_a_[run % 2], from_b_[j]);
        if (reads && next % kRunsDown == 0) read_b(stage, next, j);
      }
    }
  }

  /// An update reads c, and no load may pass a store to it. So the epilogue runs on many rows
  /// before any of them is stored, and their loads overlap.
  NUMWEFT_DEVICE void finish_and_store(const GemmProblem& problem, const Tile& tile) {
    constexpr int kRowsAtOnce = 32;
    if (tile.column + first_column() >= problem.n) return;
    const int row = tile.row + first_row() + threadIdx.x % 32 / 4;
    const int column = tile.column + first_column() + threadIdx.x % 4 * 2;
    double* const result = reinterpret_cast<double*>(problem.c.data) + tile.offset_in(problem.c);
#pragma unroll
    for (int first = 0; first < kWarpRows; first += kRowsAtOnce) {
      for_pairs<kRowsAtOnce>(first, [&](double* pair, int down, int across) {
        pair[0] = finish(pair[0], {problem, tile, row + down, column + across});
        pair[1] = finish(pair[1], {problem, tile, row + down, column + across + 1});
      });
      for_pairs<kRowsAtOnce>(first, [&](const double* pair, int down, int across) {
        if (row + down >= tile.row_end || column + across >= problem.n) return;
        double* const to = result + ((row + down) * problem.c.row + column) + across;
        if constexpr (kStoreBytes == 16) {
          store<2>(to, {{pair[0], pair[1]}});
        } else {
          to[0] = pair[0];
          if (column + across + 1 < problem.n) to[1] = pair[1];
        }
      });
    }
  }

 private:
  /// A slice is what one instruction takes of k.
  static constexpr int kSlice = kDepth / 2;
  /// A run is the products of 16 rows of one slice.
  static constexpr int kRunsDown = kWarpRows / 16;
  static constexpr int kRuns = kRunsDown * kDepth / kSlice;

  NUMWEFT_DEVICE void read_a(const double* stage, int run) {
#pragma unroll
    for (int q = 0; q < kSlice / 2; ++q) {
      from_a_[run % 2][q] =
          a_.read(stage, run % kRunsDown * 16 + q % 2 * 8, run / kRunsDown * kSlice + q / 2 * 4);
    }
  }

  NUMWEFT_DEVICE void read_b(const double* stage, int run, int j) {
#pragma unroll
    for (int q = 0; q < kSlice / 4; ++q)
      from_b_[j][q] = b_.read(stage + kAElements, 8 * j, run / kRunsDown * kSlice + 4 * q);
  }

  NUMWEFT_DEVICE static int first_row() { return threadIdx.x / 32 / kWarpsAcross * kWarpRows; }
  NUMWEFT_DEVICE static int first_column() {
    return threadIdx.x / 32 % kWarpsAcross * kWarpColumns;
  }

  /// Visits this thread's pairs of adjacent sums in `kCount` of the warp's rows.
  template <int kCount>
  NUMWEFT_DEVICE void for_pairs(int first, auto visit) {
#pragma unroll
    for (int down = first; down < first + kCount; down += 8) {
#pragma unroll
      for (int across = 0; across < kWarpColumns; across += 8)
        visit(sums_[down / 16][across / 8] + down % 16 / 4, down, across);
    }
  }

  FragmentReader<kRows, kAIsKMajor> a_{u32(first_row())};
  FragmentReader<kHeldColumns, kBIsKMajor> b_{u32(first_column())};
  double from_a_[2][kSlice / 2];
  double from_b_[kWarpColumns / 8][kSlice / 4];
  double sums_[kWarpRows / 16][kWarpColumns / 8][4] = {};
};

/// Whether this launch stands behind an emulated product that has not needed it.
NUMWEFT_DEVICE bool is_emulated(const GemmProblem& problem) {
  return problem.needs_native != nullptr && *problem.needs_native == 0;
}

/// If the product updates c, brings the tile of c into the L2 cache. `kLoaders` threads call it.
template <int kLoaders>
NUMWEFT_DEVICE void prefetch_updated(const GemmProblem& problem, const Tile& tile) {
  constexpr int kLinesPerRow = kColumns / 16;
  if (kEpilogueOperands == 0 || problem.epilogue_operands[0].data != problem.c.data) return;
  const double* const c = reinterpret_cast<double*>(problem.c.data) + tile.offset_in(problem.c);
  const int column = min(tile.column + int(threadIdx.x % kLinesPerRow) * 16, problem.n - 1);
#pragma unroll 1
  for (int row = tile.row + threadIdx.x % kLoaders / kLinesPerRow;
       row < min(tile.row + kRows, tile.row_end); row += kLoaders / kLinesPerRow)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(c + (row * problem.c.row + column)));
}
