// Dtypes, devices, streams and settings.

#include <memory>

#include "define.h"
#include "host_arrays.h"

namespace numweft::python {
namespace {

template <class T>
bool equals(const T& value, nb::handle other) {
  try {
    return convert<T>(other) == value;
  } catch (const Error&) {
    return false;
  }
}

/// As `bool`, it would hide Python's type in the stubs. The package adds that name.
std::string attribute_name(DType dtype) {
  return dtype == bool_ ? "bool_" : std::string(to_string(dtype));
}

/// NumPy's letter. The dtypes that it lacks count as floats.
const char* kind_of(DTypeObject self) {
  if (self.dtype == bool_) return "b";
  if (isdtype(self.dtype, "signed integer")) return "i";
  if (isdtype(self.dtype, "unsigned integer")) return "u";
  return isdtype(self.dtype, "complex floating") ? "c" : "f";
}

nb::any numpy_dtype(DTypeObject self) {
  // Importing ml_dtypes teaches NumPy their names.
  if (needs_ml_dtypes(self.dtype)) nb::module_::import_("ml_dtypes");
  return nb::borrow<nb::any>(nb::module_::import_("numpy").attr("dtype")(to_string(self.dtype)));
}

/// To a later NumPy, an object with a `dtype` is an array.
nb::any dtype_for_older_numpy(DTypeObject self) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  if (numpy.attr("lib").attr("NumpyVersion")(numpy.attr("__version__")) >= nb::str("2.4.0"))
    throw nb::attribute_error("a dtype has no attribute 'dtype'; call numpy.dtype on it");
  return numpy_dtype(self);
}

void bind_dtypes(nb::module_& module) {
  nb::class_<DTypeObject>(
      module, "DType",
      "The type of an array's elements. It equals its name, and NumPy's dtype of that name.")
      .def_prop_ro(
          "name", [](DTypeObject self) { return to_string(self.dtype); }, "Such as 'float32'.")
      .def_prop_ro(
          "itemsize", [](DTypeObject self) { return itemsize(self.dtype); },
          "The bytes of an element.")
      .def_prop_ro("kind", kind_of, "NumPy's letter: 'b', 'i', 'u', 'f' or 'c'.")
      .def_prop_ro(
          "type",
          [](DTypeObject self) {
            return nb::borrow<nb::any>(nb::object(numpy_dtype(self).attr("type")));
          },
          "NumPy's scalar type.")
      .def_prop_ro("dtype", dtype_for_older_numpy,
                   "NumPy's dtype. Before 2.4, NumPy looks for it here.")
      .def_prop_ro("__numpy_dtype__", numpy_dtype)
      .def(
          "__call__",
          [](DTypeObject self, nb::handle value) { return import_array(value, {self.dtype}); },
          "value"_a = 0, "An array of this dtype, as `asarray` makes it.")
      .def("__str__", [](DTypeObject self) { return to_string(self.dtype); })
      .def("__repr__",
           [](DTypeObject self) { return "numweft." + std::string(to_string(self.dtype)); })
      .def(
          "__eq__", [](DTypeObject self, nb::handle other) { return equals(self.dtype, other); },
          nb::arg().none())
      .def("__hash__", [](DTypeObject self) { return nb::hash(nb::cast(to_string(self.dtype))); })
      .def("__reduce__", [](DTypeObject self) { return attribute_name(self.dtype); });
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    module.attr(attribute_name(dtype).c_str()) = to_python(dtype);
  }
  define(module, "default_dtype", default_dtype, "The dtype of floats that no argument decides.");
  define(module, "set_default_dtype", set_default_dtype, "dtype"_a,
         "Takes float32 or float64, and changes the default complex dtype to match.");
}

void bind_devices(nb::module_& module) {
  nb::class_<Device>(module, "Device", "Names a device. It equals its name as a string.")
      .def(
          "__init__",
          [](Device* self, Argument<Device> name) { new (self) Device(name.get("Device")); },
          "name"_a)
      .def_prop_ro(
          "kind", [](Device self) { return to_string(self).substr(0, to_string(self).find(':')); },
          "'cpu', 'cuda' or 'webgpu'.")
      .def_prop_ro("index", &Device::index, "Its number among those of its kind.")
      .def("__str__", [](Device self) { return to_string(self); })
      .def("__repr__", [](Device self) { return "Device('" + to_string(self) + "')"; })
      .def("__eq__", equals<Device>, nb::arg().none())
      .def("__hash__", [](Device self) { return nb::hash(nb::cast(to_string(self))); })
      .def("__reduce__", [](Device self) {
        return nb::make_tuple(nb::type<Device>(), nb::make_tuple(to_string(self)));
      });

  nb::class_<DeviceInfo>(module, "DeviceInfo",
                         "What was found out about a device, or why it is absent.")
      .def_ro("device", &DeviceInfo::device, "The device that it speaks of.")
      .def_ro("why_absent", &DeviceInfo::why_absent, "Empty if the device works.")
      .def_ro("name", &DeviceInfo::name, "The processor's or the card's own name.")
      .def_ro("architecture", &DeviceInfo::architecture,
              "The instruction set in use, such as 'AVX2' or 'sm_90'.")
      .def_ro("processors", &DeviceInfo::processors,
              "Threads of a CPU, or multiprocessors of a GPU.")
      .def_ro("is_software", &DeviceInfo::is_software, "Whether it is a GPU that the CPU imitates.")
      .def_ro("memory_bytes", &DeviceInfo::memory_bytes, "All of its memory.")
      .def_ro("largest_array_bytes", &DeviceInfo::largest_array_bytes,
              "The most that one array may take, or 0 if memory is the only limit.")
      .def_ro("peak_float32_tflops", &DeviceInfo::peak_float32_tflops,
              "The dense rate at the highest clock, or 0 if it is not known.")
      .def_ro("peak_float16_tflops", &DeviceInfo::peak_float16_tflops,
              "The dense rate at the highest clock, or 0 if it is not known.");

  define(module, "devices", devices, "The devices that work, the CPU first.");
  define(module, "describe_devices", describe_devices,
         "An entry for each device, and for each back end that has none.");
  define(module, "describe_device", describe_device, "device"_a, "The entry of one device.");
  define(module, "holds_dtype", holds_dtype, "device"_a, "dtype"_a,
         "False for float64 and complex128 on some WebGPU adapters.");
  define(module, "best_device", best_device, "The fastest device that works.");
  define(module, "default_device", default_device, "Where new arrays go.");
  define(module, "set_default_device", set_default_device, "device"_a,
         "Changes where new arrays go.");
  define(
      module, "synchronize", [](MaybeDevice device) { synchronize(or_default(device)); },
      optional("device"), "Waits until the device has finished all the work given to it.");
}

void bind_streams(nb::module_& module) {
  // `with` blocks end in the reverse of the order in which they began on a thread.
  static thread_local std::vector<std::unique_ptr<StreamScope>> scopes;
  nb::class_<Stream>(module, "Stream",
                     "A queue of work. Inside `with`, this thread's work goes to it.")
      .def(
          "__init__",
          [](Stream* self, Argument<MaybeDevice> device) {
            new (self) Stream(or_default(device.get("Stream")));
          },
          optional("device"))
      .def_static(
          "from_handle",
          [](nb::handle stream, Argument<MaybeDevice> device) {
            // PyTorch and CuPy give their handles these names.
            const nb::object number =
                nb::getattr(stream, "cuda_stream", nb::getattr(stream, "ptr", stream));
            const int64_t handle = Argument<int64_t>{number}.get("from_handle");
            return Stream::from_handle(
                handle, device.get("from_handle").value_or(Device(DeviceKind::kCuda)));
          },
          "stream"_a, optional("device"), nb::keep_alive<0, 1>(),
          "Someone else's CUDA stream: PyTorch's, CuPy's, or a handle that stays valid while this "
          "lives.")
      .def_prop_ro("device", &Stream::device, "The device that it belongs to.")
      .def_prop_ro("handle", &Stream::handle, "Its cudaStream_t, or 0 on other devices.")
      .def("wait", &Stream::wait, "event"_a,
           "Its later work starts only once the device has reached the event.")
      .def("synchronize", &Stream::synchronize, nb::call_guard<nb::gil_scoped_release>(),
           "Waits until its work is done.")
      .def("__enter__",
           [](nb::pointer_and_handle<Stream> self) {
             scopes.push_back(std::make_unique<StreamScope>(*self.p));
             return nb::borrow<nb::typed<nb::object, Stream>>(self.h);
           })
      .def("__exit__", [](const Stream& /*self*/, const nb::args& /*error*/) {
        if (!scopes.empty()) scopes.pop_back();
      });
}

void bind_resources(nb::module_& module) {
  nb::class_<MemoryStats>(module, "MemoryStats",
                          "A device's memory, in the allocator's size classes.")
      .def_ro("allocated_bytes", &MemoryStats::allocated_bytes, "What arrays hold now.")
      .def_ro("peak_bytes", &MemoryStats::peak_bytes,
              "The most that was allocated at once, since the start or `empty_cache`.")
      .def_ro("cached_bytes", &MemoryStats::cached_bytes, "Freed, and kept for reuse.");
  define(
      module, "memory_stats", [](MaybeDevice device) { return memory_stats(or_default(device)); },
      optional("device"), "The bytes in use, their peak, and the bytes kept for reuse.");
  define(
      module, "empty_cache", [](MaybeDevice device) { empty_cache(or_default(device)); },
      optional("device"),
      "Gives the memory that is kept for reuse back to the system, and resets the peak.");
  module.def("get_num_threads", get_num_threads, "How many threads work on the CPU.");
  module.def("set_num_threads", set_num_threads, "count"_a, "Results do not depend on the count.");
  module.attr("__version__") = version();
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_dtypes(module);
  bind_devices(module);
  bind_streams(module);
  bind_resources(module);
}

}  // namespace numweft::python
