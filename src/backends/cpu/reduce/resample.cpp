#include "backends/cpu/kernels.h"
#include "base/errors.h"

namespace numweft::cpu {

void resample(const ResampleTask& /*task*/) { fail<ValueError>("resample: has no kernel"); }

}  // namespace numweft::cpu
