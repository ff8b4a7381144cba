#pragma once

// The work that back ends are given. Promotion, broadcasting, overlap and empty results have been
// dealt with by then, and dimensions merged, so kernels meet only simple cases.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/dtypes.h"
#include "core/storage.h"
#include "ir/node.h"

namespace numweft {

namespace ir {
struct Formula;
struct Reduction;
}  // namespace ir

/// Of a task. WebGPU adapters bind no more than 16 buffers, but scalars take none.
inline constexpr int kMaxOperands = 24;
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

/// Evaluates a formula at each point of a shape.
struct MapTask {
  const ir::Formula* formula;
  Dims shape;
  /// The formula's inputs, then its outputs.
  Accesses operands;
};

/// Merges the task's dimensions, and runs it unless it is empty.
void run_map(Backend& backend, MapTask& task);

/// `destination = source`, with a cast. Both are on `backend`, and they do not overlap.
void run_copy(Backend& backend, const Dims& shape, const Access& source, const Access& destination);
void run_copy(const Tensor& source, const Tensor& destination);

/// Folds the last dimensions of a shape away.
struct ReduceTask {
  const ir::Reduction* reduction;
  /// The dimensions that are kept, then those that are reduced: one or more of each.
  Dims shape;
  int kept_rank;
  /// The inputs of the reduction's `start`, then the outputs of its `finish`. Outputs are
  /// contiguous, though perhaps in another order, with strides of 0 where reduced.
  Accesses operands;
  /// The last input of `finish`, such as the count that a mean divides by.
  ElementBits parameter{};

  int64_t outputs() const { return element_count(shape.slice(0, kept_rank)); }
  int64_t length() const { return element_count(shape.slice(kept_rank, shape.size())); }
};

/// Merges the task's dimensions, and runs it. Its shape is not empty.
void run_reduce(Backend& backend, ReduceTask& task);

/// Stands between the two passes of a reduction that is cut into segments.
struct PartialResults {
  /// One buffer per accumulator. An output's partial result lies at that output's own offset,
  /// plus `outputs()` for each segment before its own.
  std::vector<Tensor> buffers;
  /// Combines the segments, and finishes.
  ReduceTask merge;

  PartialResults(Backend& backend, const ReduceTask& task, int64_t segments);
};

/// A map whose formula may sum over a row, or take its maximum. An only output may be the very
/// elements of an input. Otherwise outputs overlap no input.
struct RowsTask : MapTask {
  /// The last dimensions make up a row.
  int row_rank;
  /// A bit for each output that has one element for a row, and so strides of 0 along it.
  uint32_t per_row_outputs = 0;

  int outer_rank() const { return shape.size() - row_rank; }
  int64_t row_length() const { return element_count(shape.slice(outer_rank(), shape.size())); }
  /// In the first input and in the last output.
  bool rows_lie_together() const {
    return transposed_dimension({operands[0], operands.back()}, 0, shape.size()) < 0;
  }
};

/// Merges the task's dimensions, and runs it. Its shape is not empty.
void run_rows(Backend& backend, RowsTask& task);

using ir::Fold;

/// Running totals along the last dimension, each with its own element included.
struct ScanTask {
  Fold fold;
  Dims shape;
  /// The input, which is cast to the output's dtype; the output; and perhaps bools that mark the
  /// elements at which the total starts afresh.
  Accesses operands;

  bool has_heads() const { return operands.size() == 3; }
  Dims lines() const { return shape.slice(0, shape.size() - 1); }
};

/// Merges the other dimensions, and runs the task unless it is empty.
void run_scan(Backend& backend, ScanTask& task);

/// Moves elements between a dense array and an indexed one, of one dtype.
struct IndexTask {
  // Positions among the operands. The int64 offsets are added to those of the indexed array.
  static constexpr int kIndexed = 0;
  static constexpr int kOffsets = 1;
  static constexpr int kDense = 2;
  /// The offset of an element that a scatter leaves out.
  static constexpr int64_t kSkip = INT64_MIN;

  Dims shape;
  Accesses operands;
  /// What every offset is a multiple of, and is smaller than in magnitude.
  int64_t offset_unit;
  int64_t offset_limit;
  /// If a scatter may write one place twice, the last write in row-major order wins. Dimensions
  /// along which the offsets are the same never lead to one place twice.
  bool may_repeat = false;
  /// For the CPU alone: a scatter adds in that order, int64 to int64, or floats of 32 or 64 bits to
  /// float64.
  bool adds = false;
};

// Each merges the task's dimensions, and runs it unless it is empty.
void run_gather(Backend& backend, IndexTask& task);
void run_scatter(Backend& backend, IndexTask& task);

/// Sorts each row of `input` stably, in the order of `ir::sort_key`. All are contiguous, and not
/// empty.
struct SortTask {
  Tensor input;
  bool descending;
  /// One of the two may be left out of a sort.
  std::optional<Tensor> values;
  std::optional<Tensor> indices;

  int64_t length() const { return input.shape().back(); }
  int64_t rows() const { return input.size() / length(); }
};

/// A stack of matrices, with two batch dimensions so that a broadcast needs no copy.
struct Matrices {
  Storage* storage;
  DType dtype;
  int64_t offset;
  std::array<int64_t, 2> batch_strides;
  int64_t row_stride;
  int64_t column_stride;

  /// From strides over [outer batch, inner batch, row, column].
  static Matrices of(const Access& access);
  Access access() const;
  std::byte* address() const { return storage->data() + offset * itemsize(dtype); }
  Matrices transposed() const {
    return {storage, dtype, offset, batch_strides, column_stride, row_stride};
  }
};

enum class MatmulKernel : uint8_t { kAutomatic, kSimple, kTiled, kShared, kWmma, kWgmma };
inline constexpr std::array<std::string_view, 6> kMatmulKernelNames{"",       "simple", "tiled",
                                                                    "shared", "wmma",   "wgmma"};
constexpr std::string_view name_of(MatmulKernel kernel) {
  return kMatmulKernelNames[static_cast<size_t>(kernel)];
}

/// The dtype in which products of `dtype` are summed.
constexpr DType accumulator_dtype(DType dtype) {
  if (dtype == bool_ || itemsize(dtype) >= 4) return dtype;
  return is_floating(dtype) ? float32 : is_signed_integer(dtype) ? int32 : uint32;
}

enum class Precision : uint8_t {
  kFull,
  kFma,
  /// Tensor cores may round float32 to 10 bits, and keep about 14 in short sums of 8-bit floats.
  kReduced,
};

/// Each names what joins the terms, and then what makes one.
enum class Semiring : uint8_t {
  kPlusTimes,
  kMinPlus,
  kMaxPlus,
  kMaxMin,
  kMinMax,
  kPlusMax,
  // The terms of these are distances, between floats.
  kPlusSquaredGap,
  kPlusGap,
  kMaxGap
};

constexpr bool measures_gaps(Semiring semiring) { return semiring >= Semiring::kPlusSquaredGap; }

struct SemiringFolds {
  ir::Fold across;
  ir::Fold within;
};

constexpr SemiringFolds folds_of(Semiring semiring) {
  using enum ir::Fold;
  constexpr std::array<SemiringFolds, 9> kFolds{{{kSum, kProduct},
                                                 {kMinimum, kSum},
                                                 {kMaximum, kSum},
                                                 {kMaximum, kMinimum},
                                                 {kMinimum, kMaximum},
                                                 {kSum, kMaximum},
                                                 {kSum, kSum},
                                                 {kSum, kSum},
                                                 {kMaximum, kSum}}};
  return kFolds[static_cast<size_t>(semiring)];
}

/// The total of no terms. With a zero, it also makes a term that changes nothing.
inline Scalar identity_of(Semiring semiring, DType dtype) {
  if (measures_gaps(semiring)) return 0;
  const ir::Fold fold = folds_of(semiring).across;
  return fold == ir::Fold::kMinimum   ? highest_of(dtype)
         : fold == ir::Fold::kMaximum ? lowest_of(dtype)
                                      : Scalar(0);
}

/// Cuts the rows of a and c into runs, one for each item of the inner batch, which only b has. The
/// rows after the last run become zeros.
struct RowGroups {
  /// int32 or int64. They should rise from 0 to at most m, but no others may do harm.
  Tensor ends;
  /// Whether the element before them is a start, which should be 0.
  bool follows_zero;
  /// One int64. It gets the position of the first that is not as it should be, from 1, or else 0.
  Tensor offender;
};

/// Makes b the matrix of a convolution, which is never stored. A row is a channel and a tap of the
/// filter, and a column is an image and a place in the output. The strides of b's rows and columns
/// are those of channels and images. Outside an image, elements are zeros.
struct Patches {
  /// Along it, tap `t` of output `o` reads element `o * stride + t * dilation - padding`.
  struct Axis {
    int64_t taps;
    int64_t dilation;
    int64_t outputs;
    int64_t stride;
    int64_t padding;
    /// Of the image, and between its elements in memory.
    int64_t size;
    int64_t step;
  };
  Axis down;
  Axis across;

  /// Those of b's transpose.
  Patches transposed() const {
    const auto turned = [](const Axis& a) {
      return Axis{a.outputs, a.stride, a.taps, a.dilation, a.padding, a.size, a.step};
    };
    return {turned(down), turned(across)};
  }
  /// Whether runs along an image's rows are longer down a column of b than along a row of it.
  bool runs_along_depth() const { return across.taps > across.outputs; }
};

/// What a product does to c.
enum class Update : uint8_t { kSet, kAdd, kSubtract };

inline constexpr int kMostGroups = 1'000'000;
inline constexpr int kMaxEpilogueOperands = 8;
inline constexpr int kMaxEpilogueScalars = 12;
/// The CPU does a product of so few rows as dot products. It turns one of so few columns on its
/// side, which takes a buffer.
inline constexpr int kMostDotRows = 4;

/// c = epilogue(a @ b, operands..., scalars...), where a is m by k and b is k by n. No size is 0.
struct MatmulTask {
  std::array<int64_t, 2> batch;
  int64_t m;
  int64_t n;
  int64_t k;
  /// These two have one dtype.
  Matrices a;
  Matrices b;
  /// Its dtype is that of the inputs or of the accumulator, or a 16-bit float for a float32 one.
  /// Its columns are adjacent, and its other strides are not negative.
  Matrices c;
  /// Takes the accumulator, an element of each operand and then the scalars. It gives a value of
  /// the accumulator's dtype, which the kernel casts to that of c. Null leaves the accumulator as
  /// it is.
  const ir::Formula* epilogue = nullptr;
  InlineVector<Matrices, kMaxEpilogueOperands> epilogue_operands{};
  /// Real numbers. They are kernel arguments, so new ones do not recompile.
  std::span<const ElementBits> epilogue_scalars{};
  MatmulKernel kernel = MatmulKernel::kAutomatic;
  Precision precision = Precision::kFull;
  /// Any but the first takes real dtypes of 32 and 64 bits.
  Semiring semiring = Semiring::kPlusTimes;
  const RowGroups* groups = nullptr;
  /// For real floats.
  const Patches* patches = nullptr;
  /// If set, a is one matrix that holds two of every four elements, and so has k / 2 columns. These
  /// are their places, as `sparse::Array24` has them.
  const Tensor* kept_places = nullptr;
  /// Any but the first is for the CPU, and a plain product with a c of the accumulator's dtype.
  Update update = Update::kSet;

  int64_t batch_count() const { return batch[0] * batch[1]; }
  DType accumulator() const { return accumulator_dtype(a.dtype); }
  Dims result_shape() const { return {batch[0], batch[1], m, n}; }
  /// The epilogue's operands and scalars, over the result's shape.
  Accesses epilogue_inputs() const;
};

}  // namespace numweft
