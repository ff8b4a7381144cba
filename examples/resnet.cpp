// Prints the five likeliest ImageNet classes of a picture, by ResNet-18 or ResNet-34.
//
//   resnet model.safetensors picture.npy [device]
//
// The weights are named as in torchvision, like those of timm/resnet18.a1_in1k on the Hugging Face
// hub. The picture is [height, width, 3], from 0 to 255.

#include <numweft/numweft.h>

#include <cstdio>

namespace nw = numweft;
namespace nn = numweft::nn;

namespace {

/// A convolution, with the batch norm that follows it folded into its weight and bias.
nw::Tensor convolve(const nw::TensorDict& weights, const std::string& conv, const std::string& norm,
                    const nw::Tensor& x, int64_t stride, const std::string& activation = "") {
  const nw::Tensor& filters = weights.at(conv + ".weight");
  const nw::Tensor scale =
      weights.at(norm + ".weight") * nw::rsqrt(weights.at(norm + ".running_var") + 1e-5);
  return nn::conv2d(
      x, filters * scale.reshape({-1, 1, 1, 1}),
      weights.at(norm + ".bias") - weights.at(norm + ".running_mean") * scale,
      {.stride = stride, .padding = filters.shape()[3] / 2, .activation = activation});
}

nw::Tensor classify(const nw::TensorDict& weights, nw::Tensor x) {
  x = nn::max_pool2d(convolve(weights, "conv1", "bn1", x, 2, "relu"), 3,
                     {.stride = 2, .padding = 1});
  for (int stage = 1; stage <= 4; ++stage) {
    for (int block = 0;; ++block) {
      const std::string name = "layer" + std::to_string(stage) + "." + std::to_string(block) + ".";
      if (!weights.contains(name + "conv1.weight")) break;
      const bool halves = stage > 1 && block == 0;
      const nw::Tensor y =
          convolve(weights, name + "conv1", name + "bn1", x, halves ? 2 : 1, "relu");
      if (halves) x = convolve(weights, name + "downsample.0", name + "downsample.1", x, 2);
      x = nn::relu(x + convolve(weights, name + "conv2", name + "bn2", y, 1));
    }
  }
  return nn::softmax(nn::linear(x.mean({2, 3}), weights.at("fc.weight"), weights.at("fc.bias")));
}

nw::Tensor prepare(const nw::Tensor& picture) {
  const nw::CreationOptions there{.device = picture.device()};
  const nw::Tensor x =
      (picture.astype(nw::float32) / 255 - nw::asarray({0.485F, 0.456F, 0.406F}, there)) /
      nw::asarray({0.229F, 0.224F, 0.225F}, there);
  return nn::interpolate(nw::permute_dims(x, {2, 0, 1})[nw::newaxis],
                         {.size = 224, .mode = "bilinear"});
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3 && count != 4)
    throw nw::ValueError("it takes model.safetensors picture.npy [device]");
  const nw::Device device = count == 4 ? nw::Device(arguments[3]) : nw::best_device();
  const nw::Tensor chances =
      classify(nw::load_dict(arguments[1], device), prepare(nw::load(arguments[2], device)));
  const auto [values, classes] = nw::topk(chances[0], 5);
  for (int64_t i = 0; i < 5; ++i)
    std::printf("class %d: %.5f\n", classes[i].item<int>(), values[i].item<double>());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "resnet: %s\n", error.what());
  return 1;
}
