// A group takes as many lines as fit, and passes them back and forth between two halves of shared
// memory.

#include "core/fft.h"

#include <algorithm>

#include "backends/gpu/addressing.h"

namespace numweft::gpu {
namespace {

using Number = stockham::Complex<Value>;

Number parts_of(Value z) { return {ir::real(z), ir::imag(z)}; }

class FftKernel {
 public:
  /// A `fixed` length makes every division a shift. With 0, one kernel serves all lengths.
  FftKernel(const FftTask& task, int64_t fixed)
      : task_(task),
        type_(task.roots.dtype()),
        capacity_(static_cast<int>(longest_fft(type_))),
        is_fixed_(fixed != 0),
        n_(number(fixed)) {
    for (const int count : FftPasses(task.length).counts) counts_.push_back(number(count));
    const Value lines = builder_.scalar(int64);
    scale_ = builder_.scalar(real_dtype(type_));
    input_ = builder_.read_buffer(task.input.dtype());
    roots_ = builder_.read_buffer(type_);
    output_ = builder_.write_buffer(task.output.dtype());
    shared_ = builder_.shared(type_, 2 * capacity_);
    const Value room = ir::cast(capacity_ / n_, int64);
    first_line_ = ir::cast(builder_.group(), int64) * room;
    lines_ = ir::cast(ir::minimum(lines - first_line_, room), int32);
  }

  ir::Kernel build() {
    for_each(n_, [&](Value line, Value k) {
      const Number z = task_.kind == FftKind::kToReal ? tangled(line, k) : load(line, n_, k);
      shared_.store(line * n_ + k, ir::complex(z.re, z.im));
    });
    const ir::Variables state =
        ir::make_variables({builder_.constant(int32, 0), builder_.constant(int32, 1)});
    [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
      (run<kFftRadices[kIndices]>(kIndices, state[0], state[1]), ...);
    }(std::make_index_sequence<kFftRadices.size()>());

    const bool untangles = task_.kind == FftKind::kFromReal;
    const Value outputs = untangles ? n_ + 1 : n_;
    for_each(outputs, [&](Value line, Value k) {
      const auto at = [&](Value i) {
        return parts_of(shared_.load(state[0].get() + line * n_ + ir::select(i == n_, 0, i)));
      };
      // The inverse is the forward transform, read backward.
      store(line, outputs, k,
            untangles ? scaled(untangled(at(k), at(n_ - k), parts_of(roots_.load(k))), scale_ * 0.5)
                      : scaled(at(task_.is_inverse ? n_ - k : k), scale_));
    });
    return builder_.finish("fft");
  }

 private:
  Value number(int64_t known) {
    const Value given = builder_.scalar(int32);
    return is_fixed_ ? ir::like(given, known) : given;
  }

  void for_each(Value count, FunctionRef<void(Value line, Value k)> visit) {
    builder_.loop(builder_.thread(), lines_ * count, ir::kGroupSize,
                  [&](Value i) { visit(i / count, i % count); });
    builder_.barrier();
  }

  Value place(Value line, Value length, Value k) const {
    return first_line_ * ir::cast(length, int64) + ir::cast(line * length + k, int64);
  }

  Number load(Value line, Value length, Value k) const {
    const Value i = place(line, length, k);
    return is_complex(input_.type()) ? parts_of(input_.load(i))
                                     : Number{input_.load(i * 2), input_.load(i * 2 + 1)};
  }

  void store(Value line, Value length, Value k, const Number& z) const {
    const Value i = place(line, length, k);
    if (is_complex(output_.type())) return output_.store(i, ir::complex(z.re, z.im));
    output_.store(i * 2, z.re);
    output_.store(i * 2 + 1, z.im);
  }

  Number tangled(Value line, Value k) const {
    const auto at = [&](Value i) {
      const Number z = load(line, n_ + 1, i);
      return Number{z.re, ir::select(k == 0, 0, z.im)};
    };
    const Number root = parts_of(roots_.load(k));
    return untangled(at(k), at(n_ - k), Number{-root.re, root.im});
  }

  /// `half` is where the lines are, and `spans` the length of the transforms made so far.
  template <int kRadix>
  void run(size_t index, const ir::Variable& half, const ir::Variable& spans) {
    if (is_fixed_ && FftPasses(task_.length).counts[index] == 0) return;
    const Value part = n_ / kRadix;
    const auto pass = [&](Value /*number*/) {
      const Value from = half.get();
      const Value span = spans.get();
      const Value step = part / span * (task_.kind == FftKind::kComplex ? 1 : 2);
      for_each(part, [&](Value line, Value j) {
        const Value k = j % span;
        std::array<Number, kRadix> a;
        for (int r = 0; r < kRadix; ++r) {
          a[r] = parts_of(shared_.load(from + line * n_ + j + part * r));
          if (r > 0) a[r] = a[r] * parts_of(roots_.load(k * step * r));
        }
        stockham::butterfly<double>(a);
        for (int r = 0; r < kRadix; ++r)
          shared_.store((capacity_ - from) + line * n_ + (j - k) * kRadix + k + span * r,
                        ir::complex(a[r].re, a[r].im));
      });
      half.set(capacity_ - from);
      spans.set(span * kRadix);
    };
    builder_.loop(0, counts_[index], 1, pass,
                  is_fixed_ ? FftPasses(task_.length).counts[index] : 1);
  }

  const FftTask& task_;
  KernelBuilder builder_;
  DType type_;
  int capacity_;
  bool is_fixed_;
  Value n_;
  Values counts_;
  Value scale_;
  Value first_line_;
  Value lines_;
  ir::Memory input_;
  ir::Memory roots_;
  ir::Memory output_;
  ir::Memory shared_;
};

}  // namespace

void GpuBackend::fft(const FftTask& task) {
  constexpr int64_t kWorthCompiling = 1 << 18;
  const bool is_fixed =
      power_of_two_above(task.length) == task.length && task.lines * task.length >= kWorthCompiling;
  const int64_t fixed = is_fixed ? task.length : 0;
  const DType type = task.roots.dtype();
  Arguments arguments;
  arguments.integer(task.length);
  for (const int count : FftPasses(task.length).counts) arguments.integer(count);
  arguments.integer(task.lines);
  arguments.scalar(encode("fft", task.scale, real_dtype(type)), real_dtype(type));
  for (const Tensor& x : {task.input, task.roots, task.output}) arguments.buffer(x);
  kernel(MemoKey("fft", task.kind, task.is_inverse, type, fixed), [&] {
    return FftKernel(task, fixed).build();
  }).launch(ceil_div(task.lines, longest_fft(type) / task.length), arguments);
}

}  // namespace numweft::gpu
