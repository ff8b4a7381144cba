#include <algorithm>

#include "define.h"
#include "numweft/core/bindings.h"

namespace numweft::python {
namespace {

/// As for a list, a bound too large for 64 bits means the end.
std::optional<int64_t> slice_part(nb::handle slice, const char* name) {
  const nb::object part = slice.attr(name);
  if (part.is_none()) return std::nullopt;
  if (const Tensor* const x = as_tensor(part))
    detail::require_values("slicing", *x, "index with start + arange(length)");
  const Py_ssize_t value = PyNumber_AsSsize_t(part.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

/// Lists and other libraries' arrays are brought to the device of the indexed array.
Tensor index_array(nb::handle object, Device device) {
  if (const Tensor* tensor = as_tensor(object)) return *tensor;
  const Tensor host = import_array(object, {.device = Device()});
  return astype(host, host.size() == 0 && host.dtype() != bool_ ? int64 : host.dtype(),
                {.copy = false, .device = device});
}

Index index_of(nb::handle object, Device device) {
  PyObject* const pointer = object.ptr();
  if (object.is_none()) return newaxis;
  if (pointer == Py_Ellipsis) return ellipsis;
  if (PySlice_Check(pointer)) {
    return Slice{slice_part(object, "start"), slice_part(object, "stop"),
                 slice_part(object, "step").value_or(1)};
  }
  const std::optional<Scalar> scalar =
      as_tensor(object) == nullptr ? as_scalar(object) : std::nullopt;
  if (scalar ? scalar->kind() == Scalar::Kind::kBool
             : PyList_Check(pointer) || PyTuple_Check(pointer) || PyRange_Check(pointer) ||
                   nb::hasattr(object, "__array__")) {
    return index_array(object, device);
  }
  if (PyIndex_Check(pointer) == 0) {
    throw IndexError(std::string("index: takes integers, slices, arrays, ... and None, not ") +
                     nb::inst_name(object).c_str());
  }
  const Py_ssize_t position = PyNumber_AsSsize_t(pointer, PyExc_IndexError);
  if (position == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return position;
}

std::vector<Index> subscript_of(nb::handle key, Device device) {
  if (!PyTuple_Check(key.ptr())) return {index_of(key, device)};
  std::vector<Index> subscript;
  for (const nb::handle item : key) subscript.push_back(index_of(item, device));
  return subscript;
}

/// An element that integers alone name is a value, as NumPy's scalar is. Otherwise
/// `x[0], x[1] = x[1], x[0]` would write one of them twice.
Tensor read(const Tensor& x, const std::vector<Index>& subscript) {
  Tensor result = getitem(x, subscript);
  const auto is_position = [](const Index& index) {
    return std::holds_alternative<int64_t>(index);
  };
  return result.ndim() == 0 && std::ranges::all_of(subscript, is_position) ? result.copy() : result;
}

}  // namespace

void bind_subscripts(TensorClass& tensor) {
  tensor.def(
      "__getitem__",
      [](const Tensor& x, nb::handle key) {
        const std::vector<Index> subscript = subscript_of(key, x.device());
        return without_gil([&] { return read(x, subscript); });
      },
      nb::arg().none());
  tensor.def(
      "__setitem__",
      [](const Tensor& x, nb::handle key, Argument<Operand> value) {
        const std::vector<Index> subscript = subscript_of(key, x.device());
        const bool is_foreign = as_tensor(value.object) == nullptr && !as_scalar(value.object);
        const Tensor imported =
            is_foreign ? import_array(value.object, {x.dtype(), x.device()}) : Tensor();
        const Operand source = is_foreign ? Operand(imported) : value.get("setitem");
        without_gil([&] { setitem(x, subscript, source); });
      },
      nb::arg().none(), nb::arg(),
      nb::sig("def __setitem__(self, key: object | None, value: Tensor | complex, /) -> None"));
}

}  // namespace numweft::python
