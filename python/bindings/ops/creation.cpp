#include <cmath>

#include "define.h"
#include "numweft/core/bindings.h"

namespace numweft::python {
namespace {

/// A diagonal too far out for 64 bits is as empty as any other outside the matrix.
int64_t diagonal_number(const Scalar& k) {
  if (k.kind() != Scalar::Kind::kInteger) throw TypeError("the diagonal k must be an integer");
  return !k.is_huge() && !k.exceeds_int64() ? k.integer() : k.real() > 0 ? INT64_MAX : INT64_MIN;
}

using MaybeOperand = std::optional<Operand>;

/// Makes an array of this shape that lies in memory in NumPy's `order`.
template <class Make>
Tensor in_order(const Dims& shape, const MaybeText& order, const Make& make) {
  if (!order || order == "C") return make(shape);
  if (order != "F") throw ValueError(R"(order is "C" or "F", not ")" + *order + '"');
  Dims reversed;
  Dims axes;
  for (int d = shape.size(); d-- > 0;) {
    reversed.push_back(shape[d]);
    axes.push_back(d);
  }
  return permute_dims(make(reversed), axes);
}

Tensor filled_with(const Dims& shape, const Operand& value, const CreationOptions& options) {
  return value.tensor() != nullptr ? detail::full_of(shape, *value.tensor(), options)
                                   : full(shape, value.scalar(), options);
}

CreationOptions like(const Tensor& x, MaybeDType dtype, MaybeDevice device) {
  return {dtype.value_or(x.dtype()), device.value_or(x.device())};
}

template <Tensor (*kFunction)(const Dims&, const CreationOptions&)>
void define_fillers(nb::module_& module, const char* name, const char* doc, const char* like_name,
                    const char* like_doc) {
  define(
      module, name,
      [](const Dims& shape, MaybeDType dtype, const MaybeText& order, MaybeDevice device) {
        return in_order(shape, order,
                        [&](const Dims& sizes) { return kFunction(sizes, {dtype, device}); });
      },
      "shape"_a, optional("dtype"), optional("order"), nb::kw_only(), optional("device"), doc);
  define(
      module, like_name,
      [](const Tensor& x, MaybeDType dtype, const MaybeDims& shape, MaybeDevice device) {
        return kFunction(shape ? *shape : x.shape(), like(x, dtype, device));
      },
      "x"_a, optional("dtype"), nb::kw_only(), optional("shape"), optional("device"), like_doc);
}

TensorObject evenly_spaced(Argument<Operand> first, Argument<Operand> last, Argument<int64_t> count,
                           Argument<bool> endpoint, Argument<bool> retstep,
                           Argument<MaybeDType> dtype, Argument<MaybeDevice> device) {
  const char* const name = "linspace";
  const Operand start = first.get(name);
  const Operand stop = last.get(name);
  const int64_t num = count.get(name);
  const LinspaceOptions options{dtype.get(name), device.get(name), endpoint.get(name)};
  const nb::object values =
      nb::cast(without_gil([&] { return detail::linspace_between(start, stop, num, options); }));
  if (!retstep.get(name)) return nb::borrow<TensorObject>(values);
  const auto end = [](const Operand& operand, nb::handle given) {
    return operand.tensor() != nullptr ? nb::cast(Tensor(*operand.tensor())) : nb::borrow(given);
  };
  const int64_t intervals = options.endpoint ? num - 1 : num;
  const nb::object step = (end(stop, last.object) - end(start, first.object)) /
                          nb::float_(intervals > 0 ? static_cast<double>(intervals) : NAN);
  return nb::borrow<TensorObject>(nb::make_tuple(values, step));
}

}  // namespace

void bind_creation(nb::module_& module) {
  define_fillers<empty>(module, "empty", "An array whose elements are not set.", "empty_like",
                        "An unset array like x.");
  define_fillers<zeros>(module, "zeros", "An array of zeros.", "zeros_like", "Zeros, like x.");
  define_fillers<ones>(module, "ones", "An array of ones.", "ones_like", "Ones, like x.");
  define(
      module, "full",
      [](const Dims& shape, const Operand& value, MaybeDType dtype, MaybeDevice device) {
        return filled_with(shape, value, {dtype, device});
      },
      "shape"_a, "fill_value"_a, optional("dtype"), nb::kw_only(), optional("device"),
      "An array of one value.");
  define(
      module, "full_like",
      [](const Tensor& x, const Operand& value, MaybeDType dtype, const MaybeDims& shape,
         MaybeDevice device) {
        return filled_with(shape ? *shape : x.shape(), value, like(x, dtype, device));
      },
      "x"_a, "fill_value"_a, optional("dtype"), nb::kw_only(), optional("shape"),
      optional("device"), "One value, like x.");
  define(
      module, "arange",
      [](const Operand& start, const MaybeOperand& stop, const Operand& step, MaybeDType dtype,
         MaybeDevice device) {
        return detail::arange_between(stop ? start : 0, stop.value_or(start), step,
                                      {dtype, device});
      },
      "start"_a, optional("stop"), "step"_a = 1, optional("dtype"), nb::kw_only(),
      optional("device"), "Evenly spaced values from start up to, but without, stop.");
  module.def("linspace", evenly_spaced, "start"_a, "stop"_a, "num"_a = 50, "endpoint"_a = true,
             "retstep"_a = false, optional("dtype"), nb::kw_only(), optional("device"),
             "num evenly spaced values from start to stop.");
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
      "n_rows"_a, optional("n_cols"), "k"_a = 0, optional("dtype"), nb::kw_only(),
      optional("device"), "A matrix with ones on diagonal k.");
}

}  // namespace numweft::python
