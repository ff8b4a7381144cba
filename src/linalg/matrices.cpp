#include "linalg/matrices.h"

#include <fmt/ranges.h>

namespace numweft::linalg {
namespace {

Tensor range_along(const Tensor& x, int axis, int64_t begin, int64_t end) {
  const int64_t size = x.shape()[axis];
  return view_range(x, axis, std::min(begin, size), std::min(end, size));
}

Dims batch_of(const Tensor& x) { return x.shape().slice(0, x.ndim() - 2); }

DType common_float(std::string_view name, const Tensor& a, const Tensor& b) {
  return float_for(promote(name, compute_dtype(a.dtype()), compute_dtype(b.dtype())));
}

Tensor right_sides(std::string_view name, const Tensor& matrix, const Tensor& right,
                   int64_t equations) {
  const Tensor b = right.ndim() == 1 ? expand_dims(right, 1) : right;
  Dims batch = batch_of(matrix);
  if (b.ndim() == 0 || rows_of(b) != equations || !broadcast_into(batch, batch_of(b))) {
    fail<ValueError>("{}: a right side of shape {} does not fit a matrix of shape {}", name,
                     right.shape(), matrix.shape());
  }
  return broadcast_to(converted(b, common_float(name, matrix, b)),
                      joined(batch, {equations, columns_of(b)}));
}

int64_t side_of_square(std::string_view name, const Tensor& x) {
  require_square(name, x);
  return columns_of(x);
}

}  // namespace

Tensor rows(const Tensor& x, int64_t begin, int64_t end) {
  return range_along(x, x.ndim() - 2, begin, end);
}
Tensor columns(const Tensor& x, int64_t begin, int64_t end) {
  return range_along(x, x.ndim() - 1, begin, end);
}

Tensor diagonal_row(const Tensor& x) {
  return view_walk(x, {{count_of(x), 1, shorter_side(x)}, {0b001, 0, 0b110}, x.is_writable()});
}

Tensor empty_row_major(const Tensor& x) {
  // Such rows are padded, or the elements of a column would all map to the same cache set.
  const int64_t pitch = columns_of(x) + (columns_of(x) % 128 == 0 ? 16 : 0);
  return columns(empty({count_of(x), rows_of(x), pitch}, same_kind(x)), 0, columns_of(x));
}

Tensor row_major(const Tensor& x) {
  Tensor copy = empty_row_major(x);
  copyto(copy, x);
  return copy;
}

Tensor hermitian_part(const Tensor& x) { return add_mul(x, adjoint(x), 0.5); }

Tensor identity(const Tensor& like, int64_t height, int64_t width) {
  return broadcast_to(eye(height, width, {0, like.dtype(), like.device()}),
                      {count_of(like), height, width});
}

Tensor identity(const Tensor& like, int64_t side) { return identity(like, side, side); }

Tensor on_diagonal(const Tensor& x) {
  return eye(rows_of(x), columns_of(x), {0, bool_, x.device()});
}

Tensor unit_lower(const Tensor& x) { return where(on_diagonal(x), 1, tril(x)); }

Tensor unit_of(const Tensor& x) {
  const Tensor peak = abs(x).max({1, 2}, true);
  // log2 of the very largest floats rounds up to an exponent that overflows, so it is clamped.
  const double highest = std::ilogb(finfo(x.dtype()).max);
  return where(peak == 0, 1, exp2(minimum(floor(log2(peak)), highest)));
}

void require_matrices(std::string_view name, const Tensor& x) {
  if (x.ndim() < 2)
    fail<ValueError>("{}: takes a matrix or a stack of them, not shape {}", name, x.shape());
}

void require_square(std::string_view name, const Tensor& x) {
  require_matrices(name, x);
  if (rows_of(x) != columns_of(x))
    fail<LinAlgError>("{}: takes square matrices, not shape {}", name, x.shape());
}

Stack::Stack(std::string_view name, const Tensor& x) {
  require_matrices(name, x);
  batch = batch_of(x);
  matrices =
      converted(x, float_for(x.dtype())).reshape({element_count(batch), rows_of(x), columns_of(x)});
}

Stack Stack::square(std::string_view name, const Tensor& x) {
  require_square(name, x);
  return {name, x};
}

Tensor Stack::restored(const Tensor& result) const {
  return result.reshape(joined(batch, result.shape().slice(1, 3)));
}
Tensor Stack::as_vectors(const Tensor& result) const {
  return result.reshape(joined(batch, {rows_of(result) * columns_of(result)}));
}

System::System(std::string_view name, const Tensor& matrix, const Tensor& right, int64_t equations)
    : a(name, converted(matrix, common_float(name, matrix, right))), is_vector_(right.ndim() == 1) {
  require_device(name, matrix.device(), right.device());
  const Tensor whole = right_sides(name, matrix, right, equations);
  const int missing = whole.ndim() - matrix.ndim();
  int64_t width = columns_of(whole);
  for (int d = 0; d < whole.ndim() - 2; ++d) {
    if (d >= missing && a.batch[d - missing] == whole.shape()[d]) continue;
    shared_axes_.push_back(d);
    width *= whole.shape()[d];
  }
  for (int i = shared_axes_.size(); i > 0; --i) folded_axes_.push_back(whole.ndim() - 1 - i);
  const Tensor folded = shared_axes_.empty() ? whole : moveaxis(whole, shared_axes_, folded_axes_);
  folded_shape_ = folded.shape();
  b = folded.reshape({count_of(a.matrices), equations, width});
}

System::System(std::string_view name, const Tensor& matrix, const Tensor& right)
    : System(name, matrix, right, side_of_square(name, matrix)) {}

Tensor System::unfolded(const Tensor& x) const {
  Dims shape = folded_shape_;
  shape[shape.size() - 2 - shared_axes_.size()] = rows_of(x);
  return shared_axes_.empty()
             ? x.reshape(shape)
             : ascontiguousarray(moveaxis(x.reshape(shape), folded_axes_, shared_axes_));
}

Tensor System::restored(const Tensor& solution) const {
  return is_vector_ ? squeeze(unfolded(solution), -1) : unfolded(solution);
}

}  // namespace numweft::linalg
