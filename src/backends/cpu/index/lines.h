#pragma once

// How the CPU's scatters walk through a task, and how threads share one without changing the order
// in which values reach any element.

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <tuple>

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/cache.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "primitives/index.h"

namespace numweft::cpu {

/// A scatter that has `limits`.
void count_in_bins(const IndexTask& task);

/// A run of elements along the last dimension. The steps are strides, in elements.
struct Line {
  std::byte* indexed;
  const std::byte* dense;
  const std::byte* offsets;
  int64_t indexed_step;
  int64_t dense_step;
  int64_t offset_step;
  int64_t count;
};

/// Reads offsets that need no check.
struct PlainOffsets {
  /// Calls `use` with the offset of element i, unless that element is skipped.
  [[gnu::always_inline]] void read(const Line& line, int64_t i, const auto& use) const {
    const int64_t offset = reinterpret_cast<const int64_t*>(line.offsets)[i * line.offset_step];
    if (offset != IndexTask::kSkip) [[likely]]
      use(offset);
  }
  /// The offset for a prefetch, which need not be valid.
  uint64_t guess(const Line& line, int64_t i) const {
    return reinterpret_cast<const int64_t*>(line.offsets)[i * line.offset_step];
  }
};

/// Reads indices, and applies their rule.
template <class Index>
struct CheckedOffsets {
  IndexRule rule;
  int64_t* report;

  [[gnu::always_inline]] void read(const Line& line, int64_t i, const auto& use) const {
    const int64_t index = reinterpret_cast<const Index*>(line.offsets)[i * line.offset_step];
    const int64_t wrapped = index + ((index >> 63) & (rule.wraps ? rule.size : 0));
    if (static_cast<uint64_t>(wrapped) < static_cast<uint64_t>(rule.size)) [[likely]]
      return use(wrapped * rule.stride);
    std::atomic_ref(*report).store(index, std::memory_order_relaxed);
  }
  uint64_t guess(const Line& line, int64_t i) const {
    const Index index = reinterpret_cast<const Index*>(line.offsets)[i * line.offset_step];
    return static_cast<uint64_t>(index) * rule.stride;
  }
};

/// Calls `work` with each `Line` that covers the elements from `begin` to `end`, in row-major
/// order. `array` stands in for the indexed array, and has elements of `item_bytes`.
void for_each_line(const IndexTask& task, std::byte* array, int64_t item_bytes, int64_t begin,
                   int64_t end, const auto& work) {
  const Access& indexed = task.operands[IndexTask::kIndexed];
  const Access& dense = task.operands[IndexTask::kDense];
  const Access& offsets = task.operands[IndexTask::kOffsets];
  // Within the last two dimensions, lines are a fixed stride apart, which saves unravelling the
  // position of each.
  const int rank = task.shape.size();
  const int64_t length = task.shape.back();
  const int64_t plane = rank > 1 ? task.shape[rank - 2] * length : length;
  const auto between_lines = [&](const Access& access) -> int64_t {
    return rank > 1 && access.in_memory() ? access.strides[rank - 2] : 0;
  };
  const int64_t indexed_gap = between_lines(indexed) * item_bytes;
  const int64_t dense_gap = between_lines(dense) * itemsize(dense.dtype);
  const int64_t offsets_gap = between_lines(offsets) * itemsize(offsets.dtype);
  while (begin < end) {
    const auto at = [&](const Access& access) -> const std::byte* {
      if (!access.in_memory()) return reinterpret_cast<const std::byte*>(&access.scalar);
      return access.address() +
             offset_at(begin, task.shape, access.strides) * itemsize(access.dtype);
    };
    Line line{array + offset_at(begin, task.shape, indexed.strides) * item_bytes,
              at(dense),
              at(offsets),
              indexed.strides.back(),
              dense.strides.back(),
              offsets.strides.back(),
              std::min(length - begin % length, end - begin)};
    const int64_t lines =
        line.count < length ? 1 : std::min(plane - begin % plane, end - begin) / length;
    for (int64_t i = 0; i < lines; ++i) {
      work(line);
      line.indexed += indexed_gap;
      line.dense += dense_gap;
      line.offsets += offsets_gap;
    }
    begin += lines * line.count;
  }
}

/// The multiplier of Fibonacci hashing: 2^64 over the golden ratio.
inline constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

/// A thread's part of the destinations of whole lines. Each thread reads all the offsets, and takes
/// its own.
struct Share {
  int64_t count = 1;
  int64_t number = 0;

  /// A hash spreads offsets that are all multiples of a row's length.
  bool operator()(const void* /*to*/, int64_t offset) const {
    const uint64_t hash = static_cast<uint64_t>(offset) * kGoldenRatio >> 32;
    return static_cast<int64_t>(hash) * count >> 32 == number;
  }
};

/// Whether each of the task's lines is one run on both sides.
inline bool moves_runs(const IndexTask& task) {
  return task.operands[IndexTask::kOffsets].strides.back() == 0 &&
         task.operands[IndexTask::kIndexed].strides.back() == 1 &&
         task.operands[IndexTask::kDense].strides.back() == 1;
}

/// For a task that `moves_runs`: calls `work` with each line that is not skipped, and its offset.
void for_each_run(const IndexTask& task, const auto& offsets, std::byte* array, int64_t item_bytes,
                  int64_t begin, int64_t end, const auto& work) {
  for_each_line(task, array, item_bytes, begin, end, [&](const Line& line) {
    offsets.read(line, 0, [&](int64_t offset) { work(line, offset); });
  });
}

/// What a visit does with the element of the indexed array, which decides how that is prefetched.
enum class Touch : uint8_t { kNothing, kLoads, kOnlyStores };

/// Calls `visit(destination, source)` in order, for the elements from `begin` to `end`.
template <class Total, class Term, Touch kTouch = Touch::kNothing>
void for_each_element(const IndexTask& task, const auto& offsets, std::byte* array, int64_t begin,
                      int64_t end, const auto& visit) {
  // Stores reach the cache in order, so each one that misses L1 would hold up the rest. Loads
  // overlap, but not enough of them to hide misses of L2.
  constexpr bool kStores = kTouch == Touch::kOnlyStores;
  constexpr int64_t kAhead = kStores ? 24 : 64;
  constexpr int64_t kCachedBytes = kStores ? 48 << 10 : 2 << 20;
  const bool prefetches = kTouch != Touch::kNothing &&
                          task.offset_limit * int64_t{sizeof(Total)} > kCachedBytes &&
                          task.operands[IndexTask::kIndexed].strides.back() == 0;
  for_each_line(task, array, sizeof(Total), begin, end, [&](const Line line) {
    // Local copies tell the compiler that the loop's stores cannot change them.
    const auto own = offsets;
    const auto walk = [&](const Line steps) __attribute__((always_inline)) {
      const auto step = [&](int64_t i) __attribute__((always_inline)) {
        own.read(steps, i, [&](int64_t offset) {
          visit(reinterpret_cast<Total*>(steps.indexed) + (offset + i * steps.indexed_step),
                reinterpret_cast<const Term*>(steps.dense) + i * steps.dense_step);
        });
      };
      int64_t i = 0;
      for (; prefetches && i + kAhead < steps.count; ++i) {
        __builtin_prefetch(
            std::bit_cast<const void*>(std::bit_cast<uintptr_t>(steps.indexed) +
                                       own.guess(steps, i + kAhead) * sizeof(Total)));
        step(i);
      }
#pragma GCC unroll 2
      for (; i < steps.count; ++i) step(i);
    };
    // The usual steps are constants, so that their loops need few registers.
    if (line.indexed_step != 0 || line.offset_step != 1) return walk(line);
    line.dense_step == 1
        ? walk({line.indexed, line.dense, line.offsets, 0, 1, 1, line.count})
        : walk({line.indexed, line.dense, line.offsets, 0, line.dense_step, 1, line.count});
  });
}

/// Calls `Update::run(destination, source, count)` in order, for the elements from `begin` to
/// `end`. `Update::Total` and `Update::Term` are the types on the two sides. Only runs can be
/// shared: those are skipped for whose destination and offset `takes` is false.
template <class Update, class Takes = Share>
void update_all(const IndexTask& task, const auto& offsets, std::byte* array, int64_t begin,
                int64_t end, const Takes takes = {}) {
  using Total = typename Update::Total;
  using Term = typename Update::Term;
  if (!moves_runs(task)) {
    return for_each_element<Total, Term, Update::kStores ? Touch::kOnlyStores : Touch::kLoads>(
        task, offsets, array, begin, end,
        [](Total* to, const Term* from) { Update::run(to, from, 1); });
  }
  // Each run is prefetched, and waits in a short queue while its memory arrives.
  constexpr size_t kWaiting = 8;
  constexpr int64_t kMostFetched = 8 * kCacheLine;
  std::array<std::tuple<Total*, const Term*, int64_t>, kWaiting> waiting;
  size_t seen = 0;
  for_each_run(
      task, offsets, array, sizeof(Total), begin, end, [&](const Line& line, int64_t offset) {
        Total* const to = reinterpret_cast<Total*>(line.indexed) + offset;
        if (!takes(to, offset)) return;
        prefetch(reinterpret_cast<const std::byte*>(to),
                 std::min<int64_t>(line.count * sizeof(Total), kMostFetched));
        prefetch(line.dense, std::min<int64_t>(line.count * sizeof(Term), kMostFetched));
        if (seen >= kWaiting) std::apply(Update::run, waiting[seen % kWaiting]);
        waiting[seen++ % kWaiting] = {to, reinterpret_cast<const Term*>(line.dense), line.count};
      });
  for (size_t i = seen - std::min(seen, kWaiting); i < seen; ++i)
    std::apply(Update::run, waiting[i % kWaiting]);
}

}  // namespace numweft::cpu
