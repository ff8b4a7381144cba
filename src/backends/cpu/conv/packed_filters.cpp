#include "backends/cpu/conv/packed_filters.h"

#include <algorithm>
#include <cstring>

namespace numweft::cpu {

FilterPanels::FilterPanels(const ConvTask& task, Lanes lanes, const TileKernels& kernels)
    : channels(task.result_channels()),
      task_(task),
      lanes_(lanes),
      vector_lanes_(kernels.lanes),
      // Terms keep the order that they have in the filters, so packing is a plain transposition.
      has_channels_last_(!task.is_transposed() && task.is_channels_last(ConvRole::kFilters)) {
  if (lanes == Lanes::kGroups) {
    groups = kernels.lanes / channels;
  } else if (lanes == Lanes::kChannels) {
    channels = int64_t{panel_vectors(channels, kernels)} * kernels.lanes;
  } else {
    channels = ceil_div(channels, ceil_div(channels, kernels.widest));
  }
  panels_of_a_group_ = ceil_div(task.result_channels(), channels);
  Dims shape = task.shape_of(ConvRole::kFilters);
  shape[kOuterDim] = shape[kGroupDim] = 1;
  shape[kChannelDim] = lanes == Lanes::kGroups ? 1 : task.source_channels();
  const int64_t of_a_term = lanes == Lanes::kGroups ? channels * kernels.lanes : channels;
  strides = (has_channels_last_ ? channels_last_strides(shape) : contiguous_strides(shape))
                .slice(kChannelDim, kConvRank);
  for (int64_t& stride : strides) stride *= of_a_term;
  panel_elements_ = element_count(shape) * of_a_term;
}

void FilterPanels::pair_channels(int64_t panel, const Tensor& packed) const {
  std::byte* const weights =
      address_of(packed) + panel * panel_elements_ * itemsize(packed.dtype());
  pair_up(weights, weights, panel_elements_ - strides[0], strides[0]);
}

std::span<const OffsetPair> FilterPanels::terms(OffsetTable& table, const Window& window,
                                                int64_t source_channels, const Dims& taps,
                                                const Dims& tap_steps, int channel_step) const {
  const Dims order = has_channels_last_ ? Dims{1, 2, 3, 0} : Dims{0, 1, 2, 3};
  Dims in_panel = strides;
  for (int d = 0; d < kConvAxes; ++d) in_panel[1 + d] *= tap_steps[d];
  in_panel[0] *= channel_step;
  return table.of(
      permuted(joined({lanes_ == Lanes::kGroups ? 1 : source_channels / channel_step}, taps),
               order),
      permuted(joined({window.strides[kChannelDim] * channel_step}, window.tap_strides), order),
      permuted(in_panel, order));
}

/// `filters` is dense, over the panel's groups, the result's channels, the source's and the taps.
template <class T>
void FilterPanels::exchange_lanes(T* panel, T* filters, int64_t group_count, bool packs) const {
  const int64_t taps = task_.taps();
  const int64_t of_a_tap = channels * vector_lanes_;
  for (int64_t lane = 0; lane < group_count * channels; ++lane) {
    for (int64_t turn = 0; turn < channels; ++turn) {
      T* const weights = filters + ((lane ^ turn) * channels + (lane & (channels - 1))) * taps;
      T* const packed = panel + turn * vector_lanes_ + lane;
      for (int64_t tap = 0; tap < taps; ++tap)
        (packs ? packed[tap * of_a_tap] : weights[tap]) =
            packs ? weights[tap] : packed[tap * of_a_tap];
    }
  }
}

void FilterPanels::copy(int64_t panel, const Tensor& packed, Transfer& transfer, bool packs) const {
  Access filters = task_.filters;
  if (task_.is_transposed()) std::swap(filters.strides[kOuterDim], filters.strides[kChannelDim]);
  Dims whole = task_.shape_of(ConvRole::kFilters);
  whole[kOuterDim] = task_.result_channels();
  whole[kChannelDim] = task_.source_channels();
  // Panels count groups, and then channels.
  std::swap(whole[0], whole[1]);
  std::swap(filters.strides[0], filters.strides[1]);
  const Box box =
      Box::numbered(panel, whole, joined({groups, channels}, whole.slice(2, kConvRank)));
  filters = from_corner(filters, box);
  Access own = Access::of(packed, packed.shape());
  own.offset += panel * panel_elements_;
  own.strides = joined({0, 1}, strides);
  if (packs && box.shape[0] * box.shape[1] < groups * channels)
    std::memset(own.address(), 0, panel_elements_ * itemsize(own.dtype));
  // As in an image, the result's channels come after the groups, and the source's stand for images.
  const Dims order{2, 0, 1, 3, 4, 5};
  const auto move = [&](Access other) {
    Access array = filters;
    for (Access* each : {&array, &other}) each->strides = permuted(each->strides, order);
    Dims shape = permuted(box.shape, order);
    // Channels that lie evenly with the taps become more taps, which makes longer runs.
    const Dims dims = has_channels_last_ ? Dims{3, 4, 5, 0} : Dims{0, 3, 4, 5};
    if (even_step(shape, array.strides, dims) == 1 && even_step(shape, other.strides, dims)) {
      other.strides.back() = *even_step(shape, other.strides, dims);
      array.strides.back() = 1;
      shape = {1, shape[1], shape[2], 1, 1, task_.source_channels() * task_.taps()};
    }
    packs ? transfer.load(shape, array, other) : transfer.store(shape, other, array);
  };
  if (lanes_ != Lanes::kGroups) return move(own);

  Buffer buffer;
  const Access dense =
      buffer.hold(element_count(box.shape), own.dtype, contiguous_strides(box.shape));
  if (packs) move(dense);
  if (own.dtype == float32) {
    exchange_lanes(reinterpret_cast<float*>(own.address()),
                   reinterpret_cast<float*>(dense.address()), box.shape[0], packs);
  } else {
    exchange_lanes(reinterpret_cast<double*>(own.address()),
                   reinterpret_cast<double*>(dense.address()), box.shape[0], packs);
  }
  if (!packs) move(dense);
}

}  // namespace numweft::cpu
