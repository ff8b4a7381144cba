#include "define.h"

namespace numweft::python {
namespace {

/// A diagonal too far out for 64 bits is as empty as any other outside the matrix.
int64_t diagonal_number(const Scalar& k) {
  if (k.kind() != Scalar::Kind::kInteger) throw TypeError("the diagonal k must be an integer");
  return !k.is_huge() && !k.exceeds_int64() ? k.integer() : k.real() > 0 ? INT64_MAX : INT64_MIN;
}

template <auto kFunction, class First>
void define_filler(nb::module_& module, const char* name, const char* first, const char* doc) {
  define(
      module, name,
      [](const First& argument, MaybeDType dtype, MaybeDevice device) {
        return kFunction(argument, {dtype, device});
      },
      nb::arg(first), optional("dtype"), nb::kw_only(), optional("device"), doc);
}

template <auto kFunction, class First>
void define_full(nb::module_& module, const char* name, const char* first, const char* doc) {
  define(
      module, name,
      [](const First& argument, Scalar value, MaybeDType dtype, MaybeDevice device) {
        return kFunction(argument, value, {dtype, device});
      },
      nb::arg(first), "fill_value"_a, optional("dtype"), nb::kw_only(), optional("device"), doc);
}

}  // namespace

void bind_creation(nb::module_& module) {
  define_filler<empty, Dims>(module, "empty", "shape", "An array whose elements are not set.");
  define_filler<zeros, Dims>(module, "zeros", "shape", "An array of zeros.");
  define_filler<ones, Dims>(module, "ones", "shape", "An array of ones.");
  define_full<full, Dims>(module, "full", "shape", "An array of one value.");
  define_filler<empty_like, Tensor>(module, "empty_like", "x", "An unset array like x.");
  define_filler<zeros_like, Tensor>(module, "zeros_like", "x", "Zeros, like x.");
  define_filler<ones_like, Tensor>(module, "ones_like", "x", "Ones, like x.");
  define_full<full_like, Tensor>(module, "full_like", "x", "One value, like x.");
  define(
      module, "arange",
      [](Scalar start, std::optional<Scalar> stop, Scalar step, MaybeDType dtype,
         MaybeDevice device) {
        return arange(stop ? start : 0, stop.value_or(start), step, {dtype, device});
      },
      "start"_a, optional("stop"), "step"_a = 1, nb::kw_only(), optional("dtype"),
      optional("device"), "Evenly spaced values from start up to, but without, stop.");
  define(
      module, "linspace",
      [](Scalar start, Scalar stop, int64_t num, MaybeDType dtype, MaybeDevice device,
         bool endpoint) { return linspace(start, stop, num, {dtype, device, endpoint}); },
      "start"_a, "stop"_a, "num"_a, nb::kw_only(), optional("dtype"), optional("device"),
      "endpoint"_a = true, "num evenly spaced values from start to stop.");
  module.def(
      "meshgrid",
      [](const nb::args& arrays, Argument<std::string> indexing) {
        return to_tuple(wrap("meshgrid", meshgrid)({arrays}, indexing));
      },
      "arrays"_a, "indexing"_a = "xy", "The coordinates of every point of a grid.");
  define(
      module, "tril", [](const Tensor& x, Scalar k) { return tril(x, diagonal_number(k)); }, "x"_a,
      "k"_a = 0, "x with zeros above diagonal k.");
  define(
      module, "triu", [](const Tensor& x, Scalar k) { return triu(x, diagonal_number(k)); }, "x"_a,
      "k"_a = 0, "x with zeros below diagonal k.");
  define(module, "diag", diag, "v"_a, "k"_a = 0,
         "Diagonal k of a matrix, or the matrix that has a vector there.");
  define(module, "diagflat", diagflat, "v"_a, "k"_a = 0,
         "The matrix that has the elements of v on diagonal k.");
  define(
      module, "eye",
      [](int64_t rows, std::optional<int64_t> columns, Scalar k, MaybeDType dtype,
         MaybeDevice device) { return eye(rows, columns, {diagonal_number(k), dtype, device}); },
      "n_rows"_a, optional("n_cols"), "k"_a = 0, nb::kw_only(), optional("dtype"),
      optional("device"), "A matrix with ones on diagonal k.");
}

}  // namespace numweft::python
