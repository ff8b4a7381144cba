// Sparse-dense products, in merge-path tiles, and sparse triangular solves.

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "backends/cpu/sparse/sparse_rows.h"
#include "base/host_complex.h"

namespace numweft::cpu {
namespace {

template <class T>
struct Rows : RawRows<T> {
  using RawRows<T>::RawRows;
  using RawRows<T>::indices;
  using RawRows<T>::values;

  /// The dot product of the entries from `begin` to `end` with a dense column, whose stride is
  /// `pitch`.
  [[gnu::always_inline]] T dot(int64_t begin, int64_t end, const T* x, int64_t pitch) const {
    const auto term = [&](int64_t i) { return times(values[i], x[indices[i] * pitch]); };
    T sum{};
    if (end - begin >= 8) {
      T other[3]{};
      for (; begin + 4 <= end; begin += 4) {
        sum += term(begin);
        other[0] += term(begin + 1);
        other[1] += term(begin + 2);
        other[2] += term(begin + 3);
      }
      sum = (sum + other[0]) + (other[1] + other[2]);
    }
    // A loop with no bound would be vectorised, which takes longer to set up than these terms do.
#pragma GCC unroll 7
    for (int i = 0; i < 7; ++i) {
      if (begin + i >= end) break;
      sum += term(begin + i);
    }
    return sum;
  }

  /// The same for every column of `x`. `kWidth` of the sums at a time stay in registers.
  template <int kWidth>
  void combine(int64_t begin, int64_t end, const T* x, int64_t columns, T* y,
               int64_t at = 0) const {
    for (; at + kWidth <= columns; at += kWidth) {
      T sums[kWidth]{};
      for (int64_t i = begin; i < end; ++i) {
        const T* const row = x + indices[i] * columns + at;
#pragma GCC unroll 32
        for (int c = 0; c < kWidth; ++c) sums[c] += times(values[i], row[c]);
      }
      std::copy_n(sums, kWidth, y + at);
    }
    if constexpr (kWidth > 1) combine<(kWidth + 3) / 4>(begin, end, x, columns, y, at);
  }
};

template <class T>
T pairwise_sum(const T* terms, int64_t count, int64_t pitch) {
  if (count == 1) return *terms;
  const int64_t half = count / 2;
  return pairwise_sum(terms, half, pitch) + pairwise_sum(terms + half * pitch, count - half, pitch);
}

template <class T>
void multiply(const SparseProductTask& task) {
  struct Start {
    int32_t row;
    int32_t entry;
  };
  const Rows<T> matrix(task.matrix);
  const Start* const starts = elements<Start>(task.tiles);
  const T* const x = elements<T>(task.x);
  T* const y = elements<T>(task.y);
  const int64_t columns = task.x.shape()[1];
  std::vector<T> carries(task.has_carries() ? task.tile_count() * columns : 0);

  const auto run_tiles = [&](int64_t first, int64_t last, const auto& store) {
    for (int64_t tile = first; tile < last; ++tile) {
      const Start next = starts[tile + 1];
      int64_t begin = starts[tile].entry;
      for (int64_t row = starts[tile].row; row < next.row; ++row) {
        const int64_t end = matrix.pointers[row + 1];
        store(begin, end, y, row);
        begin = end;
      }
      if (begin < next.entry) store(begin, next.entry, carries.data(), tile);
    }
  };
  const int64_t grain = ceil_div(kGrainSize, SparseProductTask::kTile * columns);
  parallel_ranges(task.tile_count(), grain, [&](int64_t first, int64_t last) {
    if (columns == 1) {
      run_tiles(first, last, [matrix, x](int64_t begin, int64_t end, T* to, int64_t row) {
        to[row] = matrix.dot(begin, end, x, 1);
      });
    } else {
      run_tiles(first, last, [&](int64_t begin, int64_t end, T* to, int64_t row) {
        matrix.template combine<128 / sizeof(T)>(begin, end, x, columns, to + row * columns);
      });
    }
  });

  for (int64_t tile = 1; task.has_carries() && tile < task.tile_count(); ++tile) {
    const int64_t row = starts[tile].row;
    if (starts[tile].entry == matrix.pointers[row] || starts[tile + 1].row == row) continue;
    const int64_t first = (matrix.pointers[row] + row) / SparseProductTask::kTile;
    for (int64_t c = 0; c < columns; ++c)
      y[row * columns + c] += pairwise_sum(&carries[first * columns + c], tile - first, columns);
  }
}

template <class T>
void solve(const SubstitutionTask& task) {
  const Rows<T> triangle(task.triangle);
  const T* const diagonal = elements<T>(task.diagonal);
  const int64_t rows = task.b.shape()[0];
  const int64_t columns = task.b.shape()[1];
  // Each thread takes at least a cache line's width of columns, to limit false sharing.
  parallel_ranges(columns, 64 / sizeof(T), [&](int64_t first, int64_t last) {
    const T* const b = elements<T>(task.b);
    T* const x = elements<T>(task.x);
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t row = task.is_lower ? i : rows - 1 - i;
      for (int64_t c = first; c < last; ++c) {
        const T known =
            triangle.dot(triangle.pointers[row], triangle.pointers[row + 1], x + c, columns);
        x[row * columns + c] = (b[row * columns + c] - known) / diagonal[row];
      }
    }
  });
}

}  // namespace

void sparse_product(const SparseProductTask& task) {
  with_sparse_type(task.x.dtype(), [&]<class T>(T /*zero*/) { multiply<T>(task); });
}

void substitute(const SubstitutionTask& task) {
  with_sparse_type(task.x.dtype(), [&]<class T>(T /*zero*/) { solve<T>(task); });
}

}  // namespace numweft::cpu
