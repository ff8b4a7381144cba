#pragma once

// The primitive behind matrix products.

#include <array>
#include <optional>
#include <string_view>
#include <variant>

#include "ir/formula.h"
#include "primitives/access.h"
#include "primitives/semiring.h"

namespace numweft {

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

/// The matrices from one element of one batch item on.
inline Matrices from_element(Matrices matrices, std::array<int64_t, 2> item, int64_t row,
                             int64_t column) {
  matrices.offset += item[0] * matrices.batch_strides[0] + item[1] * matrices.batch_strides[1] +
                     row * matrices.row_stride + column * matrices.column_stride;
  return matrices;
}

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

/// The least accuracy that a float32 product may have. From `kHigh` on, each allows more error.
enum class Precision : uint8_t {
  kFull,
  kFma,
  /// Tensor cores may round the factors to 23 bits, if the bound on a sum's error still holds.
  kHigh,
  /// Tensor cores may round float32 to 10 bits, and keep about 14 in short sums of 8-bit floats.
  kReduced,
};

// An operand of a product is stored elements and a format, which says how they make up the matrix.
// Like `Matrices`, a format owns no memory. A new format is a struct here, an alternative of
// `MatmulTask::a` or `b`, and a constructor of the task for each operand that it can meet.

/// The stored matrices are the operand.
struct Strided {};

/// The left operand of a grouped GEMM. Its rows, and those of c, are cut into consecutive groups,
/// and group g is multiplied by item g of b's inner batch. Rows after the last group give zeros.
struct RowGroups {
  /// The row at which each group ends, as int32 or int64. Kernels must stay inside the arrays even
  /// if these are wrong.
  const Tensor* ends;
  /// Whether the element before `ends` is the start of the first group, which should be 0.
  bool follows_zero;
  /// One int64, which receives the position, from 1, of the first bad offset, or 0 if none is bad.
  const Tensor* bad_offset;
};

/// The left operand of a grouped GEMM's weight gradient. Here the offsets cut k into groups, and
/// item g of c's inner batch is the sum over group g alone. Both operands are one matrix each.
struct DepthGroups : RowGroups {};

/// The rule for the offsets of groups, for numbers, arrays or values of the kernel language.
template <class Offset, class Previous, class Rows>
auto is_bad_offset(const Offset& offset, const Previous& previous, const Rows& rows) {
  return (offset < previous) | (offset > rows);
}

/// A left operand with 2:4 sparsity: one matrix of 16-bit floats, of which only two in every four
/// are stored, in k / 2 columns. `Backend::supports_two_of_four` says whether a back end takes it.
struct TwoOfFour {
  /// Which two were kept, packed as `sparse::Array24` packs them.
  const Tensor* metadata;
};

/// The left operand of one product of 8-bit floats, in which each `kSide` terms of a sum are scaled
/// before they join the rest. `Backend::supports_block_scales` says whether a back end takes it.
struct BlockScaled {
  static constexpr int64_t kSide = 128;
  /// float32, with an element for each row of a and each block along k.
  Matrices a_scales;
  /// float32, with an element for each square block of b.
  Matrices b_scales;
};

/// What a caller gives for an operand that is not strided.
template <class Format>
struct Formatted {
  Matrices stored;
  Format format;
};

/// An operand of a product, which is strided or has one of `Formats`.
template <class... Formats>
class MatmulOperand {
 public:
  explicit MatmulOperand(const Matrices& strided) : stored(strided) {}
  template <class Format>
  explicit MatmulOperand(const Formatted<Format>& given)
      : stored(given.stored), format_(given.format) {}

  /// The dtype of the elements that are multiplied.
  DType dtype() const { return stored.dtype; }
  template <class Format>
  bool is() const {
    return std::holds_alternative<Format>(format_);
  }
  template <class Format>
  const Format& as() const {
    return std::get<Format>(format_);
  }

  Matrices stored;

 private:
  std::variant<Strided, Formats...> format_;
};

/// Whether a product replaces c, is added to it, or is subtracted from it.
enum class Update : uint8_t { kSet, kAdd, kSubtract };

inline constexpr int kMostGroups = 1'000'000;
inline constexpr int kMaxEpilogueOperands = 8;
inline constexpr int kMaxEpilogueScalars = 12;
/// The CPU does a product of up to this many rows as dot products. It transposes a product of so
/// few columns, which takes a buffer.
inline constexpr int kMostDotRows = 4;

/// An elementwise formula that a product's kernel applies to its sums before it stores them.
struct MatmulEpilogue {
  /// Takes a sum, an element of each operand and then the scalars. It gives a value of the
  /// accumulator's dtype, which the kernel casts to that of c. Null leaves the sums as they are.
  const ir::Formula* formula = nullptr;
  InlineVector<Matrices, kMaxEpilogueOperands> operands{};
  /// Real numbers. They are kernel arguments, so new ones do not recompile.
  std::span<const ElementBits> scalars{};
};

/// What turns sums into the result when no product's kernel does: the epilogue with a cast on
/// either side, or just the cast if `epilogue` is null.
const ir::Formula& epilogue_or_cast(const ir::Formula* epilogue, DType sums, DType result);

/// In each item of the batch, a is m by k, b is k by n, and c is m by n. No size is 0.
struct MatmulSizes {
  std::array<int64_t, 2> batch;
  int64_t m;
  int64_t n;
  int64_t k;

  int64_t batch_count() const { return batch[0] * batch[1]; }
  Dims result_shape() const { return {batch[0], batch[1], m, n}; }
};

/// c = epilogue(a @ b). There is a constructor for each combination of formats and features that
/// kernels implement, so no other can be asked for.
struct MatmulTask : MatmulSizes {
  /// Any semiring but the first takes real dtypes of 32 and 64 bits.
  MatmulTask(const MatmulSizes& sizes, const Matrices& left, const Matrices& right,
             const Matrices& result, const MatmulEpilogue& epilogue = {},
             Semiring semiring = Semiring::kPlusTimes)
      : MatmulSizes(sizes),
        a(left),
        b(right),
        c(result),
        epilogue_(epilogue),
        semiring_(semiring) {}
  /// To be added to or subtracted from, `result` must have the accumulator's dtype.
  MatmulTask(const MatmulSizes& sizes, const Matrices& left, const Matrices& right,
             const Matrices& result, Update update)
      : MatmulSizes(sizes), a(left), b(right), c(result), update_(update) {}
  MatmulTask(const MatmulSizes& sizes, const Formatted<RowGroups>& left, const Matrices& right,
             const Matrices& result)
      : MatmulSizes(sizes), a(left), b(right), c(result) {}
  MatmulTask(const MatmulSizes& sizes, const Formatted<DepthGroups>& left, const Matrices& right,
             const Matrices& result)
      : MatmulSizes(sizes), a(left), b(right), c(result) {}
  MatmulTask(const MatmulSizes& sizes, const Formatted<BlockScaled>& left, const Matrices& right,
             const Matrices& result)
      : MatmulSizes(sizes), a(left), b(right), c(result), precision(Precision::kReduced) {}
  MatmulTask(const MatmulSizes& sizes, const Formatted<TwoOfFour>& left, const Matrices& right,
             const Matrices& result)
      : MatmulSizes(sizes), a(left), b(right), c(result) {}

  const MatmulEpilogue& epilogue() const { return epilogue_; }
  Semiring semiring() const { return semiring_; }
  Update update() const { return update_; }
  DType accumulator() const { return accumulator_dtype(a.dtype()); }
  /// The offsets of a product that is grouped either way, or null.
  const RowGroups* groups() const {
    if (a.is<DepthGroups>()) return &a.as<DepthGroups>();
    return a.is<RowGroups>() ? &a.as<RowGroups>() : nullptr;
  }
  /// The epilogue's operands and scalars, over the result's shape.
  Accesses epilogue_inputs() const;

  /// The same product, storing its bare sums in `sums`.
  MatmulTask without_epilogue(const Matrices& sums) const;
  /// The product of the transposes in the other order, if both operands are strided.
  std::optional<MatmulTask> transposed() const;

  /// The two have one dtype.
  MatmulOperand<RowGroups, DepthGroups, BlockScaled, TwoOfFour> a;
  MatmulOperand<> b;
  /// Its dtype is that of the operands or of the accumulator, or a 16-bit float for a float32 one.
  /// Its columns are adjacent, and its other strides are not negative.
  Matrices c;
  MatmulKernel kernel = MatmulKernel::kAutomatic;
  Precision precision = Precision::kFull;

 private:
  MatmulEpilogue epilogue_;
  Semiring semiring_ = Semiring::kPlusTimes;
  Update update_ = Update::kSet;
};

}  // namespace numweft
