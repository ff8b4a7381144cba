#include "arguments.h"

#include <array>
#include <map>

#include "numweft/core/bindings.h"
#include "stand_ins.h"

namespace numweft::python {
namespace {

/// Raises the error that a call of Python's C interface has left.
nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

Scalar from_integer(nb::handle integer) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow == 0) return value;
  const uint64_t large = PyLong_AsUnsignedLongLong(integer.ptr());
  if (PyErr_Occurred() == nullptr) return large;
  PyErr_Clear();
  return Scalar::huge_integer(PyFloat_AsDouble(checked(PyNumber_Float(integer.ptr())).ptr()));
}

Scalar integer_of(nb::handle object) {
  if (PyIndex_Check(object.ptr()) == 0) refuse(object, "an integer");
  // `__index__` would blame `int`. This error gets the name of the function that was called.
  if (const Tensor* const x = as_tensor(object))
    detail::require_values("an integer argument", *x, "pass a Python int");
  return from_integer(checked(PyNumber_Index(object.ptr())));
}

bool is_numpy_scalar(nb::handle object) {
  // Each of them is a buffer, and asking that is cheap.
  if (PyObject_CheckBuffer(object.ptr()) == 0) return false;
  const nb::object numpy = nb::steal(PyImport_GetModule(nb::str("numpy").ptr()));
  return numpy.is_valid() && PyObject_IsInstance(object.ptr(), numpy.attr("generic").ptr()) == 1;
}

}  // namespace

void refuse(nb::handle object, const char* wanted) {
  std::string message =
      std::string("expected ") + wanted + ", not " + nb::inst_name(object).c_str();
  if (std::string_view(wanted).starts_with("a Tensor"))
    message += "; numweft.asarray converts arrays";
  throw TypeError(message);
}

const Tensor* as_tensor(nb::handle object) {
  static auto* const kType = reinterpret_cast<PyTypeObject*>(nb::type<Tensor>().ptr());
  const bool is_one = PyObject_TypeCheck(object.ptr(), kType) != 0 && nb::inst_ready(object);
  return is_one ? nb::inst_ptr<Tensor>(object) : nullptr;
}

std::optional<Scalar> as_scalar(nb::handle object) {
  PyObject* const pointer = object.ptr();
  if (PyBool_Check(pointer)) return pointer == Py_True;
  if (PyFloat_Check(pointer)) return PyFloat_AsDouble(pointer);
  if (PyLong_Check(pointer)) return from_integer(object);
  if (PyComplex_Check(pointer)) {
    return std::complex(PyComplex_RealAsDouble(pointer), PyComplex_ImagAsDouble(pointer));
  }
  if (is_stand_in(object)) return PyFloat_AsDouble(checked(PyNumber_Float(pointer)).ptr());
  if (as_tensor(object) != nullptr || !is_numpy_scalar(object)) return std::nullopt;
  // A date or a duration may give a count, without its unit.
  const nb::object kind = object.attr("dtype").attr("kind");
  if (kind.equal(nb::str("M")) || kind.equal(nb::str("m"))) return std::nullopt;
  // A long double gives itself, and a string no number.
  const nb::object item = object.attr("item")();
  return is_numpy_scalar(item) ? std::nullopt : as_scalar(item);
}

std::optional<Scalar> as_number(nb::handle object) {
  if (const std::optional<Scalar> scalar = as_scalar(object)) return scalar;
  if (!nb::getattr(object, "ndim", nb::none()).equal(nb::int_(0))) return std::nullopt;
  if (const Tensor* const x = as_tensor(object)) {
    detail::require_values("a number argument", *x, "pass a Python number");
    detail::require_constant("a number argument", *x);
  } else if (PyObject_CheckBuffer(object.ptr()) == 0 || is_numpy_scalar(object)) {
    return std::nullopt;
  } else {
    return as_scalar(object[nb::tuple()]);
  }
  return as_scalar(object.attr("item")());
}

nb::object to_python(DType dtype) {
  static std::array<nb::handle, kDTypeCount> objects;
  nb::handle& object = objects[static_cast<size_t>(dtype)];
  if (!object.is_valid()) object = nb::cast(DTypeObject{dtype}).release();
  return nb::borrow(object);
}

nb::tuple to_python(const Dims& dims) {
  auto result = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  for (int d = 0; d < dims.size(); ++d)
    PyTuple_SetItem(result.ptr(), d, PyLong_FromLongLong(dims[d]));
  return result;
}

bool Converter<bool>::convert(nb::handle object) {
  const std::optional<Scalar> scalar = as_number(object);
  if (!scalar || scalar->kind() > Scalar::Kind::kInteger) refuse(object, "True or False");
  return scalar->real() != 0;
}

int64_t Converter<int64_t>::convert(nb::handle object) {
  const Scalar value = integer_of(object);
  if (value.is_huge() || value.exceeds_int64())
    throw ValueError("an integer is too large for 64 bits");
  return value.integer();
}

uint64_t Converter<uint64_t>::convert(nb::handle object) {
  const Scalar value = integer_of(object);
  if (value.is_huge() || value.real() < 0)
    throw ValueError("expected an integer from 0 to 2**64 - 1");
  return value.integer();
}

double Converter<double>::convert(nb::handle object) {
  const std::optional<Scalar> scalar = as_number(object);
  if (!scalar || scalar->kind() == Scalar::Kind::kComplex) refuse(object, "a real number");
  return scalar->real();
}

std::string Converter<std::string>::convert(nb::handle object) {
  if (!nb::isinstance<nb::str>(object)) refuse(object, "a string");
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<size_t>(size)};
}

Path Converter<Path>::convert(nb::handle object) {
  nb::object name = checked(PyOS_FSPath(object.ptr()));
  if (nb::isinstance<nb::str>(name)) name = checked(PyUnicode_EncodeFSDefault(name.ptr()));
  const auto bytes = nb::borrow<nb::bytes>(name);
  return {{bytes.c_str(), bytes.size()}};
}

Scalar Converter<Scalar>::convert(nb::handle object) {
  const std::optional<Scalar> scalar = as_number(object);
  if (!scalar) refuse(object, "a number");
  return *scalar;
}

Destination Converter<Destination>::convert(nb::handle object) {
  const Tensor* const tensor = as_tensor(object);
  if (tensor == nullptr) refuse(object, "a Tensor to write to");
  detail::require_destination(nullptr, *tensor);
  return {*tensor};
}

DType Converter<DType>::convert(nb::handle object) {
  if (nb::isinstance<DTypeObject>(object)) return nb::cast<DTypeObject>(object).dtype;
  if (nb::isinstance<nb::str>(object)) {
    static const std::map<std::string, DType> kShortNames{
        {"?", bool_},   {"i1", int8},       {"i2", int16},       {"i4", int32},
        {"i8", int64},  {"u1", uint8},      {"u2", uint16},      {"u4", uint32},
        {"u8", uint64}, {"f2", float16},    {"f4", float32},     {"f8", float64},
        {"f", float32}, {"d", float64},     {"c8", complex64},   {"c16", complex128},
        {"int", int64}, {"float", float64}, {"double", float64}, {"complex", complex128}};
    const std::string name = python::convert<std::string>(object);
    const auto found = kShortNames.find(name);
    return found != kShortNames.end() ? found->second : dtype_from_string(name);
  }
  if (object.is(nb::handle(reinterpret_cast<PyObject*>(&PyLong_Type)))) return int64;
  if (object.is(nb::handle(reinterpret_cast<PyObject*>(&PyFloat_Type)))) return float64;
  if (object.is(nb::handle(reinterpret_cast<PyObject*>(&PyComplex_Type)))) return complex128;
  // NumPy's dtypes have a `name`, and its scalar types are named after them.
  const nb::object name = nb::getattr(object, object.is_type() ? "__name__" : "name", nb::none());
  if (!nb::isinstance<nb::str>(name)) refuse(object, "a dtype, such as numweft.float32");
  return dtype_from_string(python::convert<std::string>(name));
}

Device Converter<Device>::convert(nb::handle object) {
  if (nb::isinstance<Device>(object)) return nb::cast<Device>(object);
  if (!nb::isinstance<nb::str>(object)) refuse(object, "a device, such as \"cpu\" or \"cuda\"");
  return python::convert<std::string>(object);
}

Dims Converter<Dims>::convert(nb::handle object) {
  PyObject* const pointer = object.ptr();
  if (!PyTuple_Check(pointer) && !PyList_Check(pointer) && PyObject_Length(pointer) < 0) {
    PyErr_Clear();
    return {python::convert<int64_t>(object)};
  }
  Dims dims;
  for (const nb::handle item : object) dims.push_back(python::convert<int64_t>(item));
  return dims;
}

Axes Converter<Axes>::convert(nb::handle object) {
  return object.is_none() ? Axes() : Axes(python::convert<Dims>(object));
}

std::shared_ptr<const void> kept_alive(nb::object object) {
  return {object.release().ptr(), [](PyObject* pointer) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire acquired;
            Py_DECREF(pointer);
          }};
}

}  // namespace numweft::python
