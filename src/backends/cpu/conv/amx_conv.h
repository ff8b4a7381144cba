#pragma once

// Convolutions of bfloat16 on AMX, as implicit matrix products over a window.

#include <vector>

#include "backends/cpu/amx/amx.h"
#include "backends/cpu/conv/window.h"

namespace numweft::cpu {

inline constexpr int64_t kStepTerms = amx::step_terms(bfloat16);

/// Narrow groups would leave most of a tile empty.
inline bool suits_amx(const ConvTask& task) {
  return task.dtype() == bfloat16 && task.filter_count >= 8 && task.channels * task.taps() >= 16 &&
         (task.groups == 1 || task.channels >= 8) && amx::mode() != amx::Mode::kOff;
}

/// The offsets of the points of a shape, in row-major order, and the same cut into steps of a sum.
/// Most boxes are like the one before, so both are kept until the arguments change.
class Points {
 public:
  /// Says whether anything changed.
  bool set(const Dims& shape, const Dims& strides);
  std::span<const int64_t> offsets() const { return offsets_; }
  int64_t count() const { return std::ssize(offsets_); }
  int64_t steps() const { return ceil_div(count(), kStepTerms); }
  std::span<const amx::Segment> segments(int64_t first_step, int64_t steps);

 private:
  Dims shape_;
  Dims strides_;
  std::vector<int64_t> offsets_;
  std::vector<amx::Segment> segments_;
  /// The first segment of each step, and then their count.
  std::vector<int64_t> starts_;
};

/// The outputs, or the images' gradient.
void slide_on_amx(const ConvTask& task);
/// The filters' gradient.
void sum_filters_on_amx(const ConvTask& task);

}  // namespace numweft::cpu
