#include "nn/norms/conv_moments.h"

#include "nn/norms/moments.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

void evaluate_conv_moments(const Call& call, std::span<const Tensor> results) {
  const auto& [conv, eps] = call.attributes.as<ConvMomentsAttributes>();
  const Tensor& y = results[0];
  ConvTask task = conv_task(call.inputs, conv, y);
  std::optional<Tensor> shares;
  // The kernel lets squares underflow, which matters only beside an eps that is tiny too.
  if (eps >= 0x1p-80) task.shares_of_moments = &shares;
  backend_of(y).convolve(task);
  if (shares) return merge_moments(*shares, eps, results.subspan(1));

  const int channel_axis = conv_result_channel_axis(conv, y.ndim());
  const MomentsAttributes moments{((1U << y.ndim()) - 1) & ~(1U << channel_axis), eps};
  const Dims shape = collapsed(y.shape(), moments.axes);
  Tensors kept;
  for (const Tensor& result : results.subspan(1))
    kept.push_back(
        raw_view(result, {shape, contiguous_strides(shape), result.internal().layout.offset}));
  kMoments.evaluate({kMoments, {&y, 1}, Attributes(moments)}, kept);
}

}  // namespace

const Operation kConvMoments{
    .name = "conv_moments",
    .evaluate = evaluate_conv_moments,
    .work = [](const Call& call, std::span<const Tensor> results, Work& work) {
      const ConvAttributes& conv = call.attributes.as<ConvMomentsAttributes>().conv;
      kConv.work({kConv, call.inputs, Attributes(conv)}, results, work);
    }};

}  // namespace numweft::nn
