#pragma once

// A program of the scalar machine as x86-64 machine code. Exceptions cannot pass through that, so
// it leaves each instruction that may throw to the interpreter, and a jump too now and then.

#include <memory>

#include "control/scalar_machine.h"

namespace numweft::control {

class NativeLoop {
 public:
  /// Null on other processors, or if the system does not let this process run code that it has
  /// made.
  static std::unique_ptr<NativeLoop> of(const std::vector<ScalarInstruction>& instructions);

  /// Runs from that instruction on, and gives the first that the interpreter must run.
  int64_t run_from(int64_t position) const { return enter_(starts_[position]); }

 private:
  std::shared_ptr<const void> memory_;
  int64_t (*enter_)(const void* start) = nullptr;
  std::vector<const void*> starts_;
};

}  // namespace numweft::control
