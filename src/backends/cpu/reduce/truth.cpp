// `any` and `all` of a long vector of bools, which the first true or false element settles.

#include "backends/cpu/reduce/truth.h"

#include <algorithm>
#include <atomic>
#include <span>

#include "backends/cpu/map/loops.h"
#include "backends/cpu/runtime/thread_pool.h"

namespace numweft::cpu {

int64_t deciding_position(std::span<const uint8_t> bools, bool sought) {
  constexpr int64_t kBlock = 4096;
  const Loop fold = find_fold_loop(sought ? ir::Fold::kMaximum : ir::Fold::kMinimum, bool_);
  const auto decides = [=](uint8_t element) { return (element != 0) == sought; };
  std::atomic<int64_t> found = -1;
  const auto search = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end && found.load(std::memory_order_relaxed) < 0; i += kBlock) {
      const auto block = bools.subspan(i, std::min(kBlock, end - i));
      uint8_t folded = 0;
      fold(&folded, block.data(), nullptr, nullptr, std::ssize(block));
      if (decides(folded))
        found = i + (std::ranges::find_if(block.first(block.size() - 1), decides) - block.begin());
    }
  };
  // Waking threads takes longer than this first part does.
  const int64_t head = std::min(std::ssize(bools), 64 * kBlock);
  search(0, head);
  if (found < 0) {
    parallel_ranges(std::ssize(bools) - head, head,
                    [&](int64_t begin, int64_t end) { search(head + begin, head + end); });
  }
  return std::max<int64_t>(found, 0);
}

}  // namespace numweft::cpu
