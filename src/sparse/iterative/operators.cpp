#include "sparse/iterative/operators.h"

#include <utility>

#include "numweft/compile.h"

namespace numweft::sparse::linalg {
namespace {

OperatorOptions options_of_matrix(Product forward, Product backward, const Tensor& values) {
  return {.rmatvec = backward,
          .matmat = std::move(forward),
          .rmatmat = std::move(backward),
          .dtype = values.dtype(),
          .device = values.device(),
          .traceable = true};
}

}  // namespace

LinearOperator::LinearOperator(const Dims& shape, Product matvec, OperatorOptions options)
    : shape_(shape), matvec_(std::move(matvec)), options_(std::move(options)) {
  check_sizes("LinearOperator", shape, 0);
  if (!matvec_ && !options_.matmat) fail<ValueError>("LinearOperator: needs matvec or matmat");
  if (!options_.dtype) options_.dtype = default_dtype();
  if (!options_.device) options_.device = default_device();
}

LinearOperator::LinearOperator(const Array& matrix)
    : shape_(matrix.shape()),
      matvec_([matrix](const Tensor& x) { return matmul(matrix, x); }),
      options_(options_of_matrix(
          matvec_, [matrix](const Tensor& x) { return matmul(matrix.T().conj(), x); },
          matrix.data())),
      matrix_(matrix) {}

LinearOperator::LinearOperator(const Tensor& matrix)
    : shape_(matrix.shape()),
      matvec_([matrix](const Tensor& x) { return numweft::matmul(matrix, x); }),
      options_(options_of_matrix(
          matvec_,
          [matrix](const Tensor& x) {
            return conjugated(numweft::matmul(matrix.T(), conjugated(x)));
          },
          matrix)) {
  check_sizes("LinearOperator", shape_, 0);
}

Tensor LinearOperator::operator()(const Tensor& x) const {
  const Tensor columns = as_columns("LinearOperator", x, shape_[1]);
  Dims shape = x.shape();
  shape[0] = shape_[0];
  const auto checked = [&](const Tensor& y, const Dims& wanted) {
    if (y.shape() != wanted && (wanted.size() != 1 || y.shape() != Dims{shape_[0], 1})) {
      fail<ValueError>("LinearOperator: a product gave shape {}, where {} was needed", y.shape(),
                       wanted);
    }
    require_device("LinearOperator", x.device(), y.device());
    return y.reshape(wanted);
  };
  if (x.ndim() == 1 && matvec_) return checked(matvec_(x), shape);
  if (options_.matmat)
    return checked(options_.matmat(columns), {shape_[0], columns.shape()[1]}).reshape(shape);
  Tensors products;
  for (const Tensor& column : unstack(x, 1)) products.push_back((*this)(column));
  return products.empty() ? zeros(shape, same_kind(x)) : stack(products, 1);
}

LinearOperator LinearOperator::adjoint() const {
  if (matrix_) return matrix_->T().conj();
  OperatorOptions options = options_;
  Product matvec = std::exchange(options.rmatvec, matvec_);
  std::swap(options.matmat, options.rmatmat);
  if (!matvec && !options.matmat) {
    matvec = [](const Tensor&) -> Tensor {
      fail<ValueError>("LinearOperator: its conjugate transpose is needed, but it has no rmatvec");
    };
  }
  return {{shape_[1], shape_[0]}, std::move(matvec), std::move(options)};
}

Array constant(std::string_view name, const Array& a) {
  return a.with_data(as_floats(constant(name, a.data()))).tocsr();
}

void require_square(std::string_view name, const Dims& shape) {
  if (shape[0] != shape[1])
    fail<ValueError>("{}: takes a square matrix, not shape {}", name, shape);
}

Tensor as_columns(std::string_view name, const Tensor& b, int64_t rows) {
  if (b.ndim() == 0 || b.ndim() > 2 || b.shape()[0] != rows) {
    fail<ValueError>("{}: takes a vector or a matrix of {} rows, not shape {}", name, rows,
                     b.shape());
  }
  return b.ndim() == 1 ? expand_dims(b, 1) : b;
}

LinearOperator prepared(std::string_view name, const LinearOperator& a, DType dtype) {
  if (const std::optional<Array>& matrix = a.matrix()) {
    const DType common = promote(name, compute_dtype(matrix->dtype()), dtype);
    return constant(name, matrix->with_data(converted(matrix->data(), common)));
  }
  return a;
}

LinearOperator prepared_beside(std::string_view name, std::string_view role,
                               const LinearOperator& other, const LinearOperator& a, DType dtype) {
  if (other.shape() != a.shape())
    fail<ValueError>("{}: {} has shape {}, and A has {}", name, role, other.shape(), a.shape());
  require_device(name, a.device(), other.device());
  return prepared(name, other, dtype);
}

Tensor norm_of(const Tensor& x) {
  static const auto* const kFused = new ArrayFunction(
      compile([](const Tensors& in) { return Tensors{dense::vector_norm(in[0])}; }));
  return (*kFused)({x})[0];
}

Tensor project_out(const Tensor& basis, Tensor& w, const Tensor& weighted) {
  const Tensor parts = conjugated(numweft::matmul(basis, conjugated(weighted)));
  w = w - numweft::matmul(parts, basis);
  return parts;
}

}  // namespace numweft::sparse::linalg
