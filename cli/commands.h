#pragma once

#include <numweft/numweft.h>

#include <optional>
#include <string>
#include <vector>

namespace numweft::cli {

/// The flags that say how to multiply. Empty ones were not given.
struct ProductFlags {
  std::string device;
  std::string dtype;
  std::string kernel;
  std::string precision = "full";

  /// The flag, or else NUMWEFT_DEVICE, or else the best device that holds the dtype.
  Device chosen_device(DType usual_dtype) const;
};

void list_devices(bool json);
void multiply_files(const std::string& first, const std::string& second, const std::string& output,
                    const ProductFlags& flags);
/// Each of `inputs` is NAME=FILE. Without `output`, it only lists what the model takes and gives.
void run_model(const std::string& path, const std::vector<std::string>& inputs,
               const std::string& output, const ProductFlags& flags);
void show_cache(bool clear);

/// Without `shapes`, it runs the standard products.
void run_bench(const std::vector<std::string>& shapes, const ProductFlags& flags, bool json);

}  // namespace numweft::cli
