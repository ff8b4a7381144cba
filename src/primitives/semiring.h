#pragma once

// The pairs of operations that a matrix product can use in place of + and *.

#include <array>

#include "core/dtypes.h"
#include "ir/node.h"

namespace numweft {

/// Each name gives the operation that adds terms up, and then the one that makes a term from two
/// elements.
enum class Semiring : uint8_t {
  kPlusTimes,
  kMinPlus,
  kMaxPlus,
  kMaxMin,
  kMinMax,
  kPlusMax,
  // In these, a term is the squared or absolute difference of two floats. They serve distances.
  kPlusSquaredDistance,
  kPlusDistance,
  kMaxDistance
};

constexpr bool measures_distances(Semiring semiring) {
  return semiring >= Semiring::kPlusSquaredDistance;
}

struct SemiringFolds {
  ir::Fold across;
  ir::Fold within;
};

constexpr SemiringFolds folds_of(Semiring semiring) {
  using enum ir::Fold;
  constexpr std::array<SemiringFolds, 9> kFolds{{{kSum, kProduct},
                                                 {kMinimum, kSum},
                                                 {kMaximum, kSum},
                                                 {kMaximum, kMinimum},
                                                 {kMinimum, kMaximum},
                                                 {kSum, kMaximum},
                                                 {kSum, kSum},
                                                 {kSum, kSum},
                                                 {kMaximum, kSum}}};
  return kFolds[static_cast<size_t>(semiring)];
}

/// The semiring's additive identity, which is the total of no terms. A term made from this value
/// and 0 leaves a total unchanged, so the pair can serve as padding.
inline Scalar identity_of(Semiring semiring, DType dtype) {
  if (measures_distances(semiring)) return 0;
  const ir::Fold fold = folds_of(semiring).across;
  return fold == ir::Fold::kMinimum   ? highest_of(dtype)
         : fold == ir::Fold::kMaximum ? lowest_of(dtype)
                                      : Scalar(0);
}

}  // namespace numweft
