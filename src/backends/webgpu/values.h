#pragma once

// How values are held in WGSL, which has no type of under 32 bits. A narrow integer is kept
// extended, a narrow float as its bits, and a complex number as a vector.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ir/node.h"

namespace numweft::webgpu {

std::string_view type_name(DType dtype);

/// An expression that decodes a value from its words, lowest first. Bits above the dtype's own are
/// ignored, and so are further words.
std::string from_words(DType dtype, std::span<const std::string> words);
/// One word of a value, with zeros above the dtype's own bits.
std::string to_word(DType dtype, const std::string& value, int word = 0);

/// Hides a float from the compiler, which then cannot rearrange the arithmetic on either side of
/// it.
std::string fixed(DType dtype, const std::string& value);

/// For a pure node of a formula, from the names of its arguments. `operand` is the last one's type.
std::string print_expression(const ir::Node& node, DType operand,
                             std::span<const std::string> args);

/// A float32 comparison, minimum or maximum in few instructions, if one of its operands is a
/// constant, which makes it a test of the other's bits. Otherwise it gives nothing.
std::optional<std::string> print_against_constant(const ir::Node& node, const ir::Nodes& nodes,
                                                  std::span<const std::string> args);

}  // namespace numweft::webgpu
