#include "values.h"

namespace numweft::python {
namespace {

using Given = const Values&;

Tensor array_of(Given x) { return x.beside(default_device()).tensor(default_device()); }

}  // namespace

void bind_polynomial(nb::module_& module) {
  nb::module_ scope = area(module, "polynomial");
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

}  // namespace numweft::python
