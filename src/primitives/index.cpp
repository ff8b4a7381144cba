#include "primitives/index.h"

#include "core/backend.h"

namespace numweft {

namespace {

/// Merges dimensions without changing the row-major order of the points, which decides the winner
/// among repeated writes. Returns false if the task is empty.
bool merge_in_order(IndexTask& task) {
  if (element_count(task.shape) == 0) return false;
  task.operands.push_back(Access::position_in(task.shape, int64));
  merge_dimensions(task.shape, task.operands, 0, task.shape.size(), task.operands.size() - 1);
  task.operands.pop_back();
  return true;
}

}  // namespace

void run_gather(Backend& backend, IndexTask& task) {
  if (merge_in_order(task)) backend.gather(task);
}

void run_scatter(Backend& backend, IndexTask& task) {
  if (merge_in_order(task)) backend.scatter(task);
}

}  // namespace numweft
