#pragma once

// Counting into a table that is too large for a core's cache. Each thread counts in bytes of its
// own, which do fit, and carries into the table when one wraps. Integers add up in any order.

#include <cstring>

#include "backends/cpu/index/lines.h"
#include "backends/cpu/runtime/memory.h"

namespace numweft::cpu {

/// Whether the task adds 1 to integers, so often that a pass over a byte for each is repaid.
inline bool suits_byte_counts(const IndexTask& task) {
  constexpr int64_t kFewestPlaces = 1 << 17;
  const Access& terms = task.operands[IndexTask::kDense];
  if (task.offset_limit < kFewestPlaces || 2 * element_count(task.shape) < task.offset_limit)
    return false;
  if (!terms.in_memory()) return terms.scalar.words[0] == 1;
  return std::ranges::all_of(terms.strides, [](int64_t stride) { return stride == 0; }) &&
         *reinterpret_cast<const uint64_t*>(terms.address()) == 1;
}

void count_in_bytes(const IndexTask& task, const auto& offsets) {
  const int64_t count = element_count(task.shape);
  const int64_t size = task.offset_limit;
  const int64_t parts =
      std::clamp<int64_t>(4 * count / size, 1, std::min<int64_t>(threads_at_hand(), 8));
  const int64_t pitch = round_up(size, kCacheLine);
  const Scratch scratch(parts * pitch);
  auto* const bytes = reinterpret_cast<uint8_t*>(scratch.data());
  auto* const totals = reinterpret_cast<uint64_t*>(task.operands[IndexTask::kIndexed].address());
  copy_start(backend(), task);
  parallel_ranges(parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      uint8_t* const own = bytes + part * pitch;
      std::memset(own, 0, size);
      for_each_element<uint8_t, uint64_t, Touch::kLoads>(
          task, offsets, reinterpret_cast<std::byte*>(own), count * part / parts,
          count * (part + 1) / parts, [=](uint8_t* counter, const uint64_t* /*one*/) {
            if (++*counter == 0) [[unlikely]]
              std::atomic_ref(totals[counter - own]).fetch_add(256, std::memory_order_relaxed);
          });
    }
  });
  parallel_ranges(size, kGrainSize, [&](int64_t begin, int64_t end) {
    constexpr int64_t kBlock = 2048;
    for (int64_t first = begin; first < end; first += kBlock) {
      uint64_t* __restrict const to = totals + first;
      const int64_t length = std::min(kBlock, end - first);
      for (int64_t part = 0; part < parts; ++part) {
        for (int64_t i = 0; i < length; ++i) to[i] += bytes[part * pitch + first + i];
      }
    }
  });
}

}  // namespace numweft::cpu
