#include "primitives/conv.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/dry_run.h"

namespace numweft {
namespace {

Matrices matrices_of(const Access& array, std::array<int64_t, 2> batch, int64_t row,
                     int64_t column) {
  return {array.storage, array.dtype, array.offset, batch, row, column};
}

/// A product's result must have adjacent columns, so this one may be computed as its transpose.
bool multiply(Backend& backend, Precision precision, MatmulTask product) {
  product.precision = precision;
  if (product.c.column_stride != 1 && product.n > 1) product = *product.transposed();
  if (product.n == 1) product.c.column_stride = 1;
  const Matrices& c = product.c;
  if (c.column_stride != 1 || std::min({c.row_stride, c.batch_strides[0], c.batch_strides[1]}) < 0)
    return false;
  // Products cannot be compiled without being run.
  if (!DryRun::is_active()) backend.matmul(product);
  return true;
}

}  // namespace

Sweep::Sweep(const ConvAxis& given, bool is_transposed)
    : axis(given),
      length(is_transposed ? given.size : given.outputs),
      source_length(is_transposed ? given.outputs : given.size),
      phases(is_transposed ? given.stride : 1),
      stride(is_transposed ? 1 : given.stride),
      dilation(given.dilation / std::gcd(phases, given.dilation)),
      tap_step(is_transposed ? -phases / std::gcd(phases, given.dilation) : 1) {}

Sweep::Phase Sweep::phase(int64_t p) const {
  if (tap_step > 0) return {axis.taps, 0, -axis.padding};
  for (int64_t tap = axis.taps - 1; tap >= 0; --tap) {
    const int64_t reached = p + axis.padding - tap * axis.dilation;
    if (reached % phases == 0) return {tap / -tap_step + 1, tap, reached / phases};
  }
  return {0, 0, 0};
}

Dims ConvTask::shape_of(ConvRole role) const {
  Dims shape{role == ConvRole::kFilters ? filter_count : batch, groups,
             role == ConvRole::kOutputs ? filter_count : channels};
  for (const ConvAxis& axis : axes) {
    shape.push_back(role == ConvRole::kImages    ? axis.size
                    : role == ConvRole::kFilters ? axis.taps
                                                 : axis.outputs);
  }
  return shape;
}

const Access& ConvTask::array(ConvRole role) const {
  return role == ConvRole::kImages ? images : role == ConvRole::kFilters ? filters : outputs;
}

Access& ConvTask::array(ConvRole role) {
  return role == ConvRole::kImages ? images : role == ConvRole::kFilters ? filters : outputs;
}

ConvTask ConvTask::summing_into(const Access& sums) const {
  ConvTask bare = *this;
  bare.array(computes) = sums;
  bare.epilogue = nullptr;
  bare.bias.reset();
  bare.shares_of_moments = nullptr;
  return bare;
}

bool ConvTask::is_channels_last(ConvRole role) const {
  const Dims shape = shape_of(role);
  const Dims& strides = array(role).strides;
  const int channel = shape[kChannelDim] > 1 ? kChannelDim : kGroupDim;
  for (int d = kFirstAxisDim; d < kConvRank; ++d) {
    if (shape[d] > 1 && (shape[channel] == 1 || std::abs(strides[d]) < std::abs(strides[channel])))
      return false;
  }
  return true;
}

Dims channels_last_strides(const Dims& shape) {
  const Dims order{kOuterDim,         kFirstAxisDim, kFirstAxisDim + 1,
                   kFirstAxisDim + 2, kGroupDim,     kChannelDim};
  return permuted(contiguous_strides(permuted(shape, order)), inverse_of(order));
}

std::optional<int64_t> even_step(const Dims& shape, const Dims& strides, const Dims& dims) {
  int64_t step = 0;
  int64_t count = 1;
  for (int i = dims.size() - 1; i >= 0; --i) {
    const auto d = static_cast<int>(dims[i]);
    if (shape[d] == 1) continue;
    if (count == 1) step = strides[d];
    if (strides[d] != step * count) return std::nullopt;
    count *= shape[d];
  }
  return step;
}

bool convolve_as_product(Backend& backend, const ConvTask& task) {
  if (!task.is_pointwise()) return false;
  // The rows of a matrix are the pixels of the whole batch if they lie evenly, or else of an image.
  Dims pixel_dims{kOuterDim, kFirstAxisDim, kFirstAxisDim + 1, kFirstAxisDim + 2};
  const auto step_of = [&](ConvRole role) {
    return even_step(task.shape_of(role), task.array(role).strides, pixel_dims);
  };
  const auto lie_evenly = [&] { return step_of(ConvRole::kImages) && step_of(ConvRole::kOutputs); };
  const int64_t items = lie_evenly() ? 1 : task.batch;
  if (items > 1) pixel_dims = pixel_dims.slice(1, pixel_dims.size());
  if (!lie_evenly()) return false;
  const int64_t pixels = task.output_pixels() / items;
  const auto by_pixel = [&](const Access& array, int64_t step) {
    return matrices_of(array, {items > 1 ? array.strides[kOuterDim] : 0, array.strides[kGroupDim]},
                       step, array.strides[kChannelDim]);
  };
  const Matrices images = by_pixel(task.images, *step_of(ConvRole::kImages));
  const Matrices outputs = by_pixel(task.outputs, *step_of(ConvRole::kOutputs));
  const Dims& strides = task.filters.strides;
  const Matrices filters =
      matrices_of(task.filters, {0, strides[kGroupDim]}, strides[kOuterDim], strides[kChannelDim]);
  if (task.computes == ConvRole::kFilters) {
    const MatmulSizes sizes{{1, task.groups}, task.filter_count, task.channels, pixels};
    return items == 1 &&
           multiply(backend, task.precision, {sizes, outputs.transposed(), images, filters});
  }
  MatmulEpilogue epilogue{task.epilogue};
  if (task.bias) epilogue.operands.push_back(by_pixel(*task.bias, 0));
  const MatmulSizes sizes{
      {items, task.groups}, pixels, task.result_channels(), task.source_channels()};
  return multiply(backend, task.precision,
                  task.is_transposed()
                      ? MatmulTask(sizes, outputs, filters, images, epilogue)
                      : MatmulTask(sizes, images, filters.transposed(), outputs, epilogue));
}

}  // namespace numweft
