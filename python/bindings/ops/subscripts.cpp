#include <algorithm>
#include <array>

#include "define.h"
#include "numweft/core/bindings.h"
#include "stand_ins.h"
#include "subscripts.h"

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

/// A bound that was left out stays unset.
Slice slice_as_written(nb::handle slice) {
  return {slice_part(slice, "start"), slice_part(slice, "stop"),
          slice_part(slice, "step").value_or(1)};
}

Slice slice_of(nb::handle slice) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(slice.ptr(), &start, &stop, &step) == 0) return {start, stop, step};
  // Taken one by one, the parts give errors that say what to do.
  PyErr_Clear();
  return slice_as_written(slice);
}

/// Lists and other libraries' arrays are brought to the device of the indexed array.
Tensor index_array(nb::handle object, Device device) {
  const Tensor host = import_array(object, {.device = Device()});
  return astype(host, host.size() == 0 && host.dtype() != bool_ ? int64 : host.dtype(),
                {.copy = false, .device = device});
}

int64_t position_of(nb::handle integer) {
  const Py_ssize_t position = PyNumber_AsSsize_t(integer.ptr(), PyExc_IndexError);
  if (position == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return position;
}

Index index_of(nb::handle object, const Tensor& x) {
  PyObject* const pointer = object.ptr();
  if (object.is_none()) return newaxis;
  if (pointer == Py_Ellipsis) return ellipsis;
  if (PySlice_Check(pointer)) return slice_of(object);
  if (PyLong_CheckExact(pointer)) return position_of(object);
  if (const Tensor* const tensor = as_tensor(object)) return *tensor;
  const std::optional<Scalar> scalar = as_scalar(object);
  if (scalar ? scalar->kind() == Scalar::Kind::kBool
             : PyList_Check(pointer) || PyTuple_Check(pointer) || PyRange_Check(pointer) ||
                   nb::hasattr(object, "__array__")) {
    return index_array(object, x.device());
  }
  if (PyIndex_Check(pointer) == 0) {
    throw IndexError(std::string("index: takes integers, slices, arrays, ... and None, not ") +
                     nb::inst_name(object).c_str());
  }
  return position_of(object);
}

/// Calls `use` with the entries of a subscript. The usual short ones need no allocation.
template <class Use>
auto with_entries(nb::handle key, const Tensor& x, const Use& use) {
  PyObject* const pointer = key.ptr();
  const auto entry = [&](Py_ssize_t i) { return index_of(PyTuple_GetItem(pointer, i), x); };
  if (!PyTuple_CheckExact(pointer) && !PyTuple_Check(pointer))
    return use(std::array<Index, 1>{index_of(key, x)});
  const Py_ssize_t count = PyTuple_Size(pointer);
  if (count == 2) return use(std::array<Index, 2>{entry(0), entry(1)});
  if (count == 3) return use(std::array<Index, 3>{entry(0), entry(1), entry(2)});
  std::vector<Index> entries;
  entries.reserve(count);
  for (Py_ssize_t i = 0; i < count; ++i) entries.push_back(entry(i));
  return use(entries);
}

template <class Kind>
bool holds(const Index& index) {
  return std::holds_alternative<Kind>(index);
}

/// An element that integers alone name is a value, as NumPy's scalar is. Otherwise
/// `x[0], x[1] = x[1], x[0]` would write one of them twice.
Tensor read(const Tensor& x, std::span<const Index> subscript) {
  if (std::optional<Tensor> few = detail::read_on_host(x, subscript))
    return few->ndim() == 0 ? detail::as_element(*few) : *std::move(few);
  if (std::ranges::any_of(subscript, holds<Tensor>))
    return without_gil([&] { return getitem(x, subscript); });
  // Taking a view is quicker than releasing the GIL.
  Tensor view = getitem(x, subscript);
  if (view.ndim() > 0 || !std::ranges::all_of(subscript, holds<int64_t>)) return view;
  return without_gil([&] { return detail::as_element(view.copy()); });
}

/// Throws it again inside a bound function, where nanobind translates it.
void raise_in_python(const std::exception_ptr& error) {
  try {
    nb::cpp_function([&] { std::rethrow_exception(error); })();
  } catch (nb::python_error& translated) {
    translated.restore();
  }
}

PyObject* get_item(PyObject* self, PyObject* key) {
  try {
    const Tensor* const x = as_tensor(self);
    if (x == nullptr) throw TypeError("this Tensor holds no array");
    if (const Tensor* const mask = as_tensor(key);
        mask != nullptr && mask->dtype() == bool_ && detail::PlanCache::is_tracing()) {
      nb::object selected = select_while_tracing(self, key);
      if (!selected.is_none()) return selected.release().ptr();
    }
    const auto read_entries = [&](std::span<const Index> entries) { return read(*x, entries); };
    return nb::cast(with_entries(key, *x, read_entries)).release().ptr();
  } catch (...) {
    raise_in_python(std::current_exception());
    return nullptr;
  }
}

/// With this slot, Python takes a Tensor for a sequence.
PyObject* get_position(PyObject* self, Py_ssize_t position) {
  const nb::object key = nb::steal(PyLong_FromSsize_t(position));
  return key.is_valid() ? get_item(self, key.ptr()) : nullptr;
}

}  // namespace

std::array<PyType_Slot, 2> subscript_slots() {
  return {{{Py_mp_subscript, reinterpret_cast<void*>(get_item)},
           {Py_sq_item, reinterpret_cast<void*>(get_position)}}};
}

std::vector<Index> subscript_of(nb::handle key, const Tensor& beside) {
  std::vector<Index> subscript;
  const nb::tuple items =
      PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  for (const nb::handle item : items)
    subscript.push_back(PySlice_Check(item.ptr()) ? Index(slice_as_written(item))
                                                  : index_of(item, beside));
  return subscript;
}

void bind_subscripts(TensorClass& tensor) {
  tensor.def(
      "__setitem__",
      [](const Tensor& x, nb::handle key, Argument<Operand> value) {
        detail::require_destination("setitem", x);
        if (is_stand_in(value.object)) return void(value.object.attr("assign_to")(x, key));
        const bool is_foreign = as_tensor(value.object) == nullptr && !as_scalar(value.object);
        const Tensor imported =
            is_foreign ? import_array(value.object, {x.dtype(), x.device()}) : Tensor();
        const Operand source = is_foreign ? Operand(imported) : value.get("setitem");
        with_entries(key, x, [&](std::span<const Index> entries) {
          if (!detail::write_on_host(x, entries, source))
            without_gil([&] { setitem(x, entries, source); });
        });
      },
      nb::arg().none(), nb::arg(),
      nb::sig("def __setitem__(self, key: object | None, value: ArrayLike, /) -> None"));
}

}  // namespace numweft::python
