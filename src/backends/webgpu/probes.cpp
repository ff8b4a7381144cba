#include "backends/webgpu/probes.h"

#include <array>

#include "backends/webgpu/library.h"
#include "backends/webgpu/printer.h"

namespace numweft::webgpu {

bool unpacks_float16_exactly(Queue& queue) {
  const std::string kernel = R"(
@group(0) @binding(0) var<storage, read_write> differs: atomic<u32>;
@compute @workgroup_size(256) fn main(@builtin(global_invocation_id) place: vec3<u32>) {
  let found = unpack2x16float(place.x).x;
  let wanted = widen_float16(place.x);
  if (bitcast<u32>(found) != bitcast<u32>(wanted) && !(is_nan(found) && is_nan(wanted))) {
    atomicStore(&differs, 1u);
  }
})";
  const auto release = [&](Buffer* buffer) { queue.release(buffer); };
  const std::unique_ptr<Buffer, decltype(release)> flag(queue.create_buffer(4), release);
  if (flag == nullptr) return false;
  uint32_t differs = 0;
  queue.write(flag->handle, 0, &differs, 4);
  const Pipeline pipeline =
      queue.create_pipeline(constants_of({}) + library_for(kernel) + kernel, "main",
                            std::array{WGPUBufferBindingType_Storage});
  queue.dispatch_alone(pipeline, {256, 1, 1},
                       std::array{WGPUBindGroupEntry{.buffer = flag->handle, .size = 4}});
  queue.release(pipeline);
  queue.read(&differs, flag->handle, 0, 4);
  return differs == 0;
}

}  // namespace numweft::webgpu
