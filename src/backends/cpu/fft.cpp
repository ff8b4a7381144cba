// Each lane of a vector has a line of its own, so no pass shuffles.

#include "core/fft.h"

#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/strided_copy.h"
#include "backends/cpu/thread_pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fft.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

/// With wider vectors, the lines would overflow the L2 cache.
constexpr int kVectorBytes = std::min<int>(HWY_MAX_BYTES, 32);

using Floats [[gnu::vector_size(kVectorBytes)]] = float;
using Doubles [[gnu::vector_size(kVectorBytes)]] = double;

template <class T>
class Transformer {
 public:
  static constexpr int64_t kLanes = kVectorBytes / sizeof(T);

  explicit Transformer(const FftTask& task)
      : task_(task),
        n_(task.length),
        memory_(2 * (n_ + 1) * sizeof(Number)),
        roots_(reinterpret_cast<const Root*>(address_of(task.roots))),
        from_(reinterpret_cast<Number*>(memory_.data())),
        to_(from_ + n_ + 1) {}

  void transform(int64_t first_line) {
    const int64_t lines = std::min(kLanes, task_.lines - first_line);
    const auto in_memory = [&](const Tensor& x, int64_t count) {
      return Grid{address_of(x) + first_line * count * sizeof(Root), 2 * count, 1};
    };
    const auto in_lanes = [](Number* numbers) {
      return Grid{reinterpret_cast<std::byte*>(numbers), 1, kLanes};
    };
    const auto transposed = [](const Grid& grid) {
      return Grid{grid.data, grid.column_stride, grid.row_stride};
    };
    const int64_t inputs = n_ + (task_.kind == FftKind::kToReal ? 1 : 0);
    const int64_t outputs = n_ + (task_.kind == FftKind::kFromReal ? 1 : 0);
    if (lines < kLanes) std::fill_n(from_, inputs, Number{});
    strided_copy(transposed(in_lanes(from_)), transposed(in_memory(task_.input, inputs)),
                 2 * inputs, lines, sizeof(T));
    if (task_.kind == FftKind::kToReal) tangle();
    const FftPasses passes(n_);
    span_ = 1;
    run_passes(passes, std::make_index_sequence<kFftRadices.size()>());
    finish();
    strided_copy(in_memory(task_.output, outputs), in_lanes(from_), lines, 2 * outputs, sizeof(T));
  }

 private:
  using Vector = std::conditional_t<std::is_same_v<T, float>, Floats, Doubles>;
  using Number = stockham::Complex<Vector>;
  using Root = stockham::Complex<T>;

  template <size_t... kIndices>
  void run_passes(const FftPasses& passes, std::index_sequence<kIndices...> /*indices*/) {
    (run<kFftRadices[kIndices]>(passes.counts[kIndices]), ...);
  }

  template <int kRadix>
  void run(int count) {
    const int64_t part = n_ / kRadix;
    for (; count > 0; --count, span_ *= kRadix, std::swap(from_, to_)) {
      const int64_t span = span_;
      const int64_t step = task_.roots.size() / (span * kRadix);
      const Root* const roots = roots_;
      for (int64_t start = 0; start < part; start += span) {
        const Number* const from = from_ + start;
        Number* const to = to_ + start * kRadix;
        for (int64_t k = 0; k < span; ++k) {
          std::array<Number, kRadix> a;
#pragma GCC unroll 8
          for (int r = 0; r < kRadix; ++r)
            a[r] = r == 0 || k == 0 ? from[k + r * part] : from[k + r * part] * roots[k * r * step];
          stockham::butterfly<T>(a);
#pragma GCC unroll 8
          for (int r = 0; r < kRadix; ++r) to[k + r * span] = a[r];
        }
      }
    }
  }

  void tangle() {
    from_[0].im = from_[n_].im = Vector{};
    for (int64_t k = 0; k < n_; ++k)
      to_[k] = untangled(from_[k], from_[n_ - k], Root{-roots_[k].re, roots_[k].im});
    std::swap(from_, to_);
  }

  /// The inverse is the forward transform, read backward.
  void finish() {
    const auto scale = static_cast<T>(task_.scale);
    from_[n_] = from_[0];
    if (task_.kind == FftKind::kFromReal) {
      for (int64_t k = 0; k <= n_; ++k)
        to_[k] = scaled(untangled(from_[k], from_[n_ - k], roots_[k]), scale / 2);
    } else if (task_.is_inverse || scale != 1) {
      for (int64_t k = 0; k < n_; ++k) to_[k] = scaled(from_[task_.is_inverse ? n_ - k : k], scale);
    } else {
      return;
    }
    std::swap(from_, to_);
  }

  const FftTask& task_;
  int64_t n_;
  Scratch memory_;
  const Root* roots_;
  Number* from_;
  Number* to_;
  /// The length of the transforms that the passes so far have made.
  int64_t span_ = 1;
};

template <class T>
void transform_all(const FftTask& task) {
  constexpr int64_t kLanes = Transformer<T>::kLanes;
  parallel_ranges(ceil_div(task.lines, kLanes), ceil_div(kGrainSize / 4, kLanes * task.length),
                  [&](int64_t begin, int64_t end) {
                    Transformer<T> transformer(task);
                    for (int64_t i = begin; i < end; ++i) transformer.transform(i * kLanes);
                  });
}

}  // namespace

void transform_lines(const FftTask& task) {
  task.roots.dtype() == complex64 ? transform_all<float>(task) : transform_all<double>(task);
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(transform_lines);

void fft(const FftTask& task) { HWY_DYNAMIC_DISPATCH(transform_lines)(task); }

}  // namespace numweft::cpu
#endif
