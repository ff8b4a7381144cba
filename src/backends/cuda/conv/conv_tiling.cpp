// The tiles of the convolution kernels, and their cost model.

#include <algorithm>
#include <array>

#include "backends/cuda/conv/conv_plan.h"

namespace numweft::cuda {
namespace {

constexpr ConvTiling wgmma(int rows, int columns, bool ping_pong) {
  // Room to align the ring, two boxes for each of eight warps, and the barriers.
  constexpr int kFixedBytes = 1024 + 16 * 2048 + 256;
  const int stage = (rows + columns) * 128;
  const int stages = ((227 << 10) - kFixedBytes) / stage;
  return {rows, columns, ping_pong, stages, 384, stages * stage + kFixedBytes};
}

constexpr ConvTiling wmma(int rows, int columns, int stages) {
  return {rows, columns, false, stages, rows * columns / 64, stages * (rows + columns) * 128};
}

/// Each tile is a kernel to compile, so these are only the ones that win somewhere.
constexpr std::array kWgmmaTilings{wgmma(128, 128, true), wgmma(128, 192, false),
                                   wgmma(256, 64, true),  wgmma(64, 192, true),
                                   wgmma(128, 64, true),  wgmma(64, 64, true)};
/// With promotion, a step's partial sums need registers beside the totals.
constexpr std::array kPromotingTilings{wgmma(128, 128, false), wgmma(128, 64, false),
                                       wgmma(64, 128, true), wgmma(64, 64, true)};

constexpr std::array kWmmaTilings{wmma(128, 128, 3), wmma(128, 64, 3), wmma(64, 128, 3),
                                  wmma(64, 64, 3)};
/// sm_75 has no asynchronous copies, so two stages are all it can use.
constexpr std::array kTuringTilings{wmma(128, 64, 2), wmma(64, 128, 2), wmma(64, 64, 2)};

/// The time of the slowest multiprocessor, in cycles.
double cycles_of(const ConvTask& task, const ImplicitProduct& product, const ConvTiling& tiling,
                 const gpu::Hardware& hardware, bool uses_wgmma, Split split) {
  constexpr double kLoadedBytesPerCycle = 56;
  const double area = tiling.rows * tiling.columns;
  const double products = area * 64 / (uses_wgmma ? 2048 : 768) * form_of(split).product_count;
  const double loads =
      form_of(split).parts * 128 * (tiling.rows + tiling.columns) / kLoadedBytesPerCycle;
  const double step = std::max(products, loads) + 0.15 * loads;
  const int64_t tiles = product.tiles(task, tiling) * tiling.splits;
  const auto turns = static_cast<double>(ceil_div(tiles, hardware.processors));
  const auto deepest = static_cast<double>(ceil_div(product.steps, tiling.splits));
  const double average = deepest * static_cast<double>(product.all_steps) /
                         static_cast<double>(product.steps * product.phases);
  const double multiplying = step * (deepest + (turns - 1) * average);
  const double storing = 400 + area / (tiling.ping_pong ? 8 : 12);
  // In ping-pong, one warpgroup stores while the other multiplies.
  return tiling.ping_pong ? std::max(multiplying + storing, turns * storing / 2 + step * deepest)
                          : multiplying + turns * storing;
}

}  // namespace

ImplicitProduct::ImplicitProduct(const ConvTask& task) : pixels(task.batch) {
  const int64_t chunks = ceil_div(task.source_channels(), 64);
  steps = chunks;
  for (int d = 0; d < kConvAxes; ++d) {
    const Sweep sweep = task.sweep(d);
    pixels *= sweep.places();
    phases *= sweep.phases;
    steps *= ceil_div(sweep.axis.taps, std::abs(sweep.tap_step));
  }
  all_steps = chunks * task.taps();
  rows = pixels;
  columns = task.result_channels();
  if (task.computes != ConvRole::kFilters) return;
  rows = task.filter_count;
  columns = 64 * all_steps;
  steps = all_steps = ceil_div(pixels, 64);
}

ConvTiling choose_tiling(const ConvTask& task, const gpu::Hardware& hardware, bool uses_wgmma,
                         Split split) {
  const ImplicitProduct product(task);
  const auto results = static_cast<double>(element_count(task.result_shape()));
  using Tilings = std::span<const ConvTiling>;
  const Tilings tilings = split != Split::kNone      ? Tilings(kPromotingTilings)
                          : uses_wgmma               ? Tilings(kWgmmaTilings)
                          : hardware.capability < 80 ? Tilings(kTuringTilings)
                                                     : Tilings(kWmmaTilings);
  ConvTiling best = tilings.back();
  double best_us = 0;
  for (ConvTiling tiling : tilings) {
    // Three blocks of columns suit the taps of a filter's gradient alone.
    if (tiling.columns == 192 && task.computes != ConvRole::kFilters) continue;
    const int64_t tiles = product.tiles(task, tiling);
    // Splits are worth trying where they fill a whole number of waves.
    for (int waves = 0; waves <= 3; ++waves) {
      const int64_t wanted = std::clamp<int64_t>(waves * hardware.processors / tiles, 1,
                                                 std::max<int64_t>(product.steps / 4, 1));
      tiling.splits = ceil_div(product.steps, ceil_div(product.steps, wanted));
      const double joining =
          4 + 8 * results * static_cast<double>(tiling.splits) / hardware.bytes_per_us;
      const double us =
          cycles_of(task, product, tiling, hardware, uses_wgmma, split) / hardware.cycles_per_us +
          (tiling.splits > 1 ? joining : 0);
      if (best_us > 0 && us >= best_us) continue;
      best = tiling;
      best_us = us;
    }
  }
  return best;
}

}  // namespace numweft::cuda
