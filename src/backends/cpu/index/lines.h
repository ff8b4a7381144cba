#pragma once

// How the CPU's scatters walk through a task, and how threads share one without changing the order
// in which values reach any element.

#include <algorithm>
#include <array>
#include <atomic>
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
  int64_t operator()(const Line& line, int64_t i) const {
    return reinterpret_cast<const int64_t*>(line.offsets)[i * line.offset_step];
  }
};

/// Reads indices, and applies their rule.
template <class Index>
struct CheckedOffsets {
  IndexRule rule;
  int64_t* report;

  int64_t operator()(const Line& line, int64_t i) const {
    const int64_t index = reinterpret_cast<const Index*>(line.offsets)[i * line.offset_step];
    const int64_t wrapped = index + ((index >> 63) & (rule.wraps ? rule.size : 0));
    if (static_cast<uint64_t>(wrapped) < static_cast<uint64_t>(rule.size)) [[likely]]
      return wrapped * rule.stride;
    std::atomic_ref(*report).store(index, std::memory_order_relaxed);
    return IndexTask::kSkip;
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

/// A thread's part of the destinations of whole lines. Each thread reads all the offsets, and takes
/// its own.
struct Share {
  int64_t count = 1;
  int64_t number = 0;

  /// A hash spreads offsets that are all multiples of a row's length.
  bool has(int64_t offset) const {
    const uint64_t hash = static_cast<uint64_t>(offset) * 0x9E3779B97F4A7C15 >> 32;
    return static_cast<int64_t>(hash) * count >> 32 == number;
  }
};

/// Whether each of the task's lines is one run on both sides.
inline bool moves_runs(const IndexTask& task) {
  return task.operands[IndexTask::kOffsets].strides.back() == 0 &&
         task.operands[IndexTask::kIndexed].strides.back() == 1 &&
         task.operands[IndexTask::kDense].strides.back() == 1;
}

/// Calls `visit(destination, source)` in order, for the elements from `begin` to `end`.
template <class Total, class Term>
void for_each_element(const IndexTask& task, const auto& offsets, std::byte* array, int64_t begin,
                      int64_t end, const auto& visit) {
  for_each_line(task, array, sizeof(Total), begin, end, [&](const Line line) {
    // Local copies tell the compiler that the loop's stores cannot change them.
    const auto own = offsets;
    for (int64_t i = 0; i < line.count; ++i) {
      if (const int64_t offset = own(line, i); offset != IndexTask::kSkip) {
        visit(reinterpret_cast<Total*>(line.indexed) + (offset + i * line.indexed_step),
              reinterpret_cast<const Term*>(line.dense) + i * line.dense_step);
      }
    }
  });
}

/// Calls `Update::run(destination, source, count)` in order, for the elements from `begin` to
/// `end`. `Update::Total` and `Update::Term` are the types on the two sides. Only runs can be
/// shared.
template <class Update>
void update_all(const IndexTask& task, const auto& offsets, std::byte* array, int64_t begin,
                int64_t end, const Share share = {}) {
  using Total = typename Update::Total;
  using Term = typename Update::Term;
  if (!moves_runs(task)) {
    return for_each_element<Total, Term>(
        task, offsets, array, begin, end,
        [](Total* to, const Term* from) { Update::run(to, from, 1); });
  }
  // Each run is prefetched, and waits in a short queue while its memory arrives.
  constexpr size_t kWaiting = 8;
  constexpr int64_t kMostFetched = 8 * kCacheLine;
  std::array<std::tuple<Total*, const Term*, int64_t>, kWaiting> waiting;
  size_t seen = 0;
  for_each_line(task, array, sizeof(Total), begin, end, [&](const Line& line) {
    const int64_t offset = offsets(line, 0);
    if (offset == IndexTask::kSkip || !share.has(offset)) return;
    Total* const to = reinterpret_cast<Total*>(line.indexed) + offset;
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
