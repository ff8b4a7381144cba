// Formulas over rows. A long contiguous row fills the vectors by itself, and short ones are stacked
// in a block. Other rows go side by side, one to a lane.

#include <algorithm>
#include <cstring>
#include <optional>

#include "backends/cpu/kernels.h"
#include "backends/cpu/map/evaluator.h"
#include "backends/cpu/runtime/cache.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "ir/usual_case.h"
#include "primitives/rows.h"

namespace numweft::cpu {
namespace {

/// One thread's two evaluators: for the formula's fast path, and for the full formula, which is
/// built only once a row needs it.
class RowEvaluators {
 public:
  RowEvaluators(const RowsTask& task, int64_t capacity, Rows rows)
      : task_(task),
        capacity_(capacity),
        rows_(rows),
        usual_formula_(ir::usual_case(*task.formula)) {}

  /// `attempt` takes an evaluator, and says whether it ran to the end.
  template <class Attempt>
  void run(const Attempt& attempt) {
    if (usual_formula_ == nullptr || !attempt(prepared(usual_, *usual_formula_)))
      attempt(prepared(whole_, *task_.formula));
  }

 private:
  Evaluator& prepared(std::optional<Evaluator>& evaluator, const ir::Formula& formula) const {
    // From a row of one dimension, only the first element of a per-row output is written.
    const uint32_t single_outputs =
        rows_ == Rows::kSingle && task_.row_rank == 1 ? task_.per_row_outputs : 0;
    if (!evaluator)
      evaluator.emplace(formula, capacity_, rows_, single_outputs).fill_scalars(task_.operands);
    return *evaluator;
  }

  const RowsTask& task_;
  int64_t capacity_;
  Rows rows_;
  const ir::Formula* usual_formula_;
  std::optional<Evaluator> usual_;
  std::optional<Evaluator> whole_;
};

bool stacked(const RowsTask& task) {
  // Shorter rows are better side by side, and longer ones leave room for too few.
  const int64_t length = task.row_length();
  if (length < 16 || length > 384 || task.row_rank != 1 || task.shape[task.outer_rank() - 1] < 8 ||
      transposed_dimension(task.operands, 0, task.shape.size()) >= 0 || ir::has_loop(*task.formula))
    return false;
  const Tiling tiling(task.shape, task.operands, 0, task.shape.size(),
                      std::min(2 * kBlockSize, kMostStackedRows * length));
  const int64_t capacity = tiling.largest_tile();
  parallel_ranges(tiling.count(), ceil_div(kGrainSize / 4, capacity),
                  [&](int64_t begin, int64_t end) {
                    RowEvaluators evaluators(task, capacity, Rows::kStacked);
                    const Offsets base = first_offsets(task.operands);
                    Tile tile;
                    for (int64_t index = begin; index < end; ++index) {
                      tiling.locate(index, base, tile);
                      evaluators.run([&](Evaluator& evaluator) {
                        return evaluator.evaluate(task.operands, tiling, tile);
                      });
                    }
                  });
  return true;
}

bool row_by_row(const RowsTask& task) {
  // Shorter rows are dominated by the overhead of calling loops, and longer ones overflow the
  // caches.
  const int64_t length = task.row_length();
  if (length < 32 || length > 65536 || !task.rows_lie_together()) return false;
  const Tiling outer(task.shape, task.operands, 0, task.outer_rank(), 1);
  const Tiling row(task.shape, task.operands, task.outer_rank(), task.shape.size(), length);
  if (row.count() > 1) return false;
  parallel_ranges(outer.count(), ceil_div(kGrainSize / 4, length), [&](int64_t begin, int64_t end) {
    RowEvaluators evaluators(task, length, Rows::kSingle);
    const Offsets base = first_offsets(task.operands);
    Tile start;
    Tile tile;
    for (int64_t index = begin; index < end; ++index) {
      outer.locate(index, base, start);
      row.locate(0, start.offsets, tile);
      evaluators.run(
          [&](Evaluator& evaluator) { return evaluator.evaluate(task.operands, row, tile); });
    }
  });
  return true;
}

bool side_by_side(const RowsTask& task) {
  // Fewer lanes would read too little of each page, and more elements overflow the L2 cache.
  constexpr int64_t kFewestLanes = 256;
  constexpr int64_t kMostElements = 32 * kBlockSize;
  const int64_t length = task.row_length();
  const int64_t count = element_count(task.shape) / length;
  if (length > kMostElements / kFewestLanes || count < 16) return false;
  const Tiling outer(task.shape, task.operands, 0, task.outer_rank(),
                     std::max(kFewestLanes, 2 * kBlockSize / length));
  const Tiling row(task.shape, task.operands, task.outer_rank(), task.shape.size(), 1);
  const int inputs = task.formula->input_count();
  const int64_t capacity = length * outer.largest_tile();
  parallel_ranges(
      outer.count(), ceil_div(kGrainSize / 4, capacity), [&](int64_t begin, int64_t end) {
        RowEvaluators evaluators(task, capacity, Rows::kSideBySide);
        Tile start;
        // `move` gets an operand, its elements at one place along the rows, and their part of its
        // block.
        const auto move_operands = [&](const Evaluator& evaluator, int first, int last,
                                       const auto& move) {
          Tile tile;
          for (int64_t place = 0; place < length; ++place) {
            row.locate(place, start.offsets, tile);
            tile.rows = start.rows;
            tile.columns = start.columns;
            for (int i = first; i < last; ++i) {
              const int64_t bytes = tile.size() * itemsize(task.operands[i].dtype);
              if (task.operands[i].kind == Access::Kind::kScalar) continue;
              move(i, tile, std::span(evaluator.block(i) + place * bytes, bytes));
              // These are more streams than the hardware prefetcher can track.
              const std::byte* const run =
                  task.operands[i].in_memory() ? outer.in_place(i, tile) : nullptr;
              if (run != nullptr) prefetch(run + bytes, bytes);
            }
          }
        };
        for (int64_t index = begin; index < end; ++index) {
          outer.locate(index, first_offsets(task.operands), start);
          evaluators.run([&](const Evaluator& evaluator) {
            move_operands(evaluator, 0, inputs,
                          [&](int i, const Tile& tile, std::span<std::byte> part) {
                            const std::byte* const elements = outer.read(i, tile, part.data());
                            if (elements != part.data())
                              std::memcpy(part.data(), elements, part.size());
                          });
            if (!evaluator.run_side_by_side(length, start.size())) return false;
            move_operands(evaluator, inputs, task.operands.size(),
                          [&](int i, const Tile& tile, std::span<std::byte> part) {
                            outer.write(i, tile, part.data());
                          });
            return true;
          });
        }
      });
  return true;
}

}  // namespace

bool rows(const RowsTask& task) { return stacked(task) || row_by_row(task) || side_by_side(task); }

}  // namespace numweft::cpu
