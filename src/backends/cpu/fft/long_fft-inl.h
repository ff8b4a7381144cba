// The four-step FFT, which treats a long line as a matrix, and transforms its columns in SIMD
// lanes. Highway includes this once for each instruction set.

#if defined(NUMWEFT_LONG_FFT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_LONG_FFT_INL_H
#undef NUMWEFT_LONG_FFT_INL_H
#else
#define NUMWEFT_LONG_FFT_INL_H
#endif

#include <vector>

#include "backends/cpu/fft/fft_lanes-inl.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

/// The number of rows that makes the line's matrix as nearly square as possible.
inline int64_t rows_of_line(int64_t length) {
  auto rows = static_cast<int64_t>(std::sqrt(length));
  while (length % rows != 0) --rows;
  return rows;
}

/// Transforms the columns of a line's matrix into the rows of the output's, multiplies by twiddle
/// factors, and transforms the columns of that in place.
template <class T>
class FourStepFft {
 public:
  explicit FourStepFft(const FftTask& task)
      : task_(task),
        n_(task.length),
        rows_(rows_of_line(n_)),
        columns_(n_ / rows_),
        table_(task.kind, n_),
        fine_roots_(numbers_of<T>(task.roots)),
        root_step_(table_.n / n_),
        column_roots_(roots_of_length(rows_)),
        row_roots_(roots_of_length(columns_)),
        lane_roots_(rows_ * sizeof(Number)) {
    for (int64_t k = 0; k < rows_; ++k) {
      std::array<Root<T>, kLanes<T>> roots;
      for (int64_t lane = 0; lane < kLanes<T>; ++lane) roots[lane] = root(k * lane * root_step_);
      lane_root(k) = load(roots.data(), kLanes<T>);
    }
  }

  void run() const {
    // With fewer lines than threads, the lines are taken in turn, and each is transformed in
    // parallel.
    const bool shares_lines = task_.lines < get_num_threads();
    parallel_ranges(task_.lines, shares_lines ? task_.lines : 1, [&](int64_t begin, int64_t end) {
      const Scratch tangled(task_.kind == FftKind::kToReal ? (n_ + 1) * sizeof(Root<T>) : 0);
      for (int64_t line = begin; line < end; ++line)
        transform_line(line, reinterpret_cast<Root<T>*>(tangled.data()));
    });
  }

 private:
  using Number = InLanes<T>;
  using Tag = hn::FixedTag<T, kLanes<T>>;

  /// Loads `count` complex numbers into the first lanes. `step` is 1 or -1.
  static HWY_INLINE Number load(const Root<T>* from, int64_t count, int64_t step = 1) {
    Number x{};
    if (count == kLanes<T>) {
      const Tag tag;
      hn::Vec<Tag> re;
      hn::Vec<Tag> im;
      hn::LoadInterleaved2(tag, &from[step < 0 ? 1 - count : 0].re, re, im);
      hn::StoreU(step < 0 ? hn::Reverse(tag, re) : re, tag, reinterpret_cast<T*>(&x.re));
      hn::StoreU(step < 0 ? hn::Reverse(tag, im) : im, tag, reinterpret_cast<T*>(&x.im));
      return x;
    }
    for (int64_t i = 0; i < count; ++i) {
      x.re[i] = from[i * step].re;
      x.im[i] = from[i * step].im;
    }
    return x;
  }

  /// The hardware prefetcher cannot tell that the columns to the right will be read next.
  static HWY_INLINE Number load_and_prefetch(const Root<T>* from, int64_t count) {
    __builtin_prefetch(from + 2 * count - 1, 0, 2);
    return load(from, count);
  }

  static HWY_INLINE void store(const Number& x, Root<T>* to, int64_t count, int64_t step = 1) {
    if (count == kLanes<T>) {
      const Tag tag;
      const auto in_order = [&](const auto& part) HWY_ATTR {
        const hn::Vec<Tag> lanes = hn::LoadU(tag, reinterpret_cast<const T*>(&part));
        return step < 0 ? hn::Reverse(tag, lanes) : lanes;
      };
      return hn::StoreInterleaved2(in_order(x.re), in_order(x.im), tag,
                                   &to[step < 0 ? 1 - count : 0].re);
    }
    for (int64_t i = 0; i < count; ++i) to[i * step] = {x.re[i], x.im[i]};
  }

  /// Swapping real and imaginary parts before and after a forward transform gives the inverse.
  HWY_INLINE Number oriented(const Number& x) const {
    return task_.is_inverse ? Number{x.im, x.re} : x;
  }

  const Root<T>& coarse_root(int64_t k) const {
    return fine_roots_[table_.fine_count + (k >> table_.step_bits)];
  }
  const Root<T>* fine_root(int64_t k) const { return fine_roots_ + (k & (table_.step() - 1)); }

  HWY_INLINE Root<T> root(int64_t k) const {
    return coarse_root(k) + *fine_root(k) * coarse_root(k);
  }

  /// Root k, and those after it in the other lanes.
  HWY_INLINE Number roots_from(int64_t k) const {
    static_assert(kLanes<T> <= TwiddleTable::kSpare);
    const Root<T> coarse = coarse_root(k);
    const Number change = load(fine_root(k), kLanes<T>) * coarse;
    return {change.re + coarse.re, change.im + coarse.im};
  }

  std::vector<Root<T>> roots_of_length(int64_t length) const {
    std::vector<Root<T>> roots(length);
    for (int64_t k = 0; k < length; ++k) roots[k] = root(k * (table_.n / length));
    return roots;
  }

  /// The root of unity whose exponent, in each lane, is k times the lane's number.
  Number& lane_root(int64_t k) const { return reinterpret_cast<Number*>(lane_roots_.data())[k]; }

  void transform_line(int64_t line, Root<T>* tangled) const {
    const bool from_real = task_.kind == FftKind::kFromReal;
    const bool to_real = task_.kind == FftKind::kToReal;
    const Root<T>* const input = numbers_of<T>(task_.input) + line * (n_ + (to_real ? 1 : 0));
    Root<T>* const output = numbers_of<T>(task_.output) + line * (n_ + (from_real ? 1 : 0));
    if (to_real) untangle(input, tangled, {input[0].re, 0}, {input[n_].re, 0});
    first_step(to_real ? tangled : input, output);
    second_step(output, static_cast<T>(from_real ? task_.scale / 2 : task_.scale));
    if (from_real) untangle(output, output, output[0], output[0]);
  }

  /// Calls `work` for each batch of columns, with `Lanes` of as many elements as `roots`, the
  /// batch's first column, and its number of columns.
  void for_columns(const std::vector<Root<T>>& roots, const auto& work) const {
    const int64_t height = std::ssize(roots);
    const int64_t width = n_ / height;
    parallel_ranges(ceil_div(width, kLanes<T>), ceil_div(kGrainSize / 4, kLanes<T> * height),
                    [&](int64_t begin, int64_t end) HWY_ATTR {
                      Lanes<T> x(height, roots.data(), height);
                      for (int64_t i = begin * kLanes<T>; i < end * kLanes<T>; i += kLanes<T>)
                        work(x, i, std::min(kLanes<T>, width - i));
                    });
  }

  void first_step(const Root<T>* from, Root<T>* to) const {
    for_columns(column_roots_, [&](Lanes<T>& x, int64_t first, int64_t count) HWY_ATTR {
      for (int64_t r = 0; r < rows_; ++r)
        x[r] = oriented(load_and_prefetch(from + r * columns_ + first, count));
      x.transform();
      for (int64_t k = 1; k < rows_; ++k)
        x[k] = x[k] * (lane_root(k) * root(k * first * root_step_));
      x.store(to + first * rows_, count, rows_);
    });
  }

  void second_step(Root<T>* matrix, T scale) const {
    for_columns(row_roots_, [&](Lanes<T>& x, int64_t first, int64_t count) HWY_ATTR {
      for (int64_t r = 0; r < columns_; ++r)
        x[r] = load_and_prefetch(matrix + r * rows_ + first, count);
      x.transform();
      for (int64_t r = 0; r < columns_; ++r)
        store(scaled(oriented(x[r]), scale), matrix + r * rows_ + first, count);
    });
  }

  /// Converts between a real signal's spectrum and that of the half-length complex transform, in
  /// the task's direction. `to` may be `from`. `first` and `last` stand for elements 0 and n.
  void untangle(const Root<T>* from, Root<T>* to, Root<T> first, Root<T> last) const {
    const auto root_of = [&](const auto& given)
                             HWY_ATTR { return task_.is_inverse ? for_tangling(given) : given; };
    to[0] = untangled(first, last, root_of(Root<T>{1, 0}));
    to[n_] = untangled(last, first, root_of(Root<T>{-1, 0}));
    const auto do_pairs = [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t k = begin + 1; k <= end; k += kLanes<T>) {
        const int64_t count = std::min(kLanes<T>, end + 1 - k);
        const Number own = load(from + k, count);
        const Number mirror = load(from + n_ - k, count, -1);
        const Number roots = root_of(roots_from(k));
        store(untangled(mirror, own, for_tangling(roots)), to + n_ - k, count, -1);
        store(untangled(own, mirror, roots), to + k, count);
      }
    };
    parallel_ranges(n_ / 2, kGrainSize / 2, do_pairs);
  }

  const FftTask& task_;
  int64_t n_;
  int64_t rows_;
  int64_t columns_;
  TwiddleTable table_;
  const Root<T>* fine_roots_;
  int64_t root_step_;
  std::vector<Root<T>> column_roots_;
  std::vector<Root<T>> row_roots_;
  Scratch lane_roots_;
};

}  // namespace
}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
