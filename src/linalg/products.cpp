// Products, powers and diagonals.

#include "linalg/factors.h"

namespace numweft::linalg {

Tensor matrix_power(const Tensor& x, int64_t n) {
  require_square("matrix_power", x);
  if (n == 0)
    return broadcast_to(eye(rows_of(x), {}, {0, x.dtype(), x.device()}), x.shape()).copy();
  if (n == 1) return x.copy();
  Tensor power = n < 0 ? inverse_of("matrix_power", x) : x;
  std::optional<Tensor> result;
  for (uint64_t left = n < 0 ? -static_cast<uint64_t>(n) : n; left > 0; left /= 2) {
    if (left % 2 == 1) result = result ? matmul(*result, power) : power;
    if (left > 1) power = matmul(power, power);
  }
  return *result;
}

Tensor cross(const Tensor& x1, const Tensor& x2, int64_t axis) {
  require_device("cross", x1.device(), x2.device());
  const auto along_last = [&](const Tensor& x) {
    const Tensor moved = moveaxis(x, normalize_axis("cross", axis, x.ndim()), -1);
    if (columns_of(moved) != 3)
      fail<ValueError>("cross: takes vectors of 3, but axis {} of shape {} is not", axis,
                       x.shape());
    return concat({moved, moved}, -1);
  };
  const Tensor a = along_last(x1);
  const Tensor b = along_last(x2);
  return moveaxis(columns(a, 1, 4) * columns(b, 2, 5) - columns(a, 2, 5) * columns(b, 1, 4), -1,
                  axis);
}

Tensor outer(const Tensor& x1, const Tensor& x2) {
  if (x1.ndim() != 1 || x2.ndim() != 1)
    fail<ValueError>("outer: takes vectors, not shapes {} and {}", x1.shape(), x2.shape());
  require_device("outer", x1.device(), x2.device());
  return expand_dims(x1, 1) * x2;
}

Tensor khatri_rao(const Tensor& a, const Tensor& b) {
  require_matrices("khatri_rao", a);
  require_matrices("khatri_rao", b);
  require_device("khatri_rao", a.device(), b.device());
  if (columns_of(a) != columns_of(b))
    fail<ValueError>("khatri_rao: shapes {} and {} differ in their columns", a.shape(), b.shape());
  const Tensor products = expand_dims(a, -2) * expand_dims(b, -3);
  Dims shape = products.shape();
  shape.erase(shape.size() - 2);
  shape[shape.size() - 2] *= rows_of(b);
  return products.reshape(shape);
}

Tensor diagonal(const Tensor& x, int64_t offset) {
  require_matrices("diagonal", x);
  const Tensor corner = offset < 0 ? rows(x, -std::max(offset, -kEnd)) : columns(x, offset);
  Walk walk{x.shape().slice(0, x.ndim() - 1), {}};
  for (int d = 0; d < walk.shape.size(); ++d) walk.axes.push_back(int64_t{1} << d);
  walk.shape.back() = shorter_side(corner);
  walk.axes.back() *= 0b11;
  return view_walk(corner, walk);
}

Tensor trace(const Tensor& x, const TraceOptions& options) {
  require_matrices("trace", x);
  return sum(diagonal(x, options.offset), {-1, options.dtype});
}

}  // namespace numweft::linalg
