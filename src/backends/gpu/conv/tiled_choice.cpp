// The tile and the splits of the portable implicit GEMM.

#include <algorithm>

#include "backends/gpu/conv/tiled_conv.h"
#include "primitives/map.h"

namespace numweft::gpu {
namespace {

Tiling choose_tiling(const ConvTask& task, const Hardware& hardware) {
  struct Candidate {
    int rows;
    int columns;
    /// The share of a multiprocessor's 128 multiply-adds a cycle that it reaches.
    double efficiency;
  };
  constexpr std::array<Candidate, 6> kCandidates{{{64, 64, 0.45},
                                                  {128, 32, 0.38},
                                                  {32, 128, 0.38},
                                                  {128, 64, 0.58},
                                                  {64, 128, 0.58},
                                                  {128, 128, 0.7}}};
  const ProductSizes sizes(task);
  const int64_t steps = ceil_div(sizes.depth, kTileDepth);
  const auto results = static_cast<double>(element_count(task.result_shape()));
  Tiling best{};
  double best_cycles = 0;
  for (const auto& [rows, columns, efficiency] : kCandidates) {
    // Wider sums would not fit in the registers of the larger tiles.
    const bool fits =
        tile_shared_bytes(rows, columns, task.accumulator()) <= hardware.shared_bytes &&
        (rows * columns <= 4096 || (task.accumulator() == float32 && !hardware.is_software));
    if (!fits && best.splits > 0) continue;
    const int64_t tiles = task.groups * element_count(sizes.phases) * ceil_div(sizes.rows, rows) *
                          ceil_div(sizes.columns, columns);
    const double step = rows * columns * kTileDepth / (128 * efficiency);
    for (int64_t splits = 1;
         splits == 1 || (splits <= steps / 4 && tiles * splits <= 8 * int64_t{hardware.processors});
         splits += 1 + splits / 16) {
      const auto turns = static_cast<double>(ceil_div(tiles * splits, hardware.processors));
      const double joining = 4 + 8 * results * static_cast<double>(splits) / hardware.bytes_per_us;
      // One group alone cannot hide the wait for its loads.
      const double cycles =
          static_cast<double>(ceil_div(steps, splits) + 2) * (turns * step + 400) +
          (splits > 1 ? joining * hardware.cycles_per_us : 0);
      if (best.splits > 0 && cycles >= best_cycles) continue;
      best = {rows, columns, splits};
      best_cycles = cycles;
    }
  }
  return best;
}

}  // namespace

ProductSizes::ProductSizes(const ConvTask& task) {
  int64_t pixels = task.batch;
  int64_t terms = round_up(task.source_channels(), kTileChunk);
  for (int d = 0; d < kConvAxes; ++d) {
    const Sweep sweep = task.sweep(d);
    pixels *= sweep.places();
    terms *= ceil_div(task.axes[d].taps, std::abs(sweep.tap_step));
    phases.push_back(std::min(sweep.phases, sweep.length));
  }
  const bool sums_pixels = task.computes == ConvRole::kFilters;
  rows = sums_pixels ? task.filter_count : pixels;
  columns = sums_pixels ? terms : task.result_channels();
  depth = sums_pixels ? pixels : terms;
}

void convolve_in_tiles(GpuBackend& backend, const ConvTask& given) {
  ConvTask task = given;
  Tensor packed;
  // Filters whose taps are adjacent would be read one element to a sector, for every tile.
  constexpr int64_t kLeastProductsToPack = int64_t{1} << 27;
  const Dims shape = task.shape_of(ConvRole::kFilters);
  if (task.computes != ConvRole::kFilters && task.filters.strides[kChannelDim] > 1 &&
      task.channels >= 8 && element_count(shape) >= kLeastProductsToPack / task.output_pixels()) {
    packed = allocate_tensor("conv", shape, task.dtype(), backend);
    task.filters = Access::of(packed, shape);
    task.filters.strides = channels_last_strides(shape);
    run_copy(backend, shape, given.filters, task.filters);
  }
  const Tiling tiling = choose_tiling(task, backend.hardware());
  if (tiling.splits == 1) return launch_tiles(backend, task, tiling, {}, nullptr);
  const PartialSums partial(backend, task, tiling.splits);
  launch_tiles(backend, task.summing_into(partial.sums), tiling, partial.splits, nullptr);
  join_partial_sums(backend, task, partial.sums, partial.splits);
}

void convolve_in_tiles_if(const Tensor& condition, GpuBackend& backend, const ConvTask& task,
                          const Splits& splits) {
  launch_tiles(backend, task, {128, 64, splits.count}, splits, &condition);
}

}  // namespace numweft::gpu
