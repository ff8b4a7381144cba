#pragma once

// Shared by the files that move arrays in and out of Python.

#include <memory>

#include "arguments.h"

namespace numweft::python {

/// The slots that give Tensor the buffer protocol.
const PyType_Slot* buffer_slots();

/// The format character of Python's struct module. Null for the dtypes that it lacks.
const char* buffer_format(DType dtype);

/// A view of the memory of an object with the buffer protocol, as `dtype` if that is given.
/// `copied` is set if alignment or byte order made a copy necessary.
Tensor from_buffer(nb::handle object, std::optional<DType> dtype, bool& copied);

/// A view of the memory of an object with `__dlpack__`, or a copy if that memory lacks a sign.
/// If the options name the CPU, the object's library is asked to bring the array there.
Tensor borrow_by_dlpack(std::string_view name, nb::handle object, const AsArrayOptions& options);

/// Throws for one of NumPy's masked arrays.
void refuse_masked(std::string_view name, nb::handle object);

/// A view of the memory of an object with `__cuda_array_interface__`, on the card that holds it.
/// `named` is the device that the caller asked for, and places only an array that has no memory.
Tensor borrow_by_cuda_array_interface(nb::handle object, std::optional<Device> named);

/// Another library's memory as it is, unless it is bools on the host with bytes other than 0 and 1.
/// Those get a read-only copy.
Tensor with_plain_bools(std::string_view name, const Tensor& view, std::optional<bool> copy);

/// `asarray` of a view of the object's memory.
Tensor adopt(std::string_view name, nb::handle object, const Tensor& view,
             const AsArrayOptions& options);

/// Whether the dtype is one that NumPy has only through the ml_dtypes package.
constexpr bool needs_ml_dtypes(DType dtype) {
  return dtype == bfloat16 || dtype == float8_e4m3fn || dtype == float8_e5m2;
}

}  // namespace numweft::python
