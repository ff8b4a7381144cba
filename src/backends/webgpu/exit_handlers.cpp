#include "backends/webgpu/exit_handlers.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

namespace numweft::webgpu {
namespace {

void flush_and_end(int status, void* /*unused*/) {
  std::cout.flush();
  std::clog.flush();
  std::fflush(nullptr);
  _exit(status);
}

}  // namespace

// No single handler can be taken off the list, but the newest runs first and can end the process.
void keep_exit_handlers_from_children() {
  [[maybe_unused]] static const int kForkHandler =
      pthread_atfork(nullptr, nullptr, [] { on_exit(flush_and_end, nullptr); });
}

}  // namespace numweft::webgpu
