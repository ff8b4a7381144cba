// Sorting, searching, top-k and the set functions.

#include "numweft/sorting.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "core/backend.h"
#include "core/transform.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/copies.h"
#include "ops/elementwise/mixed_numbers.h"
#include "ops/followed.h"
#include "ops/index/index_operation.h"
#include "ops/reduce/scans.h"
#include "ops/rule_helpers.h"
#include "ops/sort/sort_operation.h"

namespace numweft {
namespace {

Tensor reorder(const Tensor& x, const Tensor& order) {
  return gather("sort", x, Selection::along("sort", x, order, -1, Bounds::kTrusted));
}

/// An argsort along the last axis. Complex numbers take two stable sorts: by imaginary part, and
/// then by real part.
Tensor order_of(const Tensor& x, bool descending) {
  if (!is_complex(x.dtype())) return sort_indices(x, descending);
  const Tensor by_imaginary_part = sort_indices(imag(x), descending);
  return reorder(by_imaginary_part, sort_indices(reorder(real(x), by_imaginary_part), descending));
}

/// Swaps an axis with the last one. Calling it again undoes the swap.
Tensor swap_with_last(std::string_view name, const Tensor& x, int64_t axis) {
  const int position = normalize_axis(name, axis, x.ndim());
  return position == x.ndim() - 1 ? x : swapaxes(x, position, -1).copy();
}

/// The integers of an array lie from `least` to `least + width`.
struct Range {
  int64_t least;
  int64_t width;
};

/// The range of integers, if there is enough `work` to repay finding it, and it is below 2^31.
/// Labels often have a small one.
std::optional<Range> small_range(const Tensor& x, int64_t work) {
  const int64_t fewest = capabilities_of(x).queues_work ? 1 << 15 : 1 << 10;
  if (!is_integer(x.dtype()) || x.dtype() == uint64 || work < fewest) return std::nullopt;
  const std::vector<int64_t> ends = stack({x.min(), x.max()}).to_vector<int64_t>();
  if (static_cast<uint64_t>(ends[1]) - static_cast<uint64_t>(ends[0]) > INT32_MAX)
    return std::nullopt;
  return Range{ends[0], ends[1] - ends[0]};
}

/// Counts each integer of the range, which takes no sort.
UniqueResult unique_by_counting(const Tensor& x, Range range, bool wants_inverse,
                                bool wants_counts) {
  // Bins that start at 0 save a pass over the integers.
  if (range.least >= 0 && range.least <= range.width) range = {0, range.least + range.width};
  const Tensor bins = range.least == 0 ? x : converted(x, int64) - range.least;
  const Tensor counts =
      scatter_reduce(zeros({range.width + 1}, {int64, x.device()}), bins.reshape({-1}), 1);
  const Tensor is_present = counts != 0;
  const Tensor present = nonzero(is_present)[0];
  UniqueResult result{converted(range.least == 0 ? present : present + range.least, x.dtype())};
  if (wants_counts) result.counts = gather_vector(counts, present);
  if (wants_inverse) result.inverse_indices = gather_vector(cumulative_sum(is_present) - 1, bins);
  return result;
}

UniqueResult find_unique(std::string_view name, const Tensor& x, bool wants_indices,
                         bool wants_inverse, bool wants_counts) {
  require_readable(name, x, "sort keeps the shape");
  const std::optional<Range> range = small_range(x, x.size());
  // Counting wins while its table is no larger than the array, and stays in a cache.
  constexpr int64_t kMostBins = 1 << 21;
  if (range && !wants_indices && range->width < std::min(x.size(), kMostBins))
    return unique_by_counting(x, *range, wants_inverse, wants_counts);
  // Narrower keys sort several times as fast.
  const bool narrows = range && itemsize(x.dtype()) > (range->width <= INT16_MAX ? 2 : 4);
  const Tensor flat = (narrows ? as_sort_keys(x - range->least, range->width) : x).reshape({-1});
  const CreationOptions integers{int64, x.device()};
  if (x.size() == 0)
    return {flat.copy(), empty({0}, integers), empty(x.shape(), integers), empty({0}, integers)};
  const bool needs_order = wants_indices || wants_inverse;
  const Tensor order = needs_order ? order_of(flat, false) : Tensor();
  const Tensor sorted = needs_order ? gather_vector(flat, order) : sort(flat);
  const Tensor heads = starts_of_runs(sorted);
  const Tensor starts = nonzero(heads)[0];
  UniqueResult result{gather_vector(sorted, starts)};
  if (narrows) result.values = result.values.astype(x.dtype()) + range->least;
  if (wants_indices) result.indices = gather_vector(order, starts);
  if (wants_counts) result.counts = diff(starts, {.append = full({1}, x.size(), integers)});
  if (wants_inverse) {
    result.inverse_indices = empty(x.shape(), integers);
    scatter_vector(result.inverse_indices.reshape({-1}), order, cumulative_sum(heads) - 1);
  }
  return result;
}

/// `isin` by comparing with each member, if they are so few that this beats a search.
std::optional<Tensor> isin_by_comparing(const Tensor& queries, const Tensor& members, bool invert) {
  constexpr int64_t kQueriesForACall = 256;
  const int64_t most = capabilities_of(members).queues_work ? 2 : 24;
  if (members.size() > std::min(most, queries.size() / kQueriesForACall)) return std::nullopt;
  Tensor found = queries == members[0];
  for (int64_t i = 1; i < members.size(); ++i) found = found | (queries == members[i]);
  return invert ? ~found : found;
}

/// `isin` by a table of the members' range, if they are integers and that is short. Finding the
/// range would make a device that queues its work wait, so that searches instead.
std::optional<Tensor> isin_by_table(const Tensor& queries, const Tensor& members, bool invert) {
  if (!is_integer(queries.dtype()) || queries.dtype() == uint64 || is_followed(members) ||
      capabilities_of(members).queues_work)
    return std::nullopt;
  const int64_t work = queries.size() + members.size();
  const std::optional<Range> range = small_range(members, work);
  // The table takes no more memory than the integers do as int64.
  if (!range || range->width > 8 * work) return std::nullopt;
  // Its last entry is for the integers outside the range, whose distances wrap if they are below.
  const Tensor table = full({range->width + 2}, invert, {bool_, members.device()});
  const auto distances = [&](const Tensor& x) { return converted(x, int64) - range->least; };
  scatter_vector(table, distances(members), !invert);
  return gather_vector(
      table, converted(minimum(converted(distances(queries), uint64), range->width + 1), int64));
}

/// An exact search for integers among floats, or floats among integers. Each query is rounded to
/// the dtype of `sorted`, in the direction that leaves its insertion point unchanged.
Tensor search_across_kinds(const Tensor& sorted, const Tensor& queries, bool right) {
  if (is_floating(sorted.dtype())) {
    const Tensor floats = widened(sorted);
    const Tensor nearest = converted(queries, floats.dtype());
    return search(floats,
                  where(right ? nearest > queries : nearest < queries,
                        nextafter(nearest, right ? -INFINITY : INFINITY), nearest),
                  right);
  }
  const DType dtype = sorted.dtype();
  const Tensor places =
      search(sorted, converted(right ? floor(queries) : ceil(queries), dtype), right);
  return where(queries <= highest_of(dtype), where(queries < lowest_of(dtype), 0, places),
               sorted.size());
}

Tensor places_among(std::string_view name, const Tensor& sorted, const Operand& queries,
                    bool right) {
  const Tensor* const array = queries.tensor();
  const DType common = array != nullptr ? promote(name, sorted.dtype(), array->dtype())
                                        : promote(sorted.dtype(), queries.scalar().kind());
  if (is_complex(common)) fail<TypeError>("{}: is not defined for {}", name, common);
  if (sorted.size() == 0)
    return zeros(array != nullptr ? array->shape() : Dims(), {int64, sorted.device()});
  if (array == nullptr && takes_neighbor(sorted.dtype(), queries.scalar())) {
    const auto [value, side] = neighbor_of(queries.scalar(), sorted.dtype());
    const Tensor elements = converted(sorted, neighbor_dtype(sorted.dtype()));
    return search(elements, full({}, value, same_kind(elements)), side == 0 ? right : side > 0);
  }
  if (array != nullptr && loses_integers(sorted.dtype(), array->dtype()))
    return search_across_kinds(sorted, stop_gradient(*array), right);
  const auto [elements, promoted] = promote_operands(name, sorted, queries);
  return search(elements, promoted, right);
}

}  // namespace

Tensor sort(const Tensor& x, const SortOptions& options) {
  const Tensor rows = swap_with_last("sort", x, options.axis);
  const Tensor sorted = is_complex(x.dtype()) ? reorder(rows, order_of(rows, options.descending))
                                              : sort_values(rows, options.descending);
  return swap_with_last("sort", sorted, options.axis);
}

Tensor argsort(const Tensor& x, const SortOptions& options) {
  return swap_with_last("argsort",
                        order_of(swap_with_last("argsort", x, options.axis), options.descending),
                        options.axis);
}

TopKResult topk(const Tensor& x, int64_t k, const TopKOptions& options) {
  if (is_complex(x.dtype())) fail<TypeError>("topk: is not defined for {}", x.dtype());
  const Tensor rows = swap_with_last("topk", x, options.axis);
  const int64_t length = rows.shape().back();
  if (k < 0 || k > length)
    fail<ValueError>("topk: k is {}, but the axis has {} elements", k, length);
  // Selecting the top k first pays only if it leaves much less to sort.
  constexpr int64_t kShortRow = 256;
  const bool is_short = length <= kShortRow;
  const bool selects = is_short
                           ? !capabilities_of(x).queues_work && length >= 64 && k <= length / 32
                           : k <= length / 4;
  const TopKResult chosen = selects ? select_first(rows, k, options.largest) : TopKResult{rows, {}};
  const TopKResult sorted = sort_with_indices(chosen.values, options.largest);
  const auto finish = [&](const Tensor& all) {
    return ascontiguousarray(
        swap_with_last("topk", all[{ellipsis, Slice{.stop = k}}], options.axis));
  };
  return {finish(sorted.values),
          finish(selects ? reorder(chosen.indices, sorted.indices) : sorted.indices)};
}

Tensor searchsorted(const Tensor& x1, const Operand& x2, const SearchSortedOptions& options) {
  if (x1.ndim() != 1) fail<ValueError>("searchsorted: searches a vector, not shape {}", x1.shape());
  if (options.side != "left" && options.side != "right") {
    fail<ValueError>(R"(searchsorted: side is "left" or "right", not {})", quote(options.side));
  }
  if (options.sorter && options.sorter->shape() != x1.shape()) {
    fail<ValueError>("searchsorted: a sorter of shape {} does not fit shape {}",
                     options.sorter->shape(), x1.shape());
  }
  return places_among("searchsorted", options.sorter ? take(x1, *options.sorter) : x1, x2,
                      options.side == "right");
}

Tensor isin(const Operand& x1, const Operand& x2, bool invert) {
  if (x1.tensor() == nullptr && x2.tensor() == nullptr)
    fail<TypeError>("isin: at least one operand must be an array");
  if (x2.tensor() == nullptr) return invert ? not_equal(x1, x2) : equal(x1, x2);
  if (x1.tensor() == nullptr) return invert ? all(not_equal(x1, x2)) : any(equal(x1, x2));
  const Tensor& queries = *x1.tensor();
  const Tensor members = x2.tensor()->reshape({-1});
  const DType common = promote("isin", queries.dtype(), members.dtype());
  if (members.size() == 0) return full_like(queries, invert, {bool_});
  if (is_complex(common) && loses_integers(queries.dtype(), members.dtype())) {
    // A complex number off the real axis equals no integer, so it is replaced with NaN, which
    // equals none either.
    const auto on_real_axis = [](const Tensor& z) {
      return is_complex(z.dtype()) ? where(imag(z) == 0, real(z), NAN) : z;
    };
    return isin(on_real_axis(queries), on_real_axis(members), invert);
  }
  if (is_complex(common)) {
    const Tensor labels = unique_inverse(concat({queries, members}, std::nullopt)).inverse_indices;
    return isin(labels[Slice{.stop = queries.size()}].reshape(queries.shape()),
                labels[Slice{queries.size()}], invert);
  }
  if (std::optional<Tensor> found = isin_by_comparing(queries, members, invert)) return *found;
  if (std::optional<Tensor> found = isin_by_table(queries, members, invert)) return *found;
  const Tensor sorted = sort(members);
  const Tensor nearest = gather_vector(
      sorted, minimum(places_among("isin", sorted, queries, false), sorted.size() - 1));
  return invert ? nearest != queries : nearest == queries;
}

UniqueResult unique_all(const Tensor& x) { return find_unique("unique_all", x, true, true, true); }
UniqueResult unique_counts(const Tensor& x) {
  return find_unique("unique_counts", x, false, false, true);
}
UniqueResult unique_inverse(const Tensor& x) {
  return find_unique("unique_inverse", x, false, true, false);
}
Tensor unique_values(const Tensor& x) {
  return find_unique("unique_values", x, false, false, false).values;
}

}  // namespace numweft
