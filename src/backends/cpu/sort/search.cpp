// Where queries belong in a sorted vector.

#include <algorithm>
#include <array>

#include "backends/cpu/runtime/memory.h"
#include "backends/cpu/sort/sort_keys.h"

namespace numweft::cpu {
namespace {

/// This many branchless binary searches run in lockstep, so that their cache misses overlap.
constexpr int64_t kTogether = 16;
/// Queries are often sorted, so a batch first tries this many positions after the last answer.
constexpr int64_t kNear = 127;

/// `is_before(i, key)` says whether element i of the sorted vector comes before the key.
template <class Bits>
void search_all(int64_t length, const auto& is_before, const Keys<Bits>& keys, const Bits* queries,
                int64_t count, int64_t* results) {
  int64_t last = 0;
  for (int64_t first = 0; first < count; first += kTogether) {
    std::array<Bits, kTogether> sought;
    for (int64_t i = 0; i < kTogether; ++i)
      sought[i] = keys(queries[std::min(first + i, count - 1)]);
    const bool is_near = last > 0 && last + kNear < length &&
                         is_before(last - 1, std::ranges::min(sought)) &&
                         !is_before(last + kNear, std::ranges::max(sought));
    std::array<int64_t, kTogether> found;
    found.fill(is_near ? last : 0);
    for (int64_t choices = (is_near ? kNear : length) + 1; choices > 1; choices -= choices / 2) {
      const int64_t half = choices / 2;
      for (int64_t i = 0; i < kTogether; ++i)
        found[i] += half & -int64_t{is_before(found[i] + half - 1, sought[i])};
    }
    std::copy_n(found.begin(), std::min(kTogether, count - first), results + first);
    last = found.back();
  }
}

}  // namespace

void search(const Tensor& sorted, const Tensor& queries, bool right, const Tensor& positions) {
  visit_bits(sorted.dtype(), [&]<class Bits>(Bits) {
    const Keys<Bits> keys(sorted.dtype(), false);
    const auto* const elements = static_cast<const Bits*>(sorted.data());
    const auto run = [&](const auto& is_before) {
      parallel_ranges(queries.size(), kGrainSize / 8, [&](int64_t begin, int64_t end) {
        search_all(sorted.size(), is_before, keys, static_cast<const Bits*>(queries.data()) + begin,
                   end - begin, static_cast<int64_t*>(positions.data()) + begin);
      });
    };
    // With many queries, it pays to convert all the elements to keys once, in advance.
    if (queries.size() * 8 < sorted.size()) {
      return run([=](int64_t i, Bits key) {
        return right ? keys(elements[i]) <= key : keys(elements[i]) < key;
      });
    }
    const Scratch memory(sorted.nbytes());
    auto* const made = reinterpret_cast<Bits*>(memory.data());
    for_each_index(sorted.size(), [=](int64_t i) { made[i] = keys(elements[i]); });
    right ? run([=](int64_t i, Bits key) { return made[i] <= key; })
          : run([=](int64_t i, Bits key) { return made[i] < key; });
  });
}

}  // namespace numweft::cpu
