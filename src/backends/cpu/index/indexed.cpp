// Scatter.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/cache.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "primitives/index.h"

namespace numweft::cpu {
namespace {

/// A run of elements along the last dimension. The steps are strides, in elements.
struct Line {
  std::byte* indexed;
  std::byte* dense;
  const int64_t* offsets;
  int64_t indexed_step;
  int64_t dense_step;
  int64_t offset_step;
  int64_t count;

  bool is_one_run() const { return offset_step == 0 && indexed_step == 1 && dense_step == 1; }
};

/// Calls `work` with each `Line` that covers the elements from `begin` to `end`, in row-major
/// order.
void for_each_line(const IndexTask& task, int64_t begin, int64_t end, const auto& work) {
  const Accesses& operands = task.operands;
  const auto step_of = [&](int operand) { return operands[operand].strides.back(); };
  // Within the last two dimensions, lines are a fixed stride apart, which saves unravelling the
  // position of each.
  const int rank = task.shape.size();
  const int64_t length = task.shape.back();
  const int64_t plane = rank > 1 ? task.shape[rank - 2] * length : length;
  const auto bytes_between_lines = [&](int operand) -> int64_t {
    const Access& access = operands[operand];
    return rank > 1 && access.in_memory() ? access.strides[rank - 2] * itemsize(access.dtype) : 0;
  };
  const int64_t indexed_gap = bytes_between_lines(IndexTask::kIndexed);
  const int64_t dense_gap = bytes_between_lines(IndexTask::kDense);
  const int64_t offsets_gap = bytes_between_lines(IndexTask::kOffsets) / itemsize(int64);
  while (begin < end) {
    const auto at = [&](int operand) {
      const Access& access = operands[operand];
      // Only a scatter's source can be a scalar, so it is never written.
      if (!access.in_memory())
        return reinterpret_cast<std::byte*>(const_cast<ElementBits*>(&access.scalar));
      return access.address() +
             offset_at(begin, task.shape, access.strides) * itemsize(access.dtype);
    };
    Line line{at(IndexTask::kIndexed),
              at(IndexTask::kDense),
              reinterpret_cast<const int64_t*>(at(IndexTask::kOffsets)),
              step_of(IndexTask::kIndexed),
              step_of(IndexTask::kDense),
              step_of(IndexTask::kOffsets),
              std::min(length - begin % length, end - begin)};
    const int64_t lines =
        line.count < length ? 1 : std::min(plane - begin % plane, end - begin) / length;
    work(line);
    for (int64_t i = 1; i < lines; ++i) {
      line.indexed += indexed_gap;
      line.dense += dense_gap;
      line.offsets += offsets_gap;
      work(line);
    }
    begin += lines * line.count;
  }
}

template <int64_t kBytes>
void move_elements(const Line line) {
  const auto move = [&](int64_t offset, int64_t i, int64_t count) {
    if (offset == IndexTask::kSkip) return;
    std::memcpy(line.indexed + (offset + i * line.indexed_step) * kBytes,
                line.dense + i * line.dense_step * kBytes, count * kBytes);
  };
  if (line.is_one_run()) return move(*line.offsets, 0, line.count);
  for (int64_t i = 0; i < line.count; ++i) move(line.offsets[i * line.offset_step], i, 1);
}

template <class Total, class Term>
void add_elements(const Line line) {
  auto* const totals = reinterpret_cast<Total*>(line.indexed);
  const auto* const terms = reinterpret_cast<const Term*>(line.dense);
  if (const int64_t offset = *line.offsets; line.is_one_run() && offset != IndexTask::kSkip) {
    for (int64_t i = 0; i < line.count; ++i) totals[offset + i] += terms[i];
    return;
  }
  for (int64_t i = 0; i < line.count; ++i) {
    const int64_t offset = line.offsets[i * line.offset_step];
    if (offset != IndexTask::kSkip)
      totals[offset + i * line.indexed_step] += terms[i * line.dense_step];
  }
}

/// Adds, in order, the lines whose first offset `is_own` accepts. Each line is prefetched, and
/// waits in a short queue while its memory arrives.
template <class Total, class Term>
void add_lines(const IndexTask& task, const auto& is_own) {
  constexpr size_t kWaiting = 8;
  constexpr int64_t kMostFetched = 8 * kCacheLine;
  std::array<Line, kWaiting> waiting;
  size_t seen = 0;
  for_each_line(task, 0, element_count(task.shape), [&](const Line& line) {
    const int64_t offset = *line.offsets;
    if (!is_own(offset)) return;
    if (line.is_one_run() && offset != IndexTask::kSkip) {
      prefetch(line.indexed + offset * int64_t{sizeof(Total)},
               std::min<int64_t>(line.count * sizeof(Total), kMostFetched));
      prefetch(line.dense, std::min<int64_t>(line.count * sizeof(Term), kMostFetched));
    }
    if (seen >= kWaiting) add_elements<Total, Term>(waiting[seen % kWaiting]);
    waiting[seen++ % kWaiting] = line;
  });
  for (size_t i = seen - std::min(seen, kWaiting); i < seen; ++i)
    add_elements<Total, Term>(waiting[i % kWaiting]);
}

void add_all(const IndexTask& task) {
  // If each line has a single offset, the destinations are partitioned among the threads, so no two
  // threads add to the same element.
  constexpr int64_t kShortestLine = 16;
  const int64_t count = element_count(task.shape);
  const int64_t shares =
      task.operands[IndexTask::kOffsets].strides.back() != 0
          ? 1
          : std::clamp<int64_t>(std::min(task.shape.back() / kShortestLine, count / kGrainSize), 1,
                                get_num_threads());
  parallel_ranges(shares, 1, [&](int64_t first, int64_t end) {
    const auto is_own = [=](int64_t offset) {
      // A hash spreads offsets that are all multiples of a row's length.
      const uint64_t hash = static_cast<uint64_t>(offset) * 0x9E3779B97F4A7C15 >> 32;
      const auto share = static_cast<int64_t>(hash) * shares >> 32;
      return share >= first && share < end;
    };
    switch (task.operands[IndexTask::kDense].dtype) {
      case float32: return add_lines<double, float>(task, is_own);
      case float64: return add_lines<double, double>(task, is_own);
      // Unsigned sums wrap, and have the bits of signed ones.
      default: return add_lines<uint64_t, uint64_t>(task, is_own);
    }
  });
}

void move_all(const IndexTask& task) {
  constexpr std::array kMoves{move_elements<1>, move_elements<2>, move_elements<4>,
                              move_elements<8>, move_elements<16>};
  const auto move =
      kMoves[std::countr_zero(static_cast<unsigned>(itemsize(task.operands[0].dtype)))];
  const int64_t count = element_count(task.shape);
  // A scatter whose indices may repeat runs on one thread, so that the last write wins.
  parallel_ranges(count, task.may_repeat ? count : kGrainSize / 2,
                  [&](int64_t begin, int64_t end) { for_each_line(task, begin, end, move); });
}

}  // namespace

void scatter(const IndexTask& task) { task.adds ? add_all(task) : move_all(task); }

}  // namespace numweft::cpu
