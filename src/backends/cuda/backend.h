#pragma once

#include <string>

#include "backends/cuda/gemm/kernels/float32_parts.cuh"
#include "backends/cuda/kernels/gemm_problem.cuh"
#include "backends/cuda/runtime/compiler.h"
#include "backends/cuda/runtime/context.h"
#include "backends/cuda/runtime/memory.h"
#include "backends/cuda/runtime/staging.h"
#include "backends/gpu/gpu_backend.h"
#include "primitives/matmul.h"

namespace numweft::cuda {

class KernelConstants;
class TensorCoreKernel;
struct ConvPlan;
struct DecodingKernel;
struct PreparedOperand;

/// The cards, or why there are none.
Discovery discover_devices();

class CudaBackend final : public gpu::GpuBackend {
 public:
  CudaBackend(int index, const Compiler& compiler);

  DeviceInfo describe() override { return info_; }
  const gpu::Hardware& hardware() const override { return hardware_; }

  std::shared_ptr<Storage> allocate(int64_t bytes) override { return allocator_.allocate(bytes); }
  std::shared_ptr<Storage> borrow(void* data, std::shared_ptr<const void> owner) override {
    return allocator_.borrow(data, std::move(owner));
  }
  MemoryStats memory_stats() override { return allocator_.stats(); }
  void empty_cache() override { allocator_.empty_cache(); }
  void upload(const void* host, const Tensor& destination) override;
  void download(const Tensor& source, void* host) override;

  void synchronize() override;
  void synchronize_stream(int id) override;
  int next_stream() override;
  std::shared_ptr<const int> borrow_stream(intptr_t native_stream) override;
  int exchange_stream(int id) override;
  intptr_t native_stream() override;
  void run_foreign(std::span<const Tensor> read, std::span<const Tensor> written,
                   FunctionRef<void(intptr_t)> work) override;
  void lend(Storage& storage, intptr_t native_stream) override;

  std::unique_ptr<Timestamp> timestamp() override;
  std::unique_ptr<LaunchGraph> make_graph() override;
  void side_by_side(int64_t count, FunctionRef<void(int64_t)> work) override;

  bool supports_two_of_four() const override {
    return compiler_.builds_pruned_products(hardware_.capability);
  }
  bool supports_block_scales() const override { return hardware_.capability == 90; }
  void offer_tensor_cores(gpu::GemmChooser& chooser) const override;
  void launch_tensor_cores(const MatmulTask& task, const gpu::GemmConfig& config) override;
  bool weight_product(const WeightProductTask& task) override;
  void sort(const SortTask& task) override;

  bool convolve_few_channels(const ConvTask& task) override;
  void panel(const PanelTask& task) override;
  int64_t widest_panel(PanelStep step, const Tensor& matrices) const override;

  bool convolve_on_tensor_cores(const ConvTask& task) override;

  bool attend_on_tensor_cores(const AttentionTask& task, const Tensor* result,
                              const AttentionGradients* gradients) override;

  FunctionHandle build(const std::string& source, const std::string& name, int shared_bytes);
  /// A kernel that has no constants, built once. Both texts must be literals.
  FunctionHandle fixed_kernel(const char* source, const char* name);
  /// A kernel of a product with the task's epilogue, built once.
  FunctionHandle product_kernel(const TensorCoreKernel& kernel, const MatmulTask& task,
                                const std::string& name, int shared_bytes);
  Context& context() { return context_; }
  std::string compile_source(const std::string& source) const {
    return compiler_.compile(source, target_);
  }

 private:
  std::unique_ptr<gpu::CompiledKernel> compile(const ir::Kernel& kernel) override;
  /// Attention of a few queries.
  void decode(const AttentionTask& task, const Tensor& result, const DecodingKernel& kernel);
  /// With `needs_native`, a float64 kernel does nothing unless the first int32 of that is set.
  void launch_product(const MatmulTask& task, const gpu::GemmConfig& config,
                      const Tensor* needs_native);
  void emulate_float64(const MatmulTask& task, const gpu::GemmConfig& config);
  /// Repacks those of the two operands that need it, in one launch.
  void repack(const PreparedOperand& a, const PreparedOperand& b);
  /// Gives `ranges` memory for a verdict and for the words of so many blocks. The tensor that owns
  /// it starts with the flag `needs_fma`.
  Tensor allocate_verdict(ExponentRanges& ranges, int blocks);
  /// Launches the split of both operands into narrower parts. It sets all of `ranges` but its
  /// terms, and returns what `allocate_verdict` does.
  Tensor split_into_parts(Repacking a, Repacking b, Split split, ExponentRanges& ranges);
  /// One of its launches.
  void launch_split(Repacking a, Repacking b, ExponentRanges ranges);
  FunctionHandle conv_kernel(const KernelConstants& constants, const ConvTask& task,
                             const char* name, int shared_bytes);
  /// Launches the plan's packings, if it has any. For a plan with a fallback, it sets `ranges` and
  /// returns what `split_into_parts` does.
  Tensor pack_conv_operands(const ConvPlan& plan, ExponentRanges& ranges);

  const Compiler& compiler_;
  Target target_;
  gpu::Hardware hardware_;
  DeviceInfo info_;
  Context context_;
  Allocator allocator_;
  Staging staging_;
  MemoTable<FunctionHandle> tensor_core_kernels_;
};

}  // namespace numweft::cuda
