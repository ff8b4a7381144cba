// Each lane of a vector has a line of its own, so no pass shuffles. A long line is a matrix, whose
// columns go in the lanes.

#include "core/fft.h"

#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/thread_pool.h"
#include "core/strided_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fft.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// With wider vectors, the lines would overflow the L2 cache.
constexpr int kVectorBytes = std::min<int>(HWY_MAX_BYTES, 32);

using Floats [[gnu::vector_size(kVectorBytes)]] = float;
using Doubles [[gnu::vector_size(kVectorBytes)]] = double;

/// The longest line whose two copies in each lane stay in the L2 cache.
constexpr int64_t kLongestInLanes = 2048;

template <class T>
using Root = stockham::Complex<T>;
template <class T>
using InLanes = stockham::Complex<std::conditional_t<std::is_same_v<T, float>, Floats, Doubles>>;
template <class T>
constexpr int64_t kLanes = kVectorBytes / sizeof(T);

template <class T>
Root<T>* numbers_of(const Tensor& x) {
  return reinterpret_cast<Root<T>*>(address_of(x));
}

/// A line in each lane, with room for one more element.
template <class T>
class Lanes {
 public:
  using Number = InLanes<T>;

  /// The length divides the number of roots.
  Lanes(int64_t length, const Tensor& roots)
      : n_(length),
        memory_(2 * (n_ + 1) * sizeof(Number)),
        roots_(numbers_of<T>(roots)),
        root_count_(roots.size()),
        from_(reinterpret_cast<Number*>(memory_.data())),
        to_(from_ + n_ + 1) {}

  Number& operator[](int64_t k) const { return from_[k]; }

  /// Of lines of `count` elements, which follow one another in memory.
  void load(Root<T>* first, int64_t lines, int64_t count) {
    if (lines < kLanes<T>) std::fill_n(from_, count, Number{});
    strided_copy({bytes(from_), kLanes<T>, 1}, {bytes(first), 1, 2 * count}, 2 * count, lines,
                 sizeof(T));
  }
  void store(Root<T>* first, int64_t lines, int64_t count) const {
    strided_copy({bytes(first), 2 * count, 1}, {bytes(from_), 1, kLanes<T>}, lines, 2 * count,
                 sizeof(T));
  }

  /// Each of the first `count` elements becomes `element(k)`, which may read all the old ones.
  HWY_INLINE void replace(int64_t count, const auto& element) {
    for (int64_t k = 0; k < count; ++k) to_[k] = element(k);
    std::swap(from_, to_);
  }

  void transform() {
    span_ = 1;
    run_passes(FftPasses(n_), std::make_index_sequence<kFftRadices.size()>());
  }

 private:
  static std::byte* bytes(void* data) { return static_cast<std::byte*>(data); }

  template <size_t... kIndices>
  void run_passes(const FftPasses& passes, std::index_sequence<kIndices...> /*indices*/) {
    (run<kFftRadices[kIndices]>(passes.counts[kIndices]), ...);
  }

  template <int kRadix>
  void run(int count) {
    const int64_t part = n_ / kRadix;
    for (; count > 0; --count, span_ *= kRadix, std::swap(from_, to_)) {
      const int64_t span = span_;
      const int64_t step = root_count_ / (span * kRadix);
      const Root<T>* const roots = roots_;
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

  int64_t n_;
  Scratch memory_;
  const Root<T>* roots_;
  int64_t root_count_;
  Number* from_;
  Number* to_;
  /// The length of the transforms that the passes so far have made.
  int64_t span_ = 1;
};

/// The root with which `untangled` goes the other way.
template <class V>
HWY_INLINE stockham::Complex<V> for_tangling(const stockham::Complex<V>& root) {
  return {-root.re, root.im};
}

template <class T>
void transform_short(const FftTask& task) {
  const int64_t n = task.length;
  const int64_t inputs = n + (task.kind == FftKind::kToReal ? 1 : 0);
  const int64_t outputs = n + (task.kind == FftKind::kFromReal ? 1 : 0);
  const Root<T>* const roots = numbers_of<T>(task.roots);
  const auto scale = static_cast<T>(task.scale);
  const auto transform_groups = [&](int64_t begin, int64_t end) HWY_ATTR {
    Lanes<T> x(n, task.roots);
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

/// Transforms the columns of a line's matrix into the rows of the output's, multiplies by roots,
/// and transforms the columns of that in place.
template <class T>
class LongLines {
 public:
  explicit LongLines(const FftTask& task)
      : task_(task),
        n_(task.length),
        rows_(rows_of_line(n_, n_)),
        columns_(n_ / rows_),
        roots_(numbers_of<T>(task.roots)),
        root_step_(task.roots.size() / n_),
        lane_roots_(rows_ * sizeof(Number)) {
    for (int64_t k = 0; k < rows_; ++k) lane_root(k) = load(roots_, kLanes<T>, k * root_step_);
  }

  void run() const {
    // With few lines, the threads share each.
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

  /// `count` numbers, `step` apart, go to the first lanes.
  static HWY_INLINE Number load(const Root<T>* from, int64_t count, int64_t step = 1) {
    Number x{};
    if (count == kLanes<T> && std::abs(step) == 1) {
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

  /// The processor does not see that the columns to the right come next.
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

  /// With the two parts swapped before and after, the forward transform is the inverse.
  HWY_INLINE Number oriented(const Number& x) const {
    return task_.is_inverse ? Number{x.im, x.re} : x;
  }

  /// Root k times the number of the lane.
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

  /// `work` gets lanes of that height, its first column, and how many it has.
  void for_columns(int64_t height, const auto& work) const {
    const int64_t width = n_ / height;
    parallel_ranges(ceil_div(width, kLanes<T>), ceil_div(kGrainSize / 4, kLanes<T> * height),
                    [&](int64_t begin, int64_t end) HWY_ATTR {
                      Lanes<T> x(height, task_.roots);
                      for (int64_t i = begin * kLanes<T>; i < end * kLanes<T>; i += kLanes<T>)
                        work(x, i, std::min(kLanes<T>, width - i));
                    });
  }

  void first_step(const Root<T>* from, Root<T>* to) const {
    for_columns(rows_, [&](Lanes<T>& x, int64_t first, int64_t count) HWY_ATTR {
      for (int64_t r = 0; r < rows_; ++r) {
        x[r] = oriented(load_and_prefetch(from + r * columns_ + first, count));
        __builtin_prefetch(roots_ + r * first * root_step_, 0, 2);
      }
      x.transform();
      for (int64_t k = 1; k < rows_; ++k)
        x[k] = x[k] * (lane_root(k) * roots_[k * first * root_step_]);
      x.store(to + first * rows_, count, rows_);
    });
  }

  void second_step(Root<T>* matrix, T scale) const {
    for_columns(columns_, [&](Lanes<T>& x, int64_t first, int64_t count) HWY_ATTR {
      for (int64_t r = 0; r < columns_; ++r)
        x[r] = load_and_prefetch(matrix + r * rows_ + first, count);
      x.transform();
      for (int64_t r = 0; r < columns_; ++r)
        store(scaled(oriented(x[r]), scale), matrix + r * rows_ + first, count);
    });
  }

  /// Either way, and perhaps in place. It is given the elements at the two ends.
  void untangle(const Root<T>* from, Root<T>* to, Root<T> first, Root<T> last) const {
    const auto root_of = [&](const auto& root)
                             HWY_ATTR { return task_.is_inverse ? for_tangling(root) : root; };
    to[0] = untangled(first, last, root_of(roots_[0]));
    to[n_] = untangled(last, first, root_of(roots_[n_]));
    const auto do_pairs = [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t k = begin + 1; k <= end; k += kLanes<T>) {
        const int64_t count = std::min(kLanes<T>, end + 1 - k);
        const Number own = load(from + k, count);
        const Number mirror = load(from + n_ - k, count, -1);
        const Number root = root_of(load(roots_ + k, count));
        store(untangled(mirror, own, for_tangling(root)), to + n_ - k, count, -1);
        store(untangled(own, mirror, root), to + k, count);
      }
    };
    parallel_ranges(n_ / 2, kGrainSize / 2, do_pairs);
  }

  const FftTask& task_;
  int64_t n_;
  int64_t rows_;
  int64_t columns_;
  const Root<T>* roots_;
  int64_t root_step_;
  Scratch lane_roots_;
};

template <class T>
void transform_all(const FftTask& task) {
  task.length <= kLongestInLanes ? transform_short<T>(task) : LongLines<T>(task).run();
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
