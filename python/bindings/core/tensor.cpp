#include <algorithm>
#include <array>

#include "define.h"
#include "host_arrays.h"
#include "subscripts.h"

namespace numweft::python {
namespace {

std::string text_of(const Tensor& x) {
  return without_gil([&] { return to_string(x); });
}

std::string represent(const Tensor& x) {
  constexpr std::string_view kOpening = "Tensor(";
  std::string text(kOpening);
  char previous = 0;
  const std::string elements = text_of(x);
  for (const char character : elements) {
    if (previous == '\n' && character != '\n') text.append(kOpening.size(), ' ');
    text += previous = character;
  }
  const bool hides_shape = x.size() == 0 || elements.find("...") != std::string::npos;
  if (hides_shape) text += ", shape=" + to_string(x.shape());
  text.append(", dtype=").append(to_string(x.dtype()));
  if (!x.device().is_cpu()) text += ", device='" + to_string(x.device()) + "'";
  return text + ")";
}

int64_t length_of(const Tensor& x) {
  if (x.ndim() == 0) throw TypeError("an array without dimensions has no length");
  return x.shape()[0];
}

}  // namespace

TensorClass bind_tensor(nb::module_& module) {
  std::vector<PyType_Slot> slots;
  for (const PyType_Slot& slot : subscript_slots()) slots.push_back(slot);
  for (const PyType_Slot* slot = buffer_slots(); slot->slot != 0; ++slot) slots.push_back(*slot);
  slots.push_back({0, nullptr});
  TensorClass tensor(module, "Tensor", nb::type_slots(slots.data()), nb::is_weak_referenceable(),
                     "An n-dimensional array on some device. Make one with `asarray`.");
  tensor.def_prop_ro("shape", &Tensor::shape, "The size of each dimension.")
      .def_prop_ro("strides", &Tensor::strides, "In elements. They may be negative or zero.")
      .def_prop_ro("dtype", &Tensor::dtype, "The type of its elements.")
      .def_prop_ro("device", &Tensor::device, "Where its elements are.")
      .def_prop_ro("ndim", &Tensor::ndim, "How many dimensions it has.")
      .def_prop_ro("size", &Tensor::size, "How many elements it has.")
      .def_prop_ro("nbytes", &Tensor::nbytes, "The bytes of its elements together.")
      .def_prop_ro("mT", &Tensor::mT, "The view with the last two axes swapped.")
      .def("__len__", length_of)
      .def("__iter__",
           [](nb::pointer_and_handle<Tensor> x) {
             const nb::dict builtins = nb::builtins();
             return nb::borrow<nb::typed<nb::iterator, Tensor>>(
                 builtins["map"](x.h.attr("__getitem__"), builtins["range"](length_of(*x.p))));
           })
      .def(
          "__array_namespace__",
          [](const Tensor& /*self*/, const std::optional<std::string>& version) {
            constexpr std::array kVersions{"2021.12", "2022.12", "2023.12", "2024.12", "2025.12"};
            if (version && std::ranges::count(kVersions, *version) == 0) {
              throw ValueError("__array_namespace__: the versions are 2021.12 to 2025.12, not " +
                               *version);
            }
            return nb::borrow<nb::any>(nb::module_::import_("numweft"));
          },
          nb::kw_only(), optional("api_version"))
      .def("__str__", text_of)
      .def("__repr__", represent);
  // Matrices and masked arrays look at this, and then leave a mixed expression to our operators.
  tensor.attr("__array_priority__") = 100;
  return tensor;
}

}  // namespace numweft::python
