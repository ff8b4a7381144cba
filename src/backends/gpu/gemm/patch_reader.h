#pragma once

#include <array>

#include "backends/gpu/addressing.h"
#include "primitives/matmul.h"

namespace numweft::gpu {

/// Implicit GEMM in the kernel language: finds an element of the im2col matrix in the images.
class PatchReader {
 public:
  PatchReader(KernelBuilder& builder, DType index_type);
  static void pass(Arguments& arguments, const Patches& patches, DType index_type);
  /// The narrowest integer dtype that holds every coordinate and offset.
  static DType index_type(const MatmulTask& task);

  struct Place {
    Value image;
    Value channel;
    /// From the first element of that channel.
    Value offset;
    Value is_inside;
  };
  Place locate(Value row, Value column) const;

 private:
  struct Axis {
    Value dilation;
    Value stride;
    Value padding;
    Value size;
    Value step;
  };

  Unravel rows_;
  Unravel columns_;
  std::array<Axis, 2> axes_;
};

}  // namespace numweft::gpu
