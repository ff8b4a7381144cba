#include <bit>
#include <limits>

#include "backends/cuda/gemm/compact_choice.h"
#include "backends/cuda/gemm/tensor_cores.h"
#include "backends/cuda/gemm/warp_choice.h"
#include "backends/cuda/kernels/gemm_problem.cuh"
#include "backends/cuda/printer.h"
#include "base/errors.h"
#include "ir/formula.h"

namespace numweft::cuda {
namespace {

constexpr int64_t kAlignment = 16;

bool has_whole_chunks(const OperandLayout& layout, const InputForm& form) {
  return layout.length * itemsize(form.dtype) % kAlignment == 0 &&
         (layout.is_aligned() || layout.needs_repacking(form));
}

/// What the kernel knows of the epilogue's operands when it is compiled. Each mask has a bit for
/// each operand.
struct EpilogueLayout {
  uint32_t varies_by_row = 0;
  uint32_t varies_by_column = 0;
  /// Its columns are adjacent, and no box of the result crosses the last of them.
  uint32_t is_adjacent = 0;
  /// Four bits for each operand: its item size if it is the same in every row or in every column,
  /// or else 0.
  uint32_t vector_operand_bytes = 0;

  EpilogueLayout(const MatmulTask& task, int columns) {
    const bool has_whole_boxes = task.n % 64 == 0 && columns % 64 == 0;
    for (int i = 0; i < task.epilogue().operands.size(); ++i) {
      const Matrices& operand = task.epilogue().operands[i];
      const auto bytes = static_cast<uint32_t>(itemsize(operand.dtype) % 16);
      if (operand.row_stride != 0) varies_by_row |= 1U << i;
      if (operand.row_stride == 0 || operand.column_stride == 0)
        vector_operand_bytes |= bytes << 4 * i;
      if (operand.column_stride != 0) varies_by_column |= 1U << i;
      if (operand.column_stride == 1 && has_whole_boxes) is_adjacent |= 1U << i;
    }
  }
};

/// gemm_tile.cuh says what each of them means.
KernelConstants constants_of(const MatmulTask& task, const gpu::GemmConfig& config,
                             const InputForm& input, int store_bytes) {
  const bool is_wgmma = config.kernel == MatmulKernel::kWgmma;
  const bool is_float64 = input.dtype == float64;
  const bool is_grouped = task.a.is<RowGroups>();
  const OperandLayout a = OperandLayout::of_a(task, input);
  const OperandLayout b = OperandLayout::of_b(task, input);
  const EpilogueLayout epilogue(
      task, is_wgmma ? config.columns / groups_across(config.rows) : config.columns);
  return {kernel_header(config, input.dtype),
          {{"kRows", config.rows},
           {"kColumns", config.columns},
           {"kDepth", config.depth},
           {"kStages", config.stages},
           {"kCluster", config.cluster},
           {"kClusterAcross", config.cluster_across},
           {"kIsSwapped", config.is_swapped},
           {"kThreads", config.threads},
           {"kPingPong", config.ping_pong},
           {"kUsesStreamK", config.stream_k.pieces > 0},
           {"kTeamDown", config.team_down},
           {"kTeamAcross", config.team_across},
           {"kAIsOneRun", is_one_run(a, config, config.rows)},
           {"kBIsOneRun", is_one_run(b, config, config.columns)},
           {"Factor", input.dtype},
           {"NUMWEFT_INPUT", wgmma_input_name(input.dtype)},
           {"kInputIsBfloat16", input.dtype == bfloat16},
           {"NUMWEFT_SPLIT", split_name(input.split)},
           {"kPromotes", input.promotes()},
           {"kAIsKMajor", a.is_k_major},
           {"kBIsKMajor", b.is_k_major},
           {"kWholeChunks", is_wgmma || config.team_down > 0 ||
                                (has_whole_chunks(a, input) && has_whole_chunks(b, input))},
           {"kIsGrouped", is_grouped},
           {"kGroupsDepth", task.a.is<DepthGroups>()},
           {"GroupEnd", task.groups() != nullptr ? task.groups()->ends->dtype() : bool_},
           {"kScalesBlocks", task.a.is<BlockScaled>()},
           {"kIsSparse", task.a.is<TwoOfFour>()},
           {"Sum", is_float64                ? float64
                   : is_integer(input.dtype) ? int32
                                             : float32},
           {"Output", task.c.dtype},
           {"kOutputBytes", itemsize(task.c.dtype)},
           {"kOutputIsBfloat16", task.c.dtype == bfloat16},
           {"kStoreBytes", store_bytes},
           {"kEpilogueOperands", task.epilogue().operands.size()},
           {"kVariesByRow", epilogue.varies_by_row},
           {"kVariesByColumn", epilogue.varies_by_column},
           {"kIsAdjacent", epilogue.is_adjacent},
           {"kVectorOperandBytes", epilogue.vector_operand_bytes}}};
}

/// A group may start anywhere along k, but a copy must start on 16 bytes. So where groups cut k,
/// both operands are MN-major. `lines` is k by `outer`.
OperandLayout across_depth(const Matrices& lines, const MatmulTask& task, int64_t outer) {
  OperandLayout layout(lines, task.batch, task.k, outer, true);
  layout.is_k_major = false;
  return layout;
}

/// hopper.cuh has wgmma only for multiples of 64 columns. This defines one more with its macros.
std::string print_wgmma(DType dtype, int columns) {
  const int count = columns / 2;
  const std::string_view factor = dtype == float16         ? "f16"
                                  : dtype == bfloat16      ? "bf16"
                                  : dtype == float8_e4m3fn ? "e4m3"
                                  : dtype == float8_e5m2   ? "e5m2"
                                  : dtype == int8          ? "s8"
                                  : dtype == uint8         ? "u8"
                                                           : "tf32";
  std::string slots = "%0";
  std::string sums = "as(sums[0])";
  for (int i = 1; i < count; ++i) {
    slots += fmt::format(", %{}", i);
    sums += fmt::format(", as(sums[{}])", i);
  }
  const std::string after = fmt::format(
      R"("%{0}, %{1}", "%{2}", ", %{3}, %{4}", "{{%{0}, %{1}, %{2}, %{3}}}, %{4}", "%{5}", ", %{6}")",
      count, count + 1, count + 2, count + 3, count + 4, count + 5, count + 6);
  return fmt::format(R"(#include "numweft/cuda/hopper.cuh"
#define NUMWEFT_SLOTS_OWN "{0}"
#define NUMWEFT_SUMS_OWN(as) {1}
#define NUMWEFT_AFTER_OWN {2}
namespace numweft::hopper {{ NUMWEFT_WGMMA({3}, {4}, OWN, {5}, "m64n{4}k{6}.{8}32.{7}.{7}"); }}
)",
                     slots, sums, after, wgmma_input_name(dtype), columns,
                     is_half(dtype)      ? "16_BIT"
                     : is_integer(dtype) ? "INTEGER"
                                         : "FLOAT",
                     32 / itemsize(dtype), factor, is_integer(dtype) ? 's' : 'f');
}

std::string print_offset_rule() {
  const auto rule = [](const ir::Values& x) { return ir::Values{is_bad_offset(x[0], x[1], x[2])}; };
  return print_epilogue("is_bad_offset",
                        ir::make_formula("is_bad_offset", {int64, int64, int64}, rule), bool_);
}

}  // namespace

int alignment_of(const Matrices& matrices, int64_t also_elements) {
  const int64_t strides =
      matrices.batch_strides[0] | matrices.batch_strides[1] | matrices.row_stride | also_elements;
  const uint64_t bits = reinterpret_cast<uintptr_t>(matrices.address()) |
                        static_cast<uint64_t>(strides) * itemsize(matrices.dtype) | kAlignment;
  return 1 << std::countr_zero(bits);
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

Split split_for(Precision precision, int64_t terms, double multiply_adds) {
  // In shorter sums, the rounding of the factors would show beside that of fused multiply-adds.
  constexpr int64_t kFewestTerms = 256;
  // A smaller product saves less than the second launch of the split costs.
  constexpr double kFewestMultiplyAdds = 1 << 28;
  return precision >= Precision::kHigh && terms >= kFewestTerms &&
                 multiply_adds >= kFewestMultiplyAdds
             ? Split::kScaled
             : Split::kExact;
}

std::string_view split_name(Split split) {
  switch (split) {
    case Split::kExact: return "kExact";
    case Split::kScaled: return "kScaled";
    default: return "kNone";
  }
}

InputForm::InputForm(const MatmulTask& task, MatmulKernel kernel, bool warps_take_float8)
    : InputForm(task.a.dtype()) {
  if (task.precision == Precision::kReduced &&
      (kernel == MatmulKernel::kWgmma || dtype == float32 || warps_take_float8))
    return;
  if (dtype == float32) {
    // A caller who names the kernel gets the same method at any size.
    const double multiply_adds = task.kernel == kernel
                                     ? std::numeric_limits<double>::infinity()
                                     : static_cast<double>(task.batch_count() * task.m) *
                                           static_cast<double>(task.n * task.k);
    *this = InputForm(bfloat16, split_for(task.precision, task.k, multiply_adds));
  } else if (itemsize(dtype) == 1 && is_floating(dtype)) {
    dtype = float16;
  }
}

OperandLayout::OperandLayout(const Matrices& operand, std::array<int64_t, 2> whole_batch,
                             int64_t outer, int64_t k, bool must_be_k_major)
    : matrices(operand),
      batch{operand.batch_strides[0] != 0 ? whole_batch[0] : 1,
            operand.batch_strides[1] != 0 ? whole_batch[1] : 1},
      count(outer),
      length(k),
      is_k_major(must_be_k_major || gpu::is_row_major(operand, outer, k)) {
  if (!is_k_major) {
    matrices = operand.transposed();
    std::swap(count, length);
  }
  if (length == 1) matrices.column_stride = 1;
  if (count == 1) matrices.row_stride = round_up(length, kAlignment);
}

OperandLayout OperandLayout::of_a(const MatmulTask& task, const InputForm& form) {
  if (task.a.is<TwoOfFour>()) return {task.a.stored, task.batch, task.m, task.k / 2, true};
  if (task.a.is<DepthGroups>()) return across_depth(task.a.stored.transposed(), task, task.m);
  // A group may start on any row, but a copy must start on 16 bytes, so grouped rows are K-major.
  return {task.a.stored, task.batch, task.m, task.k,
          form.needs_k_major() || task.a.is<RowGroups>()};
}

OperandLayout OperandLayout::of_b(const MatmulTask& task, const InputForm& form) {
  if (task.a.is<DepthGroups>()) return across_depth(task.b.stored, task, task.n);
  return {task.b.stored.transposed(), task.batch, task.n, task.k, form.needs_k_major()};
}

bool OperandLayout::is_aligned() const {
  return matrices.column_stride == 1 && matrices.row_stride >= length &&
         matrices.batch_strides[0] >= 0 && matrices.batch_strides[1] >= 0 &&
         alignment_of(matrices, 0) == kAlignment;
}

bool OperandLayout::needs_repacking(const InputForm& form) const {
  if (form.is_in_place) return false;
  return matrices.dtype != form.dtype || !is_aligned();
}

TensorCoreKernel::TensorCoreKernel(const MatmulTask& task, const gpu::GemmConfig& chosen)
    : config(chosen),
      input(chosen.team_down > 0 ? InputForm::in_place(task.a.dtype())
                                 : InputForm(task, chosen.kernel, chosen.takes_float8)),
      store_bytes(chosen.is_swapped ? kAlignment : alignment_of(task.c, task.n)),
      epilogue_(task.epilogue().formula),
      output_(task.c.dtype),
      constants_(constants_of(task, chosen, input, store_bytes)) {}

std::string TensorCoreKernel::source() const {
  std::string text;
  const int columns = config.columns / groups_across(config.rows);
  if (config.kernel == MatmulKernel::kWgmma && columns % 64 != 0) {
    text += print_wgmma(input.dtype, columns);
    if (input.split == Split::kScaled) text += print_wgmma(float16, columns);
  }
  text += constants_.source() + print_offset_rule();
  std::string result = "sum";
  if (epilogue_ != nullptr) {
    text += print_epilogue("formula", *epilogue_, output_);
    for (int i = 1; i < epilogue_->input_count(); ++i)
      result += fmt::format(", element.input<{}, {}>()", type_name(epilogue_->inputs[i]), i - 1);
    result = "formula(" + result + ")";
  }
  return text +
         fmt::format(
             "NUMWEFT_DEVICE Sum epilogue(Sum sum, const Element& element) {{ return {}; }}\n",
             result);
}

}  // namespace numweft::cuda
