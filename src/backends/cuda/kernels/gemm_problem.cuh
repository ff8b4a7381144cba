#pragma once

// The argument of the tensor-core kernels. The host includes this file too.

namespace numweft::cuda {

/// Strides count elements.
struct StridedMatrices {
  char* data;
  long long outer_batch;
  long long inner_batch;
  long long row;
  long long column;
};

/// Rows of a that each have a matrix of b. MatmulTask has the meaning.
struct Groups {
  const char* ends;
  long long stride;
  int count;
  bool follows_zero;
  long long* bad_index;
};

/// Where the kernel that splits float32 leaves the exponents that each of its blocks has seen.
struct ExponentRanges {
  /// The largest, and above it 255 less the smallest. Those of a come first.
  unsigned* of_blocks;
  int a_blocks;
  int blocks;
  /// Set to whether they rule out a product of parts.
  int* needs_fma;
};

/// A factor of float32, and the buffer for its three parts. Each line is cut into chunks of eight.
struct SplitFactor {
  StridedMatrices from;
  char* parts;
  unsigned inner_batch;
  unsigned lines;
  unsigned length;
  unsigned pitch;
  unsigned chunks;
};

/// Patches has the meaning.
struct PatchAxis {
  int taps;
  int dilation;
  int outputs;
  int stride;
  int padding;
  int size;
  int step;
};

/// The warps of a Hopper block that multiply.
inline constexpr int kConsumerWarps = 8;

/// shared_tail.cuh has the meaning.
struct SharedTail {
  /// Those of the last round.
  int tiles;
  /// How many pieces of each are left to helpers.
  int pieces;
  int owned_depth;
  /// Of the first piece. Each is deeper than the one before, by what it takes to collect that.
  int piece_depth;
  int stagger;
  /// A slot of partial sums for each warp of each piece and of each tile, and a flag for each slot.
  char* sums;
  unsigned long long* flags;
};

struct GemmProblem {
  int m;
  int n;
  int k;
  int inner_batch;
  /// The tiles of a cluster count as one.
  int tile_rows;
  int tile_columns;
  int tiles;
  /// Outer batch item i sums `piece_length` of k, from i * `piece_step` on.
  int piece_length;
  int piece_step;
  /// Of a step of a. Where a has few rows, only those are loaded.
  int a_step_bytes;
  /// The rows of these two are their lines in memory, whichever way round that is.
  StridedMatrices a;
  StridedMatrices b;
  StridedMatrices c;
  StridedMatrices epilogue_operands[8];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
  /// MatmulTask has the meaning.
  const unsigned* kept_places;
  SharedTail tail;
  Groups groups;
  ExponentRanges ranges;
  PatchAxis patches[2];  // NOLINT(modernize-avoid-c-arrays)
  /// Each is in the low bytes of its word.
  unsigned long long epilogue_scalars[12];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace numweft::cuda
