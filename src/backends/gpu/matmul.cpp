// The matrix product on a GPU: choose a kernel, and do what surrounds it.

#include <algorithm>
#include <utility>

#include "backends/gpu/complex_gemm.h"
#include "backends/gpu/fma_gemm.h"
#include "backends/gpu/gemm_choice.h"
#include "ir/formula.h"

namespace numweft::gpu {
namespace {

using ir::Values;

/// Up to this many rows or columns, reading the other matrix again for each may beat a tile.
constexpr int64_t kThinSide = 4;

void offer_dot_products(GemmChooser& chooser) {
  const MatmulTask& task = chooser.task();
  if (!chooser.wants(MatmulKernel::kAutomatic) || std::min(task.m, task.n) > kThinSide) return;
  if (task.groups != nullptr || task.semiring != Semiring::kPlusTimes) return;
  constexpr double kCacheBytesPerCycle = 32;
  const Hardware& hardware = chooser.hardware();
  const double bytes = static_cast<double>(task.batch_count() * task.m * task.n) *
                       static_cast<double>(task.k * itemsize(task.a.dtype));
  const double cache_us =
      bytes / (kCacheBytesPerCycle * hardware.processors * hardware.cycles_per_us);
  chooser.offer({},
                1 + std::max(cache_us, chooser.memory_us()) + (task.epilogue != nullptr ? 2 : 0));
}

GemmConfig choose(const GpuBackend& backend, const MatmulTask& task) {
  GemmChooser chooser(task, backend.hardware());

  if (task.kept_places == nullptr) {
    if (task.patches == nullptr) offer_dot_products(chooser);
    offer_fma_kernels(chooser);
  }
  backend.offer_tensor_cores(chooser);
  return chooser.best();
}

bool uses_tensor_cores(const GemmConfig& config) { return config.kernel >= MatmulKernel::kWmma; }

/// The choice for the real form of a complex product, if that is the one to run.
std::optional<GemmConfig> choose_real_form(const GpuBackend& backend, const MatmulTask& task) {
  // With fewer rows, doubling b takes longer than the product.
  constexpr int64_t kFewestRows = 64;
  const bool may_pay = task.kernel == MatmulKernel::kAutomatic ? task.m >= kFewestRows
                                                               : task.kernel >= MatmulKernel::kWmma;
  if (!is_complex(task.a.dtype) || task.epilogue != nullptr || !may_pay) return std::nullopt;
  const GemmConfig config = choose(backend, real_form_of(task));
  return uses_tensor_cores(config) ? std::optional(config) : std::nullopt;
}

/// The sum of the products of `factors` inputs.
const ir::Reduction& sum_of_products(int factors, DType input, DType output) {
  static MemoTable<ir::Reduction> reductions;
  return reductions.get(MemoKey(factors, input, output), [&] {
    const DType sums = accumulator_dtype(input);
    const auto start = [&](const Values& x) {
      return Values{factors == 1 ? x[0] : ir::cast(x[0], sums) * ir::cast(x[1], sums)};
    };
    return ir::Reduction{
        ir::make_formula(factors == 1 ? "matmul_join" : "matmul_dot", std::vector(factors, input),
                         start),
        ir::make_formula("add", {sums, sums}, [](const Values& x) { return Values{x[0] + x[1]}; }),
        {0},
        ir::make_formula("finish", {sums, int32},
                         [&](const Values& x) { return Values{ir::cast(x[0], output)}; })};
  });
}

bool is_dense(const MatmulTask& task) {
  const Dims shape = task.result_shape();
  return broadcast_strides(shape, task.c.access().strides, shape) ==
         broadcast_strides(shape, contiguous_strides(shape), shape);
}

/// c = epilogue(the sum over `length` of the product of `factors`). Each factor has strides for the
/// result's dimensions, and then for that one.
void reduce_into_result(GpuBackend& backend, const MatmulTask& task, const Accesses& factors,
                        int64_t length) {
  const Dims shape = task.result_shape();
  const bool direct = task.epilogue == nullptr && is_dense(task);
  const Tensor buffer =
      direct ? Tensor() : allocate_tensor("matmul", shape, task.accumulator(), backend);
  const Access sums = direct ? task.c.access() : Access::of(buffer, shape);

  ReduceTask reduction{&sum_of_products(factors.size(), factors[0].dtype, sums.dtype), shape,
                       shape.size(), factors};
  reduction.shape.push_back(length);
  reduction.operands.push_back(sums);
  reduction.operands.back().strides.push_back(0);
  run_reduce(backend, reduction);
  if (direct) return;

  MapTask finish{task.epilogue != nullptr
                     ? &ir::with_casts(*task.epilogue, sums.dtype, task.c.dtype)
                     : &ir::cast_formula(sums.dtype, task.c.dtype),
                 shape,
                 {sums}};
  for (const Matrices& operand : task.epilogue_operands)
    finish.operands.push_back(operand.access());
  finish.operands.push_back(task.c.access());
  run_map(backend, finish);
}

void run_dot_products(GpuBackend& backend, const MatmulTask& task) {
  Access a = task.a.access();
  Access b = task.b.transposed().access();
  a.strides.insert(3, 0);
  b.strides.insert(2, 0);
  // The first operand's layout decides how threads are arranged, so the larger matrix leads.
  reduce_into_result(backend, task, task.m >= task.n ? Accesses{a, b} : Accesses{b, a}, task.k);
}

void launch(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config) {
  if (!uses_tensor_cores(config)) return launch_fma_kernel(backend, task, config);
  if (itemsize(task.c.dtype) > 1) return backend.launch_tensor_cores(task, config);
  // Those kernels store no single bytes.
  const Dims shape{task.batch[0], task.groups != nullptr ? 1 : task.batch[1], task.m, task.n};
  const Tensor buffer = allocate_tensor("matmul", shape, task.accumulator(), backend);
  const Access sums = Access::of(buffer, shape);
  MatmulTask wide = task;
  wide.c = Matrices::of(sums);
  backend.launch_tensor_cores(wide, config);
  run_copy(backend, shape, sums, task.c.access());
}

/// Each piece of k has sums of its own, which are added in a fixed order.
void run_split(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config) {
  MatmulTask pieces = task;
  pieces.batch[0] = ceil_div(task.k, config.split_depth);
  pieces.a.batch_strides[0] = pieces.b.batch_strides[0] = 0;
  pieces.epilogue = nullptr;
  pieces.epilogue_operands = {};
  const Tensor buffer =
      allocate_tensor("matmul", pieces.result_shape(), task.accumulator(), backend);
  Access sums = Access::of(buffer, buffer.shape());
  sums.strides.back() = 1;
  pieces.c = Matrices::of(sums);
  launch(backend, pieces, config);

  sums.strides.push_back(std::exchange(sums.strides[0], 0));
  reduce_into_result(backend, task, {sums}, pieces.batch[0]);
}

}  // namespace

void GpuBackend::matmul(const MatmulTask& task) {
  if (choose_real_form(*this, task)) return run_as_real(*this, task);
  const GemmConfig config = choose(*this, task);
  if (config.kernel == MatmulKernel::kAutomatic) return run_dot_products(*this, task);
  config.split_depth > 0 ? run_split(*this, task, config) : launch(*this, task, config);
}

MatmulPlan GpuBackend::explain(const MatmulTask& task) {
  const std::optional<GemmConfig> real = choose_real_form(*this, task);
  const GemmConfig config = real ? *real : choose(*this, task);
  return {std::string(config.kernel_name()), config.describe(real ? 2 * task.k : task.k)};
}

}  // namespace numweft::gpu
