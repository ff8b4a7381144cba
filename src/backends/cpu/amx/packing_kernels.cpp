// Packs lines into tiles. A tile is 16 by 16 words, and a word holds the terms of one line that the
// instruction multiplies together. The tiles of a and of b are each other's transposes.

#include "backends/cpu/amx/amx.h"

#if defined(__x86_64__)

#include "backends/cpu/amx/instructions.h"

namespace numweft::cpu::amx {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): a template would drop the attributes of a vector
using Square = Words[kTileLines];

/// Each round interleaves the first half of the rows with the second half.
[[NUMWEFT_AVX512, gnu::always_inline]] inline void transpose(Square& square) {
  constexpr Words kLower{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Square old;
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) old[i] = square[i];
#pragma GCC unroll 8
    for (int64_t i = 0; i < 8; ++i) {
      const auto x = (__m512i)old[i];
      const auto y = (__m512i)old[i + 8];
      square[2 * i] = (Words)_mm512_permutex2var_epi32(x, (__m512i)kLower, y);
      square[2 * i + 1] = (Words)_mm512_permutex2var_epi32(x, (__m512i)(kLower + 8), y);
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

/// The part of a matrix that one tile holds: `runs` runs of `length` adjacent elements.
struct Patch {
  const std::byte* data;
  int64_t stride_bytes;
  int64_t runs;
  int64_t length;
};

/// Reads the elements of a run, each into a word. What is not there is zero.
template <int kSize>
[[NUMWEFT_AVX512, gnu::always_inline]] inline Words widen(const Patch& patch, int64_t run) {
  const std::byte* const from = patch.data + run * patch.stride_bytes;
  const __mmask16 mask = run < patch.runs ? first_lanes(patch.length) : 0;
  return (Words)(kSize == 2 ? _mm512_maskz_cvtepu16_epi32(-1, _mm256_maskz_loadu_epi16(mask, from))
                            : _mm512_maskz_cvtepu8_epi32(-1, _mm_maskz_loadu_epi8(mask, from)));
}

/// With `kAlongDepth`, a run is a line. Otherwise it has one term of each line.
template <int kSize, bool kAlongDepth, bool kTransposes>
[[NUMWEFT_AVX512, gnu::always_inline]] inline void pack_tile(const Patch& patch, Words* tile) {
  Square square;
#pragma GCC unroll 16
  for (int64_t i = 0; i < kTileLines; ++i) {
    if constexpr (kAlongDepth) {
      square[i] =
          (Words)_mm512_maskz_loadu_epi8(i < patch.runs ? first_lanes(patch.length * kSize) : 0,
                                         patch.data + i * patch.stride_bytes);
    } else {
      square[i] = Words{};
#pragma GCC unroll 4
      for (int term = 0; term < 4 / kSize; ++term)
        square[i] |= widen<kSize>(patch, i * (4 / kSize) + term) << 8 * kSize * term;
    }
  }
  if (kTransposes) transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kTileLines; ++i) tile[i] = square[i];
}

template <int kSize, bool kAlongDepth, bool kTransposes>
[[NUMWEFT_AVX512]] void pack_lines(const Lines lines, std::byte* panels) {
  constexpr int64_t kTerms = kRowBytes / kSize;
  const int64_t steps = ceil_div(lines.depth, kTerms);
  const int64_t tiles = ceil_div(lines.count, kTileLines);
  const int64_t stride_bytes = (kAlongDepth ? lines.line_stride : lines.term_stride) * kSize;
  // The inner loop follows the runs.
  for (int64_t outer = 0; outer < (kAlongDepth ? tiles : steps); ++outer) {
    for (int64_t inner = 0; inner < (kAlongDepth ? steps : tiles); ++inner) {
      const int64_t tile = kAlongDepth ? outer : inner;
      const int64_t step = kAlongDepth ? inner : outer;
      const int64_t count = lines.count - tile * kTileLines;
      const int64_t depth = lines.depth - step * kTerms;
      constexpr int64_t kRuns = kAlongDepth ? kTileLines : kTerms;
      constexpr int64_t kLength = kAlongDepth ? kTerms : kTileLines;
      const std::byte* const from =
          lines.data + outer * kRuns * stride_bytes + inner * kLength * kSize;
      auto* const to = reinterpret_cast<Words*>(panels + (tile / 2 * steps + step) * kStepBytes +
                                                tile % 2 * kTileBytes);
      // Whole tiles get code of their own, which has no masks.
      const Patch whole{from, stride_bytes, kRuns, kLength};
      const Patch edge{from, stride_bytes, kAlongDepth ? count : depth,
                       kAlongDepth ? depth : count};
      count >= kTileLines&& depth >= kTerms ? pack_tile<kSize, kAlongDepth, kTransposes>(whole, to)
                                            : pack_tile<kSize, kAlongDepth, kTransposes>(edge, to);
    }
  }
}

template <int kSize>
void pack_as(const Lines& lines, Side side, std::byte* panels) {
  if (lines.term_stride == 1) {
    side == Side::kLeft ? pack_lines<kSize, true, false>(lines, panels)
                        : pack_lines<kSize, true, true>(lines, panels);
  } else {
    side == Side::kLeft ? pack_lines<kSize, false, true>(lines, panels)
                        : pack_lines<kSize, false, false>(lines, panels);
  }
}

[[NUMWEFT_AVX512]] void gather_lines(const uint16_t* data, std::span<const int64_t> lines,
                                     std::span<const Segment> segments, Words* panel) {
  constexpr int64_t kLines = 8;
  const int64_t count = std::ssize(lines);
  for (int64_t first = 0; first < count; first += kLines) {
    std::array<const uint16_t*, kLines> from;
    __m512i rows[kLines];  // NOLINT(modernize-avoid-c-arrays): a template would drop attributes
#pragma GCC unroll 8
    for (int i = 0; i < kLines; ++i) {
      from[i] = data + lines[std::min(first + i, count - 1)];
      rows[i] = _mm512_setzero_si512();
    }
    Words* to = panel + first;
    for (const Segment segment : segments) {
#pragma GCC unroll 8
      for (int i = 0; i < kLines; ++i)
        rows[i] = _mm512_mask_loadu_epi16(rows[i], segment.terms, from[i] + segment.offset);
      if (!segment.ends_step) continue;
#pragma GCC unroll 8
      for (int i = 0; i < kLines; ++i) {
        to[i] = (Words)rows[i];
        rows[i] = _mm512_setzero_si512();
      }
      to += kPanelLines;
    }
  }
}

}  // namespace

void pack(const Lines& lines, Side side, std::byte* panels) {
  lines.dtype == int8 ? pack_as<1>(lines, side, panels) : pack_as<2>(lines, side, panels);
}

void gather(const std::byte* data, std::span<const int64_t> lines,
            std::span<const Segment> segments, std::byte* panel) {
  gather_lines(reinterpret_cast<const uint16_t*>(data), lines, segments,
               reinterpret_cast<Words*>(panel));
}

}  // namespace numweft::cpu::amx

#endif
