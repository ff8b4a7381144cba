#pragma once

#include "backends/gpu/addressing.h"

namespace numweft::gpu {

/// Sorts the unsigned keys that a team of consecutive threads holds in registers, so that each
/// thread ends with a run of the sorted list. Both counts are powers of two. Keys move by shuffles
/// within a subgroup, and beyond it through `scratch`, which is shared memory with room for all the
/// workgroup's keys. The whole workgroup must make the call, and a barrier must come before
/// `scratch` is written again.
Values sorted_in_team(KernelBuilder& builder, const Values& keys, int team, int subgroup,
                      const ir::Memory& scratch);

/// The same for keys of several words, of which the first is the most significant. There is a
/// scratch array for each word.
std::vector<Values> sorted_in_team(KernelBuilder& builder, std::vector<Values> keys, int team,
                                   int subgroup, const std::vector<ir::Memory>& scratch);

}  // namespace numweft::gpu
