#include "backends/gpu/sort/bitonic_network.h"

#include <bit>

#include "backends/gpu/team.h"

namespace numweft::gpu {
namespace {

Value is_less(const Values& a, const Values& b) {
  Value less = a.back() < b.back();
  for (size_t i = a.size() - 1; i-- > 0;) less = (a[i] < b[i]) | ((a[i] == b[i]) & less);
  return less;
}

}  // namespace

std::vector<Values> sorted_in_team(KernelBuilder& builder, std::vector<Values> keys, int team,
                                   int subgroup, const std::vector<ir::Memory>& scratch) {
  const int held = static_cast<int>(keys.size());
  const Value thread = builder.thread();
  // Compares each key with the one whose position differs in the bits of `mask`.
  const auto compare = [&](int mask) {
    const int lanes = mask / held;
    const std::vector<Values> old = keys;
    if (lanes >= subgroup) {
      builder.barrier();
      for (int i = 0; i < held; ++i) {
        for (size_t word = 0; word < scratch.size(); ++word)
          scratch[word].store(thread + i * ir::kGroupSize, old[i][word]);
      }
      builder.barrier();
    }
    for (int i = 0; i < held; ++i) {
      const int partner = i ^ (mask % held);
      Values other = old[partner];
      if (lanes == 0) {
        const Value swaps = is_less(old[std::max(i, partner)], old[std::min(i, partner)]);
        keys[i] = select_each(swaps, other, old[i]);
        continue;
      }
      for (size_t word = 0; word < scratch.size(); ++word) {
        other[word] = lanes < subgroup
                          ? builder.shuffle(other[word], lanes)
                          : scratch[word].load((thread ^ lanes) + partner * ir::kGroupSize);
      }
      const Value is_later = (thread & std::bit_floor(static_cast<unsigned>(lanes))) != 0;
      keys[i] = select_each(is_less(other, old[i]) != is_later, other, old[i]);
    }
  };
  // The first step of each level compares mirror images, so that every comparison points one way.
  for (int size = 2; size <= team * held; size *= 2) {
    compare(size - 1);
    for (int distance = size / 4; distance > 0; distance /= 2) compare(distance);
  }
  return keys;
}

Values sorted_in_team(KernelBuilder& builder, const Values& keys, int team, int subgroup,
                      const ir::Memory& scratch) {
  std::vector<Values> words;
  for (const Value key : keys) words.push_back({key});
  return lane_of(sorted_in_team(builder, words, team, subgroup, {scratch}), 0);
}

}  // namespace numweft::gpu
