#pragma once

#include "backends/cpu/conv/window.h"

namespace numweft::cpu {

/// Filters, or the sums of their gradient, in the order in which the microkernels go through them.
/// A *panel* has the weights of one tile's channels of the result, for every term of their sums.
///
/// - For `Lanes::kChannels`, a term has a few vectors of a group's channels.
/// - For `Lanes::kPixels`, it has a few elements.
/// - For `Lanes::kGroups`, a panel is a vector of groups, and a term is a tap. It has a vector for
///   each turn t, whose lane l has the weight between lane l of the source and lane l ^ t.
class FilterPanels {
 public:
  FilterPanels(const ConvTask& task, Lanes lanes, const TileKernels& kernels);

  /// The offset of the panel that starts with this group and channel of the result.
  int64_t offset_of(int64_t group, int64_t channel) const {
    return (group / groups * panels_of_a_group_ + channel / channels) * panel_elements_;
  }
  int64_t count() const { return ceil_div(task_.groups, groups) * panels_of_a_group_; }
  int64_t elements() const { return count() * panel_elements_; }
  int64_t group_elements() const { return panels_of_a_group_ * panel_elements_; }
  int64_t panel_elements() const { return panel_elements_; }

  /// These copy one panel of `packed` from the task's filters, or to them.
  void pack(int64_t panel, const Tensor& packed, Transfer& transfer) const {
    copy(panel, packed, transfer, true);
  }
  void unpack(int64_t panel, const Tensor& packed, Transfer& transfer) const {
    copy(panel, packed, transfer, false);
  }

  /// Makes each weight of a packed panel a pair, with that of the source's next channel.
  void pair_channels(int64_t panel, const Tensor& packed) const;

  /// Tabulates the terms of so many channels and taps, in the order in which they are packed.
  /// `tap_steps` lead from one tap to the next, in taps. Pairs have a `channel_step` of 2.
  std::span<const OffsetPair> terms(OffsetTable& table, const Window& window,
                                    int64_t source_channels, const Dims& taps,
                                    const Dims& tap_steps, int channel_step = 1) const;

  /// The groups of a panel, and its channels in each.
  int64_t groups = 1;
  int64_t channels;
  /// Within a panel, over the source's channels and then the taps.
  Dims strides;

 private:
  void copy(int64_t panel, const Tensor& packed, Transfer& transfer, bool packs) const;
  template <class T>
  void exchange_lanes(T* panel, T* filters, int64_t group_count, bool packs) const;

  const ConvTask& task_;
  Lanes lanes_;
  int vector_lanes_;
  bool has_channels_last_;
  int64_t panels_of_a_group_;
  int64_t panel_elements_;
};

}  // namespace numweft::cpu
