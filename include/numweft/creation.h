#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "numweft/tensor.h"

namespace numweft {

struct CreationOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

struct AsArrayOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  /// True always copies, false refuses to, and unset copies only if it must.
  std::optional<bool> copy{};
};

/// `x` with the given dtype and on the given device; what is unset stays as it is.
NUMWEFT_API Tensor asarray(const Tensor& x, const AsArrayOptions& options = {});

/// A copy of the row-major elements at `data`, which are of `dtype` and in host memory.
NUMWEFT_API Tensor asarray(const void* data, DType dtype, const Dims& shape,
                           const CreationOptions& options = {});

/// A one-dimensional copy of `values`.
template <class T>
Tensor asarray(std::span<const T> values, const CreationOptions& options = {}) {
  return asarray(values.data(), dtype_of<T>(), {static_cast<int64_t>(values.size())}, options);
}
template <class T>
Tensor asarray(const std::vector<T>& values, const CreationOptions& options = {}) {
  return asarray(std::span<const T>(values), options);
}
template <class T>
Tensor asarray(std::initializer_list<T> values, const CreationOptions& options = {}) {
  return asarray(std::span<const T>(values.begin(), values.size()), options);
}

/// A one-dimensional array of weak scalars. The highest kind among them decides the dtype.
NUMWEFT_API Tensor asarray(const std::vector<Scalar>& values, const CreationOptions& options = {});

/// An array whose elements are not set.
NUMWEFT_API Tensor empty(const Dims& shape, const CreationOptions& options = {});
NUMWEFT_API Tensor zeros(const Dims& shape, const CreationOptions& options = {});
NUMWEFT_API Tensor ones(const Dims& shape, const CreationOptions& options = {});
NUMWEFT_API Tensor full(const Dims& shape, Scalar fill_value, const CreationOptions& options = {});

NUMWEFT_API Tensor empty_like(const Tensor& x, const CreationOptions& options = {});
NUMWEFT_API Tensor zeros_like(const Tensor& x, const CreationOptions& options = {});
NUMWEFT_API Tensor ones_like(const Tensor& x, const CreationOptions& options = {});
NUMWEFT_API Tensor full_like(const Tensor& x, Scalar fill_value,
                             const CreationOptions& options = {});

/// `start`, `start + step`, and so on, up to but without `stop`.
NUMWEFT_API Tensor arange(Scalar start, Scalar stop, Scalar step = 1,
                          const CreationOptions& options = {});
NUMWEFT_API Tensor arange(Scalar stop, const CreationOptions& options = {});

struct LinspaceOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool endpoint = true;
};

NUMWEFT_API Tensor linspace(Scalar start, Scalar stop, int64_t num,
                            const LinspaceOptions& options = {});

/// `indexing` is "xy", which swaps the first two axes, or "ij".
NUMWEFT_API std::vector<Tensor> meshgrid(const std::vector<Tensor>& arrays,
                                         const std::string& indexing = "xy");

// Zeros above, or below, diagonal `k` of the last two axes.
NUMWEFT_API Tensor tril(const Tensor& x, int64_t k = 0);
NUMWEFT_API Tensor triu(const Tensor& x, int64_t k = 0);

/// Diagonal `k` of a matrix as a read-only view, or the matrix that has a vector there.
NUMWEFT_API Tensor diag(const Tensor& x, int64_t k = 0);
NUMWEFT_API Tensor diagflat(const Tensor& x, int64_t k = 0);

struct EyeOptions {
  /// The diagonal that holds the ones: positive is above the main one.
  int64_t k = 0;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

NUMWEFT_API Tensor eye(int64_t n_rows, std::optional<int64_t> n_cols = {},
                       const EyeOptions& options = {});

}  // namespace numweft
