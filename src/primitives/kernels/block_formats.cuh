#pragma once

// The formats of quantised weights. NVRTC compiles this file too, so it includes nothing.
//
// A row of weights is cut into blocks, each with the bits that GGUF gives it. A block is whole
// 32-bit words and a *tail* of up to two bytes, which holds a scale. In memory, 16 rows make a
// *tile*, whose blocks are interleaved: word 0 of all 16 rows, then word 1, and so on, and then the
// 16 tails. So one aligned load gives a CPU vector, or a warp, the same word of each row.
//
// Kernels take a block in *groups* of 32 weights. A group is two halves, and a half is four *quads*
// of four weights. A weight is `scale * (code - zero_point) + offset`, and block_decoding.cuh finds
// those parts.

namespace numweft {

enum class BlockFormat : unsigned char {
  kQ8_0,
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kMxfp4
};

inline constexpr int kBlockFormats = 9;
inline constexpr int kWeightTileRows = 16;
inline constexpr int kGroupWeights = 32;

struct BlockLayout {
  const char* name;
  int groups;
  int words;
  int tail_bytes;
  /// The words that hold a code's bits for each quad, in runs of four. The rest are the header.
  int first_code_word;
  int code_words;
  int code_bits;
  int zero_point;
  bool has_offset = false;
  /// Whether each half of a group has a scale of its own.
  bool scales_halves = false;
  /// Whether GGUF puts the tail after the words, and not before them.
  bool ends_with_tail = false;
  /// Whether a code is not an integer but an E2M1 float. It stands for twice that float's value.
  bool has_float_codes = false;

  constexpr int weights() const { return groups * kGroupWeights; }
  constexpr int bytes() const { return 4 * words + tail_bytes; }
  /// The size of one block of all the rows of a tile.
  constexpr int tile_words() const { return bytes() * kWeightTileRows / 4; }
};

constexpr BlockLayout layout_of(BlockFormat format) {
  switch (format) {
    case BlockFormat::kQ8_0: return {"q8_0", 1, 8, 2, 0, 8, 8, 128};
    case BlockFormat::kQ4_0: return {"q4_0", 1, 4, 2, 0, 4, 4, 8};
    case BlockFormat::kQ4_1: return {"q4_1", 1, 5, 0, 1, 4, 4, 0, true};
    case BlockFormat::kQ5_0: return {"q5_0", 1, 5, 2, 1, 4, 5, 16};
    case BlockFormat::kQ5_1: return {"q5_1", 1, 6, 0, 2, 4, 5, 0, true};
    case BlockFormat::kQ4_K: return {"q4_k", 8, 36, 0, 4, 32, 4, 0, true};
    case BlockFormat::kQ5_K: return {"q5_k", 8, 44, 0, 4, 40, 5, 0, true};
    case BlockFormat::kQ6_K: return {"q6_k", 8, 52, 2, 0, 48, 6, 32, false, true, true};
    default: return {"mxfp4", 1, 4, 1, 0, 4, 4, 0, false, false, false, true};
  }
}

/// Twice the magnitudes of the E2M1 floats 0 to 7, four bits for each. Bit 3 of a code is its sign.
inline constexpr unsigned kE2m1Magnitudes = 0xC8643210U;

}  // namespace numweft
