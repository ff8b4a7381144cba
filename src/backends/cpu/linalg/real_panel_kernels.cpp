// Each step is left-looking: four columns stay in the L1 cache while the earlier ones update them,
// four at a time. So sixteen multiply-adds share eight loads and four stores.

#include <hwy/cache_control.h>

#include <atomic>
#include <cmath>
#include <thread>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/linalg/real_panels.h"
#include "backends/cpu/linalg/step_arithmetic.h"
#include "backends/cpu/runtime/cache.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "primitives/linalg/panel_steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/real_panel_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/linalg/quads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

Grid grid_of(const Tensor& x, int64_t item, int64_t row = 0, int64_t column = 0) {
  const Dims& strides = x.strides();
  return {address_of(x) +
              (item * strides[0] + row * strides[1] + column * strides[2]) * itemsize(x.dtype()),
          strides[1], strides[2]};
}

template <class T>
T& at(const Grid& grid, int64_t row, int64_t column = 0) {
  return reinterpret_cast<T*>(grid.data)[row * grid.row_stride + column * grid.column_stride];
}

/// The first row from j on with the largest magnitude in column j.
template <class T>
int64_t find_pivot(const Quads<T>& a, int64_t j) {
  const typename Quads<T>::Tag tag;
  const T peak = a.peak(j + 1, j);
  if (!(peak > std::abs(a[j][j]))) return j;
  for (int64_t i = j + 1;; i += Quads<T>::kLanes) {
    const auto x = hn::LoadN(tag, a[j] + i, a.rows - i);
    const int64_t lane = hn::FindFirstTrue(tag, hn::Eq(hn::Abs(x), hn::Set(tag, peak)));
    if (lane >= 0) return i + lane;
    if (i + Quads<T>::kLanes >= a.rows) return j;
  }
}

template <class T>
HWY_NOINLINE void lu(const Quads<T>& a, const Grid& pivots, int64_t origin) {
  for (int64_t first = 0; first < a.columns; first += kQuad) {
    for (int64_t done = 0; done < std::min(first, a.rows); done += kQuad) {
      Weights<T> w;
      for (int c = 0; c < kQuad; ++c) {
        T* const x = a[first + c] + done;
        for (int k = 0; k < kQuad; ++k) {
          w[k][c] = x[k];
          for (int i = 0; i < k; ++i) w[k][c] -= a[done + i][done + k] * w[i][c];
        }
      }
      a.subtract(done + kQuad, first, a[done], w);
      for (int c = 0; c < kQuad; ++c) {
        for (int k = 0; k < kQuad; ++k) a[first + c][done + k] = w[k][c];
      }
    }
    for (int64_t j = first; j < std::min({first + kQuad, a.rows, a.columns}); ++j) {
      const int64_t row = find_pivot(a, j);
      at<int32_t>(pivots, j) = static_cast<int32_t>(row + origin);
      for (int64_t c = 0; row != j && c < a.columns; ++c) std::swap(a[c][j], a[c][row]);
      a.eliminate(j + 1, j, a[j][j] == 0 ? 1 : a[j][j], [&](int64_t c) { return a[c][j]; });
    }
  }
}

template <class T>
HWY_NOINLINE void cholesky(const Quads<T>& a) {
  for (int64_t first = 0; first < a.columns; first += kQuad) {
    for (int64_t done = 0; done < first; done += kQuad) {
      Weights<T> w;
      for (int k = 0; k < kQuad; ++k) std::copy_n(a[done + k] + first, kQuad, w[k].begin());
      a.subtract(first, first, a[done], w);
    }
    for (int64_t j = first; j < std::min(first + kQuad, a.columns); ++j) {
      const T root = std::sqrt(a[j][j] > 0 ? a[j][j] : std::numeric_limits<T>::quiet_NaN());
      a.eliminate(j + 1, j, root, [&](int64_t c) { return a[j][c] / root; });
      a[j][j] = root;
    }
  }
}

template <class T>
HWY_NOINLINE void substitute(const Quads<T>& x, const Grid& lower, bool is_unit) {
  const auto factor = [&](int64_t c, int64_t k) { return c < x.columns ? at<T>(lower, c, k) : 0; };
  for (int64_t first = 0; first < x.columns; first += kQuad) {
    for (int64_t done = 0; done < first; done += kQuad) {
      Weights<T> w;
      for (int c = 0; c < kQuad; ++c) {
        for (int k = 0; k < kQuad; ++k) w[k][c] = factor(first + c, done + k);
      }
      x.subtract(0, first, x[done], w);
    }
    for (int64_t j = first; j < std::min(first + kQuad, x.columns); ++j)
      x.eliminate(0, j, is_unit ? 1 : factor(j, j), [&](int64_t c) { return factor(c, j); });
  }
}

/// Four Householder reflectors: their factors, and the inner products of their vectors.
template <class T>
struct Block {
  std::array<T, kQuad> tau{};
  Weights<T> overlaps;

  /// Their vectors start at row `top`, and have zeros above.
  HWY_INLINE void apply(const T* vectors, int64_t top, const Quads<T>& x, int64_t column,
                        bool is_transposed) const {
    Weights<T> w = x.products(top, column, vectors);
    for (int step = 0; step < kQuad; ++step) {
      const int k = is_transposed ? step : kQuad - 1 - step;
      for (int c = 0; c < kQuad; ++c) {
        for (int earlier = 0; earlier < step; ++earlier) {
          const int i = is_transposed ? earlier : kQuad - 1 - earlier;
          w[k][c] -= overlaps[k][i] * w[i][c];
        }
        w[k][c] *= tau[k];
      }
    }
    x.subtract(top, column, vectors, w);
  }
};

/// Turns column j into a Householder vector from row j on, and applies it to the rest of its four.
template <class T>
HWY_INLINE auto make_reflector(const Quads<T>& a, int64_t j) {
  const typename Quads<T>::Tag tag;
  T* const v = a[j];
  const T first = v[j];
  // Scaling by a power of two is exact, and keeps the sum of squares in range.
  const T peak = std::max(a.peak(j, j), std::numeric_limits<T>::min());
  const T unit =
      std::ldexp(T{1}, std::min(std::ilogb(peak), std::numeric_limits<T>::max_exponent - 2));
  const auto scale = hn::Set(tag, 1 / unit);
  auto squares = hn::Zero(tag);
  a.each_vector(j + 1, [&](int64_t i, const auto& keep) HWY_ATTR {
    const auto x = keep(hn::Mul(hn::Load(tag, v + i), scale), hn::Zero(tag));
    hn::Store(x, tag, v + i);
    squares = hn::MulAdd(x, x, squares);
  });
  const StepArithmetic<T> math;
  const panel_steps::Reflector reflector(math, first, unit, hn::ReduceSum(tag, squares));
  const auto factor = hn::Set(tag, reflector.factor);
  a.each_vector(j + 1, [&](int64_t i, const auto& /*keep*/) HWY_ATTR {
    hn::Store(hn::Mul(hn::Load(tag, v + i), factor), tag, v + i);
  });
  v[j] = 1;
  a.eliminate(j, j, 1, [&](int64_t c) HWY_ATTR {
    auto sums = hn::Zero(tag);
    a.each_vector(j, [&](int64_t i, const auto& keep) HWY_ATTR {
      sums = keep(hn::MulAdd(hn::Load(tag, v + i), hn::Load(tag, a[c] + i), sums), sums);
    });
    return reflector.tau * hn::ReduceSum(tag, sums);
  });
  return reflector;
}

/// Householder QR of a panel, four columns at a time.
template <class T>
class Householder {
 public:
  Householder(const Quads<T>& a, const Grid& tau)
      : a_(a),
        tau_(tau),
        count_(std::min(a.rows, a.columns)),
        blocks_(ceil_div(count_, kQuad)),
        triangle_(count_ * count_) {}

  void run() {
    for (int64_t first = 0; first < a_.columns; first += kQuad) factor(first, [](int64_t) {});
    for (int64_t j = 0; j < count_; ++j) std::copy_n(&triangle_[j * count_], j + 1, a_[j]);
  }

  /// The same arithmetic as a pipeline, for a tall or square panel with contiguous columns. A
  /// thread takes the next four columns, and applies the earlier reflectors as soon as they are
  /// ready.
  void run_on_threads(const Grid& panel, int64_t threads) {
    alignas(kCacheLine) std::atomic<int64_t> next = 0;
    alignas(kCacheLine) std::atomic<int64_t> factored = 0;
    const auto wait_for = [&](int64_t column) {
      for (int spins = 0; factored.load(std::memory_order_acquire) <= column; ++spins)
        spins < 1000 ? hwy::Pause() : std::this_thread::yield();
    };
    parallel_ranges(threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) HWY_ATTR {
      for (int64_t first = 0; (first = next.fetch_add(kQuad)) < count_;) {
        a_.load_columns(panel, first, first + kQuad);
        factor(first, wait_for);
        factored.store(first + kQuad, std::memory_order_release);
        a_.store_columns(panel, first, first + kQuad);
        for (int64_t j = first; j < std::min(first + kQuad, count_); ++j)
          std::copy_n(&triangle_[j * count_], j + 1, &at<T>(panel, 0, j));
      }
    });
  }

 private:
  HWY_NOINLINE void factor(int64_t first, FunctionRef<void(int64_t)> wait_for) {
    for (int64_t done = 0; done < std::min(first, count_); done += kQuad) {
      wait_for(done);
      blocks_[done / kQuad].apply(a_[done], done, a_, first, true);
    }
    if (first >= count_) return;
    Block<T>& block = blocks_[first / kQuad];
    for (int64_t j = first; j < std::min(first + kQuad, count_); ++j) {
      std::copy_n(a_[j], j, &triangle_[j * count_]);
      std::fill_n(a_[j], j, 0);
      const auto reflector = make_reflector(a_, j);
      at<T>(tau_, j) = block.tau[j - first] = reflector.tau;
      triangle_[j * count_ + j] = reflector.diagonal;
    }
    if (first + kQuad < a_.columns) block.overlaps = a_.products(first, first, a_[first]);
  }

  const Quads<T>& a_;
  Grid tau_;
  int64_t count_;
  std::vector<Block<T>> blocks_;
  /// R waits here, while zeros and ones take its place.
  std::vector<T> triangle_;
};

/// How many threads are worth a pipeline over one panel. Each needs several quads, since a quad's
/// own factorisation takes as long as applying a few others does.
int64_t pipeline_threads(const PanelTask& task) {
  constexpr int64_t kColumnsOfAThread = 12;
  const Dims& shape = task.panel.shape();
  // Each quad crosses between cores, which a small panel does not repay.
  const bool is_large = shape[1] >= 128 && (shape[2] >= 96 || shape[1] >= 1024);
  const bool suits = task.step == PanelStep::kHouseholder && shape[0] == 1 && is_large &&
                     task.panel.strides()[1] == 1 && shape[1] >= shape[2];
  return suits ? std::min<int64_t>(threads_at_hand(), shape[2] / kColumnsOfAThread) : 1;
}

/// `x` starts at column `origin` of the panel. An identity's columns skip the later reflectors.
template <class T>
HWY_NOINLINE void reflect(const Quads<T>& v, const Grid& tau, const Quads<T>& x, int64_t origin,
                          bool is_identity) {
  std::vector<Block<T>> blocks(ceil_div(v.columns, kQuad));
  for (int64_t j = 0; j < v.columns; ++j) {
    std::fill_n(v[j], j, 0);
    v[j][j] = 1;
    blocks[j / kQuad].tau[j % kQuad] = at<T>(tau, j);
  }
  for (int64_t top = 0; top < v.columns; top += kQuad)
    blocks[top / kQuad].overlaps = v.products(top, top, v[top]);
  for (int64_t first = 0; first < x.columns; first += kQuad) {
    for (int64_t top = (std::ssize(blocks) - 1) * kQuad; top >= 0; top -= kQuad) {
      if (!is_identity || top < origin + first + kQuad)
        blocks[top / kQuad].apply(v[top], top, x, first, false);
    }
  }
}

/// A thread takes some columns of a matrix, and its own copy of the vectors.
template <class T>
void reflect_all(const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  const int64_t count = task.side->shape()[1];
  const int64_t work = shape[1] * shape[2] * count;
  const int64_t pieces =
      std::clamp<int64_t>(work / (32 * kGrainSize), 1, ceil_div(threads_at_hand(), shape[0]));
  const int64_t width = round_up(ceil_div(shape[2], pieces), 2 * kQuad);
  const int64_t across = ceil_div(shape[2], width);
  parallel_ranges(shape[0] * across, ceil_div(4 * kGrainSize, work / across + 2048),
                  [&](int64_t begin, int64_t end) HWY_ATTR {
                    Quads<T> v(shape[1], count);
                    Quads<T> x(shape[1], std::min(width, shape[2]));
                    for (int64_t i = begin; i < end; ++i) {
                      const int64_t first = i % across * width;
                      const Grid given = grid_of(task.panel, i / across, 0, first);
                      x.load(given, shape[1], std::min(width, shape[2] - first));
                      v.load(grid_of(*task.reflectors, i / across), shape[1], count);
                      reflect(v, grid_of(*task.side, i / across), x, first, task.is_identity);
                      x.store(given);
                    }
                  });
}

template <class T>
void run_as(const PanelTask& task) {
  if (task.step == PanelStep::kReflect) return reflect_all<T>(task);
  constexpr int64_t kIndependentRows = 128;
  const Dims& shape = task.panel.shape();
  if (const int64_t threads = pipeline_threads(task); threads > 1) {
    Quads<T> a(shape[1], shape[2]);
    a.resize(shape[1], shape[2]);
    return Householder<T>(a, grid_of(*task.side, 0))
        .run_on_threads(grid_of(task.panel, 0), threads);
  }
  const int64_t height =
      task.has_independent_rows() ? std::min(shape[1], kIndependentRows) : shape[1];
  const int64_t pieces = ceil_div(shape[1], height);
  const int64_t work = (height + 64) * shape[2] * (shape[2] + 16);
  parallel_ranges(shape[0] * pieces, ceil_div(16 * kGrainSize, work),
                  [&](int64_t begin, int64_t end) HWY_ATTR {
                    Quads<T> a(height, shape[2]);
                    for (int64_t i = begin; i < end; ++i) {
                      const int64_t first = i % pieces * height;
                      const Grid given = grid_of(task.panel, i / pieces, first);
                      const Grid side = task.side ? grid_of(*task.side, i / pieces) : Grid{};
                      a.load(given, std::min(height, shape[1] - first), shape[2]);
                      switch (task.step) {
                        case PanelStep::kLu: lu(a, side, task.origin); break;
                        case PanelStep::kCholesky: cholesky(a); break;
                        case PanelStep::kHouseholder: Householder<T>(a, side).run(); break;
                        default: substitute(a, side, task.step == PanelStep::kSubstituteUnit);
                      }
                      a.store(given);
                    }
                  });
}

}  // namespace

void run_quads(const PanelTask& task) {
  task.panel.dtype() == float32 ? run_as<float>(task) : run_as<double>(task);
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(run_quads);

bool run_real_panel(const PanelTask& task) {
  const bool is_common =
      task.step == PanelStep::kReflect ||
      (task.step <= PanelStep::kHouseholder && task.step != PanelStep::kExchange);
  if (is_complex(task.panel.dtype()) || !is_common) return false;
  HWY_DYNAMIC_DISPATCH(run_quads)(task);
  return true;
}

int64_t widest_panel(PanelStep step, const Tensor& matrices) {
  const int64_t rows = matrices.shape()[1];
  if (is_complex(matrices.dtype())) return step == PanelStep::kReflect ? 0 : rows > 32 ? 16 : 32;
  if (step == PanelStep::kSubstitute) return 64;
  // The panel should stay in the L2 cache. Reflectors do twice the arithmetic on each element, and
  // can wait longer for it.
  const bool reflects = step == PanelStep::kReflect || step == PanelStep::kHouseholder;
  const int64_t bytes = (reflects ? 1536 : 768) << 10;
  const int64_t fitting = bytes / std::max<int64_t>(rows * itemsize(matrices.dtype()), 1);
  if (step == PanelStep::kReflect) return fitting < 16 ? 0 : std::min<int64_t>(fitting, 192);
  return std::clamp<int64_t>(fitting / 16 * 16, 16, reflects ? 192 : 128);
}

}  // namespace numweft::cpu
#endif
