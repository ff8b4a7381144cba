#include "values.h"

namespace numweft::python {
namespace {

using MaybeAxes = const std::optional<Axes>&;
using Given = const Values&;
using MaybeGiven = const std::optional<Values>&;
using Text = const std::string&;

MaybeTensor array_beside(MaybeGiven given, const Tensor& x) {
  return given ? MaybeTensor(given->beside(x).tensor(x.device())) : std::nullopt;
}
Tensor array_of(Given x) { return x.beside(default_device()).tensor(default_device()); }

template <bool kIsPercent>
Tensor at_levels(const Tensor& x, Given q, MaybeAxes axis, Text method, bool keepdims) {
  const auto call = [&](const auto& levels) {
    const QuantileOptions options{axis.value_or(Axes()), keepdims, method};
    return kIsPercent ? percentile(x, levels, options) : quantile(x, levels, options);
  };
  return q.listed.empty() ? call(q.operand()) : call(q.listed);
}

void bind_summaries(nb::module_& module) {
  define(module, "quantile", at_levels<false>, nb::arg(), "q"_a, optional("axis"), nb::kw_only(),
         "method"_a = "linear", "keepdims"_a = false,
         "The value below which the share q lies. The methods are linear, lower, higher, midpoint "
         "and nearest.");
  define(module, "percentile", at_levels<true>, nb::arg(), "q"_a, optional("axis"), nb::kw_only(),
         "method"_a = "linear", "keepdims"_a = false, "quantile, with q from 0 to 100.");
  define(
      module, "bincount",
      [](const Tensor& x, MaybeGiven weights, int64_t minlength) {
        return bincount(x, {array_beside(weights, x), minlength});
      },
      nb::arg(), optional("weights"), "minlength"_a = 0,
      "How often each number from 0 on is found.");
  define(
      module, "histogram",
      [](const Tensor& a, Given bins, const std::optional<std::pair<double, double>>& range,
         MaybeBool density, MaybeGiven weights) {
        HistogramOptions options{10, range, density.value_or(false), array_beside(weights, a)};
        if (bins.number && bins.number->kind() != Scalar::Kind::kInteger)
          throw TypeError("histogram: bins is an integer, or the edges");
        bins.number ? options.bins = bins.number->integer() : options.bins = bins.beside(a).array;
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

template <class Kind>
nb::class_<Kind, stats::qmc::Engine> define_engine(nb::module_& scope, const char* name,
                                                   const char* doc) {
  using Seed = std::optional<uint64_t>;
  return nb::class_<Kind, stats::qmc::Engine>(scope, name, doc)
      .def(
          "__init__",
          [name](Kind* self, Argument<int64_t> d, Argument<bool> scramble, Argument<Seed> rng,
                 Argument<Seed> seed, Argument<MaybeDType> dtype, Argument<MaybeDevice> device) {
            new (self) Kind(d.get(name),
                            {scramble.get(name), rng.get(name) ? rng.get(name) : seed.get(name),
                             dtype.get(name), device.get(name)});
          },
          "d"_a, nb::kw_only(), "scramble"_a = true, optional("rng"), optional("seed"),
          optional("dtype"), optional("device"));
}

// An engine has state, so these keep the GIL.
void bind_engines(nb::module_ scope) {
  using namespace stats::qmc;
  nb::class_<Engine>(scope, "Engine", "A source of points in the unit cube.")
      .def_prop_ro("d", &Engine::d, "The number of dimensions.")
      .def_prop_ro("num_generated", &Engine::num_generated,
                   "How many points it has given or passed.")
      .def(
          "random", [](Engine& self, Argument<int64_t> n) { return self.random(n.get("random")); },
          "n"_a = 1, "The next n points, as rows.")
      .def(
          "fast_forward",
          [](Engine& self, Argument<int64_t> n) -> Engine& {
            self.fast_forward(n.get("fast_forward"));
            return self;
          },
          "n"_a, nb::rv_policy::none, "Passes n points.")
      .def(
          "reset",
          [](Engine& self) -> Engine& {
            self.reset();
            return self;
          },
          nb::rv_policy::none, "Goes back to the first point.");
  define_engine<Sobol>(
      scope, "Sobol",
      "Sobol's sequence, with Joe and Kuo's numbers. Powers of two of its points are balanced.")
      .def(
          "random_base2",
          [](Sobol& self, Argument<int64_t> m) {
            const int64_t power = m.get("random_base2");
            if (power < 0 || power > 30) throw ValueError("random_base2: m must be from 0 to 30");
            return self.random(int64_t{1} << power);
          },
          "m"_a, "The next 2**m points.");
  define_engine<Halton>(scope, "Halton", "Halton's sequence.");
  define_engine<LatinHypercube>(scope, "LatinHypercube",
                                "Each draw of n has one point in each of n slices of every axis.");
}

void bind_distances(nb::module_ scope) {
  using namespace distance;
  define(
      scope, "cdist",
      [](const Tensor& a, const Tensor& b, Text metric, double p) {
        return cdist(a, b, {metric, p});
      },
      "XA"_a, "XB"_a, "metric"_a = "euclidean", nb::kw_only(), "p"_a = 2.0,
      "The distance from each row of XA to each of XB.");
  define(
      scope, "pdist", [](const Tensor& x, Text metric, double p) { return pdist(x, {metric, p}); },
      "X"_a, "metric"_a = "euclidean", nb::kw_only(), "p"_a = 2.0,
      "The distance of each pair of rows, as a vector.");
  define(scope, "squareform", squareform, "X"_a, nb::kw_only(), "checks"_a = true,
         "From a vector of distances to their matrix, or back.");
}

void bind_polynomials(nb::module_ scope) {
  using namespace polynomial;
  define(
      scope, "polyval",
      [](Given x, Given c, bool tensor) {
        const Tensor terms =
            x.number || x.is_from_host ? array_of(c) : c.beside(x.array).tensor(x.array.device());
        return polyval(x.beside(terms).operand(), terms, tensor);
      },
      "x"_a, "c"_a, "tensor"_a = true, "The sum of c[i] * x**i.");
  define(
      scope, "polyroots", [](Given c) { return polyroots(array_of(c)); }, "c"_a,
      "The sorted roots. They are found on the host.");
  define(
      scope, "polyfromroots", [](Given roots) { return polyfromroots(array_of(roots)); }, "roots"_a,
      "The coefficients of the product of x - root.");
  define(
      scope, "polymul",
      [](Given a, Given b) {
        const Tensor first =
            b.number || b.is_from_host ? array_of(a) : a.beside(b.array).tensor(b.array.device());
        return polymul(first, b.beside(first).tensor(first.device()));
      },
      "c1"_a, "c2"_a, "The coefficients of the product.");
}

}  // namespace

void bind_statistics(nb::module_& module) {
  bind_summaries(module);
  bind_engines(area(module, "qmc"));
  bind_distances(area(module, "distance"));
  bind_polynomials(area(module, "polynomial"));
  nb::module_ scope = area(module, "special");
  define(
      scope, "airy",
      [](const Tensor& x) {
        const special::AiryResult found = special::airy(x);
        return std::tuple(found.ai, found.aip, found.bi, found.bip);
      },
      "Ai, its derivative, Bi, and its derivative.");
  define(
      scope, "fresnel",
      [](const Tensor& x) {
        const special::FresnelResult found = special::fresnel(x);
        return std::pair(found.s, found.c);
      },
      "Fresnel's integrals S and C.");
}

}  // namespace numweft::python
