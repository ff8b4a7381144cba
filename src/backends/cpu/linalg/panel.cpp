// Runs the panel steps. A thread takes whole matrices, with their columns contiguous.

#include <algorithm>
#include <complex>

#include "backends/cpu/kernels.h"
#include "backends/cpu/linalg/real_panels.h"
#include "backends/cpu/linalg/step_arithmetic.h"
#include "backends/cpu/runtime/memory.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "core/strided_copy.h"
#include "primitives/linalg/panel_steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/panel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

/// The number of independent accumulators, which lets the compiler vectorise a reduction.
constexpr int kWays = 16;

template <class T>
struct Machine : StepArithmetic<T> {
  using Real = StepArithmetic<T>::Real;
  static constexpr int64_t zero = 0;

  T* elements;
  int64_t column_stride;
  int64_t rows;
  int64_t columns;
  Grid side_grid;
  int64_t side_rows;
  int64_t side_columns;
  int64_t origin;

  T at(int64_t r, int64_t c) const { return elements[r + c * column_stride]; }
  void set(int64_t r, int64_t c, T value) const { elements[r + c * column_stride] = value; }
  template <class U>
  U& side_at(int64_t r, int64_t c) const {
    return reinterpret_cast<U*>(
        side_grid.data)[r * side_grid.row_stride + c * side_grid.column_stride];
  }
  T side(int64_t r, int64_t c) const { return side_at<T>(r, c); }
  void set_side(int64_t j, T value) const { side_at<T>(j, 0) = value; }
  void set_side(int64_t r, int64_t c, T value) const { side_at<T>(r, c) = value; }
  void exchange() const {
    for (int64_t j = 0; j < side_rows; ++j) {
      const int64_t other = std::clamp<int64_t>(side_at<int32_t>(j, 0) - origin, 0, columns - 1);
      T* const column = elements + j * column_stride;
      if (other != j) std::swap_ranges(column, column + rows, elements + other * column_stride);
    }
  }
  void set_pivot(int64_t j, int64_t row) const {
    side_at<int32_t>(j, 0) = static_cast<int32_t>(row + origin);
  }

  static void loop(int64_t begin, int64_t end, const auto& body) {
    for (int64_t i = begin; i < end; ++i) body(i);
  }
  static void each(int64_t begin, int64_t end, const auto& body) { loop(begin, end, body); }
  static void each_pair(int64_t first_row, int64_t end_row, int64_t first, int64_t end,
                        const auto& body) {
    if (end_row == first_row + 1) return loop(first, end, [&](int64_t c) { body(first_row, c); });
    for (int64_t c = first; c < end; ++c) {
#pragma GCC ivdep
      for (int64_t r = first_row; r < end_row; ++r) body(r, c);
    }
  }
  static void when(bool condition, const auto& body) {
    if (condition) body();
  }
  static void sync() {}

  static auto sum(int64_t begin, int64_t end, const auto& term) {
    using Sum = decltype(term(begin));
    Sum total{};
    if (end - begin >= 2 * kWays) {
      std::array<Sum, kWays> sums{};
      for (; begin + kWays <= end; begin += kWays) {
        for (int i = 0; i < kWays; ++i) sums[i] += term(begin + i);
      }
      for (const Sum part : sums) total += part;
    }
    for (; begin < end; ++begin) total += term(begin);
    return total;
  }

  static std::pair<Real, int64_t> largest(int64_t begin, int64_t end, const auto& measure) {
    std::pair best(measure(begin), begin);
    if (end - begin >= 4 * kWays) {
      std::array<Real, kWays> peaks;
      std::array<int64_t, kWays> starts;
      peaks.fill(best.first);
      starts.fill(begin);
      for (; begin + kWays <= end; begin += kWays) {
#pragma GCC unroll 1
        for (int i = 0; i < kWays; ++i) {
          const Real next = measure(begin + i);
          starts[i] = next > peaks[i] ? begin : starts[i];
          peaks[i] = next > peaks[i] ? next : peaks[i];
        }
      }
      for (int i = 0; i < kWays; ++i) {
        const bool is_earlier = peaks[i] == best.first && starts[i] + i < best.second;
        if (peaks[i] > best.first || is_earlier) best = {peaks[i], starts[i] + i};
      }
    }
    for (; begin < end; ++begin) {
      if (const Real next = measure(begin); next > best.first) best = {next, begin};
    }
    return best;
  }

  void subtract(int64_t first_row, int64_t end_row, int64_t first, int64_t end, int64_t j,
                const auto& factor_of) const {
    const T* const source = elements + j * column_stride;
    for (int64_t c = first; c < end; ++c) {
      const T factor = factor_of(c);
      T* const column = elements + c * column_stride;
#pragma GCC ivdep
      for (int64_t r = first_row; r < end_row; ++r) column[r] -= this->times(source[r], factor);
    }
  }

  void subtract_sum(int64_t first_row, int64_t c, int64_t first, int64_t end,
                    const auto& factor_of) const {
    for (int64_t j = first; j < end; ++j)
      subtract(first_row, rows, c, c + 1, j, [&](int64_t /*column*/) { return factor_of(j); });
  }
};

/// The steps are generic templates, and are compiled for this instruction set only by being
/// inlined.
template <class T>
[[gnu::flatten]] HWY_NOINLINE void run_step(Machine<T> machine, PanelStep step) {
  panel_steps::run(machine, step);
}

Grid grid_of(const Tensor& x, int64_t item, int64_t row) {
  const Dims& strides = x.strides();
  return {address_of(x) + (item * strides[0] + row * strides[1]) * itemsize(x.dtype()), strides[1],
          strides[2]};
}

template <class T>
void run_as(const PanelTask& task) {
  constexpr int64_t kIndependentRows = 256;
  const Dims& shape = task.panel.shape();
  const int64_t columns = shape[2];
  const int64_t height =
      task.has_independent_rows() ? std::min(shape[1], kIndependentRows) : shape[1];
  const int64_t pieces = ceil_div(shape[1], height);
  const int64_t side_rows = task.side ? task.side->shape()[1] : 0;
  const bool packs = task.panel.strides()[1] != 1 && height > 1;
  // Columns a power of two apart would share cache sets.
  const int64_t pitch = height < 64 ? height : round_up(height, 32) + 16;
  const int64_t side_columns = task.side ? task.side->shape()[2] : 0;
  const int64_t work_of_a_row = task.step == PanelStep::kExchange ? side_rows
                                : task.is_banded() ? columns * (height + side_columns)
                                                   : columns * columns;
  const int64_t work = height * work_of_a_row + 64;
  parallel_ranges(
      shape[0] * pieces, ceil_div(2 * kGrainSize, work), [&](int64_t begin, int64_t end) {
        const Scratch packed(packs ? pitch * columns * sizeof(T) : 0);
        for (int64_t i = begin; i < end; ++i) {
          const int64_t first = i % pieces * height;
          const int64_t rows = std::min(height, shape[1] - first);
          const Grid given = grid_of(task.panel, i / pieces, first);
          const Grid used = packs ? Grid{packed.data(), 1, pitch} : given;
          if (packs)
            strided_copy({used.data, pitch, 1}, {given.data, given.column_stride, given.row_stride},
                         columns, rows, sizeof(T));
          const Machine<T> machine{{},
                                   reinterpret_cast<T*>(used.data),
                                   used.column_stride,
                                   rows,
                                   columns,
                                   task.side ? grid_of(*task.side, i / pieces, 0) : Grid{},
                                   side_rows,
                                   side_columns,
                                   task.origin};
          run_step(machine, task.step);
          if (packs) strided_copy(given, used, rows, columns, sizeof(T));
        }
      });
}

}  // namespace

void run_panel(const PanelTask& task) {
  switch (task.panel.dtype()) {
    case float32: return run_as<float>(task);
    case float64: return run_as<double>(task);
    case complex64: return run_as<std::complex<float>>(task);
    default: return run_as<std::complex<double>>(task);
  }
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(run_panel);

void panel(const PanelTask& task) {
  if (!run_real_panel(task)) HWY_DYNAMIC_DISPATCH(run_panel)(task);
}

}  // namespace numweft::cpu
#endif
