#pragma once

// Parameters that people write as lists.

#include "define.h"

namespace numweft::python {

/// A number, an array, or anything that `asarray` takes.
struct Values {
  std::optional<Scalar> number;
  Tensor array;
  bool is_from_host = false;
  /// Those of a flat list, which can be read even while a function is traced.
  std::vector<double> listed{};
  /// Of another library's array.
  MaybeDType own_dtype{};

  /// A list takes the device, and its floats the dtype if that is floating, or else the default.
  /// An array keeps its dtype where the device holds it.
  Values beside(Device device, MaybeDType dtype = {}) const {
    if (!is_from_host) return *this;
    if (own_dtype && holds_dtype(device, *own_dtype))
      return {{}, asarray(array, {own_dtype, device})};
    const DType floats = dtype && isdtype(*dtype, "real floating") ? *dtype
                         : dtype && *dtype == complex128           ? float64
                         : dtype && *dtype == complex64            ? float32
                                                                   : default_dtype();
    const DType chosen = array.dtype() == float64      ? floats
                         : array.dtype() == complex128 ? result_type(floats, complex64)
                                                       : array.dtype();
    return {{}, asarray(array, {chosen}).to_device(device)};
  }
  Values beside(const Tensor& x) const { return beside(x.device(), x.dtype()); }

  Operand operand() const { return number ? Operand(*number) : Operand(array); }
  Tensor tensor(Device device) const {
    return number ? full({}, *number, {.device = device}) : array;
  }
};

template <>
struct Converter<Values> {
  static constexpr auto kName =
      nb::detail::const_name("Tensor | complex | collections.abc.Sequence[object]");
  static Values convert(nb::handle object) {
    if (const Tensor* const x = as_tensor(object)) return {{}, *x};
    if (const std::optional<Scalar> number = as_scalar(object)) return {number, {}};
    // Python's floats keep their digits until their use is known.
    const DType kind = import_array(object, {.device = Device()}).dtype();
    const DType precise = isdtype(kind, "real floating")      ? float64
                          : isdtype(kind, "complex floating") ? complex128
                                                              : kind;
    Values values{{}, import_array(object, {precise, Device()}), true};
    const bool is_list = is_sequence(object);
    if (!is_list) values.own_dtype = kind;
    if (is_list && values.array.ndim() == 1 && precise != complex128) {
      for (const nb::handle item : object) {
        if (const std::optional<Scalar> number = as_scalar(item))
          values.listed.push_back(number->real());
      }
      if (std::ssize(values.listed) != values.array.size()) values.listed.clear();
    }
    return values;
  }
};

}  // namespace numweft::python
