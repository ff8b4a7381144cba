// Gather and scatter.

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "backends/cpu/thread_pool.h"

namespace numweft::cpu {
namespace {

/// The points from `begin` to `end`, in row-major order.
template <int64_t kBytes, bool kScatters>
void move_elements(const IndexTask& task, int64_t begin, int64_t end) {
  const auto move = [](std::byte* indexed, std::byte* dense, int64_t count) {
    std::memcpy(kScatters ? indexed : dense, kScatters ? dense : indexed, count * kBytes);
  };
  const Accesses& operands = task.operands;
  ElementBits scalar = operands[IndexTask::kDense].scalar;
  const int64_t indexed_step = operands[IndexTask::kIndexed].strides.back();
  const int64_t offset_step = operands[IndexTask::kOffsets].strides.back();
  const int64_t dense_step = operands[IndexTask::kDense].strides.back();
  while (begin < end) {
    const auto at = [&](int operand) {
      const Access& access = operands[operand];
      if (!access.in_memory()) return reinterpret_cast<std::byte*>(&scalar);
      return access.address() +
             offset_at(begin, task.shape, access.strides) * itemsize(access.dtype);
    };
    std::byte* const indexed = at(IndexTask::kIndexed);
    std::byte* const dense = at(IndexTask::kDense);
    const auto* const offsets = reinterpret_cast<const int64_t*>(at(IndexTask::kOffsets));
    const int64_t count = std::min(task.shape.back() - begin % task.shape.back(), end - begin);
    begin += count;
    if (offset_step == 0 && indexed_step == 1 && dense_step == 1) {
      if (*offsets != IndexTask::kSkip) move(indexed + *offsets * kBytes, dense, count);
      continue;
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t offset = offsets[i * offset_step];
      if (kScatters && offset == IndexTask::kSkip) continue;
      move(indexed + (offset + i * indexed_step) * kBytes, dense + i * dense_step * kBytes, 1);
    }
  }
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
  parallel_ranges(count, task.may_repeat ? count : kGrainSize / 2,
                  [&](int64_t begin, int64_t end) { move(task, begin, end); });
}

}  // namespace

void gather(const IndexTask& task) { move_all<false>(task); }
void scatter(const IndexTask& task) { move_all<true>(task); }

}  // namespace numweft::cpu
