#include "primitives/index.h"

#include "core/backend.h"
#include "primitives/map.h"

namespace numweft {

void copy_start(Backend& backend, const IndexTask& task) {
  if (task.start == nullptr) return;
  Access array = task.operands[IndexTask::kIndexed];
  array.strides = contiguous_strides(task.start->shape());
  run_copy(backend, task.start->shape(), Access::of(*task.start, task.start->shape()), array);
}

// Merging keeps the row-major order of the points, which decides the winner among repeated writes.
void run_scatter(Backend& backend, IndexTask& task) {
  if (element_count(task.shape) == 0) return;
  task.operands.push_back(Access::position_in(task.shape, int64));
  merge_dimensions(task.shape, task.operands, 0, task.shape.size(), task.operands.size() - 1);
  task.operands.pop_back();
  backend.scatter(task);
}

}  // namespace numweft
