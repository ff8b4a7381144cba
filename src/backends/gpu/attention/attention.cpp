// Flash attention on a GPU: choose a kernel, and split the keys (flash decoding) where there are
// too few queries to fill the chip.

#include <algorithm>

#include "backends/gpu/attention/attention_skeleton.h"
#include "backends/gpu/attention/fma_attention.h"

namespace numweft::gpu {
namespace {

/// Up to this many queries, reading the keys again for each beats a tile that is mostly empty.
constexpr int64_t kFewQueries = 4;
constexpr int64_t kFewestKeysInASplit = 128;
constexpr int kWidest = kMostBands * kBand;

bool takes_single_queries(const AttentionLaunch& launch) {
  const AttentionTask& task = launch.task;
  return launch.is_forward() && launch.condition == nullptr && task.queries() <= kFewQueries &&
         std::max(task.q.shape()[3], task.v.shape()[3]) <= kWidest;
}

int64_t most_splits(const AttentionTask& task) {
  return std::max<int64_t>((task.window > 0 ? task.window : task.keys()) / kFewestKeysInASplit, 1);
}

/// The most heads that divide a GQA group, whose queries and sums fit in registers together, and
/// which leave enough workgroups to fill the device.
int heads_together(const AttentionLaunch& launch, const Hardware& hardware) {
  if (!takes_single_queries(launch)) return 1;
  const AttentionTask& task = launch.task;
  const int64_t bytes = (ceil_div(task.q.shape()[3], kBand) + launch.bands()) * kRun *
                        itemsize(task.row_maxima.dtype());
  auto heads = static_cast<int>(std::min<int64_t>(256 / bytes, hardware.is_software ? 3 : 8));
  const Dims& shape = launch.output.shape();
  const int64_t most_groups = shape[0] * shape[1] * shape[2] * most_splits(task);
  const auto suits = [&] {
    return task.gqa_group_size() % heads == 0 && most_groups / heads >= hardware.processors;
  };
  while (heads > 1 && !suits()) --heads;
  return heads;
}

Dims grid_of(const AttentionLaunch& launch) {
  const Dims& shape = launch.output.shape();
  return {shape[0], shape[1] / launch.splits / launch.heads_together,
          ceil_div(shape[2], takes_single_queries(launch) ? 1 : kBand), ceil_div(shape[3], kWidest),
          launch.splits};
}

TripCounts rounds_of(const AttentionLaunch& launch) {
  const AttentionTask& task = launch.task;
  const int64_t steps_of_a_product =
      ceil_div(std::max(task.q.shape()[3], task.v.shape()[3]), kSide);
  if (launch.has_rows_of_keys())
    return {task.gqa_group_size(), ceil_div(task.queries(), kBand), steps_of_a_product};
  return {ceil_div(task.keys(), launch.splits * kBand), steps_of_a_product};
}

void run(GpuBackend& backend, const AttentionLaunch& launch) {
  const AttentionForm form(launch, backend.hardware());
  const bool is_single = takes_single_queries(launch);
  MemoKey key = form.key("attention");
  key.add(is_single ? ceil_div(launch.task.q.shape()[3], kBand) : 0);
  const Dims grid = grid_of(launch);
  Arguments arguments;
  AttentionSkeleton::pass(arguments, form, grid);
  if (launch.condition != nullptr) arguments.buffer(*launch.condition);
  arguments.expect_rounds(rounds_of(launch));
  backend
      .kernel(key,
              [&] {
                return is_single ? build_single_query_attention(form) : build_tiled_attention(form);
              })
      .launch(element_count(grid), arguments);
}

/// The kernel that joins the splits of the keys, with a thread for each element of the result. The
/// partial results are contiguous, and small.
ir::Kernel build_join(DType work, const std::array<OperandForm, 3>& forms) {
  KernelBuilder builder;
  const Value count = builder.scalar(int32);
  const Value splits = builder.scalar(int32);
  const Value heads = builder.scalar(int32);
  const Value queries = builder.scalar(int32);
  const Value width = builder.scalar(int32);
  const Unravel unravel(builder, 4, int32);
  const std::array pieces{builder.read_buffer(work), builder.read_buffer(work),
                          builder.read_buffer(work)};
  const std::vector<Operand> wholes =
      declare_operands(builder, std::span<const OperandForm>(forms), 0, 4, 3, int32);
  const Value position = builder.group() * ir::kGroupSize + builder.thread();
  builder.when(position < count, [&] {
    const Values place = unravel(position);
    const AttentionPiece whole = joined(builder, splits, [&](Value split) {
      const Value row = ((place[0] * heads + place[1]) * splits + split) * queries + place[2];
      return AttentionPiece{pieces[0].load(row), pieces[1].load(row),
                            pieces[2].load(row * width + place[3])};
    });
    wholes[2].store(wholes[2].offset(place), ir::cast(whole.value, forms[2].dtype));
    builder.when(place[3] == 0, [&] {
      wholes[0].store(wholes[0].offset(place), whole.row_max);
      wholes[1].store(wholes[1].offset(place), whole.inverse);
    });
  });
  return builder.finish("attention_join");
}

void run_split(GpuBackend& backend, const AttentionLaunch& whole, int64_t splits) {
  const AttentionTask& task = whole.task;
  const Tensor& result = whole.output;
  const DType work = task.row_maxima.dtype();
  const auto for_each_split = [&](const Tensor& x) {
    Dims shape = x.shape();
    shape[1] *= splits;
    return allocate_tensor("attention", shape, work, backend);
  };
  AttentionTask pieces = task;
  pieces.row_maxima = for_each_split(task.row_maxima);
  pieces.inverse_sums = for_each_split(task.inverse_sums);
  const Tensor values = for_each_split(result);
  run(backend, {pieces, AttentionTarget::kResult, values, nullptr, splits, whole.heads_together});

  const Dims& shape = result.shape();
  Arguments arguments;
  for (const int64_t number : {result.size(), splits, shape[1], shape[2], shape[3]})
    arguments.integer(number);
  Unravel::pass(arguments, shape, int32);
  for (const Tensor& x : {pieces.row_maxima, pieces.inverse_sums, values}) arguments.buffer(x);
  std::array<OperandForm, 3> forms{};
  MemoKey key("attention join");
  auto* form = forms.begin();
  for (const Tensor& x : {task.row_maxima, task.inverse_sums, result}) {
    const Access access = Access::of(x, shape);
    Operand::pass(arguments, access);
    key.add((*form++ = OperandForm::of(access, 3, 1)).code());
  }
  backend.kernel(key, [&] { return build_join(work, forms); })
      .launch(ceil_div(result.size(), ir::kGroupSize), arguments);
}

/// Each gradient has a kernel of its own, so that every sum has one owner and needs no atomics.
void run_backward(GpuBackend& backend, const AttentionTask& task,
                  const AttentionGradients& gradients, const Tensor* condition) {
  const auto compute = [&](AttentionTarget target, const Tensor& gradient) {
    run(backend, {.task = task,
                  .target = target,
                  .output = gradient,
                  .gradients = &gradients,
                  .condition = condition});
  };
  compute(AttentionTarget::kQueryGradient, gradients.q);
  compute(AttentionTarget::kKeyGradient, gradients.k);
  compute(AttentionTarget::kValueGradient, gradients.v);
}

}  // namespace

void GpuBackend::attend(const AttentionTask& task, const Tensor& result) {
  if (attend_on_tensor_cores(task, &result, nullptr)) return;
  constexpr int64_t kGroupsPerProcessor = 4;
  AttentionLaunch whole{task, AttentionTarget::kResult, result};
  whole.heads_together = heads_together(whole, hardware());
  const int64_t splits =
      std::min(kGroupsPerProcessor * hardware().processors / element_count(grid_of(whole)),
               most_splits(task));
  splits > 1 ? run_split(*this, whole, splits) : run(*this, whole);
}

void GpuBackend::attend_backward(const AttentionTask& task, const AttentionGradients& gradients) {
  if (!attend_on_tensor_cores(task, nullptr, &gradients))
    run_backward(*this, task, gradients, nullptr);
}

void attend_with_fma_if(const Tensor& condition, GpuBackend& backend, const AttentionTask& task,
                        const Tensor* result, const AttentionGradients* gradients) {
  if (result == nullptr) return run_backward(backend, task, *gradients, &condition);
  run(backend, {.task = task,
                .target = AttentionTarget::kResult,
                .output = *result,
                .condition = &condition});
}

}  // namespace numweft::gpu
