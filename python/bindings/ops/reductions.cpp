#include "define.h"

namespace numweft::python {
namespace {

/// Copies a result to `out`, if that is given.
Tensor stored(Tensor result, const MaybeDestination& out) {
  if (!out) return result;
  if (out->shape() != result.shape()) {
    throw ValueError("out has shape " + to_string(out->shape()) + ", but the result has shape " +
                     to_string(result.shape()));
  }
  copyto(*out, result);
  return *out;
}

/// The elements in the dtype that a mean or a variance is asked to have.
Tensor floats_of(const Tensor& x, MaybeDType dtype) {
  if (!dtype) return x;
  if (!isdtype(*dtype, "real floating") && !isdtype(*dtype, "complex floating"))
    throw TypeError("a mean or a variance is floating, not " + std::string(to_string(*dtype)));
  return astype(x, *dtype, {.copy = false});
}

template <Tensor (*kFunction)(const Tensor&, const VarianceOptions&)>
Tensor spread(const Tensor& x, const Axes& axis, MaybeDType dtype, const MaybeDestination& out,
              double ddof, bool keepdims, double correction) {
  if (ddof != 0 && correction != 0) throw ValueError("ddof and correction are one thing; give one");
  return stored(kFunction(floats_of(x, dtype), {axis, ddof + correction, keepdims}), out);
}

template <Tensor (*kFunction)(const Tensor&, const ReduceOptions&)>
Tensor average(const Tensor& x, const Axes& axis, MaybeDType dtype, const MaybeDestination& out,
               bool keepdims) {
  return stored(kFunction(floats_of(x, dtype), {axis, keepdims}), out);
}

template <Tensor (*kFunction)(const Tensor&, const ArgOptions&)>
Tensor position(const Tensor& x, MaybeInteger axis, const MaybeDestination& out, bool keepdims) {
  return stored(kFunction(x, {axis, keepdims}), out);
}

template <Tensor (*kFunction)(const Tensor&, const CumulativeOptions&)>
Tensor cumulative(const Tensor& x, MaybeInteger axis, MaybeDType dtype, bool include_initial) {
  return kFunction(x, {axis, dtype, include_initial});
}

template <Tensor (*kFunction)(const Tensor&, const ReduceOptions&)>
Tensor reduce(const Tensor& x, const Axes& axis, bool keepdims) {
  return kFunction(x, {axis, keepdims});
}

template <Tensor (*kFunction)(const Tensor&, const ReduceOptions&)>
Tensor reduce_into(const Tensor& x, const Axes& axis, const MaybeDestination& out, bool keepdims) {
  return stored(kFunction(x, {axis, keepdims}), out);
}

template <Tensor (*kFunction)(const Tensor&, const SumOptions&)>
Tensor accumulate(const Tensor& x, const Axes& axis, MaybeDType dtype, const MaybeDestination& out,
                  bool keepdims) {
  return stored(kFunction(x, {axis, dtype, keepdims}), out);
}

}  // namespace

void bind_reductions(nb::module_& module, TensorClass& tensor) {
  const nb::arg_v keepdims = "keepdims"_a = false;
  const nb::arg_v dtype = optional("dtype");
  const nb::arg_v out = optional("out");
  const auto define_reduction = [&](const char* name, const auto& function, const auto&... extra) {
    module.def(name, giving_out(name, function), "x"_a, optional("axis"), extra...);
    tensor.def(name, giving_out(name, function), optional("axis"), extra...);
  };
  define_reduction("sum", accumulate<sum>, dtype, out, keepdims,
                   "The sum, pairwise along every axis. Integers widen to 64 bits.");
  define_reduction("prod", accumulate<prod>, dtype, out, keepdims,
                   "The product. Integers widen to 64 bits.");
  define_reduction("mean", average<mean>, dtype, out, keepdims,
                   "The mean. Integers of 32 and 64 bits give float64 where the device holds it.");
  define_reduction("max", reduce_into<max>, out, keepdims, "The largest element. NaN wins.");
  define_reduction("min", reduce_into<min>, out, keepdims, "The smallest element. NaN wins.");
  define_reduction("all", reduce_into<all>, out, keepdims, "Whether no element is zero.");
  define_reduction("any", reduce_into<any>, out, keepdims, "Whether some element is not zero.");
  define_reduction("var", spread<var>, dtype, out, "ddof"_a = 0.0, keepdims, nb::kw_only(),
                   "correction"_a = 0.0,
                   "The variance. The count less `correction` divides the sum of squares.");
  define_reduction("std", spread<std_>, dtype, out, "ddof"_a = 0.0, keepdims, nb::kw_only(),
                   "correction"_a = 0.0, "The square root of `var`.");
  define_reduction("argmax", position<argmax>, out, nb::kw_only(), keepdims,
                   "Where the largest element, or else NaN, is first found.");
  define_reduction("argmin", position<argmin>, out, nb::kw_only(), keepdims,
                   "Where the smallest element, or else NaN, is first found.");

  // These are not methods too. The standard calls the array x, and NumPy and SciPy call it a.
  const auto define_function = [](nb::module_ scope, const char* name, const auto& function,
                                  const nb::arg& array, const auto&... extra) {
    scope.def(name, giving_out(name, +function), array, optional("axis"), nb::kw_only(), extra...);
  };
  define_function(module, "count_nonzero", reduce<count_nonzero>, "x"_a, keepdims,
                  "How many elements are not zero.");
  define_function(area(module, "special"), "logsumexp", reduce<special::logsumexp>, "a"_a, keepdims,
                  "log(sum(exp(a))), without overflow.");
  define_function(module, "median", reduce_into<median>, "a"_a, out, keepdims,
                  "The middle element, or the mean of the middle two. NaN wins.");
  define_function(module, "nanmean", average<nanmean>, "a"_a, dtype, out, keepdims,
                  "The mean of the elements that are not NaN.");
  define_function(module, "nanmin", reduce_into<nanmin>, "a"_a, out, keepdims,
                  "The least element that is not NaN.");
  define_function(module, "nanmax", reduce_into<nanmax>, "a"_a, out, keepdims,
                  "The largest element that is not NaN.");
  define_function(
      module, "nansum",
      [](const Tensor& x, const std::optional<Axes>& axis, MaybeDType type,
         const MaybeDestination& into,
         bool keeps) { return stored(nansum(x, {axis.value_or(Axes()), type, keeps}), into); },
      "a"_a, dtype, out, keepdims, "The sum of the elements that are not NaN.");
  define_function(module, "cumulative_sum", cumulative<cumulative_sum>, "x"_a, optional("dtype"),
                  "include_initial"_a = false, "Running sums.");
  define_function(module, "cumulative_prod", cumulative<cumulative_prod>, "x"_a, optional("dtype"),
                  "include_initial"_a = false, "Running products.");
  define(
      module, "diff",
      [](const Tensor& x, int64_t n, int64_t axis, const MaybeTensor& prepend,
         const MaybeTensor& append) {
        // A single value is repeated along the other axes.
        const auto margin = [&](const MaybeTensor& given) -> MaybeTensor {
          if (!given || given->ndim() > 0 || axis < -x.ndim() || axis >= x.ndim()) return given;
          Dims shape = x.shape();
          shape[static_cast<int>(axis < 0 ? axis + x.ndim() : axis)] = 1;
          return broadcast_to(*given, shape);
        };
        return diff(x, {axis, n, margin(prepend), margin(append)});
      },
      "x"_a, "n"_a = 1, "axis"_a = -1, optional("prepend"), optional("append"),
      "The differences of neighbours, taken n times.");
}

}  // namespace numweft::python
