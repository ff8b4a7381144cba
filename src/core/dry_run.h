#pragma once

#include <functional>
#include <vector>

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

/// A dry run that only finds out which kernels some work needs, so that they can be compiled side
/// by side. Every launch heeds it, but its arrays must have memory.
class KernelSurvey {
 public:
  KernelSurvey() { active_ = this; }
  KernelSurvey(const KernelSurvey&) = delete;
  KernelSurvey& operator=(const KernelSurvey&) = delete;
  ~KernelSurvey() { active_ = nullptr; }

  static KernelSurvey* active() { return active_; }

  /// What back ends have put off. Any thread may do it, and what none does is done at the launch.
  std::vector<std::function<void()>> compilations;

 private:
  static inline thread_local KernelSurvey* active_ = nullptr;
  DryRun dry_run_;
};

}  // namespace numweft
