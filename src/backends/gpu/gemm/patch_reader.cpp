#include "backends/gpu/gemm/patch_reader.h"

#include <algorithm>

namespace numweft::gpu {

PatchReader::PatchReader(KernelBuilder& builder, DType index_type)
    : rows_(builder, 3, index_type), columns_(builder, 3, index_type) {
  const auto next = [&] { return builder.scalar(index_type); };
  for (Axis& axis : axes_) axis = {next(), next(), next(), next(), next()};
}

void PatchReader::pass(Arguments& arguments, const Patches& patches, DType index_type) {
  const auto& [down, across] = patches;
  Unravel::pass(arguments, {1, down.taps, across.taps}, index_type);
  Unravel::pass(arguments, {1, down.outputs, across.outputs}, index_type);
  for (const Patches::Axis& axis : {down, across}) {
    for (const int64_t number : {axis.dilation, axis.stride, axis.padding, axis.size, axis.step})
      arguments.integer(number);
  }
}

DType PatchReader::index_type(const MatmulTask& task) {
  const auto& [down, across] = task.b.as<Patches>();
  Access images = task.b.stored.access();
  images.strides.append({{down.step, across.step}});
  const auto reach = [](const Patches::Axis& axis) {
    return index_type_for(
        {axis.outputs * axis.stride + axis.taps * axis.dilation + std::abs(axis.padding)}, {});
  };
  return std::max(
      {reach(down), reach(across),
       index_type_for({task.batch[0], task.batch[1], task.k / (down.taps * across.taps),
                       task.n / (down.outputs * across.outputs), down.size, across.size},
                      {images})});
}

PatchReader::Place PatchReader::locate(Value row, Value column) const {
  const Values tap = rows_(row);
  const Values output = columns_(column);
  Place place{output[0], tap[0], ir::like(row, 0), row.builder->constant(bool_, true)};
  for (size_t d = 0; d < axes_.size(); ++d) {
    const Axis& axis = axes_[d];
    const Value position =
        (output[d + 1] * axis.stride - axis.padding) + tap[d + 1] * axis.dilation;
    place.offset = place.offset + position * axis.step;
    place.is_inside = place.is_inside & (position >= 0) & (position < axis.size);
  }
  return place;
}

}  // namespace numweft::gpu
