#pragma once

// The ways to cut float32 into 16-bit parts that tensor cores multiply. The host includes this file
// too.

namespace numweft::cuda {

enum class Split {
  /// The operands are multiplied as they are.
  kNone,
  /// Three bfloat16 parts, which add up to the number.
  kExact,
  /// Two float16 parts, which hold 23 bits of the number times a power of two. All elements of an
  /// operand share that power, so their range must be narrow.
  kScaled,
};

/// Parts are numbered from the lowest, and lie in that order in their buffer.
struct PartProduct {
  int of_a;
  int of_b;
};

struct SplitForm {
  int parts;
  /// The lowest part is stored times 2 to this power, which keeps it clear of subnormal numbers.
  /// Products that take it must then be summed apart from the last one.
  int low_shift;
  /// The products of parts that reach the last bit of the sum. The small ones come first, as tensor
  /// cores would truncate them if they were added to a large sum.
  int product_count;
  PartProduct products[6];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
};

constexpr SplitForm form_of(Split split) {
  switch (split) {
    case Split::kExact: return {3, 0, 6, {{0, 2}, {2, 0}, {1, 1}, {1, 2}, {2, 1}, {2, 2}}};
    case Split::kScaled: return {2, 11, 3, {{0, 1}, {1, 0}, {1, 1}}};
    default: return {1, 0, 1, {{0, 0}}};
  }
}

/// The parts that a buffer has room for. A scaled split may fall back to an exact one, so it needs
/// as many.
constexpr int stored_parts(Split split) {
  return form_of(split == Split::kScaled ? Split::kExact : split).parts;
}

}  // namespace numweft::cuda
