// The one place that knows every back end.

#include "backends/cpu/kernels.h"
#include "backends/cuda/backend.h"
#include "backends/webgpu/backend.h"

namespace numweft {

// The lists are never destroyed, so that threads may go on working while the process exits.
const Discovery& discover(DeviceKind kind) {
  if (kind == DeviceKind::kCpu) {
    static const Discovery* const kCpu = new Discovery{{&cpu::backend()}};
    return *kCpu;
  }
  if (kind == DeviceKind::kWebGpu) {
    static const Discovery* const kWebGpu = new Discovery(webgpu::discover_devices());
    return *kWebGpu;
  }
  static const Discovery* const kCuda = new Discovery(cuda::discover_devices());
  return *kCuda;
}

}  // namespace numweft
