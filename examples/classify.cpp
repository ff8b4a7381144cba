// Prints the five likeliest classes of a picture, by any ImageNet classifier that was exported to
// ONNX.
//
//   classify model.onnx picture.npy [device]
//
// The picture is [height, width, 3], from 0 to 255. docs/models/onnx.md shows how to export a
// model.

#include <numweft/numweft.h>

#include <cstdio>

namespace nw = numweft;

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::fputs("usage: classify model.onnx picture.npy [device]\n", stderr);
    return 2;
  }
  const nw::Device device = argc > 3 ? nw::Device(argv[3]) : nw::best_device();
  const nw::onnx::Model model = nw::onnx::load(argv[1], device);

  const nw::Tensor mean = nw::asarray({0.485F, 0.456F, 0.406F}, {.device = device});
  const nw::Tensor deviation = nw::asarray({0.229F, 0.224F, 0.225F}, {.device = device});
  const nw::Tensor picture =
      (nw::load(argv[2], device).astype(nw::float32) / 255 - mean) / deviation;
  const nw::Tensor batch = nw::nn::interpolate(nw::moveaxis(picture, -1, 0)[nw::newaxis],
                                               {.size = 224, .mode = "bilinear"});

  const nw::TensorDict outputs = model.run({{model.inputs().at(0).name, batch}});
  const auto [chances, classes] =
      nw::topk(nw::nn::softmax(outputs.at(model.outputs().at(0).name)[0]), 5);
  for (int64_t i = 0; i < 5; ++i)
    std::printf("class %d: %.1f%%\n", classes[i].item<int>(), 100 * chances[i].item<double>());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "classify: %s\n", error.what());
  return 1;
}
