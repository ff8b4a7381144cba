#pragma once

// The secular equation 1 + sum of z[j]² / (p[j] - x) = 0, whose roots are the eigenvalues of
// diag(p) + z zᵀ. The poles p are the numbers d, or for singular values their squares.

#include <cstdint>

namespace numweft::cpu {

struct Poles {
  const double* d;
  int64_t count;
  bool are_squared;
};

/// A root is kept as its distance from the nearer pole, so all its distances are accurate.
struct SecularRoot {
  /// That pole's d.
  double origin;
  double offset;
};

struct SecularKernels {
  /// The root after pole i. The poles rise strictly, and no z is 0. `epsilon` is the wanted
  /// precision.
  SecularRoot (*root)(const Poles& poles, const double* z, int64_t i, double epsilon);
  /// Löwner's formula: changes some of z so that `roots` are exact. The eigenvectors that are made
  /// from that z are orthogonal to working precision.
  void (*fit)(const Poles& poles, const SecularRoot* roots, int64_t begin, int64_t end, double* z);
  /// Writes each `z[j] / (p[j] - root)`, and returns the sum of their squares. Any order will do.
  double (*vector)(const Poles& poles, const double* z, SecularRoot root, double* to);
};

SecularKernels secular_kernels();

}  // namespace numweft::cpu
