#pragma once

// Cuts a trace of a function and its backward pass into a program for each.

#include "compile/program.h"

namespace numweft::tracing {

struct Partition {
  /// After the function's own outputs come the *saved* buffers, which the backward pass reads.
  Program forward;
  /// Its arguments are the saved buffers, and then the cotangents.
  Program backward;
};

/// `cotangents` are the buffers from which the backward pass starts. It gives nothing if that pass
/// changes what the function has made or used.
std::optional<Partition> partition(Program joint, const std::vector<int>& cotangents);

/// Specialises a backward pass for when only the `present` cotangents arrive. All that follows from
/// the others alone is then zero, even where a slope is infinite. It flags the gradients that are
/// left.
Flags drop_absent_cotangents(Program& backward, size_t saved, const Flags& present);

}  // namespace numweft::tracing
