// The public FFT functions, which handle axes, lengths and normalisation.

#include "numweft/fft.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "fft/lines.h"
#include "fft/tables.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/products.h"
#include "ops/rule_helpers.h"
#include "primitives/fft.h"

namespace numweft::fft {
namespace {

using enum FftKind;

/// The input of a 1-D transform, with its axis moved to the end and cut or padded to length. The
/// other axes are in the order that they have in memory, so that the lines are read in turn.
struct Lines {
  Lines(std::string_view name, const Tensor& input, const FftOptions& options, FftKind kind,
        bool is_backward)
      : axis(normalize_axis(name, options.axis, input.ndim())) {
    const int64_t given = input.shape()[axis];
    n = options.n.value_or(kind == kToReal ? 2 * (given - 1) : given);
    if (n < 1) fail<ValueError>("{}: the signal's length is {}, but must be 1 or more", name, n);
    const std::string& norm = options.norm;
    choice_of(name, "norm", norm, {"backward", "forward", "ortho"});
    const auto count = static_cast<double>(n);
    scale = norm == "ortho"                       ? 1 / std::sqrt(count)
            : (norm == "backward") == is_backward ? 1 / count
                                                  : 1;
    if (kind == kFromReal && is_complex(input.dtype()))
      fail<TypeError>("{}: takes real numbers, not {}", name, input.dtype());
    const DType dtype = float_for(input.dtype());
    for (int d = 0; d < input.ndim(); ++d) order.push_back(d);
    order.erase(axis);
    // A transform of the last axis gives a row-major result.
    if (axis < input.ndim() - 1) {
      std::ranges::stable_sort(order, std::greater(), [&](int64_t d) {
        return std::abs(input.strides()[static_cast<int>(d)]);
      });
    }
    order.push_back(axis);
    x = resized(converted(is_last_axis() ? input : permute_dims(input, order), dtype),
                kind == kToReal ? n / 2 + 1 : n);
  }

  bool is_last_axis() const { return axis == order.size() - 1; }

  Tensor in_place_of_axis(const Tensor& result) const {
    if (is_last_axis()) return result;
    Dims back = order;
    for (int d = 0; d < order.size(); ++d) back[static_cast<int>(order[d])] = d;
    return permute_dims(result, back);
  }

  int axis;
  Dims order;
  int64_t n;
  double scale;
  Tensor x;
};

Tensor along(std::string_view name, const Tensor& x, const FftOptions& options, FftKind kind,
             bool is_backward) {
  const Lines lines(name, x, options, kind, is_backward);
  if (kind == kFromReal) return lines.in_place_of_axis(transform_from_real(lines.x, lines.scale));
  const Tensor z = converted(lines.x, complex_dtype(lines.x.dtype()));
  return lines.in_place_of_axis(kind == kToReal ? transform_to_real(z, lines.n, lines.scale)
                                                : transform_complex(z, is_backward, lines.scale));
}

/// A multidimensional transform, one axis at a time. Only the last of the axes is a real transform.
Tensor over(std::string_view name, Tensor x, const FftnOptions& options, FftKind kind,
            bool is_backward, int rank) {
  Dims axes = options.axes.value_or(Dims());
  for (int d = options.s ? -options.s->size() : -rank; !options.axes && d < 0; ++d)
    axes.push_back(d);
  if (options.s && options.s->size() != axes.size())
    fail<ValueError>("{}: the lengths {} do not fit the axes {}", name, *options.s, axes);
  axis_mask(name, axes, x.ndim());
  if (axes.empty() && kind != kComplex) fail<ValueError>("{}: needs an axis to transform", name);
  if (axes.empty()) return x.astype(complex_dtype(x.dtype()));
  for (int step = 0; step < axes.size(); ++step) {
    const int i = kind == kToReal ? step : axes.size() - 1 - step;
    FftOptions one{{}, axes[i], options.norm};
    if (options.s)
      one.n = (*options.s)[i] == -1 ? x.shape()[normalize_axis(name, axes[i], x.ndim())]
                                    : (*options.s)[i];
    x = along(name, x, one, i == axes.size() - 1 ? kind : kComplex, is_backward);
  }
  return x;
}

Tensor frequencies(std::string_view name, int64_t n, const FrequencyOptions& options,
                   bool is_real) {
  const DType dtype = options.dtype.value_or(default_dtype());
  if (!is_real_float(dtype)) fail<TypeError>("{}: gives real floats, not {}", name, dtype);
  if (n < 1 || options.d == 0)
    fail<ValueError>("{}: n is {} and d is {}, but n must be 1 or more, and d not 0", name, n,
                     options.d);
  const Tensor k = arange(is_real ? n / 2 + 1 : n, {int64, options.device});
  return converted(converted(is_real ? k : where(k < (n + 1) / 2, k, k - n), compute_dtype(dtype)) /
                       (static_cast<double>(n) * options.d),
                   dtype);
}

Tensor shifted(std::string_view name, const Tensor& x, const Axes& axes, int direction) {
  const Axes chosen = axes_in(axis_mask(name, axes, x.ndim()));
  Dims shifts;
  for (const int64_t axis : chosen.list())
    shifts.push_back(direction * (x.shape()[static_cast<int>(axis)] / 2));
  return shifts.empty() ? x.copy() : roll(x, shifts, chosen);
}

}  // namespace

Tensor fft(const Tensor& x, const FftOptions& options) {
  return along("fft", x, options, kComplex, false);
}
Tensor ifft(const Tensor& x, const FftOptions& options) {
  return along("ifft", x, options, kComplex, true);
}
Tensor rfft(const Tensor& x, const FftOptions& options) {
  return along("rfft", x, options, kFromReal, false);
}
Tensor irfft(const Tensor& x, const FftOptions& options) {
  return along("irfft", x, options, kToReal, true);
}
Tensor hfft(const Tensor& x, const FftOptions& options) {
  return along("hfft", conjugated(x), options, kToReal, false);
}
Tensor ihfft(const Tensor& x, const FftOptions& options) {
  return conj(along("ihfft", x, options, kFromReal, true));
}

Tensor fftn(const Tensor& x, const FftnOptions& options) {
  return over("fftn", x, options, kComplex, false, x.ndim());
}
Tensor ifftn(const Tensor& x, const FftnOptions& options) {
  return over("ifftn", x, options, kComplex, true, x.ndim());
}
Tensor rfftn(const Tensor& x, const FftnOptions& options) {
  return over("rfftn", x, options, kFromReal, false, x.ndim());
}
Tensor irfftn(const Tensor& x, const FftnOptions& options) {
  return over("irfftn", x, options, kToReal, true, x.ndim());
}
Tensor fft2(const Tensor& x, const FftnOptions& options) {
  return over("fft2", x, options, kComplex, false, 2);
}
Tensor ifft2(const Tensor& x, const FftnOptions& options) {
  return over("ifft2", x, options, kComplex, true, 2);
}
Tensor rfft2(const Tensor& x, const FftnOptions& options) {
  return over("rfft2", x, options, kFromReal, false, 2);
}
Tensor irfft2(const Tensor& x, const FftnOptions& options) {
  return over("irfft2", x, options, kToReal, true, 2);
}

// Hadamard's matrix is a Kronecker product of small ones, each of which is one matrix product.
Tensor fwht(const Tensor& x, const FftOptions& options) {
  constexpr int64_t kLargestFactor = 32;
  const Lines lines("fwht", x, options, kComplex, false);
  if (power_of_two_above(lines.n) != lines.n)
    fail<ValueError>("fwht: the length {} is not a power of two; n= pads it", lines.n);
  Tensor y = lines.x * lines.scale;
  const int64_t count = y.size() / lines.n;
  for (int64_t left = lines.n; left > 1; left /= kLargestFactor) {
    const int64_t size = std::min(left, kLargestFactor);
    const Tensor hadamard = cached_table("hadamard", size, y, [&] {
      return tabulate(size * size, [&](int64_t i) {
        return std::popcount(static_cast<uint64_t>(i / size & i % size)) % 2 == 0 ? 1.0 : -1.0;
      });
    });
    // Each product transforms the lowest bits of the index and rotates them to the top, so the
    // index is back in order at the end.
    y = matmul(converted(hadamard, y.dtype()).reshape({size, size}),
               y.reshape({count, lines.n / size, size}).mT());
  }
  return lines.in_place_of_axis(y.reshape(lines.x.shape()));
}

Tensor fftfreq(int64_t n, const FrequencyOptions& options) {
  return frequencies("fftfreq", n, options, false);
}
Tensor rfftfreq(int64_t n, const FrequencyOptions& options) {
  return frequencies("rfftfreq", n, options, true);
}
Tensor fftshift(const Tensor& x, const Axes& axes) { return shifted("fftshift", x, axes, 1); }
Tensor ifftshift(const Tensor& x, const Axes& axes) { return shifted("ifftshift", x, axes, -1); }

}  // namespace numweft::fft
