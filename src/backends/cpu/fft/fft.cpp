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

template <class T>
void store_spectra(const FftTask& task, const FftPlan<T>& plan, const Number<T>* x,
                   const Lines<T>& output, int64_t first, int64_t lines) {
  using N = Number<T>;
  const int32_t* const places = plan.places.data();
  const auto scale = static_cast<T>(task.scale);
  if (task.kind == FftKind::kFromReal) {
    const Complex<T>* const roots = numbers_of<T>(task.roots);
    return store_lines<T>(output[first].first, lines, output.length,
                          [=, n = task.length](int64_t k) HWY_ATTR {
                            return x[places[k == n ? 0 : k]]
                                .untangled(x[places[k == 0 ? 0 : n - k]], N::all(roots[k]), false)
                                .scaled(scale / 2);
                          });
  }
  store_lines<T>(output[first].first, lines, output.length,
                 [=, swaps = task.is_inverse || task.filter, factors = output.factors](int64_t k)
                     HWY_ATTR {
                       const N z = x[places[k]].swapped_if(swaps).scaled(scale);
                       return factors != nullptr ? z * N::all(factors[k]) : z;
                     });
}

/// Turns the spectra of real lines into those of complex lines of half the length.
template <class T>
void tangle(Number<T>* x, int64_t n, const Complex<T>* roots) {
  x[0].im = x[n].im = hn::Zero(hn::ScalableTag<T>());
  for (int64_t k = 0; k <= n / 2; ++k) {
    const Number<T> own = x[k];
    const Number<T> mirror = x[n - k];
    const auto root = Number<T>::all(roots[k]);
    x[n - k] = mirror.untangled(own, root.mirrored(), true).swapped_if(true);
    x[k] = own.untangled(mirror, root, true).swapped_if(true);
  }
}

template <class T>
void transform_short(const FftTask& task) {
  using N = Number<T>;
  const int64_t n = task.length;
  const auto plan = FftPlan<T>::of(n);
  const Lines<T> input = Lines<T>::of(task, task.input, task.input_factors);
  const Lines<T> output = Lines<T>::of(task, task.output, task.output_factors);
  const bool swaps = task.is_inverse && task.kind == FftKind::kComplex;
  const auto transform_groups = [&](int64_t begin, int64_t end) HWY_ATTR {
    const Scratch memory((task.filter ? 2 : 1) * (n + kLanes<T>)*sizeof(N));
    N* const x = reinterpret_cast<N*>(memory.data());
    for (int64_t first = begin * kLanes<T>; first < end * kLanes<T>; first += kLanes<T>) {
      const int64_t lines = std::min(end * kLanes<T>, task.lines) - first;
      (input.are_real ? load_lines<true, T>
                      : load_lines<false, T>)(&input[first].first->re, lines,
                                              (input.are_real ? 1 : 2) * input.length,
                                              swaps && input.factors == nullptr, x);
      for (int64_t k = 0; input.factors != nullptr && k < input.length; ++k)
        x[k] = (x[k] * N::all(input.factors[k])).swapped_if(swaps);
      for (int64_t k = input.length; k < n; ++k) x[k] = N::all({});
      if (task.kind == FftKind::kToReal) tangle(x, n, numbers_of<T>(task.roots));
      transform(*plan, x);
      N* const result = task.filter ? x + n + kLanes<T> : x;
      if (task.filter) {
        const Complex<T>* const filter = numbers_of<T>(*task.filter);
        for (int64_t k = 0; k < n; ++k)
          result[k] = (x[plan->places[k]] * N::all(filter[k])).swapped_if(true);
        transform(*plan, result);
      }
      store_spectra(task, *plan, result, output, first, lines);
    }
  };
  const int64_t groups = ceil_div(task.lines, kLanes<T>);
  parallel_ranges(groups, grain_for(groups, plan->work()), transform_groups);
}

/// Lines that lie side by side go straight into the lanes.
template <class T>
void transform_strided(const FftTask& task) {
  using N = Number<T>;
  const int64_t n = task.length;
  const int64_t stride = task.stride;
  const auto plan = FftPlan<T>::of(n);
  const Lines<T> output = Lines<T>::of(task, task.output, {});
  const int64_t most = Columns<T>::groups_for(n, n * stride * sizeof(Complex<T>));
  const auto transform_groups = [&](int64_t begin, int64_t end) HWY_ATTR {
    const Scratch memory(most * (n + 1) * sizeof(N));
    const int64_t last = std::min(end * kLanes<T>, task.lines);
    for (int64_t line = begin * kLanes<T>, count = 0; line < last; line += count) {
      // The lanes that are past the end of a matrix's rows take the first columns of the next one.
      const int64_t own = stride - line % stride;
      count = std::min(std::clamp<int64_t>(own / kLanes<T>, 1, most) * kLanes<T>, last - line);
      const Columns<T> columns{reinterpret_cast<N*>(memory.data()), n, stride, count};
      const Complex<T>* const from =
          numbers_of<T>(task.input) + line / stride * stride * (n - 1) + line;
      columns.each(from, [=, swaps = task.is_inverse](int64_t at, int64_t lanes, N* x,
                                                      int64_t row) HWY_ATTR {
        N z = N::load(from + at, lanes);
        if (own < lanes) {
          const N next = N::load(from + at + stride * (n - 1), lanes);
          const auto is_own = hn::FirstN(typename N::Tag(), own);
          z = {hn::IfThenElse(is_own, z.re, next.re), hn::IfThenElse(is_own, z.im, next.im)};
        }
        x[row] = z.swapped_if(swaps);
      });
      N* x = columns.x;
      for (int64_t done = 0; done < count; done += kLanes<T>, x += columns.pitch()) {
        transform(*plan, x);
        store_spectra(task, *plan, x, output, line + done, last - line - done);
      }
    }
  };
  const int64_t groups = ceil_div(task.lines, kLanes<T>);
  parallel_ranges(groups, grain_for(groups, plan->work()), transform_groups);
}

template <class T>
void transform_all(const FftTask& task) {
  if (task.stride > 1) return transform_strided<T>(task);
  // Few lines would leave lanes or threads idle, where a line's own columns may fill them.
  const bool has_whole_vectors = task.length % (kLanes<T> * kLanes<T>) == 0;
  const bool fills_lanes =
      task.length >= 512 && task.lines < (has_whole_vectors ? 4 * kLanes<T> : kLanes<T>);
  task.length > TwiddleTable::kLongestListed || fills_lanes ? FourStepFft<T>(task).run()
                                                            : transform_short<T>(task);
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
