#include "define.h"

namespace numweft::python {
namespace {

DType common_dtype(const nb::args& arguments) {
  std::optional<DType> common;
  std::vector<Scalar> scalars;
  for (const nb::handle argument : arguments) {
    const Tensor* tensor = as_tensor(argument);
    if (const std::optional<Scalar> scalar =
            tensor == nullptr ? as_scalar(argument) : std::nullopt) {
      scalars.push_back(*scalar);
      continue;
    }
    const DType dtype =
        tensor != nullptr ? tensor->dtype() : Argument<DType>{argument}.get("result_type");
    common = result_type(common.value_or(dtype), dtype);
  }
  if (!common) throw ValueError("result_type: needs at least one array or dtype");
  for (const Scalar& scalar : scalars) common = result_type(*common, scalar);
  return *common;
}

}  // namespace

void bind_manipulation(nb::module_& module, TensorClass& tensor) {
  define(
      module, "reshape",
      [](const Tensor& x, const Dims& shape, MaybeBool copy) { return reshape(x, shape, {copy}); },
      nb::arg(), "shape"_a, nb::kw_only(), optional("copy"),
      "A view if the strides allow one. One size may be -1, for whatever is left.");
  define(module, "permute_dims", permute_dims, nb::arg(), "axes"_a,
         "A view with the axes in this order.");
  define(module, "swapaxes", swapaxes, nb::arg(), "axis1"_a, "axis2"_a,
         "A view with two axes swapped.");
  define(module, "matrix_transpose", matrix_transpose, "A view with the last two axes swapped.");
  define(module, "expand_dims", expand_dims, nb::arg(), "axis"_a = 0,
         "A view with new axes of size 1.");
  define(module, "squeeze", squeeze, nb::arg(), optional("axis"),
         "A view without these axes of size 1.");
  define(module, "flip", flip, nb::arg(), optional("axis"),
         "A view in reverse order along these axes.");
  define(module, "broadcast_to", broadcast_to, nb::arg(), "shape"_a,
         "A read-only view with this shape.");
  define(module, "ascontiguousarray", ascontiguousarray, "x if it is contiguous, or else a copy.");
  define(module, "copyto", copyto, "dst"_a, "src"_a,
         "Broadcasts src into dst, which may overlap it or be on another device.");
  module.def("result_type", common_dtype,
             "The dtype that these arrays, dtypes and scalars promote to.");

  const auto cast = [](const Tensor& x, DType dtype, bool copy, MaybeDevice device) {
    return astype(x, dtype, {copy, device});
  };
  const char* const cast_doc = "The elements as another dtype, and perhaps on another device.";
  define(module, "astype", cast, nb::arg(), "dtype"_a, nb::kw_only(), "copy"_a = true,
         optional("device"), cast_doc);
  define(tensor, "astype", cast, "dtype"_a, nb::kw_only(), "copy"_a = true, optional("device"),
         cast_doc);
  define(tensor, "copy", [](const Tensor& x) { return x.copy(); }, "A contiguous copy.");
  define(
      tensor, "to_device", [](const Tensor& x, Device device) { return x.to_device(device); },
      "device"_a, "This array if it is on the device, and otherwise a copy there.");
  define(tensor, "squeeze", squeeze, optional("axis"), "A view without these axes of size 1.");
  define(tensor, "swapaxes", swapaxes, "axis1"_a, "axis2"_a, "A view with two axes swapped.");
  tensor.def(
      "reshape",
      [](const Tensor& x, const nb::args& sizes) {
        const Dims shape =
            Argument<Dims>{sizes.size() == 1 ? nb::handle(sizes[0]) : nb::handle(sizes)}.get(
                "reshape");
        return without_gil([&] { return x.reshape(shape); });
      },
      "Takes the shape, or its sizes one by one.");
}

}  // namespace numweft::python
