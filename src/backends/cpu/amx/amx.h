#pragma once

// The microkernel for Intel's Advanced Matrix Extensions (AMX), and the packing of its operands.
//
// AMX has eight registers called tiles, each of 16 rows of 64 bytes. One instruction multiplies two
// of them over a *step* of the depth: 32 terms of bfloat16, or 64 of int8.
//
// A packed *panel* has 32 *lines*: rows of a, or columns of b. It lies in memory as
// [step][two tiles], so the microkernel reads it from start to end.

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/runtime/cache.h"
#include "core/dtypes.h"
#include "core/shapes.h"

namespace numweft::cpu::amx {

inline constexpr int64_t kTileLines = 16;
inline constexpr int64_t kPanelLines = 2 * kTileLines;
inline constexpr int64_t kRowBytes = 64;
inline constexpr int64_t kTileBytes = kTileLines * kRowBytes;

enum class Mode : uint8_t { kOff, kNative, kEmulated };
/// The first call asks Linux for the use of the tiles. Nothing else here may be called if it is
/// off.
Mode mode();

constexpr int64_t step_terms(DType dtype) { return dtype == int8 ? 64 : 32; }
inline constexpr int64_t kStepBytes = 2 * kTileBytes;
constexpr int64_t panel_bytes(DType dtype, int64_t depth) {
  return ceil_div(depth, step_terms(dtype)) * kStepBytes;
}

/// Lines of bfloat16 or int8. The strides count elements.
struct Lines {
  const std::byte* data;
  DType dtype;
  int64_t count;
  int64_t depth;
  int64_t line_stride;
  int64_t term_stride;
};

/// The instruction wants each line of a in a row of a tile, and each line of b in a column.
enum class Side : uint8_t { kLeft, kRight };

/// Writes consecutive panels, and fills up their last step with zeros. One of the strides must
/// be 1.
void pack(const Lines& lines, Side side, std::byte* panels);

/// Terms of a step that are neighbours in memory. Term `i` is at `offset + i`, if bit `i` is set.
struct Segment {
  int64_t offset;
  uint32_t terms;
  bool ends_step;
};

/// Packs a panel of a from bfloat16 elements that lie at `lines[row] + ` a term's offset.
void gather(const std::byte* data, std::span<const int64_t> lines,
            std::span<const Segment> segments, std::byte* panel);

inline constexpr int64_t kNoRow = INT64_MIN;

/// c = a @ b, or c = prior + a @ b, for one panel of a and many of b. Sums have 32 bits.
struct Strip {
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t steps;
  /// A packed panel, or rows in place. Whole tiles of them are read.
  const std::byte* a;
  int64_t a_row_bytes = kRowBytes;
  int64_t a_step_bytes = kStepBytes;
  /// If these are given, they say how many bytes from `a` each step starts.
  const int64_t* a_offsets = nullptr;
  const std::byte* b = nullptr;
  int64_t b_panel_bytes = steps * kStepBytes;
  /// It may be null, or the same as c.
  const std::byte* prior = nullptr;
  int64_t prior_row_bytes = 0;
  std::byte* c = nullptr;
  int64_t c_row_bytes = 0;
  /// If these are given, they say how many bytes from `c` each row starts, or are `kNoRow`.
  const int64_t* c_offsets = nullptr;
  bool rounds_to_bfloat16 = false;
  Upcoming upcoming{};
};

/// Configures this thread's tiles, and releases them at the end. Other libraries may use the tiles
/// too, so no code of a user's, such as a signal handler in Python, may run while this exists.
class Tiles {
 public:
  Tiles();
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
  ~Tiles();

  /// Subnormal factors, products and sums count as zero.
  void multiply(const Strip& strip) const;

 private:
  bool is_native_ = mode() == Mode::kNative;
};

}  // namespace numweft::cpu::amx
