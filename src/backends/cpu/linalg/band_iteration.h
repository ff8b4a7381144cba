#pragma once

// The implicit QR iterations that make a symmetric tridiagonal or a bidiagonal matrix diagonal.

#include <cstdint>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/givens.h"

namespace numweft::cpu {

/// The rotations of one QR step, in order. Rotation i acts on column `first + i` and the next.
struct Sweep {
  int64_t first;
  std::span<const RealRotation> left;
  /// None for a symmetric matrix.
  std::span<const RealRotation> right;
};

struct Band {
  /// Smaller elements count as zero, so that the squares of the others stay in range.
  static constexpr double kTiny = 1e-140;

  std::vector<double> diagonal;
  /// The superdiagonal, which for a symmetric matrix is also the subdiagonal.
  std::vector<double> beside;
};

/// Leaves the values on the diagonal, unsorted, and singular values with either sign. `epsilon` is
/// the precision that is wanted, and `follow` gets each sweep's rotations. Returns false if it does
/// not converge.
bool diagonalize(Band& band, bool is_symmetric, double epsilon,
                 FunctionRef<void(const Sweep&)> follow);

}  // namespace numweft::cpu
