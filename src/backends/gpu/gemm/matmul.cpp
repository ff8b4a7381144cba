// The matrix product on a GPU: choose a kernel, and do what surrounds it.

#include <algorithm>

#include "backends/gpu/gemm/byte_gemm.h"
#include "backends/gpu/gemm/complex_gemm.h"
#include "backends/gpu/gemm/fma_gemm.h"
#include "backends/gpu/gemm/gemm_choice.h"
#include "ir/formula.h"
#include "primitives/map.h"
#include "primitives/product_sums.h"

namespace numweft::gpu {
namespace {

/// Up to this many rows or columns, reading the other matrix again for each may beat a tile.
constexpr int64_t kThinSide = 4;

void offer_dot_products(GemmChooser& chooser) {
  const MatmulTask& task = chooser.task();
  // With both operands K-major, neighbouring threads of a dot product read neighbouring elements.
  const bool is_k_major = task.a.stored.column_stride == 1 && task.b.stored.row_stride == 1;
  const int64_t most = is_k_major && task.a.dtype() == float32 ? 4 * kThinSide : kThinSide;
  if (!chooser.wants(MatmulKernel::kAutomatic) || std::min(task.m, task.n) > most) return;
  if (task.groups() != nullptr || task.semiring() != Semiring::kPlusTimes) return;
  const Hardware& hardware = chooser.hardware();
  const double cache_bytes_per_cycle = hardware.capability > 0 ? 32 : 22;
  const double bytes = static_cast<double>(task.batch_count() * task.m * task.n) *
                       static_cast<double>(task.k * itemsize(task.a.dtype()));
  // A large matrix has left the cache before it is read again. Only tensor cores beat reading it
  // twice, though.
  constexpr double kCachedBytes = 16 << 20;
  const bool is_cached = static_cast<double>(std::max(task.m, task.n)) *
                                 static_cast<double>(task.k * itemsize(task.a.dtype())) <=
                             kCachedBytes ||
                         (std::min(task.m, task.n) <= 2 && !is_half(task.a.dtype()));
  const double cache_us =
      bytes / (is_cached ? cache_bytes_per_cycle * hardware.processors * hardware.cycles_per_us
                         : hardware.bytes_per_us);
  chooser.offer({}, 1 + std::max(cache_us, chooser.memory_us()) +
                        (task.epilogue().formula != nullptr ? 2 : 0));
}

GemmConfig weigh_offers(const GpuBackend& backend, const MatmulTask& task) {
  GemmChooser chooser(task, backend.hardware());

  // Only tensor cores read the 2:4 format, and scale blocks.
  if (!task.a.is<TwoOfFour>() && !task.a.is<BlockScaled>()) {
    offer_dot_products(chooser);
    offer_fma_kernels(chooser);
  }
  backend.offer_tensor_cores(chooser);
  return chooser.best();
}

/// Everything that a cost model may look at.
MemoKey choice_key(const GpuBackend& backend, const MatmulTask& task) {
  const ir::Formula* formula = task.epilogue().formula;
  MemoKey key(&backend, backend.hardware().capability, backend.hardware().has_halved_tensor_cores,
              task.batch[0], task.batch[1], task.m, task.n, task.k, task.kernel, task.precision,
              task.semiring(), task.a.is<RowGroups>(), task.a.is<DepthGroups>(),
              task.a.is<BlockScaled>(), task.a.is<TwoOfFour>(),
              formula != nullptr ? formula->nodes.size() : 0, task.epilogue().operands.size());
  for (const Matrices* x : {&task.a.stored, &task.b.stored, &task.c}) {
    key.add(x->dtype, x->batch_strides[0], x->batch_strides[1], x->row_stride, x->column_stride,
            reinterpret_cast<uintptr_t>(x->address()) % 128);
  }
  return key;
}

/// Weighing the offers takes as long as a launch, so each thread remembers its latest choices.
GemmConfig choose(const GpuBackend& backend, const MatmulTask& task) {
  if (!forced_config().empty()) return weigh_offers(backend, task);
  constexpr size_t kRemembered = 128;
  thread_local std::vector<std::pair<MemoKey, GemmConfig>> choices(kRemembered, {MemoKey(), {}});
  const MemoKey key = choice_key(backend, task);
  auto& choice = choices[key.hash() % kRemembered];
  if (choice.first != key) choice = {key, weigh_offers(backend, task)};
  return choice.second;
}

bool uses_tensor_cores(const GemmConfig& config) { return config.kernel >= MatmulKernel::kWmma; }

/// Whether a copy of either operand, at twice its size, would still fit in one array.
bool can_double_operands(GpuBackend& backend, const MatmulTask& task) {
  const int64_t lines = std::max(distinct_matrices(task, task.a.stored) * task.m,
                                 distinct_matrices(task, task.b.stored) * task.n);
  const int64_t limit = backend.describe().largest_array_bytes;
  return limit == 0 || 2 * lines * task.k * itemsize(task.a.dtype()) <= limit;
}

/// The choice for the real form of a complex product, if that is the one to run.
std::optional<GemmConfig> choose_real_form(GpuBackend& backend, const MatmulTask& task) {
  // With fewer rows, doubling b takes longer than the product.
  constexpr int64_t kFewestRows = 64;
  const bool may_pay = task.kernel == MatmulKernel::kAutomatic ? task.m >= kFewestRows
                                                               : task.kernel >= MatmulKernel::kWmma;
  if (!is_complex(task.a.dtype()) || task.epilogue().formula != nullptr || !may_pay ||
      task.a.is<DepthGroups>())
    return std::nullopt;
  const GemmConfig config = choose(backend, real_form_of(task));
  // CUDA's multiply-adds gain a little too, from the larger tiles that real sums allow.
  const bool is_large = backend.hardware().capability > 0 && task.a.dtype() == complex64 &&
                        std::min({task.m, task.n, task.k}) >= 512;
  return uses_tensor_cores(config) || (is_large && can_double_operands(backend, task))
             ? std::optional(config)
             : std::nullopt;
}

/// The choice for a product of bytes that are packed into words, if that is the one to run.
std::optional<GemmConfig> choose_packed_form(GpuBackend& backend, const MatmulTask& task,
                                             const GemmConfig& plain) {
  if (plain.kernel != MatmulKernel::kShared || !suits_packed_bytes(task) ||
      !can_double_operands(backend, task))
    return std::nullopt;
  MatmulTask packed = packed_form_of(task);
  packed.kernel = MatmulKernel::kShared;
  GemmChooser chooser(packed, backend.hardware());
  offer_fma_kernels(chooser);
  return chooser.best();
}

void run_packed(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config) {
  const auto multiply = [&](const MatmulTask& part) {
    launch_packed_kernel(backend, part, config);
  };
  with_packed_bytes(backend, task, [&](const MatmulTask& packed) {
    config.split_depth > 0 ? run_split_k(backend, packed, config.split_depth, multiply)
                           : multiply(packed);
  });
}

void launch(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config) {
  if (!uses_tensor_cores(config)) return launch_fma_kernel(backend, task, config);
  if (itemsize(task.c.dtype) > 1) return backend.launch_tensor_cores(task, config);
  // The tensor-core kernels store no single bytes, so the sums pass through a buffer.
  const Dims shape{task.batch[0], task.a.is<RowGroups>() ? 1 : task.batch[1], task.m, task.n};
  const Tensor buffer = allocate_tensor("matmul", shape, task.accumulator(), backend);
  const Access sums = Access::of(buffer, shape);
  MatmulTask wide = task;
  wide.c = Matrices::of(sums);
  backend.launch_tensor_cores(wide, config);
  run_copy(backend, shape, sums, task.c.access());
}

/// The same update of c, done by an epilogue that reads the element that it then writes.
MatmulTask with_update_as_epilogue(const MatmulTask& task) {
  static MemoTable<ir::Formula> formulas;
  const DType dtype = task.c.dtype;
  const bool adds = task.update() == Update::kAdd;
  const ir::Formula& formula = formulas.get(MemoKey(dtype, adds), [&] {
    return ir::make_formula(adds ? "add" : "subtract", {dtype, dtype}, [&](const ir::Values& x) {
      return ir::Values{adds ? x[1] + x[0] : x[1] - x[0]};
    });
  });
  MatmulTask updating(task, task.a.stored, task.b.stored, task.c,
                      MatmulEpilogue{&formula, {task.c}});
  updating.kernel = task.kernel;
  // A float32 product of bfloat16 parts may be done again by another kernel, which would update c
  // twice.
  updating.precision = real_dtype(dtype) == float64 ? task.precision : Precision::kFma;
  return updating;
}

}  // namespace

void GpuBackend::matmul(const MatmulTask& task) {
  if (task.update() != Update::kSet) return matmul(with_update_as_epilogue(task));
  if (choose_real_form(*this, task)) return run_as_real(*this, task);
  const GemmConfig config = choose(*this, task);
  if (config.kernel == MatmulKernel::kAutomatic) return run_dot_products(*this, task);
  if (const auto packed = choose_packed_form(*this, task, config))
    return run_packed(*this, task, *packed);
  const auto multiply = [&](const MatmulTask& part) { launch(*this, part, config); };
  config.split_depth > 0 ? run_split_k(*this, task, config.split_depth, multiply) : multiply(task);
}

MatmulPlan GpuBackend::explain(const MatmulTask& task) {
  const std::optional<GemmConfig> real = choose_real_form(*this, task);
  const GemmConfig config = real ? *real : choose(*this, task);
  if (const auto packed = choose_packed_form(*this, task, config))
    return {std::string(packed->kernel_name()), packed->describe(packed_form_of(task).k)};
  return {std::string(config.kernel_name()), config.describe(real ? 2 * task.k : task.k)};
}

}  // namespace numweft::gpu
