#pragma once

#include "sparse/direct/host.h"
#include "sparse/direct/triangle.h"

namespace numweft::sparse::linalg {

/// The Q of a sparse QR factorisation, on a device. Applying the reflectors in turn is a sparse
/// triangular system, whose unknowns are the input, each reflector's dot product, and each
/// element's value after each reflector that changes it. Level scheduling then runs independent
/// ones together.
class Reflections {
 public:
  /// It has the dtype and the device of `a`.
  template <class T>
  static Reflections of(std::string_view name, const Array& a, const host::Reflectors<T>& q);

  /// The thin Q, or its conjugate transpose, times a matrix.
  Tensor times(const Tensor& b, bool is_adjoint) const;

 private:
  Reflections(Triangle steps, int64_t unknowns, int64_t rows, Tensor results)
      : steps_(std::move(steps)), unknowns_(unknowns), rows_(rows), results_(std::move(results)) {}

  Triangle steps_;
  int64_t unknowns_;
  /// The first unknowns are the input, which has this many rows.
  int64_t rows_;
  /// The unknown that ends as each row of Qᴴ b.
  Tensor results_;
};

}  // namespace numweft::sparse::linalg
