// Compiles the kernels other than matrix products for each architecture, with no card.

#include "imaginary_card.h"

namespace numweft::cuda {
namespace {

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

INSTANTIATE_TEST_SUITE_P(Cuda, OnArchitecture, testing::Values(75, 80, 86, 89, 90, 100, 120),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace numweft::cuda
