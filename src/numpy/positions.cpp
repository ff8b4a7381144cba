// Partitions, sets, and arithmetic on positions and on bits.

#include "numweft/numpy/positions.h"

#include <cmath>

#include "base/errors.h"
#include "core/transform.h"
#include "numweft/autograd.h"
#include "numweft/core/bindings.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/followed.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"
#include "ops/sort/sort_operation.h"

namespace numweft {
namespace {

using ir::Value;

constexpr uint64_t kOnes = 0x0101010101010101;

// clang-format off
/// A carry sets the top bit of each byte that is not 0. Then a product moves the eight bits into the
/// top byte.
constexpr Elementwise kPacked{.name = "packbits", .doc = "", .dtypes = Dtypes::kInteger,
    .value = [](Value word, Value shifts) {
      const Value bits = (((word & kOnes * 0x7F) + kOnes * 0x7F) | word) >> 7 & kOnes;
      return ir::cast(bits * shifts >> 56, uint8);
    }};
/// Eight copies of a byte each keep one bit, which a carry moves to the top of that copy.
constexpr Elementwise kUnpacked{.name = "unpackbits", .doc = "", .dtypes = Dtypes::kInteger,
    .value = [](Value byte, Value masks) {
      return ((byte * kOnes & masks) + kOnes * 0x7F) >> 7 & kOnes;
    }};
// clang-format on

Tensor partitioned(std::string_view name, const Tensor& x, const std::vector<int64_t>& kth,
                   int64_t axis, bool gives_indices) {
  const int position = normalize_axis(name, axis, x.ndim());
  const int64_t n = x.shape()[position];
  int64_t first = n;
  int64_t stop = 0;
  for (const int64_t k : kth) {
    if (n > 0 && (k < -n || k >= n))
      fail<ValueError>("{}: kth is {}, but the axis has {} elements", name, k, n);
    first = std::min(first, k < 0 ? k + n : k);
    stop = std::max(stop, (k < 0 ? k + n : k) + 1);
  }
  if (is_complex(x.dtype()) || x.size() == 0 || kth.empty())
    return gives_indices ? argsort(x, {position}) : sort(x, {position});
  return ascontiguousarray(swapaxes(
      partition_rows(swapaxes(x, position, -1), first, stop, gives_indices), position, -1));
}

UniqueResult unique_elements(const Tensor& x, const UniqueOptions& options) {
  const bool merges_nans = options.equal_nan && is_floating(x.dtype());
  // A complex number with NaN in its imaginary part alone would not sort to the end.
  const Tensor values = merges_nans && is_complex(x.dtype()) ? where(isnan(x), NAN, x) : x;
  UniqueResult found = options.return_index || options.return_inverse ? unique_all(values)
                       : options.return_counts ? unique_counts(values)
                                               : UniqueResult{unique_values(values)};
  const int64_t nans = merges_nans ? count_nonzero(isnan(found.values)).item<int64_t>() : 0;
  if (nans < 2) return found;
  const int64_t last = found.values.size() - nans;
  const Slice kept{.stop = last + 1};
  found.values = found.values[kept];
  if (options.return_index) found.indices = found.indices[kept];
  if (options.return_inverse) found.inverse_indices = minimum(found.inverse_indices, last);
  if (options.return_counts) {
    found.counts = found.counts[kept];
    copyto(found.counts[-1], nans);
  }
  return found;
}

UniqueResult unique_slices(const Tensor& x, int axis) {
  const int64_t n = x.shape()[axis];
  const CreationOptions integers{int64, x.device()};
  if (n == 0) return {x.copy(), empty({0}, integers), empty({0}, integers), empty({0}, integers)};
  const Tensor rows = moveaxis(stop_gradient(x), axis, 0).reshape({n, x.size() / n});
  const Tensor order = x.size() == 0 ? arange(n, integers) : lexsort(unstack(flip(rows, 1), 1));
  const Tensor sorted = take(rows, order, 0);
  const Tensor is_first = pad(any(sorted[Slice{1}] != sorted[Slice{.stop = -1}], {1}), {{1, 0}},
                              {.constant_values = true});
  const Tensor starts = nonzero(is_first)[0];
  const Tensor indices = take(order, starts);
  const Tensor inverse = empty({n}, integers);
  put_along_axis(inverse, order, cumulative_sum(is_first) - 1, 0);
  return {take(x, indices, axis), indices, inverse,
          diff(starts, {.append = full({1}, n, integers)})};
}

Tensor as_positions(std::string_view name, const Tensor& x) {
  if (is_floating(x.dtype()) && x.size() > 0)
    fail<TypeError>("{}: takes integers, not {}", name, x.dtype());
  return converted(x, int64);
}

/// The positions in a matrix whose row i runs from column `i + first` up to `i + stop`. Both are
/// running sums of their steps, and so need no wait for the device.
std::pair<Tensor, Tensor> band_indices(std::string_view name, int64_t n, int64_t m, int64_t first,
                                       int64_t stop, std::optional<Device> device) {
  std::vector<int64_t> starts;
  std::vector<int64_t> row_steps;
  std::vector<int64_t> column_steps;
  int64_t count = 0;
  int64_t last_row = 0;
  int64_t last_column = 0;
  for (int64_t row = std::max<int64_t>(0, 1 - stop); row < std::min(n, m - first); ++row) {
    const int64_t left = std::max<int64_t>(row + first, 0);
    const int64_t right = std::min(row + stop, m);
    if (left >= right) break;
    starts.push_back(count);
    row_steps.push_back(row - std::exchange(last_row, row));
    column_steps.push_back(left - std::exchange(last_column, right - 1));
    count += right - left;
  }
  check_shape(name, {count}, int64);
  const CreationOptions integers{int64, device};
  const Tensor places = asarray(starts, integers);
  const auto summed = [&](int64_t within_row, const std::vector<int64_t>& between_rows) {
    const Tensor steps = full({count}, within_row, integers);
    put_along_axis(steps, places, asarray(between_rows, integers), 0);
    return cumulative_sum(steps);
  };
  return {summed(0, row_steps), summed(1, column_steps)};
}

/// The value of each bit of a byte, in the order of its elements.
Tensor bit_values(bool is_little, Device device) {
  const Tensor places = arange(8, {uint8, device});
  return 1 << (is_little ? places : 7 - places);
}

/// A word whose bytes are the powers of two, from its low byte on.
constexpr uint64_t powers_of_two(bool rise) {
  return rise ? 0x8040201008040201 : 0x0102040810204080;
}

}  // namespace

Tensor partition(const Tensor& x, const std::vector<int64_t>& kth, int64_t axis) {
  return partitioned("partition", x, kth, axis, false);
}

Tensor argpartition(const Tensor& x, const std::vector<int64_t>& kth, int64_t axis) {
  return partitioned("argpartition", x, kth, axis, true);
}

Tensor lexsort(const Tensors& keys, int64_t axis) {
  if (keys.empty()) fail<TypeError>("lexsort: needs a key");
  Tensor order = argsort(keys[0], {axis});
  for (const Tensor& key : std::span(keys).subspan(1)) {
    if (key.shape() != order.shape())
      fail<ValueError>("lexsort: keys have the shapes {} and {}", order.shape(), key.shape());
    order = take_along_axis(order, argsort(take_along_axis(key, order, axis), {axis}), axis);
  }
  return order;
}

UniqueResult unique(const Tensor& x, const UniqueOptions& options) {
  require_readable("unique", x, "sort keeps the shape");
  const int axis = options.axis ? normalize_axis("unique", *options.axis, x.ndim()) : 0;
  return options.axis && x.ndim() > 1 ? unique_slices(x, axis) : unique_elements(x, options);
}

Tensor union1d(const Tensor& a, const Tensor& b) {
  return unique(concat({a, b}, std::nullopt)).values;
}

Tensor setxor1d(const Tensor& a, const Tensor& b) {
  const UniqueResult both = unique_counts(concat({unique(a).values, unique(b).values}));
  return both.values[both.counts == 1];
}

Tensor setdiff1d(const Tensor& a, const Tensor& b, bool assume_unique) {
  const Tensor values = assume_unique ? a.reshape({-1}) : unique(a).values;
  return values[isin(values, b, true)];
}

Tensors intersect1d(const Tensor& a, const Tensor& b, bool return_indices) {
  const UniqueResult first = unique(a, {return_indices});
  const UniqueResult second = unique(b, {return_indices});
  // A common value comes twice, and the sort is stable, so the one from `a` comes first.
  const Tensor both = concat({first.values, second.values});
  const Tensor order = return_indices ? argsort(both) : Tensor();
  const Tensor sorted = return_indices ? take(both, order) : sort(both);
  const Tensor places = nonzero(sorted[Slice{1}] == sorted[Slice{.stop = -1}])[0];
  if (!return_indices) return {take(sorted, places)};
  return {take(sorted, places), take(first.indices, take(order, places)),
          take(second.indices, take(order, places + 1) - first.values.size())};
}

Tensor ravel_multi_index(const Tensors& multi_index, const Dims& shape) {
  constexpr std::string_view kName = "ravel_multi_index";
  check_shape(kName, shape, int8);
  if (shape.empty() || std::ssize(multi_index) != shape.size())
    fail<ValueError>("{}: {} arrays do not fit shape {}", kName, multi_index.size(), shape);
  Tensor position;
  Tensor is_valid;
  for (int d = 0; d < shape.size(); ++d) {
    const Tensor index = as_positions(kName, multi_index[d]);
    const Tensor fits = (index >= 0) & (index < shape[d]);
    position = d == 0 ? index : fma(position, shape[d], index);
    is_valid = d == 0 ? fits : is_valid & fits;
  }
  return checked_copy(kName, position, is_valid, "an index is out of range");
}

Tensors unravel_index(const Tensor& indices, const Dims& shape) {
  constexpr std::string_view kName = "unravel_index";
  check_shape(kName, shape, int8);
  const Tensor given = as_positions(kName, indices);
  Tensor rest = checked_copy(kName, given, (given >= 0) & (given < element_count(shape)),
                             "an index is out of range");
  Tensors multi_index(shape.size());
  for (int d = shape.size() - 1; d > 0; --d) {
    const Tensor quotient = floor_divide(rest, shape[d]);
    multi_index[d] = fma(quotient, -shape[d], rest);
    rest = quotient;
  }
  if (!shape.empty()) multi_index[0] = rest;
  return multi_index;
}

std::pair<Tensor, Tensor> tril_indices(int64_t n, int64_t k, int64_t m,
                                       std::optional<Device> device) {
  check_shape("tril_indices", {n, m}, int16);
  return band_indices("tril_indices", n, m, -n, std::clamp(k, -n, m) + 1, device);
}

std::pair<Tensor, Tensor> triu_indices(int64_t n, int64_t k, int64_t m,
                                       std::optional<Device> device) {
  check_shape("triu_indices", {n, m}, int16);
  return band_indices("triu_indices", n, m, std::clamp(k, -n, m), m, device);
}

Tensor packbits(const Tensor& x, int64_t axis, bool is_little) {
  if (is_floating(x.dtype()))
    fail<TypeError>("packbits: takes integers or bools, not {}", x.dtype());
  const Tensor given = moveaxis(x, normalize_axis("packbits", axis, x.ndim()), -1);
  Dims shape = given.shape();
  const int64_t length = shape.back();
  shape.back() = round_up(length, 8) - length;
  // A trace or a batch cannot follow a view of bytes as words, so there each bit is an element.
  const bool is_in_words = itemsize(x.dtype()) == 1 && !is_followed(x) && given.is_contiguous() &&
                           given.internal().layout.offset % 8 == 0 && shape.back() == 0 &&
                           reinterpret_cast<uintptr_t>(given.internal().storage->data()) % 8 == 0;
  Tensor bits = is_in_words ? given : given.astype(bool_);
  if (shape.back() > 0) bits = concat({bits, zeros(shape, same_kind(bits))}, -1);
  if (is_followed(bits)) {
    shape.back() = 8;
    shape.insert(shape.size() - 1, ceil_div(length, 8));
    const Tensor terms = bits.reshape(shape) * bit_values(is_little, x.device());
    return moveaxis(sum(terms, {-1, uint8}), -1, axis);
  }
  const Tensor words = detail::view_as(bits, uint64);
  return moveaxis(apply_elementwise(kPacked, {{words, powers_of_two(!is_little)}}), -1, axis);
}

Tensor unpackbits(const Tensor& x, int64_t axis, bool is_little) {
  if (x.dtype() != uint8) fail<TypeError>("unpackbits: takes uint8, not {}", x.dtype());
  const Tensor bytes = moveaxis(x, normalize_axis("unpackbits", axis, x.ndim()), -1);
  const Tensor words =
      apply_elementwise(kUnpacked, {{bytes.astype(uint64), powers_of_two(is_little)}});
  if (!is_followed(words)) return moveaxis(detail::view_as(words, uint8), -1, axis);
  Dims shape = bytes.shape();
  shape.back() *= 8;
  const Tensor bits = minimum(expand_dims(bytes, -1) & bit_values(is_little, x.device()), 1);
  return moveaxis(bits.reshape(shape), -1, axis);
}

}  // namespace numweft
