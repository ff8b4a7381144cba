#pragma once

// The header of a .npy file: a Python dict literal that gives the dtype, the order and the shape.

#include <string>
#include <string_view>

#include "numweft/core/dtype.h"
#include "numweft/core/shape.h"

namespace numweft::io {

struct NpyHeader {
  DType dtype = bool_;
  bool big_endian = false;
  bool fortran_order = false;
  Dims shape{};
  /// For an array of strings, how many characters each has room for. The dtype is then that of a
  /// character: uint8 for bytes, and uint32 for text.
  int64_t string_length = 0;
};

/// Errors give the cause alone: the caller names the file.
NpyHeader parse_npy_header(std::string_view text);

/// NumPy's name for the little-endian dtype, such as "<f4".
std::string npy_descr(DType dtype);

}  // namespace numweft::io
