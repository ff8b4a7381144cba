#include <algorithm>

#include "backends/cuda/backend.h"
#include "backends/cuda/gemm/compact_choice.h"
#include "backends/cuda/gemm/operands.h"
#include "backends/cuda/kernels/gemm_problem.cuh"
#include "backends/gpu/gemm/fma_gemm.h"
#include "core/dry_run.h"
#include "primitives/product_sums.h"
#include "primitives/weight_product.h"

namespace numweft::cuda {
namespace {

static_assert(std::size(GemmProblem{}.epilogue_operands) == kMaxEpilogueOperands);
static_assert(std::size(GemmProblem{}.epilogue_scalars) == kMaxEpilogueScalars);

constexpr int kResultBoxRows = 16;
constexpr int kSplitThreads = 256;
/// What the L2 cache of a Hopper card holds.
constexpr int64_t kCachedBytes = 50'000'000;

const char* last_chunk_of(const OperandLayout& layout) {
  const char* const end = memory_of(layout)[1];
  return end - reinterpret_cast<uintptr_t>(end) % 16;
}

}  // namespace

GemmProblem describe_problem(const MatmulTask& task, const gpu::GemmConfig& config,
                             const OperandLayout& a, const OperandLayout& b) {
  const int64_t all_rows = gpu::rows_of_tiles(task, int64_t{config.rows} * config.cluster_down());
  const int tile_columns =
      narrow(ceil_div(task.n, int64_t{config.columns} * config.cluster_across));
  const int64_t tile_rows = task.a.is<RowGroups>() ? all_rows : all_rows / task.batch_count();
  GemmProblem problem{
      .m = narrow(task.m),
      .n = narrow(task.n),
      .k = narrow(task.k),
      .inner_batch = task.batch[1],
      .tile_rows = tile_rows,
      .tile_columns = tile_columns,
      .last_band = (tile_rows - 1) % (kBandRows / (config.rows * config.cluster_down())) + 1,
      .tiles = narrow(all_rows * tile_columns),
      .split_length = narrow(config.split_depth > 0 ? config.split_depth : task.k),
      .split_step = narrow(config.split_depth),
      .a = describe(a.matrices),
      .b = describe(b.matrices),
      .c = describe(task.c),
      .last_chunks = {last_chunk_of(a), last_chunk_of(b)},
      .streams_result =
          task.batch_count() * task.m * task.n * itemsize(task.c.dtype) > kCachedBytes};
  std::ranges::transform(task.epilogue().operands, problem.epilogue_operands, describe);
  std::ranges::transform(task.epilogue().scalars, problem.epilogue_scalars,
                         [](const ElementBits& scalar) { return scalar.words[0]; });
  if (task.a.is<TwoOfFour>())
    problem.metadata =
        reinterpret_cast<const unsigned*>(address_of(*task.a.as<TwoOfFour>().metadata));
  if (task.a.is<BlockScaled>()) {
    problem.a_scales = describe(task.a.as<BlockScaled>().a_scales);
    problem.b_scales = describe(task.a.as<BlockScaled>().b_scales);
  }
  if (task.groups() != nullptr) {
    const RowGroups& groups = *task.groups();
    problem.groups = {reinterpret_cast<const char*>(address_of(*groups.ends)),
                      groups.ends->strides()[0], narrow(task.batch[1]), groups.follows_zero,
                      reinterpret_cast<long long*>(address_of(*groups.bad_offset))};
  }
  return problem;
}

namespace {

/// The two maps of `OperandMaps`, for blocks that each load `share` rows or columns of a K-major
/// operand, or `depth` lines of another.
std::array<RawTensorMap, 2> operand_maps(const MatmulTask& task, const InputForm& form,
                                         const OperandLayout& layout, int share, int depth,
                                         int line_bytes) {
  // TMA rounds to tf32, where the tensor cores would truncate.
  const int type = form.dtype == float32 ? RawTensorMap::kTf32
                                         : RawTensorMap::type_of_size(itemsize(form.dtype));
  const auto map = [&](int64_t lines) {
    return tensor_map(layout, narrow(lines), form.parts, type, line_bytes,
                      task.a.is<DepthGroups>());
  };
  const RawTensorMap whole =
      map(layout.is_k_major ? std::min<int64_t>(share, layout.count) : depth);
  const bool has_edge = layout.is_k_major && layout.count > share && layout.count % share != 0;
  return {whole, has_edge ? map(layout.count % share) : whole};
}

struct TensorMaps {
  std::array<RawTensorMap, 2> a;
  std::array<RawTensorMap, 2> b;
  RawTensorMap c;
};

TensorMaps tensor_maps(const MatmulTask& task, const TensorCoreKernel& kernel,
                       const OperandLayout& a, const OperandLayout& b) {
  const gpu::GemmConfig& config = kernel.config;
  const OperandLayout result =
      config.is_swapped ? OperandLayout(task.c.transposed(), task.batch, task.n, task.m, true)
                        : OperandLayout(task.c, task.batch, task.m, task.n, true);
  // A 2:4 operand stores half of its elements.
  return {operand_maps(task, kernel.input, a, config.rows / config.cluster_across,
                       config.depth / config.cluster_across,
                       task.a.is<TwoOfFour>() ? kSwizzleBytes / 2 : kSwizzleBytes),
          operand_maps(task, kernel.input, b, config.columns / config.cluster_down(),
                       config.depth / config.cluster_down(), kSwizzleBytes),
          kernel.store_bytes == 16 ? tensor_map(result, kResultBoxRows, 1,
                                                RawTensorMap::type_of_size(itemsize(task.c.dtype)))
                                   : RawTensorMap{}};
}

/// Fills in the problem's stream-K plan, and gives the workspace for its partial sums and ready
/// flags.
Tensor plan_stream_k(CudaBackend& backend, GemmProblem& problem, const gpu::GemmConfig& config) {
  const int tiles = problem.tiles % (backend.hardware().processors / config.cluster);
  const int64_t blocks = int64_t{tiles} * (config.stream_k.pieces + 1) * config.cluster;
  const int64_t sums_bytes = blocks * config.rows * config.columns * 4;
  Tensor workspace =
      allocate_tensor("matmul", {sums_bytes + blocks * kConsumerWarps * 8}, uint8, backend);
  char* const sums = reinterpret_cast<char*>(address_of(workspace));
  problem.stream_k = {
      .tiles = tiles,
      .pieces = config.stream_k.pieces,
      .owned_depth =
          (narrow(ceil_div(problem.k, config.depth)) - config.stream_k.all_steps()) * config.depth,
      .piece_depth = config.stream_k.steps * config.depth,
      .stagger = config.stream_k.stagger * config.depth,
      .partial_sums = sums,
      .ready_flags = reinterpret_cast<unsigned long long*>(sums + sums_bytes)};
  backend.context().use(DeviceStorage::of(*workspace.internal().storage).usage, true);
  return workspace;
}

}  // namespace

void CudaBackend::repack(const PreparedOperand& a, const PreparedOperand& b) {
  if (!a.awaits_repack && !b.awaits_repack) return;
  const auto prepare = [&](const PreparedOperand& operand) {
    if (!operand.awaits_repack) return Repacking{};
    context_.use(DeviceStorage::of(*operand.original.storage).usage, false);
    context_.use(DeviceStorage::of(*operand.layout.matrices.storage).usage, true);
    return operand.repacking();
  };
  std::array operands{prepare(a), prepare(b)};
  int a_blocks = narrow(ceil_div(operands[0].chunks, kRepackThreads));
  FunctionHandle function = fixed_kernel(kRepackSource, "matmul_repack");
  std::array<void*, 3> arguments{operands.data(), &operands[1], &a_blocks};
  static constexpr std::array kSizes{sizeof(Repacking), sizeof(Repacking), sizeof a_blocks};
  context_.launch(function,
                  {a_blocks + ceil_div(operands[1].chunks, kRepackThreads), kRepackThreads},
                  {arguments, kSizes});
}

Tensor CudaBackend::allocate_verdict(ExponentRanges& ranges, int blocks) {
  constexpr int kVerdictWords = sizeof(SplitVerdict) / sizeof(int);
  Tensor words = allocate_tensor("matmul", {kVerdictWords + blocks}, int32, *this);
  if (DryRun::is_active()) return words;
  ranges.verdict = reinterpret_cast<SplitVerdict*>(address_of(words));
  ranges.of_blocks = reinterpret_cast<unsigned*>(ranges.verdict + 1);
  context_.use(DeviceStorage::of(*words.internal().storage).usage, true);
  return words;
}

Tensor CudaBackend::split_into_parts(Repacking a, Repacking b, Split split,
                                     ExponentRanges& ranges) {
  // Rounding up adds at most one block, and all should fit the card at once.
  const int64_t most = kSplitBlocksPerProcessor * int64_t{hardware_.processors} - 1;
  const auto blocks_for = [&](int64_t chunks) {
    return narrow(std::min(ceil_div(chunks, kSplitThreads),
                           ceil_div(chunks * most, int64_t{a.chunks} + b.chunks)));
  };
  ranges.a_blocks = blocks_for(a.chunks);
  ranges.blocks = ranges.a_blocks + blocks_for(b.chunks);
  Tensor words = allocate_verdict(ranges, ranges.blocks);
  for (const SplitPass pass : passes_of(split)) {
    ranges.pass = pass;
    launch_split(a, b, ranges);
  }
  return words;
}

void CudaBackend::launch_split(Repacking a, Repacking b, ExponentRanges ranges) {
  FunctionHandle function = tensor_core_kernels_.get(
      MemoKey(kSplitSource), [&] { return build(kSplitSource, "matmul_split", 0); });
  std::array<void*, 3> arguments{&a, &b, &ranges};
  static constexpr std::array kSizes{sizeof a, sizeof b, sizeof ranges};
  context_.launch(function, {ranges.blocks, kSplitThreads}, {arguments, kSizes});
}

FunctionHandle CudaBackend::fixed_kernel(const char* source, const char* name) {
  return tensor_core_kernels_.get(MemoKey(source, name), [&] { return build(source, name, 0); });
}

FunctionHandle CudaBackend::product_kernel(const TensorCoreKernel& kernel, const MatmulTask& task,
                                           const std::string& name, int shared_bytes) {
  const auto load = [&] { return build(kernel.source(), name, shared_bytes); };
  const auto load_owned = [&] { return OwnedFunction(context_, load()); };
  MemoKey key = kernel.key();
  key.add(this);
  return task.epilogue().formula != nullptr
             ? task.epilogue().formula->derived.get(key, load_owned).get()
             : tensor_core_kernels_.get(key, load);
}

void CudaBackend::launch_tensor_cores(const MatmulTask& task, const gpu::GemmConfig& config) {
  if (config.streams_weights) {
    weight_product(*as_weight_product(task));
    return;
  }
  if (config.moduli > 0) return emulate_float64(task, config);
  if (config.is_swapped) return launch_product(*task.transposed(), config, nullptr);
  if (config.tail_rows == 0) return launch_product(task, config, nullptr);
  const int64_t rows = task.m - config.tail_rows;
  launch_product(part_of(task, {}, 0, 0, rows, task.n), config, nullptr);
  gpu::GemmConfig split = config;
  split.split_depth = config.tail_depth;
  run_split_k(*this, part_of(task, {}, rows, 0, config.tail_rows, task.n), split.split_depth,
              [&](const MatmulTask& part) { launch_product(part, split, nullptr); });
}

void CudaBackend::launch_product(const MatmulTask& task, const gpu::GemmConfig& config,
                                 const Tensor* needs_native) {
  const TensorCoreKernel kernel(task, config);
  FunctionHandle function = product_kernel(kernel, task, kernel.entry_name(), config.shared_bytes);
  const PreparedOperand a(*this, OperandLayout::of_a(task, kernel.input), kernel.input);
  const PreparedOperand b(*this, OperandLayout::of_b(task, kernel.input), kernel.input);
  GemmProblem problem = describe_problem(task, config, a.layout, b.layout);
  if (needs_native != nullptr)
    problem.needs_native = reinterpret_cast<const int*>(address_of(*needs_native));

  const Context::Scope scope(context_);
  repack(a, b);
  const bool has_parts = kernel.input.parts > 1;
  const auto use = [&](Storage* storage, bool writes) {
    context_.use(DeviceStorage::of(*storage).usage, writes);
  };
  for (const PreparedOperand* operand : {&a, &b}) {
    if (has_parts) use(operand->original.storage, false);
    use(operand->layout.matrices.storage, has_parts);
  }
  for (const Matrices& operand : task.epilogue().operands) use(operand.storage, false);
  use(task.c.storage, true);
  if (task.a.is<TwoOfFour>()) use(task.a.as<TwoOfFour>().metadata->internal().storage.get(), false);
  if (task.a.is<BlockScaled>()) {
    use(task.a.as<BlockScaled>().a_scales.storage, false);
    use(task.a.as<BlockScaled>().b_scales.storage, false);
  }
  if (task.groups() != nullptr) {
    use(task.groups()->ends->internal().storage.get(), false);
    use(task.groups()->bad_offset->internal().storage.get(), true);
  }
  problem.ranges.terms = problem.k;
  const Tensor needs_fma =
      has_parts ? split_into_parts(a.repacking(), b.repacking(), kernel.input.split, problem.ranges)
                : Tensor();

  const bool uses_stream_k = config.stream_k.pieces > 0;
  const Tensor partial_sums = uses_stream_k ? plan_stream_k(*this, problem, config) : Tensor();

  LaunchShape shape{problem.tiles, config.threads, config.shared_bytes, config.cluster};
  if (config.is_persistent) shape.blocks = std::min(problem.tiles, hardware_.processors);
  if (config.team_down > 0) shape.blocks = ceil_div(problem.tiles, teams_of(config));
  TensorMaps maps{};
  if (config.kernel == MatmulKernel::kWgmma) {
    const int clusters = hardware_.processors / config.cluster;
    shape.blocks =
        int64_t{uses_stream_k ? clusters : std::min(problem.tiles, clusters)} * config.cluster;
    maps = tensor_maps(task, kernel, a.layout, b.layout);
  }
  std::array<void*, 4> arguments{&problem, &maps.a, &maps.b, &maps.c};
  static constexpr std::array kSizes{sizeof problem, sizeof maps.a, sizeof maps.b, sizeof maps.c};
  context_.launch(function, shape, {arguments, kSizes});
  if (has_parts) gpu::launch_fma_kernel_if(needs_fma, *this, task, config.split_depth);
}

}  // namespace numweft::cuda
