#pragma once

#include "base/errors.h"
#include "numweft/images.h"

namespace numweft::nn {

/// The limit on kernel sizes, strides and the like. It keeps the product of any two from
/// overflowing.
inline constexpr int64_t kLargestSize = INT32_MAX;

/// A number for each of `rank` spatial axes, none of them below `least`.
inline Dims spatial(std::string_view name, std::string_view role, const Sizes& given, int rank,
                    int64_t least) {
  const Dims& numbers = given;
  if (numbers.size() != 1 && numbers.size() != rank)
    fail<ValueError>("{}: {} is {}, but must be one number or {}", name, role, numbers, rank);
  for (const int64_t number : numbers) {
    if (number < least || number > kLargestSize)
      fail<ValueError>("{}: {} has {}, but must be from {} to {}", name, role, number, least,
                       kLargestSize);
  }
  return numbers.size() == rank ? numbers : Dims::filled(rank, numbers[0]);
}

}  // namespace numweft::nn
