#pragma once

// Sorting, selecting and searching work on unsigned keys that are ordered as the elements are.

#include <type_traits>

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "core/dtypes.h"
#include "primitives/sort.h"

namespace numweft::cpu {

/// The vector sort has no 8-bit keys.
template <class Bits>
using SortedKey = std::conditional_t<sizeof(Bits) == 1, uint16_t, Bits>;

/// `ir::sort_key`, for elements that are held as `Bits`.
template <class Bits>
class Keys {
 public:
  Keys(DType dtype, bool descending)
      : is_bool_(dtype == bool_),
        is_float_(is_floating(dtype)),
        largest_number_(is_float_ ? largest_number_bits(dtype) : 0),
        flipped_((descending ? kAll : 0) ^ (is_signed_integer(dtype) ? kSign : 0)) {}

  Bits operator()(Bits bits) const {
    // Any byte but 0 is true.
    if (sizeof(Bits) == 1 && is_bool_ && bits > 1) bits = 1;
    const Bits magnitude = bits & (kSign - 1);
    const Bits ordered = bits < kSign ? kSign + magnitude : kSign - magnitude;
    return (!is_float_ ? bits : magnitude > largest_number_ ? kAll : ordered) ^ flipped_;
  }

  /// Converts a key back to its element. The sign of a zero and the payload of a NaN are lost.
  Bits element(Bits key) const {
    const Bits plain = key ^ flipped_;
    return !is_float_ ? plain : plain >= kSign ? plain - kSign : kSign | (kSign - plain);
  }

  /// The same two conversions for a row, which may be converted in place.
  void encode(const Bits* from, SortedKey<Bits>* to, int64_t length) const;
  void decode(const SortedKey<Bits>* from, Bits* to, int64_t length) const;

  bool is_float() const { return is_float_; }

 private:
  static constexpr Bits kAll = ~Bits{0};
  static constexpr Bits kSign = kAll / 2 + 1;

  bool is_bool_;
  bool is_float_;
  Bits largest_number_;
  Bits flipped_;
};

template <class Visit>
void visit_bits(DType dtype, const Visit& visit) {
  switch (itemsize(dtype)) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    default: return visit(uint64_t{});
  }
}

template <class T>
T* row_of(const Tensor& x, int64_t row) {
  return reinterpret_cast<T*>(address_of(x)) + row * x.shape().back();
}

/// Calls `visit` for each index of a row, on several threads if they are free and it is long.
template <class Visit>
void for_each_index(int64_t length, const Visit& visit) {
  parallel_ranges(length, kGrainSize, [&visit](int64_t begin, int64_t end) {
    // A local copy tells the compiler that the loop's stores cannot alias the lambda's captures.
    const Visit own = visit;
    for (int64_t i = begin; i < end; ++i) own(i);
  });
}

template <class Bits>
void fetch_values(const SortTask& task, int64_t row) {
  const Bits* from = row_of<Bits>(task.input, row);
  const int64_t* indices = row_of<int64_t>(*task.indices, row);
  Bits* const to = row_of<Bits>(*task.values, row);
  for_each_index(task.indices->shape().back(), [=](int64_t i) { to[i] = from[indices[i]]; });
}

inline int64_t grain_of(const SortTask& task) { return ceil_div(kGrainSize / 8, task.length()); }

}  // namespace numweft::cpu
