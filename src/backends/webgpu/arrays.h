#pragma once

#include <span>
#include <string>
#include <vector>

#include "numweft/core/dtype.h"

namespace numweft::webgpu {

/// The element `index`, which names a u32, and then so many whole vectors further. A driver folds
/// that constant into its instruction only if it is added after the index has been divided.
struct Place {
  std::string index;
  int further_vectors = 0;
};

/// A buffer or a shared array in WGSL. Its declaration follows from all the accesses to it.
///
/// A buffer is an array of words, or of vectors of them as wide as its widest access. Part of a
/// word is stored with atomics, as other threads may own the rest. A shared array gives each
/// element a slot of its own.
class Array {
 public:
  Array(std::string name, DType dtype, bool is_shared)
      : name_(std::move(name)), dtype_(dtype), is_shared_(is_shared) {}

  void note_access(int count, bool writes);
  void note_atomic() { is_atomic_ = true; }

  /// `number` is a shared array's length, or a buffer's binding.
  std::string declaration(int number) const;

  /// The elements of a shared array's vector.
  int vector_width() const { return is_atomic_ ? 1 : widest_; }

  /// Statements that define `result`_0, `result`_1 and so on.
  std::string load(const std::string& result, const Place& place, int count) const;
  std::string store(const Place& place, std::span<const std::string> values) const;
  /// Adds the value to an element, or takes the larger of the two.
  std::string atomic(const Place& place, const std::string& value, bool takes_maximum) const;

 private:
  /// Whether elements are stored in their own WGSL type. Bools in workgroup memory are stored as
  /// words, since NVIDIA's driver loses them otherwise.
  bool holds_values() const { return is_shared_ && dtype_ != bool_; }

  /// The units, which are words or slots, that `count` elements take, and where they start.
  int units(int count) const;
  Place first_unit(const Place& place) const;
  /// The vector that holds an element.
  std::string vector_at(const Place& place) const;
  std::string unit_at(const Place& first, int offset) const;
  std::string bit_offset(const std::string& index) const;

  std::string name_;
  DType dtype_;
  bool is_shared_;
  bool is_atomic_ = false;
  int widest_ = 1;
};

}  // namespace numweft::webgpu
