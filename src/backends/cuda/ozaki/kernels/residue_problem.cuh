#pragma once

// The arguments of the kernels that compute a float64 product from exact products of bytes.
// ozaki.h explains the method. The host includes this file too.

namespace numweft::cuda {

inline constexpr int kModuli = 15;
/// Lines of residues are padded with zeros to a multiple of this many.
inline constexpr int kResidueGroup = 128;
/// Rows of the products' residues are padded to a multiple of this many.
inline constexpr int kProductGroup = 64;

/// The lines that one block measures, and that one block converts over a group of k.
inline constexpr int kMeasuredLines = 16;
inline constexpr int kConvertedLines = 32;
/// The rows that one block combines, over a group of columns.
inline constexpr int kCombinedRows = 32;

/// Rows of a, or columns of b. Strides count elements.
struct Float64Lines {
  const double* data;
  long long between_lines;
  long long along_k;
  int count;
  int k;
  /// For each line, the power of two by which it is multiplied before it is rounded to integers.
  int* exponents;
};

/// A matrix of bytes for each modulus, one after another.
struct ResiduePlanes {
  unsigned char* data;
  long long plane_bytes;
  int pitch;
};

/// A panel of the result, as the residues of its integer sums.
struct ProductResidues {
  ResiduePlanes planes;
  const int* row_exponents;
  const int* column_exponents;
};

}  // namespace numweft::cuda
