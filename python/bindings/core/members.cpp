// The members of NumPy's arrays that are not bound beside a function.

#include "define.h"
#include "numweft/core/bindings.h"

namespace numweft::python {
namespace {

nb::object package_member(const char* name) { return nb::module_::import_("numweft").attr(name); }

std::string signature(const char* name, const char* result) {
  return std::string("def ") + name + "(self, *values: object, **keywords: object) -> " + result;
}

/// A method that is the package's function of that name, with the array as its first argument.
void define_forwarded(TensorClass& tensor, const char* name, const char* result = "Tensor") {
  tensor.def(
      name,
      [name](nb::handle self, const nb::args& values, const nb::kwargs& keywords) {
        return package_member(name)(self, *values, **keywords);
      },
      nb::sig(signature(name, result).c_str()),
      (std::string("`") + name + "` of this array.").c_str());
}

/// The same, but the result takes the place of the array's elements.
void define_in_place(TensorClass& tensor, const char* name) {
  tensor.def(
      name,
      [name](nb::handle self, const nb::args& values, const nb::kwargs& keywords) {
        self[nb::ellipsis()] = package_member(name)(self, *values, **keywords);
      },
      nb::sig(signature(name, "None").c_str()), (std::string("`") + name + "`, in place.").c_str());
}

void bind_parts(TensorClass& tensor) {
  using detail::Part;
  const auto define_part = [&]<Part kPart>(const char* name, const char* doc) {
    tensor.def_prop_rw(
        name,
        wrap(
            name, +[](const Tensor& x) { return detail::part_of(x, kPart); }),
        wrap(
            name, +[](const Tensor& x, const Tensor& value) { detail::set_part(x, kPart, value); }),
        doc);
  };
  define_part.operator()<Part::kReal>("real", "The real parts, as a view.");
  define_part.operator()<Part::kImaginary>("imag", "The imaginary parts, as a view.");
  define(
      tensor, "view",
      [](const Tensor& x, MaybeDType dtype) {
        return detail::view_as(x, dtype.value_or(x.dtype()));
      },
      optional("dtype"),
      "The same bytes as another dtype. If its size differs, so does that of the last axis.");
  for (const char* name : {"conj", "conjugate"}) {
    define(tensor, name, [](const Tensor& x) { return conj(x); }, "The complex conjugates.");
  }
}

void bind_builtins(TensorClass& tensor) {
  tensor.def(
      "__contains__",
      [](nb::handle self, nb::handle value) {
        const nb::object equal = self.attr("__eq__")(value);
        return as_tensor(equal) != nullptr && nb::cast<bool>(nb::bool_(equal.attr("any")()));
      },
      nb::arg().none());
  tensor.def(
      "__divmod__",
      [](nb::handle a, nb::handle b) {
        return nb::make_tuple(a.floor_div(b), nb::module_::import_("operator").attr("mod")(a, b));
      },
      nb::sig("def __divmod__(self, other: ArrayLike, /) -> tuple[Tensor, Tensor]"));
  tensor.def(
      "__rdivmod__",
      [](nb::handle b, nb::handle a) {
        return nb::make_tuple(a.floor_div(b), nb::module_::import_("operator").attr("mod")(a, b));
      },
      nb::sig("def __rdivmod__(self, other: ArrayLike, /) -> tuple[Tensor, Tensor]"));
  tensor.def(
      "__round__",
      [](nb::handle self, nb::handle ndigits) {
        return nb::borrow<nb::any>(ndigits.is_none() ? self.attr("item")().attr("__round__")()
                                                     : self.attr("round")(ndigits));
      },
      optional("ndigits"));
}

}  // namespace

void bind_members(nb::module_& module, TensorClass& tensor) {
  tensor.def(
      "__init__",
      [](Tensor* self, Argument<Dims> shape, Argument<MaybeDType> dtype) {
        new (self) Tensor(empty(shape.get("Tensor"), {dtype.get("Tensor")}));
      },
      "shape"_a, optional("dtype"), "As `empty`.");
  module.attr("ndarray") = tensor;
  nb::module_ results = area(module, "results");
  define(results, "as_arrays", [](const Tensor& a, const Tensor& b) { return std::pair(a, b); });
  tensor.def_prop_ro(
      "itemsize", [](const Tensor& x) { return itemsize(x.dtype()); }, "The bytes of an element.");
  tensor.def_prop_rw(
      "flat",
      [](nb::handle self) {
        return nb::borrow<nb::any>(nb::module_::import_("numweft._protocols").attr("Flat")(self));
      },
      [](nb::handle self, nb::handle value) { self.attr("flat")[nb::ellipsis()] = value; },
      "The elements in row-major order, to loop over, read and write.");
  define(
      tensor, "fill",
      [](const Tensor& x, const Operand& value) {
        if (value.tensor() != nullptr && value.tensor()->ndim() != 0)
          throw ValueError("fill: takes one number, not shape " +
                           to_string(value.tensor()->shape()));
        setitem(x, {}, value);
      },
      "value"_a, "Sets every element.");
  bind_parts(tensor);
  bind_builtins(tensor);
  for (const char* name : {"argpartition", "argsort", "choose", "cumprod", "cumsum", "diagonal",
                           "dot", "repeat", "round", "searchsorted", "take", "trace"})
    define_forwarded(tensor, name);
  define_forwarded(tensor, "nonzero", "tuple[Tensor, ...]");
  define_forwarded(tensor, "put", "None");
  define_in_place(tensor, "partition");
  define_in_place(tensor, "sort");
  tensor.def(
      "compress",
      [](nb::handle self, nb::handle condition, nb::handle axis) {
        return nb::borrow<TensorObject>(package_member("compress")(condition, self, axis));
      },
      "condition"_a, optional("axis"), "`compress` of this array.");
}

}  // namespace numweft::python
