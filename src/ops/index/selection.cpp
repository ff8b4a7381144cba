// The usual selections of gathers and scatters.

#include <algorithm>

#include "base/errors.h"
#include "core/shapes.h"
#include "ops/index/index_operation.h"
#include "ops/shape/views.h"

namespace numweft {

Selection Selection::taking(const Tensor& x, const Tensor& indices, int axis, Bounds bounds) {
  Selection selection{.axes = {axis}, .bounds = bounds};
  Dims aligned = indices.shape();
  for (int d = 0; d < axis; ++d) selection.add_dimension(x.shape()[d], d);
  for (const int64_t size : indices.shape()) selection.add_dimension(size, -1);
  for (int d = axis + 1; d < x.ndim(); ++d) {
    selection.add_dimension(x.shape()[d], d);
    aligned.push_back(1);
  }
  selection.indices = {indices.reshape(aligned)};
  return selection;
}

Selection Selection::along(std::string_view name, const Tensor& x, const Tensor& indices,
                           int64_t axis, Bounds bounds) {
  const int indexed = normalize_axis(name, axis, x.ndim());
  Selection selection{
      .shape = x.shape(), .axes = {indexed}, .indices = {indices}, .bounds = bounds};
  selection.shape[indexed] = 1;
  if (indices.ndim() != x.ndim() || !broadcast_into(selection.shape, indices.shape())) {
    fail<ValueError>("{}: indices of shape {} do not fit shape {} along axis {}", name,
                     indices.shape(), x.shape(), axis);
  }
  for (int d = 0; d < x.ndim(); ++d) selection.walked.push_back(d == indexed ? -1 : d);
  return selection;
}

Tensor without_broadcasts(const Tensor& x) {
  if (std::ranges::count(x.strides(), 0) == 0) return x;
  Window window(x.shape());
  for (int d = 0; d < x.ndim(); ++d) {
    if (x.strides()[d] == 0) window.shape[d] = std::min<int64_t>(window.shape[d], 1);
  }
  return view_window(x, window);
}

}  // namespace numweft
