// Sums and products of two sparse matrices, a row at a time. One pass counts each row's entries,
// and the next fills them in.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "backends/cpu/sparse/sparse_rows.h"
#include "base/host_complex.h"
#include "base/interrupts.h"

namespace numweft::cpu {
namespace {

template <class T>
class RowSum {
 public:
  explicit RowSum(const SparseMergeTask& task) : a_(task.a), b_(task.b) {}

  int32_t count(int64_t row) const {
    int32_t count = 0;
    walk(row, [&](int32_t /*column*/, T /*value*/) { ++count; });
    return count;
  }

  void fill(int64_t row, int32_t* columns, T* values) const {
    walk(row, [&](int32_t column, T value) {
      *columns++ = column;
      *values++ = value;
    });
  }

 private:
  template <class Visit>
  void walk(int64_t row, const Visit& visit) const {
    int32_t i = a_.pointers[row];
    int32_t j = b_.pointers[row];
    const int32_t a_end = a_.pointers[row + 1];
    const int32_t b_end = b_.pointers[row + 1];
    while (i < a_end && j < b_end) {
      const int32_t left = a_.indices[i];
      const int32_t right = b_.indices[j];
      if (left == right) {
        visit(left, a_.values[i++] + b_.values[j++]);
      } else {
        left < right ? visit(left, a_.values[i++]) : visit(right, b_.values[j++]);
      }
    }
    for (; i < a_end; ++i) visit(a_.indices[i], a_.values[i]);
    for (; j < b_end; ++j) visit(b_.indices[j], b_.values[j]);
  }

  RawRows<T> a_;
  RawRows<T> b_;
};

/// Gustavson's row-by-row product, with a hash table as the accumulator. The table is sized for
/// each row, so it stays in cache however wide the matrix is.
template <class T>
class RowProduct {
 public:
  explicit RowProduct(const SparseMergeTask& task) : a_(task.a), b_(task.b), width_(task.width) {}

  int32_t count(int64_t row) {
    gather<false>(row);
    for (size_t i = 0; i < used_; ++i) columns_[static_cast<uint32_t>(found_[i])] = kFree;
    return static_cast<int32_t>(used_);
  }

  void fill(int64_t row, int32_t* columns, T* values) {
    gather<true>(row);
    // Short rows often come nearly in order, which suits the insertion sort that this ends in.
    constexpr size_t kShortRow = 16;
    used_ <= kShortRow ? std::sort(found_.data(), found_.data() + used_)
                       : hwy::VQSort(found_.data(), used_, hwy::SortAscending());
    for (size_t i = 0; i < used_; ++i) {
      const auto slot = static_cast<uint32_t>(found_[i]);
      columns[i] = std::exchange(columns_[slot], kFree);
      values[i] = static_cast<T>(sums_[slot]);
    }
  }

 private:
  /// Single precision is accumulated in double, since a long sequential sum would lose its last
  /// digits.
  using Sum = std::conditional_t<
      std::is_same_v<T, float>, double,
      std::conditional_t<std::is_same_v<T, std::complex<float>>, std::complex<double>, T>>;
  static constexpr int32_t kFree = -1;

  /// Sizes the table so that the row fills at most half of it, and returns log2 of that size.
  int make_room(int64_t row) {
    // While the table stays in a cache, more room saves mispredicted probes.
    constexpr int64_t kSparseTable = 4096;
    int64_t terms = 1;
    for (int32_t i = a_.pointers[row]; i < a_.pointers[row + 1]; ++i)
      terms += b_.pointers[a_.indices[i] + 1] - b_.pointers[a_.indices[i]];
    const size_t slots = std::max<size_t>(
        256, (terms < kSparseTable ? 8 : 2) * std::bit_ceil<size_t>(std::min(terms, width_)));
    if (slots > columns_.size()) {
      columns_.resize(slots, kFree);
      sums_.resize(slots);
      found_.resize(slots / 2);
    }
    return std::countr_zero(slots);
  }

  template <bool kAdds>
  void gather(int64_t row) {
    const int bits = make_room(row);
    const uint64_t last_slot = (uint64_t{1} << bits) - 1;
    int32_t* const columns = columns_.data();
    size_t used = 0;
    for (int32_t i = a_.pointers[row], end = a_.pointers[row + 1]; i < end; ++i) {
      const int32_t inner = a_.indices[i];
      const Sum factor = a_.values[i];
      for (int32_t j = b_.pointers[inner], stop = b_.pointers[inner + 1]; j < stop; ++j) {
        const int32_t column = b_.indices[j];
        // Fibonacci hashing spreads the columns evenly, whatever their stride.
        uint64_t slot = static_cast<uint32_t>(column * 0x9E3779B9U) >> (32 - bits);
        while (columns[slot] != column && columns[slot] != kFree) slot = (slot + 1) & last_slot;
        const bool is_new = columns[slot] == kFree;
        if (is_new) {
          columns[slot] = column;
          found_[used++] = static_cast<uint64_t>(column) << 32 | slot;
        }
        if constexpr (kAdds) {
          const Sum term = times(factor, Sum(b_.values[j]));
          sums_[slot] = is_new ? term : sums_[slot] + term;
        }
      }
    }
    used_ = used;
  }

  RawRows<T> a_;
  RawRows<T> b_;
  int64_t width_;
  std::vector<int32_t> columns_;
  std::vector<Sum> sums_;
  /// The occupied slots, each packed below its column, so that they sort by column.
  std::vector<uint64_t> found_;
  size_t used_ = 0;
};

/// Runs `work` over all rows in parallel, checking for an interrupt between batches.
void for_rows(const SparseMergeTask& task, FunctionRef<void(int64_t, int64_t)> work) {
  const int64_t rows = task.a.pointers.size() - 1;
  const int64_t entries = task.a.indices.size() + task.b.indices.size();
  const int64_t grain = ceil_div(rows * kGrainSize / 8, entries);
  const int64_t batch = std::max(rows / 64, 16 * grain);
  for (int64_t first = 0; first < rows; first += batch) {
    allow_interruption();
    parallel_ranges(std::min(batch, rows - first), grain,
                    [&](int64_t begin, int64_t end) { work(first + begin, first + end); });
  }
}

template <class T, class Merger>
SparseRows merge_rows(const SparseMergeTask& task) {
  const Tensor lengths = allocate_tensor("sparse", {task.a.pointers.size() - 1}, int32, backend());
  for_rows(task, [&, counts = elements<int32_t>(lengths)](int64_t begin, int64_t end) {
    Merger merger(task);
    for (int64_t row = begin; row < end; ++row) counts[row] = merger.count(row);
  });
  SparseRows result = task.allocate(lengths);
  const RawRows<T> to(result);
  for_rows(task, [&](int64_t begin, int64_t end) {
    Merger merger(task);
    for (int64_t row = begin; row < end; ++row)
      merger.fill(row, to.indices + to.pointers[row], to.values + to.pointers[row]);
  });
  return result;
}

}  // namespace

SparseRows merge_sparse(const SparseMergeTask& task) {
  return with_sparse_type(task.a.values.dtype(), [&]<class T>(T /*zero*/) {
    return task.multiplies ? merge_rows<T, RowProduct<T>>(task) : merge_rows<T, RowSum<T>>(task);
  });
}

}  // namespace numweft::cpu
