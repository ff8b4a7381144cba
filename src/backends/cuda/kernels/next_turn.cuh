#pragma once

// The last kernel of a loop's body, which tells the graph's conditional node whether to go on.

#include "prelude.cuh"

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64 condition, u32 value);

/// The host takes over after so many turns, so that an endless loop can be interrupted.
constexpr u32 kMostTurns = 1024;

extern "C" __global__ void numweft_next_turn(u64 condition, const u8* flag, const i64* bad_indices,
                                             i64 bad_index_count, u32* turns) {
  bool goes_on = *flag != 0 && ++*turns % kMostTurns != 0;
  for (i64 i = 0; i < bad_index_count; ++i) goes_on &= bad_indices[i] == 0;
  cudaGraphSetConditional(condition, goes_on);
}
