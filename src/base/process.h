#pragma once

// What happens when this process forks or exits.

#include <cstdint>

namespace numweft {

int64_t process_id();

/// Any of them may be null.
struct ForkHandlers {
  void (*before)() = nullptr;
  void (*in_parent)() = nullptr;
  void (*in_child)() = nullptr;
};

/// They run at every later fork. False if there was no memory to register them.
bool call_at_fork(const ForkHandlers& handlers);

/// Like `std::atexit`, but the handler gets the exit status, and `argument`.
void call_at_exit(void (*handler)(int status, void* argument), void* argument);

/// From now on, a forked child that calls `exit` runs only the handlers that it registered itself.
/// It keeps its status, and its standard streams and C files are flushed.
void keep_exit_handlers_from_children();

}  // namespace numweft
