// The CPU's FFT. Short lines are transformed in batches, one in each SIMD lane, and long ones by
// the four-step algorithm.

#include "primitives/fft.h"

#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fft/fft.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/fft/fft_lanes-inl.h"
#include "backends/cpu/fft/long_fft-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

/// The longest line whose two copies in each lane stay in the L2 cache.
constexpr int64_t kLongestInLanes = 2048;
static_assert(kLongestInLanes == TwiddleTable::kLongestListed);

template <class T>
void transform_short(const FftTask& task) {
  const int64_t n = task.length;
  const int64_t inputs = n + (task.kind == FftKind::kToReal ? 1 : 0);
  const int64_t outputs = n + (task.kind == FftKind::kFromReal ? 1 : 0);
  const Root<T>* const roots = numbers_of<T>(task.roots);
  const auto scale = static_cast<T>(task.scale);
  const auto transform_groups = [&](int64_t begin, int64_t end) HWY_ATTR {
    Lanes<T> x(n, roots, task.roots.size());
    for (int64_t first = begin * kLanes<T>; first < end * kLanes<T>; first += kLanes<T>) {
      const int64_t lines = std::min(kLanes<T>, task.lines - first);
      x.load(numbers_of<T>(task.input) + first * inputs, lines, inputs);
      if (task.kind == FftKind::kToReal) {
        x[0].im = x[n].im = InLanes<T>{}.im;
        x.replace(n, [=, &x](int64_t k)
                         HWY_ATTR { return untangled(x[k], x[n - k], for_tangling(roots[k])); });
      }
      x.transform();
      x[n] = x[0];
      if (task.kind == FftKind::kFromReal) {
        x.replace(n + 1, [=, &x](int64_t k) HWY_ATTR {
          return scaled(untangled(x[k], x[n - k], roots[k]), scale / 2);
        });
      } else if (const bool is_inverse = task.is_inverse; is_inverse || scale != 1) {
        // The inverse is the forward transform, read backward.
        x.replace(n,
                  [=, &x](int64_t k) HWY_ATTR { return scaled(x[is_inverse ? n - k : k], scale); });
      }
      x.store(numbers_of<T>(task.output) + first * outputs, lines, outputs);
    }
  };
  parallel_ranges(ceil_div(task.lines, kLanes<T>), ceil_div(kGrainSize / 4, kLanes<T> * n),
                  transform_groups);
}

template <class T>
void transform_all(const FftTask& task) {
  task.length <= kLongestInLanes ? transform_short<T>(task) : FourStepFft<T>(task).run();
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
