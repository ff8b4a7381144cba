// Fits a decay, height * exp(-rate * t) + floor, to noisy samples with Adam.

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

  constexpr int kSteps = 400;
  const nw::Tensor fitted = nw::ones_like(truth);
  fitted.set_requires_grad(true);
  const nw::optim::Adam optimizer({fitted}, {.lr = nw::optim::warmup_cosine(0.1, 10, kSteps)});
  const nw::ArrayFunction step = nw::compile([&](const nw::Tensors& /*none*/) {
    const nw::Tensor loss = nw::nn::mse_loss(decay(fitted, t), samples);
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    return nw::Tensors{nw::stop_gradient(loss)};
  });
  for (int i = 1; i <= kSteps; ++i) {
    const nw::Tensor loss = step({})[0];
    if (i % 100 == 0) std::printf("step %d: loss %.5f\n", i, loss.item<double>());
  }

  const std::vector<float> p = fitted.to_vector<float>();
  std::printf("height %.2f, rate %.2f, floor %.2f, on %s\n", p[0], p[1], p[2],
              nw::to_string(device).c_str());
  return nw::max(nw::abs(fitted - truth)).item<float>() < 0.05 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fit: %s\n", error.what());
  return 1;
}
