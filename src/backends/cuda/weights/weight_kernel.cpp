// Chooses the shape of the kernel for a product with weights, and writes its source.

#include "backends/cuda/weights/weight_kernel.h"

#include <algorithm>

#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/printer.h"
#include "base/errors.h"

namespace numweft::cuda {
namespace {

/// With more rows, it is faster to write a dequantised copy and multiply by that.
constexpr int64_t kMostMmaRows = 192;
constexpr int64_t kMostWgmmaRows = 1024;

std::string_view stored_name(const WeightProductTask& task) {
  switch (task.weights.dtype) {
    case uint32: return "kBlocks";
    case int8: return "kInt8";
    case uint8: return "kUint8";
    case float8_e4m3fn: return "kFloat8E4m3";
    case float8_e5m2: return "kFloat8E5m2";
    default: return "kAsX";
  }
}

bool suits_wgmma(const WeightProductTask& task, const gpu::Hardware& hardware) {
  return hardware.capability == 90 && is_half(task.x.dtype) && task.format &&
         task.group_ends == nullptr && task.k % 64 == 0 && task.x.row_stride >= task.k;
}

int piece_groups(const WeightProductTask& task) {
  return task.format ? layout_of(*task.format).groups : 2 / itemsize(task.weights.dtype);
}

WeightSchedule wgmma_schedule(const WeightProductTask& task, const gpu::Hardware& hardware) {
  WeightSchedule schedule{.is_wgmma = true,
                          .rows = round_up(task.m, 128) % 256 == 0 || task.m > 640 ? 256 : 128,
                          .warps_across = 8,
                          .warps_deep = 1,
                          .step_groups = std::max(4, piece_groups(task)),
                          .resident_blocks = 1,
                          .x_stages = 5};
  // Larger clusters do not all fit the card at once.
  if (2 * schedule.blocks(task) <= hardware.processors) schedule.splits = 2;
  if (schedule.shared_bytes(task, schedule.rows) > hardware.shared_bytes - 1024)
    schedule.stages = 2;
  return schedule;
}

/// Small blocks, several to a multiprocessor, so that those of the next kernel can wait beside them
/// with their first weights loaded.
void shape_for_few_rows(WeightSchedule& schedule, const WeightProductTask& task, int64_t rows) {
  const int bits =
      task.format ? layout_of(*task.format).code_bits : 8 * itemsize(task.weights.dtype);
  // A step is about 2 KB of a tile.
  schedule.step_groups = bits < 8 ? 8 : 32 / bits;
  // With several rows, a warp would copy more of x than of weights, unless it shared x.
  schedule.warps_across = rows > 2 && bits <= 8 ? 2 : 1;
  schedule.warps_deep = 8 / schedule.warps_across;
  schedule.resident_blocks = rows > 2 || bits == 16 ? 2 : 3;
  // This format is simple enough to decode in the 64 registers that a fourth block leaves.
  if (rows == 1 && task.format == BlockFormat::kQ4_0) schedule.resident_blocks = 4;
}

/// One wide block for each multiprocessor, since every block reads all the rows of x.
void shape_for_many_rows(WeightSchedule& schedule, const WeightProductTask& task,
                         const gpu::Hardware& hardware) {
  const bool is_dense = itemsize(task.weights.dtype) == 2;
  const bool has_few_bits = task.format && layout_of(*task.format).code_bits < 8;
  // Two tiles share each fragment of x that a warp reads.
  schedule.tiles = is_dense ? 1 : 2;
  schedule.step_groups = std::max(has_few_bits && schedule.rows == 32 ? 4 : 2, piece_groups(task));
  schedule.resident_blocks = 1;
  const int64_t strips =
      ceil_div(task.tiles(), schedule.tiles) * std::min(schedule.slots(task), task.m);
  // A split halves the x that a block reads, which pays for the cluster only if that is much.
  if (hardware.capability >= 90 && schedule.rows * task.k >= 1 << 18 && schedule.rows > 16 &&
      strips <= int64_t{2} * hardware.processors)
    schedule.splits = 2;
  schedule.warps_across = static_cast<int>(
      std::min<int64_t>(ceil_div(strips * schedule.splits, hardware.processors), 8));
  schedule.warps_deep = (is_dense || schedule.rows == 64 ? 8 : 16) / schedule.warps_across;
}

WeightSchedule mma_schedule(const WeightProductTask& task, const gpu::Hardware& hardware,
                            int parts) {
  const int64_t rows = power_of_two_above(parts * ceil_div(task.m, task.groups()));
  WeightSchedule schedule{.parts = parts,
                          .rows = static_cast<int>(std::clamp<int64_t>(rows, 8, 64))};
  const int64_t held = task.group_ends != nullptr ? schedule.rows : rows;
  if (rows <= 8) {
    shape_for_few_rows(schedule, task, held);
  } else {
    shape_for_many_rows(schedule, task, hardware);
  }
  const auto fits = [&] {
    return schedule.shared_bytes(task, held) <=
           hardware.shared_bytes / schedule.resident_blocks - 1024;
  };
  schedule.stages = 2;
  while (!fits() && schedule.warps_deep > 1) schedule.warps_deep /= 2;
  while (!fits() && schedule.warps_across > 1) schedule.warps_across /= 2;
  schedule.stages = 6;
  while (!fits() && schedule.stages > 2) --schedule.stages;
  return schedule;
}

}  // namespace

int WeightSchedule::shared_bytes(const WeightProductTask& task, int64_t live_rows) const {
  const int held = static_cast<int>(std::min<int64_t>(live_rows, rows));
  const int sums = warps_deep * held * 4 * (columns() + 8);
  const int depth = step_groups * kGroupWeights;
  const int weights = columns() * (task.format ? depth / layout_of(*task.format).weights() *
                                                     layout_of(*task.format).bytes()
                                               : depth * itemsize(task.weights.dtype) + 32);
  // The boxes of x start at a multiple of 1,024 bytes.
  if (is_wgmma) return 1024 + std::max(sums, x_stages * rows * 128 + stages * weights);
  const int padding = task.format ? 32 : itemsize(task.weights.dtype) == 2 ? 64 : 16;
  return std::max(sums, warps_deep * stages * (weights + held * (2 * depth + padding)));
}

std::optional<WeightSchedule> schedule_weight_product(const WeightProductTask& task,
                                                      const gpu::Hardware& hardware) {
  if (hardware.capability < 80 || std::max(task.m, task.k) > INT32_MAX / 4) return std::nullopt;
  const int64_t rows = ceil_div(task.m, task.groups());
  const int parts = task.x.dtype == float32 ? 3 : 1;
  // The portable kernel keeps up with two rows of float32, and bfloat16 does not hold float16.
  if (parts > 1 && (rows <= 2 || task.weights.dtype == float16)) return std::nullopt;
  const bool is_wgmma = rows > kMostDecodingRows && suits_wgmma(task, hardware);
  if (parts * rows > (is_wgmma ? kMostWgmmaRows : kMostMmaRows)) return std::nullopt;
  return is_wgmma ? wgmma_schedule(task, hardware) : mma_schedule(task, hardware, parts);
}

void offer_weight_kernel(gpu::GemmChooser& chooser) {
  // One row is faster as a reduction. More rows are faster in the tiles of the ordinary kernels,
  // and so are short sums with columns enough to fill the card with those.
  const MatmulTask& task = chooser.task();
  if (task.m == 1 || task.m > 32 || task.k < 512 || (task.k < 2048 && task.n > 4608)) return;
  // With over 16 rows, wgmma is about 5% faster on large weights, and more so on short sums. By
  // itself it often is with fewer, but in a model this kernel gains more from merged launches.
  if (chooser.hardware().capability == 90 && task.m > 16 &&
      (task.n * task.k > 1 << 25 || task.k < 2048))
    return;
  const std::optional<WeightProductTask> product = as_weight_product(task);
  if (!product) return;
  const std::optional<WeightSchedule> schedule =
      schedule_weight_product(*product, chooser.hardware());
  // It hardly splits k among blocks, so a long product needs enough columns to fill the card.
  if (!schedule || (task.k > 4096 ? 3 : 5) * schedule->blocks(*product) <
                       int64_t{2} * chooser.hardware().processors)
    return;
  chooser.offer({.kernel = MatmulKernel::kWmma,
                 .rows = schedule->rows,
                 .columns = schedule->columns(),
                 .depth = schedule->step_groups * kGroupWeights,
                 .streams_weights = true},
                0);
}

KernelConstants weight_constants(const WeightProductTask& task, const WeightSchedule& schedule) {
  const bool stores_runs =
      schedule.rows > 8 && task.n % 4 == 0 && alignment_of(task.c, 0) >= 4 * itemsize(task.c.dtype);
  return {schedule.is_wgmma ? "weight_wgmma.cuh" : "weight_gemm.cuh",
          {{"kIsBfloat16", task.x.dtype != float16},
           {"NUMWEFT_STORED", stored_name(task)},
           {"kFormat", static_cast<int>(task.format.value_or(BlockFormat{}))},
           {"kStepGroups", schedule.step_groups},
           {"kRows", schedule.rows},
           {"kParts", schedule.parts},
           {"kTiles", schedule.tiles},
           {"kWarpsAcross", schedule.warps_across},
           {"kWarpsDeep", schedule.warps_deep},
           {"kSplits", schedule.splits},
           {"kResidentBlocks", schedule.resident_blocks},
           {"kXStages", schedule.x_stages},
           {"kStages", schedule.stages},
           {"kStoreRun", stores_runs ? 4 : 1},
           {"kIsGrouped", task.group_ends != nullptr},
           {"Output", task.c.dtype},
           {"kOutputIsBfloat16", task.c.dtype == bfloat16},
           {"kEpilogueOperands", task.epilogue.operands.size()}}};
}

std::string problems_definition(int count) {
  return fmt::format("constexpr int kProblems = {};\n", count);
}

std::string weight_source(const WeightProductTask& task, const KernelConstants& constants) {
  std::string text = constants.source();
  std::string result = "sum";
  if (const ir::Formula* formula = task.epilogue.formula) {
    text += print_epilogue("formula", *formula, task.c.dtype);
    for (int i = 1; i < formula->input_count(); ++i)
      result += fmt::format(", element.input<{}, {}>()", type_name(formula->inputs[i]), i - 1);
    result = "formula(" + result + ")";
  }
  return text +
         fmt::format(
             "NUMWEFT_DEVICE float epilogue(float sum, const Element& element) {{ return {}; }}\n",
             result);
}

}  // namespace numweft::cuda
