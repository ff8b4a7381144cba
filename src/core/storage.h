// What a Tensor is made of: storage on a device, and a layout over it. A tensor that is not a view
// is called a root.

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
struct TransformTag;

using IndexChecks = std::vector<std::shared_ptr<IndexCheck>>;

/// Counts the transforms that have been opened, on any thread. Each takes the next number as its
/// level, so one that is opened inside another has the higher one.
inline std::atomic<uint64_t> latest_level = 0;

/// Memory on one device. Each back end derives from it, and gives the memory back on destruction.
class Storage {
 public:
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  /// An address on the device.
  std::byte* data() const { return data_; }

  /// Whether this storage was allocated after the transform of this level was opened.
  bool is_newer_than(uint64_t level) const { return birth_ >= level; }
  /// Whether this is a placeholder with no memory, made while a function is traced.
  bool is_symbolic() const { return is_symbolic_; }

  /// Counts the in-place writes, so that whoever saved a view can tell that it has changed.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void note_write() { version_.fetch_add(1, std::memory_order_relaxed); }

  /// Counts the times that a transform's tag has been put on, or taken off, an existing tensor in
  /// this storage.
  uint64_t adoptions() const { return adoptions_.load(std::memory_order_relaxed); }
  void note_adoption() { adoptions_.fetch_add(1, std::memory_order_relaxed); }

  /// The checks that must pass before the elements may be read. See index_check.h.
  bool has_checks() const { return has_checks_.load(std::memory_order_acquire); }
  std::shared_ptr<const IndexChecks> checks() const { return checks_.load(); }
  void set_checks(std::shared_ptr<const IndexChecks> checks) {
    const bool any = checks != nullptr;
    checks_ = std::move(checks);
    has_checks_ = any;
  }

 protected:
  explicit Storage(std::byte* data, bool is_symbolic = false)
      : data_(data), is_symbolic_(is_symbolic) {}

 private:
  std::byte* data_;
  bool is_symbolic_;
  uint64_t birth_ = latest_level.load(std::memory_order_relaxed);
  std::atomic<uint64_t> version_ = 0;
  std::atomic<uint64_t> adoptions_ = 0;
  std::atomic<bool> has_checks_ = false;
  std::atomic<std::shared_ptr<const IndexChecks>> checks_;
};

/// Where an array's elements lie in its storage, counted in elements.
struct Layout {
  Dims shape;
  Dims strides;
  int64_t offset = 0;

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// What a Tensor handle points to.
struct TensorData {
  /// Null in a stand-in, which is a tensor that only records a layout, a dtype and a device.
  std::shared_ptr<Storage> storage;
  Backend* backend;
  DType dtype;
  bool writable;
  Layout layout;
  /// In a view, the tensor that it was first taken from.
  std::shared_ptr<TensorData> root{};
  /// In a root, the tag of the innermost transform that follows it and its views. See transform.h.
  std::shared_ptr<TransformTag> tag{};
};

inline TensorData& root_of(const Tensor& x) {
  const std::shared_ptr<TensorData>& data = x.shared_internal();
  return data->root ? *data->root : *data;
}

/// Like `Tensor::data`, but without checking that transforms allow the elements to be read.
inline std::byte* address_of(const Tensor& x) {
  const TensorData& data = x.internal();
  return data.storage->data() + data.layout.offset * itemsize(data.dtype);
}

/// Makes a root tensor (one that is not a view) over `storage`.
Tensor make_tensor(std::shared_ptr<Storage> storage, Backend& backend, DType dtype,
                   const Layout& layout, bool writable = true);
/// A tensor like `x` that has no elements, and so keeps no memory.
Tensor stand_in_for(const Tensor& x);
/// Refuses a shape that is too large, or a dtype that the device lacks.
void check_allocation(std::string_view operation, const Dims& shape, DType dtype,
                      const Backend& backend);

/// A contiguous tensor whose elements are not set.
Tensor allocate_tensor(std::string_view operation, const Dims& shape, DType dtype,
                       Backend& backend);

/// Another view of the elements of `base`. Transforms follow it by its layout.
Tensor raw_view(const Tensor& base, const Layout& layout, bool writable = true);

/// Whether the two are the same elements in the same places.
bool same_elements(const Tensor& a, const Tensor& b);
/// The addresses of the first byte and the last, of a tensor that is not empty.
Extent bytes_of(const Tensor& x);
/// Whether the two may have an element in common.
bool may_overlap(const Tensor& a, const Tensor& b);

inline Backend& backend_of(const Tensor& x) { return *x.internal().backend; }

}  // namespace numweft
