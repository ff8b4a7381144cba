#include "define.h"

namespace numweft::python {
namespace {

/// As for a list, a bound too large for 64 bits means the end.
std::optional<int64_t> slice_part(nb::handle slice, const char* name) {
  const nb::object part = slice.attr(name);
  if (part.is_none()) return std::nullopt;
  const Py_ssize_t value = PyNumber_AsSsize_t(part.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

Index index_of(nb::handle object) {
  PyObject* const pointer = object.ptr();
  if (object.is_none()) return newaxis;
  if (pointer == Py_Ellipsis) return ellipsis;
  if (PySlice_Check(pointer)) {
    return Slice{slice_part(object, "start"), slice_part(object, "stop"),
                 slice_part(object, "step").value_or(1)};
  }
  if (PyBool_Check(pointer) || PyIndex_Check(pointer) == 0) {
    throw IndexError(std::string("index: takes integers, slices, ... and None, not ") +
                     nb::inst_name(object).c_str());
  }
  const Py_ssize_t position = PyNumber_AsSsize_t(pointer, PyExc_IndexError);
  if (position == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return position;
}

std::vector<Index> subscript_of(nb::handle key) {
  if (!PyTuple_Check(key.ptr())) return {index_of(key)};
  std::vector<Index> subscript;
  for (const nb::handle item : key) subscript.push_back(index_of(item));
  return subscript;
}

}  // namespace

void bind_subscripts(TensorClass& tensor) {
  tensor.def(
      "__getitem__", [](const Tensor& x, nb::handle key) { return getitem(x, subscript_of(key)); },
      nb::arg().none());
  tensor.def(
      "__setitem__",
      [](const Tensor& x, nb::handle key, Argument<Operand> value) {
        const std::vector<Index> subscript = subscript_of(key);
        const Operand source = value.get("setitem");
        without_gil([&] { setitem(x, subscript, source); });
      },
      nb::arg().none(), nb::arg());
}

}  // namespace numweft::python
