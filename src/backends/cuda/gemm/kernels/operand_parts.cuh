#pragma once

// The parts that a product's kernel finds in its operands' buffers. The generated source defines
// NUMWEFT_SPLIT.

#include "exponent_ranges.cuh"

constexpr Split kSplit = Split::NUMWEFT_SPLIT;
/// How many parts of each matrix the buffers have room for.
constexpr int kParts = numweft::cuda::stored_parts(kSplit);

/// The kernel for a scaled split has the main loop for exact parts too, and the verdict chooses. It
/// can be read once the earlier kernels have ended.
NUMWEFT_DEVICE bool has_scaled_parts(const ExponentRanges& ranges) {
  return kSplit == Split::kScaled && ranges.verdict->is_scaled != 0;
}

NUMWEFT_DEVICE int parts_in_use(bool is_scaled) {
  return is_scaled ? form_of(Split::kScaled).parts : kParts;
}
