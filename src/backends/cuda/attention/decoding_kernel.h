#pragma once

// The flash decoding kernel for tensor cores, as far as it needs no device.

#include <optional>

#include "backends/cuda/attention/attention_kernel.h"

namespace numweft::cuda {

/// One instance of the kernel, and how a task is dealt to its blocks.
struct DecodingKernel {
  ScoreForm scores;
  /// The dtype of the keys and the values.
  DType cache;
  std::array<int, 2> widths;
  /// A tile has this many times 8 rows.
  int halves;
  int warps;
  /// How many keys a warp takes at a time.
  int step;
  int blocks_per_processor;

  // The rest is no part of the source.
  int tiles_in_head;
  /// The most rows that a tile of this task has.
  int used_rows;
  /// How many blocks share a tile's keys.
  int splits;
  /// Whether those are one cluster. If not, and they are several, a second kernel joins their
  /// pieces.
  bool is_clustered;

  int rows() const { return 8 * halves; }
  /// The floats in a row of a piece.
  int piece_pitch() const { return widths[1] + 4; }
  int shared_bytes(int tile_rows) const;

  KernelConstants constants() const;
  std::string source() const { return constants().source() + scores.mask_source(); }
};

/// Gives nothing if the task has too many queries, or its cache does not suit the kernel.
std::optional<DecodingKernel> decoding_kernel(const AttentionTask& task,
                                              const gpu::Hardware& hardware);

}  // namespace numweft::cuda
