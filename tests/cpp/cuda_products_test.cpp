// Chooses and compiles the kernels of matrix products for each architecture, with no card.

#include "imaginary_card.h"

namespace numweft::cuda {
namespace {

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

TEST_P(OnArchitecture, ProductsOfSmallMatricesAreCompact) {
  for (const DType dtype : {float16, float32, float64}) {
    const Tensor a = card.array({4000, 37, 7}, dtype);
    const Tensor b = card.array({4000, 7, 45}, dtype);
    const bool is_taken = GetParam() == 80 || is_hopper() || (GetParam() > 80 && dtype == float16);
    EXPECT_EQ(explain_matmul(a, b).detail.find("compact=") != std::string::npos, is_taken);
    if (is_taken) matmul(a, b);
  }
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
  const Tensor a = card.array({8192, 1792}, bfloat16).mT();
  const Tensor b = card.array({8192, 2304}, bfloat16);
  EXPECT_NE(explain_matmul(a, b).detail.find("stream-k="), std::string::npos);
  matmul(a, b);
  EXPECT_EQ(card.compiled(), 1);
}

TEST(OnHopper, FourBlocksShareLinesThatStraddleCacheLines) {
  ImaginaryCard card(90);
  const Tensor a = card.array({2560, 3000}, bfloat16);
  const Tensor b = card.array({3000, 200}, bfloat16);
  const std::string detail = explain_matmul(a, b).detail;
  EXPECT_NE(std::min(detail.find("cluster=4"), detail.find("cluster=1x4")), std::string::npos)
      << detail;
  matmul(a, b);
  EXPECT_EQ(card.compiled(), 1);
}

TEST(OnHopper, RowsAreFittedByTransposingTheResult) {
  ImaginaryCard card(90);
  const Tensor x = card.array({1720, 2056}, bfloat16);
  const Tensor y = card.array({2056, 2296}, bfloat16);
  const std::string detail = explain_matmul(x, y).detail;
  EXPECT_TRUE(detail.starts_with("192x192x64") && detail.ends_with("swapped")) << detail;
  matmul(x, y);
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
    // This one has a fitted width.
    scaled_matmul(card.array({1504, 832}, float8_e4m3fn),
                  card.array({480, 832}, float8_e4m3fn).mT(), 1, 1, {bfloat16});
    for (const char* precision : {"high", "tf32"}) matmul(x, x.mT(), {.precision = precision});
    matmul(card.array({2047, 2048}, int8), card.array({2047, 2048}, int8).mT(),
           {.out_dtype = int32});
  }
  EXPECT_GE(card.compiled(), 8);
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

}  // namespace
}  // namespace numweft::cuda
