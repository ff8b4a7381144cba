#pragma once

#include <array>

#include "ir/arithmetic.h"

namespace numweft::random {

using Words = std::array<ir::Value, 4>;

/// Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): four random words for each counter.
inline Words philox(Words counter, std::array<ir::Value, 2> key) {
  constexpr uint32_t kFirstFactor = 0xD2511F53;
  constexpr uint32_t kSecondFactor = 0xCD9E8D57;
  for (int round = 0; round < 10; ++round) {
    counter = {ir::multiply_high(counter[2], kSecondFactor) ^ counter[1] ^ key[0],
               counter[2] * kSecondFactor,
               ir::multiply_high(counter[0], kFirstFactor) ^ counter[3] ^ key[1],
               counter[0] * kFirstFactor};
    key = {key[0] + 0x9E3779B9U, key[1] + 0xBB67AE85U};
  }
  return counter;
}

}  // namespace numweft::random
