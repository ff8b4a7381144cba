// Numbers, lists and other libraries' arrays, where a function wants an array.

#include "define.h"

namespace numweft::python {
namespace {

/// What the arrays of a call mean for an operand that is not yet a Tensor.
class Company {
 public:
  explicit Company(const CallArgument* among) {
    if (among == nullptr) return;
    if (among->call != nullptr && among->call->self() != nullptr) note(among->call->self());
    while (among->previous != nullptr) among = among->previous;
    for (; among != nullptr; among = among->next)
      among->is_dtype ? note_dtype(among->object) : note_with_items(among->object);
  }

  /// Another library's array keeps its dtype. Python's floats get the default one, but beside
  /// float64 they keep all their digits.
  Tensor import(nb::handle object) const {
    const bool is_native = is_sequence(object) || as_scalar(object);
    if (!is_native && !is_foreign_array(object)) refuse(object, "an array, a sequence or a number");
    // A gradient is computed later, and nothing would notice a write by the memory's owner.
    const AsArrayOptions options{.device = device_,
                                 .copy = is_recorded_ ? MaybeBool(true) : std::nullopt};
    Tensor array = import_array(object, options);
    const bool is_single = array.dtype() == float32 || array.dtype() == complex64;
    if (!has_doubles_ || !is_single || !is_native || PyObject_CheckBuffer(object.ptr()) != 0)
      return array;
    return import_array(object, {result_type(array.dtype(), float64), device_});
  }

  static bool is_foreign_array(nb::handle object) {
    if (PyBytes_Check(object.ptr())) return false;
    return PyObject_CheckBuffer(object.ptr()) != 0 || nb::hasattr(object, "__array__") ||
           nb::hasattr(object, "__dlpack__") || nb::hasattr(object, "__cuda_array_interface__");
  }

 private:
  void note_with_items(nb::handle object) {
    if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())) return note(object);
    for (const nb::handle item : nb::tuple(object)) note(item);
  }

  void note(nb::handle object) {
    if (const Tensor* const x = as_tensor(object)) {
      if (!device_) device_ = x->device();
      has_doubles_ = has_doubles_ || x->dtype() == float64 || x->dtype() == complex128;
      is_recorded_ = is_recorded_ || x->requires_grad();
    } else if (PyObject_CheckBuffer(object.ptr()) != 0 && !as_scalar(object)) {
      const nb::str name(nb::getattr(object, "dtype", nb::none()));
      has_doubles_ =
          has_doubles_ || name.equal(nb::str("float64")) || name.equal(nb::str("complex128"));
    }
  }

  void note_dtype(nb::handle object) {
    const auto dtype = convert<DType>(object);
    has_doubles_ = has_doubles_ || dtype == float64 || dtype == complex128;
  }

  MaybeDevice device_;
  bool has_doubles_ = false;
  bool is_recorded_ = false;
};

}  // namespace

Tensor Converter<Tensor>::convert(nb::handle object, const CallArgument* among) {
  if (const Tensor* const tensor = as_tensor(object)) return *tensor;
  return Company(among).import(object);
}

Operand Converter<Operand>::convert(nb::handle object, const CallArgument* among) {
  if (const Tensor* const tensor = as_tensor(object)) return *tensor;
  if (const std::optional<Scalar> scalar = as_scalar(object)) return *scalar;
  if (among == nullptr || among->call == nullptr) refuse(object, "a Tensor or a number");
  const nb::handle kept = nb::cast(Company(among).import(object)).release();
  among->call->append(kept.ptr());
  return *as_tensor(kept);
}

Tensors convert_arrays(nb::handle sequence, const CallArgument* among) {
  const CallArgument alone{sequence};
  std::optional<Company> company;
  Tensors arrays;
  for (const nb::handle item : sequence) {
    const Tensor* const tensor = as_tensor(item);
    if (tensor == nullptr && !company) company.emplace(among != nullptr ? among : &alone);
    arrays.push_back(tensor != nullptr ? *tensor : company->import(item));
  }
  return arrays;
}

bool takes_over_operators(nb::handle other) {
  if (as_tensor(other) != nullptr || is_sequence(other) || as_scalar(other)) return false;
  // Containers such as xarray's have a rule of their own for ufuncs, and would lose their labels
  // here. NumPy's own arrays are buffers.
  const nb::object rule = nb::getattr(other.type(), "__array_ufunc__", Py_False);
  if (rule.is_none() || (!rule.is(Py_False) && PyObject_CheckBuffer(other.ptr()) == 0)) return true;
  return !nb::hasattr(other, "__array__");
}

}  // namespace numweft::python
