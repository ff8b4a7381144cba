// The outputs, and the images' gradient, on AMX. The rows of a are pixels, its depth is taps and
// then channels, and b is the filters.

#include <algorithm>
#include <cstring>

#include "backends/cpu/conv/amx_conv.h"
#include "backends/cpu/gemm/regions.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "primitives/map.h"

namespace numweft::cpu {

bool Points::set(const Dims& shape, const Dims& strides) {
  if (shape == shape_ && strides == strides_) return false;
  shape_ = shape;
  strides_ = strides;
  starts_.clear();
  offsets_.assign(element_count(shape), 0);
  // Each dimension repeats the offsets of those after it.
  int64_t done = 1;
  for (int d = shape.size() - 1; d >= 0 && count() > 0; done *= shape[d--]) {
    for (int64_t i = 1; i < shape[d]; ++i) {
      for (int64_t j = 0; j < done; ++j) offsets_[i * done + j] = offsets_[j] + i * strides[d];
    }
  }
  return true;
}

std::span<const amx::Segment> Points::segments(int64_t first_step, int64_t steps) {
  if (starts_.empty()) {
    segments_.clear();
    for (int64_t first = 0; first < count(); first += kStepTerms) {
      starts_.push_back(std::ssize(segments_));
      for (int64_t i = 0; i < std::min(kStepTerms, count() - first); ++i) {
        const int64_t offset = offsets_[first + i] - i;
        if (i == 0 || segments_.back().offset != offset) segments_.push_back({offset, 0, false});
        segments_.back().terms |= 1U << i;
      }
      segments_.back().ends_step = true;
    }
    starts_.push_back(std::ssize(segments_));
  }
  return {segments_.data() + starts_[first_step], segments_.data() + starts_[first_step + steps]};
}

namespace {

using amx::kPanelLines;

/// A gathered panel of so many steps stays in L1.
constexpr int64_t kGatheredSteps = 18;

struct Phase {
  Dims index;
  Dims taps;
  /// Its filters, over the result's channels, the groups, the source's channels and its taps.
  Access filters;
  int64_t panel_bytes;
  /// Where its panels start, which lie by group and then by channel.
  int64_t first_byte;
};

/// What the threads share.
struct Sliding {
  explicit Sliding(const ConvTask& given) : task(given), places(given.result_shape()) {
    Dims counts;
    for (int d = 0; d < kConvAxes; ++d) {
      places[kFirstAxisDim + d] = task.sweep(d).places();
      counts.push_back(std::min(task.sweep(d).phases, task.sweep(d).length));
    }
    int64_t bytes = 0;
    for (int64_t i = 0; i < element_count(counts); ++i) {
      Phase phase{Box::numbered(i, counts, {1, 1, 1}).first, {}, task.filters, 0, bytes};
      Dims& strides = phase.filters.strides;
      if (task.is_transposed()) std::swap(strides[kOuterDim], strides[kChannelDim]);
      for (int d = 0; d < kConvAxes; ++d) {
        const Sweep::Phase own = task.sweep(d).phase(phase.index[d]);
        phase.taps.push_back(own.taps);
        phase.filters.offset += own.first_tap * strides[kFirstAxisDim + d];
        strides[kFirstAxisDim + d] *= task.sweep(d).tap_step;
      }
      phase.panel_bytes =
          amx::panel_bytes(bfloat16, element_count(phase.taps) * task.source_channels());
      bytes += task.groups * panels * phase.panel_bytes;
      phases.push_back(phase);
    }
    packed.emplace(bytes);
    choose_box();
  }

  void choose_box() {
    constexpr int64_t kBoxBytes = 384 << 10;
    constexpr int64_t kFilterBytes = 640 << 10;
    constexpr int64_t kLeastProducts = 1 << 22;
    const int64_t terms = task.source_channels() * task.taps();
    const int64_t threads = get_num_threads();
    box = places;
    box[kGroupDim] = std::min(groups_of_a_box(task, Lanes::kChannels), task.groups);
    const int64_t most_panels = std::clamp<int64_t>(kFilterBytes / (2 * terms * kPanelLines), 1, 8);
    box[kChannelDim] = std::min(ceil_div(panels, ceil_div(panels, most_panels)) * kPanelLines,
                                task.result_channels());
    const Window::Axes axes = window_axes(task, {0, 0, 0});
    const auto bytes = [&] {
      int64_t window = box[kOuterDim] * box[kGroupDim] * task.source_channels();
      for (int d = 0; d < kConvAxes; ++d) window *= axes[d].extent(box[kFirstAxisDim + d]);
      return 2 * window + 4 * element_count(box);
    };
    const auto can_halve = [&] { return Box{{}, box}.pixels() > 128; };
    while (can_halve() && bytes() > kBoxBytes) halve_pixels(box);
    const auto is_uneven = [&] {
      return 7 * round_up(Box::count(places, box), threads) > 8 * Box::count(places, box);
    };
    while (is_uneven() && element_count(box) * terms > kLeastProducts) {
      if (box[kChannelDim] > (can_halve() ? 4 : 1) * kPanelLines) {
        box[kChannelDim] = round_up(box[kChannelDim] / 2, kPanelLines);
      } else if (can_halve()) {
        halve_pixels(box);
      } else {
        break;
      }
    }
  }

  std::byte* panel(const Phase& phase, int64_t group, int64_t channel) const {
    return packed->data() + phase.first_byte +
           (group * panels + channel / kPanelLines) * phase.panel_bytes;
  }

  /// `index` counts the panels, by group and then by channel.
  void pack(int64_t index, Buffer& buffer) const {
    const int64_t group = index / panels;
    const int64_t channel = index % panels * kPanelLines;
    for (const Phase& phase : phases) {
      const int64_t count = std::min(kPanelLines, task.result_channels() - channel);
      const Dims shape = joined({count, 1, task.source_channels()}, phase.taps);
      const int64_t depth = element_count(shape) / count;
      if (depth == 0) continue;
      Access filters = from_corner(phase.filters, {{channel, group, 0, 0, 0, 0}, shape});
      const Dims terms{kFirstAxisDim, kFirstAxisDim + 1, kFirstAxisDim + 2, kChannelDim};
      if (even_step(shape, filters.strides, terms) != 1) {
        // Whichever of the two sorts of channel is nearer in memory stays the inner one.
        const bool by_lines =
            std::abs(filters.strides[kOuterDim]) < std::abs(filters.strides[kChannelDim]);
        Dims strides = channels_last_strides(shape);
        for (int64_t& stride : strides) stride *= by_lines ? count : 1;
        strides[kOuterDim] = by_lines ? 1 : depth;
        const Access ordered = buffer.hold(count * depth, bfloat16, strides);
        run_copy(backend(), shape, filters, ordered);
        filters = ordered;
      } else {
        filters.strides[kChannelDim] = 1;
      }
      amx::pack({filters.address(), bfloat16, count, depth, filters.strides[kOuterDim],
                 filters.strides[kChannelDim]},
                amx::Side::kRight, panel(phase, group, channel));
    }
  }

  /// The boxes that share filters are consecutive, so that a thread keeps those in its cache.
  Box numbered(int64_t index) const {
    const Dims order{kGroupDim, kChannelDim, kOuterDim, 3, 4, 5};
    const Dims back{2, 0, 1, 3, 4, 5};
    const Box own = Box::numbered(index, permuted(places, order), permuted(box, order));
    return {permuted(own.first, back), permuted(own.shape, back)};
  }

  const ConvTask& task;
  /// The panels of one group, in one phase.
  int64_t panels = ceil_div(task.result_channels(), kPanelLines);
  std::vector<Phase> phases;
  std::optional<Scratch> packed;
  /// The result's shape, with the places of the longest phase, and the size of a box of those.
  Dims places;
  Dims box;
};

/// One thread's buffers.
class Slider {
 public:
  explicit Slider(const Sliding& shared) : shared_(shared), task_(shared.task) {}

  void run(Box box, const Phase& phase) {
    Access result = task_.result();
    for (int d = 0; d < kConvAxes; ++d) {
      const Sweep sweep = task_.sweep(d);
      const int dim = kFirstAxisDim + d;
      const int64_t places = ceil_div(sweep.length - phase.index[d], sweep.phases);
      box.shape[dim] = std::min(box.shape[dim], places - box.first[dim]);
      result.offset += phase.index[d] * result.strides[dim];
      result.strides[dim] *= sweep.phases;
    }
    if (box.pixels() == 0) return;
    result = from_corner(result, box);
    const bool has_terms = phase.panel_bytes > 0;
    if (has_terms && task_.epilogue == nullptr && result.strides[kChannelDim] == 1 &&
        (result.dtype == bfloat16 || result.dtype == float32)) {
      return multiply(box, phase, result);
    }
    const Access sums =
        sums_.hold(element_count(box.shape), float32, channels_last_strides(box.shape));
    if (has_terms) {
      multiply(box, phase, sums);
    } else {
      std::memset(sums.address(), 0, 4 * element_count(box.shape));
    }
    if (task_.epilogue == nullptr) return transfer_.store(box.shape, sums, result);
    MapTask finish{&epilogue_or_cast(task_.epilogue, sums.dtype, result.dtype), box.shape, {sums}};
    if (task_.bias) finish.operands.push_back(from_corner(*task_.bias, box));
    finish.operands.push_back(result);
    run_map(backend(), finish);
  }

 private:
  /// Tiles can read the window in place if each step is a run of channels. Their rows then pass
  /// through the margins too, which must not be a large share.
  void tabulate(const Box& box, const Phase& phase, const Access& sums) {
    Dims pixels = box.shape;
    pixels[kGroupDim] = pixels[kChannelDim] = 1;
    Dims in_sums = sums.strides;
    for (int64_t& stride : in_sums) stride *= itemsize(sums.dtype);
    bool has_changed = pixels_.set(pixels, window_.strides);
    has_changed |= targets_.set(pixels, in_sums);
    has_changed |=
        terms_.set(joined(phase.taps, {task_.source_channels()}), joined(window_.tap_strides, {1}));
    if (!has_changed) return;
    const int64_t pitch = window_.strides.back();
    const int64_t rows = pixels_.offsets().back() / pitch + 1;
    // Gathering costs about as much as multiplying by so many more channels.
    constexpr int64_t kGatheringChannels = 48;
    const int64_t channels = shared_.box[kChannelDim];
    is_in_place_ = task_.source_channels() % kStepTerms == 0 && task_.sweep(2).stride == 1 &&
                   rows * channels <= pixels_.count() * (channels + kGatheringChannels);
    if (!is_in_place_) return;
    rows_.assign(rows, amx::kNoRow);
    for (int64_t i = 0; i < pixels_.count(); ++i)
      rows_[pixels_.offsets()[i] / pitch] = targets_.offsets()[i];
    step_offsets_.clear();
    for (int64_t i = 0; i < terms_.count(); i += kStepTerms)
      step_offsets_.push_back(2 * terms_.offsets()[i]);
  }

  void multiply(const Box& box, const Phase& phase, const Access& sums) {
    Box read = box;
    read.first[kChannelDim] = 0;
    read.shape[kChannelDim] = task_.source_channels();
    window_.load(task_.source(), read, window_axes(task_, phase.index));
    tabulate(box, phase, sums);
    const std::span<const int64_t> rows = is_in_place_ ? rows_ : targets_.offsets();
    const amx::Tiles tiles;
    for (int64_t row = 0; row < std::ssize(rows); row += kPanelLines) {
      for (int64_t group = 0; group < box.shape[kGroupDim]; ++group) {
        amx::Strip strip{bfloat16, std::min(kPanelLines, std::ssize(rows) - row),
                         box.shape[kChannelDim], terms_.steps(), window_.at(group)};
        strip.b = shared_.panel(phase, box.first[kGroupDim] + group, box.first[kChannelDim]);
        strip.c = sums.address() + group * sums.strides[kGroupDim] * itemsize(sums.dtype);
        strip.c_offsets = &rows[row];
        strip.rounds_to_bfloat16 = sums.dtype == bfloat16;
        if (is_in_place_) {
          strip.a_row_bytes = 2 * window_.strides.back();
          strip.a += row * strip.a_row_bytes;
          strip.a_offsets = step_offsets_.data();
        }
        multiply_strip(tiles, strip, row);
      }
    }
  }

  /// Boxes depend on the number of threads, so the depth is cut alike in place and when gathered.
  void multiply_strip(const amx::Tiles& tiles, const amx::Strip& whole, int64_t row) {
    const int64_t block = even_block(whole.steps, kGatheredSteps, 1);
    const int64_t row_bytes = 4 * (whole.columns + 16);
    std::byte* const partial_sums = partial_sums_.hold(kPanelLines * row_bytes, int8, {}).address();
    for (int64_t first = 0; first < whole.steps; first += block) {
      amx::Strip strip = whole;
      strip.steps = std::min(block, whole.steps - first);
      strip.b += first * amx::kStepBytes;
      if (is_in_place_) {
        strip.a_offsets += first;
      } else {
        amx::gather(whole.a, pixels_.offsets().subspan(row, whole.rows),
                    terms_.segments(first, strip.steps), panel_.data());
        strip.a = panel_.data();
      }
      strip.prior = first > 0 ? partial_sums : nullptr;
      strip.prior_row_bytes = row_bytes;
      if (first + block < whole.steps) {
        strip.c = partial_sums;
        strip.c_row_bytes = row_bytes;
        strip.c_offsets = nullptr;
        strip.rounds_to_bfloat16 = false;
      }
      tiles.multiply(strip);
    }
  }

  const Sliding& shared_;
  const ConvTask& task_;
  Window window_{bfloat16, true};
  Scratch panel_{kGatheredSteps * amx::kStepBytes};
  Buffer sums_;
  Buffer partial_sums_;
  Transfer transfer_;
  /// The pixels in the window, the same in bytes of the sums, and the terms in the window.
  Points pixels_;
  Points targets_;
  Points terms_;
  bool is_in_place_ = false;
  /// For a window that is read in place: the target of each of its pixels, and each step's bytes.
  std::vector<int64_t> rows_;
  std::vector<int64_t> step_offsets_;
};

}  // namespace

void slide_on_amx(const ConvTask& task) {
  const Sliding shared(task);
  const int64_t terms = task.source_channels() * task.taps();
  parallel_ranges(task.groups * shared.panels, ceil_div(kGrainSize / 2, kPanelLines * terms),
                  [&](int64_t first, int64_t last) {
                    Buffer buffer;
                    for (int64_t panel = first; panel < last; ++panel) shared.pack(panel, buffer);
                  });
  parallel_ranges(Box::count(shared.places, shared.box),
                  ceil_div(32 * kGrainSize, element_count(shared.box) * terms),
                  [&](int64_t first, int64_t last) {
                    Slider slider(shared);
                    for (int64_t i = first; i < last; ++i) {
                      allow_stop();
                      for (const Phase& phase : shared.phases)
                        slider.run(shared.numbered(i), phase);
                    }
                  });
}

}  // namespace numweft::cpu
