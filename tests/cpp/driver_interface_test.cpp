// Holds our declarations of the driver's interface to NVIDIA's.

#include <cuda.h>
#include <gtest/gtest.h>

#include <vector>

#include "backends/cuda/runtime/driver.h"

namespace numweft::cuda {
namespace {

/// The size of each parameter, negative for a pointer.
template <class Result, class... Parameters>
std::vector<int> parameter_sizes(Result (* /*function*/)(Parameters...)) {
  return {std::is_pointer_v<Parameters> ? -1 : static_cast<int>(sizeof(Parameters))...};  // NOLINT
}

TEST(DriverInterface, FunctionsTakeTheSameParameters) {
#define NUMWEFT_COMPARE(name, symbol, ...)                                                     \
  EXPECT_EQ(parameter_sizes(decltype(Driver::name){}), parameter_sizes(decltype(&(symbol)){})) \
      << #symbol;
  NUMWEFT_DRIVER_FUNCTIONS(NUMWEFT_COMPARE)
  NUMWEFT_NEWER_DRIVER_FUNCTIONS(NUMWEFT_COMPARE)
#undef NUMWEFT_COMPARE
}

TEST(DriverInterface, StructsHaveTheSameLayout) {
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
  EXPECT_EQ(offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
  EXPECT_EQ(sizeof(RawTensorMap), sizeof(CUtensorMap));
  EXPECT_EQ(sizeof(ProgrammaticEdge), sizeof(CUgraphEdgeData));
  EXPECT_EQ(offsetof(ProgrammaticEdge, type), offsetof(CUgraphEdgeData, type));
  EXPECT_EQ(sizeof(WhileNode), sizeof(CUgraphNodeParams));
  EXPECT_EQ(offsetof(WhileNode, condition), offsetof(CUgraphNodeParams, conditional.handle));
  EXPECT_EQ(offsetof(WhileNode, bodies), offsetof(CUgraphNodeParams, conditional.phGraph_out));
  EXPECT_EQ(sizeof(KernelNode), sizeof(CUDA_KERNEL_NODE_PARAMS_v2));
  EXPECT_EQ(offsetof(KernelNode, shared_bytes),
            offsetof(CUDA_KERNEL_NODE_PARAMS_v2, sharedMemBytes));
  EXPECT_EQ(offsetof(KernelNode, arguments), offsetof(CUDA_KERNEL_NODE_PARAMS_v2, kernelParams));
}

TEST(DriverInterface, ConstantsHaveTheSameValues) {
  const auto same = [](auto ours, auto theirs) {
    EXPECT_EQ(static_cast<int>(ours), static_cast<int>(theirs));
  };
  same(kInvalidValue, CUDA_ERROR_INVALID_VALUE);
  same(ProgrammaticEdge().from_port, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
  same(ProgrammaticEdge().type, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
  same(WhileNode().node_type, CU_GRAPH_NODE_TYPE_CONDITIONAL);
  same(WhileNode().conditional_type, CU_GRAPH_COND_TYPE_WHILE);
  same(WhileNode::kResetsCondition, CU_GRAPH_COND_ASSIGN_DEFAULT);
  same(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
  same(kNotReady, CUDA_ERROR_NOT_READY);
  same(PointerAttribute::kCard, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  same(PointerAttribute::kAllocationBytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
  same(kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
  same(kEventWithoutTiming, CU_EVENT_DISABLE_TIMING);
  same(kStaticSharedBytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  same(kMostDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  same(Attribute::kClockKilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  same(Attribute::kMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  same(Attribute::kMemoryClockKilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  same(Attribute::kMemoryBusBits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  same(Attribute::kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  same(Attribute::kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  same(Attribute::kSharedBytesPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  same(LaunchAttribute::kClusterShape, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  same(LaunchAttribute::kCooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
  same(LaunchAttribute::kOverlapEarlierKernel,
       CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  same(RawTensorMap::kUint16, CU_TENSOR_MAP_DATA_TYPE_UINT16);
  same(RawTensorMap::kUint32, CU_TENSOR_MAP_DATA_TYPE_UINT32);
  same(RawTensorMap::kUint8, CU_TENSOR_MAP_DATA_TYPE_UINT8);
  same(RawTensorMap::kUint64, CU_TENSOR_MAP_DATA_TYPE_UINT64);
  same(RawTensorMap::kTf32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
  same(RawTensorMap::kSwizzle128, CU_TENSOR_MAP_SWIZZLE_128B);
  same(RawTensorMap::kPromoteTo128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
}

}  // namespace
}  // namespace numweft::cuda
