#pragma once

// The configurations of the warp-level tensor-core kernels, and their cost model.

#include <optional>
#include <string_view>

#include "backends/cuda/gemm/tensor_cores.h"

namespace numweft::cuda {

/// Why the dtype or the card rules the warp-level kernels out. Empty if they do not. It does not
/// cover float64.
std::string_view warp_obstacle(const MatmulTask& task, const gpu::Hardware& hardware);

/// Whether the warp-level kernel would multiply the task's 8-bit floats as they are. If not, they
/// are widened to float16 first.
bool warps_take_float8(const MatmulTask& task, const gpu::Hardware& hardware);

/// Offers the kernels for every dtype but float64. `preparation_us` is the time to bring the
/// operands into their form.
void offer_warp_kernels(gpu::GemmChooser& chooser, const InputForm& form, double preparation_us);

/// Offers the kernels for float64 tensor cores, on a card that has those.
void offer_float64_kernels(gpu::GemmChooser& chooser);

/// The one of those for large products. Nothing, if the card has no float64 tensor cores.
std::optional<gpu::GemmConfig> large_float64_config(const gpu::Hardware& hardware);

/// A configuration for products of bytes, and what a tile of it costs.
struct PricedConfig {
  gpu::GemmConfig config;
  gpu::TileCost cost;
};
PricedConfig large_byte_config(const gpu::Hardware& hardware);

/// The file that holds the kernel of a configuration, for operands of this dtype.
const char* kernel_header(const gpu::GemmConfig& config, DType input);

}  // namespace numweft::cuda
