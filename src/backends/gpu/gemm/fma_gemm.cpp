#include "backends/gpu/gemm/fma_gemm.h"

#include <algorithm>

#include "backends/gpu/gemm/fma_skeleton.h"

namespace numweft::gpu {
namespace {

constexpr GemmConfig kSimple{MatmulKernel::kSimple, 1, 1, 1};
constexpr GemmConfig kTiled{MatmulKernel::kTiled, kQuad, kQuad, 1};

/// The multiply-adds of such sums that a processor does in a cycle.
double arithmetic_rate(DType accumulator, const Hardware& hardware) {
  const int rate = real_dtype(accumulator) == float64       ? hardware.float64_rate
                   : itemsize(real_dtype(accumulator)) == 8 ? hardware.float32_rate / 2
                                                            : hardware.float32_rate;
  return rate / (is_complex(accumulator) ? 4.0 : 1.0);
}

/// Without shared memory, the loads are what takes the time.
void offer_register_kernel(GemmChooser& chooser, const GemmConfig& config) {
  if (!chooser.wants(config.kernel) || chooser.task().groups() != nullptr) return;
  constexpr double kLoadsPerCycle = 12;
  constexpr double kStepLatency = 60;
  const MatmulTask& task = chooser.task();
  const Hardware& hardware = chooser.hardware();
  const int64_t threads =
      task.batch_count() * ceil_div(task.m, config.rows) * ceil_div(task.n, config.columns);
  const int64_t turns = ceil_div(ceil_div(threads, ir::kGroupSize), hardware.processors);
  const int words = std::max(itemsize(task.a.dtype()) / 4, 1);
  const auto loads =
      static_cast<double>(turns * ir::kGroupSize * (config.rows + config.columns) * words);
  const double arithmetic =
      static_cast<double>(turns * ir::kGroupSize * config.rows * config.columns) /
      (0.45 * arithmetic_rate(task.accumulator(), hardware));
  // In a narrow result, the threads of a warp read many different cache lines of a.
  const bool scatters = config.rows > 1 && task.n < 32 * config.columns;
  const double cycles =
      static_cast<double>(task.k) * std::max({(scatters ? 1.6 : 1) * loads / kLoadsPerCycle,
                                              arithmetic, (scatters ? 6 : 1) * kStepLatency});
  chooser.offer(config, 0.5 + std::max(cycles / hardware.cycles_per_us, 1.2 * chooser.memory_us()));
}

/// A tile of the shared kernel, as measured on an H100.
struct SharedTile {
  int rows;
  int columns;
  int depth;
  /// The share of the processor's multiply-adds that its main loop reaches.
  double efficiency;
  /// The groups that a multiprocessor holds at once.
  int resident;
};

constexpr SharedTile kCudaTiles[] = {
    {128, 128, 8, 0.7, 2},  {128, 128, 16, 0.72, 2}, {64, 64, 16, 0.5, 4},  {128, 32, 16, 0.44, 4},
    {32, 128, 16, 0.44, 4}, {256, 16, 16, 0.38, 3},  {16, 256, 16, 0.38, 3}};
// WGSL cannot limit a thread's registers, and a deeper step takes so many that only one group fits.
// If only one does, it may as well have the widest tile.
constexpr SharedTile kWgslTiles[] = {
    {128, 256, 8, 0.76, 1}, {128, 128, 8, 0.73, 2}, {128, 64, 8, 0.6, 3},
    {64, 128, 8, 0.6, 3},   {64, 64, 16, 0.56, 3},  {128, 32, 16, 0.46, 3},
    {32, 128, 16, 0.46, 3}, {256, 16, 16, 0.36, 2}, {16, 256, 16, 0.36, 2}};
// Sums of 8 bytes and more.
constexpr SharedTile kWideCudaTiles[] = {{64, 64, 8, 0.5, 2}};
constexpr SharedTile kWideWgslTiles[] = {
    {128, 128, 8, 0.6, 1}, {128, 64, 8, 0.46, 1}, {64, 64, 8, 0.37, 2}, {64, 64, 4, 0.3, 2}};

/// The most bytes of sums that a thread holds without spilling. Intel's cards, whose subgroups have
/// 8 to 32 threads, share 4 KiB of registers among a subgroup. AMD's and NVIDIA's give each thread
/// about 1 KiB. A software adapter would only take longer to compile the largest tiles.
int most_bytes_of_sums(const Hardware& hardware) {
  return hardware.subgroup >= 32 ? 512 : hardware.is_software ? 256 : 128;
}

void offer_shared_kernel(GemmChooser& chooser) {
  if (!chooser.wants(MatmulKernel::kShared)) return;
  const Hardware& hardware = chooser.hardware();
  const DType accumulator = chooser.task().accumulator();
  const int size = itemsize(accumulator);
  const bool is_cuda = hardware.capability > 0;
  using Tiles = std::span<const SharedTile>;
  const Tiles tiles = size > 4 ? (is_cuda ? Tiles(kWideCudaTiles) : Tiles(kWideWgslTiles))
                               : (is_cuda ? Tiles(kCudaTiles) : Tiles(kWgslTiles));
  for (const auto& [rows, columns, depth, efficiency, resident] : tiles) {
    const int sums = rows * columns / ir::kGroupSize;
    // The smallest tiles are allowed whatever they spill.
    if (sums > kQuad * kQuad && sums * size > most_bytes_of_sums(hardware)) continue;
    if (2 * depth * (rows + columns + 2 * kQuad) * size > hardware.shared_bytes) continue;
    const double step =
        rows * columns * depth / (arithmetic_rate(accumulator, hardware) * efficiency);
    // With no other group to fill its place, a multiprocessor idles while one starts or stores.
    const double overhead =
        is_cuda ? 8.0 * (rows + columns) : 1000 + (resident > 1 ? 0.25 : 0.6) * rows * columns;
    chooser.offer({MatmulKernel::kShared, rows, columns, depth, 2},
                  {.step = step,
                   .step_latency = step + (is_cuda        ? 500
                                           : resident > 1 ? 280
                                                          : 0),
                   .overhead = overhead,
                   .resident = resident,
                   .splits_over_waves = !is_cuda && !hardware.is_software});
  }
}

void offer_small_kernel(GemmChooser& chooser) {
  const MatmulTask& task = chooser.task();
  const Hardware& hardware = chooser.hardware();
  if (!chooser.wants(MatmulKernel::kShared) || task.groups() != nullptr ||
      itemsize(task.accumulator()) != 4)
    return;
  for (int side = kLargestSmallTile; side >= 2 * kQuad; side /= 2) {
    const int teams = small_gemm_teams(side);
    if (2 * teams * side * side * 4 > hardware.shared_bytes) continue;
    constexpr double kStepLatency = 1500;
    const int64_t tiles = task.batch_count() * ceil_div(task.m, side) * ceil_div(task.n, side);
    const auto turns = static_cast<double>(ceil_div(ceil_div(tiles, teams), hardware.processors));
    const auto steps = static_cast<double>(ceil_div(task.k, side));
    const double step = 1400 + 32.0 * side;
    const double busy_us =
        (turns * (steps * step + 400) + steps * kStepLatency) / hardware.cycles_per_us;
    chooser.offer({MatmulKernel::kShared, side, side, side},
                  std::max(busy_us, 1.15 * chooser.memory_us()));
  }
}

void launch(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config,
            const Tensor* condition, bool packs_bytes = false) {
  FmaForm form(task, config, condition != nullptr);
  form.packs_bytes = packs_bytes;
  const Dims tiles =
      task.a.is<RowGroups>()
          ? Dims{1, 1, rows_of_tiles(task, config.rows), ceil_div(task.n, config.columns)}
          : Dims{task.batch[0], task.batch[1], ceil_div(task.m, config.rows),
                 ceil_div(task.n, config.columns)};
  Arguments arguments;
  FmaSkeleton::pass(arguments, form, task, tiles, config.split_depth);
  if (condition != nullptr) arguments.buffer(*condition);
  arguments.expect_rounds(
      {ceil_div(config.split_depth > 0 ? config.split_depth : task.k, config.depth)});
  const bool shared = config.kernel == MatmulKernel::kShared;
  const bool is_small =
      shared && std::max(config.rows, config.columns) <= kLargestSmallTile && config.stages == 1;
  const auto build = [&] {
    return is_small ? build_small_gemm(form)
           : shared ? build_shared_gemm(form)
                    : build_register_gemm(form);
  };
  const CompiledKernel& kernel = task.epilogue().formula != nullptr
                                     ? backend.kernel(*task.epilogue().formula, form.key(), build)
                                     : backend.kernel(form.key(), build);
  const int tiles_of_a_group = is_small ? small_gemm_teams(config.rows)
                               : shared ? 1
                                        : ir::kGroupSize;
  kernel.launch(ceil_div(element_count(tiles), tiles_of_a_group), arguments);
}

}  // namespace

ir::Kernel build_register_gemm(const FmaForm& form) {
  FmaSkeleton skeleton(form);
  KernelBuilder& builder = skeleton.builder;
  const FmaForm::Tiling& config = form.config;
  const Value position =
      skeleton.index(builder.group()) * ir::kGroupSize + skeleton.index(builder.thread());
  builder.when(position < skeleton.tile_count, [&] {
    const FmaSkeleton::Tile tile = skeleton.locate(position);
    // Past an edge, a thread reads the last row or column again, and drops the result.
    const auto load = [&](bool from_a, Value first, Value size, int count, Value k) {
      Values values;
      for (int i = 0; i < count; ++i) {
        const Value outer = ir::minimum(first + i, size - 1);
        values.push_back(
            ir::cast(skeleton.load(from_a, tile, outer, k, 1)[0], skeleton.accumulator()));
      }
      return values;
    };
    const std::vector<ir::Variables> sums = skeleton.new_sums(config.rows, config.columns);
    const auto step = [&](Value k) {
      const Values from_a = load(true, tile.row, skeleton.m, config.rows, k);
      skeleton.accumulate(sums, from_a, load(false, tile.column, skeleton.n, config.columns, k));
    };
    builder.loop(tile.depth_begin, tile.depth_end, 1, step, /*unroll=*/4);
    for (int i = 0; i < config.rows; ++i) {
      skeleton.store(tile, tile.row + i, tile.column, ir::get(sums[i]));
    }
  });
  return builder.finish("matmul_" + std::string(name_of(config.kernel)));
}

void offer_fma_kernels(GemmChooser& chooser) {
  offer_register_kernel(chooser, kSimple);
  offer_register_kernel(chooser, kTiled);
  offer_shared_kernel(chooser);
  offer_small_kernel(chooser);
}

void launch_fma_kernel(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config) {
  launch(backend, task, config, nullptr);
}

void launch_packed_kernel(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config) {
  launch(backend, task, config, nullptr, /*packs_bytes=*/true);
}

void launch_fma_kernel_if(const Tensor& condition, GpuBackend& backend, const MatmulTask& task,
                          int64_t split_depth) {
  const bool is_wide = itemsize(task.accumulator()) > 4;
  launch(backend, task,
         {.kernel = MatmulKernel::kShared,
          .rows = is_wide ? 64 : 128,
          .columns = is_wide ? 64 : 128,
          .depth = is_wide ? 8 : 16,
          .split_depth = split_depth},
         &condition);
}

}  // namespace numweft::gpu
