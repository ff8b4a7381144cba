// The numerics of NumPy's functions, by position. The package's `_numpy` modules give them NumPy's
// parameters, and take lists and numbers for them.

#include "define.h"

namespace numweft::python {
namespace {

using Array = const Tensor&;
using MaybeAxes = const std::optional<Axes>&;
using Text = const std::string&;
using Range = std::optional<std::pair<double, double>>;

template <auto kFunction>
Tensor reduced(Array x, MaybeAxes axis, bool keepdims) {
  return kFunction(x, {axis.value_or(Axes()), keepdims});
}

template <auto kFunction>
Tensor located(Array x, MaybeInteger axis, bool keepdims) {
  return kFunction(x, {axis, keepdims});
}

template <auto kFunction>
Tensor accumulated(Array x, int64_t axis, MaybeDType dtype) {
  return kFunction(x, {axis, dtype});
}

template <auto kFunction>
Tensor at_levels(Array x, const std::vector<double>& q, MaybeAxes axis, bool keepdims,
                 Text method) {
  return kFunction(x, q, {axis.value_or(Axes()), keepdims, method});
}

template <auto kFunction>
Tensor window(int64_t m, MaybeDType dtype, MaybeDevice device) {
  return kFunction(m, {dtype, device});
}

HistogramOptions bins_of(const Operand& bins, const Range& range) {
  if (bins.tensor() != nullptr) return {*bins.tensor(), range};
  return {bins.scalar().integer(), range};
}

/// Every parameter takes None, which its converter then accepts or refuses by name.
template <class Result, class... Parameters>
void define_function(nb::module_& scope, const char* name, Result (*function)(Parameters...)) {
  static constexpr std::array kNames{"a", "b", "c", "d", "e", "f", "g"};
  [&]<size_t... kPlaces>(std::index_sequence<kPlaces...>) {
    define(scope, name, function, nb::arg(kNames[kPlaces]).none()...);
  }(std::index_sequence_for<Parameters...>());
}

}  // namespace

void bind_numpy(nb::module_& module) {
  nb::module_ scope = area(module, "numpy");
  const auto bind = [&](const char* name, const auto& function) {
    define_function(scope, name, +function);
  };
  bind("ldexp", numweft::ldexp);
  bind("frexp", numweft::frexp);
  bind("modf", numweft::modf);

  bind("ptp", reduced<ptp>);
  bind("nanmedian", reduced<nanmedian>);
  bind("nanargmax", located<nanargmax>);
  bind("nanargmin", located<nanargmin>);
  bind("nancumsum", accumulated<nancumsum>);
  bind("nancumprod", accumulated<nancumprod>);
  bind("running_maximum", running_maximum);
  bind("running_minimum", running_minimum);
  bind("nanquantile", at_levels<nanquantile>);
  bind("nanpercentile", at_levels<nanpercentile>);
  bind("average", [](Array x, Array weights, MaybeAxes axis, bool keepdims) {
    return average(x, weights, {axis.value_or(Axes()), keepdims});
  });
  bind("digitize", digitize);
  bind("histogram_bin_count", histogram_bin_count);
  bind("histogram_bin_edges", [](Array x, const Operand& bins, const Range& range) {
    return histogram_bin_edges(x, bins_of(bins, range));
  });
  bind("histogramdd", [](const Tensors& coordinates, const std::vector<int64_t>& counts,
                         const OptionalTensors& edges, const std::vector<Range>& ranges,
                         bool density, const MaybeTensor& weights) {
    HistogramddOptions options{{}, density, weights};
    for (size_t d = 0; d < counts.size(); ++d) {
      const MaybeTensor& given = edges.at(d);
      options.axes.push_back(bins_of(given ? Operand(*given) : counts[d], ranges.at(d)));
    }
    const HistogramddResult found = histogramdd(coordinates, options);
    return std::pair(found.hist, found.edges);
  });

  bind("interp",
       [](Array x, Array xp, Array fp, const MaybeTensor& left, const MaybeTensor& right,
          std::optional<double> period) { return interp(x, xp, fp, {left, right, period}); });
  bind("gradient", numweft::gradient);
  bind("trapezoid", [](Array y, const MaybeTensor& x, double dx, int64_t axis) {
    return trapezoid(y, {x, dx, axis});
  });
  bind("convolve", convolve);
  bind("correlate", correlate);
  bind("unwrap", [](Array p, std::optional<double> discont, int64_t axis, Scalar period) {
    return unwrap(p, {discont, axis, period});
  });
  bind("bartlett", window<bartlett>);
  bind("blackman", window<blackman>);
  bind("hamming", window<hamming>);
  bind("hanning", window<hanning>);
  bind("kaiser", [](int64_t m, double beta, MaybeDType dtype, MaybeDevice device) {
    return kaiser(m, beta, {dtype, device});
  });
  bind("logspace", logspace);
  bind("geomspace", geomspace);

  bind("vander", vander);
  bind("polyval", polyval);
  bind("polyder", polyder);
  bind("polyint", polyint);
  bind("polydiv", polydiv);
  bind("polyfit", [](Array x, Array y, int64_t degree, std::optional<double> rcond,
                     const MaybeTensor& w, bool cov) {
    const PolyfitResult fit = polyfit(x, y, degree, {rcond, w, cov});
    return std::tuple(Tensors{fit.coefficients, fit.residuals, fit.rank, fit.singular_values},
                      fit.rcond, fit.covariance);
  });

  bind("partition", partition);
  bind("argpartition", argpartition);
  bind("lexsort", lexsort);
  bind("unique",
       [](Array x, bool index, bool inverse, bool counts, MaybeInteger axis, bool equal_nan) {
         const UniqueResult found = unique(x, {index, inverse, counts, axis, equal_nan});
         Tensors results{found.values};
         if (index) results.push_back(found.indices);
         if (inverse) results.push_back(found.inverse_indices);
         if (counts) results.push_back(found.counts);
         return results;
       });
  bind("union1d", union1d);
  bind("setxor1d", setxor1d);
  bind("setdiff1d", setdiff1d);
  bind("intersect1d", intersect1d);
  bind("ravel_multi_index", ravel_multi_index);
  bind("unravel_index", unravel_index);
  bind("tril_indices", tril_indices);
  bind("triu_indices", triu_indices);
  bind("packbits", packbits);
  bind("unpackbits", unpackbits);
}

}  // namespace numweft::python
