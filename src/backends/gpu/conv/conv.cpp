#include "primitives/conv.h"

#include "backends/gpu/gpu_backend.h"

namespace numweft::gpu {

void GpuBackend::convolve(const ConvTask& task) {
  if (convolve_on_tensor_cores(task) || convolve_as_product(*this, task)) return;
  convolve_by_patches(*this, task);
}

}  // namespace numweft::gpu
