#pragma once

#include <complex>
#include <concepts>
#include <cstdint>

namespace numweft {

/// A number without a dtype. Beside an array it is weak: it takes the array's dtype if that is of
/// its own kind or a higher one.
class Scalar {
 public:
  enum class Kind : uint8_t { kBool, kInteger, kReal, kComplex };

  template <std::integral T>
  Scalar(T value)
      : kind_(std::same_as<T, bool> ? Kind::kBool : Kind::kInteger),
        integer_(static_cast<int64_t>(value)),  // NOLINT(bugprone-signed-char-misuse): a number
        number_(static_cast<double>(value)) {}
  template <std::floating_point T>
  Scalar(T value) : kind_(Kind::kReal), number_(static_cast<double>(value)) {}
  template <std::floating_point T>
  Scalar(std::complex<T> value) : kind_(Kind::kComplex), number_(value) {}

  /// An integer of more than 64 bits, such as Python has. Only floating dtypes can take it.
  static Scalar huge_integer(double nearest) {
    Scalar result(nearest);
    result.kind_ = Kind::kInteger;
    result.is_huge_ = true;
    return result;
  }
  bool is_huge() const { return is_huge_; }

  Kind kind() const { return kind_; }
  double real() const { return number_.real(); }
  std::complex<double> complex() const { return number_; }

  /// The exact bits of a bool or an integer. Read them as unsigned if `exceeds_int64()`.
  int64_t integer() const { return integer_; }
  bool exceeds_int64() const { return integer_ < 0 && real() > 0; }

 private:
  Kind kind_;
  bool is_huge_ = false;
  int64_t integer_ = 0;
  std::complex<double> number_;
};

}  // namespace numweft
