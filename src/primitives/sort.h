#pragma once

// The task of the primitives that sort and select.

#include <optional>

#include "core/shapes.h"
#include "numweft/tensor.h"

namespace numweft {

/// A vector of bools as bits, and how many are set in each span of it.
struct PackedMask {
  /// uint32 words, whose bits past the last bool are 0.
  Tensor words;
  /// An int64 for each span.
  Tensor counts;

  /// How many words make a span.
  static int64_t span_of(int64_t words) {
    constexpr int64_t kMostSpans = 1024;
    constexpr int64_t kShortestSpan = 256;
    return round_up(ceil_div(words, kMostSpans), kShortestSpan);
  }
};

/// Sorts each row of `input` stably, in the order of `ir::sort_key`. All are contiguous, and not
/// empty.
struct SortTask {
  struct Places {
    int64_t first;
    int64_t stop;

    friend bool operator==(const Places&, const Places&) = default;
  };

  Tensor input;
  bool descending;
  /// A sort may omit one of the two results.
  std::optional<Tensor> values;
  std::optional<Tensor> indices;
  /// If set, only these places of a row must be right, and a back end may leave each side of them
  /// in any order. That order must be the same in every run, and for either result.
  std::optional<Places> places{};
  /// Makes a `select` one of the two steps of stream compaction, on a device that queues its work.
  /// With no results, it packs the bools of `input` into this mask. Then, with one result as long
  /// as the counts' sum, it gives the elements of `input` that the mask picks, or their positions.
  const PackedMask* mask = nullptr;

  int64_t length() const { return input.shape().back(); }
  int64_t rows() const { return input.size() / length(); }
};

}  // namespace numweft
