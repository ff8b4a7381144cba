#pragma once

// What the tests of CUDA kernels use in place of a card.

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <bit>

#include "backends/cuda/attention/decoding_kernel.h"
#include "backends/cuda/conv/halo_plan.h"
#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/linalg/panel_plan.h"
#include "backends/cuda/ozaki/ozaki.h"
#include "backends/cuda/printer.h"
#include "backends/cuda/runtime/cards.h"
#include "backends/cuda/sort/onesweep.h"
#include "backends/cuda/user_kernel.h"
#include "backends/cuda/weights/weight_kernel.h"
#include "backends/gpu/gemm/fma_gemm.h"
#include "ir/builder.h"
#include "numweft/numweft.h"
#include "primitives/fft.h"
#include "primitives/linalg/panel.h"
#include "primitives/linalg/spectrum.h"
#include "primitives/sort.h"
#include "primitives/sparse.h"

namespace numweft::cuda {

/// A card without memory, whose launches do nothing. Its kernels are compiled for real.
class ImaginaryCard final : public gpu::GpuBackend {
 public:
  explicit ImaginaryCard(int capability, bool is_geforce = false)
      : GpuBackend(Device()),
        hardware_(with_published_rates({108, capability, shared_bytes_on(capability), 1500, 1.5e6},
                                       is_geforce)) {}

  Tensor array(const Dims& shape, DType dtype) {
    return allocate_tensor("test", shape, dtype, *this);
  }
  int compiled() const { return compiled_; }

  DeviceInfo describe() override { return {}; }
  const gpu::Hardware& hardware() const override { return hardware_; }
  std::shared_ptr<Storage> allocate(int64_t /*bytes*/) override {
    return std::make_shared<Nowhere>();
  }
  std::shared_ptr<Storage> borrow(void* /*data*/, std::shared_ptr<const void> /*owner*/) override {
    return allocate(0);
  }
  MemoryStats memory_stats() override { return {}; }
  void empty_cache() override {}
  void upload(const void* /*host*/, const Tensor& /*destination*/) override {}
  void download(const Tensor& /*source*/, void* /*host*/) override {}

  bool supports_two_of_four() const override {
    return Compiler().builds_pruned_products(hardware_.capability);
  }
  bool supports_block_scales() const override { return hardware_.capability == 90; }
  void offer_tensor_cores(gpu::GemmChooser& chooser) const override {
    cuda::offer_tensor_cores(chooser);
  }
  void launch_tensor_cores(const MatmulTask& task, const gpu::GemmConfig& config) override {
    EXPECT_LE(config.shared_bytes, hardware_.shared_bytes);
    const TensorCoreKernel kernel(task, config);
    build(kernel.source());
    if (config.moduli > 0) {
      const Tensor workspace = array({1}, uint8);
      const OzakiPanel panel(task, hardware_);
      build(TensorCoreKernel(residue_task(panel, workspace.internal().storage.get()), config)
                .source());
      build(kMeasureSource);
      build(kConvertSource);
      if (warp_rates(hardware_).float64 == 0)
        gpu::launch_fma_kernel_if(array({1}, int32), *this, task, 0);
    }
    if (kernel.input.parts == 1) return;
    build(kSplitSource);
    gpu::launch_fma_kernel_if(array({1}, int32), *this, task, config.split_depth);
  }

  bool convolve_few_channels(const ConvTask& task) override {
    const std::optional<HaloPlan> plan = HaloPlan::of(task, hardware_);
    if (plan) build(conv_source(plan->constants, task));
    EXPECT_LE(plan ? plan->shared_bytes : 0, hardware_.shared_bytes);
    return plan.has_value();
  }
  bool convolve_on_tensor_cores(const ConvTask& task) override {
    const std::optional<ConvPlan> plan = ConvPlan::of(task, hardware_);
    if (!plan) return false;
    EXPECT_LE(plan->tiling.shared_bytes, hardware_.shared_bytes);
    build(conv_source(plan->constants(), plan->seen));
    if (plan->source_packing || plan->dense_packing) build(plan->packing_constants().source());
    if (plan->parts > 1) gpu::convolve_in_tiles_if(array({1}, int32), *this, task, {});
    return true;
  }

  bool weight_product(const WeightProductTask& task) override {
    const std::optional<WeightSchedule> schedule = schedule_weight_product(task, hardware_);
    if (!schedule) return GpuBackend::weight_product(task);
    EXPECT_LE(schedule->shared_bytes(task, task.m * schedule->parts), hardware_.shared_bytes);
    build(problems_definition(2) + weight_source(task, weight_constants(task, *schedule)));
    return true;
  }

  bool attend_on_tensor_cores(const AttentionTask& task, const Tensor* result,
                              const AttentionGradients* /*gradients*/) override {
    if (const auto kernel = result != nullptr ? decoding_kernel(task, hardware_) : std::nullopt) {
      build(kernel->source());
      return true;
    }
    const AttentionKernels kernels = attention_kernels(task, result != nullptr, hardware_);
    for (const AttentionKernel& kernel : kernels) build(kernel.source());
    return !kernels.empty();
  }

  void build(const std::string& source) {
    static const Compiler kCompiler;
    const Target target{hardware_.capability};
    if (source.find("wgmma") == std::string::npos) {
      EXPECT_TRUE(kCompiler.compile(source, target).starts_with("\177ELF"));
    } else {
      const Build built = kCompiler.build(source, target);
      EXPECT_TRUE(built.binary.starts_with("\177ELF"));
      // These notes say that the assembler has serialised wgmma, or has added waits of its own.
      EXPECT_EQ(built.log.find("(C75"), std::string::npos) << built.log << source;
    }
    ++compiled_;
  }

 private:
  struct Nowhere final : Storage {
    Nowhere() : Storage(std::bit_cast<std::byte*>(uintptr_t{4096})) {}
  };

  struct Counted final : gpu::CompiledKernel {
    size_t parameters = 0;
    void launch(int64_t groups, const gpu::Arguments& arguments) const override {
      EXPECT_GT(groups, 0);
      EXPECT_EQ(arguments.items().size(), parameters);
    }
  };

  std::unique_ptr<gpu::CompiledKernel> compile(const ir::Kernel& kernel) override {
    build(print_kernel(kernel));
    auto result = std::make_unique<Counted>();
    result->parameters = kernel.parameters.size();
    return result;
  }

  gpu::Hardware hardware_;
  std::atomic<int> compiled_ = 0;
};

/// cuda_compile_test.cpp lists the architectures.
class OnArchitecture : public testing::TestWithParam<int> {
 protected:
  static bool is_hopper() { return GetParam() == 90; }
  ImaginaryCard card{GetParam()};
};

}  // namespace numweft::cuda
