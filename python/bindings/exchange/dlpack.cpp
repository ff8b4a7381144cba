// DLPack's capsules. The library speaks version 1; the older, unversioned struct is adapted here.

#include <dlpack/dlpack.h>

#include "define.h"
#include "host_arrays.h"
#include "numweft/core/bindings.h"

namespace numweft::python {
namespace {

constexpr const char* kVersionedName = "dltensor_versioned";
constexpr const char* kLegacyName = "dltensor";

/// A consumer renames the capsule when it takes the tensor over.
template <class Managed>
nb::object make_capsule(Managed* managed) {
  static constexpr const char* kName =
      std::is_same_v<Managed, DLManagedTensor> ? kLegacyName : kVersionedName;
  return nb::steal(PyCapsule_New(managed, kName, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kName) == 0) return;
    const nb::error_scope keep_pending_error;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName));
    unused->deleter(unused);
  }));
}

/// One of the two structs around the other.
template <class Outer, class Inner>
Outer* adapt(Inner* inner) {
  auto* outer = new Outer{};
  outer->dl_tensor = inner->dl_tensor;
  outer->manager_ctx = inner;
  outer->deleter = [](Outer* self) {
    auto* held = static_cast<Inner*>(self->manager_ctx);
    if (held->deleter != nullptr) held->deleter(held);
    delete self;
  };
  return outer;
}

nb::tuple dlpack_device(const Tensor& x) {
  const DeviceKind kind = x.device().kind();
  const DLDeviceType type = kind == DeviceKind::kCpu    ? kDLCPU
                            : kind == DeviceKind::kCuda ? kDLCUDA
                                                        : kDLWebGPU;
  return nb::make_tuple(static_cast<int>(type), x.device().index());
}

/// Empty for a device whose memory we cannot share, such as ROCm or Metal.
std::optional<DeviceKind> kind_of(nb::handle pair) {
  const int type = nb::cast<int>(nb::int_(pair[0]));
  if (type == kDLCPU || type == kDLCUDAHost) return DeviceKind::kCpu;
  if (type == kDLCUDA || type == kDLCUDAManaged) return DeviceKind::kCuda;
  return std::nullopt;
}

Device device_of(nb::handle pair) {
  const std::optional<DeviceKind> kind = kind_of(pair);
  if (!kind) {
    throw nb::buffer_error(
        "DLPack: the device is neither a CPU nor CUDA; ask for the array on the CPU");
  }
  return kind == DeviceKind::kCpu ? Device() : Device(*kind, nb::cast<int>(pair[1]));
}

nb::object lend(const Tensor& self, Argument<std::optional<int64_t>> stream, nb::handle max_version,
                nb::handle dl_device, Argument<MaybeBool> copy) {
  detail::require_constant("__dlpack__", self);
  const MaybeBool copies = copy.get("__dlpack__");
  const Device device = dl_device.is_none() ? self.device() : device_of(dl_device);
  if (device.kind() == DeviceKind::kWebGpu) {
    throw nb::buffer_error("__dlpack__: an array on webgpu cannot be lent; move it with to_device");
  }
  if (copies == false && device != self.device()) {
    throw nb::buffer_error("__dlpack__: another device needs a copy, but copy is False");
  }
  const bool versioned = !max_version.is_none() && nb::cast<int>(max_version[0]) >= 1;
  const int64_t consumer_stream = stream.get("__dlpack__").value_or(1);
  const Tensor x = without_gil([&] { return asarray(self, {.device = device, .copy = copies}); });
  if (!versioned && !x.is_writable()) {
    throw nb::buffer_error("__dlpack__: only DLPack 1.0 and later can mark an array as read-only");
  }
  DLManagedTensorVersioned* managed = to_dlpack(x, consumer_stream);
  if (copies == true || device != self.device()) managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  return versioned ? make_capsule(managed) : make_capsule(adapt<DLManagedTensor>(managed));
}

nb::object request_capsule(nb::handle object, const AsArrayOptions& options) {
  const nb::object place = object.attr("__dlpack_device__")();
  const nb::tuple version = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION);
  if (options.device && options.device->is_cpu() && kind_of(place) != DeviceKind::kCpu) {
    // The array's own library can bring it to the host, even from a device that we cannot use.
    try {
      return object.attr("__dlpack__")(
          "stream"_a = nb::none(), "max_version"_a = version,
          "dl_device"_a = nb::make_tuple(static_cast<int>(kDLCPU), 0),
          "copy"_a = options.copy ? nb::cast(*options.copy) : nb::none());
    } catch (const nb::python_error& error) {
      // If it is too old for that, or declines, we can still copy from CUDA ourselves.
      const bool declined = error.matches(PyExc_TypeError) || error.matches(PyExc_BufferError);
      if (!declined || kind_of(place) != DeviceKind::kCuda) throw;
    }
  }
  const Device device = device_of(place);
  const nb::object stream = device.is_cpu() ? nb::none() : nb::cast(dlpack_stream(device));
  try {
    return object.attr("__dlpack__")("stream"_a = stream, "max_version"_a = version);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return object.attr("__dlpack__")("stream"_a = stream);
  }
}

/// PyTorch may only note that a tensor is negated or conjugated, and DLPack cannot pass that on.
nb::object with_sign_resolved(std::string_view name, nb::handle object, MaybeBool copy) {
  if (!nb::hasattr(object, "resolve_neg") || !nb::hasattr(object, "resolve_conj"))
    return nb::borrow(object);
  nb::object resolved = object.attr("resolve_conj")().attr("resolve_neg")();
  if (copy == false &&
      (object.attr("is_conj")().is(Py_True) || object.attr("is_neg")().is(Py_True))) {
    throw ValueError(std::string(name) +
                     ": a lazily negated or conjugated tensor needs a copy, but copy is False");
  }
  return resolved;
}

}  // namespace

Tensor borrow_by_dlpack(std::string_view name, nb::handle object, const AsArrayOptions& options) {
  if (const Tensor* ours = as_tensor(object)) return *ours;
  if (!nb::hasattr(object, "__dlpack__")) {
    throw TypeError(std::string("from_dlpack: a ") + nb::inst_name(object).c_str() +
                    " has no __dlpack__");
  }
  refuse_masked(name, object);
  const nb::object capsule =
      request_capsule(with_sign_resolved(name, object, options.copy), options);
  const bool versioned = PyCapsule_IsValid(capsule.ptr(), kVersionedName) != 0;
  void* const pointer =
      PyCapsule_GetPointer(capsule.ptr(), versioned ? kVersionedName : kLegacyName);
  if (pointer == nullptr) throw nb::python_error();
  PyCapsule_SetName(capsule.ptr(), versioned ? "used_dltensor_versioned" : "used_dltensor");
  if (versioned) return from_dlpack(static_cast<DLManagedTensorVersioned*>(pointer));
  auto* managed = adapt<DLManagedTensorVersioned>(static_cast<DLManagedTensor*>(pointer));
  managed->version = {DLPACK_MAJOR_VERSION, 0};
  return from_dlpack(managed);
}

void bind_dlpack(nb::module_& module, TensorClass& tensor) {
  tensor.def("__dlpack_device__", dlpack_device)
      .def("__dlpack__", lend, nb::kw_only(), optional("stream"), optional("max_version"),
           optional("dl_device"), optional("copy"));
  module.def(
      "from_dlpack",
      [](nb::handle object, Argument<MaybeDevice> device, Argument<MaybeBool> copy) {
        const AsArrayOptions options{.device = device.get("from_dlpack"),
                                     .copy = copy.get("from_dlpack")};
        return adopt("from_dlpack", object, borrow_by_dlpack("from_dlpack", object, options),
                     options);
      },
      "x"_a, nb::kw_only(), optional("device"), optional("copy"),
      "An array that shares the memory of another library's, on the CPU or on CUDA.");
}

}  // namespace numweft::python
