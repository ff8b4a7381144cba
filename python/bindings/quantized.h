#pragma once

// Python's QuantizedTensor is a plain class around an array of words, so that `compile` and `tree`
// see that array. These convert between it and the C++ class.

#include <variant>

#include "define.h"
#include "numweft/quantization.h"

namespace numweft::python {

nb::object to_python(const QuantizedTensor& weights);

/// An argument that may be quantised.
using Weights = std::variant<Tensor, QuantizedTensor>;

template <>
struct Converter<QuantizedTensor> {
  static constexpr auto kName = nb::detail::const_name("numweft.QuantizedTensor");
  static QuantizedTensor convert(nb::handle object);
};

template <>
struct Converter<Weights> {
  static constexpr auto kName = nb::detail::const_name("ArrayLike | numweft.QuantizedTensor");
  static Weights convert(nb::handle object, const CallArgument* among = nullptr);
};

void bind_quantization(nb::module_& module);

}  // namespace numweft::python
