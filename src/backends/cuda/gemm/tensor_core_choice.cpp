// The configurations of the tensor-core kernels, and which of them a product may take.

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "backends/cuda/gemm/compact_choice.h"
#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/gemm/warp_choice.h"
#include "backends/cuda/gemm/wgmma_cost.h"
#include "backends/cuda/kernels/gemm_problem.cuh"
#include "backends/cuda/ozaki/ozaki.h"
#include "base/errors.h"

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
  if (config.cluster > 2 && !task.a.is<Strided>()) return false;
  // A tile has one scale of b for each step.
  if (task.a.is<BlockScaled>() && BlockScaled::kSide % config.columns != 0) return false;
  // With promotion, a step's partial sums need registers beside the totals, and the pipeline must
  // hold two steps.
  const int across = groups_across(config.rows);
  const int row_blocks = config.rows * across / (config.ping_pong ? 64 : 128);
  // Products with a scaled low part have a third set of registers.
  if (form.split == Split::kScaled && config.kernel == MatmulKernel::kWgmma &&
      (row_blocks > 1 || config.columns > 128))
    return false;
  return !form.promotes() ||
         ((row_blocks + 1) * config.columns / across <= 384 && config.stages >= 2 * form.parts);
}

/// A group of multiprocessors may have two that no cluster of four can use, so such clusters are
/// only for a single wave.
constexpr int kUnusedProcessors = 12;

/// `task` is the product that the kernel sees, which is swapped if the configurations are.
void offer_all(GemmChooser& chooser, const MatmulTask& task, std::span<const GemmConfig> configs) {
  const gpu::Hardware& hardware = chooser.hardware();
  const InputForm form(task, MatmulKernel::kWgmma);
  const double preparation_us = repacking_us(chooser, form);
  for (GemmConfig config : configs) {
    if (config.shared_bytes > hardware.shared_bytes || !suits(config, task, form)) continue;
    if (config.cluster == 4 &&
        config.tiles_of(chooser.task()) > hardware.processors - kUnusedProcessors)
      continue;
    config.depth = 128 / itemsize(form.dtype);
    gpu::TileCost cost = wgmma_cost(config, task, form, hardware);
    cost.preparation_us += preparation_us;
    chooser.offer(config, cost);
  }
}

/// Tiles of one height and one shape of cluster.
struct Family {
  int rows;
  int cluster_down;
  int cluster_across;
  bool ping_pong;
  int narrowest;
  int widest;
};

constexpr std::array<Family, 11> kFamilies{{{64, 1, 1, true, 16, 256},
                                            {64, 4, 1, true, 64, 192},
                                            {128, 1, 1, false, 32, 256},
                                            {128, 1, 1, true, 64, 128},
                                            {128, 1, 2, false, 32, 192},
                                            {128, 1, 4, false, 32, 128},
                                            {128, 2, 1, false, 96, 256},
                                            {192, 1, 1, false, 64, 192},
                                            {192, 1, 2, false, 64, 192},
                                            {192, 2, 1, false, 128, 192},
                                            {256, 1, 1, false, 64, 128}}};

/// Offers each family's narrowest tile that needs no more waves than its widest, and so nearly
/// fills the last. Only a K-major b can be loaded in widths other than multiples of 64 without
/// waste.
void offer_fitted_tiles(GemmChooser& chooser, const MatmulTask& task, bool is_swapped) {
  const InputForm form(task, MatmulKernel::kWgmma);
  const bool is_k_major = OperandLayout::of_b(task, form).is_k_major;
  if (!task.a.is<Strided>() || (is_swapped && !is_k_major)) return;
  InlineVector<GemmConfig, kFamilies.size()> configs;
  for (Family family : kFamilies) {
    if (family.rows * family.cluster_down >= 2 * round_up(task.m, 64)) continue;
    const int cluster = family.cluster_down * family.cluster_across;
    const auto config_of = [&](int columns) {
      GemmConfig config = wgmma(family.rows, columns, cluster, family.ping_pong);
      config.cluster_across = family.cluster_across;
      config.is_swapped = is_swapped;
      return config;
    };
    while (family.widest > 64 && !suits(config_of(family.widest), task, form)) family.widest -= 64;
    const int64_t down = gpu::rows_of_tiles(task, int64_t{family.rows} * family.cluster_down);
    const int64_t clusters =
        (chooser.hardware().processors - (cluster == 4 ? kUnusedProcessors : 0)) / cluster;
    const int64_t waves =
        ceil_div(down * ceil_div(task.n, int64_t{family.widest} * family.cluster_across), clusters);
    // Each warpgroup stores 16 columns at a time, and each block loads whole swizzles of 8.
    const int unit =
        std::max((is_k_major ? 16 : 64) * groups_across(family.rows), 8 * family.cluster_down);
    const int columns = static_cast<int>(
        round_up(ceil_div(task.n, waves * clusters / down * family.cluster_across), unit));
    const GemmConfig config = config_of(columns);
    const auto is_same = [&](const GemmConfig& other) {
      return std::tie(other.rows, other.columns, other.cluster, other.ping_pong) ==
             std::tie(config.rows, config.columns, config.cluster, config.ping_pong);
    };
    const bool is_standard =
        !is_swapped && family.cluster_across == 1 && std::ranges::any_of(kWgmmaConfigs, is_same);
    if (!is_standard && columns >= family.narrowest && columns <= family.widest &&
        (waves > 1 || family.rows == 64 || !family.ping_pong))
      configs.push_back(config);
  }
  offer_all(chooser, task, configs);
}

/// Whether the kernel can store the product's transpose. Where a is K-major, its rows can then be
/// the side that is fitted. A few rows gain more from fitting a K-major b.
bool can_swap(const MatmulTask& task) {
  if (task.m <= 128 && task.b.stored.row_stride == 1) return false;
  return task.a.is<Strided>() && is_half(task.c.dtype) && task.a.dtype() != float32 &&
         alignment_of(task.c, task.n) == 16;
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
    task.a.is<TwoOfFour>() ? offer_all(chooser, task, kSparseWgmmaConfigs)
                           : offer_all(chooser, task, kWgmmaConfigs);
    offer_fitted_tiles(chooser, task, false);
    if (can_swap(task)) offer_fitted_tiles(chooser, *task.transposed(), true);
  } else if (wmma_runs) {
    const InputForm form(task, MatmulKernel::kWmma, warps_take_float8(task, chooser.hardware()));
    offer_warp_kernels(chooser, form, repacking_us(chooser, form));
  }
}

}  // namespace numweft::cuda
