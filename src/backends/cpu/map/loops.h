#pragma once

// The precompiled loops that formulas run on. Each exists for every instruction set, and the best
// one that the processor has is chosen at run time.

#include <cstdint>

#include "ir/node.h"

namespace numweft::cpu {

/// `count` results from as many contiguous elements of up to three operands. The result may be
/// one of the operands, if their elements have one size.
using Loop = void (*)(void* result, const void* a, const void* b, const void* c, int64_t count);

/// For a pure node whose last argument has the type `operand`.
Loop find_loop(const ir::Node& node, DType operand);

/// The same for a second operand of which only the first element is read. Null if there is none.
Loop find_scalar_loop(ir::Op op, DType dtype);

/// The loop that copies elements of `dtype`.
Loop copy_loop(DType dtype);
/// The loop that repeats the first element of its operand.
Loop spread_loop(DType dtype);

/// The offsets of a rectangle's elements.
struct OffsetGrid {
  int64_t rows;
  int64_t columns;
  int64_t first;
  int64_t row_stride;
  int64_t column_stride;
};
/// As integers of 4 or 8 bytes, a row after another.
void write_offsets(void* result, int bytes, const OffsetGrid& grid);

/// These leave in the first element of the result the fold of one element or more, or the sum of
/// the squares of floats.
Loop find_fold_loop(ir::Fold fold, DType type);
Loop find_squares_loop(DType type);

Loop find_function_loop(ir::Function function, DType type);
Loop find_cast_loop(DType from, DType to);

}  // namespace numweft::cpu
