#pragma once

#include <optional>

#include "primitives/sort.h"

namespace numweft::cpu {

/// The first step of a partition. It copies a row to the task's indices, or else to its values, in
/// three parts that each keep their order: a short one that holds the task's `places` once it is
/// sorted, what sorts before it, and what sorts after it. It returns where the short part lies.
/// If the row is short, or its sample misleads, it returns nothing and writes nothing.
std::optional<SortTask::Places> split_around_places(const SortTask& task, int64_t row);

}  // namespace numweft::cpu
