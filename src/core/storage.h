#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "core/shapes.h"
#include "numweft/tensor.h"

namespace numweft {

class Backend;
class IndexCheck;
using IndexChecks = std::vector<std::shared_ptr<IndexCheck>>;

/// Memory on one device. Each back end derives from it, and gives the memory back on destruction.
class Storage {
 public:
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  /// An address on the device.
  std::byte* data() const { return data_; }

  /// Counts the in-place writes, so that whoever saved a view can tell that it has changed.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void note_write() { version_.fetch_add(1, std::memory_order_relaxed); }

  /// The checks that must pass before the elements may be read. See index_check.h.
  bool has_checks() const { return has_checks_.load(std::memory_order_acquire); }
  std::shared_ptr<const IndexChecks> checks() const { return checks_.load(); }
  void set_checks(std::shared_ptr<const IndexChecks> checks) {
    const bool any = checks != nullptr;
    checks_ = std::move(checks);
    has_checks_ = any;
  }

 protected:
  explicit Storage(std::byte* data) : data_(data) {}

 private:
  std::byte* data_;
  std::atomic<uint64_t> version_ = 0;
  std::atomic<bool> has_checks_ = false;
  std::atomic<std::shared_ptr<const IndexChecks>> checks_;
};

/// Where an array's elements lie in its storage, counted in elements.
struct Layout {
  Dims shape;
  Dims strides;
  int64_t offset = 0;
};

/// What a Tensor handle points to.
struct TensorData {
  /// Null while the tensor is being traced.
  std::shared_ptr<Storage> storage;
  Backend* backend;
  DType dtype;
  bool writable;
  Layout layout;
};

/// A contiguous tensor whose elements are not set.
Tensor allocate_tensor(std::string_view operation, const Dims& shape, DType dtype,
                       Backend& backend);

/// Another view of the storage of `base`. Transforms do not see this: operations use `apply`.
Tensor raw_view(const Tensor& base, const Layout& layout, bool writable = true);

/// Whether the two may have an element in common.
bool may_overlap(const Tensor& a, const Tensor& b);

inline Backend& backend_of(const Tensor& x) { return *x.internal().backend; }

}  // namespace numweft
