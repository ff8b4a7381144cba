#pragma once

// NumPy's partial orders, its sets, and its arithmetic on positions and on bits.

#include <optional>
#include <utility>
#include <vector>

#include "numweft/sorting.h"

namespace numweft {

/// A copy in which each of the places `kth` holds what it would after a sort, with nothing larger
/// before it and nothing smaller after it.
NUMWEFT_API Tensor partition(const Tensor& x, const std::vector<int64_t>& kth, int64_t axis = -1);
NUMWEFT_API Tensor argpartition(const Tensor& x, const std::vector<int64_t>& kth,
                                int64_t axis = -1);
/// The stable order by the last key, then by the one before it, and so on.
NUMWEFT_API Tensor lexsort(const Tensors& keys, int64_t axis = -1);

struct UniqueOptions {
  bool return_index = false;
  bool return_inverse = false;
  bool return_counts = false;
  /// With it, whole slices along this axis are compared.
  std::optional<int64_t> axis{};
  /// Whether all NaNs count as one value. In a slice of several axes they never do.
  bool equal_nan = true;
};

// Sets are in order. These wait for the device.
NUMWEFT_API UniqueResult unique(const Tensor& x, const UniqueOptions& options = {});
NUMWEFT_API Tensor union1d(const Tensor& a, const Tensor& b);
NUMWEFT_API Tensor setxor1d(const Tensor& a, const Tensor& b);
/// With `assume_unique`, the elements of `a` keep their order.
NUMWEFT_API Tensor setdiff1d(const Tensor& a, const Tensor& b, bool assume_unique = false);
/// The common values, and with `return_indices` where each is first found in `a` and in `b`.
NUMWEFT_API Tensors intersect1d(const Tensor& a, const Tensor& b, bool return_indices = false);

/// The row-major position of each multi-index. One out of range is a ValueError.
NUMWEFT_API Tensor ravel_multi_index(const Tensors& multi_index, const Dims& shape);
NUMWEFT_API Tensors unravel_index(const Tensor& indices, const Dims& shape);

// The rows and the columns of a triangle of an `n` by `m` matrix, which ends at diagonal `k`.
NUMWEFT_API std::pair<Tensor, Tensor> tril_indices(int64_t n, int64_t k, int64_t m,
                                                   std::optional<Device> device = {});
NUMWEFT_API std::pair<Tensor, Tensor> triu_indices(int64_t n, int64_t k, int64_t m,
                                                   std::optional<Device> device = {});

/// Eight elements along an axis become the bits of one uint8. The first is the highest bit, unless
/// `is_little`.
NUMWEFT_API Tensor packbits(const Tensor& x, int64_t axis, bool is_little = false);
NUMWEFT_API Tensor unpackbits(const Tensor& x, int64_t axis, bool is_little = false);

}  // namespace numweft
