// The configurations of the tensor-core kernels, and their cost model.

#include <algorithm>
#include <array>

#include "backends/cuda/tensor_cores.h"
#include "core/errors.h"

namespace numweft::cuda {
namespace {

using gpu::GemmChooser;
using gpu::GemmConfig;

constexpr int kHopper = 90;
constexpr int kWgmmaSharedBytes = 227 << 10;
/// Room to align the ring, two boxes for each of eight warps, and the barriers.
constexpr int kWgmmaFixedBytes = 1024 + 16 * 2048 + 256;

constexpr GemmConfig wgmma(int rows, int columns, int cluster, bool ping_pong) {
  const int stages = (kWgmmaSharedBytes - kWgmmaFixedBytes) / ((rows + columns) * 128);
  return {MatmulKernel::kWgmma, rows, columns, 64, stages, cluster, ping_pong};
}

constexpr std::array kWgmmaConfigs{wgmma(128, 256, 1, false), wgmma(128, 256, 2, false),
                                   wgmma(256, 128, 1, false), wgmma(128, 192, 1, false),
                                   wgmma(128, 128, 1, false), wgmma(128, 128, 1, true),
                                   wgmma(128, 64, 1, false),  wgmma(64, 256, 1, true),
                                   wgmma(64, 128, 1, true),   wgmma(64, 64, 1, true)};

constexpr GemmConfig wmma(int rows, int columns, int depth, int stages) {
  return {MatmulKernel::kWmma, rows, columns, depth, stages};
}

constexpr std::array kWmmaConfigs{wmma(128, 256, 64, 3), wmma(128, 256, 32, 4),
                                  wmma(128, 128, 64, 3), wmma(128, 128, 32, 3),
                                  wmma(128, 64, 32, 4),  wmma(64, 64, 64, 3)};
/// sm_75 has no asynchronous copies. Its steps wait in registers, so two stages are all it can use.
constexpr std::array kTuringConfigs{wmma(128, 128, 32, 2), wmma(128, 64, 32, 2),
                                    wmma(64, 64, 64, 2)};

/// Why the problem or the card rules a kernel out. Empty if they do not.
std::string_view obstacle(MatmulKernel kernel, const MatmulTask& task, int capability) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  if (!is_half(task.a.dtype)) return "takes float16 and bfloat16";
  if (kernel == MatmulKernel::kWgmma && capability != kHopper) return "needs a Hopper card (sm_90)";
  if (task.a.dtype == bfloat16 && capability < 80) return "needs sm_80 or later for bfloat16";
  if (std::max({task.m, task.n, task.k}) > kLimit ||
      task.batch_count() * ceil_div(task.m, 64) * ceil_div(task.n, 64) > kLimit) {
    return "takes sizes of up to 2^30";
  }
  return "";
}

bool can_run(const GemmChooser& chooser, MatmulKernel kernel) {
  const int capability = chooser.hardware().capability;
  const std::string_view why = obstacle(kernel, chooser.task(), capability);
  if (why.empty()) return chooser.wants(kernel);
  chooser.refuse(kernel, [&] {
    return fmt::format("{}, but this product is {} on sm_{}", why, chooser.task().a.dtype,
                       capability);
  });
  return false;
}

double repacking_us(const GemmChooser& chooser) {
  const MatmulTask& task = chooser.task();
  double total = 0;
  for (const Lines& lines :
       {Lines(task.a, task.m, task.k), Lines(task.b.transposed(), task.n, task.k)}) {
    if (lines.is_aligned()) continue;
    const int64_t elements =
        gpu::distinct_matrices(task, lines.matrices) * lines.count * lines.length;
    total += 2 + 4 * static_cast<double>(elements) / chooser.hardware().bytes_per_us;
  }
  return total;
}

// Fitted to `python -m bench.configs` on an H100.
gpu::TileCost wgmma_cost(const GemmConfig& config, const MatmulTask& task) {
  constexpr double kMultiplyAddsPerCycle = 2048;
  constexpr double kLoadedBytesPerCycle = 64;
  const double area = config.rows * config.columns;
  const double products = area * config.depth / kMultiplyAddsPerCycle;
  const double loads = 128 * (config.rows + config.columns) / kLoadedBytesPerCycle;
  // Two blocks that wait for each other lose a little. Sharing b pays for that only in long
  // products, where the card runs at its limit of power.
  const bool is_long = static_cast<double>(task.m * task.n) * static_cast<double>(task.k) > 2e11;
  const double pairing = config.cluster == 1 ? 1 : is_long ? 0.99 : 1.04;
  const double step = (std::max(products, loads) + 0.25 * loads) * pairing;
  return {.step = step, .step_latency = step, .overhead = config.ping_pong ? 900 : 300 + area / 24};
}

gpu::TileCost wmma_cost(const GemmConfig& config, const gpu::Hardware& hardware) {
  const int capability = hardware.capability;
  const double multiply_adds_per_cycle =
      capability == 80 || capability / 10 == 9 || capability / 10 == 10 ? 1024 : 512;
  constexpr double kLoadedBytesPerCycle = 36;
  const double area = config.rows * config.columns;
  const double products = area * config.depth / multiply_adds_per_cycle;
  const double loads = 2 * config.depth * (config.rows + config.columns) / kLoadedBytesPerCycle;
  const int by_registers = area >= 128 * 256 ? 1 : area >= 128 * 128 ? 2 : 3;
  return {.step = std::max(products, loads) + 0.1 * std::min(products, loads) + 40,
          .step_latency = products + 700.0 / (config.stages - 1),
          .overhead = 1500 + area / 16,
          .resident = std::clamp(hardware.shared_bytes / shared_bytes_of(config), 1, by_registers)};
}

}  // namespace

int threads_of(const GemmConfig& config) {
  if (config.kernel == MatmulKernel::kWgmma) return 384;
  return config.rows * config.columns > 128 * 128 ? 256 : 128;
}

int shared_bytes_of(const GemmConfig& config) {
  const int ring = config.stages * (config.rows + config.columns) * config.depth * 2;
  return ring + (config.kernel == MatmulKernel::kWgmma ? kWgmmaFixedBytes : 0);
}

void offer_tensor_cores(GemmChooser& chooser) {
  const bool wgmma_runs = can_run(chooser, MatmulKernel::kWgmma);
  const bool wmma_runs = can_run(chooser, MatmulKernel::kWmma);
  if (!wgmma_runs && !wmma_runs) return;
  const gpu::Hardware& hardware = chooser.hardware();
  const double preparation_us = repacking_us(chooser);
  const auto offer_all = [&](std::span<const GemmConfig> configs) {
    for (const GemmConfig& config : configs) {
      if (shared_bytes_of(config) > hardware.shared_bytes) continue;
      gpu::TileCost cost =
          wgmma_runs ? wgmma_cost(config, chooser.task()) : wmma_cost(config, hardware);
      cost.preparation_us = preparation_us;
      chooser.offer(config, cost);
    }
  };
  if (wgmma_runs) return offer_all(kWgmmaConfigs);
  hardware.capability < 80 ? offer_all(kTuringConfigs) : offer_all(kWmmaConfigs);
}

}  // namespace numweft::cuda
