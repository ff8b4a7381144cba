// The filters' gradient on AMX. The rows of a are channels and taps, its depth is pixels, and b is
// the outputs' cotangent.

#include <algorithm>

#include "backends/cpu/conv/amx_conv.h"
#include "backends/cpu/conv/filter_jobs.h"
#include "backends/cpu/gemm/regions.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "primitives/map.h"

namespace numweft::cpu {
namespace {

using amx::kPanelLines;

/// A gathered panel of so many pixels stays in L1.
constexpr int64_t kBoxPixels = 18 * kStepTerms;

/// What the threads share.
struct FilterSums : FilterJobs {
  explicit FilterSums(const ConvTask& given) : FilterJobs(given) {
    constexpr int64_t kBlockTerms = 576;
    block = {std::min(groups_of_a_box(task, Lanes::kChannels), task.groups),
             std::min(even_block(task.filter_count, 256, kPanelLines), task.filter_count),
             even_block(task.channels, ceil_div(kBlockTerms, task.taps()), 1)};
    // The inner dimensions stay whole for as long as they fit.
    int64_t room = kBoxPixels;
    for (int d = kConvRank - 1; d >= 0; room /= box[d--]) box[d] = even_block(pixels[d], room, 1);
    sums = allocate_tensor("conv", {splits(), task.groups, task.channels * task.taps(), pitch},
                           float32, backend());
  }

  float* row_of_sums(int64_t split, int64_t group, int64_t channel) const {
    return reinterpret_cast<float*>(address_of(sums)) +
           ((split * task.groups + group) * task.channels + channel) * task.taps() * pitch;
  }

  /// Adds up the splits of some channels of a group, and stores them in the filters.
  void finish(int64_t group, int64_t channel, int64_t count) const {
    float* const total = row_of_sums(0, group, channel);
    for (int64_t split = 1, all = splits(); split < all; ++split) {
      const float* const share = row_of_sums(split, group, channel);
      for (int64_t i = 0; i < count * task.taps() * pitch; ++i) total[i] += share[i];
    }
    Box part{{0, group, channel, 0, 0, 0}, task.shape_of(ConvRole::kFilters)};
    part.shape[kGroupDim] = 1;
    part.shape[kChannelDim] = count;
    Access from = Access::of(sums, sums.shape());
    from.offset += total - row_of_sums(0, 0, 0);
    from.strides = contiguous_strides(part.shape);
    for (int64_t& stride : from.strides) stride *= pitch;
    from.strides[kOuterDim] = 1;
    run_copy(backend(), part.shape, from, from_corner(task.filters, part));
  }

  /// From one row of the sums to the next. A power of two would use few sets of the cache.
  int64_t pitch = task.filter_count + (task.filter_count % 128 == 0 ? 16 : 0);
  Tensor sums;
};

/// One thread's buffers.
class Summer {
 public:
  explicit Summer(const FilterSums& shared) : shared_(shared), task_(shared.task) {}

  void add(const Box& block, const FilterJobs::Step& step) {
    const Access cotangent = with_even_pixels(step.outputs);
    images_.load(task_.images, step.images, window_axes(task_, {0, 0, 0}));
    const auto& [z, y, x] = task_.axes;
    pixels_.set(step.pixels, images_.strides);
    terms_.set({block.shape[2], z.taps, y.taps, x.taps},
               joined({images_.strides[kChannelDim]}, images_.tap_strides));
    const amx::Tiles tiles;
    for (int64_t group = 0; group < block.shape[0]; ++group) {
      amx::pack(
          {cotangent.address() + 2 * group * cotangent.strides[kGroupDim], bfloat16, block.shape[1],
           pixels_.count(), cotangent.strides[kChannelDim], cotangent.strides.back()},
          amx::Side::kRight, packed_.data());
      float* const sums =
          shared_.row_of_sums(step.split, block.first[0] + group, block.first[2]) + block.first[1];
      for (int64_t row = 0; row < terms_.count(); row += kPanelLines) {
        amx::Strip strip{bfloat16, std::min(kPanelLines, terms_.count() - row), block.shape[1],
                         pixels_.steps(), panel_.data()};
        amx::gather(images_.at(group), terms_.offsets().subspan(row, strip.rows),
                    pixels_.segments(0, strip.steps), panel_.data());
        strip.b = packed_.data();
        strip.c = reinterpret_cast<std::byte*>(sums + row * shared_.pitch);
        strip.prior = step.accumulates ? strip.c : nullptr;
        strip.c_row_bytes = strip.prior_row_bytes = 4 * shared_.pitch;
        tiles.multiply(strip);
      }
    }
  }

 private:
  /// A box of the cotangent, in which the last stride leads through all the pixels, and that or the
  /// channels' is 1.
  Access with_even_pixels(const Box& box) {
    Access array = from_corner(task_.outputs, box);
    const std::optional<int64_t> step = even_step(box.shape, array.strides, {kOuterDim, 3, 4, 5});
    if (step && (*step == 1 || array.strides[kChannelDim] == 1)) {
      array.strides.back() = *step;
      return array;
    }
    const Dims order{kGroupDim, kChannelDim, kOuterDim, 3, 4, 5};
    const Access copy = cotangent_.hold(
        element_count(box.shape), bfloat16,
        permuted(contiguous_strides(permuted(box.shape, order)), {2, 0, 1, 3, 4, 5}));
    run_copy(backend(), box.shape, array, copy);
    return copy;
  }

  const FilterSums& shared_;
  const ConvTask& task_;
  Window images_{bfloat16, false};
  Buffer cotangent_;
  Scratch panel_{amx::panel_bytes(bfloat16, kBoxPixels)};
  Scratch packed_{ceil_div(shared_.block[1], kPanelLines) * amx::panel_bytes(bfloat16, kBoxPixels)};
  Points pixels_;
  Points terms_;
};

}  // namespace

void sum_filters_on_amx(const ConvTask& task) {
  const FilterSums shared(task);
  shared.run<Summer>(shared, 32 * kGrainSize);
  constexpr int64_t kChannels = 16;
  const int64_t runs = ceil_div(task.channels, kChannels);
  parallel_ranges(
      task.groups * runs,
      ceil_div(kGrainSize, shared.splits() * kChannels * task.taps() * task.filter_count),
      [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) {
          const int64_t channel = i % runs * kChannels;
          shared.finish(i / runs, channel, std::min(kChannels, task.channels - channel));
        }
      });
}

}  // namespace numweft::cpu
