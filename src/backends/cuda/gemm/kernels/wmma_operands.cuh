#pragma once

// How the warp-level kernel brings steps of its operands into shared memory, and fragments from
// there into registers.

#include "gemm_tile.cuh"
#include "mma_instructions.cuh"

constexpr MmaInput kInput = MmaInput::NUMWEFT_INPUT;
constexpr int kInputBytes = bytes_of(kInput);

constexpr int kWarpColumns = 64;
constexpr int kWarpsAcross = kColumns / kWarpColumns;
constexpr int kWarpRows = kRows * kWarpsAcross / (kThreads / 32);

NUMWEFT_DEVICE int warp_row() { return threadIdx.x / 32 / kWarpsAcross * kWarpRows; }
NUMWEFT_DEVICE int warp_column() { return threadIdx.x / 32 % kWarpsAcross * kWarpColumns; }

/// The byte at which a chunk lies in a stage. The swizzle puts the same chunk of eight neighbouring
/// lines in eight different sets of banks.
template <int kLineBytes>
NUMWEFT_DEVICE u32 place(u32 line, u32 chunk) {
  return line * kLineBytes + (chunk ^ (kLineBytes >= 128 ? line & 7 : line >> 1 & 3)) * 16;
}

/// Loads steps of an operand into shared memory, where its lines lie as they do in global memory.
/// The parts of a split operand follow one another in a stage.
template <int kOuter, bool kIsKMajor, int kThinning = 1>
class OperandLoader {
  static constexpr int kDepth = ::kDepth / kThinning;
  static constexpr int kLines = kIsKMajor ? kOuter : kDepth;
  static constexpr int kLineBytes = (kIsKMajor ? kDepth : kOuter) * kInputBytes;
  /// Chunks are 16 bytes.
  static constexpr int kChunksPerLine = kLineBytes / 16;
  static constexpr int kLinesPerCopy = kThreads / kChunksPerLine;

  static_assert(kIsKMajor || kInputBytes == 2, "ldmatrix transposes only 16-bit elements");

 public:
  /// How many copies a thread makes of one part of a step, and the bytes of that part.
  static constexpr int kCopies = kLines / kLinesPerCopy;
  static constexpr u32 kPartBytes = kLines * kLineBytes;

  NUMWEFT_DEVICE OperandLoader(const StridedMatrices& from, const Tile& tile, int first, int size,
                               int k)
      : pitch_(from.row * kInputBytes), between_parts_((kIsKMajor ? size : k) * pitch_) {
    const int begin = tile.depth_begin / kThinning;
    const int end = tile.depth_end / kThinning;
    const int line = threadIdx.x / kChunksPerLine + (kIsKMajor ? first : begin);
    const int along = threadIdx.x % kChunksPerLine * 16 / kInputBytes + (kIsKMajor ? begin : first);
    source_ = from.data + (tile.offset_in(from) + line * from.row + along) * kInputBytes;
    lines_left_ = (kIsKMajor ? size : end) - line;
    elements_left_ = (kIsKMajor ? end : size) - along;
  }

  /// Starts one of this thread's copies, for a step that is not the last. Rows or columns beyond
  /// the matrix are skipped, since their sums are never stored. Tensor cores wait for every other
  /// instruction that a warp issues, so this is kept short.
  NUMWEFT_DEVICE void copy_quickly(int index, char* stage, int part) {
    asm volatile(
        "{.reg .pred inside; setp.gt.s32 inside, %2, %3;"
        " @inside cp.async.cg.shared.global.L2::128B [%0], [%1], 16;}" ::"r"(
            u32(__cvta_generic_to_shared(stage)) + part * kPartBytes + own_offset(index)),
        "l"(source_of(index, part)), "r"(kIsKMajor ? lines_left_ : elements_left_),
        "r"(kIsKMajor ? index * kLinesPerCopy : 0)
        : "memory");
  }

  /// Starts one of this thread's copies, for any step. What lies outside the matrix becomes zeros.
  NUMWEFT_DEVICE void copy(int index, char* stage, int part) {
    const char* const from = source_of(index, part);
    const int whole =
        kWholeChunks ? elements_left_ : min(max(elements_left_, 0), 16 / kInputBytes) * kInputBytes;
    const int bytes = index * kLinesPerCopy < lines_left_ ? whole : 0;
#if __CUDA_ARCH__ >= 800
    const u32 to = u32(__cvta_generic_to_shared(stage)) + part * kPartBytes + own_offset(index);
    if constexpr (kWholeChunks) {
      asm volatile(
          "{.reg .pred outside; setp.le.s32 outside, %2, 0;"
          " cp.async.cg.shared.global.L2::128B [%0], [%1], 16, outside;}" ::"r"(to),
          "l"(from), "r"(bytes)
          : "memory");
    } else {
      asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                   "r"(bytes)
                   : "memory");
    }
#else
    held_[index] = bytes >= (kWholeChunks ? 1 : 16) ? *reinterpret_cast<const uint4*>(from)
                   : kWholeChunks || bytes == 0     ? uint4{}
                                                    : load_bytes(from, bytes);
#endif
  }

  /// Ends a step's copies. Before sm_80 they have waited in registers until now.
  NUMWEFT_DEVICE void advance(char* stage) {
#if __CUDA_ARCH__ < 800
#pragma unroll
    for (int i = 0; i < kCopies; ++i) *reinterpret_cast<uint4*>(stage + own_offset(i)) = held_[i];
#endif
    source_ += kIsKMajor ? kLineBytes : kDepth * pitch_;
    (kIsKMajor ? elements_left_ : lines_left_) -= kDepth;
  }

 private:
  NUMWEFT_DEVICE const char* source_of(int index, int part) const {
    return source_ + index * kLinesPerCopy * pitch_ + part * between_parts_;
  }

  NUMWEFT_DEVICE static u32 own_offset(int index) {
    const int down = index * kLinesPerCopy;
    return place<kLineBytes>(threadIdx.x / kChunksPerLine + down % 8,
                             threadIdx.x % kChunksPerLine) +
           down / 8 * 8 * kLineBytes;
  }

  /// Up to 15 bytes and then zeros: the end of a line that is not whole chunks long.
  __device__ __noinline__ static uint4 load_bytes(const char* from, int count) {
    Pack<char, 16> chunk{};
#pragma unroll
    for (int i = 0; i < 15; ++i) {
      if (i < count) chunk.lanes[i] = from[i];
    }
    return bit_cast<uint4>(chunk);
  }

  const char* source_;
  i64 pitch_;
  i64 between_parts_;
  int lines_left_;
  int elements_left_;
#if __CUDA_ARCH__ < 800
  uint4 held_[kCopies];
#endif
};

/// Reads a warp's fragments of an operand from a stage.
template <int kOuter, bool kIsKMajor, bool kIsA, int kThinning = 1>
class FragmentReader {
  static constexpr int kLineBytes = (kIsKMajor ? kDepth / kThinning : kOuter) * kInputBytes;
  /// The swizzle gives each slice, or else each 16 of the warp's rows or columns, its own address.
  static constexpr int kPlaces =
      kIsKMajor ? kLineBytes / 32 : (kIsA ? kWarpRows : kWarpColumns) / 16;

 public:
  NUMWEFT_DEVICE FragmentReader() {
    const int first = kIsA ? warp_row() : warp_column();
    const int line = threadIdx.x % 8;
    const int outer_half = threadIdx.x / (kIsA ? 8 : 16) % 2;
    const int depth_half = threadIdx.x / (kIsA ? 16 : 8) % 2;
#pragma unroll
    for (int i = 0; i < kPlaces; ++i) {
      places_[i] = kIsKMajor
                       ? place<kLineBytes>(first + 8 * outer_half + line, 2 * i + depth_half)
                       : place<kLineBytes>(8 * depth_half + line, first / 8 + 2 * i + outer_half);
      // Otherwise the compiler works out each read's address anew, inside the main loop.
      asm volatile("" : "+r"(places_[i]));
    }
  }

  /// Reads the 16 rows of a or columns of b that are the warp's `index`th, over a slice: 32 bytes
  /// of k. Each register holds a quarter, in the order that the product wants.
  NUMWEFT_DEVICE void read(u32 (&fragment)[4], const char* stage, int index, int slice) const {
    read_fragment<!kIsKMajor>(fragment, u32(__cvta_generic_to_shared(stage)) +
                                            places_[kIsKMajor ? slice : index] +
                                            (kIsKMajor ? index : slice) * 16 * kLineBytes);
  }

 private:
  u32 places_[kPlaces];
};

/// A 2:4 operand's fragment stands for two slices of k, and so meets two fragments of b.
constexpr int kFragmentsOfB = kIsSparse ? 2 : 1;

using LoaderOfA = OperandLoader<kRows, kAIsKMajor, kFragmentsOfB>;
using LoaderOfB = OperandLoader<kColumns, kBIsKMajor>;
using ReaderOfA = FragmentReader<kRows, kAIsKMajor, true, kFragmentsOfB>;
using ReaderOfB = FragmentReader<kColumns, kBIsKMajor, false>;

/// The loads of one tile, for operands of `kLoadedParts` parts.
template <int kLoadedParts>
struct StageLoader {
  static constexpr u32 kABytes = kLoadedParts * LoaderOfA::kPartBytes;
  static constexpr u32 kStageBytes = kABytes + kLoadedParts * LoaderOfB::kPartBytes;
  /// With fewer parts than there is room for, more steps fit.
  static constexpr int kStages = ::kStages * kParts / kLoadedParts;

  LoaderOfA a;
  LoaderOfB b;

  NUMWEFT_DEVICE StageLoader(const GemmProblem& problem, const Tile& tile)
      : a(problem.a, tile, tile.row, problem.m, problem.k),
        b(problem.b, tile, tile.column, problem.n, problem.k) {}

  /// Starts one of `shares` shares of a step's copies, so that they can be spread among products.
  template <bool kIsQuick = false>
  NUMWEFT_DEVICE void copy(char* stage, int share = 0, int shares = 1) {
    const auto copy_operand = [&]<class Loader>(Loader& loader, char* to) {
#pragma unroll
      for (int i = share; i < kLoadedParts * Loader::kCopies; i += shares) {
        kIsQuick ? loader.copy_quickly(i % Loader::kCopies, to, i / Loader::kCopies)
                 : loader.copy(i % Loader::kCopies, to, i / Loader::kCopies);
      }
    };
    copy_operand(a, stage);
    copy_operand(b, stage + kABytes);
  }

  /// Closes a step's copies. If it `waits`, the oldest step in the ring is then whole for every
  /// thread.
  NUMWEFT_DEVICE void end_step(char* stage, bool waits) {
    a.advance(stage);
    b.advance(stage + kABytes);
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
    if (waits) asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
#endif
    if (waits) __syncthreads();
  }

  /// Starts all stages but the last, and waits for the first.
  NUMWEFT_DEVICE void fill(char* ring) {
#pragma unroll
    for (int stage = 0; stage < kStages - 1; ++stage) {
      copy(ring + stage * kStageBytes);
      end_step(ring + stage * kStageBytes, stage == kStages - 2);
    }
  }

  /// Calls `step<kIsQuick>(steps_after)` for each step. Each starts the copies of a later one,
  /// which can be quick ones until that is the last.
  NUMWEFT_DEVICE static void for_steps(const Tile& tile, auto step) {
    int left = tile.steps();
#if __CUDA_ARCH__ >= 800
#pragma unroll 1
    while (left > kStages) step.template operator()<true>(--left);
#endif
#pragma unroll 1
    while (left > 0) step.template operator()<false>(--left);
  }

  NUMWEFT_DEVICE static u32 after(u32 stage_offset) {
    return stage_offset == (kStages - 1) * kStageBytes ? 0 : stage_offset + kStageBytes;
  }
};

/// The copies of zeros past the end of k must land before the ring is reused or the block ends.
NUMWEFT_DEVICE void wait_for_all_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
