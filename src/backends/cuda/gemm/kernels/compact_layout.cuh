#pragma once

// How the compact kernel lays out its shared memory. The host includes this file too.

namespace numweft::cuda {

/// A team is the warps that share a tile. A block has one team, or this many teams of one warp.
inline constexpr int kLoneWarpsOfABlock = 4;

/// How much of k one instruction takes.
constexpr int slice_of(int element_bytes) { return element_bytes == 2 ? 16 : 8; }

/// The bytes from one line of an operand to the next. A misaligned line needs one more chunk of 16,
/// and an odd number of the pieces that a warp reads from each line spreads those over the banks.
constexpr int line_pitch(int length, int element_bytes, bool is_k_major) {
  const int piece = element_bytes == 2 || (element_bytes == 4 && is_k_major) ? 16 : 32;
  return (length * element_bytes + piece) | piece;
}

/// The bytes of one step of an operand, for `outer` rows or columns.
constexpr int panel_bytes(int outer, int depth, int element_bytes, bool is_k_major) {
  return (is_k_major ? outer : depth) *
         line_pitch(is_k_major ? depth : outer, element_bytes, is_k_major);
}

/// The elements from one row of a finished tile to the next, which likewise avoid bank conflicts.
constexpr int result_pitch(int columns) { return columns | 8; }

/// How many blocks the registers of a multiprocessor must be enough for. Left to itself, the
/// compiler would take half as many again to hold addresses.
constexpr int blocks_by_registers(int sums_of_a_warp, int element_bytes, int threads) {
  const int registers = element_bytes == 2 ? sums_of_a_warp / 32 + 62 : sums_of_a_warp / 16 + 70;
  return 65536 / (registers * threads);
}

}  // namespace numweft::cuda
