#include "stand_ins.h"

#include <nanobind/stl/function.h>

namespace numweft::python {
namespace {

/// The class. It lives until the process ends.
nb::handle stand_in_class;

}  // namespace

bool is_stand_in(nb::handle object) {
  return stand_in_class.is_valid() &&
         PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(stand_in_class.ptr())) !=
             0;
}

nb::object call_with_stand_ins(std::string_view area, std::string_view name,
                               std::initializer_list<nb::handle> operands, nb::handle out) {
  nb::object scope = nb::module_::import_("numweft._core");
  if (!area.empty()) scope = scope.attr(("_" + std::string(area)).c_str());
  nb::list all;
  for (const nb::handle operand : operands) all.append(operand);
  const nb::str text(name.data(), name.size());
  return stand_in_class.attr("call")(scope.attr(text), text, all, out);
}

nb::object select_while_tracing(nb::handle x, nb::handle mask) {
  return stand_in_class.attr("select")(x, mask);
}

void bind_stand_ins(nb::module_& scope) {
  scope.def("set_stand_in_class", [](nb::object type) { stand_in_class = type.release(); });
  scope.def("have_same_values", &detail::have_same_values);
  scope.def("feed", [](Argument<DType> dtype, Device device, std::function<Tensor()> source) {
    return detail::feed(dtype.get("compile"), device, std::move(source));
  });
}

}  // namespace numweft::python
