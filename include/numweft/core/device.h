#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "numweft/core/dtype.h"
#include "numweft/core/export.h"

namespace numweft {

enum class DeviceKind : uint8_t { kCpu, kCuda, kWebGpu };

/// Names a device. Whether it is present is checked when it is first used.
class NUMWEFT_API Device {
 public:
  Device() = default;
  explicit Device(DeviceKind kind, int index = 0) : kind_(kind), index_(index) {}

  /// Takes "cpu", "cuda", "cuda:1", "webgpu" or "webgpu:1".
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}

  DeviceKind kind() const { return kind_; }
  int index() const { return index_; }
  bool is_cpu() const { return kind_ == DeviceKind::kCpu; }

  friend bool operator==(Device, Device) = default;

 private:
  DeviceKind kind_ = DeviceKind::kCpu;
  int index_ = 0;
};

/// "cpu" or "cuda:0".
NUMWEFT_API std::string to_string(Device device);

/// What was found out about a device, or why there is none.
struct DeviceInfo {
  Device device;
  /// Empty if the device works.
  std::string why_absent{};
  /// The processor's or the card's own name.
  std::string name{};
  /// The instruction set in use: "AVX2", "sm_90".
  std::string architecture{};
  /// Threads of a CPU, multiprocessors of a GPU.
  int processors = 0;
  int64_t memory_bytes = 0;
  /// Dense rates at the highest clock, from the architecture's figures. Zero if unknown.
  double peak_float32_tflops = 0;
  double peak_float16_tflops = 0;
  /// Whether the device is a software GPU, which runs on the CPU.
  bool is_software = false;
  /// The most that one array may take. Zero if memory is the only limit.
  int64_t largest_array_bytes = 0;
};

/// The devices that work, the CPU first.
NUMWEFT_API std::vector<Device> devices();

/// An entry for each device, and one for each back end that has none, with the reason.
NUMWEFT_API std::vector<DeviceInfo> describe_devices();

/// The entry of one device, which must be present.
NUMWEFT_API DeviceInfo describe_device(Device device);

/// False for float64 and complex128 on WebGPU.
NUMWEFT_API bool holds_dtype(Device device, DType dtype);

/// The fastest device that works.
NUMWEFT_API Device best_device();

/// Where new arrays go: the CPU, unless NUMWEFT_DEVICE or `set_default_device` says otherwise.
NUMWEFT_API Device default_device();
NUMWEFT_API void set_default_device(Device device);

/// Waits until `device` has finished all the work given to it.
NUMWEFT_API void synchronize(Device device = default_device());

}  // namespace numweft
