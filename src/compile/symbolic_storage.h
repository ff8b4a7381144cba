#pragma once

#include <bit>

#include "core/storage.h"

namespace numweft::tracing {

/// Stands for memory while a function is traced. Its address serves only the checks of overlap.
class SymbolicStorage final : public Storage {
 public:
  SymbolicStorage(uintptr_t address, uint64_t level, int buffer)
      : Storage(std::bit_cast<std::byte*>(address), true), level(level), buffer(buffer) {}

  /// The level of its tracer.
  const uint64_t level;
  /// The tracer's buffer that has its values now.
  int buffer;
};

/// Hands out addresses that are above all real ones, and apart from each other.
class SymbolicAddresses {
 public:
  /// Traces that are open at the same time have different depths.
  explicit SymbolicAddresses(int depth = 0)
      : next_((uintptr_t{1} << 60) + (static_cast<uintptr_t>(depth) << 54)) {}

  /// The address of the first element of a new array.
  uintptr_t take(const Layout& layout, DType dtype) {
    const Extent extent = extent_of(layout.shape, layout.strides);
    const uintptr_t address = next_ - extent.lowest * itemsize(dtype);
    next_ = address + (extent.highest + 1) * itemsize(dtype);
    return address;
  }

 private:
  uintptr_t next_;
};

}  // namespace numweft::tracing
