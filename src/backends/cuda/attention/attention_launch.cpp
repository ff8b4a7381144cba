#include <utility>

#include "backends/cuda/attention/decoding_kernel.h"
#include "backends/cuda/backend.h"
#include "backends/cuda/gemm/operands.h"
#include "backends/cuda/kernels/attention_problem.cuh"
#include "backends/gpu/attention/fma_attention.h"
#include "primitives/attention/group_parts.h"

namespace numweft::cuda {
namespace {

using enum AttentionKernel::Pass;

Matrices matrices_of(const Tensor& x) { return Matrices::of(Access::of(x, x.shape())); }

/// Describes an array to a kernel, and orders the launch after the array's other users.
StridedMatrices use(Context& context, const Matrices& matrices, bool writes) {
  context.use(DeviceStorage::of(*matrices.storage).usage, writes);
  return describe(matrices);
}

PreparedOperand prepare_operand(Backend& backend, const Tensor& x, DType dtype) {
  const Dims& shape = x.shape();
  const InputForm form = dtype == float32 ? InputForm(bfloat16, Split::kExact) : InputForm(dtype);
  return {backend, OperandLayout(matrices_of(x), {shape[0], shape[1]}, shape[2], shape[3], true),
          form};
}

/// What every pass has in common. The caller fills in the tiles, the operands and the results.
AttentionProblem describe_problem(Context& context, const AttentionTask& task, bool is_forward) {
  AttentionProblem problem{.queries = narrow(task.queries()),
                           .keys = narrow(task.keys()),
                           .widths = {narrow(task.q.shape()[3]), narrow(task.v.shape()[3])},
                           .gqa_group_size = narrow(task.gqa_group_size()),
                           .window = task.window > 0 ? narrow(task.window) : kUnlimitedKeys,
                           .lookahead = task.causal ? 0 : kUnlimitedKeys,
                           .scale = static_cast<float>(task.scale),
                           .softcap = static_cast<float>(task.softcap),
                           .least_kept = task.least_kept(),
                           .kept_factor = static_cast<float>(task.kept_factor())};
  const auto read = [&](const std::optional<Tensor>& x) {
    return x ? use(context, matrices_of(*x), false) : StridedMatrices{};
  };
  problem.mask = read(task.mask);
  problem.key_lengths = read(task.key_lengths);
  problem.query_lengths = read(task.query_lengths);
  problem.seeds = read(task.seeds);
  problem.statistics[0] = use(context, matrices_of(task.row_maxima), is_forward);
  problem.statistics[1] = use(context, matrices_of(task.inverse_sums), is_forward);
  return problem;
}

/// How many heads have their causal tiles dealt in pairs. Pairs that would leave much of the last
/// wave empty stop a wave sooner, so that there are single tiles enough to even it out.
int paired_heads(const AttentionProblem& problem, int blocks) {
  const int in_wave = 2 * blocks;
  const int rest = problem.tiles % in_wave;
  if (problem.lookahead != 0 || problem.tiles <= blocks) return 0;
  if (rest == 0 || 10 * rest >= 9 * in_wave) return problem.tiles / problem.tiles_in_head.value;
  return std::max(problem.tiles - rest - in_wave, 0) / problem.tiles_in_head.value;
}

}  // namespace

void CudaBackend::decode(const AttentionTask& task, const Tensor& result,
                         const DecodingKernel& kernel) {
  const int64_t tiles = task.batch() * task.k.shape()[1] * kernel.tiles_in_head;
  const int64_t blocks = tiles * kernel.splits;
  const bool joins_later = kernel.splits > 1 && !kernel.is_clustered;
  const Tensor pieces =
      joins_later ? allocate_tensor("attention", {1, blocks, kernel.rows(), kernel.piece_pitch()},
                                    float32, *this)
                  : Tensor();
  const Context::Scope scope(context_);
  AttentionProblem problem = describe_problem(context_, task, true);
  problem.heads = narrow(task.k.shape()[1]);
  problem.tiles_in_head = kernel.tiles_in_head;
  problem.splits = kernel.splits;
  problem.resident[0] = use(context_, matrices_of(task.q), false);
  problem.streamed[0] = use(context_, matrices_of(task.k), false);
  problem.streamed[1] = use(context_, matrices_of(task.v), false);
  problem.results[1] = use(context_, matrices_of(result), true);
  if (joins_later)
    problem.pieces = reinterpret_cast<float*>(use(context_, matrices_of(pieces), true).data);

  const auto launch = [&](const char* name, const LaunchShape& shape) {
    MemoKey key = kernel.constants().key();
    key.add(name);
    FunctionHandle function = tensor_core_kernels_.get(
        key, [&] { return build(kernel.source(), name, kernel.shared_bytes(kernel.rows())); });
    std::array<void*, 1> arguments{&problem};
    static constexpr std::array kSizes{sizeof problem};
    context_.launch(function, shape, {arguments, kSizes});
  };
  launch("attention_decoding", {blocks, 32 * kernel.warps, kernel.shared_bytes(kernel.used_rows),
                                kernel.is_clustered ? kernel.splits : 1});
  if (joins_later)
    launch("attention_join", {tiles * kernel.rows(), narrow(round_up(2 * kernel.widths[1], 32))});
}

bool CudaBackend::attend_on_tensor_cores(const AttentionTask& task, const Tensor* result,
                                         const AttentionGradients* gradients) {
  const bool is_forward = result != nullptr;
  if (const auto kernel = is_forward ? decoding_kernel(task, hardware_) : std::nullopt) {
    decode(task, *result, *kernel);
    return true;
  }
  const AttentionKernels kernels = attention_kernels(task, is_forward, hardware_);
  if (kernels.empty()) return false;
  const DType dtype = task.q.dtype();
  const PreparedOperand q = prepare_operand(*this, task.q, dtype);
  // The forward pass has no cotangent. The queries stand in for it, and must not be repacked twice.
  std::array of_queries{q, is_forward ? q : prepare_operand(*this, gradients->cotangent, dtype)};
  if (is_forward) of_queries[1].awaits_repack = false;
  const std::array of_keys{prepare_operand(*this, task.k, dtype),
                           prepare_operand(*this, task.v, dtype)};
  const int parts = kernels.back().group_parts;
  const auto for_each_part = [&](const Tensor& gradient) {
    Dims shape = gradient.shape();
    shape[1] *= parts;
    return parts > 1 ? allocate_tensor("attention", shape, dtype, *this) : gradient;
  };
  const std::array of_parts =
      is_forward ? std::array<Tensor, 2>{}
                 : std::array{for_each_part(gradients->k), for_each_part(gradients->v)};
  const Context::Scope scope(context_);
  // The memory of each verdict starts with its flag `needs_fma`. The kernels set that of the last.
  std::array<ExponentRanges, 2> ranges{};
  std::array<Tensor, 2> verdicts;
  if (dtype == float32) {
    for (const PreparedOperand* operand :
         {&q, &std::as_const(of_queries[1]), of_keys.data(), &of_keys[1]}) {
      use(context_, operand->original, false);
      use(context_, operand->layout.matrices, true);
    }
    const Split split = kernels[0].split;
    const Repacking values = of_keys[1].repacking();
    ranges[0].terms = ranges[1].terms = narrow(task.keys());
    verdicts[0] = split_into_parts(values, is_forward ? Repacking{} : of_queries[1].repacking(),
                                   split, ranges[0]);
    ranges[1].partner = ranges[0].verdict;
    verdicts[1] = split_into_parts(q.repacking(), of_keys[0].repacking(), split, ranges[1]);
    // If the queries and keys have turned out to need exact parts, so do the values.
    ranges[0].partner = ranges[1].verdict;
    if (split == Split::kScaled) launch_split(values, {}, ranges[0]);
  } else {
    repack(of_queries[0], of_queries[1]);
    repack(of_keys[0], of_keys[1]);
  }

  for (AttentionKernel kernel : kernels) {
    const bool keys_are_resident = kernel.pass == kKeys;
    const Dims& shape = (keys_are_resident ? of_parts[0] : task.q).shape();
    AttentionProblem problem = describe_problem(context_, task, is_forward);
    problem.verdict = ranges[1].verdict;
    problem.verdict_on_values = ranges[0].verdict;
    problem.heads = narrow(shape[1]);
    problem.group_parts = kernel.group_parts;
    problem.gqa_group_size = narrow(task.gqa_group_size()) / kernel.group_parts;
    const int in_head = narrow(ceil_div(shape[2], kernel.rows()));
    problem.tiles_in_head = in_head;
    problem.tiles = narrow(shape[0] * shape[1] * in_head);
    const int blocks =
        kernel.is_wgmma ? std::min(problem.tiles, hardware_.processors) : problem.tiles;
    problem.paired_heads = paired_heads(problem, blocks);
    problem.paired_turns =
        2 * narrow(ceil_div(int64_t{problem.paired_heads} * in_head, int64_t{2} * blocks));
    problem.other_heads = std::max(problem.tiles / in_head - problem.paired_heads, 1);
    const std::array results =
        is_forward ? std::array{result, result}
                   : std::array{keys_are_resident ? of_parts.data() : &gradients->q, &of_parts[1]};
    std::array<RawTensorMap, 4> maps{};
    for (int i = 0; i < 2; ++i) {
      const OperandLayout& resident = (keys_are_resident ? of_keys : of_queries)[i].layout;
      const OperandLayout& streamed = (keys_are_resident ? of_queries : of_keys)[i].layout;
      problem.resident[i] = use(context_, resident.matrices, false);
      problem.streamed[i] = use(context_, streamed.matrices, false);
      if (kernel.is_wgmma) {
        if (i == 0 || !is_forward)
          maps[i] = tensor_map(resident, kernel.rows(), stored_parts(kernel.split),
                               RawTensorMap::kUint16);
        maps[2 + i] =
            tensor_map(streamed, kernel.step, stored_parts(kernel.split), RawTensorMap::kUint16);
      }
      if (!kernel.makes[i]) continue;
      const Matrices to = matrices_of(*results[i]);
      problem.results[i] = use(context_, to, true);
      const int alignment = to.column_stride == 1 ? alignment_of(to, problem.widths[i]) : 0;
      if (alignment < 8) kernel.stores_runs = false;
      if (alignment < 16) kernel.stores_lines = false;
    }
    if (!is_forward) problem.statistics[2] = use(context_, matrices_of(gradients->deltas), false);

    FunctionHandle function = tensor_core_kernels_.get(kernel.constants().key(), [&] {
      return build(kernel.source(), kernel.entry_name(), kernel.shared_bytes());
    });
    std::array<void*, 2> arguments{&problem, maps.data()};
    static constexpr std::array kSizes{sizeof problem, sizeof maps};
    context_.launch(function, {blocks, kernel.threads(), kernel.shared_bytes()},
                    {arguments, kSizes});
  }
  if (parts > 1) {
    attention::sum_group_parts(of_parts[0], gradients->k);
    attention::sum_group_parts(of_parts[1], gradients->v);
  }
  if (dtype == float32) gpu::attend_with_fma_if(verdicts[1], *this, task, result, gradients);
  return true;
}

}  // namespace numweft::cuda
