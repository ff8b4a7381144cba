#pragma once

#include <optional>

#include "backends/cuda/kernel_constants.h"
#include "backends/gpu/gemm/gemm_choice.h"
#include "primitives/weight_product.h"

namespace numweft::cuda {

/// Which kernel takes a product with weights, and how it shares out the work. weight_results.cuh
/// says what each number means.
struct WeightSchedule {
  /// Whether it is weight_wgmma.cuh, and not weight_gemm.cuh.
  bool is_wgmma = false;
  int parts = 1;
  int rows = 8;
  int tiles = 1;
  int warps_across = 1;
  int warps_deep = 8;
  int splits = 1;
  int step_groups = 4;
  int resident_blocks = 2;
  int x_stages = 0;
  int stages = 3;

  int columns() const { return kWeightTileRows * tiles * warps_across; }
  /// How many blocks, or clusters of them, share each run of columns.
  int64_t slots(const WeightProductTask& task) const {
    return task.group_ends != nullptr ? task.groups() + 1 : ceil_div(task.m, rows / parts);
  }
  int64_t blocks(const WeightProductTask& task) const {
    return ceil_div(task.n, columns()) * slots(task) * splits;
  }
  int threads() const { return 32 * warps_across * warps_deep; }
  /// For a block that has at most so many rows.
  int shared_bytes(const WeightProductTask& task, int64_t live_rows) const;
  const char* entry_name() const { return is_wgmma ? "weight_wgmma" : "weight_gemm"; }
};

/// Nothing if the tensor cores cannot take the task, or something else is faster.
std::optional<WeightSchedule> schedule_weight_product(const WeightProductTask& task,
                                                      const gpu::Hardware& hardware);

KernelConstants weight_constants(const WeightProductTask& task, const WeightSchedule& schedule);
/// The constants, the kernel, and the task's epilogue. It needs `problems_definition` before it.
std::string weight_source(const WeightProductTask& task, const KernelConstants& constants);

/// Makes a kernel take so many products in one launch.
std::string problems_definition(int count);

/// An ordinary product of 2 to 32 rows with 16-bit weights can use the same kernel. The
/// configuration that is offered has `streams_weights` set.
void offer_weight_kernel(gpu::GemmChooser& chooser);

}  // namespace numweft::cuda
