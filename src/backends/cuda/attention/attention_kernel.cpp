#include "backends/cuda/attention/attention_kernel.h"

#include <algorithm>

#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/kernels/attention_problem.cuh"
#include "backends/cuda/printer.h"
#include "base/errors.h"
#include "ir/formula.h"
#include "primitives/attention/group_parts.h"

namespace numweft::cuda {

namespace {

using enum AttentionKernel::Pass;

constexpr int kWidest = 256;
constexpr int kMostStages = 6;
constexpr int64_t kShortSequence = 512;

/// About how many registers a thread needs for its sums, scores and weights.
int registers_of(const AttentionKernel& kernel) {
  const int sums =
      ((kernel.makes[0] ? kernel.widths[0] : 0) + (kernel.makes[1] ? kernel.widths[1] : 0)) / 2;
  const int scores = kernel.step / 2 * (kernel.makes[0] || kernel.split == Split::kScaled ? 2 : 1);
  // The last weights take the place of the scores that they are made from.
  const bool has_weights = kernel.pass == kForward || (kernel.makes[0] && kernel.makes[1]);
  const int weights =
      (has_weights || kernel.parts() > 1 ? kernel.step / 4 : 0) * stored_parts(kernel.split);
  return sums * (kernel.parts() > 1 ? 2 : 1) + scores + weights;
}

/// Whether a thread has those registers, and the block room for two stages.
bool fits(const AttentionKernel& kernel, const gpu::Hardware& hardware) {
  static constexpr std::array kBudgets{208, 208, 128, 80};
  // Masks, caps and hashes need registers of their own.
  const ScoreForm& scores = kernel.scores;
  const bool is_plain = !scores.mask && !scores.has_softcap && !scores.has_dropout;
  const int longest_step = !scores.mask && kernel.pass == kForward ? 128 : 64;
  return (is_plain || (kernel.step <= longest_step && kernel.warpgroups <= 2)) &&
         registers_of(kernel) <= kBudgets[kernel.warpgroups - 1] &&
         kernel.shared_bytes() <= hardware.shared_bytes;
}

/// The time of a pass, in units of one streamed row past one warpgroup that has the tensor cores to
/// itself. The constants were measured on an H100.
double estimated_time(const AttentionKernel& kernel, const AttentionTask& task, int processors) {
  constexpr double kRowsLostInAStep = 24;
  constexpr double kTileOverhead = 450;
  // More warpgroups hide one another's softmax, which matters most for narrow heads.
  static constexpr std::array kOfNarrow{1.4, 2.0, 2.63, 3.3};
  static constexpr std::array kOfWide{1.3, 2.0, 2.8, 3.6};
  const double step_time =
      (kernel.step + kRowsLostInAStep) *
      (kernel.widths[0] + kernel.widths[1] <= 128 ? kOfNarrow : kOfWide)[kernel.warpgroups - 1];

  const bool by_keys = kernel.pass == kKeys;
  const Dims& resident = (by_keys ? task.k : task.q).shape();
  int64_t longest = by_keys ? task.queries() : task.keys();
  int64_t shortest = longest;
  if (task.causal)
    shortest = std::min(longest, std::max<int64_t>(longest - resident[2], 0) + kernel.rows());
  if (task.window > 0) shortest = longest = std::min(longest, task.window + kernel.rows());
  const auto tile_time = [&](int64_t streamed) {
    // Long sequences are not rounded to whole steps, so that their lengths share one kernel.
    const double steps = longest > kShortSequence
                             ? static_cast<double>(streamed) / kernel.step + 0.5
                             : static_cast<double>(ceil_div(streamed, kernel.step));
    return steps * step_time *
               static_cast<double>(by_keys ? task.gqa_group_size() / kernel.group_parts : 1) +
           kTileOverhead;
  };
  const int64_t tiles =
      resident[0] * resident[1] * kernel.group_parts * ceil_div(resident[2], kernel.rows());
  if (shortest == longest)
    return static_cast<double>(ceil_div(tiles, processors)) * tile_time(longest);
  return std::max(tile_time(longest), (tile_time(shortest) + tile_time(longest)) / 2 *
                                          static_cast<double>(tiles) / processors);
}

/// Sets the fastest sizes that fit the registers and the shared memory. Gives whether any do.
bool fit_wgmma(AttentionKernel& kernel, const AttentionTask& task, const gpu::Hardware& hardware) {
  std::optional<AttentionKernel> best;
  double least = 0;
  for (kernel.warpgroups = 1; kernel.warpgroups <= 4; ++kernel.warpgroups) {
    for (const int step : {128, 112, 96, 80, 64, 32}) {
      kernel.step = step;
      if (!fits(kernel, hardware)) continue;
      const double time = estimated_time(kernel, task, hardware.processors);
      if (best && time >= least) continue;
      best = kernel;
      least = time;
    }
  }
  if (!best) return false;
  kernel = *best;
  kernel.takes_turns =
      kernel.pass == kForward && kernel.warpgroups > 1 && task.keys() > kShortSequence;
  // Shared memory that is left goes to a second resident buffer, the results, and more stages. The
  // backward pass holds each stage until its last product, so it wants a third stage first.
  const auto try_one_more = [&](int& count) {
    ++count;
    if (kernel.shared_bytes() > hardware.shared_bytes) --count;
  };
  if (kernel.pass != kForward) try_one_more(kernel.stages);
  try_one_more(kernel.resident_buffers);
  kernel.stores_lines =
      kernel.parts() == 1 && kernel.shared_bytes() + 128 * kernel.rows() <= hardware.shared_bytes;
  for (int stages = kernel.stages; stages < kMostStages; ++stages) try_one_more(kernel.stages);
  return true;
}

bool fit_wmma(AttentionKernel& kernel, const AttentionTask& task, const gpu::Hardware& hardware) {
  const int64_t rows = kernel.pass == kKeys ? task.keys() : task.queries();
  struct Sizes {
    int warpgroups;
    int step;
    int stages;
  };
  static constexpr std::array<Sizes, 7> kSizes{
      {{2, 64, 2}, {1, 64, 2}, {2, 32, 2}, {1, 32, 2}, {2, 64, 1}, {1, 64, 1}, {1, 32, 1}}};
  return std::ranges::any_of(kSizes, [&](const Sizes& sizes) {
    kernel.warpgroups = sizes.warpgroups;
    kernel.step = sizes.step;
    // Before sm_80, copies do not run beside products.
    kernel.stages = hardware.capability < 80 ? 1 : sizes.stages;
    return (rows > 64 || sizes.warpgroups == 1) && kernel.shared_bytes() <= hardware.shared_bytes;
  });
}

/// The next width that has an instruction.
int padded_width(const Tensor& x) {
  const int64_t width = x.shape()[3];
  return static_cast<int>(round_up(width, width <= 64 ? 32 : width <= 128 ? 16 : 64));
}

/// Cutting float32 into parts is a pass over the arrays, which few queries or keys do not repay.
bool is_worth_splitting(const AttentionTask& task) {
  constexpr int64_t kMostElements = int64_t{1} << 32;
  return std::min(task.queries(), task.keys()) >= 32 &&
         std::max(task.q.size(), task.k.size()) / task.q.shape()[3] * kWidest < kMostElements;
}

/// Scaled parts take four more launches, where a product takes one.
bool is_worth_scaling(const AttentionTask& task) {
  const double multiply_adds =
      2 * static_cast<double>(task.q.size()) * static_cast<double>(task.keys());
  return split_for(task.precision, task.keys(), multiply_adds / 4) == Split::kScaled;
}

/// Enough parts that the keys' tiles fill the chip, and more where they differ in length. Adding
/// the parts takes two launches, which short tiles do not repay.
int choose_group_parts(const AttentionTask& task, int processors) {
  constexpr int64_t kShortestTile = 3072;
  if (task.gqa_group_size() * task.queries() < kShortestTile) return 1;
  const int64_t tiles = task.batch() * task.k.shape()[1] * ceil_div(task.keys(), 128);
  const int wanted = processors * (task.causal && task.window == 0 ? 15 : 9) / 10;
  return static_cast<int>(attention::group_parts(task.gqa_group_size(), ceil_div(wanted, tiles)));
}

/// A kernel for a pass, with the smallest sizes.
AttentionKernel smallest_kernel(const AttentionTask& task, const gpu::Hardware& hardware,
                                AttentionKernel::Pass pass, std::array<bool, 2> makes) {
  const bool is_wgmma = hardware.capability == 90;
  return {.pass = pass,
          .makes = makes,
          .is_wgmma = is_wgmma,
          .scores = ScoreForm(task),
          .split = task.q.dtype() == float32 ? Split::kExact : Split::kNone,
          .widths = {padded_width(task.q), padded_width(task.v)},
          .step = 32,
          .stages = is_wgmma ? 2 : 1};
}

}  // namespace

ScoreForm::ScoreForm(const AttentionTask& task)
    : dtype(task.q.dtype()),
      mask(task.mask ? std::optional(task.mask->dtype()) : std::nullopt),
      has_softcap(task.softcap > 0),
      has_dropout(task.seeds.has_value()),
      scales_first(dtype == float32 || mask_adds() || has_softcap ||
                   !(task.scale > 1e-30 && task.scale < 1e30)) {}

std::string ScoreForm::mask_source() const {
  return print_epilogue("mask_element", ir::cast_formula(mask_element(), float32), float32);
}

bool fits_tensor_cores(const AttentionTask& task) {
  return std::max(task.q.shape()[3], task.v.shape()[3]) <= kWidest &&
         std::max(task.queries() * task.gqa_group_size(), task.keys()) <= kUnlimitedKeys / 2;
}

int AttentionKernel::shared_bytes() const {
  const auto row_bytes = [&](int which) {
    return 2 * parts() * static_cast<int>(round_up(widths[which], 64));
  };
  const int pair = row_bytes(0) + row_bytes(1);
  // Room to align the ring, the barriers, and the results on their way out.
  const int fixed = (is_wgmma ? 1024 + 128 : 0) + (stores_lines ? 128 * rows() : 0);
  return resident_buffers * rows() * (pass == kForward ? row_bytes(0) : pair) +
         stages * step * (pair + (pass == kKeys ? 12 : 0)) + fixed;
}

KernelConstants AttentionKernel::constants() const {
  return {is_wgmma ? "wgmma_attention.cuh" : "wmma_attention.cuh",
          {{"kWarpgroups", warpgroups},
           {"kStep", step},
           {"kStages", stages},
           {"kResidentBuffers", resident_buffers},
           {"kTakesTurns", takes_turns},
           {"kWidth", widths[0]},
           {"kValueWidth", widths[1]},
           {"kIsForward", pass == kForward},
           {"kKeysAreResident", pass == kKeys},
           {"kMakesFirst", makes[0]},
           {"kMakesSecond", makes[1]},
           {"kStoresRuns", stores_runs},
           {"kStoresLines", stores_lines},
           {"kIsFloat32", scores.dtype == float32},
           {"NUMWEFT_SPLIT", split_name(split)},
           {"kIsBfloat16", scores.dtype == bfloat16 || split == Split::kExact},
           {"kHasMask", scores.mask.has_value()},
           {"kMaskAdds", scores.mask_adds()},
           {"MaskElement", scores.mask_element()},
           {"kHasSoftcap", scores.has_softcap},
           {"kHasDropout", scores.has_dropout},
           {"kScalesFirst", scores.scales_first}}};
}

bool has_16_bit_kernels(const AttentionTask& task, const gpu::Hardware& hardware) {
  const DType dtype = task.q.dtype();
  // No pass needs more shared memory than the keys' gradient.
  return (dtype == float16 || (dtype == bfloat16 && hardware.capability >= 80)) &&
         fits_tensor_cores(task) &&
         smallest_kernel(task, hardware, kKeys, {true, false}).shared_bytes() <=
             hardware.shared_bytes;
}

AttentionKernels attention_kernels(const AttentionTask& task, bool is_forward,
                                   const gpu::Hardware& hardware) {
  const bool splits = task.q.dtype() == float32 && task.k.dtype() == float32 &&
                      task.precision != Precision::kFma && hardware.capability == 90 &&
                      fits_tensor_cores(task) && is_worth_splitting(task);
  if (!splits && !has_16_bit_kernels(task, hardware)) return {};
  AttentionKernels kernels;
  const auto add = [&](AttentionKernel::Pass pass, bool first, bool second) {
    AttentionKernel kernel = smallest_kernel(task, hardware, pass, {first, second});
    if (pass == kKeys) kernel.group_parts = choose_group_parts(task, hardware.processors);
    if (!(kernel.is_wgmma ? fit_wgmma : fit_wmma)(kernel, task, hardware)) return false;
    kernels.push_back(kernel);
    return true;
  };
  if (splits && is_forward && is_worth_scaling(task)) {
    AttentionKernel kernel = smallest_kernel(task, hardware, kForward, {false, true});
    kernel.split = Split::kScaled;
    if (fit_wgmma(kernel, task, hardware)) kernels.push_back(kernel);
  }
  const bool sums_fit_together =
      padded_width(task.q) + padded_width(task.v) <= (splits ? 128 : 256);
  const bool all_fit =
      is_forward ? add(kForward, false, true)
                 : add(kQueries, true, false) &&
                       (sums_fit_together ? add(kKeys, true, true)
                                          : add(kKeys, true, false) && add(kKeys, false, true));
  return all_fit ? kernels : AttentionKernels{};
}

}  // namespace numweft::cuda
