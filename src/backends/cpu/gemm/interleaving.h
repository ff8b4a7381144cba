#pragma once

// Packs b for the narrow microkernels, in which one instruction multiplies a group of consecutive
// terms: as many as fill 32 bits.

#include <cstddef>
#include <cstdint>

#include "primitives/matmul.h"

namespace numweft::cpu {

inline constexpr int kGroupBytes = 4;

/// Writes rows of `width` groups, each of which holds consecutive elements of one column of `b`.
/// Zeros fill up the last groups.
void interleave_groups(std::byte* panel, int64_t width, const Matrices& b, int64_t rows,
                       int64_t columns);

}  // namespace numweft::cpu
