#pragma once

// The two products of decoding. They read a cache once, in its own dtype, for all the queries that
// share it.

#include <cstdint>

#include "core/dtypes.h"

namespace numweft::cpu {

/// Widths are multiples of this, and rows of scores are padded to one.
inline constexpr int64_t kCacheRun = 16;

/// `rows` contiguous float32 vectors, a row of scores for each, and `keys` rows of a cache.
struct CacheBlock {
  int64_t rows;
  int64_t keys;
  int64_t width;
  float* vectors;
  float* scores;
  int64_t score_stride;
  const void* cache;
  int64_t cache_stride;
};

struct CacheKernels {
  /// scores = vectors @ cache.T
  void (*products)(const CacheBlock& block);
  /// vectors += scores @ cache
  void (*add_weighted)(const CacheBlock& block);
};

/// They are null if this processor has none for the dtype.
CacheKernels cache_kernels(DType dtype);

}  // namespace numweft::cpu
