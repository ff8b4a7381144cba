#include "primitives/scan.h"

#include "core/backend.h"

namespace numweft {

void run_scan(Backend& backend, ScanTask& task) {
  if (element_count(task.shape) == 0) return;
  merge_dimensions(task.shape, task.operands, 0, task.shape.size() - 1, 1);
  backend.scan(task);
}

}  // namespace numweft
