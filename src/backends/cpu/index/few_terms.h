#pragma once

// Sums of few terms into a large array. Only the places that get terms have a wide total, and each
// adds its terms in the order of the task, so the bits are those of a full table of totals.

#include <bit>
#include <cstring>
#include <numeric>

#include "backends/cpu/index/lines.h"
#include "backends/cpu/index/vector_loops.h"
#include "backends/cpu/runtime/memory.h"

namespace numweft::cpu {

/// Whether the array is a matrix of whose rows each line covers one.
inline bool has_whole_rows(const IndexTask& task) {
  const Dims& strides = task.operands[IndexTask::kIndexed].strides;
  const auto is_whole = [&](int64_t elements) { return elements % task.shape.back() == 0; };
  return moves_runs(task) && is_whole(task.offset_unit) && is_whole(task.offset_limit) &&
         std::all_of(strides.begin(), strides.end() - 1, is_whole);
}

/// Whether it has about as many lines as rows, or fewer if it must be copied anyway.
inline bool suits_row_lists(const IndexTask& task) {
  constexpr int64_t kShortestRow = 4;
  constexpr int64_t kMostLinesForARow = 8;
  constexpr int64_t kMostRowsForATerm = 4;
  const int64_t length = task.shape.back();
  const int64_t count = element_count(task.shape);
  return has_whole_rows(task) && length >= kShortestRow &&
         count <= kMostLinesForARow * task.offset_limit && count / length < INT32_MAX &&
         (task.start != nullptr || task.offset_limit / length <= kMostRowsForATerm * count);
}

/// A counting sort lists the lines of each row. Then one pass over the rows copies and adds.
template <class Term>
void add_by_row_lists(const IndexTask& task, const auto& offsets) {
  const int64_t length = task.shape.back();
  const int64_t rows = task.offset_limit / length;
  const int64_t count = element_count(task.shape);
  std::byte* const array = task.operands[IndexTask::kIndexed].address();
  auto* const elements = reinterpret_cast<Term*>(array);
  const Term* const start =
      task.start != nullptr ? static_cast<const Term*>(task.start->data()) : elements;

  struct Entry {
    const Term* line;
    int64_t row;
  };
  const int64_t most = count / length;
  const Scratch memory(most * (sizeof(Entry) + sizeof(Term*)) + (rows + 2) * sizeof(int32_t));
  auto* const entries = reinterpret_cast<Entry*>(memory.data());
  auto* const sorted = reinterpret_cast<const Term**>(entries + most);
  // In the end, the lines of row r are those of `sorted` from firsts[r] to firsts[r + 1].
  auto* const firsts = reinterpret_cast<int32_t*>(sorted + most);
  std::fill_n(firsts, rows + 2, 0);
  int64_t listed = 0;
  for_each_run(task, offsets, array, sizeof(Term), 0, count, [&](const Line& line, int64_t offset) {
    const int64_t row = (reinterpret_cast<Term*>(line.indexed) - elements + offset) / length;
    entries[listed++] = {reinterpret_cast<const Term*>(line.dense), row};
    ++firsts[row + 2];
  });
  std::partial_sum(firsts, firsts + rows + 2, firsts);
  for (int64_t i = 0; i < listed; ++i) sorted[firsts[entries[i].row + 1]++] = entries[i].line;

  constexpr int64_t kLinesAhead = 8;
  const int64_t fetched_bytes = std::min<int64_t>(length * sizeof(Term), 8 * kCacheLine);
  const int64_t grain = ceil_div(kGrainSize, length + 2 * count / rows);
  parallel_ranges(rows, grain, [&](int64_t begin, int64_t end) {
    int64_t fetched = firsts[begin];
    for (int64_t row = begin, next = 0; row < end; row = next) {
      const int64_t first = firsts[row];
      const int64_t at = row * length;
      next = row + 1;
      if (firsts[next] == first) {
        while (next < end && firsts[next + 1] == first) ++next;
        if (start != elements) std::copy(start + at, start + next * length, elements + at);
        continue;
      }
      for (; fetched < std::min(firsts[next] + kLinesAhead, listed); ++fetched)
        prefetch(reinterpret_cast<const std::byte*>(sorted[fetched]), fetched_bytes);
      add_lines(elements + at, start + at, sorted + first, firsts[next] - first, length);
    }
  });
}

/// Whether a hash table of the places that get terms is much smaller than a table of all.
inline bool suits_hashing(const IndexTask& task) {
  return element_count(task.shape) <= task.offset_limit / 16;
}

template <class Total, class Term>
void add_by_hashing(const IndexTask& task, const auto& offsets) {
  struct Slot {
    const Term* place;
    Total total;
  };
  copy_start(backend(), task);
  const int64_t count = element_count(task.shape);
  const uint64_t capacity = std::bit_ceil(static_cast<uint64_t>(3 * count));
  const int shift = 64 - std::countr_zero(capacity);
  const Scratch memory(static_cast<int64_t>(capacity * sizeof(Slot)));
  auto* const slots = reinterpret_cast<Slot*>(memory.data());
  std::fill_n(slots, capacity, Slot{});
  for_each_element<Term, Term>(
      task, offsets, task.operands[IndexTask::kIndexed].address(), 0, count,
      [&](Term* place, const Term* term) {
        uint64_t i = std::bit_cast<uintptr_t>(place) / sizeof(Term) * kGoldenRatio >> shift;
        while (slots[i].place != nullptr && slots[i].place != place) i = (i + 1) & (capacity - 1);
        slots[i] = {place, (slots[i].place == nullptr ? *place : slots[i].total) + *term};
        *place = static_cast<Term>(slots[i].total);
      });
}

}  // namespace numweft::cpu
