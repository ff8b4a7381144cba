// The loops around the CPU's kernels for quantised and narrow weights.

#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/memory.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "backends/cpu/weights/weight_kernels.h"
#include "primitives/map.h"

namespace numweft::cpu {
namespace {

/// So many rows of x stay in the L2 cache while the weights stream past them.
constexpr int64_t kPanelRows = 64;

Access float_rows(Storage& storage, int64_t pitch) {
  return Matrices{&storage, float32, 0, {}, pitch, 1}.access();
}

/// The rows of x as the kernels read them.
class PreparedRows {
 public:
  explicit PreparedRows(const WeightProductTask& task)
      : row_bytes_(task.format ? task.k / kGroupWeights * int64_t{sizeof(RoundedGroup)}
                               : 4 * task.k),
        first_(task.x.address()) {
    if (task.x.dtype != float32 || (task.m > 1 && task.x.row_stride != task.k)) {
      first_ = widened_.emplace(4 * task.m * task.k).data();
      run_copy(backend(), {1, 1, task.m, task.k}, task.x.access(), float_rows(*widened_, task.k));
    }
    if (!task.format) return;
    const auto* x = reinterpret_cast<const float*>(first_);
    auto* groups = reinterpret_cast<RoundedGroup*>(rounded_.emplace(task.m * row_bytes_).data());
    const auto round_row = block_kernels(*task.format).round_row;
    parallel_ranges(task.m * task.k / kGroupWeights, kGrainSize / kGroupWeights,
                    [&](int64_t begin, int64_t end) {
                      round_row(x + begin * kGroupWeights, end - begin, groups + begin);
                    });
    first_ = rounded_->data();
  }

  const std::byte* row(int64_t index) const { return first_ + index * row_bytes_; }

 private:
  int64_t row_bytes_;
  const std::byte* first_;
  std::optional<Scratch> widened_;
  std::optional<Scratch> rounded_;
};

struct Panel {
  int64_t group;
  int64_t first_row;
  int64_t rows;
};

/// The panels cover the rows from 0 on, up to the end of the last group.
std::vector<Panel> panels_of(const WeightProductTask& task) {
  std::vector<Panel> panels;
  int64_t row = 0;
  for (int64_t group = 0; group < task.groups(); ++group) {
    const int64_t end =
        task.group_ends == nullptr
            ? task.m
            : std::min<int64_t>(
                  reinterpret_cast<const int32_t*>(address_of(*task.group_ends))[group], task.m);
    for (; row < end; row += panels.back().rows)
      panels.push_back({group, row, std::min(kPanelRows, end - row)});
  }
  return panels;
}

}  // namespace

void weight_product(const WeightProductTask& task) {
  const PreparedRows x(task);
  const StripKernel multiply =
      task.format ? block_kernels(*task.format).multiply : widening_kernel(task.weights.dtype);
  const int64_t tiles = task.tiles();
  const int64_t pitch = tiles * kWeightTileRows;
  Scratch buffer(4 * task.m * pitch);
  auto* const sums = reinterpret_cast<float*>(buffer.data());
  const std::vector<Panel> panels = panels_of(task);
  const int64_t covered = panels.empty() ? 0 : panels.back().first_row + panels.back().rows;
  std::fill(sums + covered * pitch, sums + task.m * pitch, 0.0F);

  const int64_t tile_work = kWeightTileRows * task.k * std::min(task.m, kPanelRows);
  parallel_ranges(
      std::ssize(panels) * tiles, ceil_div(4 * kGrainSize, tile_work),
      [&](int64_t begin, int64_t end) {
        for (int64_t item = begin; item < end; ++item) {
          const Panel& panel = panels[item / tiles];
          const int64_t tile = item % tiles;
          const int64_t column = tile * kWeightTileRows;
          if (panel.rows == kPanelRows && tile % 64 == 63) allow_stop();
          multiply({x.row(panel.first_row), panel.rows, task.k,
                    from_element(task.weights, {0, panel.group}, task.format ? tile : column, 0)
                        .address(),
                    task.weights.row_stride * itemsize(task.weights.dtype),
                    std::min<int64_t>(kWeightTileRows, task.n - column),
                    sums + panel.first_row * pitch + column, pitch});
        }
      });

  MapTask finish{&epilogue_or_cast(task.epilogue.formula, float32, task.c.dtype),
                 {1, 1, task.m, task.n},
                 {float_rows(buffer, pitch)}};
  for (const Access& input : task.with_dense(task.weights).epilogue_inputs())
    finish.operands.push_back(input);
  finish.operands.push_back(task.c.access());
  run_map(backend(), finish);
}

bool streams_weights(const MatmulTask& task) {
  // With more rows, or weights that stay in the cache, the packed kernels' arithmetic is faster.
  constexpr int64_t kFewestWeights = 1 << 18;
  return task.m <= 2 && task.n >= 256 && task.n * task.k >= kFewestWeights &&
         as_weight_product(task);
}

void dequantize(const DequantizeTask& task) {
  const auto dequantize_row = block_kernels(task.format).dequantize_row;
  const int64_t k = task.k();
  const auto* const chosen =
      task.rows != nullptr ? reinterpret_cast<const int32_t*>(address_of(*task.rows)) : nullptr;
  const Access result = Access::of(task.result, task.result.shape());
  const bool is_direct = result.dtype == float32;
  parallel_ranges(task.result_rows(), ceil_div(kGrainSize, k), [&](int64_t begin, int64_t end) {
    Scratch buffer(is_direct ? 0 : 4 * k);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row =
          chosen != nullptr ? std::clamp<int64_t>(chosen[index], 0, task.n - 1) : index % task.n;
      const Matrices tile = from_element(task.weights, {0, chosen != nullptr ? 0 : index / task.n},
                                         row / kWeightTileRows, 0);
      const Matrices to{result.storage, result.dtype, result.offset + index * k, {}, 0, 1};
      dequantize_row(tile.address(), static_cast<int>(row % kWeightTileRows), k,
                     reinterpret_cast<float*>(is_direct ? to.address() : buffer.data()));
      if (!is_direct) run_copy(backend(), {1, 1, 1, k}, float_rows(buffer, 0), to.access());
    }
  });
}

}  // namespace numweft::cpu
