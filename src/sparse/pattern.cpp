#include "sparse/pattern.h"

#include "core/transform.h"
#include "numweft/sorting.h"
#include "ops/reduce/scans.h"
#include "ops/sort/sort_operation.h"

namespace numweft::sparse {
namespace {

Tensor as_indices(const Tensor& x) {
  const Tensor plain = ascontiguousarray(converted(x, int32));
  return raw_view(plain, plain.internal().layout, false);
}

/// For each of `count` numbers from 0 on, how many of `sorted` are below it, or not above it.
Tensor ranks_in(const Tensor& sorted, int64_t count, bool counts_equals) {
  if (sorted.size() == 0) return zeros({count}, {int64, sorted.device()});
  return search(sorted, arange(count, same_kind(sorted)), counts_equals);
}

/// Keys that sort entries in row-major order. 32-bit keys sort several times as fast, so they are
/// taken relative to the entries' bounding box if the whole matrix is too large for them.
Tensor sort_keys(const Dims& shape, const Tensor& rows, const Tensor& columns) {
  if (shape[0] * shape[1] <= INT32_MAX || rows.size() == 0)
    return flat_places(shape, rows, columns);
  const std::vector<int64_t> ends =
      stack({rows.min(), rows.max(), columns.min(), columns.max()}).to_vector<int64_t>();
  return flat_places({ends[1] - ends[0] + 1, ends[3] - ends[2] + 1}, rows - ends[0],
                     columns - ends[2]);
}

/// The sum of each run of values. `ends` has the last position of each.
Tensor run_totals(const Tensor& values, const Tensor& heads, const Tensor& ends) {
  const Tensor terms = converted(values, compute_dtype(total_dtype(values.dtype())));
  return converted(gather_vector(segmented_scan(Fold::kSum, terms, heads), ends), values.dtype());
}

}  // namespace

Pattern::Pattern(const Dims& shape, const Tensor& columns)
    : shape_(shape), columns_(as_indices(columns)) {}

SharedPattern Pattern::of_pointers(const Dims& shape, const Tensor& pointers,
                                   const Tensor& columns) {
  const auto pattern = std::make_shared<Pattern>(shape, columns);
  pattern->given_ = as_indices(pointers);
  return pattern;
}

SharedPattern Pattern::of_rows(const Dims& shape, const Tensor& rows, const Tensor& columns) {
  const auto pattern = std::make_shared<Pattern>(shape, columns);
  pattern->given_ = as_indices(rows);
  pattern->has_given_rows_ = true;
  return pattern;
}

const Tensor& Pattern::rows() const {
  if (has_given_rows_) return given_;
  return derived_.get([&] { return as_indices(owners_of(given_, size())); });
}

const Tensor& Pattern::pointers() const {
  if (!has_given_rows_) return given_;
  return derived_.get([&] { return as_indices(ranks_in(given_, shape_[0] + 1, false)); });
}

const Pattern::Transpose& Pattern::transpose() const {
  return transpose_.get([&] {
    const auto [sorted, origins] = sort_with_indices(columns_, false);
    return Transpose{of_rows({shape_[1], shape_[0]}, sorted, gather_vector(rows(), origins)),
                     as_indices(origins)};
  });
}

const Pattern::Tiling& Pattern::tiling() const {
  return tiling_.get([&] {
    using Task = SparseProductTask;
    const CreationOptions integers{int64, device()};
    const int64_t items = shape_[0] + size();
    const Tensor starts = converted(pointers(), int64);
    const Tensor lengths = diff(starts, {.append = starts[Slice{-1}]});
    const Tensor first_items =
        minimum(arange(0, items + Task::kTile, Task::kTile, integers), items);
    const Tensor rows = search(starts + arange(shape_[0] + 1, integers), first_items, true) - 1;
    const Tensor entries = where(gather_vector(lengths, rows) > Task::kLongRow, first_items - rows,
                                 gather_vector(starts, rows));
    return Tiling{as_indices(stack({rows, entries}, 1)), lengths.max().item<int64_t>()};
  });
}

SharedPattern Pattern::to_device(Device device) const {
  const PausedTracer paused;
  return (has_given_rows_ ? of_rows : of_pointers)(shape_, given_.to_device(device),
                                                   columns_.to_device(device));
}

void check_sizes(std::string_view name, const Dims& shape, int64_t entries) {
  if (shape.size() != 2 || shape[0] < 0 || shape[1] < 0)
    fail<ValueError>("{}: {} is not the shape of a matrix", name, shape);
  // The limit leaves a margin, because kernels' indices run a little past the end.
  constexpr int64_t kMost = INT32_MAX - 4096;
  if (std::max({shape[0], shape[1], entries}) > kMost) {
    fail<ValueError>("{}: shape {} with {} entries is too large: each may be at most {}", name,
                     shape, entries, kMost);
  }
}

Tensor flat_places(const Dims& shape, const Tensor& rows, const Tensor& columns) {
  const DType dtype = shape[0] * shape[1] <= INT32_MAX ? int32 : int64;
  return converted(rows, dtype) * shape[1] + converted(columns, dtype);
}

Tensor owners_of(const Tensor& pointers, int64_t count) {
  return ranks_in(pointers[Slice{1}], count, true);
}

Tensor pointers_from(const Tensor& lengths) {
  return cumulative_sum(lengths, {.dtype = int64, .include_initial = true});
}

Array from_entries(std::string_view name, const Dims& shape, const Tensor& rows,
                   const Tensor& columns, const Tensor& data) {
  check_sizes(name, shape, 0);
  require_readable(name, rows);
  const Tensor places = sort_keys(shape, rows, columns);
  if (all(places[Slice{1}] > places[Slice{.stop = -1}]).item<bool>()) {
    check_sizes(name, shape, data.size());
    return {Pattern::of_rows(shape, rows.astype(int32), columns.astype(int32)), data};
  }
  auto [sorted, origins] = sort_with_indices(places, false);
  const Tensor heads = starts_of_runs(sorted);
  const Tensor ends = nonzero(roll(heads, {-1}))[0];
  check_sizes(name, shape, ends.size());
  Tensor values = gather_vector(data, origins);
  if (ends.size() < data.size()) {
    values = run_totals(values, heads, ends);
    origins = gather_vector(origins, ends);
  }
  return {Pattern::of_rows(shape, gather_vector(rows, origins), gather_vector(columns, origins)),
          values};
}

Found find_places(const Pattern& pattern, const Tensor& wanted) {
  const Tensor places = flat_places(pattern.shape(), pattern.rows(), pattern.columns());
  const Tensor entries = minimum(search(places, wanted, false), pattern.size() - 1);
  return {entries, gather_vector(places, entries) == wanted};
}

RowSelection::RowSelection(const Pattern& pattern, const Tensor& rows)
    : starts_(gather_vector(pattern.pointers(), rows)),
      pointers_(pointers_from(gather_vector(pattern.pointers(), rows + 1) - starts_)),
      size_(pointers_[-1].item<int64_t>()) {}

RowSelection::Entries RowSelection::entries() const {
  const Tensor owners = owners_of(pointers_, size_);
  const Tensor shifts = starts_ - pointers_[Slice{.stop = -1}];
  return {owners, gather_vector(shifts, owners) + arange(size_, same_kind(shifts))};
}

Array filtered(const Array& a, const Tensor& keeps) {
  const Pattern& pattern = *a.pattern();
  const Tensor kept = nonzero(keeps)[0];
  return {Pattern::of_rows(pattern.shape(), gather_vector(pattern.rows(), kept),
                           gather_vector(pattern.columns(), kept)),
          gather_vector(a.data(), kept), a.by_columns(), a.format() == "coo"};
}

}  // namespace numweft::sparse
