#pragma once

// The header of a .npy file: a Python dict literal that gives the dtype, the order and the shape.

#include <string>
#include <string_view>

#include "numweft/dtype.h"
#include "numweft/shape.h"

namespace numweft::io {

struct NpyHeader {
  DType dtype = bool_;
  bool big_endian = false;
  bool fortran_order = false;
  Dims shape{};
};

/// Errors give the cause alone: the caller names the file.
NpyHeader parse_npy_header(std::string_view text);

/// For a little-endian, row-major array.
std::string format_npy_header(DType dtype, const Dims& shape);

}  // namespace numweft::io
