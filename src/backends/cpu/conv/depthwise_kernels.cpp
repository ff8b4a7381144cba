// Depthwise convolutions with small square filters that keep the size of the image. They have so
// little arithmetic that copying windows would take longer, so these loops work on the arrays as
// they lie.

#include <algorithm>
#include <array>
#include <vector>

#include "backends/cpu/conv/window.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "primitives/map.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/depthwise_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): a template would drop the attributes of a vector

/// `weights` are by tap and then by channel, in the order in which the taps meet the source.
template <class Element, int kTaps>
class Depthwise {
 public:
  Depthwise(const ConvTask& task, const float* weights)
      : source_(reinterpret_cast<const Element*>(task.source().address())),
        result_(reinterpret_cast<Element*>(task.result().address())),
        weights_(weights),
        channels_(task.groups),
        height_(task.axes[1].size),
        width_(task.axes[2].size) {}

  /// Computes these lines of a channels-last array, counted over all images.
  HWY_NOINLINE void lines(int64_t first, int64_t last) const {
    for (int64_t line = first; line < last; ++line) {
      const int64_t y = line % height_;
      for (int64_t done = 0; done < width_; done += kShortestLine) {
        // The last strip overlaps the one before.
        const int64_t x = std::min(done, width_ - kShortestLine);
        int64_t channel = 0;
        for (; channel + kLanes <= channels_; channel += kLanes) strip(line, y, x, channel, kLanes);
        if (channel < channels_) strip(line, y, x, channel, channels_ - channel);
      }
    }
  }

  /// Computes these planes of a channels-first array. A plane is one long line, in which a tap is a
  /// shift. A mask for each column of taps drops what would come from a neighbouring line.
  HWY_NOINLINE void planes(int64_t first, int64_t last) const {
    const int64_t pixels = height_ * width_;
    const int64_t padded = round_up(pixels, kLanes);
    const int64_t margin = kReach * (width_ + 1);
    // A shifted load cannot be served from recent stores, so each plane is copied one turn early.
    const int64_t pitch = round_up(padded + 2 * margin, kLanes);
    std::vector<float> copies(2 * pitch);
    std::vector<uint32_t> masks(kTaps * (width_ + kLanes));
    for (int64_t i = 0; i < std::ssize(masks); ++i) {
      const int64_t x = i % (width_ + kLanes) % width_ + i / (width_ + kLanes) - kReach;
      masks[i] = x >= 0 && x < width_ ? ~0U : 0;
    }
    const int64_t x_step = kLanes % width_;
    for (int64_t index = first - 1; index < last; ++index) {
      const auto each_vector = [&](const auto& work) HWY_ATTR {
        int64_t i = 0;
        for (; i + kLanes <= pixels; i += kLanes) work(i, kLanes);
        if (i < pixels) work(i, pixels - i);
      };
      if (index + 1 < last) {
        each_vector([&](int64_t i, int64_t count) HWY_ATTR {
          write(read(source_ + (index + 1) * pixels + i, count),
                &copies[((index + 1) & 1) * pitch + margin + i], kLanes);
        });
      }
      if (index < first) continue;
      const float* const plane = &copies[(index & 1) * pitch];
      Vector weights[kTaps * kTaps];
      const float* const own = weights_ + index % channels_;
      for (int tap = 0; tap < kTaps * kTaps; ++tap)
        weights[tap] = hn::Set(Tag(), own[tap * channels_]);
      int64_t x = 0;
      each_vector([&](int64_t i, int64_t count) HWY_ATTR {
        // The next plane to copy is fetched while this one is multiplied.
        __builtin_prefetch(source_ + (index + 2) * pixels + i, 0, 2);
        write(shifted_sums(plane + i, weights, &masks[x]), result_ + index * pixels + i, count);
        x += x + x_step < width_ ? x_step : x_step - width_;
      });
    }
  }

 private:
  static constexpr int kReach = kTaps / 2;

  HWY_INLINE Vector shifted_sums(const float* corner, const Vector* weights,
                                 const uint32_t* masks) const {
    Vector total = hn::Zero(Tag());
#pragma GCC unroll 5
    for (int across = 0; across < kTaps; ++across) {
      Vector sum = hn::Zero(Tag());
#pragma GCC unroll 5
      for (int down = 0; down < kTaps; ++down)
        sum = hn::MulAdd(read(corner + down * width_ + across, kLanes),
                         weights[down * kTaps + across], sum);
      if (across != kReach)
        sum = hn::And(sum,
                      hn::BitCast(Tag(), hn::LoadU(Words(), masks + across * (width_ + kLanes))));
      total = hn::Add(total, sum);
    }
    return total;
  }

  HWY_INLINE void strip(int64_t line, int64_t y, int64_t x, int64_t channel, int64_t count) const {
    Vector sums[kShortestLine];
#pragma GCC unroll 8
    for (Vector& sum : sums) sum = hn::Zero(Tag());
    const int64_t corner = (line * width_ + x) * channels_ + channel;
    for (int64_t down = std::max<int64_t>(kReach - y, 0);
         down < std::min<int64_t>(kTaps, height_ + kReach - y); ++down) {
      Vector weights[kTaps];
#pragma GCC unroll 5
      for (int tap = 0; tap < kTaps; ++tap)
        weights[tap] = read(weights_ + (down * kTaps + tap) * channels_ + channel, count);
      int64_t at = corner + ((down - kReach) * width_ - kReach) * channels_;
#pragma GCC unroll 16
      for (int i = 0; i < kShortestLine + kTaps - 1; ++i, at += channels_) {
        if ((i < kReach && x + i < kReach) ||
            (i >= kShortestLine + kReach && x + i >= width_ + kReach))
          continue;
        const Vector pixel = read(source_ + at, count);
#pragma GCC unroll 5
        for (int tap = 0; tap < kTaps; ++tap) {
          if (i >= tap && i - tap < kShortestLine)
            sums[i - tap] = hn::MulAdd(pixel, weights[tap], sums[i - tap]);
        }
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kShortestLine; ++i) write(sums[i], result_ + corner + i * channels_, count);
  }

  const Element* source_;
  Element* result_;
  const float* weights_;
  int64_t channels_;
  int64_t height_;
  int64_t width_;
};

// NOLINTEND(modernize-avoid-c-arrays)

template <class Element>
void run_as(const ConvTask& task, const float* weights, bool by_planes, int64_t first,
            int64_t last) {
  if (by_planes) return Depthwise<Element, 3>(task, weights).planes(first, last);
  task.axes[2].taps == 3 ? Depthwise<Element, 3>(task, weights).lines(first, last)
                         : Depthwise<Element, 5>(task, weights).lines(first, last);
}

}  // namespace

void run_depthwise(const ConvTask& task, const float* weights, bool by_planes, int64_t first,
                   int64_t last) {
  task.dtype() == float32 ? run_as<float>(task, weights, by_planes, first, last)
                          : run_as<uint16_t>(task, weights, by_planes, first, last);
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(run_depthwise);

bool slide_depthwise(const ConvTask& task) {
  const int64_t taps = task.axes[2].taps;
  const auto keeps_size = [&](const ConvAxis& axis) {
    return axis == ConvAxis{axis.size, taps, axis.size, 1, 1, taps / 2};
  };
  if (task.computes == ConvRole::kFilters || task.channels * task.filter_count > 1 ||
      task.epilogue != nullptr || task.first_axis() != 1 || !keeps_size(task.axes[1]) ||
      !keeps_size(task.axes[2]) || task.result().dtype != task.dtype() ||
      (task.dtype() != float32 && task.dtype() != bfloat16))
    return false;
  const Dims shape = task.result_shape();
  const auto are_dense = [&](const Dims& order) {
    return even_step(shape, task.images.strides, order) == 1 &&
           even_step(shape, task.outputs.strides, order) == 1;
  };
  // A plane must fit the cache.
  constexpr int64_t kLargestPlane = 1 << 16;
  const int64_t height = task.axes[1].size;
  const int64_t width = task.axes[2].size;
  const bool by_planes = taps == 3 && height * width <= kLargestPlane && are_dense({0, 1, 4, 5});
  if (!by_planes && !((taps == 3 || taps == 5) && width >= kShortestLine && task.groups >= 8 &&
                      are_dense({0, 4, 5, 1})))
    return false;

  const Tensor weights = allocate_tensor("conv", {taps * taps * task.groups}, float32, backend());
  Access packed = Access::of(weights, weights.shape());
  const int64_t step = task.is_transposed() ? -task.groups : task.groups;
  packed.strides = {0, 1, 0, 0, taps * step, step};
  packed.offset += task.is_transposed() ? weights.size() - task.groups : 0;
  run_copy(backend(), task.shape_of(ConvRole::kFilters), task.filters, packed);
  const int64_t count = task.batch * (by_planes ? task.groups : height);
  parallel_ranges(
      count, ceil_div(kGrainSize, element_count(shape) / count), [&](int64_t first, int64_t last) {
        HWY_DYNAMIC_DISPATCH(run_depthwise)
        (task, reinterpret_cast<const float*>(address_of(weights)), by_planes, first, last);
      });
  return true;
}

}  // namespace numweft::cpu
#endif
