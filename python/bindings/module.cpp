#include <cstring>

#include "define.h"
#include "quantized.h"
#include "threads.h"

namespace numweft::python {
namespace {

/// A message may quote a file's name, which need not be UTF-8.
nb::object text_of(const std::exception& error) {
  const auto size = static_cast<Py_ssize_t>(std::strlen(error.what()));
  return nb::steal(PyUnicode_DecodeUTF8(error.what(), size, "backslashreplace"));
}

struct OwnErrors {
  PyObject* device;
  PyObject* linalg;
};

void translate(const std::exception_ptr& thrown, void* payload) {
  const auto& own = *static_cast<const OwnErrors*>(payload);
  const auto raise = [](PyObject* type, const Error& error) {
    PyErr_SetObject(type, text_of(error).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const linalg::LinAlgError& error) {
    raise(own.linalg, error);
  } catch (const ValueError& error) {
    raise(PyExc_ValueError, error);
  } catch (const TypeError& error) {
    raise(PyExc_TypeError, error);
  } catch (const IndexError& error) {
    raise(PyExc_IndexError, error);
  } catch (const MemoryError& error) {
    raise(PyExc_MemoryError, error);
  } catch (const DeviceError& error) {
    raise(own.device, error);
  } catch (const OSError& error) {
    // With the number, Python picks the subclass, such as FileNotFoundError.
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.error_number(), text_of(error)).ptr());
  }
}

void bind_errors(nb::module_& module) {
  static OwnErrors own;
  own.device = PyErr_NewExceptionWithDoc("numweft._core.DeviceError",
                                         "A device is absent, or its driver failed.",
                                         PyExc_RuntimeError, nullptr);
  own.linalg = PyErr_NewExceptionWithDoc(
      "numweft._core._linalg.LinAlgError",
      "A matrix is singular or indefinite, or an iteration did not converge.", PyExc_ValueError,
      nullptr);
  module.attr("DeviceError") = nb::handle(own.device);
  area(module, "linalg").attr("LinAlgError") = nb::handle(own.linalg);
  nb::register_exception_translator(translate, &own);
}

}  // namespace
}  // namespace numweft::python

NB_MODULE(_core, module) {
  using namespace numweft::python;
  // The dtypes' objects are meant to live until the process ends.
  nb::set_leak_warnings(false);
  bind_errors(module);
  bind_runtime(module);
  TensorClass tensor = bind_tensor(module);
  bind_members(module, tensor);
  bind_subscripts(tensor);
  bind_import(module);
  bind_export(tensor);
  bind_dlpack(module, tensor);
  bind_io(module);
  bind_creation(module);
  bind_manipulation(module, tensor);
  bind_elementwise(module, tensor);
  bind_reductions(module, tensor);
  bind_products(module, tensor);
  bind_sorting(module);
  bind_indexing(module);
  bind_dtype_info(module);
  bind_attention(module);
  bind_nn(module);
  bind_quantization(module);
  bind_images(module);
  bind_pooling(module);
  bind_fft(module);
  bind_linalg(module);
  bind_random(module);
  bind_statistics(module);
  bind_quasi_random(module);
  bind_distance(module);
  bind_polynomial(module);
  bind_numpy(module);
  bind_special(module);
  bind_transforms(module, tensor);
  bind_profile(module);
  bind_kernels(module, tensor);
  bind_sparse(module);
  bind_training(module);
  bind_distributed(module);
  bind_onnx(module);
  bind_cuda_array_interface(tensor);
  watch_signals_and_exit();
}
