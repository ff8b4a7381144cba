// From Tensor to Python's and NumPy's own objects.

#include <nanobind/stl/complex.h>

#include "define.h"
#include "host_arrays.h"
#include "numweft/core/bindings.h"

namespace numweft::python {
namespace {

/// Of the tuple that `__getstate__` gives. Every later release reads it. The first version lacks
/// the last item, which says whether the array is a parameter.
constexpr int kPickleVersion = 2;

/// For a result whose type the stubs leave open.
nb::any any(const nb::object& object) { return nb::borrow<nb::any>(object); }

Tensor on_host(const char* reader, const Tensor& x) {
  detail::require_elements(reader, x);
  return without_gil([&] { return stop_gradient(x).to_device(Device()); });
}

nb::object to_numpy(const Tensor& x) {
  const Tensor host = on_host("numpy", x);
  const nb::object as_array = nb::module_::import_("numpy").attr("asarray");
  if (!needs_ml_dtypes(x.dtype())) return as_array(host);

  const std::string name(to_string(x.dtype()));
  const nb::object ml_dtypes = nb::steal(PyImport_ImportModule("ml_dtypes"));
  if (!ml_dtypes.is_valid()) {
    PyErr_Clear();
    throw TypeError("numpy: NumPy has no " + name +
                    "; cast to float32 first, or install ml_dtypes");
  }
  const Tensor bits =
      wrap_memory(host.data(), itemsize(x.dtype()) == 1 ? uint8 : uint16, host.shape(),
                  {.strides = host.strides(),
                   .writable = host.is_writable(),
                   .owner = std::make_shared<Tensor>(host)});
  return as_array(bits).attr("view")(ml_dtypes.attr(name.c_str()));
}

template <class Element>
nb::object nest(const std::vector<Element>& elements, const Dims& shape, int axis, size_t& next) {
  if (axis == shape.size()) return nb::cast(static_cast<Element>(elements[next++]));
  nb::list items;
  for (int64_t i = 0; i < shape[axis]; ++i) items.append(nest(elements, shape, axis + 1, next));
  return items;
}

template <class Element>
nb::object to_list_of(const Tensor& x) {
  size_t next = 0;
  return nest(without_gil([&] { return x.to_vector<Element>(); }), x.shape(), 0, next);
}

nb::object to_list(const char* reader, const Tensor& x) {
  detail::require_elements(reader, x);
  const DType dtype = x.dtype();
  if (dtype == bool_) return to_list_of<bool>(x);
  if (dtype == uint64) return to_list_of<uint64_t>(x);
  if (dtype < uint64) return to_list_of<int64_t>(x);
  return dtype < complex64 ? to_list_of<double>(x) : to_list_of<std::complex<double>>(x);
}

nb::object item(const char* reader, const Tensor& x) {
  if (x.size() != 1)
    throw ValueError("an array of shape " + to_string(x.shape()) + " is not one element");
  if (const std::optional<Scalar> value = detail::element_on_host(x)) {
    if (value->kind() == Scalar::Kind::kBool) return nb::bool_(value->integer() != 0);
    if (value->kind() == Scalar::Kind::kReal) return nb::float_(value->real());
    return nb::int_(value->integer());
  }
  return to_list(reader, x.reshape({}));
}

/// For `float` and `complex`, which functions such as `math.exp` call unasked.
nb::object to_number(const char* reader, const Tensor& x) {
  detail::require_constant_inside_grad(reader, x);
  return item(reader, x);
}

nb::tuple get_state(const Tensor& x) {
  const Tensor host = ascontiguousarray(on_host("pickle", x));
  return nb::make_tuple(kPickleVersion, to_string(x.dtype()), x.shape(), to_string(x.device()),
                        nb::bytes(host.data(), host.nbytes()), detail::is_parameter(x));
}

void set_state(Tensor& self, const nb::tuple& state) {
  const int64_t version = state.empty() ? 0 : convert<int64_t>(state[0]);
  if (version < 1 || version > kPickleVersion || state.size() != (version == 1 ? 5 : 6)) {
    throw ValueError("unpickling: this Tensor was stored by a later version of numweft");
  }
  const auto bytes = nb::cast<nb::bytes>(state[4]);
  const auto dtype = convert<DType>(state[1]);
  const auto count = static_cast<int64_t>(bytes.size()) / itemsize(dtype);
  const Tensor x = asarray(bytes.data(), dtype, {count}, {.device = convert<Device>(state[3])})
                       .reshape(convert<Dims>(state[2]));
  if (version > 1) x.set_requires_grad(convert<bool>(state[5]));
  new (&self) Tensor(x);
}

/// That of a parameter is a parameter of its own. That of anything else is differentiated.
Tensor copy_of(const Tensor& x) {
  if (!detail::is_parameter(x)) return x.copy();
  const Tensor copy = stop_gradient(x).copy();
  copy.set_requires_grad(true);
  if (const MaybeTensor gradient = x.grad()) copy.set_grad(gradient->copy());
  return copy;
}

}  // namespace

void bind_export(TensorClass& tensor) {
  tensor
      .def(
          "numpy", [](const Tensor& x) { return any(to_numpy(x)); },
          "A NumPy array: a view of an array on the CPU, and a copy of one elsewhere.")
      .def(
          "__array__",
          [](const Tensor& x, nb::handle dtype, Argument<MaybeBool> copy) {
            detail::require_constant("__array__", x);
            const MaybeBool copies = copy.get("__array__");
            if (copies == false && !x.device().is_cpu()) {
              throw ValueError("__array__: an array on " + to_string(x.device()) + " needs a copy");
            }
            const nb::object array =
                nb::module_::import_("numpy").attr("asarray")(to_numpy(x), dtype);
            return any(copies == true && x.device().is_cpu() ? array.attr("copy")() : array);
          },
          optional("dtype"), optional("copy"))
      .def(
          "tolist", [](const Tensor& x) { return any(to_list("tolist", x)); },
          "Nested lists of Python's numbers.")
      .def(
          "item",
          [](const Tensor& x, const nb::args& index) {
            if (index.empty()) return any(item("item", x));
            const Dims positions =
                Argument<Dims>{index.size() == 1 ? nb::handle(index[0]) : nb::handle(index)}.get(
                    "item");
            const std::vector<Index> subscript(positions.begin(), positions.end());
            return any(item("item", without_gil([&] {
                              return getitem(positions.size() == 1 ? x.reshape({-1}) : x,
                                             subscript);
                            })));
          },
          "index"_a,
          "An element as a Python number: the only one, or that at a flat or a full index.")
      .def(
          "tobytes",
          [](const Tensor& x) {
            const Tensor host = ascontiguousarray(on_host("tobytes", x));
            return nb::bytes(host.data(), host.nbytes());
          },
          "The bytes of its elements, in row-major order.")
      .def("__bool__", [](const Tensor& x) { return nb::bool_(item("bool", x)); })
      .def("__int__", [](const Tensor& x) { return nb::int_(item("int", x)); })
      .def("__float__", [](const Tensor& x) { return nb::float_(to_number("float", x)); })
      .def("__complex__",
           [](const Tensor& x) { return nb::cast<std::complex<double>>(to_number("complex", x)); })
      .def("__index__",
           [](const Tensor& x) {
             if (x.ndim() != 0 || x.dtype() == bool_ || x.dtype() > uint64) {
               throw TypeError("only an integer array without dimensions is an index");
             }
             return nb::int_(item("int", x));
           })
      .def("__format__",
           [](nb::pointer_and_handle<Tensor> x, const nb::str& format) {
             const bool is_plain = nb::len(format) == 0;
             return nb::str(is_plain ? nb::borrow(x.h)
                                     : item("format", *x.p).attr("__format__")(format));
           })
      .def("__copy__", wrap("copy", copy_of))
      .def("__deepcopy__",
           [](const Tensor& x, nb::handle /*memo*/) {
             return without_gil([&] { return copy_of(x); });
           })
      .def("__getstate__", get_state)
      .def("__setstate__", set_state);
}

}  // namespace numweft::python
