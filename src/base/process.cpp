#include "base/process.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

namespace numweft {
namespace {

void flush_and_end(int status, void* /*unused*/) {
  std::cout.flush();
  std::clog.flush();
  std::fflush(nullptr);
  _exit(status);
}

}  // namespace

int64_t process_id() { return getpid(); }

bool call_at_fork(const ForkHandlers& handlers) {
  return pthread_atfork(handlers.before, handlers.in_parent, handlers.in_child) == 0;
}

void call_at_exit(void (*handler)(int status, void* argument), void* argument) {
  on_exit(handler, argument);
}

// No single handler can be taken off the list, but the newest runs first and can end the process.
void keep_exit_handlers_from_children() {
  [[maybe_unused]] static const bool kForkHandler =
      call_at_fork({.in_child = [] { call_at_exit(flush_and_end, nullptr); }});
}

}  // namespace numweft
