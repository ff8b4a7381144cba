// The configurations of the tensor-core kernels, and their cost model.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "backends/cuda/gemm/compact_choice.h"
#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/gemm/warp_choice.h"
#include "backends/cuda/ozaki/ozaki.h"
#include "base/errors.h"
#include "ir/formula.h"

namespace numweft::cuda {
namespace {

using gpu::GemmChooser;
using gpu::GemmConfig;

constexpr int kHopper = 90;

/// A configuration of the Hopper kernel. Its depth is for 16-bit inputs; `offer_all` corrects it
/// for others.
constexpr GemmConfig wgmma(int rows, int columns, int cluster, bool ping_pong,
                           int a_line_bytes = 128) {
  // Room to align the ring, two boxes for each of eight warps, and the barriers.
  constexpr int kFixedBytes = 1024 + 16 * 2048 + 256;
  const int stage = rows * a_line_bytes + columns * 128;
  const int stages = std::min(((227 << 10) - kFixedBytes) / stage, 16);
  return {MatmulKernel::kWgmma,        rows, columns, 64, stages, cluster, ping_pong, 384,
          stages * stage + kFixedBytes};
}

constexpr std::array kWgmmaConfigs{
    wgmma(128, 256, 1, false), wgmma(128, 256, 2, false), wgmma(256, 128, 1, false),
    wgmma(256, 128, 2, false), wgmma(128, 192, 1, false), wgmma(128, 192, 2, false),
    wgmma(128, 128, 1, false), wgmma(128, 128, 2, false), wgmma(128, 128, 1, true),
    wgmma(128, 128, 2, true),  wgmma(128, 64, 1, false),  wgmma(64, 256, 1, true),
    wgmma(64, 128, 1, true),   wgmma(64, 64, 1, true),    wgmma(64, 128, 4, true),
    wgmma(128, 128, 4, false)};

constexpr std::array kSparseWgmmaConfigs{
    wgmma(128, 256, 1, false, 64), wgmma(128, 256, 2, false, 64), wgmma(256, 128, 1, false, 64),
    wgmma(256, 128, 2, false, 64), wgmma(128, 64, 1, false, 64)};

/// Why the problem or the card rules a kernel out. Empty if they do not.
std::string_view obstacle(MatmulKernel kernel, const MatmulTask& task,
                          const gpu::Hardware& hardware) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  const DType dtype = task.a.dtype();
  if (task.semiring() != Semiring::kPlusTimes) return "only multiplies and adds";
  if (dtype == float64 || kernel == MatmulKernel::kWmma) {
    const std::string_view why =
        dtype == float64 ? float64_obstacle(kernel, task, hardware) : warp_obstacle(task, hardware);
    if (!why.empty()) return why;
  } else {
    if (wgmma_input_name(dtype).empty()) return "takes floats, int8 and uint8";
    if (hardware.capability != kHopper) return "needs a Hopper card (sm_90)";
    if (dtype == float32 && task.precision == Precision::kFma)
      return "does not give precision \"fma\"";
  }
  if (std::max({task.m, task.n, task.k}) > kLimit ||
      gpu::rows_of_tiles(task, 64) * ceil_div(task.n, 64) > kLimit)
    return "takes sizes of up to 2^30";
  const InputForm form(task, kernel);
  if (task.a.is<DepthGroups>() && form.needs_k_major()) return "cannot group k in this dtype";
  for (const OperandLayout& layout :
       {OperandLayout::of_a(task, form), OperandLayout::of_b(task, form)}) {
    if (form.parts > 1 && layout.all_lines() * ceil_div(layout.length, 8) > kLimit)
      return "takes float32 operands of up to 2^33 elements";
  }
  return "";
}

bool can_run(const GemmChooser& chooser, MatmulKernel kernel) {
  const int capability = chooser.hardware().capability;
  const MatmulTask& task = chooser.task();
  const std::string_view why = obstacle(kernel, task, chooser.hardware());
  // Over a few terms, fused multiply-adds round less than tensor cores do.
  constexpr int64_t kShortestOfParts = 64;
  if (task.kernel != kernel && InputForm(task, kernel).parts > 1 && task.k < kShortestOfParts)
    return false;
  if (why.empty()) return chooser.wants(kernel);
  chooser.refuse(kernel, [&] {
    return fmt::format("{}, but this product is {} on sm_{}", why, task.a.dtype(), capability);
  });
  return false;
}

double repacking_us(const GemmChooser& chooser, const InputForm& form) {
  const MatmulTask& task = chooser.task();
  // A product of parts is followed by the launch of its FMA fallback, and scales are checked first.
  double total = form.split == Split::kScaled ? 6 : form.split == Split::kExact ? 3 : 0;
  for (const OperandLayout& layout :
       {OperandLayout::of_a(task, form), OperandLayout::of_b(task, form)}) {
    if (!layout.needs_repacking(form)) continue;
    const int64_t elements = layout.all_lines() * layout.length;
    // The product reads the copy in place of the original, so only the copy's bytes are extra.
    const int64_t bytes = 2 * elements * form_of(form.split).parts * itemsize(form.dtype);
    total += 2 + static_cast<double>(bytes) / chooser.hardware().bytes_per_us;
  }
  return total;
}

bool suits(const GemmConfig& config, const MatmulTask& task, const InputForm& form) {
  if (config.cluster > 1 && task.a.is<RowGroups>()) return false;
  // A tile has one scale of b for each step.
  if (task.a.is<BlockScaled>() && BlockScaled::kSide % config.columns != 0) return false;
  // With promotion, a step's partial sums need registers beside the totals, and the pipeline must
  // hold two steps.
  const int row_blocks = config.rows / (config.ping_pong ? 64 : 128);
  // Products with a scaled low part have a third set of registers.
  if (form.split == Split::kScaled && config.kernel == MatmulKernel::kWgmma &&
      (row_blocks > 1 || config.columns > 128))
    return false;
  return !form.promotes() ||
         ((row_blocks + 1) * config.columns <= 384 && config.stages >= 2 * form.parts);
}

/// The cache lines that 128 bytes of a line touch, on average.
double straddling(const OperandLayout& layout, const InputForm& form) {
  if (layout.needs_repacking(form)) return 1;
  const int64_t common = std::gcd(layout.matrices.row_stride * itemsize(form.dtype), int64_t{128});
  return 2 - static_cast<double>(common) / 128;
}

/// A cluster of four pays where TMA is slow to load b, since its blocks share that work. A group of
/// multiprocessors may have two that no such cluster can use, so it is only for a single wave.
bool suits_cluster_of_four(const GemmConfig& config, const GemmChooser& chooser,
                           double straddling_of_b) {
  constexpr int kUnusedProcessors = 16;
  const MatmulTask& task = chooser.task();
  const int64_t blocks =
      4 * gpu::rows_of_tiles(task, int64_t{4} * config.rows) * ceil_div(task.n, config.columns);
  return straddling_of_b > 1.5 && task.a.is<Strided>() &&
         blocks <= chooser.hardware().processors - kUnusedProcessors;
}

// Fitted to `python -m bench.configs` on an H100 and an H200.
gpu::TileCost wgmma_cost(const GemmConfig& config, const MatmulTask& task, const InputForm& form,
                         std::array<double, 2> straddlings, const gpu::Hardware& hardware) {
  constexpr double kCyclesPerElement = 64.0 / 2048;
  constexpr double kLoadedBytesPerCycle = 100;
  constexpr double kShortestStep = 170;
  const double area = config.rows * config.columns;
  // One warpgroup alone leaves gaps between steps, and longer ones while it promotes.
  const double idling = !config.ping_pong ? 1 : form.promotes() && form.parts == 1 ? 1.6 : 1.1;
  // With 8-bit floats, a stage that serves two blocks of rows is held for long, and the other block
  // of the cluster waits for it.
  const double coupling =
      form.promotes() && form.parts == 1 && config.rows > 128 && config.cluster > 1 ? 1.03 : 1;
  const SplitForm split = form_of(form.split);
  // An instruction reads its rows of a however narrow it is.
  const double products = (area * kCyclesPerElement + 0.5 * config.rows) *
                          (task.a.is<TwoOfFour>() ? 0.6 : split.product_count) * idling * coupling;
  // Only the rows and columns that the result has are loaded.
  const auto rows = static_cast<double>(std::min<int64_t>(config.rows, task.m));
  const auto columns = static_cast<double>(std::min<int64_t>(config.columns, task.n));
  const double loads = split.parts * 128 * (rows + columns) / kLoadedBytesPerCycle;
  // TMA asks for a cache line every other cycle, and the blocks of a cluster share that work.
  const double requests =
      2.4 * split.parts * (rows * straddlings[0] + columns * straddlings[1] / config.cluster);
  // What is loaded takes its share of the card's power, even where it is not the limit.
  const double step = std::max({products, loads, requests - 0.1 * loads, kShortestStep}) +
                      0.09 * (loads + requests);
  const double terms = task.epilogue().formula != nullptr
                           ? static_cast<double>(task.epilogue().formula->nodes.size())
                           : 0;
  const double stored = std::max(rows, config.rows / 2.0) * columns;
  const double formula = stored * terms / 64;
  const double storing = stored / 14 + formula;
  // In ping-pong, the other warpgroup's products hide much of every epilogue but the last, unless
  // they are few.
  const bool hides = config.ping_pong && task.k * form.parts > 2 * config.depth;
  // One warpgroup alone is also slow at a long formula.
  const double last_us = hides ? (0.5 * storing + 0.7 * formula) / hardware.cycles_per_us : 0;
  return {.step = step,
          .step_latency = step,
          .overhead = hides ? 420 + 0.3 * storing : 1600 + storing,
          // A cluster is slower to start.
          .preparation_us = last_us + (config.cluster > 1 ? 0.9 : 0),
          // A fitted width, or a single wave, leaves stream-K little to share out.
          .fix_up = config.columns % 64 != 0 || config.cluster > 2
                        ? 0
                        : 700 + area / (config.ping_pong ? 6.5 : 13)};
}

void offer_all(GemmChooser& chooser, std::span<const GemmConfig> configs) {
  const gpu::Hardware& hardware = chooser.hardware();
  const MatmulTask& task = chooser.task();
  const InputForm form(task, configs[0].kernel);
  const double preparation_us = repacking_us(chooser, form);
  const std::array straddlings{straddling(OperandLayout::of_a(task, form), form),
                               straddling(OperandLayout::of_b(task, form), form)};
  for (GemmConfig config : configs) {
    if (config.shared_bytes > hardware.shared_bytes || !suits(config, task, form)) continue;
    if (config.cluster == 4 && !suits_cluster_of_four(config, chooser, straddlings[1])) continue;
    config.depth = 128 / itemsize(form.dtype);
    gpu::TileCost cost = wgmma_cost(config, task, form, straddlings, hardware);
    cost.preparation_us += preparation_us;
    if (config.cluster == 4) cost.shortest_split = std::numeric_limits<int>::max();
    chooser.offer(config, cost);
  }
}

/// Tiles whose width is any multiple of 16, so that their last wave is nearly full. Only a K-major
/// b can be loaded in such widths without waste.
InlineVector<GemmConfig, 8> fitted_configs(const MatmulTask& task, int processors) {
  struct Family {
    int rows;
    int cluster;
    bool ping_pong;
    int narrowest;
    int widest;
  };
  constexpr std::array<Family, 5> kFamilies{{{64, 1, true, 16, 256},
                                             {128, 1, false, 32, 256},
                                             {128, 1, true, 64, 128},
                                             {128, 2, false, 128, 256},
                                             {256, 1, false, 64, 128}}};
  const InputForm form(task, MatmulKernel::kWgmma);
  InlineVector<GemmConfig, 8> configs;
  if (!task.a.is<Strided>() || !OperandLayout::of_b(task, form).is_k_major) return configs;
  for (Family family : kFamilies) {
    const auto config_of = [&](int columns) {
      return wgmma(family.rows, columns, family.cluster, family.ping_pong);
    };
    while (family.widest > 64 && !suits(config_of(family.widest), task, form)) family.widest -= 64;
    const int64_t down = gpu::rows_of_tiles(task, int64_t{family.rows} * family.cluster);
    const int64_t clusters = processors / family.cluster;
    const int64_t waves = ceil_div(down * ceil_div(task.n, family.widest), clusters);
    const int columns = static_cast<int>(round_up(ceil_div(task.n, waves * clusters / down), 16));
    if (columns % 64 != 0 && columns >= family.narrowest &&
        (waves > 1 || family.rows == 64 || !family.ping_pong))
      configs.push_back(config_of(columns));
  }
  return configs;
}

}  // namespace

void offer_tensor_cores(GemmChooser& chooser) {
  offer_compact_kernels(chooser);
  const bool wgmma_runs = can_run(chooser, MatmulKernel::kWgmma);
  const bool wmma_runs = can_run(chooser, MatmulKernel::kWmma);
  const MatmulTask& task = chooser.task();
  if (task.a.dtype() == float64) {
    if (wmma_runs) offer_float64_kernels(chooser);
    if (wmma_runs) offer_emulated_float64(chooser, MatmulKernel::kWmma);
    if (wgmma_runs) offer_emulated_float64(chooser, MatmulKernel::kWgmma);
  } else if (wgmma_runs) {
    task.a.is<TwoOfFour>() ? offer_all(chooser, kSparseWgmmaConfigs)
                           : offer_all(chooser, kWgmmaConfigs);
    const auto fitted = fitted_configs(task, chooser.hardware().processors);
    if (!fitted.empty()) offer_all(chooser, fitted);
  } else if (wmma_runs) {
    const InputForm form(task, MatmulKernel::kWmma, warps_take_float8(task, chooser.hardware()));
    offer_warp_kernels(chooser, form, repacking_us(chooser, form));
  }
}

}  // namespace numweft::cuda
