// Convolutions on a GPU: the choice of a kernel, and the parts that the portable ones share.

#include <algorithm>

#include "backends/gpu/conv/conv_kernels.h"
#include "core/dry_run.h"
#include "primitives/matmul.h"

namespace numweft::gpu {
namespace {

/// The pointwise filters' gradient of channels-first images is a product for each image, or for
/// each piece of one. Says whether those shares were small enough to be worth storing.
bool sum_products_of_images(GpuBackend& backend, const ConvTask& task) {
  if (task.computes != ConvRole::kFilters || !task.is_pointwise() || task.groups > 1 ||
      !is_half(task.dtype()) || backend.hardware().capability == 0)
    return false;
  const auto is_planar = [&](ConvRole role) {
    return even_step(task.shape_of(role), task.array(role).strides,
                     {kFirstAxisDim, kFirstAxisDim + 1, kFirstAxisDim + 2}) == 1;
  };
  const int64_t weights = task.channels * task.filter_count;
  int64_t length = task.output_pixels() / task.batch;
  const auto is_worth_a_share = [&](int64_t pixels) {
    return pixels % 8 == 0 && pixels * (task.channels + task.filter_count) >= 2 * weights;
  };
  if (!is_planar(ConvRole::kImages) || !is_planar(ConvRole::kOutputs) || !is_worth_a_share(length))
    return false;
  const int64_t tiles =
      task.batch * ceil_div(task.channels, 128) * ceil_div(task.filter_count, 128);
  int64_t pieces = 1;
  for (; tiles * pieces < backend.hardware().processors && length % 16 == 0 && length >= 256 &&
         is_worth_a_share(length / 2);
       pieces *= 2)
    length /= 2;
  const PartialSums partial(backend, task, task.batch * pieces);
  const auto by_channel = [&](const Access& array) {
    return Matrices{array.storage,
                    array.dtype,
                    array.offset,
                    {array.strides[kOuterDim], length},
                    array.strides[kChannelDim],
                    1};
  };
  const Matrices shares{partial.sums.storage,        partial.sums.dtype, 0,
                        {pieces * weights, weights}, task.channels,      1};
  if (!DryRun::is_active()) {
    backend.matmul({{{task.batch, pieces}, task.filter_count, task.channels, length},
                    by_channel(task.outputs),
                    by_channel(task.images).transposed(),
                    shares});
  }
  join_partial_sums(backend, task, partial.sums, partial.splits);
  return true;
}

/// The fast kernels count in 32 bits, so a batch that is too large for that is done in halves.
bool convolve_in_halves(GpuBackend& backend, const ConvTask& task) {
  if (task.computes == ConvRole::kFilters || index_type_of(task) == int32) return false;
  ConvTask half = task;
  half.batch = 1;
  if (index_type_of(half) != int32) return false;
  half.shares_of_moments = nullptr;
  half.batch = task.batch / 2;
  backend.convolve(half);
  for (Access* array : {&half.images, &half.outputs})
    array->offset += half.batch * array->strides[kOuterDim];
  half.batch = task.batch - half.batch;
  backend.convolve(half);
  return true;
}

/// Whether a transposed convolution's source has so few channels that each sum has few terms.
bool spreads_few_channels(const ConvTask& task) {
  if (!task.is_transposed() || task.filter_count > 4) return false;
  int64_t phases = 1;
  for (int d = 0; d < kConvAxes; ++d) phases *= task.sweep(d).phases;
  return task.filter_count * task.taps() <= 32 * phases && !task.is_pointwise();
}

/// A step of the tensor cores takes 64 channels, and float32 is first cut into parts. With a
/// fraction of that many channels, and few filters to share the cutting, multiply-adds are faster.
/// Below 16 channels the taps are unfolded into channels, which pays for wide filters.
bool wastes_tensor_cores(const ConvTask& task) {
  const bool is_shallow =
      task.channels == 16 || (task.channels >= 8 && task.channels < 16 && task.axes[2].taps <= 3);
  return task.dtype() == float32 && task.precision == Precision::kFull &&
         task.computes == ConvRole::kOutputs && task.groups == 1 && is_shallow &&
         task.filter_count <= 64;
}

}  // namespace

DType index_type_of(const ConvTask& task, const Splits& splits) {
  DType type = index_type_for({splits.count, std::max<int64_t>(splits.stride, 1)}, {});
  for (const ConvRole role : {ConvRole::kImages, ConvRole::kFilters, ConvRole::kOutputs})
    type = std::max(type, index_type_for(task.shape_of(role), {task.array(role)}));
  for (const ConvAxis& axis : task.axes) {
    // A thread may look a strip past the last output.
    const int64_t reach =
        (axis.outputs + 16) * axis.stride + axis.taps * axis.dilation + axis.padding;
    type = std::max(type, index_type_for({reach}, {}));
  }
  return type;
}

Finisher::Finisher(KernelBuilder& builder, const ConvTask& task, DType index_type, int rank)
    : epilogue_(task.epilogue), result_(task.result().dtype) {
  if (!task.bias) return;
  bias_.emplace(builder,
                OperandForm{Access::Kind::kMemory, task.bias->dtype, OperandForm::Step::kStrided},
                Operand::Role::kInput, rank, 0, index_type);
}

void Finisher::pass(Arguments& arguments, const std::optional<Access>& bias) {
  if (bias) Operand::pass(arguments, *bias);
}

const CompiledKernel& Finisher::kernel(GpuBackend& backend, const ConvTask& task, MemoKey key,
                                       FunctionRef<ir::Kernel()> build) {
  key.add(task.dtype(), task.result().dtype);
  return task.epilogue != nullptr ? backend.kernel(*task.epilogue, key, build)
                                  : backend.kernel(key, build);
}

Value Finisher::operator()(Value sum, const Values& place) const {
  Values arguments{sum};
  if (bias_) arguments.push_back(bias_->load(bias_->offset(place)));
  return ir::cast(epilogue_ != nullptr ? (*epilogue_)(*sum.builder, arguments)[0] : sum, result_);
}

Values load_or_zeros(const Operand& array, Value offset, int width, Value is_inside, DType dtype) {
  auto& builder = static_cast<KernelBuilder&>(*offset.builder);
  const DType stored = array.form().dtype;
  if (!is_half(stored) || array.form().step != OperandForm::Step::kAligned) {
    Values chunk = builder.guarded(
        is_inside, [&] { return array.load_chunk(offset, width); },
        Values(width, builder.constant(stored, 0)));
    for (Value& value : chunk) value = ir::cast(value, dtype);
    return chunk;
  }
  // Halves would be unpacked inside a branch, and the next load would wait for that. So a thread
  // that is outside reads the array's first chunk, and drops it a word at a time.
  const Values halves = array.load_chunk(ir::select(is_inside, offset, 0), width);
  const auto bits = [&](int i) { return ir::cast(ir::bitcast(halves[i], uint16), uint32); };
  Values chunk;
  for (int i = 0; i < width; i += 2) {
    const Value word = ir::select(is_inside, bits(i) | bits(i + 1) << 16, 0);
    for (const bool is_high : {false, true}) {
      const Value half = ir::bitcast(ir::cast(is_high ? word >> 16 : word, uint16), stored);
      const Value in_place = is_high ? word & 0xFFFF0000 : word << 16;
      chunk.push_back(ir::cast(stored == bfloat16 ? ir::bitcast(in_place, float32) : half, dtype));
    }
  }
  return chunk;
}

bool has_small_groups(const ConvTask& task) {
  constexpr int64_t kMost = 16;
  return task.channels <= kMost && task.filter_count <= kMost &&
         (task.groups > 1 || task.channels * task.filter_count <= kMost);
}

void GpuBackend::convolve(const ConvTask& task) {
  if (convolve_in_halves(*this, task) || convolve_few_channels(task)) return;
  if (has_small_groups(task)) {
    // Tensor cores take several groups at once, as one dense group. That costs more launches.
    const double products = static_cast<double>(task.output_pixels()) *
                            static_cast<double>(element_count(task.shape_of(ConvRole::kFilters)));
    const bool merges_groups = is_half(task.dtype()) &&
                               std::min(task.channels, task.filter_count) >= 4 &&
                               (task.computes == ConvRole::kFilters || products > 1e8);
    if ((merges_groups && convolve_on_tensor_cores(task)) || convolve_directly(*this, task)) return;
  }
  if (convolve_and_fold(*this, task)) return;
  // A product reads channels-first images as they lie, if their rows are aligned.
  const bool prefers_product =
      !task.is_channels_last(task.source_role()) && task.output_pixels() / task.batch % 8 == 0;
  if (prefers_product && (convolve_as_product(*this, task) || sum_products_of_images(*this, task)))
    return;
  // With few channels, a tile's depth is mostly padding, and so are the columns of the gradient's.
  if (spreads_few_channels(task) && convolve_directly(*this, task)) return;
  const bool has_few_channels = task.channels <= 4 && !task.is_transposed();
  const bool has_short_patches = has_few_channels && task.channels * task.taps() <= 32;
  if (!has_short_patches && !wastes_tensor_cores(task) && convolve_on_tensor_cores(task)) return;
  // Large patches, as a vision transformer has, fill a tile's depth well enough.
  const bool has_large_patches = task.taps() >= 64 && task.filter_count >= 64 && task.channels > 1;
  if (has_few_channels && !has_large_patches && convolve_directly(*this, task)) return;
  if (convolve_as_product(*this, task)) return;
  convolve_in_tiles(*this, task);
}

}  // namespace numweft::gpu
