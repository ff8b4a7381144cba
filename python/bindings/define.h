#pragma once

#include <tuple>
#include <type_traits>
#include <utility>

#include "arguments.h"

namespace numweft::python {

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

/// A function that converts its arguments, and then calls `function` without the GIL.
template <class Result, class... Parameters>
auto wrap(const char* name, Result (*function)(Parameters...)) {
  return [name, function](Argument<std::decay_t<Parameters>>... arguments) {
    // A function that gives nothing works in place on its first array.
    if constexpr (std::is_void_v<Result> && sizeof...(Parameters) > 0) {
      const auto& first = std::get<0>(std::tie(arguments...));
      if constexpr (std::is_same_v<decltype(first), const Argument<Tensor>&>)
        Argument<Destination>{first.object}.get(name);
    }
    const std::tuple<std::decay_t<Parameters>...> values{arguments.get(name)...};
    return without_gil([&] { return std::apply(function, values); });
  };
}

/// A Tensor that is a Python object already.
using TensorObject = nb::typed<nb::object, Tensor>;

/// What a function with `out=` returns: that very object, if it was given.
inline TensorObject result_or_out(Tensor result, nb::handle out) {
  return nb::borrow<TensorObject>(out.is_none() ? nb::cast(std::move(result)) : nb::borrow(out));
}

/// `wrap`, for a function whose `out` is an optional Destination. It gives that very object back.
template <class... Parameters>
auto giving_out(const char* name, Tensor (*function)(Parameters...)) {
  return [call = wrap(name, function)](Argument<std::decay_t<Parameters>>... arguments) {
    nb::handle out = Py_None;
    ((out = kTakes<Destination, std::decay_t<Parameters>> ? arguments.object : out), ...);
    return result_or_out(call(arguments...), out);
  };
}

/// Adds a function to a module, or a method to Tensor. `function` captures nothing.
template <class Scope, class Function, class... Extra>
void define(Scope& scope, const char* name, const Function& function, const Extra&... extra) {
  scope.def(name, wrap(name, +function), extra...);
}

/// A parameter whose default is None.
inline nb::arg_v optional(const char* name) { return nb::arg(name) = nb::none(); }

using TensorClass = nb::class_<Tensor>;
using MaybeDType = std::optional<DType>;
using MaybeDevice = std::optional<Device>;
using MaybeTensor = std::optional<Tensor>;
using MaybeDestination = std::optional<Destination>;
using MaybeBool = std::optional<bool>;
using MaybeInteger = std::optional<int64_t>;
using MaybeDims = std::optional<Dims>;
using MaybeText = std::optional<std::string>;

inline Device or_default(const MaybeDevice& device) { return device ? *device : default_device(); }

inline nb::typed<nb::tuple, Tensor, nb::ellipsis> to_tuple(const std::vector<Tensor>& arrays) {
  return nb::tuple(nb::cast(arrays));
}

NUMWEFT_CLASS_CONVERTER(random::Generator, "Generator");

inline bool is_sequence(nb::handle object) {
  PyObject* const pointer = object.ptr();
  return PyList_Check(pointer) || PyTuple_Check(pointer) || PyRange_Check(pointer);
}

/// Whether an operator of Tensor should return NotImplemented, and so give this operand its turn.
bool takes_over_operators(nb::handle other);

/// `asarray`.
Tensor import_array(nb::handle object, const AsArrayOptions& options);

// Each file binds one area.
void bind_runtime(nb::module_& module);
TensorClass bind_tensor(nb::module_& module);
void bind_members(nb::module_& module, TensorClass& tensor);
void bind_subscripts(TensorClass& tensor);
void bind_import(nb::module_& module);
void bind_export(TensorClass& tensor);
void bind_dlpack(nb::module_& module, TensorClass& tensor);
void bind_io(nb::module_& module);
void bind_creation(nb::module_& module);
void bind_manipulation(nb::module_& module, TensorClass& tensor);
void bind_elementwise(nb::module_& module, TensorClass& tensor);
void bind_reductions(nb::module_& module, TensorClass& tensor);
void bind_products(nb::module_& module, TensorClass& tensor);
void bind_sorting(nb::module_& module);
void bind_indexing(nb::module_& module);
void bind_dtype_info(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_nn(nb::module_& module);
void bind_images(nb::module_& module);
void bind_pooling(nb::module_& module);
void bind_fft(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_statistics(nb::module_& module);
void bind_quasi_random(nb::module_& module);
void bind_distance(nb::module_& module);
void bind_polynomial(nb::module_& module);
void bind_numpy(nb::module_& module);
void bind_special(nb::module_& module);
void bind_random(nb::module_& module);
void bind_transforms(nb::module_& module, TensorClass& tensor);
void bind_kernels(nb::module_& module, TensorClass& tensor);
void bind_profile(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_training(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_onnx(nb::module_& module);
void bind_cuda_array_interface(TensorClass& tensor);

/// The submodule of an area, or `module` itself for the empty name. It is private, so that it does
/// not hide the package's module of that name.
inline nb::module_ area(nb::module_& module, const std::string& name) {
  return name.empty() ? module : module.def_submodule(("_" + name).c_str());
}

}  // namespace numweft::python
