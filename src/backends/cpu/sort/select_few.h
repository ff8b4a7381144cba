#pragma once

#include "backends/cpu/sort/sort_keys.h"

namespace numweft::cpu {

/// Writes, in rising order, the positions of the `count` elements of a row that would sort first.
/// It is fast if those are a small share of the row.
template <class Bits>
void select_few_indices(const Bits* from, int64_t length, int64_t* indices, int64_t count,
                        Keys<Bits> keys);

}  // namespace numweft::cpu
