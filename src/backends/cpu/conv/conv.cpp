// Convolutions on the CPU: the choice of what the vectors' lanes run along.

#include <bit>

#include "backends/cpu/conv/amx_conv.h"
#include "backends/cpu/conv/window.h"
#include "backends/cpu/kernels.h"

namespace numweft::cpu {
namespace {

/// The share of the lanes that do useful work, when they run along `count` elements.
double occupancy(int64_t count, int lanes) {
  return static_cast<double>(count) / static_cast<double>(round_up(count, lanes));
}

Lanes choose_lanes(const ConvTask& task) {
  const int lanes = tile_kernels(task.accumulator()).lanes;
  const bool packs_groups = task.channels == task.filter_count && task.channels < lanes &&
                            std::has_single_bit(static_cast<uint64_t>(task.channels));
  const double of_channels =
      occupancy(task.result_channels() * (packs_groups ? task.groups : 1), lanes);
  // Loads along pixels are not aligned, and the lines of an image are short.
  const double of_pixels = 0.6 * occupancy(task.sweep(2).places(), lanes);
  if (of_pixels > of_channels) return Lanes::kPixels;
  return packs_groups ? Lanes::kGroups : Lanes::kChannels;
}

}  // namespace

void convolve(const ConvTask& task) {
  const bool has_small_groups = task.groups > 1 && task.channels * task.filter_count < 1024;
  if (!has_small_groups && convolve_as_product(backend(), task)) return;
  if (suits_amx(task))
    return task.computes == ConvRole::kFilters ? sum_filters_on_amx(task) : slide_on_amx(task);
  if (slide_depthwise(task)) return;
  const Lanes lanes = choose_lanes(task);
  task.computes == ConvRole::kFilters ? sum_filters(task, lanes) : slide_filters(task, lanes);
}

}  // namespace numweft::cpu
