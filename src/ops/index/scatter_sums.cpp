// Decides which sums at arrays of indices the scatter primitive takes.

#include <algorithm>

#include "core/backend.h"
#include "numweft/manipulation.h"
#include "ops/index/index_operation.h"
#include "ops/rule_helpers.h"
#include "primitives/index.h"

namespace numweft {
namespace {

/// Whether the selection is of whole rows of the matrix `x`, by indices that form one vector.
bool takes_rows(const Tensor& x, const Selection& selection) {
  const int last = selection.shape.size() - 1;
  if (x.ndim() != 2 || selection.axes != Dims{0} || selection.walked[last] != 1 ||
      selection.shape[last] != x.shape()[1])
    return false;
  const Tensor& indices = selection.indices[0];
  if (indices.ndim() == 0 || (indices.shape().back() > 1 && indices.strides().back() != 0))
    return false;
  return last == 1 || (indices.is_contiguous() &&
                       indices.size() * x.shape()[1] == element_count(selection.shape));
}

}  // namespace

std::optional<Tensor> scatter_added(std::string_view name, const Tensor& x, Selection selection,
                                    const Tensor& values) {
  const DType dtype = values.dtype();
  const int64_t count = element_count(selection.shape);
  const bool adds_in_order = capabilities_of(x).scatter_adds;
  // Totals are kept in 64 bits or more, which takes several passes over all of `x`. That does not
  // pay if it has many more elements than there are values, unless sorting those costs more still.
  constexpr int64_t kMostPlacesForAValue = 4;
  constexpr int64_t kFewPlaces = 1 << 18;
  if (dtype != float32 && dtype != float64 && dtype != int64) return std::nullopt;
  selection.adds = selection.defers_check = true;
  const bool is_sparse = x.size() > kFewPlaces && x.size() / kMostPlacesForAValue > count;
  // A GPU adds long rows in place, with no such totals, unless the matrix is small.
  if (!adds_in_order && (!is_sparse || x.dtype() == dtype) && takes_rows(x, selection) &&
      can_sort_rows(count / x.shape()[1], x.shape()[1], x.size())) {
    const Tensor terms = sorts_rows(count / x.shape()[1], x.shape()[1], x.size())
                             ? ascontiguousarray(broadcast_to(values, selection.shape))
                             : values;
    return converted(scattered(name, converted(x, dtype), selection, terms), x.dtype());
  }
  // It does the same for a few elements of a vector.
  constexpr int64_t kFewValues = 1 << 15;
  if (!adds_in_order && x.dtype() == dtype && selection.axes == Dims{0} &&
      x.size() == x.shape()[0] && x.size() <= IndexTask::kMostGroupsOfFewRows &&
      count <= kFewValues && selection.indices[0].is_contiguous() && values.is_contiguous() &&
      values.size() == count && selection.indices[0].size() == count)
    return scattered(name, x, selection, values);
  // The CPU keeps totals only for the places that get values.
  if (is_sparse && (!adds_in_order || x.dtype() != dtype)) return std::nullopt;
  // Where long rows move together, a GPU has few keys to sort, and sums without atomics.
  constexpr int64_t kLongRow = 32;
  const auto distinct_indices = [](const Tensor& indices) {
    int64_t elements = 1;
    for (int d = 0; d < indices.ndim(); ++d)
      elements *= indices.strides()[d] != 0 ? indices.shape()[d] : 1;
    return elements;
  };
  if (!adds_in_order && x.size() > kFewPlaces &&
      std::ranges::all_of(selection.indices, [&](const Tensor& indices) {
        return distinct_indices(indices) * kLongRow <= count;
      }))
    return std::nullopt;
  return converted(scattered(name, converted(x, dtype), selection, values), x.dtype());
}

}  // namespace numweft
