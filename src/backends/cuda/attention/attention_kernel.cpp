#include "backends/cuda/attention/attention_kernel.h"

#include <algorithm>

#include "backends/cuda/printer.h"
#include "base/errors.h"
#include "ir/formula.h"

namespace numweft::cuda {
namespace {

using enum AttentionKernel::Pass;

constexpr int kWidest = 256;
/// The columns of sums and scores that a warp's registers hold.
constexpr int kMostColumns = 384;

/// Sets the largest sizes that fit the registers and the shared memory. Gives whether any do.
bool fit(AttentionKernel& kernel, const AttentionTask& task, const gpu::Hardware& hardware) {
  const int64_t rows = kernel.pass == kKeys ? task.keys() : task.queries();
  const int sums =
      (kernel.makes[0] ? kernel.widths[0] : 0) + (kernel.makes[1] ? kernel.widths[1] : 0);
  const bool has_long_steps = kernel.is_wgmma && !kernel.mask && kernel.pass != kKeys &&
                              sums <= (kernel.pass == kForward ? 128 : 64);
  struct Sizes {
    int warpgroups;
    int step;
    int stages;
  };
  static constexpr std::array<Sizes, 7> kOfWgmma{
      {{2, 128, 4}, {2, 128, 3}, {2, 64, 4}, {2, 64, 3}, {2, 64, 2}, {1, 64, 3}, {1, 64, 2}}};
  static constexpr std::array<Sizes, 7> kOfWmma{
      {{2, 64, 2}, {1, 64, 2}, {2, 32, 2}, {1, 32, 2}, {2, 64, 1}, {1, 64, 1}, {1, 32, 1}}};
  return std::ranges::any_of(kernel.is_wgmma ? kOfWgmma : kOfWmma, [&](const Sizes& sizes) {
    kernel.warpgroups = sizes.warpgroups;
    kernel.step = sizes.step;
    // Before sm_80, copies do not run beside products.
    kernel.stages = hardware.capability < 80 ? 1 : sizes.stages;
    return (sizes.step <= 64 || has_long_steps) && (rows > 64 || sizes.warpgroups == 1) &&
           kernel.shared_bytes() <= hardware.shared_bytes;
  });
}

}  // namespace

int AttentionKernel::shared_bytes() const {
  const int pair = 2 * (widths[0] + widths[1]);
  // Room to align the ring, and the barriers.
  const int fixed = is_wgmma ? 1024 + 128 : 0;
  return rows() * (pass == kForward ? 2 * widths[0] : pair) +
         stages * step * (pair + (pass == kKeys ? 12 : 0)) + fixed;
}

namespace {

/// A mask of bools is read as bytes, of which any but 0 is true.
DType stored_as(std::optional<DType> mask) { return mask.value_or(bool_) == bool_ ? uint8 : *mask; }

}  // namespace

KernelConstants AttentionKernel::constants() const {
  return {is_wgmma ? "wgmma_attention.cuh" : "wmma_attention.cuh",
          {{"kWarpgroups", warpgroups},
           {"kStep", step},
           {"kStages", stages},
           {"kWidth", widths[0]},
           {"kValueWidth", widths[1]},
           {"kIsForward", pass == kForward},
           {"kKeysAreResident", pass == kKeys},
           {"kMakesFirst", makes[0]},
           {"kMakesSecond", makes[1]},
           {"kIsBfloat16", dtype == bfloat16},
           {"kIsCausal", is_causal},
           {"kHasLengths", has_lengths},
           {"kStoresRuns", stores_runs},
           {"kHasMask", mask.has_value()},
           {"kMaskAdds", mask.value_or(bool_) != bool_},
           {"MaskElement", stored_as(mask)},
           {"kScalesFirst", scales_first}}};
}

std::string AttentionKernel::source() const {
  return constants().source() +
         print_epilogue("mask_element", ir::cast_formula(stored_as(mask), float32), float32);
}

AttentionKernels attention_kernels(const AttentionTask& task, bool is_forward,
                                   const gpu::Hardware& hardware) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  const DType dtype = task.q.dtype();
  const int64_t longest = std::max(task.queries(), task.keys());
  if (!is_half(dtype) || (dtype == bfloat16 && hardware.capability < 80) ||
      std::max(task.q.shape()[3], task.v.shape()[3]) > kWidest ||
      longest * task.gqa_group_size() > kLimit)
    return {};
  const auto padded = [](const Tensor& x) { return static_cast<int>(round_up(x.shape()[3], 64)); };
  const AttentionKernel common{.pass = kForward,
                               .makes = {},
                               // TMA would read the keys past a length.
                               .is_wgmma = hardware.capability == 90 && !task.key_lengths,
                               .dtype = dtype,
                               .widths = {padded(task.q), padded(task.v)},
                               .is_causal = task.causal,
                               .has_lengths = task.key_lengths.has_value(),
                               .mask = task.mask ? std::optional(task.mask->dtype()) : std::nullopt,
                               .scales_first = (task.mask && task.mask->dtype() != bool_) ||
                                               !(task.scale > 1e-30 && task.scale < 1e30)};
  AttentionKernels kernels;
  bool all_fit = true;
  const auto add = [&](AttentionKernel::Pass pass, bool first, bool second) {
    AttentionKernel kernel = common;
    kernel.pass = pass;
    kernel.makes = {first, second};
    all_fit = all_fit && fit(kernel, task, hardware);
    if ((pass == kForward) == is_forward) kernels.push_back(kernel);
  };
  add(kForward, false, true);
  add(kQueries, true, false);
  const bool together = common.widths[0] + common.widths[1] + 2 * 64 <= kMostColumns;
  add(kKeys, true, together);
  if (!together) add(kKeys, false, true);
  return all_fit ? kernels : AttentionKernels{};
}

}  // namespace numweft::cuda
