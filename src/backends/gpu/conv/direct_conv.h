#pragma once

// Direct kernels for depthwise convolutions and small groups. A thread takes a chunk of channels
// and a *strip* of neighbouring positions along the last axis, so that it loads an element once for
// all the taps along that axis. Taps, strides and padding are constants of the kernel.

#include "backends/gpu/conv/conv_kernels.h"

namespace numweft::gpu {

/// The taps along the strip that are unrolled together.
inline constexpr int kMostUnrolledTaps = 8;

/// How a direct kernel's threads share out a task.
struct DirectForm {
  explicit DirectForm(const ConvTask& task);

  /// The chunks that the result's channels make, over all groups. For the filters' gradient, those
  /// are the outputs' channels.
  int64_t chunks(const ConvTask& task) const {
    return task.groups * task.result_channels() / width;
  }
  MemoKey key(const char* name, const ConvTask& task) const;

  /// The group and the channel of a chunk's first element.
  Values group_and_channel(const ConvTask& task, Value chunk) const;
  /// Splits the threads of a group into lanes, which differ in their chunks, and then positions.
  Value lane(Value thread) const {
    return lanes_are_adjacent ? thread % lanes : thread / (ir::kGroupSize / lanes);
  }
  Value position(Value thread) const {
    return lanes_are_adjacent ? thread / lanes : thread % (ir::kGroupSize / lanes);
  }

  /// Whether a group has one channel and one filter. A chunk then runs across groups.
  bool is_depthwise;
  int chunked_dimension;
  /// The elements of a chunk of the result's channels, and of the source's.
  int width;
  int source_width;
  /// True for channels-last images, where neighbouring threads take neighbouring chunks.
  bool lanes_are_adjacent;
  int lanes = 1;
  int strip = 1;
  DType index_type;
  OperandForm source;
};

/// A strip of a length that wastes little of the `length` positions, and is at most `most`.
int strip_for(int64_t length, int most);

void sum_filters_directly(GpuBackend& backend, const ConvTask& task);

}  // namespace numweft::gpu
