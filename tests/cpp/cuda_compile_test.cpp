// Chooses and compiles kernels for each architecture, with no card.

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
namespace {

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

class OnArchitecture : public testing::TestWithParam<int> {
 protected:
  static bool is_hopper() { return GetParam() == 90; }
  ImaginaryCard card{GetParam()};
};

TEST_P(OnArchitecture, MapsAndReductionsCompile) {
  for (const DType dtype : {bool_, int8, uint64, float8_e4m3fn, bfloat16, float32, complex128}) {
    const Tensor x = card.array({300, 4096}, dtype);
    x + x;
    x.mT().astype(complex64);
    sum(x, {.axis = 0});
    sum(x[{Slice{}, Slice{1}}]);
  }
  card.array({int64_t{1} << 20, 4097}, float16)[{Slice{}, Slice{1}}].copy();
  EXPECT_GE(card.compiled(), 29);
}

TEST(OnHopper, FusedWindowsGathersAndRowsCompile) {
  ImaginaryCard card(90);
  const ArrayFunction fused = compile([](const Tensors& inputs) {
    const Tensor& x = inputs[0];
    const Tensor rows = take(x, inputs[1], 0);
    const Tensor weights = exp(x - x.max(1, true));
    return Tensors{roll(x, {1}, 0) + roll(x, {-1}, 1), sum(concat({x, x}, 1) * 2, {.axis = 0}),
                   sum(rows * rows, {.axis = 1}), take(x, inputs[1], 1) * 2,
                   weights / weights.sum(1, true)};
  });
  for (const DType dtype : {bfloat16, float64})
    fused({card.array({300, 512}, dtype), card.array({64}, int32)});
  EXPECT_GE(card.compiled(), 10);
}

TEST(OnHopper, AKernelWhoseNameIsAPhraseCompiles) {
  const ir::Kernel kernel = ir::KernelBuilder().finish("cross_entropy: a label");
  EXPECT_EQ(entry_name(kernel), "numweft_unshared_cross_entropy__a_label");
  EXPECT_TRUE(Compiler().compile(print_kernel(kernel), Target{90}).starts_with("\177ELF"));
}

TEST_P(OnArchitecture, TheOtherPrimitivesCompile) {
  const Tensor x = card.array({4, 4096}, bfloat16);
  nn::softmax(x);
  nn::softmax(card.array({4, 20000}, bfloat16));
  cumulative_sum(x, {.axis = 1});
  argsort(x);
  topk(x, 5);
  searchsorted(x[0], x);
  EXPECT_GE(card.compiled(), 11);
}

TEST_P(OnArchitecture, OnesweepCompiles) {
  const Tensor x = card.array({1 << 24}, is_hopper() ? float64 : int8);
  const auto kernel = Onesweep::of({x, false, x, card.array(x.shape(), int64)}, card.hardware());
  ASSERT_TRUE(kernel.has_value());
  card.build(kernel->constants().source());
}

TEST(OnHopper, ExactIntegersAndScaledProductsCompile) {
  ImaginaryCard card(90);
  const Tensor floats = card.array({2, 100000}, float32);
  const Tensor integers = card.array({2, 100000}, int64);
  cumulative_prod(floats, {.axis = 1});
  prod(floats);
  var(integers);
  less(integers, floats);
  divide(integers, 0.1);
  EXPECT_GE(card.compiled(), 8);
}

TEST(OnHopper, SparseKernelsCompile) {
  ImaginaryCard card(90);
  const Tensor indices = card.array({1000}, int32);
  const Levels levels{indices, indices, {{0, 1, 3}}};
  for (const DType dtype : {float32, complex128, int64}) {
    const SparseRows rows{indices, indices, card.array({1000}, dtype)};
    for (const int64_t columns : {1, 40}) {
      const Tensor x = card.array({1000, columns}, dtype);
      for (const int64_t longest : {5, 900})
        card.sparse_product({rows, card.array({4, 2}, int32), longest, x, x});
      if (dtype != int64) card.substitute({rows, rows.values, true, &levels, x, x});
    }
  }
  EXPECT_EQ(card.compiled(), 17);
}

TEST_P(OnArchitecture, FmaKernelsCompile) {
  for (const char* kernel : {"simple", "tiled", "shared"}) {
    for (const DType dtype : {int8, float32, complex128}) {
      const Tensor x = card.array({2048, 2048}, dtype);
      matmul(x, x, {.kernel = kernel});
    }
  }
  // One more kernel packs bytes into words.
  EXPECT_EQ(card.compiled(), 10);
}

TEST_P(OnArchitecture, TensorCoreKernelsCompile) {
  const DType wide_range = GetParam() >= 80 ? bfloat16 : float16;
  for (const char* kernel : {"wmma", is_hopper() ? "wgmma" : "wmma"}) {
    const Tensor large = card.array({4096, 4096}, float16);
    const Tensor ragged = card.array({255, 255}, wide_range);
    matmul(large, large, {.kernel = kernel});
    matmul(ragged.mT(), ragged.mT(), {.out_dtype = float32, .kernel = kernel});
  }
  const Tensor x = card.array({1024, 1024}, wide_range);
  nn::linear(x, x, x[0], {.activation = "gelu", .residual = x});
  EXPECT_EQ(card.compiled(), 5);
}

TEST_P(OnArchitecture, WarpsTakeTheOtherInputs) {
  const auto multiply = [&](DType dtype, const char* precision, DType result) {
    const Tensor x = card.array({2048, 2048}, dtype);
    matmul(x, x.mT(), {.out_dtype = result, .precision = precision, .kernel = "wmma"});
  };
  multiply(int8, "full", int32);
  if (GetParam() >= 89) multiply(float8_e4m3fn, "tf32", bfloat16);
  if (GetParam() == 80 || GetParam() == 120) {
    multiply(float32, "high", float32);
    multiply(float32, "tf32", float32);
  }
  EXPECT_GE(card.compiled(), 1);
}

TEST_P(OnArchitecture, LargeFloat64ProductsAreEmulated) {
  const Tensor x = card.array({8192, 8192}, float64);
  EXPECT_TRUE(explain_matmul(x, x).detail.ends_with("moduli=15"));
  EXPECT_FALSE(explain_matmul(x, x, {.precision = "fma"}).detail.ends_with("moduli=15"));
  if (GetParam() != 75 && !is_hopper()) return;
  matmul(x, x);
  EXPECT_EQ(card.compiled(), is_hopper() ? 4 : 5);
}

TEST(PublishedRates, DecideWhatReachesTensorCores) {
  const auto chosen = [](int capability, bool is_geforce, DType dtype, const char* precision,
                         int64_t size = 4096) {
    ImaginaryCard card(capability, is_geforce);
    const Tensor x = card.array({size, size}, dtype);
    return explain_matmul(x, x.mT(), {.precision = precision});
  };
  EXPECT_EQ(chosen(80, false, float32, "full").kernel, "wmma");
  EXPECT_EQ(chosen(89, false, float32, "full").kernel, "shared");
  EXPECT_EQ(chosen(89, false, float32, "high").kernel, "wmma");
  EXPECT_EQ(chosen(89, true, float32, "high").kernel, "shared");
  EXPECT_EQ(chosen(89, true, float32, "tf32").kernel, "wmma");
  EXPECT_EQ(chosen(75, true, int8, "full").kernel, "wmma");
  EXPECT_TRUE(chosen(89, true, float64, "full", 512).detail.ends_with("moduli=15"));
  EXPECT_FALSE(chosen(90, false, float64, "full", 512).detail.ends_with("moduli=15"));
}

TEST(OzakiPanels, KeepTheWorkspaceBounded) {
  for (const int64_t gibibytes : {8, 24, 80}) {
    const gpu::Hardware hardware{.processors = 108,
                                 .capability = 80,
                                 .shared_bytes = 0,
                                 .cycles_per_us = 0,
                                 .bytes_per_us = 0,
                                 .memory_bytes = gibibytes << 30};
    for (const int64_t m : {1, 300, 8192, 1000000}) {
      for (const int64_t n : {1, 300, 8192, 1000000}) {
        for (const int64_t k : {64, 5000, 65536}) {
          const OzakiPanel panel({{1, 1}, m, n, k}, hardware);
          EXPECT_LE(panel.workspace_bytes(), std::min(gibibytes << 26, int64_t{4} << 30))
              << m << " " << n << " " << k;
        }
      }
    }
  }
}

TEST_P(OnArchitecture, ProductsWithWeightsCompile) {
  const auto weights = [&](const char* format) {
    const BlockSize block = block_size(format);
    return QuantizedTensor(card.array({256, 4096 / block.weights * block.bytes * 4}, uint32),
                           format, 4096, bfloat16);
  };
  nn::linear(card.array({1, 4096}, bfloat16), weights("q4_0"), card.array({4096}, float32));
  nn::linear(card.array({12, 4096}, float32), weights("mxfp4"));
  nn::linear(card.array({64, 4096}, float16), weights("q6_k"));
  nn::linear(card.array({8, 4096}, bfloat16), card.array({4096, 4096}, float8_e4m3fn));
  weights("q5_k").dequantize();
  EXPECT_EQ(card.compiled(), 5);
}

TEST_P(OnArchitecture, AnEpilogueTakesScalarsAsArguments) {
  const Tensor x = card.array({4096, 4096}, float16);
  const auto step = [&](const char* kernel, double rate) {
    compile([&](const Tensors& v) {
      const Tensor product = matmul(v[0], v[0], {.kernel = kernel});
      return Tensors{where(product > rate, product * rate + v[0], 3)};
    })({x});
  };
  step(is_hopper() ? "wgmma" : "wmma", 0.5);
  EXPECT_EQ(card.compiled(), 1);
  for (const double rate : {0.5, 0.25, 0.125}) step("shared", rate);
  EXPECT_EQ(card.compiled(), 2);
}

TEST(OnHopper, AShortLastWaveUsesStreamK) {
  ImaginaryCard card(90);
  const Tensor a = card.array({1792, 8192}, bfloat16);
  const Tensor b = card.array({8192, 2304}, bfloat16);
  EXPECT_NE(explain_matmul(a, b).detail.find("stream-k="), std::string::npos);
  matmul(a, b);
  EXPECT_EQ(card.compiled(), 1);
}

TEST(OnHopper, ATileIsAsWideAsFillsTheLastWave) {
  ImaginaryCard card(90);
  const Tensor a = card.array({1536, 4096}, bfloat16);
  const Tensor b = card.array({9 * 144, 4096}, bfloat16).mT();
  EXPECT_TRUE(explain_matmul(a, b).detail.starts_with("128x144x"));
  matmul(a, b);
  EXPECT_EQ(card.compiled(), 1);
}

TEST(KernelConstants, EveryFieldReachesBothTheSourceAndTheKey) {
  const auto make = [](int changed) {
    return KernelConstants(changed == 0 ? "other.cuh" : "kernel.cuh",
                           {{"kRows", changed == 1 ? 64 : 128},
                            {"kMask", changed == 2 ? 1U : 3U},
                            {"kIsOn", changed != 3},
                            {"Element", changed == 4 ? int32 : float32},
                            {"NAME", std::string_view(changed == 5 ? "other" : "text")}});
  };
  EXPECT_EQ(make(-1).source(),
            "#include \"prelude.cuh\"\nconstexpr int kRows = 128;\nconstexpr u32 kMask = 3;\n"
            "constexpr bool kIsOn = true;\nusing Element = float;\n#define NAME text\n"
            "#include \"kernel.cuh\"\n");
  EXPECT_EQ(make(-1).key(), make(-1).key());
  for (int changed = 0; changed < 6; ++changed) {
    EXPECT_NE(make(changed).source(), make(-1).source());
    EXPECT_NE(make(changed).key(), make(-1).key());
  }
}

// No kernel multiplies two 2:4 matrices, or gives groups an epilogue or a semiring.
static_assert(
    std::is_constructible_v<MatmulTask, MatmulSizes, Formatted<RowGroups>, Matrices, Matrices>);
static_assert(!std::is_constructible_v<MatmulTask, MatmulSizes, Formatted<TwoOfFour>,
                                       Formatted<TwoOfFour>, Matrices>);
static_assert(!std::is_constructible_v<MatmulTask, MatmulSizes, Formatted<RowGroups>, Matrices,
                                       Matrices, MatmulEpilogue>);

TEST_P(OnArchitecture, PrunedProductsCompile) {
  if (!card.supports_two_of_four())
    GTEST_SKIP() << "this card or this NVRTC has no sparse products";
  const Tensor kept = card.array({4096, 2048}, float16);
  const Tensor metadata = card.array({256, 64, 32}, uint32);
  const Tensor x = card.array({4096, 4096}, float16);
  const auto matrices = [](const Tensor& y) {
    return Matrices::of(Access::of(y, {1, 1, 4096, 4096}));
  };
  for (const int64_t n : {8, 4096}) {
    card.matmul({{.batch = {1, 1}, .m = 4096, .n = n, .k = 4096},
                 Formatted<TwoOfFour>{matrices(kept), {&metadata}},
                 matrices(n == 8 ? x.mT() : x),
                 matrices(x)});
  }
  EXPECT_GE(card.compiled(), 2);
}

TEST_P(OnArchitecture, OtherProductsCompile) {
  const Tensor x = card.array({2048, 2048}, float32);
  semiring_matmul(x, x, "min_plus");
  for (const DType dtype : {float16, float32, float64}) {
    const Tensor a = card.array({2048, 1024}, dtype);
    matmul(a, a.mT());
    const auto grouped = [&](const Tensors& b) {
      return Tensors{grouped_matmul(a, b[0], card.array({4}, int32))};
    };
    vjp(grouped, {card.array({4, 1024, 1024}, dtype)}).pullback({a});
  }
  const Tensor bytes = card.array({2048, 2048}, float8_e4m3fn);
  scaled_matmul(bytes, bytes.mT(), x[{Slice{}, Slice{0, 1}}], x[0], {bfloat16});
  if (is_hopper()) {
    scaled_matmul(bytes, bytes.mT(), card.array({2048, 16}, float32), card.array({16, 16}, float32),
                  {bfloat16});
    for (const char* precision : {"high", "tf32"}) matmul(x, x.mT(), {.precision = precision});
    matmul(card.array({2047, 2048}, int8), card.array({2047, 2048}, int8).mT(),
           {.out_dtype = int32});
  }
  EXPECT_GE(card.compiled(), 8);
}

TEST_P(OnArchitecture, ConvolutionsCompile) {
  const auto both_passes = [&](const Dims& images, const Dims& filters, DType dtype) {
    const auto layer = [&](const Tensors& x) {
      return Tensors{nn::conv2d(x[0], x[1], {}, {.groups = images[1] / filters[1]})};
    };
    const VjpResult found = vjp(layer, {card.array(images, dtype), card.array(filters, dtype)});
    found.pullback({found.outputs[0]});
  };
  both_passes({8, 128, 30, 30}, {128, 128, 3, 3}, float16);
  EXPECT_EQ(card.compiled(), 6);
  if (GetParam() != 80 && !is_hopper()) return;
  both_passes({2, 3, 32, 32}, {16, 3, 3, 3}, float16);
  if (!is_hopper()) return;
  both_passes({2, 8, 9, 9}, {8, 1, 2, 2}, float16);
  nn::conv3d(card.array({2, 64, 8, 8, 8}, float32), card.array({64, 64, 3, 3, 3}, float32),
             card.array({64}, float32));
  nn::conv2d(card.array({8, 128, 30, 30}, float32), card.array({128, 128, 3, 3}, float32), {},
             {.precision = "high"});
}

TEST_P(OnArchitecture, AttentionCompiles) {
  const Tensor x = card.array({2, 4, 1024, 64}, GetParam() >= 90 ? bfloat16 : float16);
  nn::attention(x[{ellipsis, Slice{0, 1}, Slice{}}], x, x);
  EXPECT_EQ(card.compiled(), 1);
  const auto attend = [](const Tensors& y) {
    return Tensors{nn::attention(y[0], y[0], y[0], {.causal = true})};
  };
  vjp(attend, {x}).pullback({x});
  if (!is_hopper()) return;
  nn::attention(x, x, x, {.mask = card.array({1024, 1024}, bool_), .softcap = 30});
  const Tensor cache = card.array({2, 2, 1024, 64}, float8_e4m3fn);
  nn::attention(x[{ellipsis, Slice{0, 1}, Slice{}}], cache, cache);
  const Tensor single = card.array({2, 4, 1024, 64}, float32);
  nn::attention(single, single, single, {.precision = "high"});
  nn::attention(single[{ellipsis, Slice{0, 1}, Slice{}}], single, single);
  // The widest of the widest dtype has the most shared memory.
  const Tensor wide = card.array({2, 4, 256, 256}, float64);
  vjp(attend, {wide}).pullback({wide});
  nn::attention(wide[{ellipsis, Slice{0, 1}, Slice{}}], wide, wide);
}

TEST_P(OnArchitecture, PanelStepsCompile) {
  const DType dtype = is_hopper() ? complex128 : float32;
  const int last = static_cast<int>(is_hopper() ? PanelStep::kTridiagonalize : PanelStep::kLu);
  for (int i = 0; i <= last; ++i) {
    const auto step = static_cast<PanelStep>(i);
    const DType own = step == PanelStep::kRankOneUpdate ? float64 : dtype;
    const Tensor panel = card.array({2, 64, 64}, own);
    card.panel({step, panel, card.array({2, 64, 64}, step <= PanelStep::kExchange ? int32 : own), 0,
                panel});
  }
  EXPECT_GT(card.compiled(), last);
  for (const bool is_hermitian : {false, true})
    EXPECT_TRUE(card.spectrum({card.array({2, 32, 32}, dtype), is_hermitian, true}).has_value());
}

TEST(OnHopper, ItsOwnPanelStepsCompile) {
  ImaginaryCard card(90);
  DType dtype = float32;
  for (const auto& [step, rows] : {std::pair{PanelStep::kLu, 9000},
                                   {PanelStep::kLu, 500},
                                   {PanelStep::kHouseholder, 500},
                                   {PanelStep::kCholesky, 500},
                                   {PanelStep::kTridiagonalize, 500}}) {
    dtype = dtype == float32 ? float64 : float32;
    const auto plan = PanelPlan::of(step, card.array({1, rows, rows}, dtype), card.hardware());
    ASSERT_TRUE(plan.has_value());
    card.build(plan->constants().source());
  }
}

TEST_P(OnArchitecture, TheKernelsOfGraphsCompile) {
  card.build("#include \"next_turn.cuh\"\n");
  ir::KernelBuilder builder;
  const ir::Memory out = builder.write_buffer(float32);
  out.store(builder.group(), builder.scalar(float32));
  card.build(print_batched_kernel(builder.finish("fill"), {true, false}, 4));
}

TEST_P(OnArchitecture, TransformsCompile) {
  const DType dtype = is_hopper() ? complex128 : complex64;
  // For any length, for one that fills a group's registers, and in two stages.
  for (const int64_t length : {840, is_hopper() ? 4096 : 8192, 1 << 16}) {
    card.fft({FftKind::kFromReal, false, length, 32, 1,
              card.array({32, 2 * length}, real_dtype(dtype)), card.array({length}, dtype),
              card.array({32, length + 1}, dtype)});
  }
  EXPECT_EQ(card.compiled(), 4);
}

TEST_P(OnArchitecture, RepackingCompiles) {
  EXPECT_TRUE(Compiler().compile(kRepackSource, {GetParam()}).starts_with("\177ELF"));
}

TEST_P(OnArchitecture, LoopsInFormulasCompile) {
  special::gammaincinv(2.5, card.array({1000}, float32));
  EXPECT_EQ(card.compiled(), 1);
}

TEST_P(OnArchitecture, AUsersKernelCompiles) {
  const std::string source = with_description(R"(
      #include <numweft/cuda/hopper.cuh>
      extern "C" __global__ void own(const float* __restrict__ x, void* y, const int n,
                                     const __grid_constant__ numweft::hopper::TensorMap map) {})",
                                              "own");
  try {
    Compiler().compile(source, {GetParam()});
    EXPECT_TRUE(is_hopper());
  } catch (const DeviceError& error) {
    EXPECT_NE(std::string(error.what()).find("needs a Hopper card"), std::string::npos)
        << error.what();
    EXPECT_FALSE(is_hopper());
  }
}

TEST(OnHopper, SumsThatAreReadTooEarlyMakeEachProductWait) {
  const std::string source = R"(
      #include <numweft/cuda/hopper.cuh>
      using namespace numweft::hopper;
      extern "C" __global__ void early(float* result, Descriptor a, Descriptor b) {
        float sums[32] = {};
        wgmma_fence();
        Wgmma<Input::kFloat16, 64>::multiply(sums, a, b, false);
        wgmma_commit();
        acquire(sums);
        for (int i = 0; i < 32; ++i) result[32 * threadIdx.x + i] = sums[i];
        wgmma_wait<0>();
      }
      #ifdef NUMWEFT_SERIAL_WGMMA
      extern "C" __global__ void compiled_with_waits() {}
      #endif)";
  const Compiler compiler;
  // A cache inside NVRTC would give no log the second time.
  for (int time = 0; time < 2; ++time) {
    const Build built = compiler.build(source, {90});
    // Older versions serialise the products by themselves.
    const bool is_serialised = built.log.find("instructions are serialized") != std::string::npos;
    EXPECT_NE(built.binary.find("compiled_with_waits") != std::string::npos, is_serialised)
        << built.log;
  }
}

TEST_P(OnArchitecture, TheChoiceSuitsTheProblem) {
  const auto chosen = [&](int64_t m, int64_t n, int64_t k, DType dtype) {
    return explain_matmul(card.array({m, k}, dtype), card.array({k, n}, dtype));
  };
  for (const int64_t size : {512, 2044, 2047, 8192}) {
    EXPECT_EQ(chosen(size, size, size, float16).kernel, is_hopper() ? "wgmma" : "wmma");
    if (size > 512) {
      const bool splits = GetParam() == 80 || GetParam() == 100;
      const char* const for_float32 = is_hopper() ? "wgmma" : splits ? "wmma" : "shared";
      EXPECT_EQ(chosen(size, size, size, float32).kernel, for_float32);
      EXPECT_EQ(chosen(size, size, size, complex64).kernel, for_float32);
    }
    EXPECT_EQ(chosen(size, size, size, int32).kernel, "shared");
  }
  EXPECT_EQ(chosen(1, 1, 1 << 24, float32).kernel, "dot");
  EXPECT_NE(chosen(64, 64, 1 << 20, float16).detail.find("split-k="), std::string::npos);
}

TEST_P(OnArchitecture, AKernelThatCannotRunSaysWhy) {
  const auto refusal = [&](const char* kernel) -> std::string {
    const Tensor x = card.array({256, 256}, bfloat16);
    try {
      return explain_matmul(x, x, {.kernel = kernel}).kernel;
    } catch (const ValueError& error) {
      return error.what();
    }
  };
  EXPECT_NE(refusal("wgmma").find(is_hopper() ? "wgmma" : "needs a Hopper card"),
            std::string::npos);
  EXPECT_EQ(refusal("wmma").find("needs sm_80") != std::string::npos, GetParam() < 80);
}

INSTANTIATE_TEST_SUITE_P(Cuda, OnArchitecture, testing::Values(75, 80, 86, 89, 90, 100, 120),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace numweft::cuda
