#include "values.h"

namespace numweft::python {
namespace {

using MaybeAxes = const std::optional<Axes>&;
using Given = const Values&;
using MaybeGiven = const std::optional<Values>&;
using Text = const std::string&;

/// Single precision cannot tell those apart.
bool has_wide_integers(const Tensor& x) {
  return itemsize(x.dtype()) >= 4 && isdtype(x.dtype(), "integral");
}

/// Weights and edges are not bound by the range of narrow data.
MaybeTensor array_beside(MaybeGiven given, const Tensor& x) {
  if (!given) return std::nullopt;
  if (has_wide_integers(x) && holds_dtype(x.device(), float64))
    return given->beside(x.device(), float64).tensor(x.device());
  return given->beside(x.device(), itemsize(x.dtype()) < 4 ? MaybeDType() : x.dtype())
      .tensor(x.device());
}

template <bool kIsPercent>
Tensor at_levels(const Tensor& x, Given q, MaybeAxes axis, Text method, bool keepdims) {
  const auto call = [&](const auto& levels) {
    const QuantileOptions options{axis.value_or(Axes()), keepdims, method};
    return kIsPercent ? percentile(x, levels, options) : quantile(x, levels, options);
  };
  return q.listed.empty() ? call(q.operand()) : call(q.listed);
}

}  // namespace

void bind_statistics(nb::module_& module) {
  define(module, "quantile", at_levels<false>, "a"_a, "q"_a, optional("axis"), nb::kw_only(),
         "method"_a = "linear", "keepdims"_a = false,
         "The value below which the share q lies. The methods are linear, lower, higher, midpoint "
         "and nearest.");
  define(module, "percentile", at_levels<true>, "a"_a, "q"_a, optional("axis"), nb::kw_only(),
         "method"_a = "linear", "keepdims"_a = false, "quantile, with q from 0 to 100.");
  define(
      module, "bincount",
      [](const Tensor& x, MaybeGiven weights, int64_t minlength) {
        const MaybeTensor array =
            weights ? weights->beside(x.device()).tensor(x.device()) : MaybeTensor();
        return bincount(x, {array, minlength});
      },
      "x"_a, optional("weights"), "minlength"_a = 0, "How often each number from 0 on is found.");
  define(
      module, "histogram",
      [](const Tensor& a, Given bins, const std::optional<std::pair<double, double>>& range,
         MaybeBool density, MaybeGiven weights) {
        HistogramOptions options{10, range, density.value_or(false), array_beside(weights, a)};
        if (bins.number && bins.number->kind() != Scalar::Kind::kInteger)
          throw TypeError("histogram: bins is an integer, or the edges");
        if (bins.number) {
          options.bins = bins.number->integer();
        } else if (has_wide_integers(a) && bins.is_from_host && bins.array.dtype() == float64) {
          options.bins =
              holds_dtype(a.device(), float64) ? bins.array.to_device(a.device()) : bins.array;
        } else {
          options.bins = *array_beside(bins, a);
        }
        const HistogramResult found = histogram(a, options);
        return std::pair(found.hist, found.bin_edges);
      },
      "a"_a, "bins"_a = 10, optional("range"), optional("density"), optional("weights"),
      "The count in each bin, and the edges.");
  define(
      module, "cov",
      [](const Tensor& m, const MaybeTensor& y, bool rowvar, bool bias, MaybeInteger ddof,
         MaybeGiven fweights, MaybeGiven aweights) {
        return cov(m, {y, rowvar, ddof.value_or(bias ? 0 : 1), array_beside(fweights, m),
                       array_beside(aweights, m)});
      },
      "m"_a, optional("y"), "rowvar"_a = true, "bias"_a = false, optional("ddof"),
      optional("fweights"), optional("aweights"),
      "The covariances of the rows, or of the columns.");
  define(
      module, "corrcoef",
      [](const Tensor& x, const MaybeTensor& y, bool rowvar) { return corrcoef(x, {y, rowvar}); },
      "x"_a, optional("y"), "rowvar"_a = true,
      "Pearson's correlations of the rows, or of the columns.");

  nb::module_ scope = area(module, "stats");
  define(
      scope, "skew",
      [](const Tensor& a, MaybeAxes axis, bool bias, bool keepdims) {
        return stats::skew(a, {axis.value_or(Axes()), bias, keepdims});
      },
      "a"_a, "axis"_a.none() = 0, "bias"_a = true, nb::kw_only(), "keepdims"_a = false,
      "The third moment, in units of the deviation.");
  define(
      scope, "kurtosis",
      [](const Tensor& a, MaybeAxes axis, bool fisher, bool bias, bool keepdims) {
        return stats::kurtosis(a, {axis.value_or(Axes()), bias, keepdims, fisher});
      },
      "a"_a, "axis"_a.none() = 0, "fisher"_a = true, "bias"_a = true, nb::kw_only(),
      "keepdims"_a = false, "The fourth moment, in units of the deviation. Fisher's is 3 less.");
  nb::module_ results = area(module, "results");
  define(
      results, "mode",
      [](const Tensor& a, MaybeAxes axis, bool keepdims) {
        const stats::ModeResult found = stats::mode(a, {axis.value_or(Axes()), keepdims});
        return Tensors{found.mode, found.count};
      },
      "a"_a, "axis"_a.none(), "keepdims"_a);
}

}  // namespace numweft::python
