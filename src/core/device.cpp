#include "numweft/core/device.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>

#include "base/errors.h"
#include "core/backend.h"

namespace numweft {
namespace {

constexpr std::array<std::string_view, 3> kKindNames{"cpu", "cuda", "webgpu"};

std::atomic<Backend*> default_backend = nullptr;

}  // namespace

Device::Device(std::string_view name) {
  const size_t colon = name.find(':');
  const auto* kind = std::ranges::find(kKindNames, name.substr(0, colon));
  bool valid = kind != kKindNames.end();
  if (valid && colon != std::string_view::npos) {
    const auto [end, error] = std::from_chars(name.begin() + colon + 1, name.end(), index_);
    valid = error == std::errc() && end == name.end() && index_ >= 0;
  }
  if (!valid) {
    fail<ValueError>(
        R"(unknown device {}; the names are like "cpu", "cuda", "cuda:1" and "webgpu")",
        quote(name));
  }
  kind_ = static_cast<DeviceKind>(kind - kKindNames.begin());
}

std::string to_string(Device device) {
  if (device == Device()) return "cpu";
  return fmt::format("{}:{}", kKindNames[static_cast<size_t>(device.kind())], device.index());
}

Backend& backend_of(Device device) {
  const Discovery& found = discover(device.kind());
  if (found.backends.empty()) fail<DeviceError>("{} is absent: {}", device, found.why_absent);
  const auto index = static_cast<size_t>(device.index());
  if (index >= found.backends.size()) {
    fail<DeviceError>("{} is absent: the last device of its kind is {}", device,
                      found.backends.back()->device());
  }
  return *found.backends[index];
}

DeviceInfo describe_device(Device device) { return backend_of(device).describe(); }

bool holds_dtype(Device device, DType dtype) { return backend_of(device).holds(dtype); }

std::vector<DeviceInfo> describe_devices() {
  std::vector<DeviceInfo> entries;
  for (size_t i = 0; i < kKindNames.size(); ++i) {
    const auto kind = static_cast<DeviceKind>(i);
    const Discovery& found = discover(kind);
    for (Backend* backend : found.backends) entries.push_back(backend->describe());
    if (!found.why_absent.empty()) {
      entries.push_back({Device(kind, static_cast<int>(found.backends.size())), found.why_absent});
    }
  }
  return entries;
}

std::vector<Device> devices() {
  std::vector<Device> working;
  for (const DeviceInfo& entry : describe_devices()) {
    if (entry.why_absent.empty()) working.push_back(entry.device);
  }
  return working;
}

Device best_device() {
  for (const DeviceKind kind : {DeviceKind::kCuda, DeviceKind::kWebGpu}) {
    std::optional<DeviceInfo> best;
    for (Backend* backend : discover(kind).backends) {
      const DeviceInfo info = backend->describe();
      if (!info.is_software && (!best || info.peak_float32_tflops > best->peak_float32_tflops))
        best = info;
    }
    if (best) return best->device;
  }
  return {};
}

Device default_device() {
  if (const Backend* chosen = default_backend.load(std::memory_order_acquire)) {
    return chosen->device();
  }
  static const Device from_environment = [] {
    const char* name = std::getenv("NUMWEFT_DEVICE");
    try {
      return name != nullptr && *name != '\0' ? Device(name) : Device();
    } catch (const ValueError& error) {
      fail<ValueError>("NUMWEFT_DEVICE: {}", error.what());
    }
  }();
  return from_environment;
}

void set_default_device(Device device) { default_backend = &backend_of(device); }

void synchronize(Device device) { backend_of(device).synchronize(); }
MemoryStats memory_stats(Device device) { return backend_of(device).memory_stats(); }
void empty_cache(Device device) { backend_of(device).empty_cache(); }

std::string_view version() { return NUMWEFT_VERSION; }

}  // namespace numweft
