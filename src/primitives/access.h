#pragma once

// How a task finds its operands. A task is the work that a back end is given. Promotion,
// broadcasting, overlap and empty results have been dealt with by then, and dimensions merged, so
// kernels meet only simple cases.

#include <cstdint>

#include "core/apply.h"
#include "core/dtypes.h"
#include "core/shapes.h"
#include "core/storage.h"

namespace numweft {

/// WebGPU adapters bind no more than 16 buffers to a kernel. Scalar operands take none.
inline constexpr int kMaxMemoryOperands = 16;

/// The two ways in which an input of a map or a reduction is more than strided memory.
///
/// A *window* is an array that covers only a part of the task's shape, as a part of `concat` does.
/// Its offset and strides go on as if it covered all. Where they lead outside `bounds`, nothing is
/// read there, and the value may be anything: the formula must select another.
///
/// A *gather* adds the element of another input to its offset. The sum is always within `bounds`.
struct Lookup {
  /// The lowest and the highest offset in the storage that may be read.
  Extent bounds{};
  /// For a gather, which operand has its displacements: as int64 in memory, or by an `IndexRule`.
  int displaced_by = -1;
  /// What each displacement is a multiple of.
  int64_t unit = 0;

  bool is_gather() const { return displaced_by >= 0; }
};

/// Makes an operand of integers the indices along an axis, which the kernel itself checks and turns
/// into int64 offsets. Only a device that queues its work takes one, since it saves launches.
struct IndexRule {
  /// The length of the axis, or 0 for an ordinary operand.
  int64_t size = 0;
  int64_t stride = 0;
  /// Whether a negative index counts from the end.
  bool wraps = false;
  /// Whether a bad index gives the offset `kSkippedOffset`. Otherwise it gives 0.
  bool skips = false;

  friend bool operator==(const IndexRule&, const IndexRule&) = default;
};

/// The offset of an element that a scatter leaves out.
inline constexpr int64_t kSkippedOffset = INT64_MIN;

/// Where one input or output of a formula is, for each point of a task's shape.
struct Access {
  enum class Kind : uint8_t {
    kMemory,
    /// The same value everywhere. It is a kernel argument, so a new one does not recompile.
    kScalar,
    /// The operand's value is its computed offset, and no memory is read. Because it has strides,
    /// it stays correct when dimensions are reordered or merged.
    kIndex,
    /// An input in memory that strides alone do not describe. See `Lookup`.
    kLookup,
  };

  Kind kind;
  DType dtype;
  Storage* storage = nullptr;
  int64_t offset = 0;
  Dims strides;
  ElementBits scalar{};
  Lookup lookup{};
  IndexRule rule{};
  /// With a rule, the int64 to which the kernel writes a bad index, if it meets any.
  Storage* report = nullptr;
  int64_t report_offset = 0;

  /// `x`, broadcast to `shape`.
  static Access of(const Tensor& x, const Dims& shape);
  static Access of(const ElementBits& value, DType dtype, const Dims& shape);
  /// Each point's row-major position in `shape`.
  static Access position_in(const Dims& shape, DType dtype);

  bool in_memory() const { return kind == Kind::kMemory; }
  bool is_lookup() const { return kind == Kind::kLookup; }
  bool has_rule() const { return rule.size > 0; }
  std::byte* address() const { return storage->data() + offset * itemsize(dtype); }
};

using Accesses = InlineVector<Access, kMaxOperands>;

/// Drops the dimensions of size 1 from [first, last), orders the rest by the strides of
/// `operands[leader]`, and merges neighbours that every operand steps through evenly. At least one
/// is left. Returns how many are.
int merge_dimensions(Dims& shape, Accesses& operands, int first, int last, int leader);

/// Finds a dimension in [first, last - 1) along which some operand has a smaller nonzero stride
/// than along dimension last - 1, as in a transposed copy. Returns -1 if there is none.
int transposed_dimension(const Accesses& operands, int first, int last);

}  // namespace numweft
