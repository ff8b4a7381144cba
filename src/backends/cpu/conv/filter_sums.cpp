// The filters' gradient. A tile's rows are the channels and taps of a patch, and its depth is
// pixels.

#include <algorithm>

#include "backends/cpu/conv/filter_jobs.h"
#include "backends/cpu/conv/packed_filters.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"

namespace numweft::cpu {
namespace {

/// What the threads share.
struct FilterSums : FilterJobs {
  FilterSums(const ConvTask& given, Lanes chosen)
      : FilterJobs(given),
        lanes(chosen),
        kernels(tile_kernels(given.accumulator())),
        panels(given, chosen, kernels),
        axes(window_axes(given, {0, 0, 0})) {
    constexpr int64_t kBoxBytes = 128 << 10;
    const int64_t groups = groups_of_a_box(task, lanes);
    block = {std::min(round_up(groups, panels.groups), task.groups),
             std::min(round_up(96, panels.channels), task.filter_count),
             ceil_div(task.channels, ceil_div(task.channels, 96))};
    const auto bytes = [&] {
      int64_t window = box[kOuterDim] * block[2];
      for (int d = 0; d < kConvAxes; ++d) window *= axes[d].extent(box[kFirstAxisDim + d]);
      return (window + element_count(box) * block[1]) * block[0] * itemsize(task.accumulator());
    };
    while (element_count(box) > (lanes == Lanes::kPixels ? 1024 : 200) && bytes() > kBoxBytes)
      halve_pixels(box);
    sums = allocate_tensor("conv", {splits() * panels.elements()}, task.accumulator(), backend());
  }

  Lanes lanes;
  TileKernels kernels;
  FilterPanels panels;
  Window::Axes axes;
  /// The panels of each split.
  Tensor sums;
};

/// One thread's buffers.
class Summer {
 public:
  explicit Summer(const FilterSums& shared)
      : shared_(shared),
        task_(shared.task),
        by_pixels_(shared.lanes == Lanes::kPixels),
        of_pairs_(pair_kernel_for(task_, shared.lanes)),
        size_(itemsize(task_.accumulator())),
        images_(task_.accumulator(), !by_pixels_),
        cotangent_(task_.accumulator(), !by_pixels_, unit_) {}

  void add(const Box& block, const FilterJobs::Step& step) {
    load(block, step);
    multiply(block, step.split, step.accumulates);
  }

 private:
  void load(const Box& block, const FilterJobs::Step& step) {
    Dims pixels = step.pixels;
    const auto& [z, y, x] = task_.axes;
    cotangent_.load(task_.outputs, step.outputs, {{{z.outputs}, {y.outputs}, {x.outputs}}});
    images_.load(task_.images, step.images, shared_.axes);
    Dims in_images = images_.strides;
    Dims in_cotangent = cotangent_.strides;
    pixels.back() = ceil_div(pixels.back(), unit_);
    in_images.back() *= unit_;
    in_cotangent.back() *= unit_;
    if (of_pairs_ != nullptr) {
      images_.pair_along(kConvRank - 1);
      cotangent_.pair_along(kConvRank - 1);
    }
    pixels_ = pixel_table_.of(pixels, in_images, in_cotangent);
    terms_ = shared_.panels.terms(term_table_, images_, block.shape[2], {z.taps, y.taps, x.taps},
                                  {1, 1, 1});
  }

  void multiply(const Box& block, int64_t split, bool accumulates) const {
    // The cotangent of so many pixels stays in the L1 cache while the tiles of a panel pass.
    constexpr int64_t kPixelsOfARun = 128;
    const FilterPanels& panels = shared_.panels;
    const int64_t count = std::ssize(pixels_);
    const int64_t run = ceil_div(count, ceil_div(count, kPixelsOfARun));
    for (int64_t first = 0; first < count; first += run, accumulates = true) {
      for (int64_t g = 0; g < block.shape[0]; g += panels.groups) {
        for (int64_t k = 0; k < block.shape[1]; k += panels.channels) {
          const int64_t offset = split * panels.elements() +
                                 panels.offset_of(block.first[0] + g, block.first[1] + k) +
                                 block.first[2] * panels.strides[0];
          multiply_panel(
              {images_.at(g), cotangent_.at(g, k), address_of(shared_.sums) + offset * size_,
               terms_, pixels_.subspan(first, std::min(run, count - first)),
               cotangent_.strides[kChannelDim], by_pixels_ ? 1 : shared_.kernels.lanes,
               shared_.kernels.lanes, accumulates},
              std::min(panels.channels, block.shape[1] - k));
        }
      }
    }
  }

  void multiply_panel(TileTask tile, int64_t filters) const {
    const TileKernels& kernels = shared_.kernels;
    if (by_pixels_) return kernels.run(TileKind::kDots, static_cast<int>(filters), tile);
    if (shared_.lanes == Lanes::kChannels) {
      const auto vectors = static_cast<int>(ceil_div(filters, kernels.lanes));
      return of_pairs_ != nullptr ? of_pairs_(vectors, tile)
                                  : kernels.run(TileKind::kBroadcastA, vectors, tile);
    }
    const int width = std::min(static_cast<int>(filters), kernels.widest);
    for (; tile.first_turn < filters; tile.first_turn += width) {
      kernels.run(TileKind::kGroupsOfFilters, width, tile);
      tile.c = static_cast<std::byte*>(tile.c) + int64_t{width} * kernels.lanes * size_;
    }
  }

  const FilterSums& shared_;
  const ConvTask& task_;
  bool by_pixels_;
  PairKernel of_pairs_;
  /// The places along the last axis that one term of the depth covers.
  int64_t unit_ = by_pixels_ ? shared_.kernels.lanes : of_pairs_ != nullptr ? 2 : 1;
  int64_t size_;
  Window images_;
  Window cotangent_;
  OffsetTable pixel_table_;
  OffsetTable term_table_;
  std::span<const OffsetPair> pixels_;
  std::span<const OffsetPair> terms_;
};

/// Adds a panel of the later splits to that of the first.
template <class T>
void add_splits(const FilterSums& shared, int64_t panel) {
  const int64_t count = shared.panels.panel_elements();
  T* const total = reinterpret_cast<T*>(address_of(shared.sums)) + panel * count;
  for (int64_t split = 1, splits = shared.splits(); split < splits; ++split) {
    const T* const share = total + split * shared.panels.elements();
    for (int64_t i = 0; i < count; ++i) total[i] += share[i];
  }
}

}  // namespace

void sum_filters(const ConvTask& task, Lanes lanes) {
  const FilterSums shared(task, lanes);
  shared.run<Summer>(shared, 8 * kGrainSize);
  const FilterPanels& panels = shared.panels;
  parallel_ranges(panels.count(), ceil_div(kGrainSize, shared.splits() * panels.panel_elements()),
                  [&](int64_t first, int64_t last) {
                    Transfer transfer;
                    for (int64_t panel = first; panel < last; ++panel) {
                      task.accumulator() == float32 ? add_splits<float>(shared, panel)
                                                    : add_splits<double>(shared, panel);
                      panels.unpack(panel, shared.sums, transfer);
                    }
                  });
}

}  // namespace numweft::cpu
