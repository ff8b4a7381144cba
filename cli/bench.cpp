#include <fmt/format.h>

#include <charconv>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "measure.h"

namespace numweft::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kKernels{"simple", "tiled", "shared", "wmma", "wgmma"};

Product parse_shape(const std::string& text, DType dtype, const std::string& kernel) {
  std::vector<int64_t> sizes;
  const char* const end = text.data() + text.size();
  bool valid = true;
  for (const char* next = text.data(); valid; ++next) {
    next = std::from_chars(next, end, sizes.emplace_back()).ptr;
    valid = sizes.back() > 0 && (next == end || *next == 'x');
    if (next == end) break;
  }
  if (sizes.size() == 3) sizes.insert(sizes.begin(), 1);
  if (!valid || sizes.size() != 4) {
    throw ValueError(
        fmt::format("bench: the shape {:?} is not MxNxK or BxMxNxK with sizes of 1 or more", text));
  }
  return {sizes[0], sizes[1], sizes[2], sizes[3], dtype, kernel};
}

/// The two products of attention, the first again with FMA, every kernel on three squares, and on
/// tensor cores every precision of float32, and float64 both natively and as it is chosen.
std::vector<Product> standard_products(Device device, const ProductFlags& flags) {
  const auto dtype_or = [&](DType usual) {
    return flags.dtype.empty() ? usual : dtype_from_string(flags.dtype);
  };
  std::vector<Product> products{{64, 512, 512, 64, dtype_or(float16), flags.kernel},
                                {64, 512, 64, 512, dtype_or(float16), flags.kernel}};
  const bool is_free = flags.kernel.empty();
  if (is_free && flags.dtype.empty()) {
    products.push_back({64, 512, 512, 64, float32, device.is_cpu() ? "" : "shared"});
  }
  for (const int64_t size : {2048, 2047, 2044}) {
    if (!is_free || device.is_cpu()) {
      products.push_back(
          {1, size, size, size, dtype_or(device.is_cpu() ? float32 : float16), flags.kernel});
      continue;
    }
    for (const std::string kernel : kKernels) {
      const Product product{
          1, size, size, size, dtype_or(kernel.ends_with("mma") ? float16 : float32), kernel};
      if (can_run(product, device)) products.push_back(product);
    }
  }
  for (Product& product : products) product.precision = flags.precision;
  if (!is_free || device.kind() != DeviceKind::kCuda || dtype_or(float32) != float32)
    return products;
  for (const char* precision : {"fma", "full", "high", "tf32"})
    products.push_back({1, 4096, 4096, 4096, float32, "", precision});
  for (const char* precision : {"fma", "full"}) {
    if (flags.dtype.empty()) products.push_back({1, 4096, 4096, 4096, float64, "", precision});
  }
  return products;
}

Json measure_row(const Product& product, const DeviceInfo& info) {
  const Measurement result = measure(product, info.device);
  const double tflops = 2e-9 * static_cast<double>(product.batch * product.m) *
                        static_cast<double>(product.n * product.k) / result.milliseconds;
  double peak = itemsize(product.dtype) == 2 ? info.peak_float16_tflops : info.peak_float32_tflops;
  const bool is_on_tensor_cores = result.plan.kernel.ends_with("mma");
  if (product.dtype == float64 || (is_on_tensor_cores && itemsize(product.dtype) != 2)) peak = 0;
  return {{"batch", product.batch},
          {"m", product.m},
          {"n", product.n},
          {"k", product.k},
          {"dtype", to_string(product.dtype)},
          {"precision", product.precision},
          {"kernel", result.plan.kernel},
          {"detail", result.plan.detail},
          {"ms", result.milliseconds},
          {"tflops", tflops},
          {"percent_of_peak", peak > 0 ? Json(100 * tflops / peak) : Json()},
          {"relative_error", result.error}};
}

void print_row(const Product& product, const Json& row) {
  const std::string batch = product.batch > 1 ? fmt::format("{},", product.batch) : "";
  const Json& percent = row["percent_of_peak"];
  fmt::print("{:28} {:9} {:9} {:7} {:10.4f} {:8.2f} {:>7} {:8.1e}\n",
             fmt::format("[{0}{1},{3}]@[{0}{3},{2}]", batch, product.m, product.n, product.k),
             to_string(product.dtype), itemsize(product.dtype) >= 4 ? product.precision : "-",
             row["kernel"].get<std::string>(), row["ms"].get<double>(), row["tflops"].get<double>(),
             percent.is_null() ? "-" : fmt::format("{:.1f}", percent.get<double>()),
             row["relative_error"].get<double>());
  std::fflush(stdout);
}

}  // namespace

void run_bench(const std::vector<std::string>& shapes, const ProductFlags& flags, bool json) {
  const DeviceInfo info = describe_device(flags.chosen_device(float32));
  const DType usual = info.device.kind() == DeviceKind::kCuda ? float16 : float32;
  std::vector<Product> products;
  if (shapes.empty()) products = standard_products(info.device, flags);
  for (const std::string& shape : shapes) {
    products.push_back(parse_shape(
        shape, flags.dtype.empty() ? usual : dtype_from_string(flags.dtype), flags.kernel));
    products.back().precision = flags.precision;
  }

  Json report{{"device", to_string(info.device)}, {"name", info.name}, {"rows", Json::array()}};
  Json& rows = report["rows"];
  for (const Product& product : products) {
    rows.push_back(measure_row(product, info));
    if (json) continue;
    if (rows.size() == 1) {
      fmt::print("{}: {}\n{:28} {:9} {:9} {:7} {:>10} {:>8} {:>7} {:>8}\n", to_string(info.device),
                 info.name, "product", "dtype", "precision", "kernel", "ms", "TFLOPS", "% peak",
                 "error");
    }
    print_row(product, rows.back());
  }
  if (shapes.empty() && flags.dtype.empty() && flags.kernel.empty() && !info.device.is_cpu()) {
    const double speed_up = rows[2]["ms"].get<double>() / rows[0]["ms"].get<double>();
    report["float16_speed_up_over_fma_float32"] = speed_up;
    if (!json)
      fmt::print("On the first product, float16 is {:.1f} times as fast as float32 with FMA.\n",
                 speed_up);
  }
  if (json) fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace numweft::cli
