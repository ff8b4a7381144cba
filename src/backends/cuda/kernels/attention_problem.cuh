#pragma once

// The argument of the attention kernels for tensor cores. The host includes this file too.

#include "gemm_problem.cuh"

namespace numweft::cuda {

/// Lengths are at most half of this, so that adding it to a position does not overflow.
inline constexpr int kUnlimitedKeys = 1 << 29;

/// Every pass has pairs of arrays, of which the first is as wide as a query, and the second as a
/// value. Some rows of the resident pair stay with a block, while the rows of the other pair are
/// streamed past them.
///
/// | Pass              | Resident            | Streamed            | Results      |
/// | Forward, decoding | queries             | keys, values        | -, result    |
/// | Queries' gradient | queries, cotangents | keys, values        | queries, -   |
/// | Keys' gradient    | keys, values        | queries, cotangents | keys, values |
struct AttentionProblem {
  // NOLINTBEGIN(modernize-avoid-c-arrays): NVRTC has no <array>
  Divisor queries;
  int keys;
  int widths[2];
  /// How many heads the resident arrays have. In decoding, how many the keys have.
  Divisor heads;
  Divisor gqa_group_size;
  /// For the keys' gradient, each GQA group may be cut into parts. The two numbers above, and the
  /// results, then count a part as a head of keys.
  Divisor group_parts;
  Divisor tiles_in_head;
  int tiles;
  /// Causal tiles differ in length. Those of this many heads are dealt to blocks in pairs of a long
  /// and a short one, and the rest longest first.
  int paired_heads;
  int paired_turns;
  Divisor other_heads;
  /// A query sees `window` keys that end at its own, and `lookahead` more after them.
  int window;
  int lookahead;
  float scale;
  float softcap;
  /// Dropout keeps a weight whose hash is at least `least_kept`, and multiplies it by
  /// `kept_factor`.
  unsigned least_kept;
  float kept_factor;
  /// In decoding, how many blocks share the keys of a tile, and where they leave their pieces for
  /// the kernel that joins them. That is null if the blocks are one cluster.
  Divisor splits;
  float* pieces;
  /// For float32, which comes as parts. With scaled ones, the first verdict is on the queries and
  /// keys, and both agree on whether the parts are scaled.
  SplitVerdict* verdict;
  const SplitVerdict* verdict_on_values;
  StridedMatrices resident[2];
  StridedMatrices streamed[2];
  StridedMatrices results[2];
  /// The data of these four is null where the task has none.
  StridedMatrices mask;
  StridedMatrices key_lengths;
  StridedMatrices query_lengths;
  StridedMatrices seeds;
  /// Two numbers for each query from which its weights are computed again, and its delta.
  StridedMatrices statistics[3];
  // NOLINTEND(modernize-avoid-c-arrays)
};

}  // namespace numweft::cuda
