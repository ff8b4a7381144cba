#include "define.h"

namespace numweft::python {

using random::Generator;

void bind_random(nb::module_& module) {
  using Size = std::optional<Dims>;
  nb::module_ scope = area(module, "random");
  nb::class_<Generator> generator(scope, "Generator",
                                  "A Philox generator. Make one with `default_rng`.");
  generator.def_prop_ro("device", &Generator::device);
  define(
      generator, "random",
      [](Generator self, const Size& size, MaybeDType dtype) {
        return self.random(size.value_or(Dims()), {dtype});
      },
      optional("size"), optional("dtype"), "Uniform on [0, 1).");
  define(
      generator, "standard_normal",
      [](Generator self, const Size& size, MaybeDType dtype) {
        return self.standard_normal(size.value_or(Dims()), {dtype});
      },
      optional("size"), optional("dtype"), "Normal, with mean 0 and standard deviation 1.");
  define(
      generator, "normal",
      [](Generator self, double loc, double scale, const Size& size, MaybeDType dtype) {
        return self.normal(loc, scale, size.value_or(Dims()), {dtype});
      },
      "loc"_a = 0.0, "scale"_a = 1.0, optional("size"), nb::kw_only(), optional("dtype"),
      "Normal, with mean `loc` and standard deviation `scale`.");
  define(scope, "default_rng", random::default_rng, optional("seed"), optional("device"),
         "A generator on a device. One seed gives the same uniform numbers on all of them.");
}

}  // namespace numweft::python
