#pragma once

// The gradient of a head of keys is a sum over the query heads of its GQA group. Where the groups
// are too few to occupy a device, each is cut into parts, whose sums are added afterwards.

#include "numweft/tensor.h"

namespace numweft::attention {

inline constexpr int64_t kMostGroupParts = 8;

/// The fewest equal parts of a group that are at least `wanted`, or else the most that there can
/// be.
int64_t group_parts(int64_t group_size, int64_t wanted);

/// Sets each head of `total` to the sum of its neighbouring heads of `parts`, in order.
void sum_group_parts(const Tensor& parts, const Tensor& total);

}  // namespace numweft::attention
