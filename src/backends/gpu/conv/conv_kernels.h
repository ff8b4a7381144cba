#pragma once

// The portable convolution kernels, and what they share.

#include <optional>

#include "backends/gpu/addressing.h"
#include "primitives/conv.h"

namespace numweft::gpu {

/// Split-K: `count` shares of each sum, which lie `stride` elements apart.
struct Splits {
  int64_t count = 1;
  int64_t stride = 0;
};

/// A channels-last workspace for the shares of a task's sums.
struct PartialSums {
  PartialSums(Backend& backend, const ConvTask& task, int64_t count);

  Tensor buffer;
  /// The first share.
  Access sums;
  Splits splits;
};

/// Adds the shares in a fixed order, runs the task's epilogue, and stores its result.
void join_partial_sums(GpuBackend& backend, const ConvTask& task, const Access& sums,
                       const Splits& splits);

/// Implicit GEMM by ordinary multiply-adds, which takes any task.
void convolve_in_tiles(GpuBackend& backend, const ConvTask& task);
/// The same, storing `splits` shares in the result. It does nothing unless the first int32 of
/// `condition` is set when it starts.
void convolve_in_tiles_if(const Tensor& condition, GpuBackend& backend, const ConvTask& task,
                          const Splits& splits);

/// Whether a group has so few channels and filters that tiles of a product would be mostly empty.
bool has_small_groups(const ConvTask& task);
/// Runs a task of small groups with no matrix product, or says that it cannot.
bool convolve_directly(GpuBackend& backend, const ConvTask& task);

/// Computes the gradient of images of few channels as a product and then col2im, or says that the
/// task does not suit that.
bool convolve_and_fold(GpuBackend& backend, const ConvTask& task);

/// int32 if every offset and position of the task fits it, and otherwise int64.
DType index_type_of(const ConvTask& task, const Splits& splits = {});

/// The last steps of a kernel: the epilogue with its bias, and the cast to the result's dtype.
class Finisher {
 public:
  Finisher(KernelBuilder& builder, const ConvTask& task, DType index_type, int rank = kConvRank);
  static void pass(Arguments& arguments, const std::optional<Access>& bias);
  /// The kernel for `key`, which need not cover anything that a finisher reads of the task.
  static const CompiledKernel& kernel(GpuBackend& backend, const ConvTask& task, MemoKey key,
                                      FunctionRef<ir::Kernel()> build);

  /// `place` has the leading coordinates of the sum, as far as the bias depends on them.
  Value operator()(Value sum, const Values& place) const;

 private:
  const ir::Formula* epilogue_;
  DType result_;
  std::optional<Operand> bias_;
};

/// The widest of 4, 2 and 1 that divides `count`.
inline int chunk_width(int64_t count) { return count % 4 == 0 ? 4 : count % 2 == 0 ? 2 : 1; }

/// A chunk cast to `dtype`, or zeros where it is not inside the array.
Values load_or_zeros(const Operand& array, Value offset, int width, Value is_inside, DType dtype);

}  // namespace numweft::gpu
