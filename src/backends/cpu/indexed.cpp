// Gather and scatter.

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "backends/cpu/thread_pool.h"

namespace numweft::cpu {
namespace {

/// Points along the last dimension. The steps count elements.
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

/// For the points from `begin` to `end`, in row-major order.
void for_each_line(const IndexTask& task, int64_t begin, int64_t end, const auto& work) {
  const Accesses& operands = task.operands;
  ElementBits scalar = operands[IndexTask::kDense].scalar;
  const auto step_of = [&](int operand) { return operands[operand].strides.back(); };
  while (begin < end) {
    const auto at = [&](int operand) {
      const Access& access = operands[operand];
      if (!access.in_memory()) return reinterpret_cast<std::byte*>(&scalar);
      return access.address() +
             offset_at(begin, task.shape, access.strides) * itemsize(access.dtype);
    };
    const int64_t count = std::min(task.shape.back() - begin % task.shape.back(), end - begin);
    work(Line{at(IndexTask::kIndexed), at(IndexTask::kDense),
              reinterpret_cast<const int64_t*>(at(IndexTask::kOffsets)),
              step_of(IndexTask::kIndexed), step_of(IndexTask::kDense),
              step_of(IndexTask::kOffsets), count});
    begin += count;
  }
}

template <int64_t kBytes, bool kScatters>
void move_elements(const Line line) {
  const auto move = [&](int64_t offset, int64_t i, int64_t count) {
    if (kScatters && offset == IndexTask::kSkip) return;
    std::byte* const indexed = line.indexed + (offset + i * line.indexed_step) * kBytes;
    std::byte* const dense = line.dense + i * line.dense_step * kBytes;
    std::memcpy(kScatters ? indexed : dense, kScatters ? dense : indexed, count * kBytes);
  };
  if (line.is_one_run()) return move(*line.offsets, 0, line.count);
  constexpr int64_t kAhead = 64;
  for (int64_t i = 0; i < line.count; ++i) {
    // Without this, few of a large array's misses would be on their way at once.
    if (!kScatters && i + kAhead < line.count)
      __builtin_prefetch(line.indexed + line.offsets[(i + kAhead) * line.offset_step] * kBytes);
    move(line.offsets[i * line.offset_step], i, 1);
  }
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

void add_all(const IndexTask& task) {
  const DType dtype = task.operands[IndexTask::kDense].dtype;
  // Unsigned sums wrap, and have the bits of signed ones.
  const auto add = dtype == float32   ? add_elements<double, float>
                   : dtype == float64 ? add_elements<double, double>
                                      : add_elements<uint64_t, uint64_t>;
  // Where a line has one offset, each thread takes the lines for places of its own.
  constexpr int64_t kShortestLine = 16;
  const int64_t count = element_count(task.shape);
  const int64_t shares =
      task.operands[IndexTask::kOffsets].strides.back() != 0
          ? 1
          : std::clamp<int64_t>(std::min(task.shape.back() / kShortestLine, count / kGrainSize), 1,
                                get_num_threads());
  const int64_t unit = std::max<int64_t>(task.offset_unit, 1);
  parallel_ranges(shares, 1, [&](int64_t first, int64_t end) {
    for_each_line(task, 0, count, [&](const Line& line) {
      const auto share = static_cast<int64_t>(static_cast<uint64_t>(*line.offsets / unit) % shares);
      if (share >= first && share < end) add(line);
    });
  });
}

template <bool kScatters>
void move_all(const IndexTask& task) {
  constexpr std::array kMoves{move_elements<1, kScatters>, move_elements<2, kScatters>,
                              move_elements<4, kScatters>, move_elements<8, kScatters>,
                              move_elements<16, kScatters>};
  const auto move =
      kMoves[std::countr_zero(static_cast<unsigned>(itemsize(task.operands[0].dtype)))];
  const int64_t count = element_count(task.shape);
  // One thread keeps the order in which repeated places are written.
  parallel_ranges(count, kScatters && task.may_repeat ? count : kGrainSize / 2,
                  [&](int64_t begin, int64_t end) { for_each_line(task, begin, end, move); });
}

}  // namespace

void gather(const IndexTask& task) { move_all<false>(task); }
void scatter(const IndexTask& task) { task.adds ? add_all(task) : move_all<true>(task); }

}  // namespace numweft::cpu
