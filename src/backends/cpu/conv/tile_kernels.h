#pragma once

// The microkernels of direct convolution. Each computes
//
//   c[row, v] = sum over the depth of a[row + depth] * b[depth, v]
//
// for a few rows at a time in registers. Rows and depth are tables of offsets, so patches are never
// gathered, and a gradient is the same loop with other tables.

#include <cstdint>
#include <span>

#include "core/dtypes.h"

namespace numweft::cpu {

/// Offsets in elements: one in a, and the other in c for a row, or in b for a depth.
struct OffsetPair {
  int64_t in_a;
  int64_t in_other;
};

/// What the lanes of the vectors hold. A kernel has `width` values of v.
enum class TileKind : uint8_t {
  /// a is broadcast. Each v is a vector of b, and one of c.
  kBroadcastA,
  /// b is broadcast. Each v is an element of b, and a vector of c.
  kBroadcastB,
  /// Both are vectors, whose lanes are then added. Each v is a vector of b, and an element of c.
  kDots,
  /// Both are vectors of whole groups. Each v is a vector of b, whose sum in lane l belongs to lane
  /// l ^ (first_turn + v) of a single vector of c.
  kGroups,
  /// The transpose of that: b is a single vector, from whose lane l ^ (first_turn + v) comes lane l
  /// of vector v of c.
  kGroupsOfFilters,
};

struct TileTask {
  const void* a;
  const void* b;
  void* c;
  std::span<const OffsetPair> rows;
  std::span<const OffsetPair> depth;
  /// From one v to the next.
  int64_t b_step;
  int64_t c_step;
  /// The lanes that are stored of a row's last vector.
  int64_t last_lanes;
  bool accumulates;
  int first_turn = 0;
};

inline constexpr int kShortestLine = 7;

/// A depthwise convolution with a stride of 1 loads each pixel once for all the taps along a line.
/// The rows of `lines` are the first pixels of lines, and its depth is the first taps of lines. Its
/// steps lead to the next tap in b, and to the next pixel in c.
struct LineTask {
  TileTask lines;
  int64_t length;
  /// From one pixel of a to the next.
  int64_t a_step;
  /// 3, 5 or 7.
  int taps;
};

struct TileKernels {
  /// The elements of a vector, and the largest width.
  int lanes;
  int widest;
  void (*run)(TileKind kind, int width, const TileTask& task);
  void (*slide)(const LineTask& task);
};

/// For float32 and float64.
TileKernels tile_kernels(DType dtype);

/// Like float32's `kBroadcastA`, where each word of a and b holds two terms as bfloat16. It is null
/// unless the processor is faster that way.
using PairKernel = void (*)(int width, const TileTask& task);
PairKernel pair_kernel();

}  // namespace numweft::cpu
