#pragma once

namespace numweft {

/// While a DryRun exists, the kernel-language kernels and convolutions that this thread would
/// launch on a GPU are only compiled, and do not run. Their arrays therefore need no memory.
class DryRun {
 public:
  DryRun() { is_active_ = true; }
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;
  ~DryRun() { is_active_ = false; }

  static bool is_active() { return is_active_; }

 private:
  static inline thread_local bool is_active_ = false;
};

}  // namespace numweft
