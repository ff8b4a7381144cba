// Sparse matrices from users' arrays, which are checked here.

#include "core/transform.h"
#include "sparse/pattern.h"

namespace numweft::sparse {
namespace {

Tensor values_for(std::string_view name, const Tensor& data, const ArrayOptions& options) {
  if (data.ndim() != 1)
    fail<ValueError>("{}: data must be a vector, but has shape {}", name, data.shape());
  return asarray(data, {options.dtype, options.device});
}

Tensor integers_for(std::string_view name, std::string_view role, const Tensor& x, Device device) {
  // An empty list is allowed whatever its dtype, since it converts to an array of floats.
  if (!is_integer(x.dtype()) && x.size() > 0)
    fail<TypeError>("{}: {} must be integers, not {}", name, role, x.dtype());
  if (x.ndim() != 1)
    fail<ValueError>("{}: {} must be a vector, but has shape {}", name, role, x.shape());
  require_readable(name, x);
  return asarray(x, {x.dtype() == int32 ? int32 : int64}).to_device(device);
}

/// Where a vector of bools is first true.
std::optional<int64_t> first_fault(const Tensor& faults) {
  if (!any(faults).item<bool>()) return std::nullopt;
  return argmax(faults).item<int64_t>();
}

/// Checks the indices, and returns the size of their axis: `size` if given, or else the least that
/// fits.
int64_t checked_indices(std::string_view name, std::string_view role, const Tensor& indices,
                        int64_t count, std::optional<int64_t> size) {
  if (indices.size() != count)
    fail<ValueError>("{}: {} has {} elements, and data has {}", name, role, indices.size(), count);
  if (!size && count == 0) fail<ValueError>("{}: a matrix with no entries needs its shape", name);
  if (!size) size = std::clamp<int64_t>(indices.max().item<int64_t>(), -1, INT32_MAX - 1) + 1;
  if (const auto at = first_fault((indices < 0) | (indices >= *size))) {
    fail<ValueError>("{}: {}[{}] is {}, which is out of range for a size of {}", name, role, *at,
                     indices[*at].item<int64_t>(), *size);
  }
  return *size;
}

std::optional<int64_t> given_size(std::string_view name, const ArrayOptions& options, int axis) {
  if (!options.shape) return std::nullopt;
  check_sizes(name, *options.shape, 0);
  return (*options.shape)[axis];
}

/// Builds a CSR matrix. For CSC input, `axis` is 1 and the result is the transpose.
Array from_compressed(std::string_view name, const Tensor& data, const Tensor& indices,
                      const Tensor& indptr, const ArrayOptions& options, int axis) {
  const Tensor values = values_for(name, data, options);
  const Tensor columns = integers_for(name, "indices", indices, values.device());
  const Tensor pointers = integers_for(name, "indptr", indptr, values.device());
  const int64_t rows =
      given_size(name, options, axis).value_or(std::max<int64_t>(pointers.size() - 1, 0));
  if (pointers.size() != rows + 1) {
    fail<ValueError>("{}: indptr has {} elements, but {} {} need {}", name, pointers.size(), rows,
                     axis == 0 ? "rows" : "columns", rows + 1);
  }
  const auto pointer = [&](int64_t at) { return pointers[at].item<int64_t>(); };
  if (pointer(0) != 0) fail<ValueError>("{}: indptr[0] is {}, but must be 0", name, pointer(0));
  if (const auto at = first_fault(pointers[Slice{1}] < pointers[Slice{.stop = -1}])) {
    fail<ValueError>("{}: indptr[{}] is {}, which is below the {} before it", name, *at + 1,
                     pointer(*at + 1), pointer(*at));
  }
  if (pointer(rows) != values.size()) {
    fail<ValueError>("{}: indptr[{}] is {}, but data has {} elements", name, rows, pointer(rows),
                     values.size());
  }
  const int64_t width =
      checked_indices(name, "indices", columns, values.size(), given_size(name, options, 1 - axis));
  const Array result =
      from_entries(name, {rows, width}, owners_of(pointers, values.size()), columns, values);
  // If the entries were already sorted and distinct, the given row pointers are kept. They take
  // less memory than a row number for each entry.
  if (!same_elements(result.data(), values)) return result;
  return {Pattern::of_pointers(result.shape(), pointers.astype(int32), result.indices()), values};
}

Array from_dense(std::string_view name, const Tensor& dense) {
  check_sizes(name, dense.shape(), 0);
  require_readable(name, dense);
  const Tensors places = nonzero(dense);
  check_sizes(name, dense.shape(), places[0].size());
  return {Pattern::of_rows(dense.shape(), places[0], places[1]), dense[{places[0], places[1]}]};
}

}  // namespace

Array coo_array(const Tensor& data, const Tensor& row, const Tensor& col,
                const ArrayOptions& options) {
  constexpr std::string_view kName = "coo_array";
  const Tensor values = values_for(kName, data, options);
  const Tensor rows = integers_for(kName, "row", row, values.device());
  const Tensor columns = integers_for(kName, "col", col, values.device());
  const Dims shape{
      checked_indices(kName, "row", rows, values.size(), given_size(kName, options, 0)),
      checked_indices(kName, "col", columns, values.size(), given_size(kName, options, 1))};
  return from_entries(kName, shape, rows, columns, values).tocoo();
}

Array csr_array(const Tensor& data, const Tensor& indices, const Tensor& indptr,
                const ArrayOptions& options) {
  return from_compressed("csr_array", data, indices, indptr, options, 0);
}

Array csc_array(const Tensor& data, const Tensor& indices, const Tensor& indptr,
                const ArrayOptions& options) {
  return from_compressed("csc_array", data, indices, indptr, options, 1).T();
}

Array coo_array(const Tensor& dense) { return from_dense("coo_array", dense).tocoo(); }
Array csr_array(const Tensor& dense) { return from_dense("csr_array", dense); }
Array csc_array(const Tensor& dense) { return from_dense("csc_array", dense).tocsc(); }

Array eye_array(int64_t m, std::optional<int64_t> n, const EyeOptions& options) {
  const Dims shape{m, n.value_or(m)};
  check_sizes("eye_array", shape, 0);
  return diags_array({ones({}, {options.dtype, options.device})},
                     {std::clamp(options.k, -shape[0], shape[1])}, {shape});
}

Array diags_array(const Tensors& diagonals, const std::vector<int64_t>& offsets,
                  const ArrayOptions& options) {
  constexpr std::string_view kName = "diags_array";
  if (diagonals.size() != offsets.size() || offsets.empty()) {
    fail<ValueError>("{}: takes an offset for each diagonal, but has {} for {}", kName,
                     offsets.size(), diagonals.size());
  }
  const int64_t side =
      diagonals[0].size() + std::abs(std::clamp<int64_t>(offsets[0], -INT32_MAX, INT32_MAX));
  const Dims shape = options.shape.value_or(Dims{side, side});
  check_sizes(kName, shape, 0);
  Tensors rows;
  Tensors columns;
  Tensors values;
  for (const int64_t k : offsets) {
    if (k < -shape[0] || k > shape[1])
      fail<ValueError>("{}: a matrix of shape {} has no diagonal {}", kName, shape, k);
    const int64_t first = std::max<int64_t>(-k, 0);
    const int64_t length = std::min(shape[0], shape[1] - k) - first;
    const Tensor given = asarray(diagonals[rows.size()], {options.dtype, options.device});
    // As in SciPy, a diagonal that is too long is truncated.
    if (given.ndim() > 1 || (given.size() != 1 && given.size() < length)) {
      fail<ValueError>("{}: diagonal {} has {} elements, but was given shape {}", kName, k, length,
                       given.shape());
    }
    values.push_back(given.size() == 1 ? broadcast_to(given, {length})
                                       : view_range(given, 0, 0, length));
    rows.push_back(arange(first, first + length, 1, {int32, given.device()}));
    columns.push_back(rows.back() + k);
  }
  return from_entries(kName, shape, concat(rows), concat(columns), concat(values));
}

}  // namespace numweft::sparse
