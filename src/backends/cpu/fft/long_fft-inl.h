// The four-step FFT, which treats a long line as a matrix, and transforms its columns in SIMD
// lanes. Highway includes this once for each instruction set.

#if defined(NUMWEFT_LONG_FFT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_LONG_FFT_INL_H
#undef NUMWEFT_LONG_FFT_INL_H
#else
#define NUMWEFT_LONG_FFT_INL_H
#endif

#include "backends/cpu/fft/fft_lanes-inl.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/memory.h"
#include "backends/cpu/runtime/thread_pool.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

/// The lines of a task's input or output. Unless the task is complex, two reals make a number.
template <class T>
struct Lines {
  static Lines of(const FftTask& task, const Tensor& array, const std::optional<Tensor>& factors) {
    const bool are_real = task.kind == FftKind::kComplex && !is_complex(array.dtype());
    const int64_t size = (are_real ? 1 : 2) * sizeof(T);
    return {numbers_of<T>(array), array.nbytes() / size / task.lines,
            factors ? numbers_of<T>(*factors) : nullptr, are_real};
  }

  /// The lines from that one on.
  Lines operator[](int64_t line) const {
    return {reinterpret_cast<Complex<T>*>(&first->re + line * length * (are_real ? 1 : 2)), length,
            factors, are_real};
  }

  Complex<T>* first;
  int64_t length;
  const Complex<T>* factors = nullptr;
  bool are_real = false;
};

/// Transforms the columns of a line's matrix into the rows of the output's, multiplies by twiddle
/// factors, and transforms the columns of that in place.
template <class T>
class FourStepFft {
 public:
  explicit FourStepFft(const FftTask& task) : task_(task) {}

  void run() const {
    // With fewer lines than threads, the lines are taken in turn, and each is transformed in
    // parallel.
    const bool shares_lines = task_.lines < get_num_threads() && n_ >= kLeastSharedLength;
    const int rooms = task_.filter                                            ? 2
                      : task_.kind == FftKind::kToReal || output_.length < n_ ? 1
                                                                              : 0;
    parallel_ranges(task_.lines,
                    shares_lines ? task_.lines : grain_for(task_.lines, n_ / kLanes<T>),
                    [&](int64_t begin, int64_t end) {
                      const Scratch room(rooms * room_length() * sizeof(Complex<T>));
                      const Scratch lanes(shares_lines ? 0 : lane_bytes());
                      for (int64_t line = begin; line < end; ++line) {
                        transform_line(line, reinterpret_cast<Complex<T>*>(room.data()),
                                       shares_lines ? nullptr : lanes.data());
                      }
                    });
  }

 private:
  using N = Number<T>;
  static constexpr int64_t kLeastSharedLength = 6144;

  int64_t room_length() const { return round_up(n_ + 1, kLanes<T>); }
  int64_t lane_bytes() const { return groups_ * (plan_->columns + 1) * sizeof(N); }

  /// Root k of the real transform, and those after it in the other lanes.
  HWY_INLINE N roots_from(int64_t k, int64_t count) const {
    static_assert(kLanes<T> <= TwiddleTable::kSpare);
    const Complex<T>* const roots = numbers_of<T>(task_.roots);
    if (table_.fine_count == 0) return N::load(roots + k, count);
    const N coarse = N::all(roots[table_.fine_count + (k >> table_.step_bits)]);
    return N::load(roots + (k & (table_.step() - 1)), kLanes<T>) * coarse + coarse;
  }

  void transform_line(int64_t line, Complex<T>* room, std::byte* lanes) const {
    const bool from_real = task_.kind == FftKind::kFromReal;
    const bool to_real = task_.kind == FftKind::kToReal;
    const bool swaps = task_.is_inverse || task_.filter;
    const bool is_shared = lanes == nullptr;
    Lines<T> input = input_[line];
    const Lines<T> output = output_[line];
    if (to_real) {
      untangle(input.first, room, {input.first[0].re, 0}, {input.first[n_].re, 0}, is_shared);
      input = {room, n_};
    } else if (task_.filter) {
      Complex<T>* const spectrum = room + room_length();
      first_step(input, spectrum, false, lanes);
      second_step(spectrum, {spectrum, n_, numbers_of<T>(*task_.filter)}, 1, false, lanes);
      input = {spectrum, n_};
    }
    Complex<T>* const matrix = output.length < n_ ? room : output.first;
    first_step(input, matrix, swaps, lanes);
    second_step(matrix, output, static_cast<T>(task_.scale / (from_real ? 2 : 1)), swaps, lanes);
    if (from_real) untangle(matrix, matrix, matrix[0], matrix[0], is_shared);
  }

  /// Calls `work` with each batch of columns, the first one's number, and where the thread's
  /// columns end. If the caller has no memory for the lanes, the batches are shared among threads.
  void for_columns(int64_t height, std::byte* lanes, const auto& work) const {
    const int64_t width = n_ / height;
    const auto run = [&](int64_t begin, int64_t end, std::byte* memory) HWY_ATTR {
      const int64_t last = std::min(end * kLanes<T>, width);
      for (int64_t first = begin * kLanes<T>; first < last; first += groups_ * kLanes<T>) {
        work(Columns<T>{reinterpret_cast<N*>(memory), height, width,
                        std::min(groups_ * kLanes<T>, last - first)},
             first, last);
      }
    };
    if (lanes != nullptr) return run(0, ceil_div(width, kLanes<T>), lanes);
    const int64_t groups = ceil_div(width, kLanes<T>);
    parallel_ranges(groups, grain_for(groups, height), [&](int64_t begin, int64_t end) {
      const Scratch own(lane_bytes());
      run(begin, end, own.data());
    });
  }

  void first_step(const Lines<T>& from, Complex<T>* to, bool swaps, std::byte* lanes) const {
    const int64_t rows = plan_->rows;
    for_columns(rows, lanes, [&](const Columns<T> columns, int64_t first, int64_t last) HWY_ATTR {
      const Complex<T>* const factors = from.factors != nullptr ? from.factors + first : nullptr;
      const int64_t length = from.length - first;
      const auto load = [&](const auto* line) HWY_ATTR {
        columns.each(line, [=](int64_t at, int64_t count, N* x, int64_t row) HWY_ATTR {
          count = std::min(count, length - at);
          const N z = N::load(line + at, count);
          x[row] = (factors != nullptr ? z * N::load(factors + at, count) : z).swapped_if(swaps);
        });
      };
      from.are_real ? load(&from.first->re + first) : load(from.first + first);
      const int32_t* const places = plan_->down.places.data();
      const T* const of_lanes = plan_->of_lanes.data();
      N* x = columns.x;
      for (int64_t column = first; column < first + columns.count;
           column += kLanes<T>, x += columns.pitch()) {
        transform(plan_->down, x);
        const Complex<T>* const of_group = &plan_->of_groups[column / kLanes<T> * rows];
        store_lines<T>(to + column * rows, last - column, rows, [=](int64_t k) HWY_ATTR {
          const T* const own = of_lanes + 2 * k * kLanes<T>;
          const N of_lane{N::load_reals(own, kLanes<T>), N::load_reals(own + kLanes<T>, kLanes<T>)};
          return k == 0 ? x[0] : x[places[k]] * (of_lane * N::all(of_group[k]));
        });
      }
    });
  }

  void second_step(const Complex<T>* matrix, const Lines<T>& to, T scale, bool swaps,
                   std::byte* lanes) const {
    for_columns(
        plan_->columns, lanes,
        [&](const Columns<T> columns, int64_t first, int64_t /*last*/) HWY_ATTR {
          const Complex<T>* const from = matrix + first;
          columns.each(from, [=](int64_t at, int64_t count, N* x, int64_t row)
                                 HWY_ATTR { x[row] = N::load(from + at, count); });
          for (int64_t group = 0; group * kLanes<T> < columns.count; ++group)
            transform(plan_->across, columns.x + group * columns.pitch());
          const int32_t* const places = plan_->across.places.data();
          Complex<T>* const line = to.first + first;
          const Complex<T>* const factors = to.factors != nullptr ? to.factors + first : nullptr;
          const int64_t length = to.length - first;
          columns.each(line, [=](int64_t at, int64_t count, const N* x, int64_t row) HWY_ATTR {
            count = std::min(count, length - at);
            const N z = x[places[row]].swapped_if(swaps).scaled(scale);
            (factors != nullptr ? z * N::load(factors + at, count) : z).store(line + at, count);
          });
        });
  }

  /// Converts between a real signal's spectrum and that of the half-length complex transform, in
  /// the task's direction. `to` may be `from`. `first` and `last` stand for elements 0 and n.
  void untangle(const Complex<T>* from, Complex<T>* to, Complex<T> first, Complex<T> last,
                bool is_shared) const {
    const bool tangles = task_.is_inverse;
    const auto one_pair = [&](int64_t k, Complex<T> own, Complex<T> mirror) HWY_ATTR {
      const N root = roots_from(k, 1);
      N::all(mirror).untangled(N::all(own), root.mirrored(), tangles).store(to + n_ - k, 1);
      N::all(own).untangled(N::all(mirror), root, tangles).store(to + k, 1);
    };
    one_pair(0, first, last);
    const int64_t vectors = n_ / 2 / kLanes<T>;
    for (int64_t k = vectors * kLanes<T> + 1; k <= n_ / 2; ++k) one_pair(k, from[k], from[n_ - k]);
    const auto do_pairs = [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t k = begin * kLanes<T> + 1; k <= end * kLanes<T>; k += kLanes<T>) {
        const int64_t other = n_ - k - (kLanes<T> - 1);
        const N own = N::load(from + k, kLanes<T>);
        const N mirror = N::load(from + other, kLanes<T>).reversed();
        const N roots = roots_from(k, kLanes<T>);
        mirror.untangled(own, roots.mirrored(), tangles).reversed().store(to + other, kLanes<T>);
        own.untangled(mirror, roots, tangles).store(to + k, kLanes<T>);
      }
    };
    parallel_ranges(vectors, is_shared ? grain_for(vectors, 2) : vectors, do_pairs);
  }

  const FftTask& task_;
  int64_t n_ = task_.length;
  std::shared_ptr<const FourStepPlan<T>> plan_ = FourStepPlan<T>::of(n_, kLanes<T>);
  int64_t groups_ = Columns<T>::groups_for(plan_->columns, n_ * sizeof(Complex<T>));
  TwiddleTable table_{task_.kind, n_};
  Lines<T> input_ = Lines<T>::of(task_, task_.input, task_.input_factors);
  Lines<T> output_ = Lines<T>::of(task_, task_.output, task_.output_factors);
};

}  // namespace
}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
