// Brings a convolution's arrays into the forms that the tensor-core kernels read.

#include "backends/cuda/conv/conv_plan.h"

#include <algorithm>

#include "backends/cuda/gemm/operands.h"

#include "backends/cuda/gemm/tensor_cores.h"

namespace numweft::cuda {
namespace {

/// The elements of 16 bits in a chunk of 16 bytes.
constexpr int64_t kChunk = 8;
constexpr int64_t kLimit = int64_t{1} << 30;

const Dims kAxisDims{kFirstAxisDim, kFirstAxisDim + 1, kFirstAxisDim + 2};

PackedAxis packed_axis(const ConvAxis& axis, int64_t step) {
  return {Divisor(axis.outputs),
          Divisor(axis.taps),
          narrow(axis.size),
          narrow(axis.stride),
          narrow(axis.dilation),
          narrow(axis.padding),
          step};
}

/// Packs the patches that `axes` describe, in lines that are a multiple of `unit` long, and gives
/// `array` the strides of the copy. The groups of filters come one after another, as images do.
std::optional<Packing> pack(Access& array, Dims shape, bool is_filters, const ConvAxes& axes,
                            int64_t unit) {
  Packing packing{.from = {reinterpret_cast<char*>(array.address()), array.strides[kOuterDim],
                           array.strides[kGroupDim], array.strides[kChannelDim]},
                  .channels = Divisor(shape[kChannelDim]),
                  .block_rows = Divisor(1),
                  .blocks = Divisor(1),
                  .has_vectors = has_aligned_chunks(array, shape)};
  const int64_t filters = shape[kOuterDim];
  if (is_filters) {
    const std::optional<int64_t> step = even_step(shape, array.strides, {kGroupDim, kOuterDim});
    if (!step) return std::nullopt;
    packing.from.outer = *step;
    shape[kOuterDim] *= std::exchange(shape[kGroupDim], 1);
  }
  int64_t rows = shape[kOuterDim];
  for (int d = 0; d < kConvAxes; ++d) {
    packing.axes[d] = packed_axis(axes[d], array.strides[kFirstAxisDim + d]);
    shape[kChannelDim] *= axes[d].taps;
    rows *= shape[kFirstAxisDim + d] = axes[d].outputs;
  }
  packing.line_length = narrow(shape[kChannelDim]);
  shape[kChannelDim] = round_up(shape[kChannelDim], unit);
  const int64_t chunks_of_row = shape[kGroupDim] * shape[kChannelDim] / kChunk;
  if (round_up(rows, 16) * chunks_of_row > kLimit) return std::nullopt;
  packing.chunks_of_line = Divisor(shape[kChannelDim] / kChunk);
  packing.chunks_of_row = Divisor(chunks_of_row);
  packing.rows = narrow(rows);
  packing.chunks = narrow(round_up(rows, 16) * chunks_of_row);
  array.strides = channels_last_strides(shape);
  if (is_filters) array.strides[kGroupDim] = filters * array.strides[kOuterDim];
  return packing;
}

/// Packs one of the plan's arrays with no unfolding.
std::optional<Packing> pack_plainly(ConvTask& task, ConvRole role, int64_t unit) {
  const Dims shape = task.shape_of(role);
  ConvAxes axes;
  for (int d = 0; d < kConvAxes; ++d) axes[d].size = axes[d].outputs = shape[kFirstAxisDim + d];
  return pack(task.array(role), shape, role == ConvRole::kFilters, axes, unit);
}

/// With few channels, most of each step would be zeros, so taps become channels and the task
/// becomes pointwise. The taps of the last axis need no copies of their own: an output's patch is
/// then a window of a padded line, and the windows overlap.
bool unfold(ConvPlan& plan) {
  ConvTask& task = plan.seen;
  const ConvAxis last = task.axes[2];
  const int64_t column = task.channels * task.axes[0].taps * task.axes[1].taps;
  const int64_t whole = round_up(column * last.taps, kChunk);
  const int64_t window = round_up(column, kChunk) * last.taps;
  // The copy is written and read once, and the windows come from the cache.
  const bool has_windows =
      last.dilation == 1 && 4 * window / last.taps * last.stride + window < 5 * whole;
  ConvAxes of_images = task.axes;
  ConvAxes of_filters;
  for (int d = 0; d < kConvAxes; ++d) of_filters[d] = {task.axes[d].taps, task.axes[d].taps};
  if (has_windows) {
    of_images[2] = {last.size, 1, (last.outputs - 1) * last.stride + last.taps, 1, 1, last.padding};
    of_filters[2] = {last.taps, 1, last.taps};
  }
  plan.source_packing =
      pack(task.images, task.shape_of(ConvRole::kImages), false, of_images, kChunk);
  if (has_windows) task.images.strides.back() *= last.stride;
  const int64_t depth = has_windows ? window : whole;
  if (task.computes == ConvRole::kFilters) {
    plan.workspace_strides = {depth,
                              0,
                              1,
                              task.axes[1].taps * task.channels,
                              task.channels,
                              has_windows ? window / last.taps : column};
  } else {
    plan.dense_packing =
        pack(task.filters, task.shape_of(ConvRole::kFilters), true, of_filters, kChunk);
    if (!plan.dense_packing) return false;
  }
  task.channels = depth;
  for (ConvAxis& axis : task.axes) axis = {axis.outputs, 1, axis.outputs};
  plan.unfolds = true;
  return plan.source_packing.has_value();
}

/// Neighbouring small groups make one dense group, which fills a step. Its filters are
/// block-diagonal, and their gradient is the diagonal of a dense one in the workspace.
void merge_groups(ConvPlan& plan) {
  ConvTask& task = plan.seen;
  int64_t count = 64 / std::max(task.channels, task.filter_count);
  while (count > 1 && task.groups % count != 0) --count;
  for (const ConvRole role : {ConvRole::kImages, ConvRole::kOutputs}) {
    if (!even_step(task.shape_of(role), task.array(role).strides, {kGroupDim, kChannelDim})) return;
  }
  if (count < 2 || std::min(task.channels, task.filter_count) == 1) return;
  const ConvTask given = task;
  if (task.computes != ConvRole::kFilters) {
    if (plan.parts > 1) return;
    // The line is padded to the length of the dense group's.
    plan.dense_packing =
        pack_plainly(task, ConvRole::kFilters, round_up(count * task.channels, kChunk));
    if (!plan.dense_packing) return;
    plan.dense_packing->block_rows = Divisor(task.filter_count);
    plan.dense_packing->blocks = Divisor(count);
    plan.dense_packing->has_vectors = false;
    plan.has_diagonal_filters = true;
  }
  task.groups /= count;
  task.channels *= count;
  task.filter_count *= count;
  for (Access* array : {&task.images, &task.filters, &task.outputs})
    array->strides[kGroupDim] *= count;
  if (task.bias) task.bias->strides[kGroupDim] *= count;
  if (plan.has_diagonal_filters) return;
  Dims shape = task.shape_of(ConvRole::kFilters);
  shape[kGroupDim] = 1;
  Dims strides = channels_last_strides(shape);
  // With a gap after each dense group, the diagonal's blocks are all the same distance apart.
  strides[kGroupDim] = given.filter_count * strides[kOuterDim] + given.channels;
  plan.workspace_strides = strides;
  strides[kGroupDim] *= count;
  task.filters.strides = strides;
  plan.split_stride = task.groups * strides[kGroupDim];
}

/// An im2col tensor map has few bits for its corners and its offsets, the fewer the more axes.
bool fits_tensor_map(const ConvPlan& plan) {
  const int rank = kConvAxes - plan.seen.first_axis();
  const int limit = rank == 1 ? 1 << 15 : rank == 2 ? 1 << 7 : 1 << 4;
  const ConvProblem problem = plan.problem();
  return std::ranges::all_of(problem.axes, [&](const ConvSweep& axis) {
    const auto overflows = [&](const ConvPhase& phase) {
      return phase.start + int64_t{phase.taps - 1} * axis.dilation >= 2 * int64_t{limit};
    };
    return axis.stride <= 8 && std::abs(axis.corner) < limit &&
           std::abs(far_corner(axis)) < limit && std::ranges::none_of(axis.phase, overflows);
  });
}

bool pack_operands(ConvPlan& plan) {
  ConvTask& task = plan.seen;
  const bool sums_pixels = task.computes == ConvRole::kFilters;
  const auto is_in_place = [&](ConvRole role) {
    return plan.parts == 1 && has_aligned_chunks(task.array(role), task.shape_of(role));
  };
  // TMA loads whole steps, which must not bring another group's infinities to this one's zeros.
  const int64_t unit =
      plan.uses_wgmma && task.groups > 1 && !sums_pixels && !plan.has_diagonal_filters ? 64
                                                                                       : kChunk;
  if (!plan.unfolds && !(is_in_place(task.source_role()) && task.source_channels() % unit == 0)) {
    plan.source_packing = pack_plainly(task, task.source_role(), unit);
    if (!plan.source_packing) return false;
  }
  const ConvRole dense = plan.dense_role();
  const Dims even = sums_pixels ? joined({kOuterDim}, kAxisDims) : kAxisDims;
  if (plan.dense_packing ||
      (is_in_place(dense) && even_step(task.shape_of(dense), task.array(dense).strides, even)))
    return true;
  plan.dense_packing = pack_plainly(task, dense, kChunk);
  return plan.dense_packing.has_value();
}

std::optional<ConvPlan> plan_for(const ConvTask& task, const gpu::Hardware& hardware,
                                 bool uses_wgmma) {
  const double multiply_adds =
      static_cast<double>(task.output_pixels()) *
      static_cast<double>(element_count(task.shape_of(ConvRole::kFilters)));
  ConvPlan plan{task, uses_wgmma,
                task.dtype() == float32 ? split_for(task.precision, terms_of(task), multiply_adds)
                                        : Split::kNone};
  const bool sums_pixels = task.computes == ConvRole::kFilters;
  constexpr int64_t kFewChannels = 16;
  if (task.groups == 1 && task.channels < kFewChannels && task.taps() > 1 &&
      !task.is_transposed() && gpu::index_type_of(task) == int32 && !unfold(plan))
    return std::nullopt;
  if (task.groups > 1) merge_groups(plan);
  if (!pack_operands(plan)) return std::nullopt;
  ConvTask& seen = plan.seen;
  const ImplicitProduct product(seen);
  if (product.pixels > kLimit || product.all_steps > kLimit / 64 ||
      product.tiles(seen, {64, 64, false}) > kLimit || (uses_wgmma && !fits_tensor_map(plan)))
    return std::nullopt;
  plan.tiling = choose_tiling(seen, hardware, uses_wgmma, plan.split);

  // Filters whose taps are adjacent would be stored one element to a sector.
  const bool scatters = sums_pixels && task.filters.strides[kChannelDim] != 1;
  if (plan.tiling.splits == 1 && !plan.workspace_strides && !scatters) {
    constexpr int64_t kMostTileColumns = 16;
    plan.takes_moments = task.shares_of_moments != nullptr && uses_wgmma && !plan.has_fallback() &&
                         task.groups == 1 && is_half(task.outputs.dtype) &&
                         StoreRun(seen).has_columns &&
                         product.columns <= kMostTileColumns * plan.tiling.columns;
    return plan;
  }
  Access sums = seen.result();
  sums.dtype = float32;
  if (plan.split_stride == 0) {
    sums.strides = channels_last_strides(seen.result_shape());
    plan.split_stride = element_count(seen.result_shape());
  }
  if (!plan.workspace_strides) plan.workspace_strides = channels_last_strides(task.result_shape());
  seen = seen.summing_into(sums);
  return plan;
}

}  // namespace

bool has_aligned_chunks(const Access& array, const Dims& shape) {
  if (array.strides[kChannelDim] != 1 || shape[kChannelDim] % kChunk != 0 ||
      reinterpret_cast<uintptr_t>(array.address()) % 16 != 0)
    return false;
  for (int d = 0; d < kConvRank; ++d) {
    if (d != kChannelDim && shape[d] > 1 &&
        (array.strides[d] <= 0 || array.strides[d] % kChunk != 0))
      return false;
  }
  return true;
}

std::optional<ConvPlan> ConvPlan::of(const ConvTask& task, const gpu::Hardware& hardware) {
  const bool is_hopper = hardware.capability == 90;
  for (int d = 0; d < kConvAxes; ++d) {
    const ConvAxis& axis = task.axes[d];
    if (task.sweep(d).phases > kMostPhases ||
        axis.size + axis.outputs * axis.stride + axis.taps * axis.dilation + axis.padding > kLimit)
      return std::nullopt;
  }
  if (task.dtype() == float32) {
    // Over a few terms, fused multiply-adds round less than tensor cores do. And with few filters
    // they are done before the operands would be cut into parts.
    const int64_t weights = task.channels * task.filter_count * task.taps();
    const bool pays = terms_of(task) >= 64 && weights >= 48 * (task.channels + task.filter_count);
    return is_hopper && pays && task.precision != Precision::kFma ? plan_for(task, hardware, true)
                                                                  : std::nullopt;
  }
  if (!is_half(task.dtype()) || (task.dtype() == bfloat16 && hardware.capability < 80))
    return std::nullopt;
  std::optional<ConvPlan> plan = is_hopper ? plan_for(task, hardware, true) : std::nullopt;
  return plan ? plan : plan_for(task, hardware, false);
}

}  // namespace numweft::cuda
