#pragma once

// What the kernels that repack and split operands share.

#include "gemm_problem.cuh"
#include "prelude.cuh"

using numweft::cuda::Repacking;

/// Where a chunk of eight elements lies in its operand.
struct ChunkPlace {
  u32 along;
  u32 line;
  u32 matrix;

  NUMWEFT_DEVICE ChunkPlace(const Repacking& operand, u32 chunk) {
    along = 8 * take_digit(chunk, operand.chunks_of_line);
    line = take_digit(chunk, operand.lines);
    matrix = chunk;
  }

  template <class Element>
  NUMWEFT_DEVICE const Element* source(const Repacking& operand) const {
    u32 outer = matrix;
    const u32 inner = take_digit(outer, operand.inner_batch);
    return reinterpret_cast<const Element*>(operand.from.data) +
           (outer * operand.from.outer_batch + inner * operand.from.inner_batch +
            line * operand.from.row + along * operand.from.column);
  }

  /// The chunk's place in the first of its matrix's `parts`.
  NUMWEFT_DEVICE uint4* destination(const Repacking& operand, int parts) const {
    const i64 lines_before = i64{matrix} * parts * operand.lines.value + line;
    return reinterpret_cast<uint4*>(operand.buffer + 2 * (lines_before * operand.pitch + along));
  }
};

/// Loads 16 bytes that no kernel will soon read again. The caches give them up first, and so keep
/// the copy that the product is about to read.
NUMWEFT_DEVICE uint4 load_once(const void* from) {
  uint4 words;
  asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(from));
  return words;
}
