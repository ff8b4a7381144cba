#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace numweft {

/// For work on the host that is not a primitive, such as reading a file. Cuts [0, count) into
/// ranges of at least `grain`, runs them on the CPU's threads, and rethrows the first exception.
/// The CPU's back end defines it.
void run_on_host_threads(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task);

}  // namespace numweft
