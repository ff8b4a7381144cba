#include "define.h"

namespace numweft::python {
namespace {

template <class Variant>
std::vector<Variant> kernel_arguments(const nb::args& given) {
  std::vector<Variant> arguments;
  for (const nb::handle item : given) {
    if constexpr (std::is_same_v<Variant, cuda::KernelArgument>) {
      if (nb::isinstance<cuda::TensorMap>(item)) {
        arguments.emplace_back(nb::cast<cuda::TensorMap>(item));
        continue;
      }
    }
    const Tensor* const array = as_tensor(item);
    array != nullptr ? arguments.emplace_back(*array)
                     : arguments.emplace_back(Argument<Scalar>{item}.get("Kernel"));
  }
  return arguments;
}

template <class Kernel>
nb::class_<Kernel> bind_kernel(nb::module_& scope, const char* default_device, const char* doc) {
  return nb::class_<Kernel>(scope, "Kernel", doc)
      .def(
          "__init__",
          [](Kernel* self, Argument<std::string> source, Argument<std::string> name,
             Argument<Device> device) {
            const std::tuple values{source.get("Kernel"), name.get("Kernel"), device.get("Kernel")};
            new (self) Kernel(without_gil([&] { return std::make_from_tuple<Kernel>(values); }));
          },
          "source"_a, "name"_a, nb::kw_only(), "device"_a = default_device);
}

void bind_hopper(nb::module_& scope) {
  using cuda::WgmmaShape;
  nb::class_<WgmmaShape>(scope, "WgmmaShape", "A product that numweft/cuda/hopper.cuh wraps.")
      .def_static(
          "all", [] { return WgmmaShape::all(); }, "Every shape that hopper.cuh has a wrapper for.")
      .def_ro("m", &WgmmaShape::m, "The rows of its result.")
      .def_ro("n", &WgmmaShape::n, "The columns of its result.")
      .def_ro("k", &WgmmaShape::k, "The depth of one instruction.")
      .def_prop_ro(
          "input", [](const WgmmaShape& shape) { return shape.input; },
          "Of both factors. float32 is read as tf32.")
      .def_prop_ro(
          "accumulator", [](const WgmmaShape& shape) { return shape.accumulator; },
          "The dtype of the sums.")
      .def_ro("wrapper", &WgmmaShape::wrapper, "The C++ type whose `multiply` starts it.")
      .def("__repr__", [](const WgmmaShape& shape) { return shape.wrapper; });
  nb::class_<cuda::TensorMap>(scope, "TensorMap",
                              "Describes an array to TMA. `box` is the shape that one copy moves.")
      .def(
          "__init__",
          [](cuda::TensorMap* self, Argument<Destination> x, Argument<Dims> box, int swizzle) {
            new (self) cuda::TensorMap(x.get("TensorMap"), box.get("TensorMap"), {swizzle});
          },
          "x"_a, "box"_a, nb::kw_only(), "swizzle"_a = 128);
}

}  // namespace

void bind_kernels(nb::module_& module, TensorClass& tensor) {
  nb::module_ of_cuda = area(module, "cuda");
  bind_hopper(of_cuda);
  bind_kernel<cuda::Kernel>(of_cuda, "cuda",
                            "The `extern \"C\" __global__` function `name` of a CUDA C++ source.")
      .def(
          "__call__",
          [](const cuda::Kernel& self, const nb::args& given, Argument<Dims> grid,
             Argument<Dims> block, int64_t shared_bytes, int64_t cluster) {
            const auto arguments = kernel_arguments<cuda::KernelArgument>(given);
            const cuda::LaunchOptions options{grid.get("Kernel"), block.get("Kernel"), shared_bytes,
                                              cluster};
            without_gil([&] { self(arguments, options); });
          },
          "args"_a, "grid"_a, "block"_a, "shared_bytes"_a = 0, "cluster"_a = 1,
          "Launches it on arrays, numbers and tensor maps.");
  nb::module_ of_webgpu = area(module, "webgpu");
  bind_kernel<webgpu::Kernel>(of_webgpu, "webgpu", "The entry point `name` of a WGSL source.")
      .def(
          "__call__",
          [](const webgpu::Kernel& self, const nb::args& given, Argument<Dims> grid) {
            const auto arguments = kernel_arguments<webgpu::KernelArgument>(given);
            const Dims groups = grid.get("Kernel");
            without_gil([&] { self(arguments, groups); });
          },
          "args"_a, "grid"_a, "Launches it. Argument i is @group(0) @binding(i).");
  define(
      tensor, "data_ptr", [](const Tensor& x) { return reinterpret_cast<uintptr_t>(data_ptr(x)); },
      "The address of the first element, as Triton takes it. Work on CUDA's default stream is "
      "ordered with ours.");
}

}  // namespace numweft::python
