#pragma once

// The attention kernels for tensor cores, as far as they need no device.

#include <string>
#include <vector>

#include "backends/gpu/gpu_backend.h"
#include "primitives/attention.h"

namespace numweft::cuda {

/// Everything that a compiled kernel depends on. AttentionProblem explains the pairs of arrays.
struct AttentionKernel {
  enum class Pass : uint8_t { kForward, kQueries, kKeys };

  Pass pass;
  /// Which results of the pair it makes.
  std::array<bool, 2> makes;
  bool is_wgmma;
  DType dtype;
  /// Padded to blocks of 64.
  std::array<int, 2> widths;
  bool is_causal;
  bool has_lengths;
  std::optional<DType> mask;
  /// Otherwise the peaks are those of the products, which saves a multiplication of each.
  bool scales_first;
  int warpgroups = 1;
  /// The passing rows in a stage.
  int step = 64;
  int stages = 2;
  /// Whether four elements of a result are always an aligned run.
  bool stores_runs = true;

  int rows() const { return 64 * warpgroups; }
  int threads() const { return 128 * (warpgroups + (is_wgmma ? 1 : 0)); }
  int shared_bytes() const;

  MemoKey key() const;
  std::string source() const;
  std::string entry_name() const { return is_wgmma ? "attention_wgmma" : "attention_wmma"; }
};

using AttentionKernels = InlineVector<AttentionKernel, 3>;

/// Those of the forward or the backward pass. If either does not suit the card, neither has any.
AttentionKernels attention_kernels(const AttentionTask& task, bool is_forward,
                                   const gpu::Hardware& hardware);

}  // namespace numweft::cuda
