#pragma once

#include "core/recording.h"
#include "core/transform.h"

namespace numweft {

/// Whether a transform or a trace follows what is done with `x`.
inline bool is_followed(const Tensor& x) { return root_of(x).tag || Tracer::active() != nullptr; }

}  // namespace numweft
