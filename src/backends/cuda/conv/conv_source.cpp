// The constants and the argument of a planned convolution's kernel.

#include <algorithm>

#include "backends/cuda/conv/conv_plan.h"
#include "backends/cuda/gemm/operands.h"
#include "backends/cuda/printer.h"
#include "base/errors.h"

namespace numweft::cuda {
namespace {

/// `later_taps` are those of the axes after this one.
ConvSweep describe(const ConvTask& task, int d, int64_t later_taps) {
  const Sweep sweep = task.sweep(d);
  ConvSweep axis{.places = Divisor(sweep.places()),
                 .phases = Divisor(sweep.phases),
                 .taps = Divisor(sweep.axis.taps),
                 .length = narrow(sweep.length),
                 .source_length = narrow(sweep.source_length),
                 .stride = narrow(sweep.stride),
                 .corner = INT32_MAX,
                 .dilation = narrow(sweep.dilation),
                 .tap_step = narrow(sweep.tap_step * later_taps),
                 .source_step = task.source().strides[kFirstAxisDim + d],
                 .result_step = task.result().strides[kFirstAxisDim + d]};
  for (int p = 0; p < sweep.phases; ++p) {
    const Sweep::Phase phase = sweep.phase(p);
    axis.phase[p] = {narrow(phase.taps), narrow(phase.first_tap * later_taps), narrow(phase.start)};
    if (phase.taps > 0) axis.corner = std::min(axis.corner, narrow(phase.start));
  }
  for (ConvPhase& phase : axis.phase) phase.start = phase.taps > 0 ? phase.start - axis.corner : 0;
  return axis;
}

}  // namespace

StoreRun::StoreRun(const ConvTask& task) {
  const Access& result = task.result();
  const Dims shape = task.result_shape();
  const int size = itemsize(result.dtype);
  // Whether runs are aligned, if they lie along the dimensions from `first` up to `last`.
  const auto is_aligned = [&](int run, int first, int last) {
    int64_t bits = element_count(shape.slice(first, last));
    for (int d = 0; d < kConvRank; ++d)
      bits |= shape[d] > 1 && (d < first || d >= last) ? result.strides[d] : 0;
    return bits % run == 0 && reinterpret_cast<uintptr_t>(result.address()) % (run * size) == 0;
  };
  if (result.strides[kChannelDim] == 1 && is_aligned(16 / size, kChannelDim, kFirstAxisDim)) {
    length = 16 / size;
    has_columns = true;
  } else if (size == 2 && task.computes != ConvRole::kFilters &&
             ImplicitProduct(task).phases == 1 &&
             even_step(shape, result.strides,
                       {kFirstAxisDim, kFirstAxisDim + 1, kFirstAxisDim + 2}) == 1) {
    for (const int run : {4, 8}) length = is_aligned(run, kFirstAxisDim, kConvRank) ? run : length;
  }
}

ConvArray describe_array(const Access& array) {
  return {reinterpret_cast<char*>(array.address()), array.strides[kOuterDim],
          array.strides[kGroupDim], array.strides[kChannelDim]};
}

KernelConstants ConvPlan::constants() const {
  const bool is_bfloat16 = seen.dtype() != float16;
  const DType output = seen.result().dtype;
  const StoreRun run(seen);
  return {uses_wgmma ? "conv/wgmma_conv.cuh" : "conv/wmma_conv.cuh",
          {{"kRows", tiling.rows},
           {"kColumns", tiling.columns},
           {"kStages", tiling.stages},
           {"kThreads", tiling.threads},
           {"kPingPong", tiling.ping_pong},
           {"kCluster", 1},
           {"kIsSparse", false},
           {"NUMWEFT_INPUT", wgmma_input_name(is_bfloat16 ? bfloat16 : float16)},
           {"kInputIsBfloat16", is_bfloat16},
           {"NUMWEFT_SPLIT", split_name(split)},
           {"kPromotes", parts > 1},
           {"kAIsKMajor", seen.computes != ConvRole::kFilters},
           {"kBIsKMajor", seen.computes == ConvRole::kOutputs},
           {"kSumsPixels", seen.computes == ConvRole::kFilters},
           {"kRank", kConvAxes - seen.first_axis()},
           {"Sum", float32},
           {"kOutputBytes", itemsize(output)},
           {"kOutputIsBfloat16", output == bfloat16},
           {"kStoreRun", run.length},
           {"kStoresColumns", run.has_columns},
           {"kMergesGroups", has_diagonal_filters},
           {"kTakesMoments", takes_moments},
           {"kHasBias", seen.bias.has_value()},
           {"Bias", seen.bias ? seen.bias->dtype : float32}}};
}

std::string conv_source(const KernelConstants& constants, const ConvTask& task) {
  const bool has_formula = task.epilogue != nullptr;
  return constants.source() +
         (has_formula ? print_epilogue("formula", *task.epilogue, task.result().dtype) : "") +
         fmt::format("NUMWEFT_DEVICE float epilogue(float sum, Bias bias) {{ return {}; }}\n",
                     !has_formula ? "sum"
                     : task.bias  ? "formula(sum, bias)"
                                  : "formula(sum)");
}

KernelConstants ConvPlan::packing_constants() const {
  return {"conv/conv_packing.cuh", {{"kSplits", parts > 1}, {"kUnfolds", unfolds}}};
}

ConvProblem ConvPlan::problem() const {
  const ImplicitProduct product(seen);
  const Access& dense = seen.array(dense_role());
  Dims even{kFirstAxisDim, kFirstAxisDim + 1, kFirstAxisDim + 2};
  if (seen.computes == ConvRole::kFilters) even.insert(0, kOuterDim);
  ConvProblem problem{
      .tile_columns = Divisor(ceil_div(product.columns, tiling.columns)),
      .phases = Divisor(product.phases),
      .tile_rows = Divisor(ceil_div(product.rows, tiling.rows)),
      .groups = Divisor(seen.groups),
      .tiles = narrow(product.tiles(seen, tiling) * tiling.splits),
      .chunks = Divisor(ceil_div(seen.source_channels(), 64)),
      .batch = narrow(seen.batch),
      .pixels = narrow(product.pixels),
      .taps = narrow(seen.taps()),
      .source_channels = narrow(seen.source_channels()),
      .result_channels = narrow(seen.result_channels()),
      .filter_lines = narrow(std::min<int64_t>(tiling.columns, seen.filter_count)),
      .split_steps = narrow(ceil_div(product.steps, tiling.splits)),
      .split_stride = split_stride,
      .source = describe_array(seen.source()),
      .dense = describe_array(dense),
      .dense_step = even_step(seen.shape_of(dense_role()), dense.strides, even).value_or(0),
      .result = describe_array(seen.result())};
  if (seen.bias) problem.bias = describe_array(*seen.bias);
  int64_t later_taps = 1;
  for (int d = kConvAxes - 1; d >= 0; later_taps *= seen.axes[d--].taps)
    problem.axes[d] = describe(seen, d, later_taps);
  return problem;
}

}  // namespace numweft::cuda
