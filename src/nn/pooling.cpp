// Max and average pooling. Both are separable, so a window is pooled along its width and then along
// its height.

#include <algorithm>

#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "nn/sizes.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/elementwise/map_operation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft::nn {
namespace {

/// A window of up to this many taps is pooled by a map with an operand for each tap, which is
/// faster than a reduction over such short rows.
constexpr int64_t kMostUnrolledTaps = 4;

struct PoolAxis {
  int64_t size;
  int64_t taps;
  int64_t stride;
  int64_t padding;
  int64_t dilation;
  int64_t outputs;

  int64_t reach() const { return (taps - 1) * dilation + 1; }
};

std::array<PoolAxis, 2> pool_axes(std::string_view name, const Tensor& x, const Sizes& kernel_size,
                                  const MaxPoolOptions& options) {
  if (x.ndim() != 3 && x.ndim() != 4)
    fail<ValueError>(
        "{}: x has shape {}, but must be [batch, channels, height, width] or lack the batch", name,
        x.shape());
  const Dims taps = spatial(name, "kernel_size", kernel_size, 2, 1);
  const Dims stride = spatial(name, "stride", options.stride.value_or(kernel_size), 2, 1);
  const Dims padding = spatial(name, "padding", options.padding, 2, 0);
  const Dims dilation = spatial(name, "dilation", options.dilation, 2, 1);
  std::array<PoolAxis, 2> axes{};
  for (int d = 0; d < 2; ++d) {
    PoolAxis& axis =
        axes[d] = {x.shape()[x.ndim() - 2 + d], taps[d], stride[d], padding[d], dilation[d], 0};
    if (axis.padding > axis.taps / 2)
      fail<ValueError>("{}: the padding {} is more than half of the kernel's size {}", name,
                       axis.padding, axis.taps);
    const int64_t room =
        axis.size + 2 * axis.padding - axis.reach() + (options.ceil_mode ? axis.stride - 1 : 0);
    if (room < 0 || axis.size == 0)
      fail<ValueError>(
          "{}: the window reaches over {} elements, more than x of shape {} has with its padding",
          name, axis.reach(), x.shape());
    axis.outputs = room / axis.stride + 1;
    if (options.ceil_mode && (axis.outputs - 1) * axis.stride >= axis.size + axis.padding)
      --axis.outputs;
  }
  return axes;
}

/// The formula that pools `taps` inputs. As in PyTorch, a maximum's gradient goes to the first of
/// equal taps, or to the last NaN. Padding must not win a tie with an element of -infinity. So if
/// the first `padded_taps` taps can fall in the padding, there are more inputs: the window's index,
/// and for each of those taps the number of leading windows in which it is padding.
const ir::Formula& pool_formula(bool sums, DType dtype, int taps, int padded_taps) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(sums, dtype, taps, padded_taps), [&] {
    std::vector inputs(taps, dtype);
    if (padded_taps > 0) inputs.insert(inputs.end(), padded_taps + 1, int64);
    return ir::make_formula(sums ? "avg_pool" : "max_pool", inputs, [&](const ir::Values& x) {
      ir::Value total = ir::cast(x[0], compute_dtype(dtype));
      for (int i = 1; i < taps; ++i) {
        const ir::Value next = ir::cast(x[i], total.type());
        ir::Value wins = (next > total) | ir::isnan(next);
        if (i <= padded_taps) wins = wins | (x[taps] < x[taps + i]);
        total =
            sums ? total + next
                 : ir::differentiated_as(ir::maximum(total, next), ir::select(wins, next, total));
      }
      return ir::Values{sums ? total : ir::cast(total, dtype)};
    });
  });
}

Tensor pool_along(std::string_view name, const Tensor& x, int d, const PoolAxis& axis, bool sums) {
  Window window(x.shape());
  window.shape[d] = axis.outputs;
  window.steps[d] = axis.stride;
  if (axis.taps <= kMostUnrolledTaps) {
    Tensors taps;
    for (; std::ssize(taps) < axis.taps; window.starts[d] += axis.dilation)
      taps.push_back(view_window(x, window));
    const int count = static_cast<int>(axis.taps);
    const int padded_taps = sums ? 0 : static_cast<int>(ceil_div(axis.padding, axis.dilation));
    MapArguments arguments = MapArguments::filled(count, MapArgument::tensor());
    if (padded_taps > 0) arguments.push_back(MapArgument::index(d));
    for (int i = 0; i < padded_taps; ++i) {
      const int64_t windows = ceil_div(axis.padding - i * axis.dilation, axis.stride);
      arguments.push_back(MapArgument::value(ElementBits::of(windows)));
    }
    return apply_map(
        name, {&pool_formula(sums, x.dtype(), count, padded_taps), window.shape, arguments}, taps);
  }
  window.starts.push_back(0);
  window.steps.push_back(axis.dilation);
  window.shape.push_back(axis.taps);
  const Tensor windows = view_window(sliding_window_view(x, {axis.reach()}, d), window);
  if (sums) return sum(windows, {.axis = -1, .dtype = compute_dtype(x.dtype())});
  // Find each maximum's position in x and gather it. The gradient is then one scatter, and needs no
  // array as large as all the windows together.
  Dims along = Dims::filled(x.ndim(), 1);
  along[d] = axis.outputs;
  const Tensor starts =
      arange(0, axis.outputs * axis.stride, axis.stride, {int64, x.device()}).reshape(along);
  Tensor tap = argmax(windows, {.axis = -1});
  // In a window of -infinity, the first tap that is not padding wins.
  if (axis.padding > 0)
    tap = maximum(tap, floor_divide((axis.padding + axis.dilation - 1) - starts, axis.dilation));
  return take_along_axis(x, fma(tap, axis.dilation, starts), d);
}

Tensor pool(std::string_view name, Tensor x, const std::array<PoolAxis, 2>& axes, bool sums) {
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim() - 2);
  bool pads = false;
  for (const PoolAxis& axis : axes) {
    const int64_t after = std::max<int64_t>(
        (axis.outputs - 1) * axis.stride + axis.reach() - axis.size - axis.padding, 0);
    widths.emplace_back(axis.padding, after);
    pads = pads || axis.padding + after > 0;
  }
  if (pads) x = pad(x, widths, {.constant_values = sums ? 0 : lowest_of(x.dtype())});
  return pool_along(name, pool_along(name, x, x.ndim() - 1, axes[1], sums), x.ndim() - 2, axes[0],
                    sums);
}

}  // namespace

Tensor max_pool2d(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  constexpr std::string_view kName = "max_pool2d";
  if (is_complex(x.dtype())) fail<TypeError>("max_pool2d: is not defined for {}", x.dtype());
  return pool(kName, x, pool_axes(kName, x, kernel_size, options), false);
}

Tensor avg_pool2d(const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  constexpr std::string_view kName = "avg_pool2d";
  if (options.divisor_override == 0) fail<ValueError>("avg_pool2d: divisor_override is 0");
  const DType dtype = real_float_for(kName, x.dtype());
  const std::array axes =
      pool_axes(kName, x, kernel_size, {options.stride, options.padding, 1, options.ceil_mode});
  const Tensor sums = pool(kName, converted(x, dtype), axes, true);
  if (options.divisor_override || (options.count_include_pad && !options.ceil_mode))
    return converted(sums / options.divisor_override.value_or(axes[0].taps * axes[1].taps), dtype);
  const auto counts = [&](const PoolAxis& axis) {
    const int64_t counted = options.count_include_pad ? axis.padding : 0;
    const Tensor starts = arange(-axis.padding, axis.outputs * axis.stride - axis.padding,
                                 axis.stride, {int64, x.device()});
    return minimum(starts + axis.taps, axis.size + counted) - maximum(starts, -counted);
  };
  return converted(sums / (expand_dims(counts(axes[0]), 1) * counts(axes[1])), dtype);
}

}  // namespace numweft::nn
