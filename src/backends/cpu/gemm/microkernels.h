#pragma once

// The microkernels of the CPU's matrix product. They work on blocks that the caller has sized for
// the caches, and keep a tile of c in registers.

#include <cstdint>

#include "backends/cpu/runtime/cache.h"
#include "primitives/access.h"
#include "primitives/semiring.h"

namespace numweft::cpu {

/// c = a @ b, or c += sign * (a @ b). The rows of a and c are contiguous. Strides count elements.
struct GemmBlock {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const void* a;
  int64_t a_stride;
  const void* b;
  int64_t b_stride;
  /// The stride from one packed panel of b to the next.
  int64_t panel_stride;
  void* c;
  int64_t c_stride;
  bool accumulate;
  int sign;
  /// If this is not 1, the rows of a are strided. Only plain outer products take that.
  int64_t a_step = 1;
  /// Null, or two that outer products advance after every `kPrefetchSteps` groups of terms.
  Prefetcher* prefetchers = nullptr;
};

inline constexpr int64_t kPrefetchSteps = 16;

/// The rows of a microkernel's register tile: MR, in BLIS's terms.
inline constexpr int kTileRows = 6;

struct Microkernels {
  /// The columns of the register tile: NR, in BLIS's terms.
  int panel_width;
  /// b is cut into panels of that width, in each of which the rows are contiguous.
  void (*outer_products)(const GemmBlock& block);
  /// The columns of b are contiguous, `b_stride` apart.
  void (*dot_products)(const GemmBlock& block);
};

/// For float32, float64, their complex numbers, and integers of 32 and 64 bits.
Microkernels gemm_microkernels(DType dtype);
/// These read a dtype as it is, and sum in 32 bits. A kernel is null if converting is as fast.
/// `outer_products` needs a depth of whole groups, and b packed by `interleave_groups`.
Microkernels narrow_microkernels(DType dtype);
/// These have no `dot_products`, and need b packed.
Microkernels semiring_microkernels(DType dtype, Semiring semiring);

}  // namespace numweft::cpu
