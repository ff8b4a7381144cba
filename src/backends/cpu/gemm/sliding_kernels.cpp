// Convolution with a single filter. A patch would be used once, so none is made: the filter slides
// over a padded copy of a part of the image.

#include <algorithm>
#include <array>
#include <vector>

#include "backends/cpu/gemm/patches.h"
#include "core/strided_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/sliding_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// What a rectangle of outputs reads of one channel, with zeros outside the image. The elements
/// that lie a stride apart along a line are put side by side, in a plane of their own.
template <class T>
class Window {
 public:
  Window(const Patches& patches, const Rectangle& outputs)
      : patches_(patches),
        outputs_(outputs),
        height_((outputs.rows - 1) * patches.down.stride + reach(patches.down) + 1),
        width_(outputs.columns + reach(patches.across) / patches.across.stride),
        elements_(patches.across.stride * height_ * width_ + kLanes) {
    const auto& [down, across] = patches;
    for (int64_t y = 0; y <= reach(down); y += down.dilation) {
      for (int64_t x = 0; x <= reach(across); x += across.dilation)
        taps_.push_back((x % across.stride * height_ + y) * width_ + x / across.stride);
    }
  }

  void load(T* channel) {
    const auto& [down, across] = patches_;
    const int64_t top = outputs_.row * down.stride - down.padding;
    const int64_t first_line = std::max<int64_t>(-top, 0);
    const int64_t lines = std::min(height_, down.size - top) - first_line;
    for (int64_t plane = 0; plane < across.stride && lines > 0; ++plane) {
      const int64_t left = outputs_.column * across.stride - across.padding + plane;
      const auto reaching = [&](int64_t x) {
        return std::min(ceil_div(std::max<int64_t>(x - left, 0), across.stride), width_);
      };
      const int64_t first = reaching(0);
      const int64_t count = reaching(across.size) - first;
      if (count <= 0) continue;
      T* const to = &elements_[(plane * height_ + first_line) * width_ + first];
      T* const from =
          channel + (top + first_line) * down.step + (left + first * across.stride) * across.step;
      strided_copy({reinterpret_cast<std::byte*>(to), width_, 1},
                   {reinterpret_cast<std::byte*>(from), down.step, across.stride * across.step},
                   lines, count, sizeof(T));
    }
  }

  /// Writes the sums as contiguous lines, or adds to those.
  void apply(T* sums, const T* filter, int64_t filter_step, bool accumulates) const {
    const Tag tag;
    for (int64_t line = 0, column = 0; line < outputs_.rows;) {
      std::array<Run, kRuns> runs;
      for (Run& run : runs) {
        if (line == outputs_.rows) {
          run = {elements_.data(), sums, 0};
          continue;
        }
        run = {&elements_[line * patches_.down.stride * width_ + column],
               sums + line * outputs_.columns + column,
               std::min(kLanes, outputs_.columns - column)};
        column += kLanes;
        if (column >= outputs_.columns) column = 0, ++line;
      }
      hn::Vec<Tag>
          totals[kRuns];  // NOLINT(modernize-avoid-c-arrays): a template would drop attributes
      for (int i = 0; i < kRuns; ++i) totals[i] = hn::Zero(tag);
      const T* weight = filter;
      for (const int64_t tap : taps_) {
        const auto operand = hn::Set(tag, *weight);
        weight += filter_step;
        for (int i = 0; i < kRuns; ++i)
          totals[i] = hn::MulAdd(operand, hn::LoadU(tag, runs[i].from + tap), totals[i]);
      }
      for (int i = 0; i < kRuns; ++i) {
        if (accumulates) totals[i] = hn::Add(totals[i], hn::LoadN(tag, runs[i].to, runs[i].count));
        runs[i].count == kLanes ? hn::StoreU(totals[i], tag, runs[i].to)
                                : hn::StoreN(totals[i], tag, runs[i].to, runs[i].count);
      }
    }
  }

 private:
  using Tag = hn::ScalableTag<T>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  /// Enough to hide the wait of each multiply-add for the one before.
  static constexpr int kRuns = 4;

  /// The outputs of one vector.
  struct Run {
    const T* from;
    T* to;
    int64_t count;
  };

  static int64_t reach(const Patches::Axis& axis) { return (axis.taps - 1) * axis.dilation; }

  const Patches& patches_;
  Rectangle outputs_;
  int64_t height_;
  int64_t width_;
  std::vector<T> elements_;
  /// Where each lies, from an output's first.
  std::vector<int64_t> taps_;
};

template <class T>
void slide_as(const Sliding& task) {
  const Patches& patches = task.patches;
  const int64_t taps = patches.down.taps * patches.across.taps;
  const int64_t length = patches.across.outputs;
  const int64_t step = task.filter.column_stride;
  const T* const filter = reinterpret_cast<const T*>(task.filter.address());
  // The rest of a line, then whole ones, then the start of one.
  for (int64_t done = 0; done < task.count;) {
    const int64_t place = task.first + done;
    const int64_t columns = std::min(length - place % length, task.count - done);
    const Rectangle outputs{place / length, place % length,
                            columns == length ? (task.count - done) / length : 1, columns};
    Window<T> window(patches, outputs);
    for (int64_t channel = 0; channel < task.channels; ++channel) {
      window.load(reinterpret_cast<T*>(task.image.address()) + channel * task.image.row_stride);
      window.apply(static_cast<T*>(task.sums) + done, filter + channel * taps * step, step,
                   channel > 0);
    }
    done += outputs.rows * columns;
  }
}

}  // namespace

void slide_filter(const Sliding& task) {
  task.image.dtype == float32 ? slide_as<float>(task) : slide_as<double>(task);
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(slide_filter);

void slide(const Sliding& task) { HWY_DYNAMIC_DISPATCH(slide_filter)(task); }

}  // namespace numweft::cpu
#endif
