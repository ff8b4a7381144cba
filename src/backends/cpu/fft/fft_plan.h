#pragma once

// The tables of the CPU's transforms. They are kept for the lengths that were used last.

#include <memory>
#include <vector>

#include "primitives/fft.h"

namespace numweft::cpu {

/// A transform by decimation in frequency, in place. Each pass cuts blocks into `radix` shorter
/// ones.
template <class T>
struct FftPlan {
  struct Pass {
    int radix;
    int64_t block;
    /// For each butterfly of a block, the twiddle factors of all its results but the first.
    std::vector<stockham::Complex<T>> twiddles;
    /// The roots of unity of a radix above 8.
    std::vector<stockham::Complex<T>> roots{};
  };

  explicit FftPlan(int64_t given);
  static std::shared_ptr<const FftPlan> of(int64_t length);

  /// The length, or more if large prime factors make the transform slower than others of it.
  int64_t work() const {
    int64_t slow_terms = 0;
    for (const Pass& pass : passes) slow_terms += pass.radix > 8 ? pass.radix : 0;
    return length + length * slow_terms / 32;
  }

  int64_t length;
  std::vector<Pass> passes;
  /// Where each element of the spectrum ends up: its index with the digits reversed.
  std::vector<int32_t> places;
};

/// The four-step algorithm treats a line as a matrix, and transforms `lanes` columns at a time.
template <class T>
struct FourStepPlan {
  FourStepPlan(int64_t length, int64_t lanes);
  static std::shared_ptr<const FourStepPlan> of(int64_t length, int64_t lanes);

  int64_t rows;
  int64_t columns;
  FftPlan<T> down;
  FftPlan<T> across;
  /// The twiddle factor of a row and a column is the product of two. This has the one for the first
  /// column of each group of lanes, by group and then by row.
  std::vector<stockham::Complex<T>> of_groups;
  /// This has the one for each lane: by row, the real parts and then the imaginary ones.
  std::vector<T> of_lanes;
};

}  // namespace numweft::cpu
