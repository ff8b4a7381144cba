// Where queries belong in a sorted vector.

#include <algorithm>
#include <span>

#include "backends/cpu/sort_keys.h"

namespace numweft::cpu {

void search(const Tensor& sorted, const Tensor& queries, bool right, const Tensor& positions) {
  visit_bits(sorted.dtype(), [&]<class Bits>(Bits) {
    const Keys<Bits> keys(sorted.dtype(), false);
    const std::span haystack(static_cast<const Bits*>(sorted.data()), sorted.size());
    const auto* const needles = static_cast<const Bits*>(queries.data());
    auto* const results = static_cast<int64_t*>(positions.data());
    parallel_ranges(queries.size(), kGrainSize / 32, [&](int64_t begin, int64_t end) {
      size_t found = 0;
      for (int64_t i = begin; i < end; ++i) {
        const Bits key = keys(needles[i]);
        const auto is_before = [&](Bits bits) {
          return right ? keys(bits) <= key : keys(bits) < key;
        };
        // Queries often come in order, and then the answer is just after the last one.
        constexpr size_t kNear = 16;
        const bool is_near = found > 0 && found + kNear < haystack.size() &&
                             is_before(haystack[found - 1]) & !is_before(haystack[found + kNear]);
        if (is_near) {
          while (is_before(haystack[found])) ++found;
        } else {
          found = std::ranges::partition_point(haystack, is_before) - haystack.begin();
        }
        results[i] = static_cast<int64_t>(found);
      }
    });
  });
}

}  // namespace numweft::cpu
