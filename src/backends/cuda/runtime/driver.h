#pragma once

// The part of the CUDA driver's interface that we call. Declaring it here means that building needs
// no toolkit. A test holds the numbers and layouts to NVIDIA's cuda.h.

#include <array>
#include <cstddef>
#include <cstdint>

namespace numweft::cuda {

using Status = int;
using DeviceAddress = uint64_t;
using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using ModuleHandle = struct OpaqueModule*;
using LoadedFunction = struct OpaqueFunction*;
using GraphHandle = struct OpaqueGraph*;
using GraphNodeHandle = struct OpaqueGraphNode*;
using ExecutableHandle = struct OpaqueExecutable*;

inline constexpr Status kInvalidValue = 1;
inline constexpr Status kOutOfMemory = 2;
inline constexpr Status kNotReady = 600;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr int kStaticSharedBytes = 1;
inline constexpr int kMostDynamicSharedBytes = 8;

enum class Attribute : int {  // NOLINT(performance-enum-size): the driver's size
  kClockKilohertz = 13,
  kMultiprocessors = 16,
  kMemoryClockKilohertz = 36,
  kMemoryBusBits = 37,
  kCapabilityMajor = 75,
  kCapabilityMinor = 76,
  kSharedBytesPerBlock = 97,
};

enum class PointerAttribute : int {  // NOLINT(performance-enum-size): the driver's size
  /// The device ordinal, as an int.
  kCard = 9,
  /// The size of the whole allocation that the pointer lies in, as a size_t.
  kAllocationBytes = 12,
};

struct LaunchAttribute {
  static constexpr int kCooperative = 2;
  static constexpr int kClusterShape = 4;
  static constexpr int kOverlapEarlierKernel = 6;

  int id;
  alignas(8) std::array<unsigned, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  StreamHandle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNode {
  LoadedFunction function;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void** arguments;
  void** extra = nullptr;
  void* kernel = nullptr;
  ContextHandle context = nullptr;
};

/// The kind of an edge in a graph. These values let a kernel start while the one before it ends.
struct ProgrammaticEdge {
  uint8_t from_port = 1;
  uint8_t to_port = 0;
  uint8_t type = 1;
  std::array<uint8_t, 5> reserved{};
};

/// A conditional node that runs its body for as long as its condition is not 0.
struct WhileNode {
  /// Makes each launch of the graph start the condition at its first value.
  static constexpr unsigned kResetsCondition = 1;

  int node_type = 13;
  std::array<int, 3> reserved{};
  uint64_t condition = 0;
  int conditional_type = 1;
  unsigned body_count = 1;
  /// The driver sets this.
  GraphHandle* bodies = nullptr;
  ContextHandle context = nullptr;
  std::array<int64_t, 26> unused{};
};

struct alignas(64) RawTensorMap {
  static constexpr int kUint8 = 0;
  static constexpr int kUint16 = 1;
  static constexpr int kUint32 = 2;
  static constexpr int kUint64 = 4;
  static constexpr int kTf32 = 11;
  static constexpr int kSwizzle64 = 2;
  static constexpr int kSwizzle128 = 3;
  static constexpr int kPromoteTo128 = 2;

  static constexpr int type_of_size(int bytes) {
    return bytes == 1 ? kUint8 : bytes == 2 ? kUint16 : bytes == 4 ? kUint32 : kUint64;
  }

  std::array<uint64_t, 16> opaque;
};

// Our name, the driver's, and the parameters.
#define NUMWEFT_DRIVER_FUNCTIONS(X)                                                                \
  X(initialize, cuInit, unsigned)                                                                  \
  X(version, cuDriverGetVersion, int*)                                                             \
  X(error_name, cuGetErrorName, Status, const char**)                                              \
  X(error_text, cuGetErrorString, Status, const char**)                                            \
  X(device_count, cuDeviceGetCount, int*)                                                          \
  X(device, cuDeviceGet, int*, int)                                                                \
  X(device_name, cuDeviceGetName, char*, int, int)                                                 \
  X(device_attribute, cuDeviceGetAttribute, int*, Attribute, int)                                  \
  X(device_memory, cuDeviceTotalMem_v2, size_t*, int)                                              \
  X(retain_primary_context, cuDevicePrimaryCtxRetain, ContextHandle*, int)                         \
  X(current_context, cuCtxGetCurrent, ContextHandle*)                                              \
  X(set_context, cuCtxSetCurrent, ContextHandle)                                                   \
  X(synchronize_context, cuCtxSynchronize, void)                                                   \
  X(allocate, cuMemAlloc_v2, DeviceAddress*, size_t)                                               \
  X(free, cuMemFree_v2, DeviceAddress)                                                             \
  X(memory_info, cuMemGetInfo_v2, size_t*, size_t*)                                                \
  X(pointer_attribute, cuPointerGetAttribute, void*, PointerAttribute, DeviceAddress)              \
  X(allocate_pinned, cuMemHostAlloc, void**, size_t, unsigned)                                     \
  X(copy_to_device, cuMemcpyHtoDAsync_v2, DeviceAddress, const void*, size_t, StreamHandle)        \
  X(copy_to_host, cuMemcpyDtoHAsync_v2, void*, DeviceAddress, size_t, StreamHandle)                \
  X(create_stream, cuStreamCreate, StreamHandle*, unsigned)                                        \
  X(synchronize_stream, cuStreamSynchronize, StreamHandle)                                         \
  X(query_stream, cuStreamQuery, StreamHandle)                                                     \
  X(stream_wait, cuStreamWaitEvent, StreamHandle, EventHandle, unsigned)                           \
  X(create_event, cuEventCreate, EventHandle*, unsigned)                                           \
  X(destroy_event, cuEventDestroy_v2, EventHandle)                                                 \
  X(record_event, cuEventRecord, EventHandle, StreamHandle)                                        \
  X(synchronize_event, cuEventSynchronize, EventHandle)                                            \
  X(query_event, cuEventQuery, EventHandle)                                                        \
  X(time_between, cuEventElapsedTime, float*, EventHandle, EventHandle)                            \
  X(create_graph, cuGraphCreate, GraphHandle*, unsigned)                                           \
  X(destroy_graph, cuGraphDestroy, GraphHandle)                                                    \
  X(add_kernel_node, cuGraphAddKernelNode_v2, GraphNodeHandle*, GraphHandle,                       \
    const GraphNodeHandle*, size_t, const KernelNode*)                                             \
  X(set_node_attribute, cuGraphKernelNodeSetAttribute, GraphNodeHandle, int, const void*)          \
  X(instantiate_graph, cuGraphInstantiateWithFlags, ExecutableHandle*, GraphHandle, uint64_t)      \
  X(update_kernel_node, cuGraphExecKernelNodeSetParams_v2, ExecutableHandle, GraphNodeHandle,      \
    const KernelNode*)                                                                             \
  X(launch_graph, cuGraphLaunch, ExecutableHandle, StreamHandle)                                   \
  X(destroy_executable, cuGraphExecDestroy, ExecutableHandle)                                      \
  X(load_module, cuModuleLoadData, ModuleHandle*, const void*)                                     \
  X(find_function, cuModuleGetFunction, LoadedFunction*, ModuleHandle, const char*)                \
  X(module_of, cuFuncGetModule, ModuleHandle*, LoadedFunction)                                     \
  X(unload_module, cuModuleUnload, ModuleHandle)                                                   \
  X(function_attribute, cuFuncGetAttribute, int*, int, LoadedFunction)                             \
  X(set_function_attribute, cuFuncSetAttribute, LoadedFunction, int, int)                          \
  X(launch, cuLaunchKernelEx, const LaunchConfig*, LoadedFunction, void**, void**)                 \
  X(encode_tensor_map, cuTensorMapEncodeTiled, RawTensorMap*, int, unsigned, void*,                \
    const uint64_t*, const uint64_t*, const unsigned*, const unsigned*, int, int, int, int)        \
  X(encode_pixel_map, cuTensorMapEncodeIm2col, RawTensorMap*, int, unsigned, void*,                \
    const uint64_t*, const uint64_t*, const int*, const int*, unsigned, unsigned, const unsigned*, \
    int, int, int, int)

// These are null in older drivers: the first before CUDA 12.5, and the others before 12.3.
#define NUMWEFT_NEWER_DRIVER_FUNCTIONS(X)                                                    \
  X(record_context_event, cuCtxRecordEvent, ContextHandle, EventHandle)                      \
  X(add_edges, cuGraphAddDependencies_v2, GraphHandle, const GraphNodeHandle*,               \
    const GraphNodeHandle*, const ProgrammaticEdge*, size_t)                                 \
  X(create_condition, cuGraphConditionalHandleCreate, uint64_t*, GraphHandle, ContextHandle, \
    unsigned, unsigned)                                                                      \
  X(add_node, cuGraphAddNode_v2, GraphNodeHandle*, GraphHandle, const GraphNodeHandle*,      \
    const void*, size_t, WhileNode*)

struct Driver {
#define NUMWEFT_MEMBER(name, symbol, ...) Status (*name)(__VA_ARGS__);
  NUMWEFT_DRIVER_FUNCTIONS(NUMWEFT_MEMBER)
  NUMWEFT_NEWER_DRIVER_FUNCTIONS(NUMWEFT_MEMBER)
#undef NUMWEFT_MEMBER
};

/// Opens the driver on the first call. A DeviceError says why it cannot, as in a forked child.
const Driver& driver();

/// Whether this process was forked from one that had opened the driver.
bool is_forked_child();

[[noreturn]] void throw_driver_error(Status status, const char* doing);

/// Throws on failure. `doing` completes the message "the CUDA driver failed while ...".
inline void check(Status status, const char* doing) {
  if (status != 0) throw_driver_error(status, doing);
}

}  // namespace numweft::cuda
