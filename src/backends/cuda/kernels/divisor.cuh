#pragma once

// Division by a number that the host knows. The host includes this file too.

namespace numweft::cuda {

/// Divides numbers below 2^31 by a multiplication and a shift, where `/` would take about a hundred
/// cycles.
struct Divisor {
  int value = 1;
  unsigned multiplier = 1;
  int shift = 0;

  Divisor() = default;
  constexpr Divisor(long long by) : value(static_cast<int>(by)) {
    while ((1LL << shift) < by) ++shift;
    multiplier = static_cast<unsigned>((((1LL << shift) - by) << 32) / by + 1);
  }

  friend constexpr unsigned operator/(unsigned x, const Divisor& by) {
    return (static_cast<unsigned>(1ULL * x * by.multiplier >> 32) + x) >> by.shift;
  }
  friend constexpr unsigned operator%(unsigned x, const Divisor& by) {
    return x - x / by * by.value;
  }
  /// Returns the remainder, and leaves the quotient in `number`.
  friend constexpr int take_digit(unsigned& number, const Divisor& by) {
    const unsigned whole = number;
    number = whole / by;
    return static_cast<int>(whole - number * by.value);
  }
};

}  // namespace numweft::cuda
