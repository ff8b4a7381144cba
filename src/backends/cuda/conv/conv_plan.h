#pragma once

// How a convolution runs on tensor cores, as far as that needs no device.

#include <optional>
#include <string>

#include "backends/cuda/gemm/kernels/float32_parts.cuh"
#include "backends/cuda/kernel_constants.h"
#include "backends/cuda/kernels/conv/conv_problem.cuh"
#include "backends/gpu/conv/conv_kernels.h"

namespace numweft::cuda {

ConvArray describe_array(const Access& array);

/// Whether the array's channels are adjacent, in whole chunks of eight that are aligned.
bool has_aligned_chunks(const Access& array, const Dims& shape);

/// How many elements of the result one store can move, and whether they are neighbouring columns.
struct StoreRun {
  explicit StoreRun(const ConvTask& task);

  int length = 1;
  bool has_columns = false;
};

/// How many terms each of the task's sums has, at most.
inline int64_t terms_of(const ConvTask& task) {
  return task.computes == ConvRole::kFilters ? task.output_pixels()
                                             : task.source_channels() * task.taps();
}

/// The source of a kernel with these constants, and the task's epilogue.
std::string conv_source(const KernelConstants& constants, const ConvTask& task);

/// How far the last place's corner lies past the source's last element.
inline int far_corner(const ConvSweep& axis) {
  return axis.corner + (static_cast<int>(axis.places.value) - 1) * axis.stride -
         (axis.source_length - 1);
}

/// A block's tile, and how the depth is split.
struct ConvTiling {
  int rows;
  int columns;
  /// Whether Hopper's two warpgroups take whole tiles in turn.
  bool ping_pong;
  int stages = 0;
  int threads = 0;
  int shared_bytes = 0;
  int64_t splits = 1;
};

/// The sizes of the product that conv_tile.cuh describes, for each group.
struct ImplicitProduct {
  explicit ImplicitProduct(const ConvTask& task);

  int64_t tiles(const ConvTask& task, const ConvTiling& tiling) const {
    return task.groups * phases * ceil_div(rows, tiling.rows) * ceil_div(columns, tiling.columns);
  }

  int64_t pixels;
  int64_t phases = 1;
  int64_t rows;
  int64_t columns;
  /// The steps of the deepest phase, and of all phases together.
  int64_t steps;
  int64_t all_steps;
};

ConvTiling choose_tiling(const ConvTask& task, const gpu::Hardware& hardware, bool uses_wgmma,
                         Split split);

struct ConvPlan {
  /// Nothing, if the task or the card rules tensor cores out.
  static std::optional<ConvPlan> of(const ConvTask& task, const gpu::Hardware& hardware);

  /// The operand that is read as a plain matrix: the filters, or the outputs' cotangent.
  ConvRole dense_role() const {
    return seen.computes == ConvRole::kFilters ? ConvRole::kOutputs : ConvRole::kFilters;
  }

  /// Whether the kernel may find that it cannot give the right result, and ask for multiply-adds.
  bool has_fallback() const { return parts > 1 || has_diagonal_filters; }

  /// These read where the result lies, so they are called once `seen` has its workspace.
  KernelConstants constants() const;
  const char* entry_name() const { return uses_wgmma ? "conv_wgmma" : "conv_wmma"; }
  ConvProblem problem() const;

  KernelConstants packing_constants() const;

  /// The task as the kernel sees it. Packed operands and a result that goes through the workspace
  /// have their strides, and are given their storage at the launch.
  ConvTask seen;
  bool uses_wgmma = false;
  /// How float32 is cut, and how many parts of each element a buffer has room for.
  Split split = Split::kNone;
  int parts = stored_parts(split);
  /// Whether taps have become channels, for images that have few.
  bool unfolds = false;
  /// Whether small groups have become one, whose filters are mostly zeros.
  bool has_diagonal_filters = false;
  std::optional<Packing> source_packing{};
  std::optional<Packing> dense_packing{};
  /// Whether the kernel takes the moments of the result's channels. Its blocks are then a multiple
  /// of the columns of tiles.
  bool takes_moments = false;
  ConvTiling tiling{64, 64, false};
  /// If the sums go through a workspace: its strides over the result of the task that was given,
  /// and the elements of one split.
  std::optional<Dims> workspace_strides{};
  int64_t split_stride = 0;
};

}  // namespace numweft::cuda
