// Operations whose results are sparse. Each expands its terms, sorts them by position and sums the
// duplicates, unless the back end's `sparse_merge` kernel takes it.

#include "base/interrupts.h"
#include "core/backend.h"
#include "core/index_check.h"
#include "core/transform.h"
#include "ops/sort/sort_operation.h"
#include "sparse/pattern.h"

namespace numweft::sparse {
namespace {

void require_alike(std::string_view name, const Array& a, const Array& b) {
  require_device(name, a.device(), b.device());
  if (a.shape() != b.shape())
    fail<ValueError>("{}: the shapes differ: {} and {}", name, a.shape(), b.shape());
}

bool have_same_places(const Array& a, const Array& b) {
  return a.pattern() == b.pattern() && a.by_columns() == b.by_columns();
}

/// SciPy gives CSC for CSC, and otherwise CSR.
Array formatted_like(const Array& result, const Array& first) {
  return first.format() == "csc" ? result.tocsc() : result.tocsr();
}

/// For each row of the product of two CSR matrices, and then for its end, how many terms come
/// before.
Tensor terms_before(const Array& a, const Array& b) {
  return gather_vector(pointers_from(gather_vector(diff(b.indptr()), a.indices())), a.indptr());
}

/// Where to cut the entries of `a`, between its rows, so that each part of its product with `b` has
/// about as many terms as the device should take at once.
std::vector<int64_t> cuts_of(const Array& a, const Array& b) {
  const int64_t most = backend_of(a.device()).capabilities().elements_per_piece;
  const Tensor before = terms_before(a, b);
  require_readable("matmul", before);
  const Tensor marks = arange(0, before[-1].item<int64_t>() + 1, most, same_kind(before));
  std::vector<int64_t> cuts =
      gather_vector(a.indptr(), search(before, marks, false)).to_vector<int64_t>();
  cuts.push_back(a.nnz());
  return cuts;
}

/// The rows of the product of two CSR matrices that these entries of `a` make.
Array partial_product(const Array& a, const Array& b, const Slice& own) {
  const auto [left, right] = RowSelection(*b.pattern(), a.indices()[own]).entries();
  return from_entries(
      "matmul", {a.shape()[0], b.shape()[1]}, gather_vector(a.row()[own], left),
      gather_vector(b.indices(), right),
      gather_vector(widened(a.data()[own]), left) * widened(gather_vector(b.data(), right)));
}

/// The product of two CSR matrices, by sorting all its terms.
Array sorted_product(const Array& a, const Array& b) {
  const std::vector<int64_t> cuts = cuts_of(a, b);
  Tensors rows;
  Tensors columns;
  Tensors parts;
  for (size_t i = 1; i < cuts.size(); ++i) {
    allow_interruption();
    const Array part = partial_product(a, b, {cuts[i - 1], cuts[i]});
    rows.push_back(part.row());
    columns.push_back(part.col());
    parts.push_back(part.data());
  }
  const Dims shape{a.shape()[0], b.shape()[1]};
  const Tensor values = converted(concat(parts), promote("matmul", a.dtype(), b.dtype()));
  check_sizes("matmul", shape, values.size());
  return {Pattern::of_rows(shape, concat(rows), concat(columns)), values};
}

/// Lists the rows of a product whose size is at most `most`. If there are others, `rest` is set to
/// the matrix that has only those.
RowsBySize rows_by_size(const Array& a, const Array& b, int most, std::optional<Array>& rest) {
  std::vector<int64_t> limits{0};
  for (int64_t limit = RowsBySize::kSmallest; limit <= most; limit *= 2) limits.push_back(limit);
  const Tensor terms = diff(terms_before(a, b));
  const Tensor sizes = search(asarray(limits, same_kind(terms)),
                              where(terms == 0, 0, maximum(terms, diff(a.indptr()))), false);
  RowsBySize rows{sort_indices(converted(sizes, uint8), false),
                  scatter_reduce(zeros({std::ssize(limits) + 1}, same_kind(sizes)), sizes, 1)
                      .to_vector<int64_t>()};
  if (rows.counts.back() > 0)
    rest = sorted_product(filtered(a, gather_vector(sizes == std::ssize(limits), a.row())), b);
  rows.counts.pop_back();
  return rows;
}

/// The sum or the product by the back end's `sparse_merge` kernel. Returns nothing if the rows of a
/// sum are too long for a GPU, or under a transform or a trace, which it does not support.
std::optional<Array> merged(std::string_view name, const Array& a, const Array& b,
                            bool multiplies) {
  if (a.nnz() == 0 || b.nnz() == 0 || Tracer::active() != nullptr ||
      innermost_transform({{a.data(), b.data()}}) != nullptr)
    return std::nullopt;
  const DType dtype = promote(name, a.dtype(), b.dtype());
  const Array left = a.tocsr();
  const Array right = b.tocsr();
  const Dims shape{a.shape()[0], b.shape()[1]};
  // The rows of the result that the kernel leaves out.
  std::optional<Array> rest;
  const auto allocate = [&](const Tensor& lengths) {
    const Tensor starts = pointers_from(rest ? lengths + diff(rest->indptr()) : lengths);
    const auto entries = starts[-1].item<int64_t>();
    check_sizes(name, shape, entries);
    return SparseRows{converted(starts, int32), empty({entries}, {int32, a.device()}),
                      empty({entries}, {kernel_dtype(dtype), a.device()})};
  };
  const auto list_by_size = [&](int most) { return rows_by_size(left, right, most, rest); };
  SparseMergeTask task{{}, {}, multiplies, shape[1], allocate, list_by_size};
  if (capabilities_of(a.data()).queues_work)
    task.longest_rows = {left.pattern()->tiling().longest_row,
                         right.pattern()->tiling().longest_row};
  if (!multiplies && !task.has_short_rows()) return std::nullopt;
  const auto rows_of = [&](const Array& x) {
    const Tensor values = converted(converted(x.data(), dtype), kernel_dtype(dtype));
    return SparseRows{x.indptr(), x.indices(), ascontiguousarray(values)};
  };
  task.a = rows_of(left);
  task.b = rows_of(right);
  const auto [pointers, columns, values] = backend_of(a.data()).sparse_merge(task);
  if (rest) {
    const Tensor places = gather_vector(pointers - rest->indptr(), rest->row()) +
                          arange(rest->nnz(), {int64, a.device()});
    scatter_vector(columns, places, rest->col());
    scatter_vector(values, places, converted(rest->data(), values.dtype()));
  }
  for (const SparseRows* operand : {&task.a, &task.b}) inherit_checks(values, operand->values);
  return formatted_like({Pattern::of_pointers(shape, pointers, columns), converted(values, dtype)},
                        a);
}

Array summed(std::string_view name, const Array& a, const Array& b) {
  if (have_same_places(a, b)) return formatted_like(a.with_data(a.data() + b.data()), a);
  if (const std::optional<Array> sum = merged(name, a, b, false)) return *sum;
  return formatted_like(from_entries(name, a.shape(), concat({a.row(), b.row()}),
                                     concat({a.col(), b.col()}), concat({a.data(), b.data()})),
                        a);
}

/// The elements of `dense`, broadcast to the shape of `a`, at the stored entries of `a`.
Tensor beside_entries(std::string_view name, const Array& a, const Tensor& dense) {
  if (!broadcasts_to(dense.shape(), a.shape()))
    fail<ValueError>("{}: shape {} does not broadcast to {}", name, dense.shape(), a.shape());
  if (dense.size() == 1) return dense.reshape({});
  if (dense.ndim() == 1 || dense.shape()[0] == 1)
    return gather_vector(dense.reshape({-1}), a.col());
  if (dense.shape()[1] == 1) return gather_vector(dense.reshape({-1}), a.row());
  return dense[{a.row(), a.col()}];
}

}  // namespace

Array add(const Array& a, const Array& b) {
  require_alike("add", a, b);
  return summed("add", a, b);
}

Array subtract(const Array& a, const Array& b) {
  require_alike("subtract", a, b);
  const DType dtype = promote("subtract", a.dtype(), b.dtype());
  return summed("subtract", a, b.with_data(-converted(b.data(), dtype)));
}

Array operator-(const Array& a) { return a.with_data(-a.data()); }

Array multiply(const Array& a, const Array& b) {
  require_alike("multiply", a, b);
  if (have_same_places(a, b)) return formatted_like(a.with_data(a.data() * b.data()), a);
  if (b.nnz() == 0) return formatted_like(b.astype(promote("multiply", a.dtype(), b.dtype())), a);
  const Array left = b.by_columns() ? a.T() : a;
  const auto [entries, is_found] =
      find_places(*b.pattern(), flat_places(left.shape(), left.row(), left.col()));
  require_readable("multiply", is_found);
  const Array common = filtered(a, is_found);
  return formatted_like(
      common.with_data(common.data() * gather_vector(b.data(), entries[is_found])), a);
}

Array multiply(const Array& a, const Operand& b) {
  return a.with_data(b.tensor() != nullptr ? a.data() * beside_entries("multiply", a, *b.tensor())
                                           : a.data() * b);
}

Array divide(const Array& a, const Operand& b) {
  return a.with_data(b.tensor() != nullptr ? a.data() / beside_entries("divide", a, *b.tensor())
                                           : a.data() / b);
}

Array matmul(const Array& a, const Array& b) {
  require_device("matmul", a.device(), b.device());
  if (a.shape()[1] != b.shape()[0])
    fail<ValueError>("matmul: inner sizes differ: {} @ {}", a.shape(), b.shape());
  if (const std::optional<Array> product = merged("matmul", a, b, true)) return *product;
  return formatted_like(sorted_product(a.tocsr(), b.tocsr()), a);
}

Array kron(const Array& a, const Array& b) {
  require_device("kron", a.device(), b.device());
  const Dims shape{a.shape()[0] * b.shape()[0], a.shape()[1] * b.shape()[1]};
  const int64_t count = a.nnz() * b.nnz();
  check_sizes("kron", shape, count);
  const auto places = [&](const Tensor& outer, const Tensor& inner, int64_t size) {
    return (expand_dims(outer, 1) * size + inner).reshape({count});
  };
  return from_entries("kron", shape, places(a.row(), b.row(), b.shape()[0]),
                      places(a.col(), b.col(), b.shape()[1]),
                      (expand_dims(a.data(), 1) * b.data()).reshape({count}));
}

}  // namespace numweft::sparse
