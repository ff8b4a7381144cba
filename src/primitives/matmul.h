#pragma once

// The primitive behind matrix products and convolutions.

#include <array>
#include <string_view>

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

enum class Precision : uint8_t {
  kFull,
  kFma,
  /// Tensor cores may round float32 to 10 bits, and keep about 14 in short sums of 8-bit floats.
  kReduced,
};

/// Cuts the rows of a and c into runs, one for each item of the inner batch, which only b has. The
/// rows after the last run become zeros.
struct RowGroups {
  /// int32 or int64. They should rise from 0 to at most m, but no others may do harm.
  Tensor ends;
  /// Whether the element before them is a start, which should be 0.
  bool follows_zero;
  /// One int64. It gets the position of the first that is not as it should be, from 1, or else 0.
  Tensor bad_index;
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
