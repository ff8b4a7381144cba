#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "commands.h"

namespace numweft::cli {
namespace {

void add_product_flags(CLI::App& command, ProductFlags& flags) {
  command.add_option("--device", flags.device,
                     "cpu, cuda, cuda:1 or webgpu; the default is the fastest");
  command.add_option("--dtype", flags.dtype, "Cast the inputs to this, such as float16");
  command.add_option("--kernel", flags.kernel,
                     "Force a GPU kernel: simple, tiled, shared, wmma or wgmma");
  command.add_option("--precision", flags.precision,
                     "The least accuracy of a float32 product: full, fma, high or tf32");
}

int run(int argc, char** argv) {
  CLI::App app("Matrix products and ONNX models on CPUs and GPUs.", "numweft");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(0, 1);
  bool json = false;
  ProductFlags flags;

  CLI::App* devices =
      app.add_subcommand("devices", "List the devices, and why a back end is absent");
  devices->add_flag("--json", json, "Print JSON");
  devices->callback([&] { list_devices(json); });

  std::string first;
  std::string second;
  std::string output;
  CLI::App* matmul = app.add_subcommand("matmul", "Multiply the arrays in two .npy files");
  matmul->add_option("A", first, "The left factor")->required();
  matmul->add_option("B", second, "The right factor")->required();
  matmul->add_option("-o,--output", output, "The .npy file for the product")->required();
  add_product_flags(*matmul, flags);
  matmul->callback([&] { multiply_files(first, second, output, flags); });

  std::vector<std::string> inputs;
  CLI::App* model = app.add_subcommand("run", "Run an ONNX model on the arrays in .npy files");
  model->add_option("MODEL", first, "The .onnx file. Alone, it lists its inputs and outputs")
      ->required();
  CLI::Option* target =
      model->add_option("-o,--output", output, "The .npz or .safetensors file for the outputs");
  model->add_option("INPUTS", inputs, "NAME=FILE.npy, for each input")->needs(target);
  model->add_option("--device", flags.device,
                    "cpu, cuda, cuda:1 or webgpu; the default is the fastest");
  model->add_option("--dtype", flags.dtype, "Compute in float16 or bfloat16, in place of float32");
  model->callback([&] { run_model(first, inputs, output, flags); });

  std::vector<std::string> shapes;
  CLI::App* bench = app.add_subcommand("bench", "Time matrix products");
  bench->add_option("--shape", shapes, "MxNxK or BxMxNxK, in place of the standard products");
  add_product_flags(*bench, flags);
  bench->add_flag("--json", json, "Print JSON");
  bench->callback([&] { run_bench(shapes, flags, json); });

  bool clear = false;
  CLI::App* cache = app.add_subcommand("cache", "Show the cache of compiled kernels");
  cache->add_flag("--clear", clear, "Remove its entries");
  cache->callback([&] { show_cache(clear); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  }
  if (app.get_subcommands().empty()) std::fputs(app.help().c_str(), stdout);
  if (std::fflush(stdout) != 0) throw Error("the output could not be written");
  return 0;
}

}  // namespace
}  // namespace numweft::cli

int main(int argc, char** argv) {
  try {
    return numweft::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::string message = error.what();
    std::ranges::replace(message, '\n', ' ');
    std::fprintf(stderr, "numweft: %s\n", message.c_str());
    return 1;
  }
}
