#include "core/strided_copy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/strided_copy.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Transposes a square in registers. Each round interleaves the first half of the rows with the
/// second half, and log2(kSide) rounds swap the bits of the row index with those of the column
/// index.
template <int kSide, class T>
HWY_INLINE void transpose_square(T* to, int64_t to_stride, const T* from, int64_t from_stride) {
  const hn::FixedTag<T, kSide> tag;
  using Rows = std::array<hn::Vec<decltype(tag)>, kSide>;
  Rows rows;
  for (int i = 0; i < kSide; ++i) rows[i] = hn::LoadU(tag, from + i * from_stride);
  for (int bit = 1; bit < kSide; bit *= 2) {
    const Rows old = rows;
    for (int i = 0; i < kSide / 2; ++i) {
      rows[2 * i] = hn::InterleaveWholeLower(tag, old[i], old[i + kSide / 2]);
      rows[2 * i + 1] = hn::InterleaveWholeUpper(tag, old[i], old[i + kSide / 2]);
    }
  }
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[i], tag, to + i * to_stride);
}

template <class T>
void copy_one_by_one(T* HWY_RESTRICT out, const Grid& to, const T* HWY_RESTRICT in,
                     const Grid& from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, out += to.row_stride, in += from.row_stride) {
    for (int64_t i = 0; i < columns; ++i) out[i * to.column_stride] = in[i * from.column_stride];
  }
}

/// Copies every `kStep`th element of each row. With a constant step, the compiler uses whole vector
/// loads and shuffles.
template <int64_t kStep, class T>
HWY_NOINLINE void gather_every(T* HWY_RESTRICT out, const Grid& to, const T* HWY_RESTRICT in,
                               const Grid& from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, out += to.row_stride, in += from.row_stride) {
    for (int64_t i = 0; i < columns; ++i) out[i] = in[i * kStep];
  }
}

/// The same for a step of two, as between the parts of complex numbers or the windows of a pool.
/// Those rows are often too short for the compiler's loop.
template <class T>
HWY_NOINLINE void gather_even(T* out, Grid to, const T* in, Grid from, int64_t rows,
                              size_t columns) {
  const hn::ScalableTag<T> tag;
  const size_t lanes = hn::Lanes(tag);
  const size_t whole = (columns - 1) / lanes * lanes;
  // Nothing after the last element that is wanted may be read.
  const size_t left = 2 * (columns - whole) - 1;
  for (int64_t row = 0; row < rows; ++row, out += to.row_stride, in += from.row_stride) {
    for (size_t i = 0; i < whole; i += lanes) {
      const T* const pairs = in + 2 * i;
      hn::StoreU(hn::ConcatEven(tag, hn::LoadU(tag, pairs + lanes), hn::LoadU(tag, pairs)), tag,
                 out + i);
    }
    const T* const pairs = in + 2 * whole;
    const auto upper = left > lanes ? hn::LoadN(tag, pairs + lanes, left - lanes) : hn::Zero(tag);
    hn::StoreN(hn::ConcatEven(tag, upper, hn::LoadN(tag, pairs, left)), tag, out + whole,
               columns - whole);
  }
}

/// Interleaves `kCount` contiguous runs, `stride` apart, into rows of `kCount` elements.
template <int64_t kCount, class T>
HWY_NOINLINE void interleave(T* HWY_RESTRICT out, const T* HWY_RESTRICT in, int64_t stride,
                             int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < kCount; ++i) out[row * kCount + i] = in[i * stride + row];
  }
}

/// Transposes in square tiles whose rows are `kBytes` long. The edges use smaller tiles, and then
/// single elements.
template <int kBytes, class T>
void transpose(T* out, const Grid& to, const T* in, const Grid& from, int64_t rows,
               int64_t columns) {
  constexpr int64_t kSide = kBytes / sizeof(T);
  // A band is a cache line wide, so the lines of both grids are used up while they are in L1.
  constexpr int64_t kBand = 64 / sizeof(T);
  const int64_t to_stride = to.row_stride;
  const int64_t from_stride = from.column_stride;
  const int64_t whole_rows = rows / kSide * kSide;
  const int64_t whole_columns = columns / kSide * kSide;
  for (int64_t band = 0; band < whole_columns; band += kBand) {
    for (int64_t row = 0; row < whole_rows; row += kSide) {
      for (int64_t i = band; i < std::min(band + kBand, whole_columns); i += kSide) {
        transpose_square<kSide>(out + row * to_stride + i, to_stride, in + i * from_stride + row,
                                from_stride);
      }
    }
  }
  constexpr auto kEdge = kBytes > 16 ? transpose<16, T> : copy_one_by_one<T>;
  kEdge(out + whole_columns, to, in + whole_columns * from_stride, from, whole_rows,
        columns - whole_columns);
  kEdge(out + whole_rows * to_stride, to, in + whole_rows, from, rows - whole_rows, columns);
}

/// Copies rows of `kPiece` to 2 `kPiece` bytes as two pieces, which may overlap.
template <int64_t kPiece>
void copy_short_rows(const Grid to, const Grid from, int64_t rows, int64_t bytes, int itemsize) {
  for (int64_t row = 0; row < rows; ++row) {
    std::byte* const out = to.data + row * to.row_stride * itemsize;
    const std::byte* const in = from.data + row * from.row_stride * itemsize;
    std::memcpy(out, in, kPiece);
    std::memcpy(out + bytes - kPiece, in + bytes - kPiece, kPiece);
  }
}

void copy_rows(const Grid& to, const Grid& from, int64_t rows, int64_t bytes, int itemsize) {
  if (bytes < 64) {
    constexpr std::array kCopies{copy_short_rows<1>, copy_short_rows<2>,  copy_short_rows<4>,
                                 copy_short_rows<8>, copy_short_rows<16>, copy_short_rows<32>};
    return kCopies[std::bit_width(static_cast<uint64_t>(bytes)) - 1](to, from, rows, bytes,
                                                                     itemsize);
  }
  const hn::ScalableTag<uint8_t> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  for (int64_t row = 0; row < rows; ++row) {
    auto* out = reinterpret_cast<uint8_t*>(to.data + row * to.row_stride * itemsize);
    const auto* in = reinterpret_cast<const uint8_t*>(from.data + row * from.row_stride * itemsize);
    if (bytes > 1024) {
      std::memcpy(out, in, bytes);
      continue;
    }
    for (int64_t i = 0; i + lanes < bytes; i += lanes) {
      hn::StoreU(hn::LoadU(tag, in + i), tag, out + i);
    }
    hn::StoreU(hn::LoadU(tag, in + bytes - lanes), tag, out + bytes - lanes);
  }
}

template <class T>
void copy_as(const Grid& to, const Grid& from, int64_t rows, int64_t columns) {
  auto* out = reinterpret_cast<T*>(to.data);
  const auto* in = reinterpret_cast<const T*>(from.data);
  if (to.column_stride == 1 && from.column_stride == 1 && columns > 1) {
    return copy_rows(to, from, rows, columns * sizeof(T), sizeof(T));
  }
  if (to.column_stride == 1 && from.column_stride == 0) {
    for (int64_t row = 0; row < rows; ++row, out += to.row_stride) {
      const T value = in[row * from.row_stride];
      for (int64_t i = 0; i < columns; ++i) out[i] = value;
    }
    return;
  }
  if constexpr (std::is_integral_v<T>) {
    const bool has_squares = from.row_stride == 1 && rows * sizeof(T) >= 16;
    if (to.column_stride == 1 && from.column_stride == 2 && columns >= 4 && !has_squares)
      return gather_even(out, to, in, from, rows, columns);
    // These steps are common: reversed arrays, and the channels of pixels.
    if (to.column_stride == 1 && columns >= 32 && !has_squares) {
      switch (from.column_stride) {
        case -1: return gather_every<-1>(out, to, in, from, rows, columns);
        case 3: return gather_every<3>(out, to, in, from, rows, columns);
        case 4: return gather_every<4>(out, to, in, from, rows, columns);
        default: break;
      }
    }
    if (to.column_stride == 1 && from.row_stride == 1) {
      switch (to.row_stride == columns ? columns : 0) {
        case 2: return interleave<2>(out, in, from.column_stride, rows);
        case 3: return interleave<3>(out, in, from.column_stride, rows);
        case 4: return interleave<4>(out, in, from.column_stride, rows);
        default: break;
      }
      // Rows that are a power of two apart evict one another from the cache. Where a vector is as
      // wide as a cache line, use tiles that read each line in one load.
      constexpr bool kHoldsLines = sizeof(T) >= 4 && hn::MaxLanes(hn::ScalableTag<uint8_t>()) == 64;
      return transpose<kHoldsLines ? 64 : 16>(out, to, in, from, rows, columns);
    }
  }
  copy_one_by_one(out, to, in, from, rows, columns);
}

}  // namespace

void copy_grid(const Grid& to, const Grid& from, int64_t rows, int64_t columns, int itemsize) {
  switch (itemsize) {
    case 1: return copy_as<uint8_t>(to, from, rows, columns);
    case 2: return copy_as<uint16_t>(to, from, rows, columns);
    case 4: return copy_as<uint32_t>(to, from, rows, columns);
    case 8: return copy_as<uint64_t>(to, from, rows, columns);
    default: return copy_as<std::array<uint64_t, 2>>(to, from, rows, columns);
  }
}

}  // namespace numweft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft {

HWY_EXPORT(copy_grid);

void strided_copy(const Grid& to, const Grid& from, int64_t rows, int64_t columns, int itemsize) {
  if (to.row_stride == 1 && to.column_stride != 1) {
    return strided_copy({to.data, to.column_stride, 1},
                        {from.data, from.column_stride, from.row_stride}, columns, rows, itemsize);
  }
  HWY_DYNAMIC_DISPATCH(copy_grid)(to, from, rows, columns, itemsize);
}

void fill_elements(void* to, const void* value, int64_t count, int itemsize) {
  strided_copy({static_cast<std::byte*>(to), 0, 1},
               {static_cast<std::byte*>(const_cast<void*>(value)), 0, 0}, 1, count, itemsize);
}

}  // namespace numweft
#endif
