#pragma once

#include <cstdint>
#include <span>

namespace numweft::cpu {

/// The position of an element that equals `sought`, or 0 if none does. Either way, the element
/// there is the result of `any`, if true is sought, or else of `all`.
int64_t deciding_position(std::span<const uint8_t> bools, bool sought);

}  // namespace numweft::cpu
