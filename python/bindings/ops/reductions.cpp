#include "define.h"

namespace numweft::python {
namespace {

template <Tensor (*kFunction)(const Tensor&, const VarianceOptions&)>
Tensor spread(const Tensor& x, const Axes& axis, double correction, bool keepdims) {
  return kFunction(x, {axis, correction, keepdims});
}

template <Tensor (*kFunction)(const Tensor&, const ArgOptions&)>
Tensor position(const Tensor& x, MaybeInteger axis, bool keepdims) {
  return kFunction(x, {axis, keepdims});
}

template <Tensor (*kFunction)(const Tensor&, const CumulativeOptions&)>
Tensor cumulative(const Tensor& x, MaybeInteger axis, MaybeDType dtype, bool include_initial) {
  return kFunction(x, {axis, dtype, include_initial});
}

template <Tensor (*kFunction)(const Tensor&, const ReduceOptions&)>
Tensor reduce(const Tensor& x, const Axes& axis, bool keepdims) {
  return kFunction(x, {axis, keepdims});
}

template <Tensor (*kFunction)(const Tensor&, const SumOptions&)>
Tensor accumulate(const Tensor& x, const Axes& axis, MaybeDType dtype, bool keepdims) {
  return kFunction(x, {axis, dtype, keepdims});
}

}  // namespace

void bind_reductions(nb::module_& module, TensorClass& tensor) {
  const nb::arg_v keepdims = "keepdims"_a = false;
  const auto define_reduction = [&](const char* name, const auto& function, const auto&... extra) {
    define(module, name, function, "x"_a, optional("axis"), nb::kw_only(), extra...);
    define(tensor, name, function, optional("axis"), nb::kw_only(), extra...);
  };
  define_reduction("sum", accumulate<sum>, optional("dtype"), keepdims,
                   "The sum, pairwise along every axis. Integers widen to 64 bits.");
  define_reduction("prod", accumulate<prod>, optional("dtype"), keepdims,
                   "The product. Integers widen to 64 bits.");
  define_reduction("mean", reduce<mean>, keepdims,
                   "The mean. Integers of 32 and 64 bits give float64 where the device holds it.");
  define_reduction("max", reduce<max>, keepdims, "The largest element. NaN wins.");
  define_reduction("min", reduce<min>, keepdims, "The smallest element. NaN wins.");
  define_reduction("all", reduce<all>, keepdims, "Whether no element is zero.");
  define_reduction("any", reduce<any>, keepdims, "Whether some element is not zero.");
  define_reduction("var", spread<var>, "correction"_a = 0.0, keepdims,
                   "The variance. The count less `correction` divides the sum of squares.");
  define_reduction("std", spread<std_>, "correction"_a = 0.0, keepdims,
                   "The square root of `var`.");
  define_reduction("argmax", position<argmax>, keepdims,
                   "Where the largest element, or else NaN, is first found.");
  define_reduction("argmin", position<argmin>, keepdims,
                   "Where the smallest element, or else NaN, is first found.");

  // These are not methods too. The standard calls the array x, and NumPy and SciPy call it a.
  const auto define_function = [](nb::module_ scope, const char* name, const auto& function,
                                  const nb::arg& array, const auto&... extra) {
    define(scope, name, function, array, optional("axis"), nb::kw_only(), extra...);
  };
  define_function(module, "count_nonzero", reduce<count_nonzero>, "x"_a, keepdims,
                  "How many elements are not zero.");
  define_function(area(module, "special"), "logsumexp", reduce<special::logsumexp>, "a"_a, keepdims,
                  "log(sum(exp(a))), without overflow.");
  define_function(module, "median", reduce<median>, "a"_a, keepdims,
                  "The middle element, or the mean of the middle two. NaN wins.");
  define_function(module, "nanmean", reduce<nanmean>, "a"_a, keepdims,
                  "The mean of the elements that are not NaN.");
  define_function(module, "nanmin", reduce<nanmin>, "a"_a, keepdims,
                  "The least element that is not NaN.");
  define_function(module, "nanmax", reduce<nanmax>, "a"_a, keepdims,
                  "The largest element that is not NaN.");
  define_function(
      module, "nansum",
      [](const Tensor& x, const std::optional<Axes>& axis, MaybeDType dtype, bool keeps) {
        return nansum(x, {axis.value_or(Axes()), dtype, keeps});
      },
      "a"_a, optional("dtype"), keepdims, "The sum of the elements that are not NaN.");
  define_function(module, "cumulative_sum", cumulative<cumulative_sum>, "x"_a, optional("dtype"),
                  "include_initial"_a = false, "Running sums.");
  define_function(module, "cumulative_prod", cumulative<cumulative_prod>, "x"_a, optional("dtype"),
                  "include_initial"_a = false, "Running products.");
  define(
      module, "diff",
      [](const Tensor& x, int64_t axis, int64_t n, const MaybeTensor& prepend,
         const MaybeTensor& append) { return diff(x, {axis, n, prepend, append}); },
      "x"_a, nb::kw_only(), "axis"_a = -1, "n"_a = 1, optional("prepend"), optional("append"),
      "The differences of neighbours, taken n times.");
}

}  // namespace numweft::python
