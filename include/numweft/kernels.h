#pragma once

// Kernels of your own. They run in order with the library's work, on contiguous arrays of their
// device. They have no derivative unless `custom_vjp` gives one, and cannot be traced.

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "numweft/tensor.h"

namespace numweft {
namespace cuda {

/// A wgmma instruction that `numweft/cuda/hopper.cuh` wraps.
struct NUMWEFT_API WgmmaShape {
  int m;
  int n;
  int k;
  /// The dtype of both factors. float32 is read as tf32.
  DType input;
  DType accumulator;
  /// The C++ type whose `multiply` starts it.
  std::string wrapper;

  static const std::vector<WgmmaShape>& all();
};

struct TensorMapOptions {
  /// The bytes within which shared memory is swizzled: 32, 64, 128, or 0 for none.
  int swizzle = 128;
};

/// Describes an array of up to four dimensions to Hopper's TMA, and keeps it alive. It fits a
/// parameter of the type `const __grid_constant__ numweft::hopper::TensorMap`.
class NUMWEFT_API TensorMap {
 public:
  /// `box` is the shape that one copy moves.
  TensorMap(const Tensor& x, const Dims& box, const TensorMapOptions& options = {});

  const Tensor& array() const { return array_; }
  const std::array<uint64_t, 16>& bits() const { return bits_; }

 private:
  Tensor array_;
  std::array<uint64_t, 16> bits_{};
};

struct LaunchOptions {
  /// Up to three sizes each, x first.
  Dims grid;
  Dims block;
  int64_t shared_bytes = 0;
  /// The blocks of a cluster, along x.
  int64_t cluster = 1;
};

/// An array is a pointer to its first element. A number takes the type of its parameter.
using KernelArgument = std::variant<Tensor, Scalar, TensorMap>;

class NUMWEFT_API Kernel {
 public:
  /// Compiles the `extern "C" __global__` function `name`. A ValueError carries the compiler's log.
  Kernel(const std::string& source, const std::string& name,
         Device device = Device(DeviceKind::kCuda));

  /// The arguments are checked against the function's parameters.
  void operator()(const std::vector<KernelArgument>& arguments, const LaunchOptions& options) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace cuda

namespace webgpu {

/// An array for a storage binding, or a number for a uniform one of type f32, i32 or u32.
using KernelArgument = std::variant<Tensor, Scalar>;

class NUMWEFT_API Kernel {
 public:
  /// Compiles the WGSL entry point `name`. A ValueError carries the compiler's log.
  Kernel(const std::string& source, const std::string& name,
         Device device = Device(DeviceKind::kWebGpu));

  /// Argument i is `@group(0) @binding(i)`. `grid` counts workgroups, x first.
  void operator()(const std::vector<KernelArgument>& arguments, const Dims& grid) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace webgpu

/// The address of the first element, for another library's kernel that may read and write it. On
/// CUDA that kernel must run on the legacy default stream, which is then ordered with ours.
NUMWEFT_API void* data_ptr(const Tensor& x);

}  // namespace numweft
