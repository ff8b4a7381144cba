#include "define.h"

namespace numweft::python {
namespace {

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

}  // namespace

// An engine has state, so these keep the GIL.
void bind_quasi_random(nb::module_& module) {
  nb::module_ scope = area(module, "qmc");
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

}  // namespace numweft::python
