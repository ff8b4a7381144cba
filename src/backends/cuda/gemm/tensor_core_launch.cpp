#include <algorithm>

#include "backends/cuda/backend.h"
#include "backends/cuda/gemm/factors.h"
#include "backends/cuda/kernels/gemm_problem.cuh"
#include "backends/gpu/gemm/fma_gemm.h"

namespace numweft::cuda {
namespace {

static_assert(std::size(GemmProblem{}.epilogue_operands) == kMaxEpilogueOperands);
static_assert(std::size(GemmProblem{}.epilogue_scalars) == kMaxEpilogueScalars);

constexpr int kResultBoxRows = 16;

PatchAxis describe_axis(const Patches::Axis& axis) {
  return {narrow(axis.taps),    narrow(axis.dilation), narrow(axis.outputs), narrow(axis.stride),
          narrow(axis.padding), narrow(axis.size),     narrow(axis.step)};
}

/// Of a step.
int a_line_bytes(const MatmulTask& task) {
  return task.kept_places != nullptr ? kSwizzleBytes / 2 : kSwizzleBytes;
}

GemmProblem describe_problem(const MatmulTask& task, const gpu::GemmConfig& config, const Lines& a,
                             const Lines& b) {
  const int64_t all_rows = gpu::rows_of_tiles(task, int64_t{config.rows} * config.cluster);
  const int tile_columns = narrow(ceil_div(task.n, config.columns));
  GemmProblem problem{
      .m = narrow(task.m),
      .n = narrow(task.n),
      .k = narrow(task.k),
      .inner_batch = narrow(task.batch[1]),
      .tile_rows = narrow(task.groups != nullptr ? all_rows : all_rows / task.batch_count()),
      .tile_columns = tile_columns,
      .tiles = narrow(all_rows * tile_columns),
      .piece_length = narrow(config.split_depth > 0 ? config.split_depth : task.k),
      .piece_step = narrow(config.split_depth),
      .a_step_bytes =
          a_line_bytes(task) *
          (a.along_depth ? std::min(config.rows, narrow(round_up(task.m, 8))) : config.rows),
      .a = describe(a.matrices),
      .b = describe(b.matrices),
      .c = describe(task.c)};
  std::ranges::transform(task.epilogue_operands, problem.epilogue_operands, describe);
  std::ranges::transform(task.epilogue_scalars, problem.epilogue_scalars,
                         [](const ElementBits& scalar) { return scalar.words[0]; });
  if (task.kept_places != nullptr)
    problem.kept_places = reinterpret_cast<const unsigned*>(address_of(*task.kept_places));
  if (const RowGroups* groups = task.groups) {
    problem.groups = {reinterpret_cast<const char*>(address_of(groups->ends)),
                      groups->ends.strides()[0], narrow(task.batch[1]), groups->follows_zero,
                      reinterpret_cast<long long*>(address_of(groups->bad_index))};
  }
  if (task.patches == nullptr) return problem;
  problem.patches[0] = describe_axis(task.patches->down);
  problem.patches[1] = describe_axis(task.patches->across);
  if (b.is_gathered) return problem;
  problem.k = problem.piece_length = narrow(depth_by_taps(task));
  for (long long* stride : {&problem.b.outer_batch, &problem.b.inner_batch})
    *stride /= b.count * b.matrices.row_stride;
  return problem;
}

std::array<RawTensorMap, 3> tensor_maps(const MatmulTask& task, const TensorCoreKernel& kernel,
                                        const Lines& a, const Lines& b, int a_rows) {
  const gpu::GemmConfig& config = kernel.config;
  const DType dtype = kernel.input.dtype;
  // TMA rounds to tf32, where the tensor cores would truncate.
  const int type =
      dtype == float32 ? RawTensorMap::kTf32 : RawTensorMap::type_of_size(itemsize(dtype));
  const int parts = kernel.input.parts;
  std::array<RawTensorMap, 3> maps{
      tensor_map(a, a.along_depth ? a_rows : config.depth, parts, type, a_line_bytes(task)),
      task.patches != nullptr
          ? pixel_map(b, *task.patches, config.columns, parts)
          : tensor_map(b, (b.along_depth ? config.columns : config.depth) / config.cluster, parts,
                       type)};
  if (kernel.store_bytes == 16)
    maps[2] = tensor_map({task.c, task.batch, task.m, task.n, true}, kResultBoxRows, 1,
                         RawTensorMap::type_of_size(itemsize(task.c.dtype)));
  return maps;
}

/// Sets the problem's tail, and gives its memory.
Tensor share_tail(CudaBackend& backend, GemmProblem& problem, const gpu::GemmConfig& config) {
  const int tiles = problem.tiles % (backend.hardware().processors / config.cluster);
  const int64_t blocks = int64_t{tiles} * (config.tail.pieces + 1) * config.cluster;
  const int64_t sums_bytes = blocks * config.rows * config.columns * 4;
  Tensor workspace =
      allocate_tensor("matmul", {sums_bytes + blocks * kConsumerWarps * 8}, uint8, backend);
  char* const sums = reinterpret_cast<char*>(address_of(workspace));
  problem.tail = {
      .tiles = tiles,
      .pieces = config.tail.pieces,
      .owned_depth =
          (narrow(ceil_div(problem.k, config.depth)) - config.tail.all_steps()) * config.depth,
      .piece_depth = config.tail.steps * config.depth,
      .stagger = config.tail.stagger * config.depth,
      .sums = sums,
      .flags = reinterpret_cast<unsigned long long*>(sums + sums_bytes)};
  backend.context().use(DeviceStorage::of(*workspace.internal().storage).usage, true);
  return workspace;
}

}  // namespace

void CudaBackend::repack(const Factor& a, const Factor& b) {
  constexpr int kThreads = 256;
  constexpr int kChunksOfABlock = 4 * kThreads;
  if (!a.awaits_shift && !b.awaits_shift) return;
  const auto prepare = [&](const Factor& factor) {
    if (!factor.awaits_shift) return SplitFactor{};
    context_.use(DeviceStorage::of(*factor.original.storage).usage, false);
    context_.use(DeviceStorage::of(*factor.lines.matrices.storage).usage, true);
    return factor.to_split();
  };
  std::array factors{prepare(a), prepare(b)};
  int a_blocks = narrow(ceil_div(factors[0].chunks, kChunksOfABlock));
  FunctionHandle function = tensor_core_kernels_.get(
      MemoKey(kRepackSource), [&] { return build(kRepackSource, "matmul_repack", 0); });
  std::array<void*, 3> arguments{factors.data(), &factors[1], &a_blocks};
  static constexpr std::array kSizes{sizeof(SplitFactor), sizeof(SplitFactor), sizeof a_blocks};
  context_.launch(function, {a_blocks + ceil_div(factors[1].chunks, kChunksOfABlock), kThreads},
                  {arguments, kSizes});
}

Tensor CudaBackend::split_into_parts(SplitFactor a, SplitFactor b, ExponentRanges& ranges) {
  constexpr int kThreads = 256;
  const int64_t most = 8 * int64_t{hardware_.processors};
  const int64_t chunks_per_block = round_up(ceil_div(int64_t{a.chunks} + b.chunks, most), kThreads);
  ranges.a_blocks = narrow(ceil_div(a.chunks, chunks_per_block));
  ranges.blocks = ranges.a_blocks + narrow(ceil_div(b.chunks, chunks_per_block));
  Tensor words = allocate_tensor("matmul", {1 + ranges.blocks}, int32, *this);
  ranges.needs_fma = reinterpret_cast<int*>(address_of(words));
  ranges.of_blocks = reinterpret_cast<unsigned*>(ranges.needs_fma + 1);
  context_.use(DeviceStorage::of(*words.internal().storage).usage, true);

  FunctionHandle function = tensor_core_kernels_.get(
      MemoKey(kSplitSource), [&] { return build(kSplitSource, "matmul_split", 0); });
  std::array<void*, 3> arguments{&a, &b, &ranges};
  static constexpr std::array kSizes{sizeof a, sizeof b, sizeof ranges};
  context_.launch(function, {ranges.blocks, kThreads}, {arguments, kSizes});
  return words;
}

void CudaBackend::launch_tensor_cores(const MatmulTask& task, const gpu::GemmConfig& config) {
  const TensorCoreKernel kernel(task, config);
  const auto load = [&] {
    return build(kernel.source(), kernel.entry_name(), config.shared_bytes);
  };
  const auto load_owned = [&] { return OwnedFunction(context_, load()); };
  MemoKey key = kernel.key();
  key.add(this);
  FunctionHandle function = task.epilogue != nullptr
                                ? task.epilogue->derived.get(key, load_owned).get()
                                : tensor_core_kernels_.get(key, load);
  const Factor a(*this, Lines::of_a(task, kernel.input), kernel.input);
  const Factor b(*this, Lines::of_b(task, kernel.input), kernel.input);
  GemmProblem problem = describe_problem(task, config, a.lines, b.lines);

  const Context::Scope scope(context_);
  repack(a, b);
  const bool has_parts = kernel.input.parts > 1;
  const auto use = [&](Storage* storage, bool writes) {
    context_.use(DeviceStorage::of(*storage).usage, writes);
  };
  for (const Factor* factor : {&a, &b}) {
    if (has_parts) use(factor->original.storage, false);
    use(factor->lines.matrices.storage, has_parts);
  }
  for (const Matrices& operand : task.epilogue_operands) use(operand.storage, false);
  use(task.c.storage, true);
  if (task.kept_places != nullptr) use(task.kept_places->internal().storage.get(), false);
  if (task.groups != nullptr) {
    use(task.groups->ends.internal().storage.get(), false);
    use(task.groups->bad_index.internal().storage.get(), true);
  }
  const Tensor needs_fma =
      has_parts ? split_into_parts(a.to_split(), b.to_split(), problem.ranges) : Tensor();

  const bool shares_tail = config.tail.pieces > 0;
  const Tensor partial_sums = shares_tail ? share_tail(*this, problem, config) : Tensor();

  LaunchShape shape{problem.tiles, config.threads, config.shared_bytes, config.cluster};
  std::array<RawTensorMap, 3> maps{};
  if (config.kernel == MatmulKernel::kWgmma) {
    const int clusters = hardware_.processors / config.cluster;
    shape.blocks =
        int64_t{shares_tail ? clusters : std::min(problem.tiles, clusters)} * config.cluster;
    maps = tensor_maps(task, kernel, a.lines, b.lines, problem.a_step_bytes / a_line_bytes(task));
  }
  std::array<void*, 4> arguments{&problem, maps.data(), &maps[1], &maps[2]};
  static constexpr std::array kSizes{sizeof problem, sizeof(RawTensorMap), sizeof(RawTensorMap),
                                     sizeof(RawTensorMap)};
  context_.launch(function, shape, {arguments, kSizes});
  if (has_parts) gpu::launch_fma_kernel_if(needs_fma, *this, task, config.split_depth);
}

}  // namespace numweft::cuda
