#pragma once

// The argument of the tensor-core kernels. The host includes this file too.

#include "divisor.cuh"

namespace numweft::cuda {

/// Strides count elements.
struct StridedMatrices {
  char* data;
  long long outer_batch;
  long long inner_batch;
  long long row;
  long long column;
};

/// The offsets of a grouped GEMM, as `RowGroups` describes them.
struct Groups {
  const char* ends;
  long long stride;
  int count;
  bool follows_zero;
  long long* bad_offset;
};

/// What the device decides about a product of parts. The host never reads it.
struct SplitVerdict {
  /// Whether parts cannot stand for the operands, so that fused multiply-adds must do the product
  /// again.
  int needs_fma;
  /// Whether the parts are scaled ones. A scaled split may have made exact ones after all.
  int is_scaled;
  /// What a sum of products of scaled parts must be multiplied by.
  float unscale;
  /// The exponents of the scales that the first launch tried for a and for b.
  int guesses[2];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
};

/// An exact split is one launch, and a scaled one is two. splitter.cuh explains them.
enum class SplitPass { kExact, kGuess, kCheck };

/// Where the kernel that splits float32 leaves the exponents that each of its blocks has seen.
struct ExponentRanges {
  /// A word for each block: the largest exponent in the low half, and 255 less the smallest in the
  /// high half. The blocks of a come first.
  unsigned* of_blocks;
  int a_blocks;
  int blocks;
  /// How many terms each of the product's sums has.
  int terms;
  SplitPass pass;
  SplitVerdict* verdict;
  /// If it is given, the parts are scaled only if those of this other split are.
  const SplitVerdict* partner;
};

/// An operand, and the aligned buffer that it is repacked to or cut into parts in. A thread takes a
/// chunk of eight elements of a line at a time.
struct Repacking {
  StridedMatrices from;
  char* buffer;
  /// The memory that the operand's elements lie in.
  const void* begin;
  const void* end;
  Divisor inner_batch;
  Divisor lines;
  Divisor chunks_of_line;
  unsigned length;
  unsigned pitch;
  unsigned chunks;
};

inline constexpr int kRepackThreads = 256;

/// How many blocks of the kernel that splits float32 a multiprocessor holds.
inline constexpr int kSplitBlocksPerProcessor = 5;

/// The warps of a Hopper block that multiply.
inline constexpr int kConsumerWarps = 8;

/// How many of its warpgroups lie side by side in a tile. Two cannot share out three blocks of 64
/// rows, so each then has half of the columns.
constexpr int groups_across(int tile_rows) { return tile_rows == 192 ? 2 : 1; }

/// How the last wave of tiles is shared out. stream_k.cuh explains it.
struct StreamK {
  /// How many tiles the last wave has.
  int tiles;
  /// How many pieces of each of them are left to contributors.
  int pieces;
  /// How much of k, from its start, a tile's owner multiplies itself.
  int owned_depth;
  /// The depth of the first piece. Each later one is deeper by `stagger`, so that it is ready just
  /// as the owner has added the one before.
  int piece_depth;
  int stagger;
  /// A slot for each warp of each piece and of each tile, and a flag for each slot.
  char* partial_sums;
  unsigned long long* ready_flags;
};

/// Tiles are numbered down bands of so many rows, so that those in flight share their operands in
/// L2.
inline constexpr int kBandRows = 2048;

struct GemmProblem {
  int m;
  int n;
  int k;
  Divisor inner_batch;
  /// The tiles of a cluster count as one.
  Divisor tile_rows;
  Divisor tile_columns;
  /// The rows of tiles in a matrix's last band.
  Divisor last_band;
  int tiles;
  /// Split-K: item i of the outer batch sums `split_length` of k, from i * `split_step` on.
  int split_length;
  int split_step;
  /// Each of these two is the operand or its transpose, whichever has contiguous rows.
  StridedMatrices a;
  StridedMatrices b;
  StridedMatrices c;
  /// For a and b, the end of the memory that its elements lie in, rounded down to 16 bytes.
  const char* last_chunks[2];            // NOLINT(modernize-avoid-c-arrays)
  StridedMatrices epilogue_operands[8];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
  /// As `BlockScaled` describes them.
  StridedMatrices a_scales;
  StridedMatrices b_scales;
  /// The 2:4 metadata of a sparse a.
  const unsigned* metadata;
  StreamK stream_k;
  Groups groups;
  ExponentRanges ranges;
  /// In an emulated float64 product, whether the operands leave it to a native kernel. Else null.
  const int* needs_native;
  /// Whether c is too large to stay in the L2 cache, which should then keep the operands.
  bool streams_result;
  /// Each is in the low bytes of its word.
  unsigned long long epilogue_scalars[12];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace numweft::cuda
