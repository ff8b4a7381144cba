#pragma once

#include <optional>
#include <string>

#include "numweft/tensor.h"

namespace numweft {

/// Reads a .npy file of version 1, 2 or 3, in either byte order. One in Fortran order gives a
/// column-major view.
NUMWEFT_API Tensor load(const std::string& path, std::optional<Device> device = {});

/// Writes a .npy file at exactly `path`. A file that is already there is replaced only once the
/// new one is whole. The format has no bfloat16 or 8-bit floats: cast those first.
NUMWEFT_API void save(const std::string& path, const Tensor& x);

}  // namespace numweft
