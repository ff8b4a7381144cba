#include "backends/gpu/gemm/gemm_choice.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>

#include "base/errors.h"

namespace numweft::gpu {
namespace {

/// What the kernel that adds up split-K's partial sums costs, before it moves any bytes.
constexpr double kSecondPassUs = 2.5;
/// The partial sums stay in the L2 cache, which is about this much faster than memory.
constexpr double kCacheSpeedUp = 1.5;
/// What stream-K must save to be worth its workspace.
constexpr double kStreamKUs = 1;
/// What that kernel costs more on WebGPU, which leaves the card idle between two kernels.
constexpr double kWebGpuBarrierUs = 1.5;

}  // namespace

std::string_view forced_config() {
  constexpr const char* kName = "NUMWEFT_MATMUL_CONFIG";
  static const bool is_set = std::getenv(kName) != nullptr;
  const char* text = is_set ? std::getenv(kName) : nullptr;
  return text != nullptr ? text : "";
}

std::string GemmConfig::describe(int64_t k) const {
  if (kernel == MatmulKernel::kAutomatic) return "a reduction of products";
  std::string text = fmt::format("{}x{}x{}", rows, columns, depth);
  if (stages > 1) text += fmt::format(" stages={}", stages);
  if (cluster > 1) text += fmt::format(" cluster={}", cluster_down());
  if (cluster_across > 1) text += fmt::format("x{}", cluster_across);
  if (is_swapped) text += " swapped";
  if (streams_weights) text += " streamed";
  if (team_down > 0) text += fmt::format(" compact={}x{}", team_down, team_across);
  if (moduli > 0) text += fmt::format(" moduli={}", moduli);
  if (tail_rows > 0) text += fmt::format(" tail-split-k={}", ceil_div(k, tail_depth));
  if (ping_pong) text += " ping-pong";
  if (stream_k.pieces > 0) text += fmt::format(" stream-k={}", stream_k.pieces);
  if (split_depth > 0) text += fmt::format(" split-k={}", ceil_div(k, split_depth));
  return text;
}

int64_t GemmConfig::tiles_of(const MatmulTask& task) const {
  const int64_t height = int64_t{rows} * cluster_down();
  const int64_t width = int64_t{columns} * cluster_across;
  return cluster * (is_swapped ? rows_of_tiles(task, width) * ceil_div(task.n, height)
                               : rows_of_tiles(task, height) * ceil_div(task.n, width));
}

int64_t distinct_matrices(const MatmulTask& task, const Matrices& matrices) {
  return (matrices.batch_strides[0] != 0 ? task.batch[0] : 1) *
         (matrices.batch_strides[1] != 0 ? task.batch[1] : 1);
}

int64_t rows_of_tiles(const MatmulTask& task, int64_t tile_rows) {
  // Each group may leave one row of tiles partly empty, and so may the rows after the last group.
  return task.a.is<RowGroups>() ? task.m / tile_rows + task.batch[1] + 1
                                : task.batch_count() * ceil_div(task.m, tile_rows);
}

bool is_row_major(const Matrices& matrices, int64_t rows, int64_t columns) {
  if (rows == 1) return matrices.column_stride == 1 || matrices.column_stride % 8 != 0;
  if (columns == 1) return matrices.row_stride != 1 && matrices.row_stride % 8 == 0;
  return std::abs(matrices.column_stride) <= std::abs(matrices.row_stride);
}

GemmChooser::GemmChooser(const MatmulTask& task, const Hardware& hardware)
    : task_(task), hardware_(hardware), forced_(forced_config()) {
  if (!forced_.empty())
    std::sscanf(forced_.data(), "%dx%d", &forced_rows_, &forced_columns_);  // NOLINT
  const auto bytes = [&](const Matrices& matrices, int64_t rows, int64_t columns) {
    return static_cast<double>(distinct_matrices(task, matrices) * rows * columns *
                               itemsize(matrices.dtype));
  };
  memory_us_ = (bytes(task.a.stored, task.m, task.k) + bytes(task.b.stored, task.k, task.n) +
                bytes(task.c, task.m, task.n)) /
               hardware.bytes_per_us;
}

void GemmChooser::refuse(MatmulKernel kernel, FunctionRef<std::string()> reason) const {
  if (task_.kernel != kernel) return;
  fail<ValueError>("matmul: kernel \"{}\" {}", name_of(kernel), reason());
}

void GemmChooser::offer_cycles(const GemmConfig& config, double cycles, double extra_us) {
  const double compute_us = cycles / hardware_.cycles_per_us;
  // The smaller of the two never hides completely behind the larger.
  offer(config,
        std::max(compute_us, memory_us_) + 0.2 * std::min(compute_us, memory_us_) + extra_us);
}

void GemmChooser::offer_stream_k(GemmConfig config, const TileCost& cost, int64_t tiles) {
  constexpr int kMostPieces = 4;
  const int64_t clusters = hardware_.processors / config.cluster;
  const int64_t rounds = tiles / config.cluster / clusters;
  const int64_t owners = tiles / config.cluster % clusters;
  if (owners == 0) return;
  const auto steps = static_cast<double>(ceil_div(task_.k, config.depth));
  const double whole = static_cast<double>(rounds) * (steps * cost.step + cost.overhead);
  const double fix_up_steps = cost.fix_up / cost.step;
  for (int pieces = 1; pieces <= kMostPieces; ++pieces) {
    const auto turns = static_cast<double>(ceil_div(owners * pieces, clusters - owners));
    if (pieces > 1 && turns > 1) return;
    // Each contributor should have stored its partial sums just as the owner comes to add them.
    // Contributors load tiles that no other group shares in L2, and so are a little slower. Between
    // two turns, they also wait to hear whether the owner has left the tile to them.
    config.stream_k = {pieces, 0, static_cast<int>(fix_up_steps)};
    const double left = steps - config.stream_k.all_steps() - fix_up_steps * (2.8 * turns - 1.8);
    config.stream_k.steps = static_cast<int>(left / (pieces + 1.1 * turns));
    if (config.stream_k.steps < 1) return;
    const double last = (steps - config.stream_k.all_steps()) * cost.step + pieces * cost.fix_up;
    offer_cycles(config, whole + last + cost.overhead, cost.preparation_us + kStreamKUs);
  }
}

void GemmChooser::offer(GemmConfig config, const TileCost& cost) {
  const int64_t tiles = config.tiles_of(task_);
  const auto offer_splits = [&](int64_t pieces, int64_t depth, double extra_us) {
    const int64_t turns = ceil_div(tiles * pieces, hardware_.processors);
    const auto steps = static_cast<double>(ceil_div(depth, config.depth));
    // Groups that share a multiprocessor hide one another's waits, but not one another's work.
    const double busy = static_cast<double>(turns) * steps * cost.step;
    const auto waves = static_cast<double>(ceil_div(turns, cost.resident));
    const double cycles = std::max(busy, waves * steps * cost.step_latency) + waves * cost.overhead;
    const double idle =
        std::max(1 - static_cast<double>(tiles * pieces) / hardware_.processors, 0.0);
    offer_cycles(config, cycles,
                 cost.preparation_us + extra_us + cost.idle_penalty * idle * memory_us_);
  };
  // A group of average depth stands for all. Its last step is half empty.
  if (task_.a.is<DepthGroups>())
    return offer_splits(1, task_.k / task_.batch[1] + config.depth / 2, 0);
  offer_splits(1, task_.k, 0);
  if (cost.fix_up > 0) offer_stream_k(config, cost, tiles);

  const int64_t room = int64_t{hardware_.processors} * cost.resident / tiles;
  if (task_.batch[0] > 1 || task_.a.is<RowGroups>() || task_.semiring() != Semiring::kPlusTimes)
    return;
  const auto sums_bytes =
      static_cast<double>(task_.batch_count() * task_.m * task_.n * itemsize(task_.accumulator()));
  const bool is_cuda = hardware_.capability > 0;
  const int64_t shortest_split = is_cuda ? cost.shortest_split : 64;
  // An epilogue then takes a kernel of its own.
  const double epilogue_us = task_.epilogue().formula != nullptr
                                 ? kSecondPassUs + 2 * sums_bytes / hardware_.bytes_per_us
                                 : 0;
  const double second_pass_us = kSecondPassUs + (is_cuda ? 0 : kWebGpuBarrierUs + epilogue_us);
  const auto offer_split_k = [&](int64_t wanted) {
    config.split_depth = round_up(ceil_div(task_.k, wanted), std::max(config.depth, 64));
    const int64_t pieces = ceil_div(task_.k, config.split_depth);
    offer_splits(pieces, config.split_depth,
                 second_pass_us + 2 * static_cast<double>(pieces) * sums_bytes /
                                      (kCacheSpeedUp * hardware_.bytes_per_us));
  };
  for (int64_t wanted = std::min(room, task_.k / shortest_split); wanted > 1; wanted /= 2)
    offer_split_k(wanted);
  if (!cost.splits_over_waves) return;
  // The limit on waves bounds the memory of the partial sums.
  const int64_t most_waves = 4 + cost.resident;
  const int64_t most =
      std::min({most_waves * hardware_.processors / tiles, task_.k / shortest_split, room + 8});
  for (int64_t wanted = std::max<int64_t>(room + 1, 2); wanted <= most; ++wanted)
    offer_split_k(wanted);
}

void GemmChooser::offer(const GemmConfig& config, double microseconds) {
  // Writing every name for each product would take longer than a small product does.
  if (forced_rows_ > 0 && (config.rows != forced_rows_ || config.columns != forced_columns_)) {
    other_tiles_.emplace_back(config.rows, config.columns);
    return;
  }
  if (!forced_.empty() && config.describe(task_.k) != forced_) {
    passed_over_ += fmt::format(" \"{}\"", config.describe(task_.k));
    return;
  }
  if (!best_ || microseconds < best_us_) {
    best_ = config;
    best_us_ = microseconds;
  }
}

GemmConfig GemmChooser::best() const {
  if (!best_) {
    std::string tiles = " tiles of";
    for (const auto& [rows, columns] : std::set(other_tiles_.begin(), other_tiles_.end()))
      tiles += fmt::format(" {}x{}", rows, columns);
    fail<ValueError>("matmul: NUMWEFT_MATMUL_CONFIG is {}, but this product takes{}",
                     quote(forced_), passed_over_.empty() ? tiles : passed_over_);
  }
  return *best_;
}

}  // namespace numweft::gpu
