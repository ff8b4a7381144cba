#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "numweft/core/export.h"

namespace numweft {

inline constexpr int kMaxDimensions = 32;

namespace detail {

[[noreturn]] NUMWEFT_API void throw_too_many_dimensions(int limit);

/// A vector that never allocates, and copies only the elements in use.
template <class T, int Capacity>
class InlineVector {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  InlineVector() {}  // NOLINT(modernize-use-equals-default): that would zero the whole capacity
  InlineVector(std::initializer_list<T> items) { append({items.begin(), items.size()}); }
  InlineVector(std::span<const T> items) { append(items); }
  InlineVector(const std::vector<T>& items) { append(items); }
  InlineVector(const InlineVector& other) { append(other.span()); }
  InlineVector& operator=(const InlineVector& other) {
    if (this != &other) {
      size_ = 0;
      append(other.span());
    }
    return *this;
  }
  ~InlineVector() = default;

  static InlineVector filled(int count, const T& item) {
    InlineVector result;
    for (int i = 0; i < count; ++i) result.push_back(item);
    return result;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return items_; }
  const T* data() const { return items_; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  T& operator[](int i) { return items_[i]; }
  const T& operator[](int i) const { return items_[i]; }
  T& back() { return items_[size_ - 1]; }
  const T& back() const { return items_[size_ - 1]; }
  std::span<const T> span() const { return {items_, static_cast<size_t>(size_)}; }

  void push_back(const T& item) {
    if (size_ == Capacity) throw_too_many_dimensions(Capacity);
    new (items_ + size_++) T(item);
  }
  void append(std::span<const T> items) {
    for (const T& item : items) push_back(item);
  }
  void pop_back() { --size_; }
  void insert(int position, T item) {
    push_back(item);
    for (int i = size_ - 1; i > position; --i) items_[i] = items_[i - 1];
    items_[position] = item;
  }
  void erase(int position) {
    for (int i = position + 1; i < size_; ++i) items_[i - 1] = items_[i];
    --size_;
  }
  /// The elements from `first` up to, but without, `last`.
  InlineVector slice(int first, int last) const {
    return span().subspan(static_cast<size_t>(first), static_cast<size_t>(last - first));
  }

  friend bool operator==(const InlineVector& a, const InlineVector& b) {
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  int size_ = 0;
  union {
    T items_[Capacity];
  };
};

}  // namespace detail

/// One number per dimension: a shape, or strides. More than 32 is a ValueError. Its public members
/// are part of the stable API, though the name of its template is not.
using Dims = detail::InlineVector<int64_t, kMaxDimensions>;

/// As Python writes a tuple: "(3, 4)", "(5,)".
NUMWEFT_API std::string to_string(const Dims& dims);

/// One axis, a list of them, or all. `Axes{}` is all of them and `Axes::none()` the empty list.
class Axes {
 public:
  Axes() = default;
  Axes(int64_t axis) : list_{axis}, all_(false) {}
  Axes(std::initializer_list<int64_t> axes) : list_(axes), all_(false) {}
  Axes(const Dims& axes) : list_(axes), all_(false) {}

  static Axes all() { return {}; }
  static Axes none() { return Dims(); }

  bool is_all() const { return all_; }
  const Dims& list() const { return list_; }

 private:
  Dims list_;
  bool all_ = true;
};

/// The shape that arrays of shapes `a` and `b` broadcast to.
NUMWEFT_API Dims broadcast_shapes(const Dims& a, const Dims& b);

}  // namespace numweft
