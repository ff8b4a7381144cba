// Formulas over rows. A long contiguous row fills the vectors by itself. Other rows go side by
// side, one to a lane.

#include <algorithm>
#include <cstring>

#include "backends/cpu/cache.h"
#include "backends/cpu/evaluator.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/thread_pool.h"

namespace numweft::cpu {
namespace {

bool row_by_row(const RowsTask& task) {
  // Shorter rows are mostly calls of loops, and the blocks of longer ones overflow the caches.
  const int64_t length = task.row_length();
  if (length < 32 || length > 65536 || !task.rows_lie_together()) return false;
  const Tiling outer(task.shape, task.operands, 0, task.outer_rank(), 1);
  const Tiling row(task.shape, task.operands, task.outer_rank(), task.shape.size(), length);
  if (row.count() > 1) return false;
  parallel_ranges(outer.count(), ceil_div(kGrainSize / 4, length), [&](int64_t begin, int64_t end) {
    Evaluator evaluator(*task.formula, length);
    evaluator.fill_scalars(task.operands);
    const Offsets base = first_offsets(task.operands);
    Tile start;
    Tile tile;
    for (int64_t index = begin; index < end; ++index) {
      outer.locate(index, base, start);
      row.locate(0, start.offsets, tile);
      evaluator.evaluate(task.operands, row, tile);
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
        Evaluator evaluator(*task.formula, capacity, Rows::kSideBySide);
        evaluator.fill_scalars(task.operands);
        Tile start;
        // `move` gets an operand, its elements at one place along the rows, and their part of its
        // block.
        const auto move_operands = [&](int first, int last, const auto& move) {
          Tile tile;
          for (int64_t place = 0; place < length; ++place) {
            row.locate(place, start.offsets, tile);
            tile.rows = start.rows;
            tile.columns = start.columns;
            for (int i = first; i < last; ++i) {
              const int64_t bytes = tile.size() * itemsize(task.operands[i].dtype);
              if (task.operands[i].kind == Access::Kind::kScalar) continue;
              move(i, tile, std::span(evaluator.block(i) + place * bytes, bytes));
              // There are more streams here than the processor follows by itself.
              const std::byte* const run =
                  task.operands[i].in_memory() ? outer.in_place(i, tile) : nullptr;
              if (run != nullptr) prefetch(run + bytes, bytes);
            }
          }
        };
        for (int64_t index = begin; index < end; ++index) {
          outer.locate(index, first_offsets(task.operands), start);
          move_operands(0, inputs, [&](int i, const Tile& tile, std::span<std::byte> part) {
            const std::byte* const elements = outer.read(i, tile, part.data());
            if (elements != part.data()) std::memcpy(part.data(), elements, part.size());
          });
          evaluator.run_side_by_side(length, start.size());
          move_operands(inputs, task.operands.size(),
                        [&](int i, const Tile& tile, std::span<std::byte> part) {
                          outer.write(i, tile, part.data());
                        });
        }
      });
  return true;
}

}  // namespace

bool rows(const RowsTask& task) { return row_by_row(task) || side_by_side(task); }

}  // namespace numweft::cpu
