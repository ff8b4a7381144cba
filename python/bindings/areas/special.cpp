// The special functions with several results. The others are elementwise records.

#include "define.h"

namespace numweft::python {

void bind_special(nb::module_& module) {
  nb::module_ scope = area(module, "special");
  define(
      scope, "airy",
      [](const Tensor& x) {
        const special::AiryResult found = special::airy(x);
        return std::tuple(found.ai, found.aip, found.bi, found.bip);
      },
      "x"_a, "Ai, its derivative, Bi, and its derivative.");
  define(
      scope, "fresnel",
      [](const Tensor& x) {
        const special::FresnelResult found = special::fresnel(x);
        return std::pair(found.s, found.c);
      },
      "x"_a, "Fresnel's integrals S and C.");
}

}  // namespace numweft::python
