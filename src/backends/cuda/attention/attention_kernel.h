#pragma once

// The flash attention kernels for tensor cores, as far as they need no device: their sizes and
// their source.

#include <string>
#include <vector>

#include "backends/cuda/kernel_constants.h"
#include "backends/gpu/gpu_backend.h"
#include "primitives/attention.h"

namespace numweft::cuda {

/// One instance of a kernel. attention_problem.cuh explains the passes and their pairs of arrays.
struct AttentionKernel {
  enum class Pass : uint8_t { kForward, kQueries, kKeys };

  Pass pass;
  /// Which of the pass's two results this launch computes. Wide heads need a launch for each.
  std::array<bool, 2> makes;
  bool is_wgmma;
  DType dtype;
  /// The widths of a query and of a value, padded to multiples of 64.
  std::array<int, 2> widths;
  bool is_causal;
  bool has_lengths;
  std::optional<DType> mask;
  /// Whether products are scaled before the row maximum is taken. If not, the scale is folded into
  /// the exponential, which saves a multiplication for each score.
  bool scales_first;
  int warpgroups = 1;
  /// How many streamed rows a pipeline stage holds.
  int step = 64;
  int stages = 2;
  /// Whether every four elements of a result are adjacent and aligned, and so can be stored at
  /// once.
  bool stores_runs = true;

  int rows() const { return 64 * warpgroups; }
  int threads() const { return 128 * (warpgroups + (is_wgmma ? 1 : 0)); }
  int shared_bytes() const;

  KernelConstants constants() const;
  MemoKey key() const { return constants().key(); }
  std::string source() const;
  std::string entry_name() const { return is_wgmma ? "attention_wgmma" : "attention_wmma"; }
};

using AttentionKernels = InlineVector<AttentionKernel, 3>;

/// The kernels of the forward or of the backward pass. If either pass does not suit the card,
/// neither gets any, as both must store the row maxima in the same way.
AttentionKernels attention_kernels(const AttentionTask& task, bool is_forward,
                                   const gpu::Hardware& hardware);

}  // namespace numweft::cuda
