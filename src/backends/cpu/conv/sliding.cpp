// The outputs, and the images' gradient. A tile's rows are pixels, and its depth is the channels
// and taps of a patch.

#include <algorithm>

#include "backends/cpu/conv/packed_filters.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "primitives/map.h"
#include "primitives/matmul.h"

namespace numweft::cpu {
namespace {

/// A panel's weights for so many terms stay in the L2 cache while all the box's pixels pass.
constexpr int64_t kTermsOfABlock = 768;

/// What the threads share.
struct Sliding {
  Sliding(const ConvTask& given, Lanes chosen)
      : task(given),
        lanes(chosen),
        kernels(tile_kernels(given.accumulator())),
        of_pairs(pair_kernel_for(given, chosen)),
        panels(given, chosen, kernels),
        packed(allocate_tensor("conv", {panels.elements()}, given.accumulator(), backend())),
        places(given.result_shape()) {
    for (int d = 0; d < kConvAxes; ++d) {
      const Sweep sweep = task.sweep(d);
      places[kFirstAxisDim + d] = sweep.places();
      phases.push_back(std::min(sweep.phases, sweep.length));
    }
    choose_box();
  }

  void choose_box() {
    constexpr int64_t kBoxBytes = 192 << 10;
    constexpr int64_t kEnoughBoxes = 16;
    constexpr int64_t kLeastProducts = 1 << 19;
    box = places;
    const int64_t groups = groups_of_a_box(task, lanes);
    box[kGroupDim] = std::min(round_up(groups, panels.groups), task.groups);
    box[kChannelDim] = std::min(round_up(192, panels.channels), task.result_channels());
    const Window::Axes axes = window_axes(task, {0, 0, 0});
    const auto bytes = [&] {
      int64_t window = box[kOuterDim] * box[kGroupDim] * task.source_channels();
      for (int d = 0; d < kConvAxes; ++d) window *= axes[d].extent(box[kFirstAxisDim + d]);
      return (window + element_count(box)) * itemsize(task.accumulator());
    };
    // A weight should meet many pixels while it is in the cache.
    const int64_t least_pixels = lanes == Lanes::kPixels ? 512 : 128;
    const auto can_halve = [&] { return Box{{}, box}.pixels() > least_pixels; };
    while (can_halve() && bytes() > kBoxBytes) halve_pixels(box);
    const int64_t terms = task.source_channels() * task.taps();
    while (Box::count(places, box) < kEnoughBoxes && element_count(box) * terms > kLeastProducts) {
      if (can_halve()) {
        halve_pixels(box);
      } else if (box[kChannelDim] > panels.channels) {
        box[kChannelDim] = round_up(box[kChannelDim] / 2, panels.channels);
      } else {
        break;
      }
    }
  }

  const ConvTask& task;
  Lanes lanes;
  TileKernels kernels;
  PairKernel of_pairs;
  FilterPanels panels;
  Tensor packed;
  /// The result's shape, with the places of the longest phase, and the size of a box of those.
  Dims places;
  Dims box;
  Dims phases;
};

/// One thread's buffers.
class Slider {
 public:
  explicit Slider(const Sliding& shared)
      : shared_(shared),
        task_(shared.task),
        size_(itemsize(task_.accumulator())),
        window_(task_.accumulator(), has_channels_last_window()) {}

  void run(const Box& box) {
    for (int64_t i = 0; i < element_count(shared_.phases); ++i)
      run_phase(box, Box::numbered(i, shared_.phases, {1, 1, 1}).first);
  }

 private:
  /// The few channels of a channels-first image are not worth transposing.
  bool has_channels_last_window() const {
    if (shared_.lanes != Lanes::kChannels) return shared_.lanes == Lanes::kGroups;
    return task_.is_channels_last(task_.source_role()) || task_.source_channels() >= 8 ||
           task_.sweep(2).stride > 1;
  }

  void run_phase(Box box, const Dims& phase) {
    Access result = task_.result();
    Dims taps;
    Dims tap_steps;
    int64_t first_term = 0;
    for (int d = 0; d < kConvAxes; ++d) {
      const Sweep sweep = task_.sweep(d);
      const int dim = kFirstAxisDim + d;
      box.shape[dim] = std::min(box.shape[dim],
                                ceil_div(sweep.length - phase[d], sweep.phases) - box.first[dim]);
      result.offset += phase[d] * result.strides[dim];
      result.strides[dim] *= sweep.phases;
      const Sweep::Phase own = sweep.phase(phase[d]);
      taps.push_back(own.taps);
      tap_steps.push_back(sweep.tap_step);
      first_term += own.first_tap * shared_.panels.strides[1 + d];
    }
    if (box.pixels() == 0) return;
    result = from_corner(result, box);
    Box read = box;
    read.first[kChannelDim] = 0;
    read.shape[kChannelDim] = task_.source_channels();
    window_.load(task_.source(), read, window_axes(task_, phase));
    line_.reset();
    if (const ConvAxis& last = task_.axes[2];
        shared_.lanes == Lanes::kGroups && task_.channels == 1 &&
        last.stride * last.dilation == 1 && (last.taps == 3 || last.taps == 5 || last.taps == 7) &&
        box.shape.back() >= kShortestLine) {
      line_ = {{}, box.shape.back(), window_.strides.back(), static_cast<int>(last.taps)};
      taps.back() = 1;
    }
    if (shared_.of_pairs != nullptr) window_.pair_along(kChannelDim);
    terms_ = shared_.panels.terms(term_table_, window_, task_.source_channels(), taps, tap_steps,
                                  shared_.of_pairs != nullptr ? 2 : 1);

    if (can_sum_in(result)) return multiply(box, first_term, result);
    const bool by_pixels = shared_.lanes == Lanes::kPixels;
    Dims padded = box.shape;
    if (by_pixels) padded.back() = round_up(padded.back(), shared_.kernels.lanes);
    const Access sums =
        sums_.hold(element_count(padded), task_.accumulator(),
                   by_pixels ? contiguous_strides(padded) : channels_last_strides(padded));
    multiply(box, first_term, sums);
    if (task_.epilogue == nullptr) return transfer_.store(box.shape, sums, result);
    MapTask finish{&epilogue_or_cast(task_.epilogue, sums.dtype, result.dtype), box.shape, {sums}};
    if (task_.bias) finish.operands.push_back(from_corner(*task_.bias, box));
    finish.operands.push_back(result);
    run_map(backend(), finish);
  }

  /// Whether the result's own memory can take the vectors of sums.
  bool can_sum_in(const Access& result) const {
    if (task_.epilogue != nullptr || result.dtype != task_.accumulator()) return false;
    if (shared_.lanes == Lanes::kPixels) return false;
    const Dims dims =
        shared_.lanes == Lanes::kGroups ? Dims{kGroupDim, kChannelDim} : Dims{kChannelDim};
    return even_step(shared_.places, result.strides, dims) == 1;
  }

  void multiply(const Box& box, int64_t first_term, const Access& sums) {
    const FilterPanels& panels = shared_.panels;
    const int lanes = shared_.kernels.lanes;
    Dims pixels = box.shape;
    pixels[kGroupDim] = pixels[kChannelDim] = 1;
    Dims in_window = window_.strides;
    Dims in_sums = sums.strides;
    if (shared_.lanes == Lanes::kPixels) {
      pixels.back() = ceil_div(pixels.back(), lanes);
      in_window.back() = in_sums.back() = lanes;
    }
    if (line_) pixels.back() = 1;
    pixels_ = pixel_table_.of(pixels, in_window, in_sums);
    const int64_t c_step = shared_.lanes == Lanes::kPixels ? sums.strides[kChannelDim]
                           : line_                         ? sums.strides.back()
                                                           : lanes;
    // With few terms, a run of pixels meets all the panels while its patches are in the L1 cache.
    const size_t run = line_                                            ? 1 + 48 / line_->length
                       : terms_.size() * box.shape[kChannelDim] <= 4096 ? 48
                                                                        : pixels_.size();
    const int64_t first_panel = panels.offset_of(box.first[kGroupDim], box.first[kChannelDim]);
    for (size_t first = 0; first < pixels_.size(); first += run) {
      const auto rows = pixels_.subspan(first, std::min(run, pixels_.size() - first));
      for (int64_t g = 0, index = 0; g < box.shape[kGroupDim]; g += panels.groups) {
        int64_t panel = first_panel + index++ * panels.group_elements();
        for (int64_t c = 0; c < box.shape[kChannelDim];
             c += panels.channels, panel += panels.panel_elements()) {
          multiply_panel({window_.at(g), address_of(shared_.packed) + (panel + first_term) * size_,
                          sums.address() +
                              (g * sums.strides[kGroupDim] + c * sums.strides[kChannelDim]) * size_,
                          rows, terms_, 1, c_step, lanes, false},
                         std::min(panels.groups, box.shape[kGroupDim] - g) *
                             std::min(panels.channels, box.shape[kChannelDim] - c));
        }
      }
    }
  }

  /// The panel has `count` channels of the result.
  void multiply_panel(TileTask tile, int64_t count) const {
    const TileKernels& kernels = shared_.kernels;
    const bool by_pixels = shared_.lanes == Lanes::kPixels;
    if (!by_pixels) tile.last_lanes = ((count - 1) & (kernels.lanes - 1)) + 1;
    if (line_) {
      tile.b_step = task_.is_transposed() ? -kernels.lanes : kernels.lanes;
      return kernels.slide({tile, line_->length, line_->a_step, line_->taps});
    }
    if (shared_.lanes == Lanes::kGroups) {
      const int width = std::min(static_cast<int>(task_.channels), kernels.widest);
      for (; tile.first_turn < task_.channels; tile.first_turn += width, tile.accumulates = true) {
        kernels.run(TileKind::kGroups, width, tile);
        tile.b = static_cast<const std::byte*>(tile.b) + int64_t{width} * kernels.lanes * size_;
      }
      return;
    }
    const int64_t terms = std::ssize(terms_);
    const int64_t block =
        terms <= kTermsOfABlock ? terms : ceil_div(terms, ceil_div(terms, kTermsOfABlock));
    const auto width = static_cast<int>(by_pixels ? count : ceil_div(count, kernels.lanes));
    int64_t first = 0;
    do {
      tile.depth = terms_.subspan(first, std::min(block, terms - first));
      shared_.of_pairs != nullptr
          ? shared_.of_pairs(width, tile)
          : kernels.run(by_pixels ? TileKind::kBroadcastB : TileKind::kBroadcastA, width, tile);
      tile.accumulates = true;
    } while ((first += block) < terms);
  }

  const Sliding& shared_;
  const ConvTask& task_;
  int64_t size_;
  Window window_;
  /// Set if the box is computed a line at a time.
  std::optional<LineTask> line_;
  Buffer sums_;
  Transfer transfer_;
  OffsetTable pixel_table_;
  OffsetTable term_table_;
  std::span<const OffsetPair> pixels_;
  std::span<const OffsetPair> terms_;
};

}  // namespace

void slide_filters(const ConvTask& task, Lanes lanes) {
  const Sliding shared(task, lanes);
  const FilterPanels& panels = shared.panels;
  parallel_ranges(panels.count(), ceil_div(kGrainSize, panels.panel_elements()),
                  [&](int64_t first, int64_t last) {
                    Transfer transfer;
                    for (int64_t panel = first; panel < last; ++panel) {
                      panels.pack(panel, shared.packed, transfer);
                      if (shared.of_pairs != nullptr) panels.pair_channels(panel, shared.packed);
                    }
                  });
  const int64_t products = element_count(shared.box) * task.source_channels() * task.taps();
  parallel_ranges(Box::count(shared.places, shared.box), ceil_div(8 * kGrainSize, products),
                  [&](int64_t first, int64_t last) {
                    Slider slider(shared);
                    for (int64_t i = first; i < last; ++i) {
                      allow_stop();
                      slider.run(Box::numbered(i, shared.places, shared.box));
                    }
                  });
}

}  // namespace numweft::cpu
