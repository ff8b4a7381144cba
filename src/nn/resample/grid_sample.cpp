// `grid_sample`, as a weighted sum of gathers. Its derivatives are theirs.

#include "base/errors.h"
#include "numweft/elementwise.h"
#include "numweft/images.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft::nn {
namespace {

constexpr std::string_view kName = "grid_sample";

/// One of the neighbours of each point, along one axis or along several.
struct Tap {
  /// Always in range.
  Tensor position;
  Tensor weight;
  /// Where it is false, the neighbour lies in the padding of zeros.
  Tensor is_inside;
};

/// Brings coordinates into an axis of `size` elements, as the padding mode asks. As in PyTorch, one
/// that is on the border has no gradient.
Tensor padded(Tensor place, double size, const GridSampleOptions& options) {
  if (options.padding_mode == "zeros") return place;
  if (options.padding_mode == "reflection" && size > 1) {
    const double low = options.align_corners ? 0 : -0.5;
    const double span = options.align_corners ? size - 1 : size;
    const Tensor rest = remainder(abs(place - low), 2 * span);
    place = where(rest < span, rest, 2 * span - rest) + low;
  }
  return where(place > 0, where(place < size - 1, place, size - 1), 0);
}

/// Keys's cubic convolution, for a distance of up to 1, or of 1 to 2.
Tensor cubic(const Tensor& d, bool is_near) {
  constexpr double kA = -0.75;
  return is_near ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : kA * (((d - 5) * d + 8) * d - 4);
}

std::vector<Tap> taps_along(const Tensor& coordinate, int64_t length,
                            const GridSampleOptions& options) {
  const auto size = static_cast<double>(length);
  const auto tap = [&](const Tensor& position, const Tensor& weight) {
    const Tensor is_inside = (position >= 0) & (position <= size - 1);
    return Tap{converted(where(is_inside, position, 0), int64), weight, is_inside};
  };
  const Tensor unpadded =
      options.align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  const Tensor place = options.mode == "bicubic" ? unpadded : padded(unpadded, size, options);
  if (options.mode == "nearest") return {tap(round(place), ones_like(place))};
  const Tensor first = floor(place);
  const Tensor fraction = place - first;
  if (options.mode == "bilinear") return {tap(first, 1 - fraction), tap(first + 1, fraction)};
  std::vector<Tap> taps;
  for (int i = -1; i <= 2; ++i) {
    taps.push_back(tap(padded(first + i, size, options),
                       cubic(i <= 0 ? fraction - i : i - fraction, i == 0 || i == 1)));
  }
  return taps;
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  choice_of(kName, "mode", options.mode, {"bilinear", "nearest", "bicubic"});
  choice_of(kName, "padding_mode", options.padding_mode, {"zeros", "border", "reflection"});
  const int rank = x.ndim() - 2;
  if ((rank != 2 && rank != 3) || element_count(x.shape().slice(2, x.ndim())) == 0)
    fail<ValueError>(
        "grid_sample: x has shape {}, but must be a batch, channels, and 2 or 3 axes that are not "
        "empty",
        x.shape());
  const int64_t batch = x.shape()[0];
  if (grid.ndim() != x.ndim() || grid.shape()[0] != batch || grid.shape().back() != rank)
    fail<ValueError>(
        "grid_sample: the grid has shape {}, but x of shape {} takes a batch of {}, {} axes of "
        "points, and {} coordinates",
        grid.shape(), x.shape(), batch, rank, rank);
  if (options.mode == "bicubic" && rank != 2)
    fail<ValueError>("grid_sample: bicubic is for images, not shape {}", x.shape());
  const DType dtype = real_float_for(kName, x.dtype());
  const DType work =
      promote(kName, compute_dtype(dtype), compute_dtype(real_float_for(kName, grid.dtype())));
  require_device(kName, x.device(), grid.device());

  const Dims points = grid.shape().slice(1, rank + 1);
  const Tensor coordinates = converted(grid, work).reshape({batch, 1, element_count(points), rank});
  std::vector<Tap> corners;
  for (int d = 0; d < rank; ++d) {
    const int64_t length = x.shape()[2 + d];
    const Tensor coordinate = squeeze(view_range(coordinates, 3, rank - 1 - d, rank - d), 3);
    const std::vector<Tap> taps = taps_along(coordinate, length, options);
    std::vector<Tap> more = d == 0 ? taps : std::vector<Tap>();
    for (const Tap& corner : corners) {
      for (const Tap& tap : taps) {
        more.push_back({fma(corner.position, length, tap.position), corner.weight * tap.weight,
                        corner.is_inside & tap.is_inside});
      }
    }
    corners = std::move(more);
  }

  const int64_t channels = x.shape()[1];
  const Tensor flat = converted(x, compute_dtype(dtype))
                          .reshape({batch, channels, element_count(x.shape().slice(2, x.ndim()))});
  std::optional<Tensor> total;
  for (const auto& [position, weight, is_inside] : corners) {
    const Tensor values = where(is_inside, take_along_axis(flat, position, 2), 0);
    const Tensor share = where(is_inside, weight, 0);
    total = total ? fma(values, share, *total) : values * share;
  }
  return converted(*total, dtype).reshape(joined({batch, channels}, points));
}

}  // namespace numweft::nn
