// Multiplies two 2048 by 2048 matrices on the best device, and checks the result against float64.

#include <numweft/numweft.h>

#include <chrono>
#include <cstdio>

namespace nw = numweft;

int main() try {
  constexpr int kSize = 2048;
  const nw::Device device = nw::best_device();
  const nw::DType dtype = device.kind() == nw::DeviceKind::kCuda ? nw::float16 : nw::float32;
  nw::random::Generator generator = nw::random::default_rng(0, device);
  const nw::Tensor a = generator.standard_normal({kSize, kSize}, {.dtype = dtype});
  const nw::Tensor b = generator.standard_normal({kSize, kSize}, {.dtype = dtype});

  // The first call on a GPU compiles its kernel.
  nw::Tensor product = nw::matmul(a, b);
  const int calls = device.is_cpu() ? 5 : 200;
  nw::synchronize(device);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) product = nw::matmul(a, b);
  nw::synchronize(device);
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;

  const auto wide = [](const nw::Tensor& x) { return x.to_device("cpu").astype(nw::float64); };
  const nw::Tensor expected = nw::matmul(wide(a), wide(b));
  const auto error =
      (nw::max(nw::abs(wide(product) - expected)) / nw::max(nw::abs(expected))).item<double>();

  const nw::MatmulPlan plan = nw::explain_matmul(a, b);
  std::printf("product  %d x %d, %s\n", kSize, kSize, nw::to_string(dtype).data());
  std::printf("device   %s (%s)\n", nw::to_string(device).c_str(),
              nw::describe_device(device).name.c_str());
  std::printf("kernel   %s (%s)\n", plan.kernel.c_str(), plan.detail.c_str());
  std::printf("time     %.3f ms, %.2f TFLOPS\n", 1e3 * seconds,
              2e-12 * kSize * kSize * kSize / seconds);
  std::printf("error    %.1e of the largest element, against float64\n", error);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "demo: %s\n", error.what());
  return 1;
}
