#pragma once

// Within `Backend::side_by_side`, launches are held back, and those of one kernel are merged.

#include <cstdint>
#include <span>
#include <vector>

namespace numweft::cuda {

class BatchableKernel;
class CudaBackend;

struct HeldLaunch {
  const BatchableKernel* kernel;
  int64_t groups;
  /// The launch's arguments, in whatever form its kernel likes.
  std::vector<uint64_t> words;
};

class BatchableKernel {
 public:
  BatchableKernel() = default;
  BatchableKernel(const BatchableKernel&) = delete;
  BatchableKernel& operator=(const BatchableKernel&) = delete;
  virtual ~BatchableKernel() = default;

  /// The launches are all of this kernel, and do not depend on each other.
  virtual void launch_together(std::span<HeldLaunch> launches) const = 0;

 protected:
  /// Holds a launch back if a batch of this back end is open, and says whether it did.
  bool hold(const CudaBackend& backend, int64_t groups, std::span<const uint64_t> words) const;
};

}  // namespace numweft::cuda
