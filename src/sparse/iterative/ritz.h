#pragma once

// The small eigenproblem of a restart, which is solved on the host in double precision.

#include <complex>

#include "sparse/iterative/operators.h"

namespace numweft::sparse::linalg {

/// Which eigenvalues are wanted.
class Preference {
 public:
  Preference(std::string_view name, std::string_view which, bool is_hermitian);

  /// The indices of `values`, with the most wanted first.
  std::vector<int64_t> order(const std::vector<std::complex<double>>& values, bool is_real) const;
  /// A score that is higher for a more wanted eigenvalue. For "BE" it is the value itself.
  double merit(std::complex<double> value, bool is_real) const;
  bool wants_both_ends() const { return which_ == "BE"; }

 private:
  std::string which_;
};

/// A Schur form whose eigenvalues stand in order of preference.
class RitzValues {
 public:
  RitzValues(const Tensor& square, bool is_hermitian, const Preference& preference);

  const std::vector<std::complex<double>>& values() const { return values_; }
  /// The magnitude of the last element of a Schur vector, to which its residual is proportional.
  double tail(int64_t i) const { return tails_[i]; }
  /// Orthonormal columns, of the dtype of the matrix, that span the first `count` Schur vectors.
  /// For a real matrix they span their conjugates too, and so may be more.
  Tensor span_of(int64_t count) const;

 private:
  bool is_real_;
  std::vector<std::complex<double>> values_;
  std::vector<double> tails_;
  Tensor vectors_;
};

}  // namespace numweft::sparse::linalg
