// Indexing a sparse matrix as SciPy does, by `take` and `at`.

#include <array>

#include "ops/index/slices.h"
#include "sparse/pattern.h"

namespace numweft::sparse {
namespace {

/// The positions that an index names along an axis of `a`. `take` and `at` check their range.
Tensor positions_of(const Array& a, int axis, const Index& index) {
  const int64_t size = a.shape()[axis];
  if (const auto* position = std::get_if<int64_t>(&index))
    return full({}, *position, {int64, Device()});
  if (const auto* slice = std::get_if<Slice>(&index)) {
    const auto [start, given_step, count] = range_of(*slice, size);
    // A step that is never taken may be large enough to overflow.
    const int64_t step = count > 1 ? given_step : 1;
    return arange(start, start + count * step, step, {int64, a.device()});
  }
  const auto* array = std::get_if<Tensor>(&index);
  if (array == nullptr)
    fail<IndexError>("index: a sparse matrix takes integers, slices and arrays, not ... or None");
  if (array->dtype() != bool_) return *array;
  if (array->shape() != Dims{size})
    fail<IndexError>("a mask of shape {} does not fit a size of {}", array->shape(), size);
  return nonzero(*array)[0];
}

bool is_whole_axis(const Index& index) {
  const auto* slice = std::get_if<Slice>(&index);
  return slice != nullptr && !slice->start && !slice->stop && slice->step == 1;
}

}  // namespace

std::variant<Array, Tensor> getitem(const Array& a, std::span<const Index> subscript) {
  if (subscript.empty() || subscript.size() > 2)
    fail<IndexError>("a sparse matrix has 2 dimensions, but got {} indices", subscript.size());
  const std::array<Index, 2> indices{subscript[0],
                                     subscript.size() == 2 ? subscript[1] : Index(Slice())};
  if (!std::holds_alternative<Slice>(indices[0]) && !std::holds_alternative<Slice>(indices[1]))
    return a.at(positions_of(a, 0, indices[0]), positions_of(a, 1, indices[1]));

  Array part = a;
  bool is_vector = false;
  for (int axis = 0; axis < 2; ++axis) {
    if (is_whole_axis(indices[axis])) continue;
    const Tensor positions = positions_of(a, axis, indices[axis]);
    is_vector = is_vector || positions.ndim() == 0;
    part = part.take(positions.ndim() == 0 ? positions.reshape({1}) : positions, axis);
  }
  if (is_vector) return part.toarray().reshape({element_count(part.shape())});
  return part;
}

Array Array::slice(const Slice& rows, const Slice& columns) const {
  return std::get<Array>(getitem(*this, std::array<Index, 2>{rows, columns}));
}

}  // namespace numweft::sparse
