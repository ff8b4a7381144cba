// The buffer protocol, in both directions.

#include <algorithm>
#include <array>

#include "host_arrays.h"
#include "numweft/core/bindings.h"

namespace numweft::python {
namespace {

struct Exported {
  std::array<Py_ssize_t, kMaxDimensions> shape;
  std::array<Py_ssize_t, kMaxDimensions> strides;
};

const char* why_not_exported(const Tensor* x, int flags) {
  if (x == nullptr) return "this Tensor holds no array";
  if (!x->device().is_cpu())
    return "only an array on the CPU is a buffer; use numpy() or to_device";
  if (buffer_format(x->dtype()) == nullptr)
    return "the buffer protocol lacks this dtype; use DLPack";
  // Such a reader guesses the dtype, as torch.asarray does.
  if ((flags & PyBUF_FORMAT) == 0)
    return "this reader would take the array's bytes without its dtype; use DLPack for the values, "
           "or pass memoryview(x) for the bytes";
  if ((flags & PyBUF_WRITABLE) != 0 && !x->is_writable()) return "the array is read-only";
  return nullptr;
}

char order_demanded(int flags) {
  if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) return 'C';
  if ((flags & PyBUF_C_CONTIGUOUS) == PyBUF_C_CONTIGUOUS) return 'C';
  if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS) return 'F';
  return (flags & PyBUF_ANY_CONTIGUOUS) == PyBUF_ANY_CONTIGUOUS ? 'A' : '\0';
}

void describe_buffer(const Tensor& x, Py_buffer& view, int flags) {
  auto layout = std::make_unique<Exported>();
  view = {};
  view.buf = x.data();
  view.len = x.nbytes();
  view.itemsize = itemsize(x.dtype());
  view.readonly = x.is_writable() ? 0 : 1;
  view.ndim = x.ndim();
  view.shape = layout->shape.data();
  view.strides = layout->strides.data();
  for (int d = 0; d < x.ndim(); ++d) {
    view.shape[d] = x.shape()[d];
    view.strides[d] = x.strides()[d] * view.itemsize;
  }
  const char order = order_demanded(flags);
  if (order != '\0' && PyBuffer_IsContiguous(&view, order) == 0) {
    throw ValueError("the array is not contiguous; use ascontiguousarray");
  }
  view.format = const_cast<char*>(buffer_format(x.dtype()));
  if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) view.strides = nullptr;
  if ((flags & PyBUF_ND) == 0) {
    view.shape = nullptr;
    view.ndim = 1;
  }
  view.internal = layout.release();
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  try {
    const Tensor* x = as_tensor(self);
    if (const char* why = why_not_exported(x, flags)) throw ValueError(why);
    detail::require_constant("buffer", *x);
    describe_buffer(*x, *view, flags);
    view->obj = Py_NewRef(self);
    return 0;
  } catch (const std::exception& error) {
    view->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, error.what());
    return -1;
  }
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) {
  delete static_cast<Exported*>(view->internal);
}

std::shared_ptr<Py_buffer> acquire(nb::handle object) {
  auto view = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(object.ptr(), view.get(), PyBUF_RECORDS_RO) != 0) throw nb::python_error();
  // The last view may go on any thread, or after the interpreter.
  return {view.release(), [](Py_buffer* held) {
            if (nb::is_alive()) {
              const nb::gil_scoped_acquire gil;
              PyBuffer_Release(held);
            }
            delete held;
          }};
}

DType dtype_of_buffer(std::string_view format, Py_ssize_t size) {
  std::string_view code = format.substr(format.find_first_of("@=<>!") == 0 ? 1 : 0);
  // How long C's types are depends on the prefix, so the item's size decides.
  if (code == "l" || code == "n" || code == "q") code = size == 4 ? "i" : "l";
  if (code == "L" || code == "N" || code == "Q") code = size == 4 ? "I" : "L";
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    const char* ours = buffer_format(dtype);
    if (ours != nullptr && code == ours && size == itemsize(dtype)) return dtype;
  }
  throw TypeError("asarray: no dtype holds elements of the buffer format \"" + std::string(format) +
                  "\"");
}

}  // namespace

const char* buffer_format(DType dtype) {
  constexpr std::array<const char*, kDTypeCount> kFormats{"?",     "b", "h", "i",     "l",     "B",
                                                          "H",     "I", "L", nullptr, nullptr, "e",
                                                          nullptr, "f", "d", "Zf",    "Zd"};
  return kFormats[static_cast<size_t>(dtype)];
}

const PyType_Slot* buffer_slots() {
  static const std::array<PyType_Slot, 3> kSlots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
       {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
       {0, nullptr}}};
  return kSlots.data();
}

Tensor from_buffer(nb::handle object, std::optional<DType> given_dtype, bool& copied) {
  const std::shared_ptr<Py_buffer> view = acquire(object);
  const std::string_view format = view->format != nullptr ? view->format : "B";
  const DType dtype = given_dtype ? *given_dtype : dtype_of_buffer(format, view->itemsize);
  const int64_t part_size = view->itemsize / (dtype == complex64 || dtype == complex128 ? 2 : 1);
  const bool big_endian = format.find_first_of(">!") == 0;
  copied = big_endian || reinterpret_cast<uintptr_t>(view->buf) % part_size != 0;

  Dims shape;
  Dims strides;
  for (int d = 0; d < view->ndim; ++d) {
    shape.push_back(view->shape[d]);
    if (view->strides == nullptr) continue;
    strides.push_back(view->strides[d] / view->itemsize);
    copied = copied || view->strides[d] % view->itemsize != 0;
  }
  if (!copied) {
    return wrap_memory(view->buf, dtype, shape,
                       {.strides = view->strides != nullptr ? std::optional(strides) : std::nullopt,
                        .writable = view->readonly == 0,
                        .owner = view});
  }
  // An array that is made while a function is traced has no memory, so this is none of ours.
  const auto memory = std::make_shared<std::vector<char>>(view->len);
  char* const bytes = memory->data();
  if (PyBuffer_ToContiguous(bytes, view.get(), view->len, 'C') != 0) throw nb::python_error();
  for (int64_t at = 0; big_endian && at < view->len; at += part_size) {
    std::reverse(bytes + at, bytes + at + part_size);
  }
  return wrap_memory(bytes, dtype, shape, {.owner = memory});
}

}  // namespace numweft::python
