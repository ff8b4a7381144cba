#include "backends/cpu/conv/window.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/runtime/cache.h"

namespace numweft::cpu {
namespace {

constexpr int64_t kSlackBytes = 512;

}  // namespace

Box Box::numbered(int64_t index, const Dims& whole, const Dims& size) {
  Box box{whole, whole};
  for (int d = whole.size() - 1; d >= 0; --d) {
    const int64_t boxes = ceil_div(whole[d], size[d]);
    box.first[d] = index % boxes * size[d];
    box.shape[d] = std::min(size[d], whole[d] - box.first[d]);
    index /= boxes;
  }
  return box;
}

int64_t Box::count(const Dims& whole, const Dims& size) {
  int64_t boxes = 1;
  for (int d = 0; d < whole.size(); ++d) boxes *= ceil_div(whole[d], size[d]);
  return boxes;
}

void halve_pixels(Dims& size) {
  for (const int d : {kOuterDim, kFirstAxisDim, kFirstAxisDim + 1, kFirstAxisDim + 2}) {
    if (size[d] == 1) continue;
    size[d] = ceil_div(size[d], 2);
    return;
  }
}

Access from_corner(Access array, const Box& box) {
  for (int d = 0; d < kConvRank; ++d) array.offset += box.first[d] * array.strides[d];
  return array;
}

Access Buffer::hold(int64_t elements, DType dtype, const Dims& strides) {
  const int64_t bytes = elements * itemsize(dtype) + kSlackBytes;
  if (bytes > bytes_) scratch_.emplace(bytes_ = bytes);
  return {Access::Kind::kMemory, dtype, &*scratch_, 0, strides};
}

void Window::load(const Access& array, const Box& box, const Axes& axes) {
  Dims extents = box.shape;
  Dims place_steps;
  Dims tap_steps;
  Access from = array;
  std::array<std::vector<Run>, kConvAxes> runs;
  std::vector<int64_t> footprint;
  // Boxes at the top and the bottom of an image differ in just a few lines of zeros.
  const bool clears_lines = is_channels_last_;
  for (int d = 0; d < kFirstAxisDim; ++d) from.offset += box.first[d] * array.strides[d];
  for (int d = 0; d < kConvAxes; ++d) {
    const Axis& axis = axes[d];
    const int64_t places = box.shape[kFirstAxisDim + d];
    // Where taps or places are far apart, each tap gets a copy of its own, without the gaps.
    const bool by_taps = axis.extent(places) == axis.taps * places ||
                         (!is_channels_last_ && d == kConvAxes - 1 && axis.stride > 1);
    const int64_t step = by_taps ? axis.stride : 1;
    const int64_t length = by_taps ? places : axis.extent(places);
    for (int64_t tap = 0; tap < (by_taps ? axis.taps : 1); ++tap) {
      const int64_t first =
          box.first[kFirstAxisDim + d] * axis.stride + axis.start + tap * axis.dilation;
      const auto reaching = [&](int64_t position) {
        return std::min(ceil_div(std::max<int64_t>(position - first, 0), step), length);
      };
      const int64_t skipped = reaching(0);
      const Run run{tap * length + skipped, reaching(axis.length) - skipped,
                    (first + skipped * step) * array.strides[kFirstAxisDim + d]};
      if (run.count > 0) runs[d].push_back(run);
      if (d != 1 || !clears_lines) footprint.insert(footprint.end(), {run.to, run.count});
    }
    from.strides[kFirstAxisDim + d] *= step;
    extents[kFirstAxisDim + d] = by_taps ? axis.taps * places : length;
    place_steps.push_back(by_taps ? 1 : axis.stride);
    tap_steps.push_back(by_taps ? places : axis.dilation);
  }
  extents.back() = round_up(extents.back(), line_unit_);
  footprint.insert(footprint.end(), extents.begin(), extents.end());

  Dims layout = is_channels_last_ ? channels_last_strides(extents) : contiguous_strides(extents);
  elements_ = element_count(extents);
  // Pixels that are a power of two apart would share a few sets of the cache.
  if (const int64_t pitch = layout.back(); pitch * itemsize(dtype_) % 256 == 0) {
    const int64_t padded = pitch + kCacheLine / itemsize(dtype_);
    for (const int d : {kOuterDim, kFirstAxisDim, kFirstAxisDim + 1, kFirstAxisDim + 2})
      layout[d] = layout[d] / pitch * padded;
    elements_ = elements_ / pitch * padded;
  }
  // AMX reads whole tiles of 16 pixels, whose last rows may be past the end.
  held_ = buffer_.hold(elements_ + (dtype_ == bfloat16 ? 16 * layout.back() : 0), dtype_, layout);
  if (footprint != footprint_)
    std::memset(held_.address(), 0, elements_ * itemsize(dtype_) + kSlackBytes);
  footprint_ = std::move(footprint);
  if (clears_lines && elements_ > 0) clear_other_lines(extents, runs[1]);
  strides = held_.strides;
  tap_strides = tap_steps;
  for (int d = 0; d < kConvAxes; ++d) {
    tap_strides[d] *= strides[kFirstAxisDim + d];
    strides[kFirstAxisDim + d] *= place_steps[d];
  }

  const Dims& steps = held_.strides;
  for (const Run& z : runs[0]) {
    for (const Run& y : runs[1]) {
      for (const Run& x : runs[2]) {
        Access source = from;
        Access target = held_;
        source.offset += z.from + y.from + x.from;
        target.offset =
            z.to * steps[kFirstAxisDim] + y.to * steps[kFirstAxisDim + 1] + x.to * steps.back();
        transfer_.load(joined(box.shape.slice(0, kFirstAxisDim), {z.count, y.count, x.count}),
                       source, target);
      }
    }
  }
}

void Window::clear_other_lines(const Dims& extents, const std::vector<Run>& runs) const {
  const int64_t lines = extents[kFirstAxisDim + 1];
  const int64_t bytes = held_.strides[kFirstAxisDim + 1] * itemsize(dtype_);
  for (int64_t plane = 0; plane < extents[kOuterDim] * extents[kFirstAxisDim]; ++plane) {
    std::byte* const first = held_.address() + plane * lines * bytes;
    int64_t line = 0;
    for (const Run& run : runs) {
      std::memset(first + line * bytes, 0, (run.to - line) * bytes);
      line = run.to + run.count;
    }
    std::memset(first + line * bytes, 0, (lines - line) * bytes);
  }
}

void Window::pair_along(int dimension) {
  const Access pairs = pairs_.hold(elements_, dtype_, {});
  const int64_t distance = strides[dimension];
  const int64_t paired = std::max<int64_t>(elements_ - distance, 0);
  pair_up(pairs.address(), held_.address(), paired, distance);
  // The last ones have no partner, so they take themselves.
  pair_up(pairs.address() + paired * itemsize(dtype_), held_.address() + paired * itemsize(dtype_),
          elements_ - paired, 0);
  held_ = pairs;
}

Window::Axes window_axes(const ConvTask& task, const Dims& phase) {
  Window::Axes axes{};
  for (int d = 0; d < kConvAxes; ++d) {
    const Sweep sweep = task.sweep(d);
    const Sweep::Phase own = sweep.phase(phase[d]);
    axes[d] = {sweep.source_length, own.taps, sweep.stride, sweep.dilation, own.start};
  }
  return axes;
}

}  // namespace numweft::cpu
