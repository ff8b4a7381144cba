#include "define.h"

namespace numweft::python {

void bind_indexing(nb::module_& module) {
  define(module, "take", take, "x"_a, "indices"_a, optional("axis"),
         "The elements at these positions along an axis.");
  define(module, "take_along_axis", take_along_axis, "x"_a, "indices"_a, "axis"_a = -1,
         "For each line along an axis, the elements at that line's own positions.");
  define(module, "put_along_axis", put_along_axis, "arr"_a, "indices"_a, "values"_a, "axis"_a,
         "Writes where take_along_axis reads. Where a position repeats, the last value wins.");
  define(
      module, "scatter_reduce",
      [](const Tensor& x, const Tensor& indices, const Operand& values, const std::string& op,
         int64_t axis) { return scatter_reduce(x, indices, values, {op, axis}); },
      "x"_a, "indices"_a, "values"_a, nb::kw_only(), "op"_a = "sum", "axis"_a = 0,
      "A copy of x combined with the values that put_along_axis would write: sum, prod, mean, max "
      "or min.");
  module.def(
      "nonzero", [](Argument<Tensor> x) { return to_tuple(wrap("nonzero", nonzero)(x)); }, "x"_a,
      "For each axis, the positions of the elements that are not zero.");
}

}  // namespace numweft::python
