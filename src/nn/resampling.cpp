// `interpolate` and `pixel_shuffle`. Interpolation goes one axis at a time. Its positions and
// weights depend on shapes alone, so the host computes them.

#include <algorithm>
#include <cmath>

#include "nn/sizes.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

struct Mode {
  std::string_view name;
  int taps;
  /// The number of spatial axes that the mode requires, or 0 for any number.
  int rank;
  /// The point within an output element, from 0 to 1, that is mapped to the input.
  double center;
};

constexpr std::array<Mode, 6> kModes{{{"nearest", 1, 0, 0},
                                      {"nearest-exact", 1, 0, 0.5},
                                      {"linear", 2, 1, 0.5},
                                      {"bilinear", 2, 2, 0.5},
                                      {"trilinear", 2, 3, 0.5},
                                      {"bicubic", 4, 2, 0.5}}};

/// Keys's cubic convolution, with the -0.75 that PyTorch and OpenCV use.
double cubic(double distance) {
  constexpr double kA = -0.75;
  const double d = distance;
  return d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : kA * (((d - 5) * d + 8) * d - 4);
}

/// Resamples one axis. `ratio` is the number of input elements per output element.
Tensor resampled(const Tensor& x, int axis, int64_t outputs, double ratio, const Mode& mode,
                 bool aligns_corners) {
  const int64_t last = x.shape()[axis] - 1;
  Dims along = Dims::filled(x.ndim() - axis, 1);
  along[0] = outputs;
  std::vector<int64_t> positions(outputs);
  std::vector<double> weights(outputs);
  Tensor total;
  for (int tap = 0; tap < mode.taps; ++tap) {
    for (int64_t i = 0; i < outputs; ++i) {
      const auto place = static_cast<double>(i);
      double source = aligns_corners ? place * ratio : (place + mode.center) * ratio - 0.5;
      // PyTorch computes the nearest index in float32. Match it, since pretrained weights depend on
      // which element is chosen.
      if (mode.taps == 1)
        source = static_cast<float>(place + mode.center) * static_cast<float>(ratio);
      const int before = (mode.taps - 1) / 2;
      const double position = std::floor(source) + (tap - before);
      positions[i] = std::clamp<int64_t>(static_cast<int64_t>(position), 0, last);
      weights[i] =
          mode.taps == 2 ? 1 - std::abs(source - position) : cubic(std::abs(source - position));
    }
    const Tensor taken = take(x, asarray(positions, {.device = x.device()}), axis);
    if (mode.taps == 1) return taken;
    const Tensor factors = asarray(weights, {x.dtype(), x.device()}).reshape(along);
    total = tap == 0 ? taken * factors : fma(taken, factors, total);
  }
  return total;
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  constexpr std::string_view kName = "interpolate";
  const Mode* const mode = &entry_of(kName, "mode", options.mode, kModes);
  const int rank = x.ndim() - 2;
  if (rank < 1 || (mode->rank != 0 && rank != mode->rank) ||
      element_count(x.shape().slice(2, x.ndim())) == 0)
    fail<ValueError>(
        "interpolate: {} takes a batch, channels and {} axes that are not empty, not shape {}",
        mode->name, mode->rank == 0 ? "one or more" : std::to_string(mode->rank), x.shape());
  const std::vector<double>& factors = options.scale_factor;
  if (options.size.has_value() == !factors.empty())
    fail<ValueError>("interpolate: give either size or scale_factor");
  if (factors.size() > 1 && std::ssize(factors) != rank)
    fail<ValueError>("interpolate: {} scale factors do not fit shape {}", factors.size(),
                     x.shape());
  if (options.align_corners && mode->taps == 1)
    fail<ValueError>("interpolate: align_corners means nothing for {}", mode->name);

  const DType dtype = mode->taps == 1 ? x.dtype() : real_float_for(kName, x.dtype());
  Tensor result = mode->taps == 1 ? x : converted(x, compute_dtype(dtype));
  // In these modes PyTorch leaves an axis alone if its size stays, whatever the scale factor.
  const bool skips_same_size = mode->taps == 2 || (mode->name == "nearest" && rank == 2);
  for (int d = rank - 1; d >= 0; --d) {
    const auto size = static_cast<double>(x.shape()[d + 2]);
    const double factor = factors.empty() ? 0 : factors[d % factors.size()];
    const double outputs =
        factors.empty() ? static_cast<double>(spatial(kName, "size", *options.size, rank, 1)[d])
                        : std::floor(size * factor);
    if (!(outputs >= 1 && outputs <= kLargestSize))
      fail<ValueError>("interpolate: a scale_factor of {} makes {} elements of {}", factor, outputs,
                       size);
    if (skips_same_size && outputs == size) continue;
    const double ratio = options.align_corners ? (size - 1) / std::max(outputs - 1, 1.0)
                         : factors.empty()     ? size / outputs
                                               : 1 / factor;
    result = resampled(result, d + 2, static_cast<int64_t>(outputs), ratio, *mode,
                       options.align_corners);
  }
  result = converted(result, dtype);
  return skips_same_size && result.shape() == x.shape() ? result.copy() : result;
}

Tensor pixel_shuffle(const Tensor& x, int64_t upscale_factor) {
  const int64_t r = spatial("pixel_shuffle", "upscale_factor", upscale_factor, 1, 1)[0];
  const int first = x.ndim() - 3;
  if (first < 0 || x.shape()[first] % (r * r) != 0)
    fail<ValueError>(
        "pixel_shuffle: x has shape {}, but must be [..., channels, height, width] with a multiple "
        "of {} channels",
        x.shape(), r * r);
  Dims shape = x.shape();
  shape[first] /= r * r;
  const Tensor cut = x.reshape(
      {element_count(shape.slice(0, first + 1)), r, r, shape[first + 1], shape[first + 2]});
  shape[first + 1] *= r;
  shape[first + 2] *= r;
  return reshape(permute_dims(cut, {0, 3, 1, 4, 2}), shape, {.copy = true});
}

}  // namespace numweft::nn
