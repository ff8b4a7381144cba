#include "backends/cuda/gemm/wgmma_cost.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "backends/cuda/kernels/gemm_problem.cuh"
#include "ir/formula.h"

namespace numweft::cuda {
namespace {

using gpu::GemmConfig;

double real(int64_t count) { return static_cast<double>(count); }

/// Cycles of the tensor cores, for a step.
double multiplying(const GemmConfig& config, const MatmulTask& task, const InputForm& form) {
  constexpr double kCyclesPerElement = 64.0 / 2048;
  // One warpgroup alone leaves gaps between steps while it promotes.
  const double idling = !config.ping_pong || !form.promotes() ? 1 : form.parts == 1 ? 1.6 : 1.1;
  // With 8-bit floats, a stage that serves two blocks of rows is held for long, and the other block
  // of the cluster waits for it.
  const double coupling =
      form.promotes() && form.parts == 1 && config.rows > 128 && config.cluster > 1 ? 1.03 : 1;
  // An instruction reads its rows of a however narrow it is.
  return config.rows * (config.columns * kCyclesPerElement + 0.39 * groups_across(config.rows)) *
         (task.a.is<TwoOfFour>() ? 0.6 : form_of(form.split).product_count) * idling * coupling;
}

/// Cycles of TMA, for 128 bytes of a line. It takes three times as long if they straddle two of the
/// cache's lines.
double requesting(const OperandLayout& layout, const InputForm& form) {
  const int64_t pitch =
      layout.needs_repacking(form) ? 128 : layout.matrices.row_stride * itemsize(form.dtype);
  const double straddling = 1 - real(std::gcd(pitch, int64_t{128})) / 128;
  return 1.25 + 2.75 * straddling;
}

/// How many different lines of the operands the blocks of one group of multiprocessors (a GPC) load
/// in a step. Such a group asks the L2 cache once for a line that several of them want, but only
/// those of a cluster are sure to be together.
double lines_of_a_group(const GemmConfig& config, const MatmulTask& task, int processors) {
  constexpr int kGroups = 8;
  const int64_t height = int64_t{config.rows} * config.cluster_down();
  const int64_t width = int64_t{config.columns} * config.cluster_across;
  const int64_t all = gpu::rows_of_tiles(task, height) * ceil_div(task.n, width);
  const double clusters = real(std::min<int64_t>(all, processors / config.cluster));
  const double down = real(std::min(ceil_div(task.m, height), kBandRows / height));
  const double across =
      std::min(real(ceil_div(task.n, width)), real(processors) / config.cluster / down);
  const double matrices = std::max(clusters / (down * across), 1.0);
  // About so many of `count` panels are drawn by the group's clusters.
  const auto drawn = [&](double count) {
    return 1 / (1 / (count * matrices) + kGroups / clusters);
  };
  return real(std::min(task.m, height)) * drawn(down) +
         real(std::min(task.n, width)) * drawn(across);
}

}  // namespace

gpu::TileCost wgmma_cost(const GemmConfig& config, const MatmulTask& task, const InputForm& form,
                         const gpu::Hardware& hardware) {
  constexpr double kShortestStep = 180;
  constexpr double kBytesPerCycleOfAGroup = 435;
  const double bytes_per_cycle = config.cluster == 4 ? 72 : 68;
  const int parts = form_of(form.split).parts;
  // Only the rows and columns that the result has are loaded.
  const double rows = real(std::min<int64_t>(config.rows, task.m));
  const double columns = real(std::min<int64_t>(config.columns, task.n));
  const double loads = parts * 128 * (rows + columns) / bytes_per_cycle;
  // The blocks of a cluster share the requests for what they both need.
  const double requests =
      parts * (rows / config.cluster_across * requesting(OperandLayout::of_a(task, form), form) +
               columns / config.cluster_down() * requesting(OperandLayout::of_b(task, form), form));
  const double cache =
      parts * 128 * lines_of_a_group(config, task, hardware.processors) / kBytesPerCycleOfAGroup;
  // What is loaded takes its share of the card's power, even where it is not the limit.
  const double step =
      std::max({multiplying(config, task, form), loads, requests, cache, kShortestStep}) +
      0.05 * loads + 0.17 * cache;

  // A thread of a swapped tile needs a bias for just two columns.
  const ir::Formula* const formula = task.epilogue().formula;
  const double terms =
      formula != nullptr ? real(std::ssize(formula->nodes)) / (config.is_swapped ? 2 : 1) : 0;
  const double storing = std::max(rows, config.rows / 2.0) * columns * (1.0 / 14 + terms / 140);
  // In ping-pong, the other warpgroup's products hide much of every epilogue but the last, unless
  // they are few. The last has one warpgroup alone.
  const bool hides = config.ping_pong && task.k * form.parts > 2 * config.depth;
  const double last_us = hides ? 1.4 * storing / hardware.cycles_per_us : 0;
  // A cluster is slower to start, and a part of a box is slower to store. A swapped tile must gain
  // a little, to be worth compiling.
  const double starting_us = config.cluster == 1 ? 0 : config.cluster == 2 ? 0.5 : 0.25;
  const double ending_us = config.is_swapped ? 0.05 : config.columns % 64 != 0 ? 0.3 : 0;
  // The tiles that are fitted to fill the chip leave split-K and stream-K little to share out.
  const bool shares_k = config.cluster <= 2 && config.cluster_across == 1 && !config.is_swapped &&
                        groups_across(config.rows) == 1;
  // In a batch, few blocks share what a tile loads, and so it waits longer for memory.
  const double between_tiles = task.batch_count() == 1 ? 100 : hides ? 500 : 1600;
  const double area = config.rows * config.columns;
  gpu::TileCost cost{.step = step,
                     .step_latency = step,
                     .overhead = between_tiles + (hides ? 0.2 : 1) * storing,
                     .preparation_us = starting_us + last_us + ending_us,
                     .fix_up = shares_k && config.columns % 64 == 0
                                   ? 700 + area / (config.ping_pong ? 6.5 : 13)
                                   : 0,
                     .idle_penalty = 0.26};
  if (!shares_k) cost.shortest_split = std::numeric_limits<int>::max();
  return cost;
}

}  // namespace numweft::cuda
