#include "base/interrupts.h"

#include <atomic>

#include "numweft/runtime.h"

namespace numweft {
namespace {

std::atomic<void (*)()> interruption_check = nullptr;

}  // namespace

void detail::set_interruption_check(void (*check)()) { interruption_check = check; }

void allow_interruption() {
  if (const auto check = interruption_check.load()) check();
}

}  // namespace numweft
