// Fits a decay, height * exp(-rate * t) + floor, to noisy samples by gradient descent.

#include <numweft/numweft.h>

#include <cstdio>

namespace nw = numweft;

namespace {

nw::Tensor decay(const nw::Tensor& p, const nw::Tensor& t) {
  return p[0] * nw::exp(-p[1] * t) + p[2];
}

}  // namespace

int main() try {
  const nw::Device device = nw::best_device();
  const nw::Tensor truth = nw::asarray({2.F, 1.5F, 0.5F}).to_device(device);
  const nw::Tensor t = nw::linspace(0, 4, 1000, {.device = device});
  const nw::Tensor noise = nw::random::default_rng(0, device).standard_normal(t.shape());
  const nw::Tensor samples = decay(truth, t) + 0.02 * noise;

  const nw::UnaryFunction gradient =
      nw::grad([&](const nw::Tensor& p) { return nw::mean(nw::square(decay(p, t) - samples)); });
  const nw::ArrayFunction step =
      nw::compile([&](const nw::Tensors& p) { return nw::Tensors{p[0] - 0.5 * gradient(p[0])}; });

  nw::Tensor fitted = nw::ones_like(truth);
  for (int i = 0; i < 1000; ++i) fitted = step({fitted})[0];

  const std::vector<float> p = fitted.to_vector<float>();
  std::printf("height %.2f, rate %.2f, floor %.2f, on %s\n", p[0], p[1], p[2],
              nw::to_string(device).c_str());
  return nw::max(nw::abs(fitted - truth)).item<float>() < 0.05 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fit: %s\n", error.what());
  return 1;
}
