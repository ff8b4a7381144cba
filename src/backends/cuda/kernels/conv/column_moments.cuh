#pragma once

// Batch norm's statistics, taken from the 16-bit results as they pass through a warp's boxes. Each
// thread follows two of every 64 columns through all of its warp's rows.

#include "warp_boxes.cuh"

/// Sums the distances from a column's first element, which keeps cancellation small. A box whose
/// squares are too large for float32 goes into a second pair of sums, at a smaller scale.
class ColumnMoments {
  static constexpr float kShrinking = 0x1p-90F;

 public:
  /// `rows` of the box are inside the result, and `rows_before` have been added.
  NUMWEFT_DEVICE void add(const char* box, int rows, int rows_before) {
    const auto read = [&](int row) {
      return *reinterpret_cast<const u32*>(box + box_offset(row, threadIdx.x % 32 * 4));
    };
    if (rows_before == 0) anchors_ = read(0);
    float sums[2]{};
    float squares[2]{};
    if (rows == kBoxRows) {
#pragma unroll
      for (int row = 0; row < kBoxRows; ++row) {
        const u32 pair = read(row);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const float gap = widen(pair, i) - widen(anchors_, i);
          sums[i] += gap;
          squares[i] = fmaf(gap, gap, squares[i]);
        }
      }
    }
    if (rows == kBoxRows && squares[0] + squares[1] < kLargest) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        plain_[i].sum += sums[i];
        plain_[i].squares += squares[i];
      }
      return;
    }
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      const u32 pair = read(row);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float gap = widen(pair, i) - widen(anchors_, i);
        if (gap * gap < kLargest) {
          plain_[i].add(gap);
        } else {
          shrunk_[i].add(widen(pair, i) * kShrinking - widen(anchors_, i) * kShrinking);
        }
      }
    }
  }

  /// Stores the count, the mean and the standard deviation of both columns, `step` apart.
  NUMWEFT_DEVICE void store(float* to, int step, int rows) const {
    const float share = 1.0F / max(rows, 1);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const bool is_shrunk = shrunk_[i].squares != 0;
      const float scale = is_shrunk ? kShrinking : 1;
      const float gap = (plain_[i].sum * scale + shrunk_[i].sum) * share;
      const float squares = (plain_[i].squares * scale * scale + shrunk_[i].squares) * share;
      const float variance = fmaf(-gap, gap, squares);
      to[i] = rows;
      to[step + i] = (widen(anchors_, i) * scale + gap) / scale;
      to[2 * step + i] = sqrtf(variance < 0 ? 0 : variance) / scale;
    }
  }

 private:
  static constexpr float kLargest = 0x1p96F;

  struct Sums {
    float sum = 0;
    float squares = 0;

    NUMWEFT_DEVICE void add(float gap) {
      sum += gap;
      squares = fmaf(gap, gap, squares);
    }
  };

  NUMWEFT_DEVICE static float widen(u32 pair, int i) {
    if constexpr (kOutputIsBfloat16)
      return __uint_as_float(i == 0 ? pair << 16 : pair & 0xFFFF0000);
    return widen_float16(pair >> 16 * i);
  }

  u32 anchors_ = 0;
  Sums plain_[2];
  Sums shrunk_[2];
};

/// Merges what `count` warps stored for one column, `between_warps` apart, and stores that in the
/// same way. No square overflows in float64.
NUMWEFT_DEVICE void merge_moments(const float* from, int from_step, int between_warps, int count,
                                  float* to, int to_step) {
  double rows = 0;
  double total = 0;
  for (int warp = 0; warp < count; ++warp) {
    const float* const own = from + warp * between_warps;
    rows += own[0];
    total += double{own[0]} * own[from_step];
  }
  const double mean = total / rows;
  double squares = 0;
  for (int warp = 0; warp < count; ++warp) {
    const float* const own = from + warp * between_warps;
    const double gap = own[from_step] - mean;
    const double deviation = own[2 * from_step];
    squares += own[0] * (gap * gap + deviation * deviation);
  }
  to[0] = rows;
  to[to_step] = mean;
  to[2 * to_step] = sqrt(squares / rows);
}
