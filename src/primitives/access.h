#pragma once

// How a task finds its operands. A task is the work that a back end is given. Promotion,
// broadcasting, overlap and empty results have been dealt with by then, and dimensions merged, so
// kernels meet only simple cases.

#include <cstdint>

#include "core/apply.h"
#include "core/dtypes.h"
#include "core/storage.h"

namespace numweft {

/// WebGPU adapters bind no more than 16 buffers to a kernel. Scalar operands take none.
inline constexpr int kMaxMemoryOperands = 16;

/// Where one input or output of a formula is, for each point of a task's shape.
struct Access {
  enum class Kind : uint8_t {
    kMemory,
    /// The same value everywhere. It is a kernel argument, so a new one does not recompile.
    kScalar,
    /// The offset itself is the value. As it has strides, it survives reordering like the rest.
    kIndex,
  };

  Kind kind;
  DType dtype;
  Storage* storage = nullptr;
  int64_t offset = 0;
  Dims strides;
  ElementBits scalar{};

  /// `x`, broadcast to `shape`.
  static Access of(const Tensor& x, const Dims& shape);
  static Access of(const ElementBits& value, DType dtype, const Dims& shape);
  /// Each point's row-major position in `shape`.
  static Access position_in(const Dims& shape, DType dtype);

  bool in_memory() const { return kind == Kind::kMemory; }
  std::byte* address() const { return storage->data() + offset * itemsize(dtype); }
};

using Accesses = InlineVector<Access, kMaxOperands>;

/// Drops the dimensions of size 1 from [first, last), orders the rest by the strides of
/// `operands[leader]`, and merges neighbours that every operand steps through evenly. At least one
/// is left. Returns how many are.
int merge_dimensions(Dims& shape, Accesses& operands, int first, int last, int leader);

/// A dimension from [first, last - 1) along which some operand lies closer together in memory than
/// along the last one, or -1.
int transposed_dimension(const Accesses& operands, int first, int last);

}  // namespace numweft
