#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/map/evaluator.h"
#include "backends/cpu/map/native_code.h"
#include "backends/cpu/map/seams.h"
#include "backends/cpu/map/tiling.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "ir/repeat.h"
#include "primitives/map.h"

namespace numweft::cpu {
namespace {

bool is_one_contiguous_step(const MapTask& task, const Program& program) {
  const auto contiguous = [&](const Access& access) {
    return access.in_memory() && (access.strides[0] == 1 || task.shape[0] == 1);
  };
  return program.steps.size() == 1 && program.constants.empty() && task.shape.size() == 1 &&
         std::ranges::all_of(task.operands, contiguous);
}

/// The further steps that the formula's elementary functions are worth.
int64_t steps_of_functions(const ir::Formula& formula) {
  return 3 * std::ranges::count_if(formula.nodes, ir::is_elementary);
}

void run_one_step(const MapTask& task, const Program::Step& step) {
  // Ranges start on whole cache lines, so that threads do not share one.
  constexpr int64_t kUnit = 64;
  const int64_t count = task.shape[0];
  const int64_t grain = kGrainSize / kUnit / (1 + steps_of_functions(*task.formula));
  parallel_ranges(ceil_div(count, kUnit), grain, [&](int64_t begin, int64_t end) {
    const auto at = [&](int slot) {
      return task.operands[slot].address() + begin * kUnit * itemsize(task.operands[slot].dtype);
    };
    step.loop(at(step.result), at(step.operands[0]), at(step.operands[1]), at(step.operands[2]),
              std::min(end * kUnit, count) - begin * kUnit);
  });
}

void copy_tiles(const MapTask& task, const Tiling& tiling, int64_t begin, int64_t end) {
  const Offsets base = first_offsets(task.operands);
  const Access& source = task.operands[0];
  ElementBits scalar = source.scalar;
  Tile tile;
  for (int64_t index = begin; index < end; ++index) {
    tiling.locate(index, base, tile);
    const Grid from = source.in_memory() ? tiling.grid_of(0, tile)
                                         : Grid{reinterpret_cast<std::byte*>(&scalar), 0, 0};
    strided_copy(tiling.grid_of(1, tile), from, tile.rows, tile.columns, itemsize(source.dtype));
  }
}

void evaluate_tiles(const MapTask& task, Evaluator&& evaluator, const Tiling& tiling, int64_t begin,
                    int64_t end) {
  evaluator.fill_scalars(task.operands);
  const Offsets base = first_offsets(task.operands);
  Tile tile;
  for (int64_t index = begin; index < end; ++index) {
    tiling.locate(index, base, tile);
    evaluator.evaluate(task.operands, tiling, tile);
  }
}

}  // namespace

void map(const MapTask& task) {
  if (map_between_seams(task)) return;
  const Program& program = program_of(*task.formula);
  if (is_one_contiguous_step(task, program)) return run_one_step(task, program.steps[0]);

  const bool is_copy = task.operands.size() == 2 && task.formula->is_identity() &&
                       task.operands[0].kind != Access::Kind::kIndex &&
                       !task.operands[0].is_lookup();
  // With short rows, it is better to lay them end to end in blocks.
  const bool has_native_rows =
      !is_copy && task.shape.back() >= 6 && element_count(task.shape) >= kFewestNativeElements;
  const Program& chosen = has_native_rows ? tile_program_of(*task.formula, task.operands) : program;
  const auto is_direct = [](const Access& x) {
    return x.kind == Access::Kind::kScalar ||
           (x.in_memory() && (x.strides.back() == 0 || x.strides.back() == 1));
  };
  // One loop of machine code needs no blocks, so the caches do not limit its tiles.
  const bool needs_blocks = chosen.steps.size() != 1 || chosen.steps[0].native == nullptr ||
                            !std::ranges::all_of(task.operands, is_direct);
  const Tiling tiling(
      task.shape, task.operands, 0, task.shape.size(), needs_blocks ? kBlockSize : 4 * kBlockSize,
      /*joins_long_rows=*/chosen.code && std::ranges::all_of(task.operands, is_direct));
  const int64_t steps =
      ceil_div(std::ssize(program.steps), chosen.code ? 3 : 1) + steps_of_functions(*task.formula);
  const int64_t grain = ceil_div(kGrainSize, tiling.largest_tile() * steps);
  parallel_ranges(tiling.count(), grain, [&](int64_t begin, int64_t end) {
    if (is_copy) return copy_tiles(task, tiling, begin, end);
    has_native_rows
        ? evaluate_tiles(task, Evaluator(chosen, tiling.largest_tile()), tiling, begin, end)
        : evaluate_tiles(task, Evaluator(*task.formula, tiling.largest_tile()), tiling, begin, end);
  });
}

}  // namespace numweft::cpu
