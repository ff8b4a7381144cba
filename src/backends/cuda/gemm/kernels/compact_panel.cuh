#pragma once

// An operand's way from memory to the tensor cores in the compact kernel. Its lines may start
// anywhere, since each is copied as the aligned chunks of 16 bytes that hold it. So no operand is
// repacked.

#include "compact_chunks.cuh"
#include "compact_layout.cuh"
#include "gemm_tile.cuh"
#include "warp_instructions.cuh"

constexpr int kSlice = numweft::cuda::slice_of(kFactorBytes);
constexpr int kTeamThreads = 32 * kTeamDown * kTeamAcross;

/// This thread's number in its team.
NUMWEFT_DEVICE int member() { return threadIdx.x % kTeamThreads; }

/// The address of a tile's first element of an operand, whose rows or columns start at `first`.
template <bool kIsKMajor>
NUMWEFT_DEVICE const char* corner_of(const StridedMatrices& from, const Tile& tile, int first) {
  return from.data +
         kFactorBytes * (tile.offset_in(from) + (kIsKMajor ? first * from.row + tile.depth_begin
                                                           : tile.depth_begin * from.row + first));
}

/// A tile's steps of one operand, whose lines lie in a stage as they do in global memory. Rows or
/// columns outside the result may keep what the stage held before, and their sums are dropped.
template <int kOuter, bool kIsKMajor, bool kIsA>
class LinePanel {
  static constexpr int kLines = kIsKMajor ? kOuter : kDepth;
  static constexpr int kLength = kIsKMajor ? kDepth : kOuter;
  static constexpr int kPitch = numweft::cuda::line_pitch(kLength, kFactorBytes, kIsKMajor);
  static constexpr int kChunks = kLength * kFactorBytes / 16;
  /// The threads that share a line. They are of one warp, which can then shift it by itself.
  static constexpr int kLanes = kChunks > 16  ? 32
                                : kChunks > 8 ? 16
                                : kChunks > 4 ? 8
                                : kChunks > 2 ? 4
                                              : 2;
  static constexpr int kLinesPerPass = kTeamThreads / kLanes;
  /// After so many passes, a thread's lines are aligned alike again.
  static constexpr int kPhases =
      (15 + kLinesPerPass * kFactorBytes) / (kLinesPerPass * kFactorBytes);
  static_assert(kChunks <= 32);

 public:
  static constexpr int kBytes = numweft::cuda::panel_bytes(kOuter, kDepth, kFactorBytes, kIsKMajor);

  /// The tile starts at row or column `first`, of `size`, and this warp's share `own` after that.
  NUMWEFT_DEVICE LinePanel(const StridedMatrices& from, const char* last_chunk, const Tile& tile,
                           int first, int size, int own)
      : last_chunk_(last_chunk),
        stride_(from.row * kFactorBytes),
        inside_(min(size - first, kOuter)) {
    const char* const corner = corner_of<kIsKMajor>(from, tile, first);
    is_aligned_ = (reinterpret_cast<u64>(corner) | stride_) % 16 == 0;
    room_ = last_chunk - corner;
    source_ = corner + own_line() * stride_ + own_byte();
    const int lane = threadIdx.x % 32;
    // A fragment of 16 bits is four blocks of 8 by 8, whose order differs between a and b.
    const int outer = kFactorBytes > 2
                          ? lane / 4
                          : (kIsA ? lane & 8 : lane / 16 * 8) + (kIsKMajor ? lane % 8 : 0);
    const int k = kFactorBytes > 2 ? lane % 4
                                   : (kIsA ? lane / 16 * 8 : lane & 8) + (kIsKMajor ? 0 : lane % 8);
    corner_ = reinterpret_cast<u64>(corner);
    // Wider elements are read one by one, from where they arrive.
    const int shift = kFactorBytes > 2 ? shift_of_line(kIsKMajor ? outer : k) : 0;
    fragment_ = opaque(offset(own + outer, k) + shift);
  }

  /// Starts this thread's copies of the next step, which has `depth` of k. Zeros fill up its last
  /// slice.
  NUMWEFT_DEVICE void copy(u32 stage, int depth) {
    const int lines = kIsKMajor ? inside_ : depth;
    const int bytes = (kIsKMajor ? depth : inside_) * kFactorBytes;
    const u32 to = opaque(stage + own_line() * kPitch + own_byte());
    const int lines_left = lines - own_line();
    if (max((lines - 1) * stride_, 0LL) + bytes <= room_) {
      copy_lines(to, lines_left, bytes);
    } else {
      copy_lines_near_end(to, lines_left, bytes);
    }
#pragma unroll 1
    for (int i = depth; !kIsKMajor && i < ((depth + kSlice - 1) & -kSlice); i += kLinesPerPass) {
      const bool is_in_stage = i + own_line() < kLines;
      write_chunk(to + i * kPitch, {}, is_in_stage && has_chunks());
      write_chunk(to + i * kPitch + 16 * kChunks, {}, is_in_stage && own_byte() == 0);
    }
    const i64 step = kDepth * (kIsKMajor ? kFactorBytes : stride_);
    source_ += step;
    room_ -= step;
  }

  /// Moves each line of a step of 16-bit elements to the start of its place, as `ldmatrix` needs.
  /// This warp's copies must have arrived.
  NUMWEFT_DEVICE void align(u32 stage, int depth) const {
    if (kFactorBytes > 2 || is_aligned_) return;
    const int lines = kIsKMajor ? inside_ : depth;
    // Eight neighbouring threads take one line or eight, and so avoid bank conflicts.
    constexpr int kOfAWarp = 32 / kLanes;
    const int line = kLanes < 8 ? member() / 32 * kOfAWarp + threadIdx.x % kOfAWarp : own_line();
    const int byte = kLanes < 8 ? threadIdx.x % 32 / kOfAWarp * 16 : own_byte();
    const u32 own = opaque(stage + line * kPitch + byte);
    const int chunks_left = opaque(byte < 16 * kChunks ? lines - line : 0);
    // A thread that has no chunk reads these, which is quicker than a branch.
    __shared__ uint4 unused[2];
    constexpr int kAtOnce = 4;
    __syncwarp();
#pragma unroll
    for (int first = 0; first < kLines; first += kAtOnce * kLinesPerPass) {
      if (first > 0 && first >= lines) break;
      uint4 moved[kAtOnce];
#pragma unroll
      for (int pass = 0, i = first; pass < kAtOnce && i < kLines; ++pass, i += kLinesPerPass) {
        const u32 from = i < chunks_left ? own + i * kPitch : __cvta_generic_to_shared(unused);
        moved[pass] = shifted(read_chunk(from), read_chunk(from + 16),
                              shift_of_line(line + i % (kPhases * kLinesPerPass)));
      }
      __syncwarp();
#pragma unroll
      for (int pass = 0, i = first; pass < kAtOnce && i < kLines; ++pass, i += kLinesPerPass)
        write_chunk(own + i * kPitch, moved[pass], i < chunks_left);
    }
  }

  /// Reads 16 of this warp's rows or columns by 16 of k.
  NUMWEFT_DEVICE void read(u32 (&fragment)[4], u32 stage, int outer, int k) const {
    read_fragment<!kIsKMajor>(fragment, stage + fragment_ + offset(outer, k));
  }

  /// This thread's element of 8 of the warp's rows or columns by 4 of k.
  NUMWEFT_DEVICE double read(u32 stage, int outer, int k) const {
    return read_element(stage + fragment_ + offset(outer, k));
  }

 private:
  NUMWEFT_DEVICE static int own_line() { return member() / kLanes; }
  NUMWEFT_DEVICE static int own_byte() { return member() % kLanes * 16; }
  NUMWEFT_DEVICE static int offset(int outer, int k) {
    return kIsKMajor ? outer * kPitch + k * kFactorBytes : k * kPitch + outer * kFactorBytes;
  }

  /// Copies this thread's chunks of the lines that are left from its first on.
  NUMWEFT_DEVICE void copy_lines(u32 to, int lines_left, int bytes) const {
    const int chunks_left = opaque(has_chunks() ? lines_left : 0);
    // Without branches, the passes overlap.
#pragma unroll
    for (int phase = 0; phase < min(kPhases * kLinesPerPass, kLines); phase += kLinesPerPass) {
      const int shift = shift_of(phase);
      const char* from = source_ + phase * stride_ - shift;
#pragma unroll
      for (int i = phase; i < kLines; i += kPhases * kLinesPerPass) {
        copy_start_of_chunk(to + i * kPitch, from, shift + bytes - own_byte(), i < chunks_left);
        from += kPhases * kLinesPerPass * stride_;
      }
    }
    // A misaligned line may reach into one more chunk. The lanes of a line take a pass each.
#pragma unroll
    for (int first = 0; first < kLines && !is_aligned_; first += kLanes * kLinesPerPass) {
      const int i = first + own_byte() / 16 * kLinesPerPass;
      const int onward = 16 * kChunks - own_byte();
      copy_start_of_chunk(to + i * kPitch + onward, source_ + i * stride_ + (onward - shift_of(i)),
                          shift_of(i) + bytes - 16 * kChunks, i < lines_left);
    }
  }

  NUMWEFT_DEVICE void copy_lines_near_end(u32 to, int lines_left, int bytes) const {
#pragma unroll 1
    for (int i = 0; i < lines_left; i += kLinesPerPass) {
#pragma unroll 1
      for (int on = 0; own_byte() + on <= 16 * kChunks; on += 16 * kLanes) {
        copy_near_end(to + i * kPitch + on, source_ + i * stride_ + (on - shift_of(i)),
                      shift_of(i) + bytes - own_byte() - on, last_chunk_);
      }
    }
  }

  NUMWEFT_DEVICE static bool has_chunks() { return kChunks == kLanes || own_byte() < 16 * kChunks; }

  /// How far into a chunk the line starts that is so many after this thread's first. It is the same
  /// in every step.
  NUMWEFT_DEVICE int shift_of(u32 lines_on) const {
    const u32 on = lines_on % (kPhases * kLinesPerPass) * (kPhases > 1);
    return (u32(reinterpret_cast<u64>(source_)) + on * u32(stride_)) & (16 - kFactorBytes);
  }

  NUMWEFT_DEVICE int shift_of_line(u32 line) const { return (corner_ + line * u32(stride_)) % 16; }

  const char* last_chunk_;
  /// The bytes from the start of the next step to that chunk.
  i64 room_;
  /// The low bits of the tile's first address.
  u32 corner_;
  i64 stride_;
  int inside_;
  bool is_aligned_;
  /// Where this thread's first chunk of the next step would start, if its line were aligned.
  const char* source_;
  u32 fragment_;
};

/// The same for short lines that follow one another, and that a tile takes whole. A step is then
/// one run of memory, which is copied as it is, and fragments are gathered from it.
template <int kOuter, bool kIsKMajor, bool kIsA>
class RunPanel {
 public:
  static constexpr int kBytes = LinePanel<kOuter, kIsKMajor, kIsA>::kBytes;

  NUMWEFT_DEVICE RunPanel(const StridedMatrices& from, const char* last_chunk, const Tile& tile,
                          int first, int size, int own)
      : last_chunk_(last_chunk), length_(from.row), inside_(min(size - first, kOuter)) {
    const char* const corner = corner_of<kIsKMajor>(from, tile, first);
    shift_ = reinterpret_cast<u64>(corner) % 16;
    source_ = corner - shift_ + 16 * member();
    fragment_ = opaque(shift_ + offset(own + threadIdx.x % 32 / 4, own_k()));
  }

  NUMWEFT_DEVICE void copy(u32 stage, int depth) {
    const int bytes = shift_ + (kIsKMajor ? inside_ : depth) * length_ * kFactorBytes;
    const int with_zeros = kIsKMajor ? bytes : shift_ + offset(0, (depth + kSlice - 1) & -kSlice);
#pragma unroll 1
    for (int at = 0; at + 16 * member() < with_zeros; at += 16 * kTeamThreads)
      copy_near_end(stage + 16 * member() + at, source_ + at, bytes - 16 * member() - at,
                    last_chunk_);
    source_ += offset(0, kDepth);
  }

  NUMWEFT_DEVICE void align(u32 /*stage*/, int /*depth*/) const {}

  NUMWEFT_DEVICE void read(u32 (&fragment)[4], u32 stage, int outer, int k) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int further = outer + 8 * (kIsA ? i % 2 : i / 2);
      const int deeper = k + 8 * (kIsA ? i / 2 : i % 2);
      fragment[i] =
          __byte_perm(read(stage, further, deeper), read(stage, further, deeper + 1), 0x5410);
    }
  }

  /// Past the end of k, a K-major line runs into the next one.
  NUMWEFT_DEVICE auto read(u32 stage, int outer, int k) const {
    const auto element = read_element(stage + fragment_ + offset(outer, k));
    return !kIsKMajor || own_k() + k < length_ ? element : 0;
  }

 private:
  NUMWEFT_DEVICE static int own_k() { return threadIdx.x % 4 * (kFactorBytes == 2 ? 2 : 1); }
  NUMWEFT_DEVICE int offset(int outer, int k) const {
    return (kIsKMajor ? outer * length_ + k : k * length_ + outer) * kFactorBytes;
  }

  const char* last_chunk_;
  int length_;
  int inside_;
  int shift_;
  const char* source_;
  u32 fragment_;
};

template <int kOuter, bool kIsKMajor, bool kIsA, bool kIsOneRun>
struct Panel : LinePanel<kOuter, kIsKMajor, kIsA> {
  using LinePanel<kOuter, kIsKMajor, kIsA>::LinePanel;
};
template <int kOuter, bool kIsKMajor, bool kIsA>
struct Panel<kOuter, kIsKMajor, kIsA, true> : RunPanel<kOuter, kIsKMajor, kIsA> {
  using RunPanel<kOuter, kIsKMajor, kIsA>::RunPanel;
};
