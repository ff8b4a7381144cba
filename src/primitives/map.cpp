#include "primitives/map.h"

#include "core/backend.h"

namespace numweft {

void run_map(Backend& backend, MapTask& task) {
  if (element_count(task.shape) == 0) return;
  merge_dimensions(task.shape, task.operands, 0, task.shape.size(), task.operands.size() - 1);
  backend.map(task);
}

void run_copy(Backend& backend, const Dims& shape, const Access& source,
              const Access& destination) {
  MapTask task{&ir::cast_formula(source.dtype, destination.dtype), shape, {source, destination}};
  run_map(backend, task);
}

void run_copy(const Tensor& source, const Tensor& destination) {
  const Dims& shape = destination.shape();
  run_copy(backend_of(destination), shape, Access::of(source, shape),
           Access::of(destination, shape));
}

}  // namespace numweft
