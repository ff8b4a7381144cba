#include "measure.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>

namespace numweft::cli {
namespace {

/// More than a GPU's L2 cache holds, so that no input is still there when its turn comes again.
constexpr int64_t kRotatedBytes = 150'000'000;
constexpr int64_t kMostCopies = 256;
constexpr double kRoundSeconds = 0.03;
constexpr int64_t kSampledRows = 32;

Tensor random_array(random::Generator& generator, const Dims& shape, DType dtype) {
  return generator.standard_normal(shape, {dtype == float64 ? float64 : float32}).astype(dtype);
}

double relative_error(const Tensor& a, const Tensor& b, const Tensor& product) {
  const Slice rows{.step = std::max<int64_t>(a.shape()[1] / kSampledRows, 1)};
  const auto wide = [](const Tensor& x) { return astype(x, float64, {.device = Device()}); };
  const Tensor expected = matmul(wide(a[{Slice{}, rows}]), wide(b));
  return (max(abs(wide(product[{Slice{}, rows}]) - expected)) / max(abs(expected))).item<double>();
}

}  // namespace

bool can_run(const Product& product, Device device) {
  const Tensor probe = empty({64, 64}, {product.dtype, device});
  try {
    explain_matmul(probe, probe, {.precision = product.precision, .kernel = product.kernel});
    return true;
  } catch (const ValueError&) {
    return false;
  }
}

Measurement measure(const Product& product, Device device) {
  if (product.dtype < float16 || product.dtype > float64) {
    throw TypeError("bench: times float16, bfloat16, float32 and float64");
  }
  random::Generator generator = random::default_rng(0, device);
  std::vector<std::array<Tensor, 2>> inputs;
  for (int64_t bytes = 0;
       bytes < (device.is_cpu() ? 1 : kRotatedBytes) && std::ssize(inputs) < kMostCopies;) {
    inputs.push_back(
        {random_array(generator, {product.batch, product.m, product.k}, product.dtype),
         random_array(generator, {product.batch, product.k, product.n}, product.dtype)});
    bytes += inputs.back()[0].nbytes() + inputs.back()[1].nbytes();
  }
  const MatmulOptions options{.precision = product.precision, .kernel = product.kernel};
  const auto& [a, b] = inputs[0];
  const double error = relative_error(a, b, matmul(a, b, options));
  // Far more than rounding explains, and far less than a missing or misplaced term gives.
  if (!(error < (itemsize(product.dtype) == 2 || product.precision == "tf32" ? 2e-2 : 1e-3))) {
    throw Error(fmt::format("bench: the product is wrong: its relative error is {:.1e}", error));
  }

  size_t next = 0;
  const auto seconds_per_call = [&](int64_t calls) {
    synchronize(device);
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < calls; ++i, next = (next + 1) % inputs.size()) {
      matmul(inputs[next][0], inputs[next][1], options);
    }
    synchronize(device);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return elapsed.count() / static_cast<double>(calls);
  };
  const auto calls = static_cast<int64_t>(kRoundSeconds / seconds_per_call(2)) + 1;
  std::array<double, 5> rounds{};
  for (double& round : rounds) round = seconds_per_call(calls);
  std::ranges::sort(rounds);
  return {explain_matmul(a, b, options), 1e3 * rounds[rounds.size() / 2], error};
}

}  // namespace numweft::cli
