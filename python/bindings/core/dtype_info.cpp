// Questions about dtypes.

#include "define.h"

namespace numweft::python {
namespace {

/// An array stands for its dtype.
DType dtype_in(const char* function, nb::handle object) {
  const Tensor* tensor = as_tensor(object);
  return tensor != nullptr ? tensor->dtype() : Argument<DType>{object}.get(function);
}

DType common_dtype(const nb::args& arguments) {
  std::optional<DType> common;
  std::vector<Scalar> scalars;
  for (const nb::handle argument : arguments) {
    if (const std::optional<Scalar> scalar = as_scalar(argument)) {
      scalars.push_back(*scalar);
    } else {
      const DType dtype = dtype_in("result_type", argument);
      common = result_type(common.value_or(dtype), dtype);
    }
  }
  if (!common) throw ValueError("result_type: needs at least one array or dtype");
  for (const Scalar& scalar : scalars) common = result_type(*common, scalar);
  return *common;
}

bool is_of_kind(Argument<DType> given, nb::handle kind) {
  const DType dtype = given.get("isdtype");
  if (nb::isinstance<nb::str>(kind)) return isdtype(dtype, convert<std::string>(kind));
  if (!PyTuple_Check(kind.ptr())) return dtype == Argument<DType>{kind}.get("isdtype");
  bool any = false;
  for (const nb::handle one : kind) any = is_of_kind(given, one) || any;
  return any;
}

}  // namespace

void bind_dtype_info(nb::module_& module) {
  nb::class_<FloatInfo>(module, "FloatInfo", "The limits of a floating dtype.")
      .def_ro("bits", &FloatInfo::bits, "The size of a number, or of one part of a complex one.")
      .def_ro("eps", &FloatInfo::eps, "The step from 1 to the next number.")
      .def_ro("max", &FloatInfo::max, "The largest finite number.")
      .def_ro("min", &FloatInfo::min, "The lowest finite number.")
      .def_ro("smallest_normal", &FloatInfo::smallest_normal,
              "The smallest positive number that has all its digits.")
      .def_ro("dtype", &FloatInfo::dtype, "That of a number, or of one part of a complex one.");
  nb::class_<IntegerInfo>(module, "IntegerInfo", "The limits of an integer dtype.")
      .def_ro("bits", &IntegerInfo::bits, "The size of a number.")
      .def_ro("max", &IntegerInfo::max, "The largest number.")
      .def_ro("min", &IntegerInfo::min, "The lowest number.")
      .def_ro("dtype", &IntegerInfo::dtype, "The dtype itself.");
  module.def(
      "finfo", [](nb::handle type) { return finfo(dtype_in("finfo", type)); }, "type"_a,
      "The limits of a floating dtype or array.");
  module.def(
      "iinfo", [](nb::handle type) { return iinfo(dtype_in("iinfo", type)); }, "type"_a,
      "The limits of an integer dtype or array.");
  module.def(
      "can_cast",
      [](nb::handle from, Argument<DType> to) {
        return can_cast(dtype_in("can_cast", from), to.get("can_cast"));
      },
      "from_"_a, "to"_a, "Whether promotion takes the first dtype to the second, within one kind.");
  module.def("isdtype", is_of_kind, "dtype"_a, "kind"_a,
             "Whether a dtype is of a kind, such as \"integral\", or of one of several.");
  module.def("result_type", common_dtype, "arrays_and_dtypes"_a,
             "The dtype that these arrays, dtypes and scalars promote to.");
}

}  // namespace numweft::python
