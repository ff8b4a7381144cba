#pragma once

// The format is that of Boisvert, Pozo and Remington, NIST report 5935 (1996).

#include "io/text_lines.h"
#include "sparse/pattern.h"

namespace numweft::sparse::matrix_market {

enum class Field : uint8_t { kReal, kInteger, kComplex, kPattern };
enum class Symmetry : uint8_t { kGeneral, kSymmetric, kSkew, kHermitian };

inline Field field_named(std::string_view place, std::string_view word) {
  return static_cast<Field>(
      choice_of(place, "field", word, {"real", "integer", "complex", "pattern"}));
}

inline Symmetry symmetry_named(std::string_view place, std::string_view word) {
  return static_cast<Symmetry>(
      choice_of(place, "symmetry", word, {"general", "symmetric", "skew-symmetric", "hermitian"}));
}

/// What stands across the diagonal from these values.
inline Tensor mirrored(const Tensor& values, Symmetry symmetry) {
  return symmetry == Symmetry::kSkew        ? -values
         : symmetry == Symmetry::kHermitian ? conjugated(values)
                                            : values;
}

}  // namespace numweft::sparse::matrix_market
