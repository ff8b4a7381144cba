#include "backends/cuda/runtime/cards.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "backends/cuda/runtime/driver.h"
#include "base/errors.h"
#include "numweft/core/bindings.h"

namespace numweft::cuda {
namespace {

constexpr int kOldestCapability = 75;

struct Architecture {
  int capability;
  int shared_kibibytes;
  /// Multiply-adds per cycle per multiprocessor: fused ones, and then float16's on tensor cores.
  int float32_rate;
  int float64_rate;
  int float16_rate;
  WarpRates warp_rates;
};

// These follow from NVIDIA's published peak rates, except that none are published for warp-level
// instructions on sm_90 and sm_100. Hopper's are measured, and later data-centre cards are given
// those of sm_80. Warps there have no instruction of their own for 8-bit floats.
constexpr std::array<Architecture, 8> kArchitectures{
    {{75, 64, 64, 2, 512, {0, 0, 512, 0, 1024}},
     {80, 163, 64, 32, 1024, {64, 512, 1024, 0, 2048}},
     {86, 99, 128, 2, 512, {0, 256, 512, 0, 1024}},
     {89, 99, 128, 2, 512, {0, 256, 512, 1024, 1024}},
     {90, 227, 128, 64, 2048, {128, 512, 1024, 0, 2048}},
     {100, 227, 128, 64, 4096, {64, 512, 1024, 0, 2048}},
     {103, 227, 128, 2, 4096, {0, 512, 1024, 0, 256}},
     {120, 99, 128, 2, 512, {0, 256, 512, 1024, 1024}}}};

/// The newest that is no newer than `capability`.
const Architecture& architecture_of(int capability) {
  return *(std::ranges::upper_bound(kArchitectures, capability, {}, &Architecture::capability) - 1);
}

int handle_of(int index) {
  int device = 0;
  check(driver().device(&device, index), "finding a card");
  return device;
}

int attribute(int index, Attribute which) {
  int value = 0;
  check(driver().device_attribute(&value, which, handle_of(index)), "describing a card");
  return value;
}

std::string name_of_card(int index) {
  std::array<char, 256> name{};
  check(driver().device_name(name.data(), name.size() - 1, handle_of(index)), "describing a card");
  return name.data();
}

}  // namespace

WarpRates warp_rates(const gpu::Hardware& hardware) {
  WarpRates rates = architecture_of(hardware.capability).warp_rates;
  if (hardware.has_halved_tensor_cores) {
    for (int* rate : {&rates.tf32, &rates.float16, &rates.float8}) *rate /= 2;
  }
  return rates;
}

gpu::Hardware with_published_rates(gpu::Hardware hardware, bool is_geforce) {
  const Architecture& architecture = architecture_of(hardware.capability);
  hardware.float32_rate = architecture.float32_rate;
  hardware.float64_rate = architecture.float64_rate;
  hardware.has_halved_tensor_cores = is_geforce;
  return hardware;
}

int capability_of(int index) {
  return 10 * attribute(index, Attribute::kCapabilityMajor) +
         attribute(index, Attribute::kCapabilityMinor);
}

int shared_bytes_on(int capability) { return architecture_of(capability).shared_kibibytes << 10; }

Target target_of(int index, const Compiler& compiler) {
  const int own = capability_of(index);
  if (own < kOldestCapability) {
    fail<DeviceError>(
        "card {} is sm_{}, and sm_{} is the oldest that works; CUDA_VISIBLE_DEVICES can hide it",
        index, own, kOldestCapability);
  }
  const char* wanted = std::getenv("NUMWEFT_CUDA_ARCH");
  if (wanted == nullptr || *wanted == '\0' || wanted == fmt::format("sm_{}", own)) {
    return compiler.target_for(own);
  }
  for (const Architecture& older : kArchitectures) {
    if (older.capability < std::min(own, 90) && wanted == fmt::format("sm_{}", older.capability)) {
      return {older.capability, true};
    }
  }
  fail<DeviceError>(
      "NUMWEFT_CUDA_ARCH: {} is not one of sm_75, sm_80, sm_86 and sm_89 that sm_{} can run",
      quote(wanted), own);
}

gpu::Hardware hardware_of(int index, Target target) {
  // Memory moves data on both edges of its clock, and kernels reach about nine tenths of that.
  const double bytes_per_us = 0.9 * 2 * attribute(index, Attribute::kMemoryClockKilohertz) / 1000 *
                              attribute(index, Attribute::kMemoryBusBits) / 8;
  size_t memory = 0;
  check(driver().device_memory(&memory, handle_of(index)), "describing a card");
  const gpu::Hardware hardware{
      .processors = attribute(index, Attribute::kMultiprocessors),
      .capability = target.capability,
      .shared_bytes = std::min(attribute(index, Attribute::kSharedBytesPerBlock),
                               shared_bytes_on(target.capability)),
      .cycles_per_us = attribute(index, Attribute::kClockKilohertz) / 1000.0,
      // Cards that share the host's memory may report no clock.
      .bytes_per_us = std::max(bytes_per_us, 5e4),
      .memory_bytes = static_cast<int64_t>(memory)};
  return with_published_rates(hardware, name_of_card(index).find("GeForce") != std::string::npos);
}

DeviceInfo describe_card(int index, Target target) {
  const int own = capability_of(index);
  const gpu::Hardware hardware = hardware_of(index, target);
  const double tflops_per_rate = 2e-6 * hardware.processors * hardware.cycles_per_us;
  return {.device = Device(DeviceKind::kCuda, index),
          .name = name_of_card(index),
          .architecture = fmt::format("sm_{}", target.capability),
          .processors = hardware.processors,
          .memory_bytes = hardware.memory_bytes,
          .peak_float32_tflops = tflops_per_rate * architecture_of(own).float32_rate,
          .peak_float16_tflops = tflops_per_rate * architecture_of(own).float16_rate /
                                 (hardware.has_halved_tensor_cores ? 2 : 1)};
}

}  // namespace numweft::cuda

std::optional<numweft::Device> numweft::detail::card_holding(const void* pointer) {
  // This starts the driver, or throws the reason why there is none. The query below needs no
  // context.
  backend_of(Device(DeviceKind::kCuda));
  int index = 0;
  const cuda::Status status = cuda::driver().pointer_attribute(
      &index, cuda::PointerAttribute::kCard, std::bit_cast<cuda::DeviceAddress>(pointer));
  if (status == cuda::kInvalidValue) return std::nullopt;
  cuda::check(status, "finding the card of an address");
  return Device(DeviceKind::kCuda, index);
}
