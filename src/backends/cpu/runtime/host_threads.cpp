#include "base/host_threads.h"

#include "backends/cpu/runtime/thread_pool.h"

namespace numweft {

void run_on_host_threads(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task) {
  cpu::parallel_ranges(count, grain, task);
}

}  // namespace numweft
