// Convolutions and pools.

#include "numweft/images.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

/// An attribute with `count` numbers, which are all `fallback` if it is absent.
Dims each_axis(const Context& c, std::string_view name, int count, int64_t fallback,
               int64_t least) {
  const Integers given = c.integers(name);
  if (given.empty()) return Dims::filled(count, fallback);
  if (std::ssize(given) != count)
    fail<ValueError>("{} has {} numbers, but must have {}", name, given.size(), count);
  for (const int64_t number : given) bounded(name, number, least);
  return given;
}

enum class AutoPad : uint8_t { kNotSet, kSameUpper, kSameLower, kValid };

AutoPad auto_pad(const Context& c) {
  return static_cast<AutoPad>(
      c.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}));
}
bool is_same(AutoPad mode) { return mode == AutoPad::kSameUpper || mode == AutoPad::kSameLower; }

Dims spatial_sizes(const Tensor& x) { return x.shape().slice(2, x.ndim()); }

}  // namespace

Windows::Windows(const Context& c, const Dims& sizes, const Dims& kernel)
    : taps(kernel),
      strides(each_axis(c, "strides", sizes.size(), 1, 1)),
      dilations(each_axis(c, "dilations", sizes.size(), 1, 1)) {
  require(kernel.size() == sizes.size(), "the kernel must have a size for each spatial axis");
  const Dims pads = each_axis(c, "pads", 2 * rank(), 0, 0);
  const AutoPad mode = auto_pad(c);
  for (int d = 0; d < rank(); ++d) {
    bounded("the kernel", taps[d], 1);
    const int64_t same = std::max<int64_t>(
        (ceil_div(sizes[d], strides[d]) - 1) * strides[d] + reach(d) - sizes[d], 0);
    const int64_t both = is_same(mode)             ? same
                         : mode == AutoPad::kValid ? 0
                                                   : pads[d] + pads[rank() + d];
    before.push_back(mode == AutoPad::kNotSet      ? pads[d]
                     : mode == AutoPad::kSameLower ? both - both / 2
                                                   : both / 2);
    after.push_back(both - before[d]);
    const bool rounds_up = mode == AutoPad::kNotSet && c.flag("ceil_mode");
    const int64_t room = sizes[d] + both - reach(d) + (rounds_up ? strides[d] - 1 : 0);
    require(room >= 0, "the window is larger than the input with its padding");
    outputs.push_back(room / strides[d] + 1);
    if (rounds_up && (outputs[d] - 1) * strides[d] >= sizes[d] + before[d]) --outputs[d];
    overhang.push_back(
        std::max<int64_t>((outputs[d] - 1) * strides[d] + reach(d) - sizes[d] - both, 0));
  }
}

Tensor Windows::pad(const Tensor& x, Scalar fill) const {
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim() - rank());
  for (int d = 0; d < rank(); ++d) widths.emplace_back(before[d], after[d] + overhang[d]);
  return numweft::pad(x, widths, {.constant_values = fill});
}

Tensor Windows::patches(const Tensor& x, Scalar fill) const {
  Dims reaches;
  for (int d = 0; d < rank(); ++d) reaches.push_back(reach(d));
  Tensor view = sliding_window_view(pad(x, fill), reaches, axes_from(-rank(), 0));
  for (int d = 0; d < rank(); ++d) {
    view = sliced(view, d - 2 * rank(), 0, outputs[d] * strides[d], strides[d]);
    view = sliced(view, d - rank(), {}, {}, dilations[d]);
  }
  return view;
}

namespace {

Results convolution(const Context& c) {
  const Tensor x = c.ranked(0, 3, 5);
  const Tensor filters = c.ranked(1, x.ndim(), x.ndim());
  const Windows windows(c, spatial_sizes(x), spatial_sizes(filters));
  nn::ConvOptions options{windows.strides, windows.before, windows.dilations,
                          c.integer("group", 1)};
  options.same_padding = auto_pad(c) == AutoPad::kSameUpper;
  const bool pads_itself = options.same_padding || windows.before == windows.after;
  if (options.same_padding || !pads_itself) options.padding = 0;
  const auto convolve = std::array{nn::conv1d, nn::conv2d, nn::conv3d}[windows.rank() - 1];
  return convolve(pads_itself ? x : windows.pad(x, 0), filters, c.optional(2), options);
}

Results transposed_convolution(const Context& c) {
  const Tensor x = c.ranked(0, 3, 5);
  const Tensor filters = c.ranked(1, x.ndim(), x.ndim());
  const int rank = x.ndim() - 2;
  const Dims strides = each_axis(c, "strides", rank, 1, 1);
  const Dims dilations = each_axis(c, "dilations", rank, 1, 1);
  const Dims extra = each_axis(c, "output_padding", rank, 0, 0);
  const Dims pads = each_axis(c, "pads", 2 * rank, 0, 0);
  const Integers wanted = c.integers("output_shape");
  require(wanted.empty() || std::ssize(wanted) >= rank, "output_shape is too short");
  const AutoPad mode = auto_pad(c);
  // What is cut from each end of the full result. A negative cut adds zeros.
  Dims before;
  Dims after;
  Dims added;
  bool is_plain = true;
  for (int d = 0; d < rank; ++d) {
    const int64_t size = bounded("the input", x.shape()[d + 2], 0);
    const int64_t full = (size - 1) * strides[d] +
                         (bounded("the kernel", filters.shape()[d + 2], 1) - 1) * dilations[d] + 1;
    const bool is_implied = !wanted.empty() || is_same(mode);
    const int64_t length = !wanted.empty()
                               ? bounded("output_shape", wanted[wanted.size() - rank + d], 1)
                           : is_same(mode) ? size * strides[d]
                                           : full + extra[d] - pads[d] - pads[rank + d];
    const int64_t cut = std::max<int64_t>(full + extra[d] - length, 0);
    before.push_back(!is_implied ? pads[d] : mode == AutoPad::kSameUpper ? cut / 2 : cut - cut / 2);
    after.push_back(full - length - before[d]);
    added.push_back(before[d] - after[d]);
    is_plain &= added[d] >= 0 && added[d] < std::max(strides[d], dilations[d]);
  }
  const auto convolve =
      std::array{nn::conv_transpose1d, nn::conv_transpose2d, nn::conv_transpose3d}[rank - 1];
  const int64_t groups = c.integer("group", 1);
  if (is_plain)
    return convolve(x, filters, c.optional(2), {strides, before, added, groups, dilations});
  Tensor y = convolve(x, filters, {}, {strides, 0, 0, groups, dilations});
  for (int d = 0; d < rank; ++d) {
    y = padded(y, d + 2, 0, std::max<int64_t>(-after[d], 0));
    y = sliced(y, d + 2, before[d], y.shape()[d + 2] - std::max<int64_t>(after[d], 0));
  }
  return c.has(2) ? y + along(c[2], 1, y.ndim()) : y;
}

Windows windows_of_pool(const Context& c, const Tensor& x) {
  return {c, spatial_sizes(x), c.integers("kernel_shape")};
}

/// Whether `nn`'s pools can take these windows, as PyTorch's can.
bool is_usual(const Windows& windows) {
  for (int d = 0; d < windows.rank(); ++d) {
    if (windows.before[d] > windows.taps[d] / 2) return false;
  }
  return windows.rank() <= 3 && windows.before == windows.after;
}

bool rounds_up(const Windows& windows) { return std::ranges::max(windows.overhang) > 0; }

/// For each tap of each window, its row-major position in an image, or `outside` in the padding.
Tensor positions_of_taps(const Context& c, const Windows& windows, const Dims& sizes,
                         int64_t outside) {
  check_shape("the image", sizes, int64);
  return windows.patches(iota(c, element_count(sizes)).reshape(sizes), outside);
}

Tensor positions_of_maxima(const Context& c, const Tensor& x, const Windows& windows) {
  const Dims sizes = spatial_sizes(x);
  const int64_t area = element_count(sizes);
  Tensor places = iota(c, area).reshape(sizes);
  if (c.flag("storage_order")) {
    Dims reversed = sizes;
    Dims order = axes_from(0, sizes.size());
    std::ranges::reverse(reversed);
    std::ranges::reverse(order);
    places = permute_dims(places.reshape(reversed), order);
  }
  const Dims images = collapsed(x.shape(), ~0b11U);
  places = places + area * iota(c, element_count(images)).reshape(images);
  const Dims rows = joined(joined(x.shape().slice(0, 2), windows.outputs), {-1});
  const Tensor candidates = windows.patches(places, -1).reshape(rows);
  const Tensor values = windows.patches(x, lowest_of(x.dtype())).reshape(rows);
  // The padding must not win a tie with an element that is as low.
  const Tensor wins = (candidates >= 0) & ~(values < values.max(-1, true));
  return squeeze(take_along_axis(candidates, argmax(wins, {-1, true}), -1), -1);
}

Results max_pool(const Context& c) {
  const Tensor x = c.ranked(0, 3);
  const Windows windows = windows_of_pool(c, x);
  Tensors results;
  if (windows.rank() > 3) {
    results = {windows.patches(x, lowest_of(x.dtype())).max(axes_from(-windows.rank(), 0))};
  } else {
    const auto pool =
        std::array{nn::max_pool1d, nn::max_pool2d, nn::max_pool3d}[windows.rank() - 1];
    results = {is_usual(windows)
                   ? pool(x, windows.taps,
                          {windows.strides, windows.before, windows.dilations, rounds_up(windows)})
                   : pool(windows.pad(x, lowest_of(x.dtype())), windows.taps,
                          {windows.strides, 0, windows.dilations})};
    for (int d = 0; d < windows.rank(); ++d)
      results[0] = sliced(results[0], d + 2, 0, windows.outputs[d]);
  }
  if (c.wants(1)) results.push_back(positions_of_maxima(c, x, windows));
  return results;
}

Tensor window_sums(const Windows& windows, const Tensor& x) {
  return windows.patches(x, 0).sum(axes_from(-windows.rank(), 0));
}

Results average_pool(const Context& c) {
  const Tensor x = c.ranked(0, 3);
  const Windows windows = windows_of_pool(c, x);
  const bool counts_padding = c.flag("count_include_pad");
  if (is_usual(windows) && std::ranges::max(windows.dilations) == 1) {
    const auto pool =
        std::array{nn::avg_pool1d, nn::avg_pool2d, nn::avg_pool3d}[windows.rank() - 1];
    return pool(x, windows.taps,
                {windows.strides, windows.before, rounds_up(windows), counts_padding});
  }
  // What hangs over the padding is never counted.
  Windows counted = windows;
  Dims sizes = spatial_sizes(x);
  for (int d = 0; d < windows.rank() && counts_padding; ++d)
    sizes[d] += std::exchange(counted.before[d], 0) + std::exchange(counted.after[d], 0);
  const Tensor values = widened(x);
  return converted(
      window_sums(windows, values) / window_sums(counted, ones(sizes, same_kind(values))),
      x.dtype());
}

Results lp_pool(const Context& c) {
  const Tensor x = c.ranked(0, 3);
  const auto p = static_cast<double>(bounded("p", c.integer("p", 2), 1));
  const Tensor powers = pow(abs(widened(x)), p);
  const Tensor sums = c.has_attribute("kernel_shape") ? window_sums(windows_of_pool(c, x), powers)
                                                      : powers.sum(axes_from(2, x.ndim()), true);
  return converted(pow(sums, 1 / p), x.dtype());
}

Results max_unpool(const Context& c) {
  const Tensor x = c.ranked(0, 3);
  const int rank = x.ndim() - 2;
  const Dims taps = each_axis(c, "kernel_shape", rank, 1, 1);
  const Dims strides = each_axis(c, "strides", rank, 1, 1);
  const Dims pads = each_axis(c, "pads", 2 * rank, 0, 0);
  Dims shape = x.shape();
  for (int d = 0; d < rank; ++d)
    shape[d + 2] = (bounded("the input", shape[d + 2], 0) - 1) * strides[d] + taps[d] - pads[d] -
                   pads[rank + d];
  const Tensor y = zeros(c.has(2) ? Dims(c.read_integers(2)) : shape, same_kind(x));
  put_along_axis(y.reshape({y.size()}), c[1].reshape({x.size()}), x.reshape({x.size()}), 0);
  return y;
}

Results columns_to_image(const Context& c) {
  const Tensor columns = c.ranked(0, 3, 3);
  const Dims sizes = c.read_integers(1);
  require(!sizes.empty(), "the image must have an axis");
  for (const int64_t size : sizes) bounded("image_shape", size, 1);
  check_shape("image_shape", sizes, int64);
  const Windows windows(c, sizes, c.read_integers(2));
  // The padding goes to one more position, which is then dropped.
  const int64_t area = element_count(sizes);
  const Tensor taps = positions_of_taps(c, windows, sizes, area);
  const Tensor places = taps.reshape({extents(taps, 0, sizes.size()), -1}).mT().reshape({1, 1, -1});
  const Tensor values = columns.reshape({columns.shape()[0], -1, places.size()});
  const Dims images = values.shape().slice(0, 2);
  const Tensor sums = scatter_reduce(zeros(joined(images, {area + 1}), same_kind(columns)),
                                     broadcast_to(places, values.shape()), values, {"sum", 2});
  return sliced(sums, 2, 0, area).reshape(joined(images, sizes));
}

Results causal_convolution(const Context& c) {
  const Tensor x = c.ranked(0, 3, 3);
  const Tensor filters = c.ranked(1, 3, 3);
  const int64_t dilation = bounded("dilation", c.integer("dilation", 1), 1);
  const int64_t history = (bounded("the kernel", filters.shape()[2], 1) - 1) * dilation;
  const Tensor whole = c.has(3) ? concat({c[3], x}, 2) : padded(x, 2, history, 0);
  require(whole.shape()[2] == history + x.shape()[2], "past_state does not fit the kernel");
  const char* const activation =
      c.choice("activation", {"none", "silu", "swish"}) == 0 ? "" : "silu";
  return Tensors{x.size() == 0 ? x
                               : nn::conv1d(whole, filters, c.optional(2),
                                            {1, 0, dilation, x.shape()[1], activation}),
                 sliced(whole, 2, x.shape()[2], {})};
}

using C = const Context&;
constexpr Operator kRows[] = {
    {"AveragePool", average_pool},
    {"CausalConvWithState", causal_convolution},
    {"Col2Im", columns_to_image},
    {"Conv", convolution},
    {"ConvTranspose", transposed_convolution},
    {"GlobalAveragePool",
     [](C c) -> Results { return c[0].mean(axes_from(2, c[0].ndim()), true); }},
    {"GlobalLpPool", lp_pool},
    {"GlobalMaxPool", [](C c) -> Results { return c[0].max(axes_from(2, c[0].ndim()), true); }},
    {"LpPool", lp_pool},
    {"MaxPool", max_pool},
    {"MaxUnpool", max_unpool},
};

}  // namespace

Rows convolution_operators() { return kRows; }

}  // namespace numweft::onnx
