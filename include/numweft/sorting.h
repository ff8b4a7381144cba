#pragma once

// NaN counts as the largest value, and complex numbers are ordered by their real parts first.

#include <optional>
#include <string>

#include "numweft/tensor.h"

namespace numweft {

struct SortOptions {
  int64_t axis = -1;
  bool descending = false;
  /// Every sort is stable, whatever this says.
  bool stable = true;
};

NUMWEFT_API Tensor sort(const Tensor& x, const SortOptions& options = {});
NUMWEFT_API Tensor argsort(const Tensor& x, const SortOptions& options = {});

struct TopKOptions {
  int64_t axis = -1;
  bool largest = true;
};

struct TopKResult {
  Tensor values;
  Tensor indices;
};

/// The `k` largest or smallest, the most extreme first. Of equals, the earlier ones are taken.
NUMWEFT_API TopKResult topk(const Tensor& x, int64_t k, const TopKOptions& options = {});

struct SearchSortedOptions {
  /// "left" gives the place before any equal elements, and "right" the place after them.
  std::string side = "left";
  /// The positions that put `x1` in order, if it is not.
  std::optional<Tensor> sorter{};
};

NUMWEFT_API Tensor searchsorted(const Tensor& x1, const Operand& x2,
                                const SearchSortedOptions& options = {});

/// Whether each element of `x1` is among those of `x2`.
NUMWEFT_API Tensor isin(const Operand& x1, const Operand& x2, bool invert = false);

/// The result of the `unique_` functions. A member that the function does not compute holds no
/// array.
struct UniqueResult {
  /// The distinct values, sorted. Each NaN counts as distinct.
  Tensor values;
  /// Where each is first found in the flattened array.
  Tensor indices;
  /// For each element, the position of its value.
  Tensor inverse_indices;
  Tensor counts;
};

// These wait for the device.
NUMWEFT_API UniqueResult unique_all(const Tensor& x);
NUMWEFT_API UniqueResult unique_counts(const Tensor& x);
NUMWEFT_API UniqueResult unique_inverse(const Tensor& x);
NUMWEFT_API Tensor unique_values(const Tensor& x);

}  // namespace numweft
