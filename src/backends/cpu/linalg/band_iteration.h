#pragma once

// The implicit QR iterations that make a symmetric tridiagonal or a bidiagonal matrix diagonal.

#include <cstdint>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/givens.h"

namespace numweft::cpu {

/// Rotations of the columns from `first` and `first + 1` on, one after another.
struct Sweep {
  int64_t first;
  std::span<const RealRotation> left;
  /// None for a symmetric matrix.
  std::span<const RealRotation> right;
};

struct Band {
  std::vector<double> diagonal;
  /// Above the diagonal, and for a symmetric matrix below it too.
  std::vector<double> beside;
};

/// Leaves the values on the diagonal, in no order, and singular values with any sign. `epsilon` is
/// the precision that is wanted. False if it did not converge.
bool diagonalize(Band& band, bool is_symmetric, double epsilon,
                 FunctionRef<void(const Sweep&)> follow);

}  // namespace numweft::cpu
