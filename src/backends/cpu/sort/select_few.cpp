#include "backends/cpu/sort/select_few.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <optional>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sort/select_few.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// A key that at least `count` elements sort before, and not many more. The start of the row is
/// dealt into groups, and this is the key after the k-th best of their minima. Few branches depend
/// on the data.
template <class Bits>
std::optional<Bits> first_bar(const Bits* from, int64_t length, int64_t count,
                              const Keys<Bits> keys) {
  constexpr int64_t kMostGroups = 128;
  const int64_t groups = round_up(2 * count, 16);
  if (groups > kMostGroups || 2 * groups > length) return std::nullopt;
  std::array<Bits, kMostGroups> minima;
  minima.fill(std::numeric_limits<Bits>::max());
  for (int64_t first = 0; first + groups <= std::min(length, 64 * groups); first += groups) {
    for (int64_t run = 0; run < groups; run += 16) {
      for (int64_t i = run; i < run + 16; ++i)
        minima[i] = std::min(minima[i], keys(from[first + i]));
    }
  }
  std::array<SortedKey<Bits>, kMostGroups> sorted;
  std::copy_n(minima.begin(), groups, sorted.begin());
  hwy::VQSort(sorted.data(), groups, hwy::SortAscending());
  const auto kth = static_cast<Bits>(sorted[count - 1]);
  if (kth == std::numeric_limits<Bits>::max()) return std::nullopt;
  return kth + 1;
}

/// Collects the elements that beat the current k-th best, and cuts the list back
/// to `count` whenever it has doubled.
template <class Bits>
void select_indices(const Bits* from, int64_t length, int64_t* indices, int64_t count,
                    const Keys<Bits> keys) {
  constexpr int64_t kBlock = 64;
  std::vector<std::pair<Bits, int64_t>> best;
  best.reserve(2 * count + kBlock);
  std::array<Bits, kBlock> block;
  const auto keep_best = [&] {
    std::ranges::nth_element(best, best.begin() + count - 1);
    best.resize(count);
    return best.back().first;
  };
  const std::optional<Bits> given = first_bar(from, length, count, keys);
  for (int64_t i = 0; !given && i < count; ++i) best.emplace_back(keys(from[i]), i);
  Bits bar = given ? *given : keep_best();
  for (int64_t first = std::ssize(best); first < length; first += kBlock) {
    const int64_t size = std::min(kBlock, length - first);
    if (size < kBlock) block.fill(std::numeric_limits<Bits>::max());
    for (int64_t i = 0; i < size; ++i) block[i] = keys(from[first + i]);
    const hn::ScalableTag<Bits> tag;
    uint64_t beating = 0;
    for (int64_t i = 0; i < kBlock; i += hn::MaxLanes(tag)) {
      uint64_t bits = 0;
      hn::StoreMaskBits(tag, hn::Lt(hn::LoadU(tag, &block[i]), hn::Set(tag, bar)),
                        reinterpret_cast<uint8_t*>(&bits));
      beating |= bits << i;
    }
    for (; beating != 0; beating &= beating - 1) {
      const int i = std::countr_zero(beating);
      best.emplace_back(block[i], first + i);
    }
    if (std::ssize(best) >= 2 * count) bar = keep_best();
  }
  if (std::ssize(best) > count) keep_best();
  std::ranges::transform(best, indices, &std::pair<Bits, int64_t>::second);
  std::sort(indices, indices + count);
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

template <class Bits>
void select_few_indices(const Bits* from, int64_t length, int64_t* indices, int64_t count,
                        const Keys<Bits> keys) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(select_indices<Bits>)(from, length, indices, count, keys);
}

template void select_few_indices(const uint8_t*, int64_t, int64_t*, int64_t, Keys<uint8_t>);
template void select_few_indices(const uint16_t*, int64_t, int64_t*, int64_t, Keys<uint16_t>);
template void select_few_indices(const uint32_t*, int64_t, int64_t*, int64_t, Keys<uint32_t>);
template void select_few_indices(const uint64_t*, int64_t, int64_t*, int64_t, Keys<uint64_t>);

}  // namespace numweft::cpu
#endif
