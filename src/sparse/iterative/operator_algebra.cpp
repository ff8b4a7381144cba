// Sums, multiples, products and transposes of linear operators.

#include <memory>

#include "sparse/iterative/operators.h"

namespace numweft::sparse::linalg {
namespace {

/// An operator inside another. Several products hold it, so copies of it would multiply with each
/// level of an expression.
class Part {
 public:
  explicit Part(const LinearOperator& a) : operator_(std::make_shared<const LinearOperator>(a)) {}

  Tensor times(const Tensor& x) const { return (*operator_)(x); }
  Tensor adjoint_times(const Tensor& x) const { return operator_->adjoint()(x); }

 private:
  std::shared_ptr<const LinearOperator> operator_;
};

struct Traits {
  Dims shape;
  DType dtype;
  Device device;
  bool traceable;
};

Traits traits_of(const LinearOperator& a) {
  return {a.shape(), a.dtype(), a.device(), a.is_traceable()};
}

Traits common_traits(std::string_view name, const LinearOperator& a, const LinearOperator& b) {
  require_device(name, a.device(), b.device());
  return {{a.shape()[0], b.shape()[1]},
          promote(name, a.dtype(), b.dtype()),
          a.device(),
          a.is_traceable() && b.is_traceable()};
}

/// Both products take a vector or a matrix.
LinearOperator from_products(const Traits& traits, const Product& forward, const Product& adjoint) {
  return {traits.shape,
          forward,
          {.rmatvec = adjoint,
           .matmat = forward,
           .rmatmat = adjoint,
           .dtype = traits.dtype,
           .device = traits.device,
           .traceable = traits.traceable}};
}

}  // namespace

LinearOperator LinearOperator::T() const {
  if (matrix_) return matrix_->T();
  const Part a(*this);
  Traits traits = traits_of(*this);
  traits.shape = {shape_[1], shape_[0]};
  return from_products(
      traits, [a](const Tensor& x) { return conjugated(a.adjoint_times(conjugated(x))); },
      [a](const Tensor& x) { return conjugated(a.times(conjugated(x))); });
}

LinearOperator LinearOperator::dot(const LinearOperator& right) const {
  if (shape_[1] != right.shape()[0])
    fail<ValueError>("matmul: inner sizes differ: {} @ {}", shape_, right.shape());
  const Part a(*this);
  const Part b(right);
  return from_products(
      common_traits("matmul", *this, right),
      [a, b](const Tensor& x) { return a.times(b.times(x)); },
      [a, b](const Tensor& x) { return b.adjoint_times(a.adjoint_times(x)); });
}

LinearOperator operator+(const LinearOperator& a, const LinearOperator& b) {
  if (a.shape() != b.shape())
    fail<ValueError>("add: the shapes differ: {} and {}", a.shape(), b.shape());
  const Part left(a);
  const Part right(b);
  return from_products(
      common_traits("add", a, b),
      [left, right](const Tensor& x) { return numweft::add(left.times(x), right.times(x)); },
      [left, right](const Tensor& x) {
        return numweft::add(left.adjoint_times(x), right.adjoint_times(x));
      });
}

LinearOperator operator-(const LinearOperator& a) {
  const Part part(a);
  return from_products(
      traits_of(a), [part](const Tensor& x) { return negative(part.times(x)); },
      [part](const Tensor& x) { return negative(part.adjoint_times(x)); });
}

LinearOperator operator*(const Scalar& factor, const LinearOperator& a) {
  const Part part(a);
  const Scalar conjugate =
      factor.kind() == Scalar::Kind::kComplex ? Scalar(std::conj(factor.complex())) : factor;
  Traits traits = traits_of(a);
  traits.dtype = result_type(a.dtype(), factor);
  return from_products(
      traits, [part, factor](const Tensor& x) { return numweft::multiply(factor, part.times(x)); },
      [part, conjugate](const Tensor& x) {
        return numweft::multiply(conjugate, part.adjoint_times(x));
      });
}

}  // namespace numweft::sparse::linalg
