// The general FFT kernel, for work too small to repay compiling an unrolled one. Its Stockham
// passes move a tile back and forth between two halves of shared memory.

#include "backends/gpu/fft/fft_skeleton.h"

namespace numweft::gpu {
namespace {

/// Divides the small numbers of a tile by way of floats, which takes a fifth of the instructions.
class Divisor {
 public:
  explicit Divisor(Value divisor) : divisor_(divisor), inverse_(1 / ir::cast(divisor, float32)) {}

  /// The half keeps the quotient far from a whole number, so that no rounding changes its floor.
  Value quotient(Value x) const {
    const Value ratio = ir::fma(ir::cast(x, float32), inverse_, inverse_ * 0.5);
    return x.builder->emit(ir::Op::kCast, int32, {ratio});
  }
  Value remainder(Value x) const { return x - quotient(x) * divisor_; }

 private:
  Value divisor_;
  Value inverse_;
};

class GeneralKernel {
 public:
  explicit GeneralKernel(const FftForm& form)
      : form_(form),
        skeleton_(builder_, form),
        capacity_(general_fft_capacity(form.type)),
        n_(skeleton_.length()),
        shared_(builder_.shared(form.type, 2 * capacity_)) {}

  ir::Kernel build() {
    for_each(skeleton_.slots(), n_, !form_.takes_whole_lines(), [&](Value slot, Value k) {
      const Number z = skeleton_.load({slot, k});
      shared_.store(slot * n_ + k,
                    joined(form_.is_first ? z : product(z, skeleton_.twiddle(slot, k))));
    });
    const ir::Variables state =
        ir::make_variables({builder_.constant(int32, 0), builder_.constant(int32, 1)});
    [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
      (run<kFftRadices[kIndices]>(state[0], state[1]), ...);
    }(std::make_index_sequence<kFftRadices.size()>());
    store(state[0].get());
    return builder_.finish("fft");
  }

 private:
  /// With `across`, neighbouring threads take neighbouring slots.
  void for_each(Value slots, Value count, bool across,
                FunctionRef<void(Value slot, Value k)> visit) {
    const Divisor by(across ? slots : count);
    builder_.loop(builder_.thread(), slots * count, ir::kGroupSize, [&](Value i) {
      across ? visit(by.remainder(i), by.quotient(i)) : visit(by.quotient(i), by.remainder(i));
    });
    builder_.barrier();
  }

  /// Runs all the passes of one radix. `half` is the tile's offset in shared memory, and `spans` is
  /// the length of the transforms made so far.
  template <int kRadix>
  void run(const ir::Variable& half, const ir::Variable& spans) {
    const Value part = n_ / kRadix;
    builder_.loop(0, builder_.scalar(int32), 1, [&](Value /*pass*/) {
      const Value from = half.get();
      const Value span = spans.get();
      const Divisor by_span(span);
      const Value step = by_span.quotient(part);
      for_each(skeleton_.slots(), part, false, [&](Value slot, Value j) {
        const Value k = by_span.remainder(j);
        std::array<Number, kRadix> a;
        for (int r = 0; r < kRadix; ++r) {
          a[r] = parts_of(shared_.load(from + slot * n_ + j + part * r));
          if (r > 0) a[r] = product(a[r], skeleton_.root(k * step * r));
        }
        stockham::butterfly<double>(a);
        for (int r = 0; r < kRadix; ++r)
          shared_.store((capacity_ - from) + slot * n_ + (j - k) * kRadix + k + span * r,
                        joined(a[r]));
      });
      half.set(capacity_ - from);
      spans.set(span * kRadix);
    });
  }

  void store(Value half) {
    const auto at = [&](const FftSkeleton::Element& element) {
      return parts_of(shared_.load(half + element.slot * n_ + element.position()));
    };
    const Value slots = form_.pairs_slots() ? skeleton_.slots() >> 1 : skeleton_.slots();
    const Value count = form_.untangles() && form_.is_first ? (n_ >> 1) + 1 : n_;
    for_each(slots, count, !form_.is_first, [&](Value slot, Value k) {
      const FftSkeleton::Element element{slot, k};
      builder_.when(skeleton_.is_used(slot), [&] {
        form_.untangles()
            ? skeleton_.store_untangled(element, at(element), at(skeleton_.mirror_of(element)))
            : skeleton_.store(element, at(element));
      });
    });
  }

  const FftForm& form_;
  KernelBuilder builder_;
  FftSkeleton skeleton_;
  int capacity_;
  Value n_;
  ir::Memory shared_;
};

}  // namespace

ir::Kernel build_general_fft(const FftForm& form) { return GeneralKernel(form).build(); }

}  // namespace numweft::gpu
