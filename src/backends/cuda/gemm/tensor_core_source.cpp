#include <bit>

#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/printer.h"
#include "base/errors.h"

namespace numweft::cuda {
namespace {

constexpr int64_t kAlignment = 16;

int64_t taps_of(const Patches& patches) { return patches.down.taps * patches.across.taps; }

bool has_whole_chunks(const Lines& lines, const InputForm& form) {
  if (lines.is_gathered) return true;
  return lines.length * itemsize(form.dtype) % kAlignment == 0 &&
         (lines.is_aligned() || lines.needs_repacking(form));
}

}  // namespace

int alignment_of(const Matrices& matrices, int64_t also_elements) {
  const int64_t strides =
      matrices.batch_strides[0] | matrices.batch_strides[1] | matrices.row_stride | also_elements;
  const uint64_t bits = reinterpret_cast<uintptr_t>(matrices.address()) |
                        static_cast<uint64_t>(strides) * itemsize(matrices.dtype) | kAlignment;
  return 1 << std::countr_zero(bits);
}

int64_t depth_by_taps(const MatmulTask& task) {
  const int64_t taps = taps_of(*task.patches);
  return taps * round_up(task.k / taps, 64);
}

std::string_view wgmma_input_name(DType dtype) {
  switch (dtype) {
    case float16: return "kFloat16";
    case bfloat16: return "kBfloat16";
    case float8_e4m3fn: return "kFloat8E4m3";
    case float8_e5m2: return "kFloat8E5m2";
    case int8: return "kInt8";
    case uint8: return "kUint8";
    case float32: return "kTf32";
    default: return "";
  }
}

InputForm::InputForm(const MatmulTask& task, MatmulKernel kernel)
    : dtype(task.a.dtype), by_taps(task.patches != nullptr && kernel == MatmulKernel::kWgmma) {
  if (task.precision == Precision::kReduced && kernel == MatmulKernel::kWgmma) return;
  if (dtype == float32) {
    dtype = bfloat16;
    parts = 3;
  } else if (itemsize(dtype) == 1 && is_floating(dtype)) {
    dtype = float16;
  }
}

Lines::Lines(const Matrices& factor, std::array<int64_t, 2> whole_batch, int64_t outer, int64_t k,
             bool only_along_depth)
    : matrices(factor),
      batch{factor.batch_strides[0] != 0 ? whole_batch[0] : 1,
            factor.batch_strides[1] != 0 ? whole_batch[1] : 1},
      count(outer),
      length(k),
      along_depth(only_along_depth || gpu::is_row_major(factor, outer, k)) {
  if (!along_depth) {
    matrices = factor.transposed();
    std::swap(count, length);
  }
  if (length == 1) matrices.column_stride = 1;
  if (count == 1) matrices.row_stride = round_up(length, kAlignment);
}

Lines Lines::of_a(const MatmulTask& task, const InputForm& form) {
  if (task.kept_places != nullptr) return {task.a, task.batch, task.m, task.k / 2, true};
  // A group may start on any row, and a copy only on 16 bytes.
  if (!form.by_taps)
    return {task.a, task.batch, task.m, task.k,
            form.needs_lines_along_depth() || task.groups != nullptr};
  const int64_t taps = taps_of(*task.patches);
  Matrices filters = task.a;
  filters.batch_strides = {task.a.batch_strides[1], task.a.column_stride};
  filters.column_stride *= taps;
  Lines lines(filters, {}, task.m, task.k / taps, true);
  lines.batch = {task.batch[1], taps};
  return lines;
}

Lines Lines::of_b(const MatmulTask& task, const InputForm& form) {
  if (task.patches == nullptr)
    return {task.b.transposed(), task.batch, task.n, task.k, form.needs_lines_along_depth()};
  const auto& [down, across] = *task.patches;
  Matrices images = task.b.transposed();
  images.row_stride = across.size > 1 ? across.step : down.step;
  Lines lines(images, task.batch, down.size * across.size, task.k / taps_of(*task.patches), true);
  lines.is_gathered = !form.by_taps;
  if (lines.is_gathered) lines.matrices = task.b;
  return lines;
}

bool Lines::is_aligned() const {
  return matrices.column_stride == 1 && matrices.row_stride >= length &&
         matrices.batch_strides[0] >= 0 && matrices.batch_strides[1] >= 0 &&
         alignment_of(matrices, 0) == kAlignment;
}

bool Lines::needs_repacking(const InputForm& form) const {
  if (is_gathered || form.dtype == float64) return false;
  return form.by_taps || matrices.dtype != form.dtype || !is_aligned();
}

TensorCoreKernel::TensorCoreKernel(const MatmulTask& task, const gpu::GemmConfig& chosen)
    : config(chosen),
      input(task, chosen.kernel),
      output(task.c.dtype),
      a_along_depth(Lines::of_a(task, input).along_depth),
      b_along_depth(Lines::of_b(task, input).along_depth),
      whole_chunks(chosen.kernel == MatmulKernel::kWgmma ||
                   (has_whole_chunks(Lines::of_a(task, input), input) &&
                    has_whole_chunks(Lines::of_b(task, input), input))),
      store_bytes(alignment_of(task.c, task.n)),
      epilogue(task.epilogue),
      operand_count(task.epilogue_operands.size()),
      group_end(task.groups != nullptr ? task.groups->ends.dtype() : bool_),
      has_patches(task.patches != nullptr),
      is_pruned(task.kept_places != nullptr) {
  const bool has_whole_boxes = task.n % 64 == 0 && input.dtype != float64;
  for (int i = 0; i < task.epilogue_operands.size(); ++i) {
    if (task.epilogue_operands[i].row_stride != 0) varies_by_row |= 1U << i;
    if (task.epilogue_operands[i].column_stride != 0) varies_by_column |= 1U << i;
    if (task.epilogue_operands[i].column_stride == 1 && has_whole_boxes) is_adjacent |= 1U << i;
  }
}

MemoKey TensorCoreKernel::key() const {
  return MemoKey(config.kernel, config.rows, config.columns, config.depth, config.stages,
                 config.cluster, config.ping_pong, config.tail.pieces > 0, input.dtype, input.parts,
                 output, a_along_depth, b_along_depth, whole_chunks, store_bytes, operand_count,
                 varies_by_row, varies_by_column, is_adjacent, group_end, has_patches, is_pruned);
}

std::string TensorCoreKernel::source() const {
  std::string formula;
  std::string result = "sum";
  // Four bits for each operand: its item size, if it is the same in every row.
  uint32_t column_operand_bytes = 0;
  if (epilogue != nullptr) {
    formula = print_epilogue("formula", *epilogue, output);
    for (int i = 0; i < operand_count; ++i) {
      const DType dtype = epilogue->inputs[i + 1];
      const bool varies = has_axis(varies_by_row, i);
      result += fmt::format(", element.operand<{}, {}, {}, {}>({})", type_name(dtype), varies,
                            has_axis(varies_by_column, i), has_axis(is_adjacent, i), i);
      if (!varies) column_operand_bytes |= static_cast<uint32_t>(itemsize(dtype) % 16) << 4 * i;
    }
    for (int i = 1 + operand_count; i < epilogue->input_count(); ++i) {
      result += fmt::format(", element.scalar<{}>({})", type_name(epilogue->inputs[i]),
                            i - 1 - operand_count);
    }
    result = "formula(" + result + ")";
  }
  const bool is_wide = input.dtype == float64;
  return fmt::format(
      "#include \"prelude.cuh\"\n"
      "constexpr int kRows = {}, kColumns = {}, kDepth = {}, kStages = {}, kCluster = {};\n"
      "constexpr int kThreads = {}, kOutputBytes = {}, kStoreBytes = {}, kParts = {};\n"
      "constexpr bool kPingPong = {}, kAAlongDepth = {}, kBAlongDepth = {}, kPromotes = {};\n"
      "constexpr bool kInputIsBfloat16 = {}, kOutputIsBfloat16 = {}, kWholeChunks = {};\n"
      "constexpr bool kIsGrouped = {}, kHasPatches = {}, kIsPruned = {}, kSharesTail = {};\n"
      "constexpr u32 kColumnOperandBytes = {};\n"
      "using Sum = {};\nusing GroupEnd = {};\n#define NUMWEFT_INPUT {}\n"
      "#include \"{}_gemm.cuh\"\n{}"
      "NUMWEFT_DEVICE Sum epilogue(Sum sum, const Element& element) {{ return {}; }}\n",
      config.rows, config.columns, config.depth, config.stages, config.cluster, config.threads,
      itemsize(output), store_bytes, input.parts, config.ping_pong, a_along_depth, b_along_depth,
      input.promotes(), input.dtype == bfloat16, output == bfloat16, whole_chunks,
      group_end != bool_, has_patches, is_pruned, config.tail.pieces > 0, column_operand_bytes,
      is_wide                   ? "double"
      : is_integer(input.dtype) ? "int"
                                : "float",
      type_name(group_end), wgmma_input_name(input.dtype),
      is_wide ? "float64" : config.kernel_name(), formula, result);
}

}  // namespace numweft::cuda
