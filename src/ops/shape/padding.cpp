#include <algorithm>
#include <array>

#include "base/errors.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/copies.h"
#include "ops/index/index_operation.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

constexpr std::array<std::string_view, 5> kModes{"constant", "edge", "reflect", "symmetric",
                                                 "wrap"};

/// Where each position, inside an axis of `size` or beyond its ends, takes its element from.
Tensor origins_of(const Tensor& positions, int64_t size, const std::string& mode) {
  if (mode == "edge" || size == 1) return clip(positions, 0, size - 1);
  if (mode == "wrap") return positions % size;
  const int64_t period = mode == "reflect" ? 2 * size - 2 : 2 * size;
  const Tensor phase = positions % period;
  return minimum(phase, (mode == "reflect" ? period : period - 1) - phase);
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& pad_width,
           const PadOptions& options) {
  choice_of("pad", "mode", options.mode, kModes);
  if (pad_width.size() != 1 && std::ssize(pad_width) != x.ndim()) {
    fail<ValueError>("pad: {} pairs of widths do not fit shape {}", pad_width.size(), x.shape());
  }
  Window inside(x.shape());
  Dims shape = x.shape();
  for (int d = 0; d < x.ndim(); ++d) {
    const auto [before, after] = pad_width[d % pad_width.size()];
    if (std::min(before, after) < 0 || std::max(before, after) > INT64_MAX / 4) {
      fail<ValueError>("pad: the widths ({}, {}) are negative or too large", before, after);
    }
    inside.starts[d] = before;
    shape[d] += before + after;
  }
  if (options.mode == "constant" || shape == x.shape()) {
    Tensor result = full(shape, options.constant_values, {x.dtype(), x.device()});
    assign("pad", view_window(result, inside), x);
    return result;
  }
  Tensor result = x;
  for (int d = 0; d < x.ndim(); ++d) {
    if (shape[d] == x.shape()[d]) continue;
    if (x.shape()[d] == 0) fail<ValueError>("pad: only a constant can extend the empty axis {}", d);
    const Tensor positions =
        arange(-inside.starts[d], shape[d] - inside.starts[d], 1, {int64, x.device()});
    result = gather("pad", result,
                    Selection::taking(result, origins_of(positions, x.shape()[d], options.mode), d,
                                      Bounds::kTrusted));
  }
  return result;
}

}  // namespace numweft
