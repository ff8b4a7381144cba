#pragma once

// Attention's softmax in its common case: float32, with no mask, soft cap or dropout. A row stays
// in L1 from its maximum to its weights, and the keys that a query does not see cost no
// exponentials.

#include <cstdint>

namespace numweft::cpu {

/// One query's products with `keys` keys, of which it sees those from `begin` to before `end`.
struct ScoreRow {
  int64_t keys;
  int64_t begin;
  int64_t end;
  float scale;
};

struct RowStatistics {
  float row_max;
  float inverse_sum;
};

struct SoftmaxKernels {
  RowStatistics (*forward)(const ScoreRow& row, const float* products, float* weights);
  /// Turns the products into their weights, and the weights' cotangents into those of the products.
  void (*backward)(const ScoreRow& row, RowStatistics statistics, float delta, float* products,
                   float* cotangents);
};

SoftmaxKernels softmax_kernels();

}  // namespace numweft::cpu
