#include "backends/webgpu/api.h"

#include <cstdlib>

#include "backends/webgpu/vulkan/guard.h"
#include "base/process.h"
#include "base/shared_library.h"

namespace numweft::webgpu {
namespace {

/// Its structs change from one major version to the next.
constexpr uint32_t kMajorVersion = 27;

bool forked = false;

Api open_library() {
  // wgpu asks for the loader by its bare name, which finds one that is already open.
  if (const char* loader = std::getenv("NUMWEFT_VULKAN_LOADER")) const SharedLibrary opened(loader);
  const SharedLibrary library(NUMWEFT_WGPU_FILE);
  if (!library.is_open()) fail<DeviceError>("wgpu-native was not found ({})", library.failure());
  Api functions{};
#define NUMWEFT_FIND(name) library.find("wgpu" #name, functions.name);
  NUMWEFT_WGPU_FUNCTIONS(NUMWEFT_FIND)
#undef NUMWEFT_FIND
  // Some builds do not know their version, and give 0.
  if (const uint32_t major = functions.GetVersion() >> 24; major != 0 && major != kMajorVersion) {
    fail<DeviceError>("wgpu-native is version {}, but {} is needed", major, kMajorVersion);
  }
  vulkan::install_guard(reinterpret_cast<const void*>(functions.CreateInstance));
  call_at_fork({.in_child = [] { forked = true; }});
  return functions;
}

}  // namespace

const Api& api() {
  if (forked) {
    fail<DeviceError>(
        "webgpu cannot be used in a process that was forked after its parent had opened it; start "
        "the process with \"spawn\", or fork first");
  }
  static const Api kApi = open_library();
  return kApi;
}

bool is_forked_child() { return forked; }

}  // namespace numweft::webgpu
