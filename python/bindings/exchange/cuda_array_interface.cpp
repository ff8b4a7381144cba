// Version 3 of the interface that Numba defined, for libraries that lack DLPack.

#include <dlpack/dlpack.h>

#include <bit>

#include "define.h"
#include "host_arrays.h"
#include "numweft/core/bindings.h"

namespace numweft::python {
namespace {

/// As NumPy writes it, without the byte order. Empty for those that it lacks.
std::string type_code(DType dtype) {
  if (needs_ml_dtypes(dtype)) return "";
  return to_string(dtype)[0] + std::to_string(itemsize(dtype));
}

nb::typed<nb::dict, nb::str, nb::any> describe(const Tensor& x) {
  if (x.device().kind() != DeviceKind::kCuda || type_code(x.dtype()).empty())
    throw nb::attribute_error(
        "only an array on CUDA, of one of NumPy's dtypes, has __cuda_array_interface__");
  detail::require_constant("__cuda_array_interface__", x);
  // Lending it puts our work on it before whatever comes next on the default stream.
  DLManagedTensorVersioned* const loan = to_dlpack(x, 1);
  const auto address = reinterpret_cast<uintptr_t>(x.size() > 0 ? loan->dl_tensor.data : nullptr);
  loan->deleter(loan);
  Dims strides = x.strides();
  for (int64_t& stride : strides) stride *= itemsize(x.dtype());
  nb::dict interface;
  interface["version"] = 3;
  interface["shape"] = x.shape();
  interface["typestr"] = (itemsize(x.dtype()) == 1 ? "|" : "<") + type_code(x.dtype());
  interface["data"] = nb::make_tuple(address, !x.is_writable());
  interface["strides"] = x.is_contiguous() ? nb::none() : nb::cast(strides);
  interface["stream"] = 1;
  return interface;
}

DType dtype_of_code(const std::string& code) {
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (code.size() > 1 && code[0] != '>' && code.substr(1) == type_code(dtype)) return dtype;
  }
  throw TypeError("asarray: no dtype has the typestr " + code);
}

/// The interface does not name the card, so the driver is asked.
Device card_of(const void* data, std::optional<Device> named) {
  // An empty array has no address, and may be on any card.
  if (data == nullptr) {
    const Device wanted = named.value_or(default_device());
    return wanted.kind() == DeviceKind::kCuda ? wanted : Device(DeviceKind::kCuda);
  }
  if (const std::optional<Device> card = detail::card_holding(data)) return *card;
  throw ValueError("asarray: __cuda_array_interface__ gives an address that is on no card");
}

}  // namespace

Tensor borrow_by_cuda_array_interface(nb::handle object, std::optional<Device> named) {
  const nb::object interface = object.attr("__cuda_array_interface__");
  const auto entry = [&](const char* key) { return interface.attr("get")(key); };
  if (!entry("mask").is_none()) throw TypeError("asarray: a masked array would lose its mask");
  const DType dtype = dtype_of_code(convert<std::string>(entry("typestr")));
  const auto shape = convert<Dims>(entry("shape"));
  void* const data = std::bit_cast<void*>(convert<uint64_t>(entry("data")[0]));
  WrapOptions options{.strides = convert<std::optional<Dims>>(entry("strides")),
                      .device = card_of(data, named),
                      .writable = !convert<bool>(entry("data")[1]),
                      .owner = kept_alive(nb::borrow(object))};
  for (int d = 0; options.strides && d < options.strides->size(); ++d) {
    if ((*options.strides)[d] % itemsize(dtype) != 0)
      throw ValueError("asarray: the strides are not whole numbers of elements");
    (*options.strides)[d] /= itemsize(dtype);
  }
  if (!entry("stream").is_none()) without_gil([&] { synchronize(options.device); });
  return wrap_memory(data, dtype, shape, options);
}

void bind_cuda_array_interface(TensorClass& tensor) {
  tensor.def_prop_ro("__cuda_array_interface__", describe);
}

}  // namespace numweft::python
