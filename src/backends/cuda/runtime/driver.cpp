#include "backends/cuda/runtime/driver.h"

#include "base/process.h"
#include "base/shared_library.h"

namespace numweft::cuda {
namespace {

bool forked = false;

Driver open_driver() {
  const SharedLibrary library("libcuda.so.1");
  if (!library.is_open()) fail<DeviceError>("no NVIDIA driver was found ({})", library.failure());
  Driver functions{};
#define NUMWEFT_FIND(name, symbol, ...) library.find(#symbol, functions.name);
  NUMWEFT_DRIVER_FUNCTIONS(NUMWEFT_FIND)
#undef NUMWEFT_FIND
#define NUMWEFT_LOOK_FOR(name, symbol_name, ...) \
  functions.name = reinterpret_cast<decltype(Driver::name)>(library.symbol(#symbol_name));
  NUMWEFT_NEWER_DRIVER_FUNCTIONS(NUMWEFT_LOOK_FOR)
#undef NUMWEFT_LOOK_FOR
  call_at_fork({.in_child = [] { forked = true; }});
  return functions;
}

}  // namespace

const Driver& driver() {
  if (forked) {
    fail<DeviceError>(
        "cuda cannot be used in a process that was forked after its parent had opened it; start "
        "the "
        "process with \"spawn\", or fork first");
  }
  static const Driver kDriver = open_driver();
  return kDriver;
}

bool is_forked_child() { return forked; }

void throw_driver_error(Status status, const char* doing) {
  const char* name = nullptr;
  const char* text = nullptr;
  driver().error_name(status, &name);
  driver().error_text(status, &text);
  const std::string message = fmt::format("the CUDA driver failed while {}: {} ({})", doing,
                                          text != nullptr ? text : "unknown",
                                          name != nullptr ? name : std::to_string(status));
  if (status == kOutOfMemory) throw MemoryError(message);
  throw DeviceError(message);
}

}  // namespace numweft::cuda
