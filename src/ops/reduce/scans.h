#pragma once

#include "core/apply.h"
#include "primitives/access.h"

namespace numweft {

using ir::Fold;

struct ScanAttributes {
  Fold fold;
  int axis;
  DType dtype;

  friend bool operator==(const ScanAttributes&, const ScanAttributes&) = default;
};

/// The inputs are the values and, for a segmented scan, bool head flags that broadcast to them.
Tensor apply_scan(std::span<const Tensor> inputs, const ScanAttributes& attributes,
                  std::string_view name = {});
extern const Derivatives kScanDerivatives;

/// Running totals along the first axis, which start afresh wherever `heads` is true.
Tensor segmented_scan(Fold fold, const Tensor& values, const Tensor& heads);

/// For a vector that is not empty, whether each element differs from the one before.
Tensor starts_of_runs(const Tensor& sorted);

}  // namespace numweft
