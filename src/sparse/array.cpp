// The formats of a sparse matrix, and the parts that can be taken from it.

#include "core/transform.h"
#include "sparse/pattern.h"

namespace numweft::sparse {
namespace {

/// Checks indices against `size`, and turns negative ones into positive ones.
Tensor positions_in(std::string_view name, const Tensor& given, int64_t size, Device device) {
  if (!is_integer(given.dtype()) && given.size() > 0)
    fail<IndexError>("{}: positions must be integers, not {}", name, given.dtype());
  const Tensor positions =
      converted(given.dtype() == uint64 ? minimum(given, INT64_MAX) : given, int64)
          .to_device(device);
  const Tensor is_outside = (positions < -size) | (positions >= size);
  require_readable("indexing a sparse matrix", is_outside, "do it outside, or index toarray()");
  if (any(is_outside).item<bool>()) {
    fail<IndexError>("{}: index {} is out of range for a size of {}", name,
                     positions[is_outside][0].item<int64_t>(), size);
  }
  return where(positions < 0, positions + size, positions);
}

/// Looks up entries by binary search within their rows, so the cost does not grow with nnz.
Found find_few_places(const Pattern& pattern, const Tensor& rows, const Tensor& columns) {
  const auto pointer = [&](const Tensor& row) {
    return converted(gather_vector(pattern.pointers(), row), int64);
  };
  const auto within = [&](const Tensor& entries) { return minimum(entries, pattern.size() - 1); };
  const auto column_of = [&](const Tensor& entries) {
    return gather_vector(pattern.columns(), within(entries));
  };
  const Tensor end = pointer(rows + 1);
  Tensor first = pointer(rows);
  for (int64_t step = power_of_two_above(pattern.tiling().longest_row + 1) / 2; step > 0;
       step /= 2) {
    const Tensor probe = first + (step - 1);
    first = where((probe < end) & (column_of(probe) < columns), probe + 1, first);
  }
  return {within(first), (first < end) & (column_of(first) == columns)};
}

/// The elements at these rows and columns, which must be in range.
Tensor elements_at(const Array& a, const Tensor& rows, const Tensor& columns) {
  if (a.by_columns()) return elements_at(a.T(), columns, rows);
  const Tensor wanted = flat_places(a.shape(), rows, columns);
  if (a.nnz() == 0) return zeros(wanted.shape(), same_kind(a.data()));
  // A few steps of bisection cost as much as a pass over this many entries.
  constexpr int64_t kFewEntries = 1 << 15;
  const bool are_few = a.nnz() > std::max({kFewEntries, a.shape()[0] / 2, 32 * wanted.size()});
  const auto [entries, is_found] =
      are_few ? find_few_places(*a.pattern(), rows, columns) : find_places(*a.pattern(), wanted);
  return where(is_found, gather_vector(a.data(), entries), zeros({}, same_kind(a.data())));
}

}  // namespace

Array::Array(SharedPattern pattern, Tensor data, bool by_columns, bool is_coo)
    : pattern_(std::move(pattern)),
      data_(std::move(data)),
      by_columns_(by_columns),
      is_coo_(is_coo) {}

std::string Array::format() const { return is_coo_ ? "coo" : by_columns_ ? "csc" : "csr"; }

Dims Array::shape() const {
  const Dims& stored = pattern_->shape();
  return by_columns_ ? Dims{stored[1], stored[0]} : stored;
}

Tensor Array::row() const { return by_columns_ ? pattern_->columns() : pattern_->rows(); }
Tensor Array::col() const { return T().row(); }

Tensor Array::indices() const {
  if (is_coo_) fail<ValueError>("indices: a COO matrix has row and col; tocsr gives these");
  return pattern_->columns();
}

Tensor Array::indptr() const {
  if (is_coo_) fail<ValueError>("indptr: a COO matrix has row and col; tocsr gives these");
  return pattern_->pointers();
}

Array Array::with_data(const Tensor& data) const {
  if (data.shape() != data_.shape())
    fail<ValueError>("with_data: shape {} does not fit {} entries", data.shape(), nnz());
  require_device("with_data", device(), data.device());
  return {pattern_, data, by_columns_, is_coo_};
}

Array Array::to_device(Device device) const {
  const Tensor data = data_.to_device(device);
  if (data.device() == data_.device()) return *this;
  return {pattern_->to_device(device), data, by_columns_, is_coo_};
}

Array Array::arranged(bool by_columns) const {
  if (by_columns == by_columns_) return {pattern_, data_, by_columns};
  const auto& [pattern, origins] = pattern_->transpose();
  // The indices are a permutation. Saying that they are distinct saves the gradient a sort.
  Selection selection = Selection::taking(data_, origins, 0, Bounds::kTrusted);
  selection.is_distinct = true;
  return {pattern, gather("tocsr", data_, selection), by_columns};
}

Array Array::tocoo() const { return {pattern_, data_, by_columns_, true}; }
Array Array::tocsr() const { return arranged(false); }
Array Array::tocsc() const { return arranged(true); }

Array Array::asformat(const std::string& format) const {
  choice_of("asformat", "format", format, {"coo", "csr", "csc"});
  return format == "coo" ? tocoo() : arranged(format == "csc");
}

Tensor Array::toarray() const {
  const Tensor flat = zeros(shape(), same_kind(data_)).reshape({element_count(shape())});
  if (nnz() > 0) scatter_vector(flat, converted(flat_places(shape(), row(), col()), int64), data_);
  return flat.reshape(shape());
}

Array Array::T() const { return {pattern_, data_, !by_columns_, is_coo_}; }
Array Array::conj() const { return with_data(conjugated(data_)); }
Array Array::without_zeros() const {
  require_readable("eliminate_zeros", data_, "do it outside, or keep the zeros");
  return filtered(*this, data_ != 0);
}

Tensor Array::sum(std::optional<int64_t> axis) const {
  if (!axis) return data_.sum();
  const Array rows = normalize_axis("sum", *axis, 2) == 0 ? T() : *this;
  const DType total = total_dtype(dtype());
  return matmul(rows.with_data(converted(data_, total)),
                ones({rows.shape()[1]}, {total, device()}));
}

Tensor Array::diagonal(int64_t k) const {
  k = std::clamp(k, -shape()[0], shape()[1]);
  const Tensor rows =
      arange(std::max<int64_t>(-k, 0), std::min(shape()[0], shape()[1] - k), 1, {int32, device()});
  return elements_at(*this, rows, rows + k);
}

Array Array::take(const Tensor& indices, int64_t axis) const {
  if (normalize_axis("take", axis, 2) == 1) return T().take(indices).T();
  if (indices.ndim() != 1)
    fail<IndexError>("take: takes a vector of positions, not shape {}", indices.shape());
  const Array source = tocsr();
  const RowSelection selection(*source.pattern_,
                               positions_in("take", indices, shape()[0], device()));
  const Dims selected{indices.size(), shape()[1]};
  check_sizes("take", selected, selection.size());
  const auto [rows, entries] = selection.entries();
  return Array(Pattern::of_rows(selected, rows, gather_vector(source.indices(), entries)),
               gather_vector(source.data_, entries))
      .asformat(format());
}

Tensor Array::at(const Tensor& rows, const Tensor& columns) const {
  return elements_at(*this, positions_in("at", rows, shape()[0], device()),
                     positions_in("at", columns, shape()[1], device()));
}

}  // namespace numweft::sparse
