// The fft primitive takes only lengths with small prime factors. Other lengths are built on it
// here.

#include "fft/lines.h"

#include <algorithm>

#include "core/backend.h"
#include "fft/tables.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/copies.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"
#include "primitives/fft.h"

namespace numweft::fft {
namespace {

using Complex = std::complex<double>;

struct FftAttributes {
  FftKind kind;
  bool is_inverse;
  int64_t length;
  double scale;
  /// For kComplex: the lines are real, and only the first half of each spectrum is kept.
  bool keeps_half = false;

  friend bool operator==(const FftAttributes&, const FftAttributes&) = default;
};

Dims with_last(const Tensor& x, const Dims& last) {
  Dims shape = x.shape().slice(0, x.ndim() - 1);
  shape.append(last.span());
  return shape;
}

Tensor part(const Tensor& x, int64_t begin, int64_t end) {
  return view_range(x, x.ndim() - 1, begin, end);
}

Tensor roots_for(const Tensor& x, const TwiddleTable& table) {
  const auto element = [&](int64_t i) {
    return i < table.fine_count ? root_of_unity(i, table.n) - 1.0
                                : root_of_unity((i - table.fine_count) * table.step(), table.n);
  };
  return cached_table(table.fine_count == 0 ? "roots" : "fine and coarse roots", table.n, x,
                      [&] { return tabulate(table.size(), element); });
}

/// Whether `x` is a dense array of which one axis has been moved to the end.
bool is_dense_but_for_last_axis(const Tensor& x) {
  const int64_t stride = x.strides().back();
  int64_t expected = 1;
  bool has_met_lines = false;
  for (int d = x.ndim() - 2;; --d) {
    if (expected == stride && !std::exchange(has_met_lines, true)) expected *= x.shape().back();
    if (d < 0) return has_met_lines;
    if (x.shape()[d] != 1 && x.strides()[d] != expected) return false;
    expected *= x.shape()[d];
  }
}

/// Bluestein's algorithm as one task. After the lines, a call's inputs are the roots of the padded
/// length, the chirp and the filter.
void convolve_with_chirp(const Call& call, const Tensor& input, const Tensor& output) {
  const auto& [roots, chirp, filter] = std::tie(call.inputs[1], call.inputs[2], call.inputs[3]);
  const int64_t padded = filter.size();
  const double scale = call.attributes.as<FftAttributes>().scale / static_cast<double>(padded);
  backend_of(output).fft({FftKind::kComplex, false, padded, input.size() / input.shape().back(),
                          scale, input, roots, output, 1, chirp, chirp, filter});
}

void evaluate_fft(const Call& call, std::span<const Tensor> results) {
  const auto& fft = call.attributes.as<FftAttributes>();
  Backend& backend = backend_of(results[0]);
  const bool has_chirp = call.inputs.size() > 2;
  Tensor input = call.inputs[0];
  int64_t stride = 1;
  const bool takes_stride =
      backend.capabilities().queues_work ||
      (fft.length <= FftTask::kLongestInLanes && input.strides().back() >= FftTask::kMostLanes);
  if (takes_stride && fft.kind == FftKind::kComplex && !has_chirp && !fft.keeps_half &&
      is_dense_but_for_last_axis(input)) {
    stride = input.strides().back();
  } else if (!input.is_contiguous()) {
    input = allocate_tensor(call.name(), input.shape(), input.dtype(), backend);
    run_copy(call.inputs[0], input);
  }
  fill_contiguously(results[0], [&](const Tensor& output) {
    if (has_chirp) return convolve_with_chirp(call, input, output);
    backend.fft({fft.kind, fft.is_inverse, fft.length, input.size() / input.shape().back(),
                 fft.scale, input, call.inputs[1], output, stride});
  });
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& cotangents, const Flags& /*wanted*/) {
  const auto& fft = call.attributes.as<FftAttributes>();
  const Tensor& cotangent = *cotangents[0];
  if (fft.keeps_half)
    return {real(transform_complex(resized(cotangent, fft.length), true, fft.scale))};
  if (fft.kind == FftKind::kComplex)
    return {transform_complex(cotangent, !fft.is_inverse, fft.scale)};
  // Each term of a half spectrum, except the first and the last, also stands for its conjugate.
  const Tensor k = arange(fft.length + 1, {int64, cotangent.device()});
  const Tensor counts = converted(where(k % fft.length == 0, 1, 2), real_dtype(cotangent.dtype()));
  return {fft.kind == FftKind::kFromReal
              ? transform_to_real(cotangent / counts, 2 * fft.length, fft.scale)
              : transform_from_real(cotangent, fft.scale) * counts};
}

constexpr Derivatives kFftDerivatives{
    .forward =
        [](const Call& call, std::span<const Tensor> /*results*/, const OptionalTensors& tangents) {
          Tensors inputs(call.inputs.begin(), call.inputs.end());
          inputs[0] = *tangents[0];
          return OptionalTensors{apply(call.with_inputs(inputs))};
        },
    .reverse = reverse};

constexpr Operation kFft{
    .name = "fft",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          const auto& fft = call.attributes.as<FftAttributes>();
          const DType complex = call.inputs[1].dtype();
          const bool to_real = fft.kind == FftKind::kToReal;
          results.push_back(
              {with_last(
                   call.inputs[0],
                   {to_real          ? 2 * fft.length
                    : fft.keeps_half ? fft.length / 2 + 1
                                     : fft.length + (fft.kind == FftKind::kFromReal ? 1 : 0)}),
               to_real ? real_dtype(complex) : complex});
        },
    .evaluate = evaluate_fft,
    .derivatives = &kFftDerivatives,
    .batching_rule = [](const Call& call, const Flags& /*batched*/,
                        int64_t /*size*/) { return apply_many(call); }};

Tensor apply_fft(const Tensor& x, const FftAttributes& fft) {
  return apply({kFft, {{x, roots_for(x, {fft.kind, fft.length})}}, Attributes(fft)});
}

/// Whether the primitive should take the lines of `x` as complex ones of length `n`.
bool is_direct(const Tensor& x, int64_t n) {
  // A GPU's kernel for one length takes a few tenths of a second to compile.
  constexpr int64_t kWorthAKernel = 1 << 18;
  int64_t rest = FftPasses(n).rest;
  if (!capabilities_of(x).queues_work || x.size() >= kWorthAKernel) {
    for (int prime = 11; prime <= FftTask::kLargestPrime; prime += 2) {
      while (rest % prime == 0) rest /= prime;
    }
  }
  return rest == 1;
}

/// Bluestein's algorithm: the transform is a convolution with a chirp, which may be padded to a
/// smooth length. Of real lines it keeps half of the spectra, which needs less padding.
Tensor bluestein(const Tensor& x, bool is_inverse, double scale) {
  const int64_t n = x.shape().back();
  const bool keeps_half = !is_complex(x.dtype());
  const int64_t kept = keeps_half ? n / 2 + 1 : n;
  int64_t padded = power_of_two_above(n + kept - 1);
  for (const int64_t odd : {3, 5, 9, 15, 25, 27})
    padded = std::min(padded, odd * power_of_two_above(ceil_div(n + kept - 1, odd)));
  const char* const name = keeps_half ? "half chirp" : is_inverse ? "inverse chirp" : "chirp";
  // The filter and the chirp are one table, so that the cache keeps both or neither.
  const Tensor table = cached_table(name, n, x, [&] {
    const Tensor chirp = tabulate(n, [&](int64_t k) {
      // k² is reduced modulo 2n as an integer, so that the phase loses no digits.
      const Complex root =
          root_of_unity(static_cast<int64_t>(static_cast<__int128>(k) * k % (2 * n)), 2 * n);
      return is_inverse ? std::conj(root) : root;
    });
    const Tensor lags =
        concat({resized(part(chirp, 0, kept), padded - n + 1), flip(part(chirp, 1, n))});
    return concat({transform_complex(conj(lags), false), chirp});
  });
  const Tensor filter = part(table, 0, padded);
  const Tensor chirp = part(table, padded, padded + n);
  return apply({kFft,
                {{x, roots_for(x, {FftKind::kComplex, padded}), chirp, filter}},
                Attributes(FftAttributes{FftKind::kComplex, is_inverse, n, scale, keeps_half})});
}

/// The step from a real transform's spectrum to that of the complex one of half its length, as in
/// `stockham::untangled`, for whole lines of that half length plus 1.
Tensor tangled(const Tensor& z) {
  const int64_t count = z.shape().back();
  const Tensor factors = cached_table("tangling", count, z, [&] {
    return tabulate(count, [&](int64_t k) {
      return std::conj(Complex(0, -1) * root_of_unity(k, 2 * (count - 1)));
    });
  });
  const Tensor other = conj(flip(z, -1));
  return fma(z - other, factors, z + other);
}

}  // namespace

Tensor resized(const Tensor& x, int64_t n) {
  const int64_t length = x.shape().back();
  if (n == length) return x;
  if (n < length) return part(x, 0, n);
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim());
  widths.back().second = n - length;
  return pad(x, widths);
}

Tensor transform_complex(const Tensor& x, bool is_inverse, double scale) {
  const int64_t n = x.shape().back();
  return is_direct(x, n) ? apply_fft(x, {FftKind::kComplex, is_inverse, n, scale})
                         : bluestein(x, is_inverse, scale);
}

Tensor transform_from_real(const Tensor& x, double scale) {
  const int64_t n = x.shape().back();
  if (n % 2 == 0 && is_direct(x, n / 2))
    return apply_fft(x, {FftKind::kFromReal, false, n / 2, scale});
  return is_direct(x, n) ? apply_fft(x, {FftKind::kComplex, false, n, scale, true})
                         : bluestein(x, false, scale);
}

Tensor transform_to_real(const Tensor& x, int64_t n, double scale) {
  const int64_t half = n / 2;
  if (n % 2 != 0)
    return real(
        transform_complex(concat({x, conj(flip(part(x, 1, half + 1), -1))}, -1), true, scale));
  if (is_direct(x, half)) return apply_fft(x, {FftKind::kToReal, true, half, scale});
  const Tensor spectrum =
      concat({real(part(x, 0, 1)), part(x, 1, half), real(part(x, half, half + 1))}, -1);
  const Tensor pairs = transform_complex(part(tangled(spectrum), 0, half), true, scale);
  return stack({real(pairs), imag(pairs)}, -1).reshape(with_last(x, {n}));
}

}  // namespace numweft::fft
