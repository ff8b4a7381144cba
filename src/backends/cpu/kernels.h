#pragma once

#include "core/backend.h"

namespace numweft::cpu {

void map(const MapTask& task);
void reduce(const ReduceTask& task);
void matmul(const MatmulTask& task);
MatmulPlan explain(const MatmulTask& task);

/// The elements that an evaluator takes at a time: a few blocks of them fit in L1.
inline constexpr int64_t kBlockSize = 1024;

/// Fewer elements than this are not worth another thread.
inline constexpr int64_t kGrainSize = 32768;

Backend& backend();

}  // namespace numweft::cpu
