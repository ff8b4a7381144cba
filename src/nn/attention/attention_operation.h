#pragma once

#include "core/apply.h"
#include "primitives/attention/attention.h"

namespace numweft::nn {

/// Attention of arrays that have been checked. The task's statistics are not used.
Tensor apply_attention(const AttentionTask& task);

/// The same result from plain operations, which hold the scores in memory.
Tensor composed_attention(const AttentionTask& task);

}  // namespace numweft::nn
