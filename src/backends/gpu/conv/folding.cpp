// The gradient of images of few channels, such as a network's first. A tile of a product would have
// few columns, so the taps become columns too: a pointwise convolution gives the gradient of each
// element of each patch, and col2im adds up those that are the same element of the image.

#include <algorithm>

#include "backends/gpu/conv/conv_kernels.h"

namespace numweft::gpu {
namespace {

/// The patches' dimensions are those of the outputs, and then a tap along each axis.
constexpr int kPatchRank = kConvRank + kConvAxes;

ir::Kernel build_fold(const ConvTask& task, int first_axis) {
  KernelBuilder builder;
  const auto strided = [](DType dtype) {
    return OperandForm{Access::Kind::kMemory, dtype, OperandForm::Step::kStrided};
  };
  const Value count = builder.scalar(int32);
  const Unravel unravel(builder, kConvRank, int32);
  const Operand patches(builder, strided(task.accumulator()), Operand::Role::kInput, kPatchRank, 0,
                        int32);
  const Operand images(builder, strided(task.images.dtype), Operand::Role::kOutput, kConvRank, 0,
                       int32);
  const Finisher finish(builder, task, int32);
  std::array<Value, kConvAxes> outputs;
  for (Value& length : outputs) length = builder.scalar(int32);

  const Value position = builder.group() * ir::kGroupSize + builder.thread();
  builder.when(position < count, [&] {
    const Values place = unravel(position);
    const ir::Variable sum(builder.constant(task.accumulator(), 0));
    const auto visit = [&](const auto& self, int d, Value offset, Value is_inside) -> void {
      if (d == kConvAxes) {
        const Value term = load_or_zeros(patches, offset, 1, is_inside, task.accumulator())[0];
        return sum.set(sum.get() + term);
      }
      const ConvAxis& axis = task.axes[d];
      const Value padded = place[kFirstAxisDim + d] + axis.padding;
      for (int64_t j = 0; j < ceil_div(axis.taps, axis.stride); ++j) {
        const Value tap = padded % axis.stride + j * axis.stride;
        const Value output = padded / axis.stride - j;
        self(self, d + 1,
             offset + patches.offset({output}, kFirstAxisDim + d) +
                 patches.offset({tap}, kConvRank + d),
             is_inside & (tap < axis.taps) & (output >= 0) & (output < outputs[d]));
      }
    };
    visit(visit, first_axis, patches.offset({place[0], place[1], place[2]}),
          builder.constant(bool_, true));
    images.store(images.offset(place), finish(sum.get(), place));
  });
  return builder.finish("conv_fold");
}

void fold(GpuBackend& backend, const ConvTask& task, const Access& patches) {
  const Dims shape = task.result_shape();
  Arguments arguments;
  arguments.integer(element_count(shape));
  Unravel::pass(arguments, shape, int32);
  Operand::pass(arguments, patches);
  Operand::pass(arguments, task.images);
  Finisher::pass(arguments, task.bias);
  MemoKey key("conv fold", task.first_axis());
  for (const ConvAxis& axis : task.axes) {
    arguments.integer(axis.outputs);
    key.add(axis.taps, axis.stride, axis.padding);
  }
  Finisher::kernel(backend, task, key, [&] {
    return build_fold(task, task.first_axis());
  }).launch(ceil_div(element_count(shape), ir::kGroupSize), arguments);
}

}  // namespace

bool convolve_and_fold(GpuBackend& backend, const ConvTask& task) {
  constexpr int64_t kMostChannels = 12;
  constexpr int64_t kMostTerms = 128;
  if (!task.is_transposed() || task.groups > 1 || task.channels > kMostChannels ||
      task.filter_count < 2 * task.channels || task.taps() == 1 || index_type_of(task) != int32)
    return false;
  int64_t terms = 1;
  for (const ConvAxis& axis : task.axes) {
    if (axis.dilation > 1) return false;
    terms *= ceil_div(axis.taps, axis.stride);
  }
  const Dims shape = task.shape_of(ConvRole::kFilters);
  const Dims& strides = task.filters.strides;
  const Dims taps{kFirstAxisDim, kFirstAxisDim + 1, kFirstAxisDim + 2};
  const int64_t columns = task.channels * task.taps();
  const int64_t pixels = task.output_pixels() / task.batch;
  const bool is_dense = even_step(shape, strides, joined({kChannelDim}, taps)) == 1 ||
                        even_step(shape, strides, joined(taps, {kChannelDim})) == 1;
  if (terms > kMostTerms || !is_dense || index_type_for({columns, pixels}, {}) != int32)
    return false;

  // A few images at a time bound the memory that the patches take.
  const int64_t most =
      std::max<int64_t>(backend.capabilities().elements_per_piece / (columns * pixels), 1);
  const int64_t piece = ceil_div(task.batch, ceil_div(task.batch, most));
  ConvTask product = task;
  product.channels = columns;
  product.batch = piece;
  for (ConvAxis& axis : product.axes) axis = {axis.outputs, 1, axis.outputs};
  const Tensor buffer =
      allocate_tensor("conv", product.result_shape(), task.accumulator(), backend);
  product = product.summing_into(Access::of(buffer, buffer.shape()));
  product.filters.strides = {strides[kOuterDim], 0, 1, 0, 0, 0};
  Access patches = product.images;
  patches.strides[kChannelDim] = strides[kChannelDim] * pixels;
  for (const int64_t d : taps) patches.strides.push_back(strides[static_cast<int>(d)] * pixels);
  ConvTask part = task;
  for (int64_t first = 0; first < task.batch; first += piece) {
    part.batch = product.batch = std::min(piece, task.batch - first);
    product.outputs.offset = task.outputs.offset + first * task.outputs.strides[kOuterDim];
    part.images.offset = task.images.offset + first * task.images.strides[kOuterDim];
    backend.convolve(product);
    fold(backend, part, patches);
  }
  return true;
}

}  // namespace numweft::gpu
