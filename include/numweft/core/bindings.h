#pragma once

// What a language binding needs besides the interface that programs use.

#include <optional>

#include "numweft/tensor.h"

namespace numweft::detail {

/// For a conversion that may happen unasked, as when another library is given `x`. It throws, in
/// the name of `reader`, if `x` is being differentiated, as the gradient would be lost.
NUMWEFT_API void require_constant(const char* reader, const Tensor& x);
/// The same for a conversion to a number. It lets pass an array that only `backward` follows, as
/// programs log their loss in that way.
NUMWEFT_API void require_constant_inside_grad(const char* reader, const Tensor& x);

/// The card whose memory holds `pointer`, or nothing if the CUDA driver does not know the address.
NUMWEFT_API std::optional<Device> card_holding(const void* pointer);

/// Throws, in the name of `reader` and with advice, inside a trace or a vmap.
NUMWEFT_API void require_values(const char* reader, const Tensor& x, const char* remedy);

}  // namespace numweft::detail
