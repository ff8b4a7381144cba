#include "primitives/conv.h"

#include "backends/cpu/kernels.h"

namespace numweft::cpu {

void convolve(const ConvTask& task) {
  if (!convolve_as_product(backend(), task)) convolve_by_patches(backend(), task);
}

}  // namespace numweft::cpu
