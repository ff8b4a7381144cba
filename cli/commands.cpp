#include "commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

namespace numweft::cli {
namespace {

constexpr double kGibibyte = 1 << 30;

nlohmann::ordered_json to_json(const DeviceInfo& info) {
  return {{"device", to_string(info.device)},
          {"why_absent", info.why_absent},
          {"name", info.name},
          {"architecture", info.architecture},
          {"processors", info.processors},
          {"is_software", info.is_software},
          {"memory_bytes", info.memory_bytes},
          {"peak_float32_tflops", info.peak_float32_tflops},
          {"peak_float16_tflops", info.peak_float16_tflops}};
}

}  // namespace

Device ProductFlags::chosen_device(DType usual_dtype) const {
  if (!device.empty()) return describe_device(device).device;
  const char* setting = std::getenv("NUMWEFT_DEVICE");
  if (setting != nullptr && *setting != '\0') return default_device();
  return holds_dtype(best_device(), dtype.empty() ? usual_dtype : dtype_from_string(dtype))
             ? best_device()
             : Device();
}

void list_devices(bool json) {
  nlohmann::ordered_json entries = nlohmann::ordered_json::array();
  for (const DeviceInfo& info : describe_devices()) {
    const std::string name = to_string(info.device);
    if (json) {
      entries.push_back(to_json(info));
    } else if (!info.why_absent.empty()) {
      fmt::print("{:9} absent: {}\n", name.substr(0, name.find(':')), info.why_absent);
    } else if (info.processors == 0) {
      fmt::print("{:9} {}, {}{}\n", name, info.name, info.architecture,
                 info.is_software ? ", in software" : "");
    } else {
      fmt::print("{:9} {}, {}, {} {}, {:.0f} GiB\n", name, info.name, info.architecture,
                 info.processors, info.device.is_cpu() ? "threads" : "multiprocessors",
                 static_cast<double>(info.memory_bytes) / kGibibyte);
    }
  }
  if (json)
    fmt::print("{}\n", entries.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

void multiply_files(const std::string& first, const std::string& second, const std::string& output,
                    const ProductFlags& flags) {
  const Tensor left = load(first, Device());
  const Tensor right = load(second, Device());
  const Device device = flags.chosen_device(result_type(left.dtype(), right.dtype()));
  AsArrayOptions conversion{.device = device};
  MatmulOptions options{.precision = flags.precision, .kernel = flags.kernel};
  if (!flags.dtype.empty()) conversion.dtype = dtype_from_string(flags.dtype);
  // .npy cannot hold these, so their sums are saved as they are.
  for (const DType narrow : {bfloat16, float8_e4m3fn, float8_e5m2}) {
    if (conversion.dtype == narrow) options.out_dtype = float32;
  }
  const Tensor a = asarray(left, conversion);
  const Tensor b = asarray(right, conversion);
  const Tensor product = matmul(a, b, options);
  save(output, product);
  fmt::print(stderr, "{} @ {} = {} {}, by {} on {}\n", to_string(a.shape()), to_string(b.shape()),
             to_string(product.shape()), to_string(product.dtype()),
             explain_matmul(a, b, options).kernel, to_string(device));
}

void run_model(const std::string& path, const std::vector<std::string>& inputs,
               const std::string& output, const ProductFlags& flags) {
  TensorDict given;
  for (const std::string& input : inputs) {
    const size_t sign = input.find('=');
    if (sign == std::string::npos)
      throw ValueError(fmt::format("run: an input is NAME=FILE.npy, not \"{}\"", input));
    const std::string name = input.substr(0, sign);
    if (given.contains(name))
      throw ValueError(fmt::format("run: the input \"{}\" is given twice", name));
    given.emplace_back(name, load(input.substr(sign + 1), Device()));
  }
  const bool has_doubles =
      std::ranges::any_of(given, [](const auto& entry) { return entry.second.dtype() == float64; });
  onnx::Model model = onnx::load(path, flags.chosen_device(has_doubles ? float64 : float32));
  if (!flags.dtype.empty()) model = model.astype(dtype_from_string(flags.dtype));
  if (output.empty()) {
    for (const onnx::ValueInfo& info : model.inputs()) fmt::print("input   {}\n", to_string(info));
    for (const onnx::ValueInfo& info : model.outputs()) fmt::print("output  {}\n", to_string(info));
    return;
  }
  TensorDict results = model.run(given);
  for (auto& [name, x] : results) {
    // .npz cannot hold these.
    const bool is_narrow =
        x.dtype() == bfloat16 || x.dtype() == float8_e4m3fn || x.dtype() == float8_e5m2;
    if (is_narrow && !output.ends_with(".safetensors")) x = x.astype(float32);
  }
  save(output, results);
  for (const auto& [name, x] : results) {
    fmt::print(stderr, "{}: {} {}, on {}\n", name, to_string(x.dtype()), to_string(x.shape()),
               to_string(x.device()));
  }
}

void show_cache(bool clear) {
  if (clear) clear_kernel_cache();
  const KernelCacheInfo info = kernel_cache_info();
  if (info.directory.empty())
    return fmt::print("There is no cache; NUMWEFT_CACHE_DIR can name a folder.\n");
  fmt::print("{}: {} kernels, {:.1f} MiB\n", info.directory, info.entries,
             static_cast<double>(info.bytes) / (1 << 20));
}

}  // namespace numweft::cli
