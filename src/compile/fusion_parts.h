#pragma once

// What fusing into a formula and fusing into an epilogue share.

#include "compile/program.h"
#include "ir/formula.h"

namespace numweft::tracing {

/// With every dimension of `shape`, and a stride of 0 wherever it does not move.
Layout broadcast_layout(const Layout& layout, const Dims& shape);
/// Whether it is all of a buffer of `count` elements, in order.
bool is_in_order(const Layout& layout, int64_t count);

/// Whether it is all of a local buffer, in order.
bool is_whole_local(const Program& program, const Place& place);

/// `operand` has an element for each one of a contiguous array of its shape. This gives those that
/// go with a `view` of that array, if strides can reach them.
std::optional<Layout> follow_view(const Layout& operand, const Layout& view);

/// Whether a step may write `result` while it reads `input`, element by element.
bool can_share(const Place& input, const Place& result);

/// About how long the formula takes for each element, in simple operations on float32.
double arithmetic_of(const ir::Formula& formula);

/// The names of a kernel's parts, as one identifier of bounded length.
std::string fused_name(const std::vector<std::string_view>& names);

}  // namespace numweft::tracing
