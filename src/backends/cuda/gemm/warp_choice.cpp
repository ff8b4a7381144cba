#include "backends/cuda/gemm/warp_choice.h"

#include <algorithm>
#include <array>

#include "backends/cuda/runtime/cards.h"

namespace numweft::cuda {
namespace {

using gpu::GemmChooser;
using gpu::GemmConfig;

constexpr int kHopper = 90;

/// A tiling for any dtype. A step takes `line_bytes` of k from each row and column.
struct Tiling {
  int rows;
  int columns;
  int line_bytes;
  int stages;
  int threads;

  GemmConfig for_input(const InputForm& form, bool is_sparse) const {
    return {
        .kernel = MatmulKernel::kWmma,
        .rows = rows,
        .columns = columns,
        .depth = line_bytes / itemsize(form.dtype),
        .stages = stages,
        .threads = threads,
        .shared_bytes = stages * form.parts * (rows / (is_sparse ? 2 : 1) + columns) * line_bytes,
        .takes_float8 = itemsize(form.dtype) == 1 && is_floating(form.dtype)};
  }
};

constexpr auto kTilings = std::to_array<Tiling>({{128, 256, 64, 4, 256},
                                                 {128, 128, 128, 3, 128},
                                                 {128, 128, 64, 3, 128},
                                                 {128, 64, 64, 4, 128},
                                                 {64, 64, 128, 3, 128}});

/// sm_75 has no asynchronous copies. Its steps wait in registers, so two stages are all it can use.
constexpr auto kTuringTilings =
    std::to_array<Tiling>({{128, 128, 64, 2, 128}, {128, 64, 64, 2, 128}, {64, 64, 128, 2, 128}});

/// With a 2:4 operand, fragments of b are twice as deep, so a warp has registers for only 32 rows.
constexpr auto kSparseTilings =
    std::to_array<Tiling>({{128, 128, 128, 3, 256}, {128, 64, 128, 3, 128}});

/// So it is with promotion, which holds the fragments of a whole step.
constexpr auto kPromotingTilings = std::to_array<Tiling>(
    {{128, 128, 64, 3, 256}, {128, 128, 64, 2, 256}, {128, 64, 64, 2, 128}, {64, 64, 64, 2, 128}});

int resident_blocks(const GemmConfig& config, const gpu::Hardware& hardware, int by_registers) {
  return std::clamp(
      (hardware.shared_bytes + kReservedBytes) / (config.shared_bytes + kReservedBytes), 1,
      by_registers);
}

double rate_of(DType input, const WarpRates& rates) {
  if (is_half(input)) return rates.float16;
  if (input == float32) return rates.tf32;
  return is_floating(input) ? rates.float8 : rates.int8;
}

gpu::TileCost cost_of(const GemmConfig& config, const InputForm& form,
                      const gpu::Hardware& hardware) {
  constexpr double kLoadedBytesPerCycle = 36;
  const SplitForm split = form_of(form.split);
  const double area = config.rows * config.columns;
  const double products = area * config.depth * split.product_count /
                          rate_of(form.dtype, warp_rates(hardware)) * (form.promotes() ? 1.1 : 1);
  const double loads = split.parts * itemsize(form.dtype) * config.depth *
                       (config.rows + config.columns) / kLoadedBytesPerCycle;
  const int by_registers = config.threads > 128 ? 1 : area >= 128 * 128 || form.promotes() ? 2 : 3;
  return {.step = std::max(products, loads) + 0.2 * std::min(products, loads) + 20,
          .step_latency = std::max(products, 700.0 / (config.stages - 1)) + 100,
          .overhead = 1500 + area / 16,
          .resident = resident_blocks(config, hardware, by_registers)};
}

constexpr GemmConfig float64_config(int rows, int columns, int stages, int depth = 16) {
  return {.kernel = MatmulKernel::kWmma,
          .rows = rows,
          .columns = columns,
          .depth = depth,
          .stages = stages,
          .threads = rows * columns >= 128 * 128 ? 256 : 128,
          .shared_bytes = stages * (rows + columns) * depth * 8};
}

constexpr GemmConfig persistent_float64_config(int columns) {
  GemmConfig config = float64_config(128, 128, 3, 32);
  // A narrower tile has the same stages.
  config.columns = columns;
  config.is_persistent = true;
  // It has a warpgroup of producers, and two barriers for each stage.
  config.threads += 128;
  config.shared_bytes += 16 * config.stages;
  return config;
}

/// The best for large products come first.
constexpr std::array kFloat64Configs{float64_config(128, 64, 3), float64_config(128, 128, 4),
                                     float64_config(64, 64, 3)};
constexpr std::array kHopperFloat64Configs{persistent_float64_config(128),
                                           persistent_float64_config(96),
                                           float64_config(128, 64, 4), float64_config(64, 64, 4)};

std::span<const GemmConfig> float64_configs(const gpu::Hardware& hardware) {
  if (warp_rates(hardware).float64 == 0) return {};
  return hardware.capability == kHopper ? std::span<const GemmConfig>(kHopperFloat64Configs)
                                        : kFloat64Configs;
}

// Fitted on an H100.
gpu::TileCost float64_cost(const GemmConfig& config, const gpu::Hardware& hardware) {
  const double area = config.rows * config.columns;
  const double products = area * config.depth / warp_rates(hardware).float64;
  constexpr double kLoadedBytesPerCycle = 21;
  // What is loaded takes its share of the card's power, even where it is not the limit.
  const double loads = 8.0 * config.depth * (config.rows + config.columns);
  const double step = std::max(products + loads / 100, loads / kLoadedBytesPerCycle);
  const int by_registers = area > 128 * 64 ? 1 : area == 128 * 64 ? 2 : 3;
  return {.step = step,
          .step_latency = step + (config.is_persistent ? 0 : 100),
          // A block that has its multiprocessor to itself leaves it idle while it stores.
          .overhead = 1500 + area / (by_registers == 1 ? 4 : 8),
          .resident = resident_blocks(config, hardware, by_registers),
          .splits_over_waves = by_registers == 1};
}

/// Offers whole waves of tiles, and then split-K for the rows that are left.
void offer_split_tail(GemmChooser& chooser, GemmConfig config, const gpu::TileCost& cost) {
  constexpr int64_t kShortestSplit = 128;
  // Two more launches, and the partial sums of one wave.
  constexpr double kExtraUs = 14;
  const MatmulTask& task = chooser.task();
  if (task.batch_count() > 1 || task.groups() != nullptr) return;
  const int64_t processors = chooser.hardware().processors;
  const int64_t across = ceil_div(task.n, config.columns);
  const int64_t waves = ceil_div(task.m, config.rows) * across / processors;
  config.tail_rows = task.m - waves * processors / across * config.rows;
  if (waves == 0 || config.tail_rows <= 0) return;
  const int64_t splits = std::min(processors / (ceil_div(config.tail_rows, config.rows) * across),
                                  task.k / kShortestSplit);
  if (splits < 2) return;
  config.tail_depth = round_up(ceil_div(task.k, splits), config.depth);
  const int64_t steps = waves * ceil_div(task.k, config.depth) + config.tail_depth / config.depth;
  chooser.offer_cycles(
      config,
      static_cast<double>(steps) * cost.step + static_cast<double>(waves + 1) * cost.overhead,
      cost.preparation_us + kExtraUs);
}

}  // namespace

std::string_view warp_obstacle(const MatmulTask& task, const gpu::Hardware& hardware) {
  const DType dtype = task.a.dtype();
  if (wgmma_input_name(dtype).empty()) return "takes floats, int8 and uint8";
  if ((dtype == bfloat16 || dtype == float32) && hardware.capability < 80)
    return "needs sm_80 or later for bfloat16 and float32";
  if (dtype == float32 && task.precision == Precision::kFma)
    return "does not give precision \"fma\"";
  return "";
}

bool warps_take_float8(const MatmulTask& task, const gpu::Hardware& hardware) {
  const DType dtype = task.a.dtype();
  return itemsize(dtype) == 1 && is_floating(dtype) && task.precision == Precision::kReduced &&
         !task.a.is<DepthGroups>() && warp_rates(hardware).float8 > 0;
}

void offer_warp_kernels(GemmChooser& chooser, const InputForm& form, double preparation_us) {
  using Tilings = std::span<const Tiling>;
  const gpu::Hardware& hardware = chooser.hardware();
  const bool is_sparse = chooser.task().a.is<TwoOfFour>();
  const Tilings tilings = is_sparse                  ? Tilings(kSparseTilings)
                          : form.promotes()          ? Tilings(kPromotingTilings)
                          : hardware.capability < 80 ? Tilings(kTuringTilings)
                                                     : Tilings(kTilings);
  for (const Tiling& tiling : tilings) {
    const GemmConfig config = tiling.for_input(form, is_sparse);
    if (config.shared_bytes > hardware.shared_bytes) continue;
    gpu::TileCost cost = cost_of(config, form, hardware);
    cost.preparation_us = preparation_us;
    chooser.offer(config, cost);
  }
}

void offer_float64_kernels(GemmChooser& chooser) {
  // These kernels store a misaligned result in halves of sectors, which takes three times as long.
  const MatmulTask& task = chooser.task();
  const auto result_bytes = static_cast<double>(8 * task.batch_count() * task.m * task.n);
  const double misaligned_us =
      alignment_of(task.c, task.n) < 16 ? 2 * result_bytes / chooser.hardware().bytes_per_us : 0;
  for (const GemmConfig& config : float64_configs(chooser.hardware())) {
    gpu::TileCost cost = float64_cost(config, chooser.hardware());
    cost.preparation_us = misaligned_us;
    chooser.offer(config, cost);
    if (cost.splits_over_waves) offer_split_tail(chooser, config, cost);
  }
}

std::optional<GemmConfig> large_float64_config(const gpu::Hardware& hardware) {
  const std::span<const GemmConfig> configs = float64_configs(hardware);
  return configs.empty() ? std::nullopt : std::optional(configs[0]);
}

PricedConfig large_byte_config(const gpu::Hardware& hardware) {
  const InputForm bytes(uint8);
  const GemmConfig config =
      (hardware.capability < 80 ? kTuringTilings[0] : kTilings[0]).for_input(bytes, false);
  return {config, cost_of(config, bytes, hardware)};
}

const char* kernel_header(const GemmConfig& config, DType input) {
  const bool is_wgmma = config.kernel == MatmulKernel::kWgmma;
  if (config.moduli > 0) {
    if (input == float64) return "combine_residues.cuh";
    return is_wgmma ? "residue_wgmma.cuh" : "residue_wmma.cuh";
  }
  if (config.team_down > 0) return "compact_gemm.cuh";
  if (is_wgmma) return "wgmma_gemm.cuh";
  if (input != float64) return "wmma_gemm.cuh";
  return config.is_persistent ? "float64_persistent.cuh" : "float64_gemm.cuh";
}

}  // namespace numweft::cuda
