// The cost models of the FMA kernels. Their constants are fitted to an H100, through CUDA and
// through Vulkan, with the times that `python -m bench.configs` prints.

#include <algorithm>
#include <array>

#include "backends/gpu/gemm/fma_gemm.h"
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

/// For sums of 4 bytes, through WGSL.
double register_kernel_cycles(const MatmulTask& task, const Hardware& hardware, int rows,
                              int columns) {
  const FmaForm form(task, kTiled, false);
  const int64_t blocks = ceil_div(task.m, rows) * ceil_div(task.n, columns);
  const int64_t groups = ceil_div(task.batch_count() * blocks, ir::kGroupSize);
  const auto warps = static_cast<double>(ceil_div(groups, hardware.processors) * 8);
  // A warp's threads cover so many blocks across, and so many matrices. A load costs about a cycle
  // for every ten cache lines that it touches.
  const double across = std::min(static_cast<double>(ceil_div(task.n, columns)), 32.0);
  const double matrices = std::max(32 / static_cast<double>(blocks), 1.0);
  const double lines =
      std::max(rows / form.a.width(), 1) * (form.a.is_k_major ? 32 / across : matrices) +
      std::max(columns / form.b.width(), 1) * matrices *
          (form.b.is_k_major ? across : 1 + across * columns / 32);
  const int stores = rows * columns * (form.c.step == OperandForm::Step::kAligned ? 1 : columns);
  constexpr double kStepLatency = 330;
  const auto k = static_cast<double>(task.k);
  return warps * (k * (0.1 * lines + 0.67 * rows * columns) + 2 * stores + 25) + k * kStepLatency;
}

/// Without shared memory, the loads are what takes the time.
void offer_register_kernel(GemmChooser& chooser, const GemmConfig& config) {
  if (!chooser.wants(config.kernel) || chooser.task().groups() != nullptr) return;
  constexpr double kLoadsPerCycle = 12;
  constexpr double kStepLatency = 60;
  const MatmulTask& task = chooser.task();
  const Hardware& hardware = chooser.hardware();
  if (hardware.capability == 0 && itemsize(task.accumulator()) == 4)
    return chooser.offer_cycles(
        config, register_kernel_cycles(task, hardware, config.rows, config.columns), 0);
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

struct Tile {
  int rows;
  int columns;
  int depth;
  /// The share of the processor's multiply-adds that its main loop reaches.
  double efficiency;
  /// The groups that a multiprocessor holds at once.
  int resident;
};

constexpr Tile kCudaTiles[] = {
    {128, 128, 8, 0.7, 2},  {128, 128, 16, 0.72, 2}, {64, 64, 16, 0.5, 4},  {128, 32, 16, 0.44, 4},
    {32, 128, 16, 0.44, 4}, {256, 16, 16, 0.38, 3},  {16, 256, 16, 0.38, 3}};
// WGSL cannot limit a thread's registers, and a deeper step takes so many that only one group fits.
// If only one does, it may as well have the widest tile.
constexpr Tile kWgslTiles[] = {
    {128, 256, 8, 0.79, 1}, {128, 128, 8, 0.76, 2}, {64, 256, 8, 0.735, 2}, {128, 64, 8, 0.62, 3},
    {64, 128, 8, 0.6, 3},   {96, 128, 16, 0.62, 2}, {48, 256, 16, 0.62, 2}, {64, 64, 16, 0.62, 4},
    {128, 32, 16, 0.54, 3}, {32, 128, 16, 0.55, 4}, {256, 16, 16, 0.33, 2}, {16, 256, 16, 0.35, 2}};
// Sums of 8 bytes and more.
constexpr Tile kWideCudaTiles[] = {{64, 64, 8, 0.5, 2}};
constexpr Tile kWideWgslTiles[] = {
    {128, 128, 8, 0.6, 1}, {128, 64, 8, 0.46, 1}, {64, 64, 8, 0.37, 2}, {64, 64, 4, 0.3, 2}};
constexpr Tile kComplexWgslTiles[] = {
    {64, 64, 8, 0.77, 3}, {128, 32, 8, 0.75, 3}, {32, 128, 8, 0.7, 3}};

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
  using Tiles = std::span<const Tile>;
  const Tiles tiles = accumulator == complex64 && !is_cuda ? Tiles(kComplexWgslTiles)
                      : size > 4 ? (is_cuda ? Tiles(kWideCudaTiles) : Tiles(kWideWgslTiles))
                                 : (is_cuda ? Tiles(kCudaTiles) : Tiles(kWgslTiles));
  for (const auto& [rows, columns, depth, efficiency, resident] : tiles) {
    const int sums = rows * columns / ir::kGroupSize;
    // The smallest tiles are allowed whatever they spill.
    if (sums > kQuad * kQuad && sums * size > most_bytes_of_sums(hardware)) continue;
    if (2 * depth * (rows + columns + 2 * kQuad) * size > hardware.shared_bytes) continue;
    const double step =
        rows * columns * depth / (arithmetic_rate(accumulator, hardware) * efficiency);
    const bool is_deep = depth > 8;
    const double overhead =
        is_cuda ? 8.0 * (rows + columns) : (is_deep ? 3100 : 1000) + 0.33 * rows * columns;
    // The widest tile's efficiency already counts its waits, since it has a multiprocessor to
    // itself.
    const double wait = is_cuda ? 500 : resident == 1 ? 0 : is_deep ? 255 : 560;
    chooser.offer({MatmulKernel::kShared, rows, columns, depth, 2},
                  {.step = step,
                   .step_latency = step + wait,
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
    const GemmConfig config{MatmulKernel::kShared, side, side, side};
    if (hardware.capability == 0) {
      chooser.offer_cycles(config, turns * (steps * (2930 + 18.0 * side) + 1230) + steps * 1000, 0);
      continue;
    }
    const double step = 1400 + 32.0 * side;
    const double busy_us =
        (turns * (steps * step + 400) + steps * kStepLatency) / hardware.cycles_per_us;
    chooser.offer(config, std::max(busy_us, 1.15 * chooser.memory_us()));
  }
}

/// CUDA has tensor-core kernels for these shapes.
void offer_thin_kernel(GemmChooser& chooser) {
  const MatmulTask& task = chooser.task();
  const Hardware& hardware = chooser.hardware();
  if (!chooser.wants(MatmulKernel::kTiled) || task.groups() != nullptr ||
      task.accumulator() != float32 || task.semiring() != Semiring::kPlusTimes ||
      hardware.capability > 0 || hardware.subgroup < kQuad || task.k < 64 ||
      task.a.stored.column_stride != 1 || task.b.stored.row_stride != 1)
    return;
  constexpr std::array<Tile, 5> kTiles{{{1, 4, 1024, 0.085, 6},
                                        {4, 4, 1024, 0.18, 4},
                                        {8, 4, 1024, 0.22, 3},
                                        {4, 32, 128, 0.18, 4},
                                        {16, 32, 128, 0.245, 2}}};
  for (const auto& [rows, columns, depth, efficiency, resident] : kTiles) {
    const double step = rows * columns * depth / (hardware.float32_rate * efficiency);
    chooser.offer({MatmulKernel::kTiled, rows, columns, depth},
                  {.step = step,
                   .step_latency = step + 950,
                   .overhead = 2000,
                   .resident = resident,
                   .splits_over_waves = !hardware.is_software});
  }
}

}  // namespace

void offer_fma_kernels(GemmChooser& chooser) {
  offer_register_kernel(chooser, kSimple);
  offer_register_kernel(chooser, kTiled);
  offer_shared_kernel(chooser);
  offer_small_kernel(chooser);
  offer_thin_kernel(chooser);
}

}  // namespace numweft::gpu
