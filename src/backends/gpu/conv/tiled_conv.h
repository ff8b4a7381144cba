#pragma once

#include "backends/gpu/conv/conv_kernels.h"
#include "backends/gpu/conv/tile_product.h"

namespace numweft::gpu {

/// The sizes of the product, for each group and phase.
struct ProductSizes {
  explicit ProductSizes(const ConvTask& task);

  Dims phases;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

struct Tiling {
  int rows;
  int columns;
  int64_t splits;
};

/// With a `condition`, the kernel does nothing unless its first int32 is set.
void launch_tiles(GpuBackend& backend, const ConvTask& task, const Tiling& tiling,
                  const Splits& splits, const Tensor* condition);

}  // namespace numweft::gpu
