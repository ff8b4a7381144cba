#include "backends/gpu/gpu_backend.h"
#include "base/errors.h"

namespace numweft::gpu {

void GpuBackend::resample(const ResampleTask& /*task*/) {
  fail<ValueError>("resample: has no kernel");
}

}  // namespace numweft::gpu
