// Fourier transforms, windows and mel filters.

#include <numbers>

#include "numweft/fft.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

/// ONNX has a last axis for the real part and, if there is one, the imaginary part.
Tensor from_parts(const Tensor& x) {
  require(extent(x, -1) == 1 || extent(x, -1) == 2, "the last axis must have one element or two");
  const Tensors parts = unstack(widened(x), -1);
  return parts.size() == 1 ? parts[0] : parts[0] + parts[1] * std::complex<double>(0, 1);
}

Tensor to_parts(const Tensor& z, DType dtype) {
  return converted(is_complex(z.dtype()) ? stack({real(z), imag(z)}, -1) : expand_dims(z, -1),
                   dtype);
}

Results dft(const Context& c) {
  const Tensor x = c.ranked(0, 2);
  const int64_t axis = c.opset() < 20 ? c.integer("axis", 1) : c.has(2) ? c.read_integer(2) : -2;
  fft::FftOptions options{.axis = axis_of(x, axis)};
  if (c.has(1)) options.n = c.read_integer(1);
  const bool is_inverse = c.flag("inverse");
  const auto transform = c.flag("onesided") ? (is_inverse ? fft::irfft : fft::rfft)
                                            : (is_inverse ? fft::ifft : fft::fft);
  return to_parts(transform(from_parts(x), options), x.dtype());
}

Results short_time_dft(const Context& c) {
  const Tensor signal = c.ranked(0, 2, 3).ndim() == 2 ? widened(c[0]) : from_parts(c[0]);
  const int64_t length = c.has(3)   ? c.read_integer(3)
                         : c.has(2) ? c.outline(2).size()
                                    : extent(signal, 1);
  Tensor frames = sliced(sliding_window_view(signal, {length}, 1), 1, {}, {},
                         bounded("frame_step", c.read_integer(1), 1));
  if (c.has(2)) frames = frames * c[2];
  return to_parts(c.flag("onesided", true) ? fft::rfft(frames) : fft::fft(frames), c[0].dtype());
}

/// first - second * cos(t) + third * cos(2t), where t goes once around.
Tensor cosine_window(const Context& c, double first, double second, double third = 0) {
  const int64_t size = bounded("size", c.read_integer(0), 0);
  const double step =
      2 * std::numbers::pi / static_cast<double>(c.flag("periodic", true) ? size : size - 1);
  const DType dtype = c.dtype("output_datatype", float32);
  const Tensor angles = arange(size, c.of(dtype == float64 ? float64 : float32)) * step;
  return converted(first - second * cos(angles) + third * cos(2 * angles), dtype);
}

Results hamming_window(const Context& c) {
  if (c.opset() < 29) return cosine_window(c, 25.0 / 46, 21.0 / 46);
  return cosine_window(c, c.real("alpha", 0.54), c.real("beta", 0.46));
}

/// Triangles whose corners are evenly spaced on the mel scale, and rounded down to whole bins.
Results mel_filters(const Context& c) {
  const int64_t count = bounded("num_mel_bins", c.read_integer(0), 0);
  const int64_t length = bounded("dft_length", c.read_integer(1), 0);
  const double low = std::log1p(c.read_real(3) / 700);
  const double step = (std::log1p(c.read_real(4) / 700) - low) / static_cast<double>(count + 2);
  const double rate = c.read_real(2);
  Reals corners;
  for (int64_t i = 0; i < count + 2; ++i) {
    const double hertz = 700 * std::expm1(low + static_cast<double>(i) * step);
    corners.push_back(std::floor(static_cast<double>(length + 1) * hertz / rate));
  }
  const Tensor all = asarray(corners, c.of(float32));
  const Tensor left = sliced(all, 0, 0, count);
  const Tensor centre = sliced(all, 0, 1, count + 1);
  const Tensor right = sliced(all, 0, 2, {});
  const Tensor bins = expand_dims(arange(length / 2 + 1, c.of(float32)), 1);
  const Tensor slopes =
      where(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre));
  return converted(where(bins == centre, 1, maximum(slopes, 0)),
                   c.dtype("output_datatype", float32));
}

using C = const Context&;
constexpr Operator kRows[] = {
    {"BlackmanWindow", [](C c) -> Results { return cosine_window(c, 0.42, 0.5, 0.08); }},
    {"DFT", dft},
    {"HammingWindow", hamming_window},
    {"HannWindow", [](C c) -> Results { return cosine_window(c, 0.5, 0.5); }},
    {"MelWeightMatrix", mel_filters},
    {"STFT", short_time_dft},
};

}  // namespace

Rows signal_operators() { return kRows; }

}  // namespace numweft::onnx
