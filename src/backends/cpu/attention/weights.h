#pragma once

// How the CPU turns a block of products into attention's weights, as a formula over rows.

#include "primitives/attention/attention.h"
#include "primitives/matmul.h"
#include "primitives/rows.h"

namespace numweft::cpu {

/// An item's length, within `most`, which it is if there are no lengths.
int64_t length_of(const std::optional<Tensor>& lengths, int64_t item, int64_t most);

/// Some queries of one head, or of neighbouring heads that share their keys, and some of the keys
/// that they see.
struct AttentionBlock {
  int64_t item;
  int64_t head;
  int64_t heads;
  int64_t row;
  /// Only real queries count, so there may be none.
  int64_t rows;
  int64_t key;
  int64_t keys;
  /// The key that the first query is lined up with.
  int64_t own_key;

  /// With at most `most_rows` queries, and all the keys that any of them sees.
  AttentionBlock(const AttentionTask& task, int64_t item, int64_t head, int64_t heads, int64_t row,
                 int64_t most_rows);

  /// With only span `number` of the keys, in spans of this length.
  AttentionBlock span(int64_t number, int64_t length) const;
};

inline Matrices matrix_of(const Tensor& x, int64_t item = 0, int64_t head = 0, int64_t row = 0,
                          int64_t column = 0) {
  return from_element(Matrices::of(Access::of(x, x.shape())), {item, head}, row, column);
}

/// The softmax of a block's products, after dropout, and the statistics of its rows.
void compute_weights(const AttentionTask& task, const AttentionBlock& block,
                     const Matrices& products, const Matrices& row_maxima,
                     const Matrices& inverse_sums, const Matrices& weights);

/// Turns the products into their weights, and the weights' cotangents into those of the products.
void recompute_weights(const AttentionTask& task, const AttentionBlock& block, const Tensor& deltas,
                       const Matrices& products, const Matrices& cotangents);

/// Runs the forward pass if the task has few queries and its cache suits, and says whether it did.
bool decode(const AttentionTask& task, const Tensor& result);

}  // namespace numweft::cpu
