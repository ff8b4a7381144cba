#include "backends/cuda/attention/attention_kernel.h"
#include "backends/cuda/backend.h"
#include "backends/cuda/gemm/operands.h"
#include "backends/cuda/kernels/attention_problem.cuh"

namespace numweft::cuda {
namespace {

using enum AttentionKernel::Pass;

Matrices matrices_of(const Tensor& x) { return Matrices::of(Access::of(x, x.shape())); }

PreparedOperand prepare_operand(Backend& backend, const Tensor& x) {
  const Dims& shape = x.shape();
  return {backend, OperandLayout(matrices_of(x), {shape[0], shape[1]}, shape[2], shape[3], true),
          InputForm(x.dtype())};
}

/// The sizes of the problem. The caller fills in the arrays.
AttentionProblem describe_problem(const AttentionTask& task, const AttentionKernel& kernel,
                                  int processors) {
  const Dims& resident = (kernel.pass == kKeys ? task.k : task.q).shape();
  const int64_t tiles_in_head = ceil_div(resident[2], kernel.rows());
  const int64_t tiles = resident[0] * resident[1] * tiles_in_head;
  return {.queries = narrow(task.queries()),
          .keys = narrow(task.keys()),
          .widths = {narrow(task.q.shape()[3]), narrow(task.v.shape()[3])},
          .heads = narrow(resident[1]),
          .gqa_group_size = narrow(task.gqa_group_size()),
          .tiles_in_head = narrow(tiles_in_head),
          .tiles = narrow(tiles),
          .run = task.causal && tiles > processors ? 2 : 1,
          .scale = static_cast<float>(task.scale)};
}

}  // namespace

bool CudaBackend::attend_on_tensor_cores(const AttentionTask& task, const Tensor* result,
                                         const AttentionGradients* gradients) {
  const bool is_forward = result != nullptr;
  const AttentionKernels kernels = attention_kernels(task, is_forward, hardware_);
  if (kernels.empty()) return false;
  const PreparedOperand q = prepare_operand(*this, task.q);
  std::array of_queries{q, is_forward ? q : prepare_operand(*this, gradients->cotangent)};
  // The forward pass has no cotangent. The queries stand in for it, and must not be repacked twice.
  if (is_forward) of_queries[1].awaits_repack = false;
  const std::array of_keys{prepare_operand(*this, task.k), prepare_operand(*this, task.v)};
  const Context::Scope scope(context_);
  repack(of_queries[0], of_queries[1]);
  repack(of_keys[0], of_keys[1]);
  const auto use = [&](const Matrices& matrices, bool writes) {
    context_.use(DeviceStorage::of(*matrices.storage).usage, writes);
    return cuda::describe(matrices);
  };

  for (AttentionKernel kernel : kernels) {
    AttentionProblem problem = describe_problem(task, kernel, hardware_.processors);
    const bool keys_are_resident = kernel.pass == kKeys;
    const std::array results =
        is_forward ? std::array{result, result}
                   : std::array{keys_are_resident ? &gradients->k : &gradients->q, &gradients->v};
    std::array<RawTensorMap, 4> maps{};
    for (int i = 0; i < 2; ++i) {
      const OperandLayout& resident = (keys_are_resident ? of_keys : of_queries)[i].layout;
      const OperandLayout& streamed = (keys_are_resident ? of_queries : of_keys)[i].layout;
      problem.resident[i] = use(resident.matrices, false);
      problem.streamed[i] = use(streamed.matrices, false);
      if (kernel.is_wgmma) {
        if (i == 0 || !is_forward)
          maps[i] = tensor_map(resident, kernel.rows(), 1, RawTensorMap::kUint16);
        maps[2 + i] = tensor_map(streamed, kernel.step, 1, RawTensorMap::kUint16);
      }
      if (!kernel.makes[i]) continue;
      const Matrices to = matrices_of(*results[i]);
      problem.results[i] = use(to, true);
      if (to.column_stride != 1 || alignment_of(to, problem.widths[i]) < 8)
        kernel.stores_runs = false;
    }
    if (task.mask) problem.mask = use(matrices_of(*task.mask), false);
    if (task.key_lengths) problem.lengths = use(matrices_of(*task.key_lengths), false);
    problem.statistics[0] = use(matrices_of(task.row_maxima), is_forward);
    problem.statistics[1] = use(matrices_of(task.inverse_sums), is_forward);
    if (!is_forward) problem.statistics[2] = use(matrices_of(gradients->deltas), false);

    FunctionHandle function = tensor_core_kernels_.get(kernel.key(), [&] {
      return build(kernel.source(), kernel.entry_name(), kernel.shared_bytes());
    });
    const int64_t blocks = kernel.is_wgmma ? std::min<int64_t>(ceil_div(problem.tiles, problem.run),
                                                               hardware_.processors)
                                           : problem.tiles;
    std::array<void*, 2> arguments{&problem, maps.data()};
    static constexpr std::array kSizes{sizeof problem, sizeof maps};
    context_.launch(function, {blocks, kernel.threads(), kernel.shared_bytes()},
                    {arguments, kSizes});
  }
  return true;
}

}  // namespace numweft::cuda
