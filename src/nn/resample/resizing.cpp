// `interpolate` and `pixel_shuffle`.

#include <algorithm>
#include <cmath>

#include "nn/resample/resample_operation.h"
#include "nn/sizes.h"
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

/// Nearest neighbours of any dtype, along any number of axes.
Tensor gathered(Tensor x, const std::vector<AxisRule>& rules) {
  for (int d = 0; d < std::ssize(rules); ++d) {
    const Tensor windows = windows_of(rules[d], false, {}, backend_of(x)).windows;
    x = take(x, windows[{Slice{{}, {}, ResampleAxis::kColumns}}], d + 2);
  }
  return x;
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

  using Method = AxisRule::Method;
  const Method method = mode->taps == 1   ? Method::kNearest
                        : mode->taps == 2 ? Method::kLinear
                                          : Method::kCubic;
  std::vector<AxisRule> rules;
  // In these modes PyTorch leaves an axis alone if its size stays, whatever the scale factor.
  const bool skips_same_size = mode->taps == 2 || (mode->name == "nearest" && rank == 2);
  for (int d = 0; d < rank; ++d) {
    const auto size = static_cast<double>(x.shape()[d + 2]);
    const double factor = factors.empty() ? 0 : factors[d % factors.size()];
    const double outputs =
        factors.empty() ? static_cast<double>(spatial(kName, "size", *options.size, rank, 1)[d])
                        : std::floor(size * factor);
    if (!(outputs >= 1 && outputs <= kLargestSize))
      fail<ValueError>("interpolate: a scale_factor of {} makes {} elements of {}", factor, outputs,
                       size);
    AxisRule& rule = rules.emplace_back(AxisRule::identity(x.shape()[d + 2]));
    if (skips_same_size && outputs == size) continue;
    rule.method = method;
    rule.outputs = static_cast<int64_t>(outputs);
    rule.center = options.align_corners ? 0 : mode->center;
    rule.ratio = options.align_corners ? (size - 1) / std::max(outputs - 1, 1.0)
                 : factors.empty()     ? size / outputs
                                       : 1 / factor;
  }
  if (method != Method::kNearest)
    return resampled(kName, converted(x, real_float_for(kName, x.dtype())),
                     Resampling::kInterpolation, rules);
  return rank <= 3 && is_real_float(x.dtype()) ? resampled(kName, x, Resampling::kNearest, rules)
                                               : gathered(x, rules);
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
