#include "backends/cuda/gemm/compact_choice.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/gemm/kernels/compact_layout.cuh"
#include "backends/cuda/gemm/operands.h"
#include "backends/cuda/runtime/cards.h"

namespace numweft::cuda {
namespace {

using gpu::GemmConfig;

/// A warp copies a line of a tile in one instruction.
constexpr int kLongestLineBytes = 512;

/// The most that a warp takes of a tile.
struct Share {
  int rows;
  int sums_bytes;
};

/// The least multiple of `unit` with which `warps` warps cover `size` in as few tiles as they would
/// with `most` each.
int fitted_share(int64_t size, int warps, int most, int unit) {
  const int64_t tiles = ceil_div(size, warps * most);
  return narrow(round_up(ceil_div(size, tiles * warps), unit));
}

class CompactProduct {
 public:
  CompactProduct(const MatmulTask& task, const gpu::Hardware& hardware)
      : task_(task),
        hardware_(hardware),
        size_(itemsize(task.a.dtype())),
        a_(OperandLayout::of_a(task, InputForm::in_place(task.a.dtype()))),
        b_(OperandLayout::of_b(task, InputForm::in_place(task.a.dtype()))) {}

  bool has_adjacent_elements() const {
    return a_.matrices.column_stride == 1 && b_.matrices.column_stride == 1;
  }

  /// The tile of a team of `down` by `across` warps that each take at most `share`, with steps
  /// of about `warp_bytes` for each warp. There is none if a warp would have nothing to do.
  std::optional<GemmConfig> fit(int down, int across, Share share, int warp_bytes) const {
    const int unit = size_ == 2 ? 16 : 8;
    const auto within_a_line = [&](const OperandLayout& layout, int warps, int most) {
      return layout.is_k_major ? most : std::min(most, kLongestLineBytes / size_ / warps);
    };
    const int rows = fitted_share(task_.m, down, within_a_line(a_, down, share.rows), 16);
    const int most_columns = std::min(share.sums_bytes / (size_ == 2 ? 4 : 8) / rows, 64);
    const int columns =
        fitted_share(task_.n, across, within_a_line(b_, across, most_columns / unit * unit), unit);
    if ((down - 1) * rows >= task_.m || (across - 1) * columns >= task_.n) return std::nullopt;
    const int warps = down * across;
    GemmConfig config{.kernel = MatmulKernel::kWmma,
                      .rows = down * rows,
                      .columns = across * columns,
                      .threads = 32 * (warps > 1 ? warps : kLoneWarpsOfABlock),
                      .team_down = down,
                      .team_across = across};
    const auto line_bytes = std::clamp<uint64_t>(
        std::bit_floor<uint64_t>(warp_bytes * warps / (config.rows + config.columns)), 64,
        size_ == 2 ? 128 : 256);
    config.depth = std::max(narrow(std::min(line_bytes / size_, std::bit_ceil<uint64_t>(task_.k))),
                            slice_of(size_));
    config.stages = task_.k >= 4 * config.depth && task_.k >= 256 ? 3
                    : task_.k > config.depth                      ? 2
                                                                  : 1;
    const int stage = panel_bytes(config.rows, config.depth, size_, a_.is_k_major) +
                      panel_bytes(config.columns, config.depth, size_, b_.is_k_major);
    // A long k may be split, and then sums are stored. A run of the result may start anywhere in a
    // chunk of 16 bytes.
    const int stored = itemsize(config.stages > 2 ? task_.accumulator() : task_.c.dtype);
    const int result = config.rows * result_pitch(config.columns) * stored + 16;
    config.shared_bytes = teams_of(config) * std::max(config.stages * stage, result);
    return config;
  }

  // Fitted to the times of about 400 configurations of 100 products on an H100.
  gpu::TileCost cost_of(const GemmConfig& config) const {
    const int warps = config.team_down * config.team_across;
    const int area = config.rows * config.columns;
    const auto steps = static_cast<double>(ceil_div(task_.k, config.depth));
    const double depth = static_cast<double>(round_up(task_.k, slice_of(size_))) / steps;
    const WarpRates rates = warp_rates(hardware_);
    const double products = area * depth / (size_ == 2 ? rates.float16 : rates.float64);
    const OperandCost a = cost_of(a_, config, config.rows, config.team_across, depth);
    const OperandCost b = cost_of(b_, config, config.columns, config.team_down, depth);
    const double others = a.cycles + b.cycles + 34 * warps;
    const double loads = (a.bytes + b.bytes) / 90;
    const auto rows = static_cast<double>(std::min<int64_t>(config.rows, task_.m));
    const auto columns = static_cast<double>(std::min<int64_t>(config.columns, task_.n));
    // A misaligned row of a tile is stored in pieces, and has part of a sector at each end.
    const bool stores_pieces = task_.n > config.columns && alignment_of(task_.c, task_.n) < 16;
    const double storing = 25 * warps + 0.028 * area +
                           rows * (0.024 * columns * itemsize(task_.c.dtype) +
                                   (stores_pieces ? 3 + 0.05 * columns : 0));
    const int blocks =
        std::min((hardware_.shared_bytes + kReservedBytes) / (config.shared_bytes + kReservedBytes),
                 blocks_by_registers(area / warps, size_, config.threads));
    const int resident = std::max(blocks, 1) * teams_of(config);
    const double busy = std::max({products, others, loads}) + 0.12 * std::min(products, others) +
                        0.66 * loads + storing / steps;
    // With few warps, a multiprocessor idles while they wait.
    return {.step = busy * (0.8 + 3.2 / (resident * warps)),
            .step_latency =
                690.0 / config.stages + 3.2 * products / std::min(warps, 4) + 5.2 * others / warps,
            .overhead = 100 + 2 * storing / warps,
            .resident = resident,
            .shortest_split = 128};
  }

 private:
  /// What a step of one operand takes of a multiprocessor, and loads.
  struct OperandCost {
    double cycles;
    double bytes;
  };

  /// The tile has `outer` of its rows or columns, and each is read by `readers` warps.
  OperandCost cost_of(const OperandLayout& layout, const GemmConfig& config, int outer, int readers,
                      double depth) const {
    constexpr double kCyclesOfACopy = 2.4;
    constexpr double kCyclesToAlign = 20;
    const auto inside = static_cast<double>(
        std::min<int64_t>(outer, layout.is_k_major ? layout.count : layout.length));
    const double bytes = inside * depth * size_;
    const double elements_read = outer * readers * depth;
    // float32 is read no faster than it is converted.
    const double reading = elements_read * (size_ == 4 ? 1.0 / 16 : size_ / 128.0);
    if (is_one_run(layout, config, outer))
      return {reading + kCyclesOfACopy * bytes / 512 + (size_ == 2 ? elements_read / 17 : 0),
              bytes};
    const auto lanes = static_cast<double>(
        std::bit_ceil<uint64_t>((layout.is_k_major ? config.depth : outer) * size_ / 16));
    const double copies = (layout.is_k_major ? outer : config.depth) * lanes / 32;
    const double lines = layout.is_k_major ? inside : depth;
    const bool is_aligned = layout.is_aligned();
    const bool straddles_sectors = layout.matrices.row_stride * size_ % 32 != 0;
    return {reading + lines * (is_aligned ? 0.2 : 0.4) +
                copies * (kCyclesOfACopy + (size_ == 2 && !is_aligned ? kCyclesToAlign : 0)),
            bytes + (straddles_sectors ? 70 * lines : 0)};
  }

  const MatmulTask& task_;
  const gpu::Hardware& hardware_;
  int size_;
  OperandLayout a_;
  OperandLayout b_;
};

bool suits(const MatmulTask& task, const gpu::Hardware& hardware) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  // Larger products have the arithmetic to pay for repacking, or for parts.
  constexpr int64_t kLargestShortSide = 512;
  const DType dtype = task.a.dtype();
  // The kernels for large float64 products fetch the tile that an update reads ahead of time.
  const bool is_wide = dtype == float64
                           ? std::min(task.m, task.n) < 128 || task.epilogue().operands.empty()
                           : dtype == float32 && task.precision != Precision::kFma;
  const bool takes_dtype =
      is_half(dtype) || (is_wide && warp_rates(hardware).float64 >= hardware.float32_rate);
  return hardware.capability >= 80 && takes_dtype && task.kernel == MatmulKernel::kAutomatic &&
         task.a.is<Strided>() && task.semiring() == Semiring::kPlusTimes &&
         std::min({task.m, task.n, task.k}) <= kLargestShortSide &&
         std::max({task.m, task.n, task.k}) <= kLimit &&
         gpu::rows_of_tiles(task, 16) * ceil_div(task.n, 8) <= kLimit;
}

}  // namespace

bool is_one_run(const OperandLayout& layout, const GemmConfig& config, int outer) {
  // Longer lines fill enough of their chunks, and those of whole chunks would share banks.
  constexpr int kLongestBytes = 64;
  const int64_t bytes = layout.length * itemsize(layout.matrices.dtype);
  return config.team_down > 0 && layout.matrices.row_stride == layout.length &&
         layout.length <= (layout.is_k_major ? config.depth : outer) && bytes < kLongestBytes &&
         bytes % 16 != 0;
}

void offer_compact_kernels(gpu::GemmChooser& chooser) {
  constexpr auto kTeams = std::to_array<std::array<int, 2>>(
      {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}});
  constexpr auto kShares = std::to_array<Share>({{16, 2048}, {32, 4096}, {32, 9216}, {48, 12288}});
  if (!suits(chooser.task(), chooser.hardware())) return;
  const CompactProduct product(chooser.task(), chooser.hardware());
  if (!product.has_adjacent_elements()) return;
  // The estimates for multiply-adds are those of large, aligned tiles. On these shapes they took up
  // to four times as long. They keep vectors, and matrices that would leave our tiles empty.
  const MatmulTask& task = chooser.task();
  if (std::min(task.m, task.n) > (task.k < 128 ? 1 : 2) && std::max({task.m, task.n, task.k}) > 8)
    chooser.scale_earlier_offers(2.2);
  for (const auto [down, across] : kTeams) {
    InlineVector<std::array<int, 3>, 8> offered;
    for (const Share share : kShares) {
      for (const int warp_bytes : {4096, 8192}) {
        const std::optional<GemmConfig> config = product.fit(down, across, share, warp_bytes);
        if (!config || config->shared_bytes + kReservedBytes > chooser.hardware().shared_bytes)
          continue;
        // The highest shares cost registers, and so are only for matrices that they cover at once.
        if (share.rows > 32 && config->rows < task.m) continue;
        const std::array sizes{config->rows, config->columns, config->depth};
        if (std::ranges::find(offered, sizes) != offered.end()) continue;
        offered.push_back(sizes);
        chooser.offer(*config, product.cost_of(*config));
      }
    }
  }
}

}  // namespace numweft::cuda
