// When a float64 product can be emulated, what that costs, and how it is cut into panels.

#include <algorithm>

#include "backends/cuda/gemm/warp_choice.h"
#include "backends/cuda/ozaki/ozaki.h"
#include "backends/cuda/runtime/cards.h"

namespace numweft::cuda {
namespace {

constexpr int kHopper = 90;
/// measure_lines.cuh shows that the bound holds from here on.
constexpr int64_t kShortestSum = 64;
/// A longer sum of products of bytes would not fit in 32 bits.
constexpr int64_t kLongestSum = 65536;
/// Panels are whole tiles of any kernel.
constexpr int64_t kPanelStep = 256;

MatmulKernel kernel_for_bytes(const gpu::Hardware& hardware) {
  return hardware.capability == kHopper ? MatmulKernel::kWgmma : MatmulKernel::kWmma;
}

int64_t most_workspace_bytes(const gpu::Hardware& hardware) {
  return std::min(hardware.memory_bytes / 16, int64_t{4} << 30);
}

std::string_view emulation_obstacle(const MatmulTask& task, const gpu::Hardware& hardware) {
  if (task.precision == Precision::kFma) return "emulates float64, which precision \"fma\" forbids";
  if (task.groups() != nullptr) return "cannot emulate a grouped float64 product";
  if (task.k < kShortestSum || task.k > kLongestSum)
    return "emulates float64 only for an inner dimension from 64 to 65536";
  if (OzakiPanel(task, hardware).workspace_bytes() > most_workspace_bytes(hardware))
    return "would take over 1/16 of the card's memory to emulate float64";
  return "";
}

/// The tile of the products of residues on Hopper, and its cost as measured on an H100.
PricedConfig hopper_byte_config() {
  constexpr int kStages = 4;
  // Beside the stages: room to align them, the boxes that `Ring` leaves free, and the barriers.
  constexpr int kSharedBytes = kStages * (128 + 256) * 128 + 1024 + 16 * 2048 + 256;
  return {{.kernel = MatmulKernel::kWgmma,
           .rows = 128,
           .columns = 256,
           .depth = 128,
           .stages = kStages,
           .cluster = 2,
           .threads = 384,
           .shared_bytes = kSharedBytes},
          {.step = 1400, .step_latency = 1400, .overhead = 3000}};
}

/// The length of equal pieces, no longer than about `longest`, that cover `size`.
int64_t even_piece(int64_t size, int64_t longest) {
  const int64_t pieces = ceil_div(size, std::max(longest / kPanelStep, int64_t{1}) * kPanelStep);
  return std::min(size, round_up(ceil_div(size, pieces), kPanelStep));
}

}  // namespace

std::string_view float64_obstacle(MatmulKernel kernel, const MatmulTask& task,
                                  const gpu::Hardware& hardware) {
  if (kernel == MatmulKernel::kWmma && warp_rates(hardware).float64 > 0) return "";
  return kernel == kernel_for_bytes(hardware) ? emulation_obstacle(task, hardware)
                                              : "needs a Hopper card (sm_90)";
}

OzakiPanel::OzakiPanel(const MatmulSizes& sizes, const gpu::Hardware& hardware)
    : rows(sizes.m), columns(sizes.n), depth(round_up(sizes.k, kResidueGroup)) {
  const int64_t room = most_workspace_bytes(hardware) / kModuli;
  // The columns of b are converted once, and the rows of a again for each panel of columns. So
  // those get most of the room, unless the rows need less.
  const int64_t few_rows = std::min(sizes.m, std::max(room / 8 / depth, kPanelStep));
  const int64_t most_rows = std::min<int64_t>(few_rows, 2048);
  columns = even_piece(sizes.n, (room - most_rows * depth) / (depth + most_rows));
  const int64_t padded = round_up(columns, kProductGroup);
  rows = even_piece(sizes.m, (room - columns * depth) / (depth + padded));
}

int64_t OzakiPanel::workspace_bytes() const {
  return kModuli * ((rows + columns) * depth + rows * round_up(columns, kProductGroup));
}

MatmulTask residue_task(const OzakiPanel& panel, Storage* workspace) {
  int64_t offset = 0;
  const auto planes = [&](int64_t lines, int64_t pitch) {
    const Matrices stack{workspace, uint8, offset, {0, lines * pitch}, pitch, 1};
    offset += kModuli * lines * pitch;
    return stack;
  };
  const Matrices a = planes(panel.rows, panel.depth);
  const Matrices b = planes(panel.columns, panel.depth).transposed();
  const Matrices c = planes(panel.rows, round_up(panel.columns, kProductGroup));
  return {{{1, kModuli}, panel.rows, panel.columns, panel.depth}, a, b, c};
}

void offer_emulated_float64(gpu::GemmChooser& chooser, MatmulKernel kernel) {
  const MatmulTask& task = chooser.task();
  const gpu::Hardware& hardware = chooser.hardware();
  if (kernel != kernel_for_bytes(hardware) || !emulation_obstacle(task, hardware).empty()) return;
  auto [config, cost] =
      kernel == MatmulKernel::kWgmma ? hopper_byte_config() : large_byte_config(hardware);
  config.moduli = kModuli;

  const OzakiPanel panel(task, hardware);
  const int64_t across = ceil_div(task.n, panel.columns);
  const auto panels = static_cast<double>(across * ceil_div(task.m, panel.rows));
  const int64_t tiles = kModuli * ceil_div(panel.columns, config.columns) * config.cluster *
                        ceil_div(panel.rows, int64_t{config.rows} * config.cluster);
  const double cycles =
      panels * static_cast<double>(ceil_div(tiles, hardware.processors)) *
      (static_cast<double>(ceil_div(panel.depth, config.depth)) * cost.step + cost.overhead);
  // Measuring reads each operand. Converting and combining move an element and its residues.
  const auto m = static_cast<double>(task.m);
  const auto n = static_cast<double>(task.n);
  const auto k = static_cast<double>(task.k);
  const double bytes =
      8 * (m + n) * k + (8 + kModuli) * ((static_cast<double>(across) * m + n) * k + m * n);
  constexpr double kLaunchUs = 4;
  const double each_us = cycles / hardware.cycles_per_us + 1.2 * bytes / hardware.bytes_per_us +
                         kLaunchUs * (4 + 3 * panels);
  // A product that falls back has spent time on measuring, so a narrow gain is not taken.
  constexpr double kCaution = 1.05;
  chooser.offer(config, kCaution * static_cast<double>(task.batch_count()) * each_us);
}

}  // namespace numweft::cuda
