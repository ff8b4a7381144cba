#include <bit>
#include <cmath>
#include <mutex>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/transform.h"
#include "numweft/autograd.h"
#include "numweft/core/bindings.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/numpy/statistics.h"
#include "numweft/reductions.h"
#include "numweft/sorting.h"
#include "numweft/statistics.h"
#include "ops/checks.h"
#include "ops/followed.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/rule_helpers.h"
#include "ops/sort/sort_operation.h"

namespace numweft {
namespace {

Tensor totals_of(std::string_view name, const Tensor& bins, int64_t count,
                 const std::optional<Tensor>& weights, const Dims& shape) {
  check_shape(name, {count}, int64);
  if (!weights) return scatter_reduce(zeros({count}, {int64, bins.device()}), bins, 1);
  if (weights->shape() != shape)
    fail<ValueError>("{}: weights of shape {} do not fit shape {}", name, weights->shape(), shape);
  const DType dtype = total_dtype(compute_dtype(weights->dtype()));
  return scatter_reduce(zeros({count}, {dtype, bins.device()}), bins,
                        converted(*weights, dtype).reshape({-1}));
}

/// One more than the greatest of `bins`, which are int32 or int64. Read as unsigned, a negative one
/// is greater than any other, so one pass finds both.
int64_t bins_needed(const Tensor& bins) {
  const bool is_wide = bins.dtype() == int64;
  const auto greatest = detail::view_as(bins, is_wide ? uint64 : uint32).max().item<uint64_t>();
  if (greatest < (is_wide ? INT64_MAX : uint64_t{1} << 31))
    return static_cast<int64_t>(greatest) + 1;
  fail<ValueError>("bincount: x holds {}, which has no bin",
                   greatest == INT64_MAX ? INT64_MAX : bins.min().item<int64_t>());
}

/// The ends of the range, in float64. They are on the host, unless they are not known there.
std::pair<Tensor, Tensor> range_of(const Tensor& x, const HistogramOptions& options) {
  if (!options.range && x.size() > 0) {
    if (is_followed(x) && holds_dtype(x.device(), float64)) {
      const Tensor low = converted(x.min(), float64);
      const Tensor high = converted(x.max(), float64);
      return {checked_copy("histogram", low, isfinite(high - low), "the range must be finite"),
              high};
    }
    require_readable("histogram", x, "give a range, or edges");
  }
  const auto [low, high] = options.range ? *options.range
                           : x.size() == 0
                               ? std::pair(0.0, 1.0)
                               : std::pair(x.min().item<double>(), x.max().item<double>());
  if (!(low <= high) || !std::isfinite(high - low))
    fail<ValueError>("histogram: the range is from {} to {}, but must be finite, and rise", low,
                     high);
  return {full({}, low, {float64, Device()}), full({}, high, {float64, Device()})};
}

Tensor equal_edges(const Tensor& x, int64_t bins, const HistogramOptions& options) {
  if (bins < 1 || bins == INT64_MAX)
    fail<ValueError>("histogram: bins is {}, but must be 1 or more", bins);
  const auto [low, high] = range_of(x, options);
  const Tensor margin = converted(low == high, float64) / 2;
  // The edges are computed in the same steps as NumPy's, so that they round alike.
  const Tensor step = (high - low + 2 * margin) / bins;
  return concat(
      {arange(bins, same_kind(low)) * step + (low - margin), (high + margin).reshape({1})});
}

Tensor rising_edges(const Tensor& given) {
  if (given.ndim() != 1 || given.size() < 2)
    fail<ValueError>("histogram: bins of shape {} is no vector of two edges or more",
                     given.shape());
  return checked_copy("histogram", given, given[Slice{1}] >= given[Slice{.stop = -1}],
                      "bins must rise");
}

/// The edges of equal bins for floats, and then their limits, which go to the device in one copy.
Tensor edges_and_limits(const Tensor& x, DType floats, const HistogramOptions& options) {
  const Tensor edges = converted(equal_edges(x, std::get<int64_t>(options.bins), options), floats);
  return concat({edges, edges[Slice{.stop = -1}], nextafter(edges[Slice{-1}], INFINITY)})
      .to_device(x.device());
}

/// The same for a given range. A loop over batches asks for the same bins each time, and making
/// them takes longer than counting a small batch, so the latest are kept.
Tensor kept_edges_and_limits(const Tensor& x, DType floats, const HistogramOptions& options) {
  // They are never destroyed, as their device may be gone by exit.
  static auto& kept = *new std::optional<std::pair<MemoKey, Tensor>>;
  static std::mutex mutex;
  const MemoKey key(&backend_of(x), floats, std::get<int64_t>(options.bins),
                    std::bit_cast<int64_t>(options.range->first),
                    std::bit_cast<int64_t>(options.range->second));
  // A child that was forked while this was locked does without.
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) return edges_and_limits(x, floats, options);
  if (!kept || kept->first != key) kept.emplace(key, edges_and_limits(x, floats, options));
  return kept->second;
}

/// The edges for the elements of an array, and the bin that each element falls in.
class Bins {
 public:
  Bins(const Tensor& a, const HistogramOptions& options)
      : floats(compute_dtype(statistic_dtype(a.dtype(), a.device()))),
        x_(stop_gradient(a).reshape({-1})) {
    if (is_complex(a.dtype())) fail<TypeError>("histogram: is not defined for {}", a.dtype());
    const auto* const given = std::get_if<Tensor>(&options.bins);
    holds_all_ = given == nullptr && !options.range;
    if (given == nullptr && is_floating(a.dtype())) {
      constexpr int64_t kMostKeptBins = 1 << 14;
      const int64_t bins = std::get<int64_t>(options.bins);
      const bool is_kept = options.range && bins <= kMostKeptBins && !is_followed(a);
      const Tensor both = (is_kept ? kept_edges_and_limits : edges_and_limits)(x_, floats, options);
      limits_ = both[Slice{bins + 1}];
      edges = both[Slice{.stop = bins + 1}];
      if (is_kept) edges = edges.copy();
      return;
    }
    edges = given != nullptr ? rising_edges(*given)
                             : equal_edges(x_, std::get<int64_t>(options.bins), options);
    // Edges in float64 may be on the host, for a device that lacks it.
    if (given != nullptr && holds_dtype(a.device(), edges.dtype())) return;
    // Integers are compared as such, since a float may not hold them.
    if (!is_floating(a.dtype())) {
      x_ = converted(x_, a.dtype() == uint64 ? uint64 : int64);
      const Tensor last = edges[Slice{-1}];
      const Tensor end = maximum(floor(last) + 1, nextafter(last, INFINITY));
      limits_ = converted(concat({ceil(edges[Slice{.stop = -1}]), end}), x_.dtype())
                    .to_device(a.device());
      widths_ = converted(diff(edges), floats).to_device(a.device());
    }
    edges = converted(edges, floats).to_device(a.device());
  }

  int64_t count() const { return edges.size() - 1; }
  Tensor widths() const { return widths_ ? *widths_ : diff(edges); }

  /// Counted from 1, since what lies outside goes to a bin at either end.
  Tensor of_elements() const {
    const Tensor bins = searchsorted(limits_.value_or(edges), x_, {"right"});
    if (!limits_) return where(x_ == edges[-1], count(), bins);
    // The least and the greatest integer may lie just outside their own rounded values.
    return holds_all_ && widths_ ? clip(bins, 1, count()) : bins;
  }

  /// How many elements each bin has.
  Tensor counts() const {
    const Tensor limits = limits_.value_or(edges);
    const bool are_floats = is_floating(x_.dtype()) && is_floating(limits.dtype());
    if ((!are_floats && x_.dtype() != limits.dtype()) || x_.size() == 0 || (holds_all_ && widths_))
      return totals_of("histogram", of_elements(), count() + 2, {}, {})[Slice{1, -1}];
    const DType common = are_floats
                             ? compute_dtype(promote("histogram", x_.dtype(), limits.dtype()))
                         : x_.dtype() == uint64 ? uint64
                                                : int64;
    Tensor inside = count_positions(converted(limits, common), converted(x_, common))[Slice{1, -1}];
    if (limits_) return inside;
    // The last bin includes its right edge.
    return concat({inside[Slice{.stop = -1}], inside[Slice{-1}] + count_nonzero(x_ == edges[-1])});
  }

  DType floats;
  Tensor edges;

 private:
  Tensor x_;
  bool holds_all_;
  /// The least element of each bin, and then the least that is beyond them all.
  std::optional<Tensor> limits_;
  std::optional<Tensor> widths_;
};

}  // namespace

Tensor bincount(const Tensor& x, const BincountOptions& options) {
  if (is_floating(x.dtype()) && x.size() > 0)
    fail<TypeError>("bincount: counts integers, not {}", x.dtype());
  if (x.ndim() != 1) fail<ValueError>("bincount: takes a vector, not shape {}", x.shape());
  if (options.minlength < 0)
    fail<ValueError>("bincount: minlength is {}, but must be 0 or more", options.minlength);
  if (x.size() > 0)
    require_readable("bincount", x, "scatter_reduce counts into an array of a fixed length");
  const Tensor bins = x.dtype() == int32 ? x : converted(x, int64);
  const int64_t count = std::max(options.minlength, x.size() == 0 ? 0 : bins_needed(bins));
  return totals_of("bincount", bins, count, options.weights, x.shape());
}

Tensor histogram_bin_edges(const Tensor& a, const HistogramOptions& options) {
  return Bins(a, options).edges;
}

HistogramResult histogram(const Tensor& a, const HistogramOptions& options) {
  const Bins bins(a, options);
  const Tensor totals = !options.weights
                            ? bins.counts()
                            : totals_of("histogram", bins.of_elements(), bins.count() + 2,
                                        options.weights, a.shape())[Slice{1, -1}];
  if (!options.density) return {totals, bins.edges};
  const Tensor shares = is_floating(totals.dtype()) ? totals : converted(totals, bins.floats);
  return {shares / shares.sum() / bins.widths(), bins.edges};
}

HistogramddResult histogramdd(const Tensors& coordinates, const HistogramddOptions& options) {
  constexpr std::string_view kName = "histogramdd";
  if (coordinates.empty() || (!options.axes.empty() && options.axes.size() != coordinates.size())) {
    fail<ValueError>("{}: there are {} coordinates, and bins for {}", kName, coordinates.size(),
                     options.axes.size());
  }
  HistogramddResult result;
  Tensors widths;
  Dims shape;
  Tensor cells;
  DType floats = float32;
  for (size_t d = 0; d < coordinates.size(); ++d) {
    if (coordinates[d].shape() != Dims{coordinates[0].size()}) {
      fail<ValueError>("{}: coordinates must be vectors of one length, not {} and {}", kName,
                       coordinates[0].shape(), coordinates[d].shape());
    }
    const Bins bins(coordinates[d], options.axes.empty() ? HistogramOptions() : options.axes[d]);
    shape.push_back(bins.count() + 2);
    check_shape(kName, shape, int64);
    cells = d == 0 ? bins.of_elements() : fma(cells, shape.back(), bins.of_elements());
    floats = promote(kName, floats, bins.floats);
    result.edges.push_back(bins.edges);
    widths.push_back(bins.widths());
  }
  const Tensor totals =
      totals_of(kName, cells, element_count(shape), options.weights, cells.shape()).reshape(shape);
  const Tensor inside = getitem(totals, std::vector<Index>(coordinates.size(), Slice{1, -1}));
  result.hist =
      inside.astype(is_floating(inside.dtype()) ? promote(kName, floats, inside.dtype()) : floats);
  if (!options.density) return result;
  result.hist = result.hist / result.hist.sum();
  for (int d = 0; d < shape.size(); ++d)
    result.hist = result.hist / widths[d].reshape(collapsed(inside.shape(), ~(1U << d)));
  return result;
}

}  // namespace numweft
