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

/// NumPy's `where`, as bools of the array's shape.
Tensor mask_for(const Tensor& x, const Tensor& mask) {
  if (mask.dtype() != bool_)
    throw TypeError("where must be bools, not " + std::string(to_string(mask.dtype())));
  return broadcast_to(mask, x.shape());
}

/// `x`, with `filler` in place of the elements that the mask leaves out.
Tensor masked(const Tensor& x, const MaybeTensor& mask, const Scalar& filler) {
  return mask ? where(mask_for(x, *mask), x, full({}, filler, {x.dtype(), x.device()})) : x;
}

template <Tensor (*kFunction)(const Tensor&, const SumOptions&), int kIdentity>
Tensor accumulate(const Tensor& x, const Axes& axis, MaybeDType dtype, const MaybeDestination& out,
                  bool keepdims, const std::optional<Scalar>& initial, const MaybeTensor& mask) {
  Tensor total = kFunction(masked(x, mask, kIdentity), {axis, dtype, keepdims});
  if (initial) {
    const Tensor start = full({}, *initial, {total.dtype(), total.device()});
    total = kIdentity == 0 ? start + total : start * total;
  }
  return stored(total, out);
}

/// `kJoin` is the elementwise function that `kFunction` folds with.
template <Tensor (*kFunction)(const Tensor&, const ReduceOptions&), auto kJoin>
Tensor extreme(const Tensor& x, const Axes& axis, const MaybeDestination& out, bool keepdims,
               const std::optional<Scalar>& initial, const MaybeTensor& mask) {
  const ReduceOptions options{axis, keepdims};
  if (!initial) {
    if (mask) throw ValueError("where needs initial, the result for no elements");
    return stored(kFunction(x, options), out);
  }
  const Tensor start = full({}, *initial, {x.dtype(), x.device()});
  const Tensor kept = masked(x, mask, *initial);
  if (x.size() == 0) return stored(broadcast_to(start, any(x, options).shape()).copy(), out);
  return stored(kJoin(kFunction(kept, options), start, {}), out);
}

template <Tensor (*kFunction)(const Tensor&, const ReduceOptions&), bool kIdentity>
Tensor truth(const Tensor& x, const Axes& axis, const MaybeDestination& out, bool keepdims,
             const MaybeTensor& mask) {
  return stored(kFunction(masked(x, mask, kIdentity), {axis, keepdims}), out);
}

Tensor masked_mean(const Tensor& x, const Axes& axis, MaybeDType dtype, const MaybeDestination& out,
                   bool keepdims, const MaybeTensor& mask) {
  if (!mask) return stored(mean(floats_of(x, dtype), {axis, keepdims}), out);
  const Tensor kept = floats_of(masked(x, mask, 0), dtype);
  const DType type = mean(zeros({}, {kept.dtype(), x.device()})).dtype();
  const DType wide = itemsize(type) < 4 ? float32 : type;
  const Tensor count = sum(mask_for(x, *mask), {.axis = axis, .keepdims = keepdims});
  return stored(astype(sum(kept, {axis, wide, keepdims}) / astype(count, wide), type), out);
}

Tensor masked_nanmean(const Tensor& x, const Axes& axis, MaybeDType dtype,
                      const MaybeDestination& out, bool keepdims, const MaybeTensor& mask) {
  if (!mask) return stored(nanmean(floats_of(x, dtype), {axis, keepdims}), out);
  return masked_mean(x, axis, dtype, out, keepdims, mask_for(x, *mask) & ~isnan(x));
}

/// `kFunction` is a variance or its root, and `kWithoutNan` is the same with NaN left out.
template <auto kFunction, auto kWithoutNan>
Tensor spread(const Tensor& x, const Axes& axis, MaybeDType dtype, const MaybeDestination& out,
              double ddof, bool keepdims, const MaybeTensor& mask, double correction) {
  if (ddof != 0 && correction != 0) throw ValueError("ddof and correction are one thing; give one");
  const VarianceOptions options{axis, ddof + correction, keepdims};
  const Tensor values = floats_of(x, dtype);
  if (!mask) return stored(kFunction(values, options), out);
  // NaN stands for what the mask leaves out, so a NaN that it keeps is put back afterwards.
  const Tensor keeps = mask_for(x, *mask);
  const DType type = mean(zeros({}, {values.dtype(), x.device()})).dtype();
  const Tensor found =
      kWithoutNan(where(keeps, astype(values, type, {.copy = false}), NAN), options);
  if (kFunction == kWithoutNan) return stored(found, out);
  return stored(where(any(keeps & isnan(values), {axis, keepdims}), NAN, found), out);
}

}  // namespace

void bind_reductions(nb::module_& module, TensorClass& tensor) {
  const nb::arg_v keepdims = "keepdims"_a = false;
  const nb::arg_v dtype = optional("dtype");
  const nb::arg_v out = optional("out");
  const nb::arg_v initial = optional("initial");
  const nb::arg_v mask = optional("where");
  const auto define_reduction = [&](const char* name, const auto& function, const auto&... extra) {
    module.def(name, giving_out(name, function), "x"_a, optional("axis"), extra...);
    tensor.def(name, giving_out(name, function), optional("axis"), extra...);
  };
  define_reduction("sum", accumulate<sum, 0>, dtype, out, keepdims, initial, mask,
                   "The sum, pairwise along every axis. Integers widen to 64 bits.");
  define_reduction("prod", accumulate<prod, 1>, dtype, out, keepdims, initial, mask,
                   "The product. Integers widen to 64 bits.");
  define_reduction("mean", masked_mean, dtype, out, keepdims, nb::kw_only(), mask,
                   "The mean. Integers of 32 and 64 bits give float64 where the device holds it.");
  define_reduction("max", extreme<max, maximum>, out, keepdims, initial, mask,
                   "The largest element. NaN wins.");
  define_reduction("min", extreme<min, minimum>, out, keepdims, initial, mask,
                   "The smallest element. NaN wins.");
  define_reduction("all", truth<all, true>, out, keepdims, nb::kw_only(), mask,
                   "Whether no element is zero.");
  define_reduction("any", truth<any, false>, out, keepdims, nb::kw_only(), mask,
                   "Whether some element is not zero.");
  define_reduction("var", spread<var, nanvar>, dtype, out, "ddof"_a = 0.0, keepdims, nb::kw_only(),
                   mask, "correction"_a = 0.0,
                   "The variance. The count less `correction` divides the sum of squares.");
  define_reduction("std", spread<std_, nanstd>, dtype, out, "ddof"_a = 0.0, keepdims, nb::kw_only(),
                   mask, "correction"_a = 0.0, "The square root of `var`.");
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
  const auto define_positional = [&](const char* name, const auto& function, const auto&... extra) {
    module.def(name, giving_out(name, +function), "a"_a, optional("axis"), extra...);
  };
  define_positional("nanmean", masked_nanmean, dtype, out, keepdims, nb::kw_only(), mask,
                    "The mean of the elements that are not NaN.");
  define_positional("nanmin", extreme<nanmin, fmin>, out, keepdims, initial, mask,
                    "The least element that is not NaN.");
  define_positional("nanmax", extreme<nanmax, fmax>, out, keepdims, initial, mask,
                    "The largest element that is not NaN.");
  define_positional("nansum", accumulate<nansum, 0>, dtype, out, keepdims, initial, mask,
                    "The sum of the elements that are not NaN.");
  define_positional("nanprod", accumulate<nanprod, 1>, dtype, out, keepdims, initial, mask,
                    "The product of the elements that are not NaN.");
  define_positional("nanvar", spread<nanvar, nanvar>, dtype, out, "ddof"_a = 0.0, keepdims,
                    nb::kw_only(), mask, "correction"_a = 0.0,
                    "The variance of the elements that are not NaN.");
  define_positional("nanstd", spread<nanstd, nanstd>, dtype, out, "ddof"_a = 0.0, keepdims,
                    nb::kw_only(), mask, "correction"_a = 0.0, "The square root of `nanvar`.");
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
