#pragma once

// The flash attention kernels for tensor cores, as far as they need no device: their sizes and
// their source.

#include <string>
#include <vector>

#include "backends/cuda/gemm/kernels/float32_parts.cuh"
#include "backends/cuda/kernel_constants.h"
#include "backends/gpu/gpu_backend.h"
#include "primitives/attention/attention.h"

namespace numweft::cuda {

/// What a kernel's source must know of how scores are made.
struct ScoreForm {
  /// The dtype of the queries.
  DType dtype;
  std::optional<DType> mask;
  bool has_softcap;
  bool has_dropout;
  /// Whether products are scaled before the row maximum is taken. If not, the scale is folded into
  /// the exponential, which saves a multiplication for each score.
  bool scales_first;

  explicit ScoreForm(const AttentionTask& task);
  ScoreForm() = default;

  bool mask_adds() const { return mask.value_or(bool_) != bool_; }
  /// A mask of bools is read as bytes, of which any but 0 is true.
  DType mask_element() const { return mask_adds() ? *mask : uint8; }
  std::string mask_source() const;
};

/// Whether the widths fit in registers, and the lengths in the kernels' integers.
bool fits_tensor_cores(const AttentionTask& task);

/// One instance of a kernel. attention_problem.cuh explains the passes and their pairs of arrays.
struct AttentionKernel {
  enum class Pass : uint8_t { kForward, kQueries, kKeys };

  Pass pass;
  /// Which of the pass's two results this launch computes. Wide heads need a launch for each.
  std::array<bool, 2> makes;
  bool is_wgmma;
  ScoreForm scores;
  /// How float32 is cut into parts.
  Split split;
  /// The widths of a query and of a value, padded to those that have an instruction.
  std::array<int, 2> widths;
  /// Into how many parts each GQA group is cut. It is no part of the source.
  int group_parts = 1;
  int warpgroups = 1;
  /// How many streamed rows a pipeline stage holds.
  int step = 64;
  int stages = 2;
  /// With two buffers, the next tile's resident rows arrive while this one is multiplied.
  int resident_buffers = 1;
  /// Whether the warpgroups play ping-pong.
  bool takes_turns = false;
  /// Whether every eight bytes of a result are adjacent and aligned, and so can be stored at
  /// once.
  bool stores_runs = true;
  /// Whether results pass through shared memory, to be stored in runs of 16 bytes.
  bool stores_lines = false;

  /// How many parts of each element shared memory holds.
  int parts() const { return form_of(split).parts; }
  int rows() const { return 64 * warpgroups; }
  int threads() const { return 128 * (warpgroups + (is_wgmma ? 1 : 0)); }
  int shared_bytes() const;

  KernelConstants constants() const;
  std::string source() const { return constants().source() + scores.mask_source(); }
  std::string entry_name() const { return is_wgmma ? "attention_wgmma" : "attention_wmma"; }
};

using AttentionKernels = InlineVector<AttentionKernel, 3>;

/// Whether a task of 16-bit floats runs on tensor cores. Both its passes do or neither does, as
/// these kernels keep its statistics in a form of their own.
bool has_16_bit_kernels(const AttentionTask& task, const gpu::Hardware& hardware);

/// The kernels of the forward or of the backward pass, or none if it does not suit the card. A
/// kernel for scaled parts comes first, and is followed by one for exact parts.
AttentionKernels attention_kernels(const AttentionTask& task, bool is_forward,
                                   const gpu::Hardware& hardware);

}  // namespace numweft::cuda
