#include <algorithm>

#include "backends/cuda/backend.h"
#include "backends/cuda/conv/halo_plan.h"
#include "backends/cuda/gemm/operands.h"
#include "core/dry_run.h"

namespace numweft::cuda {
namespace {

/// A dimension of size 1 still needs a stride that the driver accepts.
uint64_t stride_bytes(int64_t stride, int64_t size) { return size > 1 ? 2 * stride : 16; }

/// Drivers up to 13.1 set a bit that makes TMA fault on an im2col map of a small array.
void mend_small_map(RawTensorMap& map, int64_t bytes) {
  if (bytes < (128 << 10)) map.opaque[1] &= ~(uint64_t{1} << 21);
}

/// The im2col map of the source. The parts of float32 images count as more images.
RawTensorMap patch_map(const ConvPlan& plan, const ConvProblem& problem) {
  const ConvTask& task = plan.seen;
  const bool pads_groups = plan.source_packing && task.groups > 1;
  std::array<uint64_t, 5> sizes{
      static_cast<uint64_t>((task.groups - 1) * problem.source.group +
                            (pads_groups ? problem.source.group : task.source_channels()))};
  std::array<uint64_t, 4> strides{};
  std::array<unsigned, 5> steps{1, 1, 1, 1, 1};
  std::array<int, 3> near{};
  std::array<int, 3> far{};
  const int rank = kConvAxes - task.first_axis();
  for (int i = 0; i < rank; ++i) {
    const ConvSweep& axis = problem.axes[kConvAxes - 1 - i];
    sizes[i + 1] = axis.source_length;
    strides[i] = stride_bytes(axis.source_step, axis.source_length);
    steps[i + 1] = axis.stride;
    near[i] = axis.corner;
    far[i] = far_corner(axis);
  }
  sizes[rank + 1] = task.batch * plan.parts;
  strides[rank] = stride_bytes(problem.source.outer, task.batch * plan.parts);
  RawTensorMap map{};
  check(driver().encode_pixel_map(
            &map, RawTensorMap::kUint16, rank + 2, problem.source.data, sizes.data(),
            strides.data(), near.data(), far.data(), kSwizzleBytes / 2,
            task.computes == ConvRole::kFilters ? 64 : plan.tiling.rows, steps.data(), 0,
            RawTensorMap::kSwizzle128, RawTensorMap::kPromoteTo128, 0),
        "describing images to TMA");
  const Extent extent = extent_of(task.shape_of(task.source_role()), task.source().strides);
  mend_small_map(map, 2 * (extent.highest + 1));
  return map;
}

/// wgmma_conv.cuh gives the coordinates.
RawTensorMap dense_map(const ConvPlan& plan, const ConvProblem& problem) {
  const ConvTask& task = plan.seen;
  const bool is_cotangent = task.computes == ConvRole::kFilters;
  const std::array<int64_t, 4> sizes =
      is_cotangent
          ? std::array<int64_t, 4>{task.filter_count, problem.pixels, task.groups, plan.parts}
          : std::array{task.channels, task.filter_count, task.taps(), task.groups * plan.parts};
  const std::array<int64_t, 3> steps =
      is_cotangent
          ? std::array<int64_t, 3>{problem.dense_step, problem.dense.group,
                                   task.batch * problem.dense.outer}
          : std::array<int64_t, 3>{problem.dense.outer, problem.dense_step, problem.dense.group};
  std::array<uint64_t, 3> strides{};
  for (size_t i = 0; i < strides.size(); ++i) strides[i] = stride_bytes(steps[i], sizes[i + 1]);
  const int lines = task.computes == ConvRole::kOutputs ? problem.filter_lines : 64;
  const std::array<unsigned, 4> box{kSwizzleBytes / 2, static_cast<unsigned>(lines), 1, 1};
  const std::array<unsigned, 4> ones{1, 1, 1, 1};
  RawTensorMap map{};
  check(driver().encode_tensor_map(&map, RawTensorMap::kUint16, 4, problem.dense.data,
                                   reinterpret_cast<const uint64_t*>(sizes.data()), strides.data(),
                                   box.data(), ones.data(), 0, RawTensorMap::kSwizzle128,
                                   RawTensorMap::kPromoteTo128, 0),
        "describing filters to TMA");
  return map;
}

/// Gives `array` a buffer of `bytes`, which the tensor that is returned owns.
Tensor give_buffer(Backend& backend, Access& array, int64_t bytes) {
  Tensor buffer = allocate_tensor("conv", {bytes}, uint8, backend);
  array.storage = buffer.internal().storage.get();
  array.offset = 0;
  return buffer;
}

}  // namespace

Tensor CudaBackend::pack_conv_operands(const ConvPlan& plan, ExponentRanges& ranges) {
  constexpr int kThreads = 256;
  constexpr int kChunksOfARound = 2 * kThreads;
  if (!plan.source_packing && !plan.dense_packing) return {};
  const KernelConstants constants = plan.packing_constants();
  FunctionHandle function = tensor_core_kernels_.get(
      constants.key(), [&] { return build(constants.source(), "conv_pack", 0); });
  std::array operands{plan.source_packing.value_or(Packing{}),
                      plan.dense_packing.value_or(Packing{})};
  // Each block that splits float32 leaves a word for one warp to read, so those blocks are few.
  const int64_t most = (plan.parts > 1 ? 8 : 1024) * int64_t{hardware_.processors};
  const int64_t chunks_of_a_block =
      round_up(ceil_div(int64_t{operands[0].chunks} + operands[1].chunks, most), kChunksOfARound);
  ranges.a_blocks = narrow(ceil_div(operands[0].chunks, chunks_of_a_block));
  ranges.blocks = ranges.a_blocks + narrow(ceil_div(operands[1].chunks, chunks_of_a_block));
  ranges.terms = narrow(terms_of(plan.seen));
  Tensor words =
      plan.has_fallback() ? allocate_verdict(ranges, plan.parts > 1 ? ranges.blocks : 0) : Tensor();
  if (DryRun::is_active()) return words;
  std::array<void*, 3> arguments{operands.data(), &operands[1], &ranges};
  static constexpr std::array kSizes{sizeof(Packing), sizeof(Packing), sizeof ranges};
  for (const SplitPass pass : passes_of(plan.split)) {
    ranges.pass = pass;
    context_.launch(function, {ranges.blocks, kThreads}, {arguments, kSizes});
  }
  return words;
}

FunctionHandle CudaBackend::conv_kernel(const KernelConstants& constants, const ConvTask& task,
                                        const char* name, int shared_bytes) {
  const auto load = [&] { return build(conv_source(constants, task), name, shared_bytes); };
  const auto load_owned = [&] { return OwnedFunction(context_, load()); };
  MemoKey key = constants.key();
  key.add(this);
  return task.epilogue != nullptr ? task.epilogue->derived.get(key, load_owned).get()
                                  : tensor_core_kernels_.get(key, load);
}

bool CudaBackend::convolve_few_channels(const ConvTask& task) {
  std::optional<HaloPlan> plan = HaloPlan::of(task, hardware_);
  if (!plan) return false;
  FunctionHandle function =
      conv_kernel(plan->constants, task,
                  task.computes == ConvRole::kFilters ? "conv_halo_filters" : "conv_halo",
                  std::min(HaloPlan::kMostSharedBytes, hardware_.shared_bytes));
  const auto launch = [&](const ConvTask& seen) {
    if (DryRun::is_active()) return;
    const Context::Scope scope(context_);
    for (const Access* array : {&seen.images, &seen.filters, &seen.outputs})
      context_.use(DeviceStorage::of(*array->storage).usage, array == &seen.result());
    if (seen.bias) context_.use(DeviceStorage::of(*seen.bias->storage).usage, false);
    std::array<void*, 1> arguments{&plan->problem};
    static constexpr std::array kSizes{sizeof(HaloProblem)};
    context_.launch(function, {plan->blocks, HaloPlan::kThreads, plan->shared_bytes},
                    {arguments, kSizes});
  };
  if (task.computes != ConvRole::kFilters) {
    launch(task);
    return true;
  }
  const gpu::PartialSums partial(*this, task, plan->blocks);
  plan->problem.filters = describe_array(partial.sums);
  plan->problem.split_stride = partial.splits.stride;
  launch(task.summing_into(partial.sums));
  gpu::join_partial_sums(*this, task, partial.sums, partial.splits);
  return true;
}

bool CudaBackend::convolve_on_tensor_cores(const ConvTask& task) {
  std::optional<ConvPlan> planned = ConvPlan::of(task, hardware_);
  if (!planned) return false;
  ConvPlan& plan = *planned;
  ConvTask& seen = plan.seen;
  const Context::Scope scope(context_);
  const auto use = [&](const Access& array, bool writes) {
    if (!DryRun::is_active()) context_.use(DeviceStorage::of(*array.storage).usage, writes);
  };
  const auto prepare = [&](ConvRole role, std::optional<Packing>& packing) {
    Access& array = seen.array(role);
    use(array, false);
    if (!packing) return Tensor();
    Tensor buffer = give_buffer(
        *this, array, int64_t{packing->rows} * packing->chunks_of_row.value * 16 * plan.parts);
    packing->to = reinterpret_cast<char*>(array.address());
    use(array, true);
    return buffer;
  };
  const Tensor source = prepare(seen.source_role(), plan.source_packing);
  const Tensor dense = prepare(plan.dense_role(), plan.dense_packing);
  const gpu::Splits splits{plan.tiling.splits, plan.split_stride};
  const Tensor workspace = plan.workspace_strides ? give_buffer(*this, seen.array(seen.computes),
                                                                4 * splits.count * splits.stride)
                                                  : Tensor();
  use(seen.result(), true);
  if (seen.bias) use(*seen.bias, false);

  FunctionHandle function =
      conv_kernel(plan.constants(), seen, plan.entry_name(), plan.tiling.shared_bytes);
  ConvProblem problem = plan.problem();
  problem.rows_in_flight = Divisor(
      ceil_div(hardware_.processors, int64_t{problem.tile_columns.value} * problem.phases.value));
  int blocks = plan.uses_wgmma ? std::min(problem.tiles, hardware_.processors) : problem.tiles;
  if (plan.takes_moments) {
    const int rows = blocks / narrow(problem.tile_columns.value);
    blocks = rows * narrow(problem.tile_columns.value);
    const Tensor& shares = task.shares_of_moments->emplace(
        allocate_tensor("conv", {3, task.filter_count, rows}, float32, *this));
    problem.moments = reinterpret_cast<float*>(address_of(shares));
    use(Access::of(shares, shares.shape()), true);
  }
  const Tensor needs_fma = pack_conv_operands(plan, problem.ranges);
  if (!DryRun::is_active()) {
    std::array<RawTensorMap, 2> maps{};
    if (plan.uses_wgmma) maps = {patch_map(plan, problem), dense_map(plan, problem)};
    std::array<void*, 3> arguments{&problem, maps.data(), &maps[1]};
    static constexpr std::array kSizes{sizeof problem, sizeof(RawTensorMap), sizeof(RawTensorMap)};
    context_.launch(function, {blocks, plan.tiling.threads, plan.tiling.shared_bytes},
                    {arguments, kSizes});
  }

  Access sums = seen.result();
  if (plan.workspace_strides) sums.strides = *plan.workspace_strides;
  if (plan.has_fallback())
    gpu::convolve_in_tiles_if(needs_fma, *this,
                              plan.workspace_strides ? task.summing_into(sums) : task, splits);
  if (plan.workspace_strides) gpu::join_partial_sums(*this, task, sums, splits);
  return true;
}

}  // namespace numweft::cuda
