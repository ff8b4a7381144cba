#include <bit>

#include "backends/cuda/printer.h"
#include "backends/cuda/tensor_cores.h"
#include "core/errors.h"

namespace numweft::cuda {
namespace {

constexpr int64_t kAlignment = 16;

/// The largest power of two, up to 16, that divides the address and the strides in bytes.
int alignment_of(const Matrices& matrices, int64_t also_elements) {
  const int64_t strides =
      matrices.batch_strides[0] | matrices.batch_strides[1] | matrices.row_stride | also_elements;
  const uint64_t bits = reinterpret_cast<uintptr_t>(matrices.address()) |
                        static_cast<uint64_t>(strides) * itemsize(matrices.dtype) | kAlignment;
  return 1 << std::countr_zero(bits);
}

bool has_whole_chunks(const Lines& lines, const InputForm& form) {
  return lines.length * itemsize(form.dtype) % kAlignment == 0 &&
         (lines.is_aligned() || lines.needs_repacking(form));
}

}  // namespace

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

InputForm::InputForm(const MatmulTask& task, MatmulKernel kernel) : dtype(task.a.dtype) {
  if (task.precision == Precision::kReduced && kernel == MatmulKernel::kWgmma) return;
  if (dtype == float32) {
    dtype = bfloat16;
    parts = 3;
  } else if (itemsize(dtype) == 1 && is_floating(dtype)) {
    dtype = float16;
  }
}

Lines::Lines(const Matrices& factor, int64_t outer, int64_t k, bool only_along_depth)
    : matrices(factor),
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

bool Lines::is_aligned() const {
  return matrices.column_stride == 1 && matrices.row_stride >= length &&
         matrices.batch_strides[0] >= 0 && matrices.batch_strides[1] >= 0 &&
         alignment_of(matrices, 0) == kAlignment;
}

bool Lines::needs_repacking(const InputForm& form) const {
  return form.dtype != float64 && (matrices.dtype != form.dtype || !is_aligned());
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
      group_end(task.groups != nullptr ? task.groups->ends.dtype() : bool_) {
  for (int i = 0; i < task.epilogue_operands.size(); ++i) {
    if (task.epilogue_operands[i].row_stride != 0) varies_by_row |= 1U << i;
    if (task.epilogue_operands[i].column_stride != 0) varies_by_column |= 1U << i;
  }
}

MemoKey TensorCoreKernel::key() const {
  return MemoKey(config.kernel, config.rows, config.columns, config.depth, config.stages,
                 config.cluster, config.ping_pong, input.dtype, input.parts, output, a_along_depth,
                 b_along_depth, whole_chunks, store_bytes, epilogue, varies_by_row,
                 varies_by_column, group_end);
}

std::string TensorCoreKernel::source() const {
  std::string formula;
  std::string result = "sum";
  // Four bits for each operand: its item size, if it is the same in every row.
  uint32_t column_operand_bytes = 0;
  if (epilogue != nullptr) {
    formula = print_epilogue("formula", *epilogue, output);
    for (int i = 0; i + 1 < epilogue->input_count(); ++i) {
      const DType dtype = epilogue->inputs[i + 1];
      const bool varies = has_axis(varies_by_row, i);
      result += fmt::format(", element.operand<{}, {}, {}>({})", type_name(dtype), varies,
                            has_axis(varies_by_column, i), i);
      if (!varies) column_operand_bytes |= static_cast<uint32_t>(itemsize(dtype) % 16) << 4 * i;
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
      "constexpr bool kIsGrouped = {};\n"
      "constexpr u32 kColumnOperandBytes = {};\n"
      "using Sum = {};\nusing GroupEnd = {};\n#define NUMWEFT_INPUT {}\n"
      "#include \"{}_gemm.cuh\"\n{}"
      "NUMWEFT_DEVICE Sum epilogue(Sum sum, const Element& element) {{ return {}; }}\n",
      config.rows, config.columns, config.depth, config.stages, config.cluster, config.threads,
      itemsize(output), store_bytes, input.parts, config.ping_pong, a_along_depth, b_along_depth,
      input.promotes(), input.dtype == bfloat16, output == bfloat16, whole_chunks,
      group_end != bool_,

      column_operand_bytes,
      is_wide                   ? "double"
      : is_integer(input.dtype) ? "int"
                                : "float",
      type_name(group_end), wgmma_input_name(input.dtype),
      is_wide ? "float64" : config.kernel_name(), formula, result);
}

}  // namespace numweft::cuda
