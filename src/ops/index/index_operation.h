#pragma once

// The basic operations behind all indexing with arrays.

#include <optional>
#include <string_view>
#include <tuple>

#include "core/apply.h"
#include "ir/formula.h"

namespace numweft {

enum class Bounds : uint8_t {
  /// Checked. A negative index counts from the end.
  kWrapping,
  /// Checked. A negative index is out of range.
  kFromZero,
  /// Made by the library: in range, and for a scatter all different. In a scatter with one index
  /// array, `IndexTask::kSkip` leaves an element out.
  kTrusted,
};

/// Which elements of an array are meant, and the shape in which they are laid out.
struct Selection {
  Dims shape{};
  /// For each dimension of `shape`, the axis of the array that it runs along, or -1 if only the
  /// index arrays vary along it.
  Dims walked{};
  /// The axes of the array that are indexed, and for each an index array that broadcasts to
  /// `shape`.
  Dims axes{};
  Tensors indices{};
  Bounds bounds = Bounds::kWrapping;
  /// Whether it is known that no element is selected twice.
  bool is_distinct = false;
  /// If true, a scatter skips bad indices and attaches the check to its result, so that the host
  /// need not wait.
  bool defers_check = false;
  /// Whether a scatter adds in place of storing. See `IndexTask::adds`.
  bool adds = false;

  /// This ignores `indices`. It compares the attributes of calls, whose index arrays are passed as
  /// inputs.
  friend bool operator==(const Selection& a, const Selection& b) {
    return std::tie(a.shape, a.walked, a.axes, a.bounds, a.is_distinct, a.defers_check, a.adds) ==
           std::tie(b.shape, b.walked, b.axes, b.bounds, b.is_distinct, b.defers_check, b.adds);
  }

  void add_dimension(int64_t size, int walked_axis) {
    shape.push_back(size);
    walked.push_back(walked_axis);
  }

  /// The selection that `take` makes.
  static Selection taking(const Tensor& x, const Tensor& indices, int axis, Bounds bounds);
  /// The selection that `take_along_axis` makes.
  static Selection along(std::string_view name, const Tensor& x, const Tensor& indices,
                         int64_t axis, Bounds bounds);
};

/// Its inputs are the array and then the index arrays, and its attributes are a `Selection`.
extern const Operation kGather;
/// The first half of a gather, for `compile` to fuse the second where one kernel cannot do both. It
/// checks the indices, and gives the offset in the array that they lead to. A bad index counts as
/// 0.
extern const Operation kGatherOffsets;
/// Its inputs are the array, the values and then the index arrays.
extern const Operation kScatter;

/// A gather as a map: of the displacements, which the load itself uses, and the element.
const ir::Formula& gather_formula(DType displacements, DType dtype);

Tensor gather(std::string_view name, const Tensor& x, const Selection& selection);

/// Writes into `x`. The values are broadcast and cast.
void scatter(std::string_view name, const Tensor& x, const Selection& selection,
             const Operand& values);

/// An out-of-place scatter: returns a copy of `x` with `values` written into it. They must have its
/// dtype.
Tensor scattered(std::string_view name, const Tensor& x, const Selection& selection,
                 const Tensor& values);

/// Scatter-add: returns a copy of `x` to which the values have been added. It returns nothing if
/// sorting them into `Runs` is faster. `x` and `values` have dtypes of one kind, and are not empty.
std::optional<Tensor> scatter_added(std::string_view name, const Tensor& x, Selection selection,
                                    const Tensor& values);

/// A view of `x` with a size of 1 in each dimension along which it is broadcast.
Tensor without_broadcasts(const Tensor& x);

/// The selection of a gather or a scatter, with its indices.
Selection selection_of(const Call& call);
/// The VJP of a gather: zeros like `x`, with each of `values` added at its selected position.
Tensor added_at(const Tensor& x, Selection selection, const Tensor& values);

extern const Derivatives kGatherDerivatives;
extern const Derivatives kScatterDerivatives;

/// The integers as int64. One that is negative or not below `limit` is an IndexError, as for a
/// gather.
Tensor checked_below(std::string_view name, const Tensor& integers, int64_t limit);

// Gather and scatter on a vector, with unchecked indices that the library itself has made.
Tensor gather_vector(const Tensor& x, const Tensor& indices);
void scatter_vector(const Tensor& x, const Tensor& indices, const Operand& values);

}  // namespace numweft
