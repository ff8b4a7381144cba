#include "define.h"

namespace numweft::python {
namespace {

template <Tensor (*kFunction)(const Tensor&, const SortOptions&)>
Tensor ordered(const Tensor& x, MaybeInteger axis, const MaybeText& kind, bool descending,
               bool stable) {
  if (kind && kind != "stable" && kind != "quicksort" && kind != "mergesort" && kind != "heapsort")
    throw ValueError("sort: kind is stable, quicksort, mergesort or heapsort, not " + *kind);
  return axis ? kFunction(x, {*axis, descending, stable})
              : kFunction(x.reshape({-1}), {0, descending, stable});
}

/// The package gives these functions' results their names.
void bind_named_results(nb::module_ scope) {
  define(scope, "topk", [](const Tensor& x, int64_t k, int64_t axis, bool largest) {
    const TopKResult result = topk(x, k, {axis, largest});
    return Tensors{result.values, result.indices};
  });
  define(scope, "unique_all", [](const Tensor& x) {
    const UniqueResult result = unique_all(x);
    return Tensors{result.values, result.indices, result.inverse_indices, result.counts};
  });
  define(scope, "unique_counts", [](const Tensor& x) {
    const UniqueResult result = unique_counts(x);
    return Tensors{result.values, result.counts};
  });
  define(scope, "unique_inverse", [](const Tensor& x) {
    const UniqueResult result = unique_inverse(x);
    return Tensors{result.values, result.inverse_indices};
  });
}

}  // namespace

void bind_sorting(nb::module_& module) {
  define(module, "sort", ordered<sort>, "x"_a, "axis"_a.none() = -1, optional("kind"),
         nb::kw_only(), "descending"_a = false, "stable"_a = true,
         "A sorted copy. It is always stable, and NaN is the largest value.");
  define(module, "argsort", ordered<argsort>, "x"_a, "axis"_a.none() = -1, optional("kind"),
         nb::kw_only(), "descending"_a = false, "stable"_a = true,
         "The positions that `sort` takes its elements from.");
  define(
      module, "searchsorted",
      [](const Tensor& x1, const Operand& x2, const std::string& side, const MaybeTensor& sorter) {
        return searchsorted(x1, x2, {side, sorter});
      },
      "x1"_a, "x2"_a, "side"_a = "left", optional("sorter"),
      "Where each element of x2 would go in the sorted vector x1.");
  define(module, "isin", isin, "x1"_a, "x2"_a, nb::kw_only(), "invert"_a = false,
         "Whether each element of x1 is among those of x2.");
  define(module, "unique_values", unique_values, "x"_a, "The distinct elements, in order.");
  bind_named_results(area(module, "results"));
}

}  // namespace numweft::python
