// The configurations of the tensor-core kernels, and their cost model.

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "backends/cuda/gemm/tensor_cores.h"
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
  const int stages = ((227 << 10) - kFixedBytes) / stage;
  return {MatmulKernel::kWgmma,        rows, columns, 64, stages, cluster, ping_pong, 384,
          stages * stage + kFixedBytes};
}

constexpr std::array kWgmmaConfigs{
    wgmma(128, 256, 1, false), wgmma(128, 256, 2, false), wgmma(256, 128, 1, false),
    wgmma(256, 128, 2, false), wgmma(128, 192, 1, false), wgmma(128, 192, 2, false),
    wgmma(128, 128, 1, false), wgmma(128, 128, 2, false), wgmma(128, 128, 1, true),
    wgmma(128, 128, 2, true),  wgmma(128, 64, 1, false),  wgmma(64, 256, 1, true),
    wgmma(64, 128, 1, true),   wgmma(64, 64, 1, true)};

constexpr std::array kSparseWgmmaConfigs{
    wgmma(128, 256, 1, false, 64), wgmma(128, 256, 2, false, 64), wgmma(256, 128, 1, false, 64),
    wgmma(256, 128, 2, false, 64), wgmma(128, 64, 1, false, 64)};

constexpr GemmConfig wmma(int rows, int columns, int depth, int stages) {
  return {MatmulKernel::kWmma,
          rows,
          columns,
          depth,
          stages,
          1,
          false,
          rows * columns > 128 * 128 ? 256 : 128,
          stages * (rows + columns) * depth * 2};
}

constexpr std::array kWmmaConfigs{wmma(128, 256, 64, 3), wmma(128, 256, 32, 4),
                                  wmma(128, 128, 64, 3), wmma(128, 128, 32, 3),
                                  wmma(128, 64, 32, 4),  wmma(64, 64, 64, 3)};
/// sm_75 has no asynchronous copies. Its steps wait in registers, so two stages are all it can use.
constexpr std::array kTuringConfigs{wmma(128, 128, 32, 2), wmma(128, 64, 32, 2),
                                    wmma(64, 64, 64, 2)};

/// With a 2:4 operand, fragments of b are twice as deep, so a warp has registers for only 32 rows.
constexpr GemmConfig sparse_wmma(int columns) {
  constexpr int kStages = 3;
  return {MatmulKernel::kWmma,
          128,
          columns,
          64,
          kStages,
          1,
          false,
          2 * columns,
          kStages * (128 * 64 + columns * 128)};
}

constexpr std::array kSparseWmmaConfigs{sparse_wmma(128), sparse_wmma(64)};

constexpr GemmConfig wide_wmma(int rows, int columns, int stages, int threads) {
  constexpr int kDepth = 16;
  constexpr int kPadding = 4;
  return {MatmulKernel::kWmma,
          rows,
          columns,
          kDepth,
          stages,
          1,
          false,
          threads,
          stages * (rows + columns) * (kDepth + kPadding) * 8};
}

constexpr std::array kFloat64Configs{wide_wmma(128, 128, 4, 256), wide_wmma(128, 64, 3, 128),
                                     wide_wmma(64, 64, 3, 128)};

/// Whether this is a card for data centres. The others' tensor cores are half as fast, and poor at
/// float64.
bool has_full_tensor_cores(int capability) {
  return capability == 80 || capability / 10 == 9 || capability == 100;
}

/// Why the problem or the card rules a kernel out. Empty if they do not.
std::string_view obstacle(MatmulKernel kernel, const MatmulTask& task, int capability) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  const DType dtype = task.a.dtype();
  if (task.semiring() != Semiring::kPlusTimes) return "only multiplies and adds";
  if (kernel == MatmulKernel::kWgmma) {
    if (wgmma_input_name(dtype).empty()) return "takes floats of up to 32 bits, int8 and uint8";
    if (capability != kHopper) return "needs a Hopper card (sm_90)";
    if (dtype == float32 && task.precision == Precision::kFma)
      return "does not give precision \"fma\"";
  } else if (dtype == float64) {
    if (!has_full_tensor_cores(capability)) return "needs sm_80, sm_90 or sm_100 for float64";
  } else {
    if (!is_narrow_float(dtype)) return "takes floats of 8, 16 and 64 bits";
    if (dtype == bfloat16 && capability < 80) return "needs sm_80 or later for bfloat16";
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
  const std::string_view why = obstacle(kernel, task, capability);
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

// Fitted to `python -m bench.configs` on an H100 and an H200.
gpu::TileCost wgmma_cost(const GemmConfig& config, const MatmulTask& task, const InputForm& form,
                         std::array<double, 2> straddlings) {
  constexpr double kCyclesPerElement = 64.0 / 2048;
  constexpr double kLoadedBytesPerCycle = 64;
  const double area = config.rows * config.columns;
  // One warpgroup alone leaves the tensor cores idle while it promotes.
  const double idling = form.promotes() && config.ping_pong ? (form.parts > 1 ? 1.1 : 1.6) : 1;
  // With 8-bit floats, a stage that serves two blocks of rows is held for long, and the other block
  // of the cluster waits for it.
  const double coupling =
      form.promotes() && form.parts == 1 && config.rows > 128 && config.cluster > 1 ? 1.03 : 1;
  const SplitForm split = form_of(form.split);
  const double products = area * kCyclesPerElement *
                          (task.a.is<TwoOfFour>() ? 0.6 : split.product_count) * idling * coupling;
  const double loads = split.parts * 128 * (config.rows + config.columns) / kLoadedBytesPerCycle;
  // TMA asks for a cache line every other cycle, and the blocks of a cluster share that work.
  const double requests =
      2.2 * split.parts *
      (static_cast<double>(std::min<int64_t>(config.rows, task.m)) * straddlings[0] +
       config.columns * straddlings[1] / config.cluster);
  // What is loaded takes its share of the card's power, even where it is not the limit.
  const double step =
      std::max({products, loads, requests - 0.1 * loads}) + 0.15 * (loads + requests);
  const double terms = task.epilogue().formula != nullptr
                           ? static_cast<double>(task.epilogue().formula->nodes.size())
                           : 0;
  const double storing = area / 12 + area * terms / 64;
  // In ping-pong, the other warpgroup's products hide much of the epilogue, unless they are few.
  const bool hides = config.ping_pong && task.k * form.parts > 2 * config.depth;
  return {.step = step,
          .step_latency = step,
          .overhead = hides ? 600 + 0.4 * storing : 800 + storing,
          // A cluster is slower to start and to end.
          .preparation_us = config.cluster > 1 ? 1.5 : 0,
          .fix_up = config.ping_pong || task.a.is<RowGroups>() ? 0 : 1000 + area / 12};
}

gpu::TileCost wmma_cost(const GemmConfig& config, const gpu::Hardware& hardware) {
  const double multiply_adds_per_cycle = has_full_tensor_cores(hardware.capability) ? 1024 : 512;
  constexpr double kLoadedBytesPerCycle = 36;
  const double area = config.rows * config.columns;
  const double products = area * config.depth / multiply_adds_per_cycle;
  const double loads = 2 * config.depth * (config.rows + config.columns) / kLoadedBytesPerCycle;
  const int by_registers = area >= 128 * 256 ? 1 : area >= 128 * 128 ? 2 : 3;
  return {.step = std::max(products, loads) + 0.1 * std::min(products, loads) + 40,
          .step_latency = products + 700.0 / (config.stages - 1),
          .overhead = 1500 + area / 16,
          .resident = std::clamp(hardware.shared_bytes / config.shared_bytes, 1, by_registers)};
}

gpu::TileCost float64_cost(const GemmConfig& config, const gpu::Hardware& hardware) {
  const double area = config.rows * config.columns;
  const double products = area * config.depth / (hardware.capability == kHopper ? 128 : 64);
  const int by_registers = area >= 128 * 128 ? 1 : area >= 128 * 64 ? 2 : 3;
  // The more blocks share a multiprocessor, the better they fill one another's waits.
  const double step = products * (1.15 + 0.2 / by_registers);
  return {.step = step,
          .step_latency = step + 100,
          .overhead = 1500 + area / 8,
          .resident = std::clamp(hardware.shared_bytes / config.shared_bytes, 1, by_registers)};
}

void offer_all(GemmChooser& chooser, std::span<const GemmConfig> configs) {
  const gpu::Hardware& hardware = chooser.hardware();
  const MatmulTask& task = chooser.task();
  const bool is_wgmma = configs[0].kernel == MatmulKernel::kWgmma;
  const InputForm form(task, configs[0].kernel);
  const double preparation_us = repacking_us(chooser, form);
  const std::array straddlings{straddling(OperandLayout::of_a(task, form), form),
                               straddling(OperandLayout::of_b(task, form), form)};
  for (GemmConfig config : configs) {
    if (config.shared_bytes > hardware.shared_bytes || !suits(config, task, form)) continue;
    if (is_wgmma) config.depth = 128 / itemsize(form.dtype);
    gpu::TileCost cost = is_wgmma                ? wgmma_cost(config, task, form, straddlings)
                         : form.dtype == float64 ? float64_cost(config, hardware)
                                                 : wmma_cost(config, hardware);
    cost.preparation_us += preparation_us;
    chooser.offer(config, cost);
  }
}

}  // namespace

void offer_tensor_cores(GemmChooser& chooser) {
  const bool wgmma_runs = can_run(chooser, MatmulKernel::kWgmma);
  const bool wmma_runs = can_run(chooser, MatmulKernel::kWmma);
  if (chooser.task().a.is<TwoOfFour>())
    return wgmma_runs ? offer_all(chooser, kSparseWgmmaConfigs)
                      : offer_all(chooser, kSparseWmmaConfigs);
  if (wgmma_runs) offer_all(chooser, kWgmmaConfigs);
  if (wgmma_runs || !wmma_runs) return;
  if (chooser.task().a.dtype() == float64) return offer_all(chooser, kFloat64Configs);
  chooser.hardware().capability < 80 ? offer_all(chooser, kTuringConfigs)
                                     : offer_all(chooser, kWmmaConfigs);
}

}  // namespace numweft::cuda
