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

}  // namespace

Lines::Lines(const Matrices& factor, int64_t outer, int64_t k)
    : matrices(factor), count(outer), length(k), along_depth(gpu::is_row_major(factor, outer, k)) {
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

TensorCoreKernel::TensorCoreKernel(const MatmulTask& task, const gpu::GemmConfig& chosen)
    : config(chosen),
      input(task.a.dtype),
      output(task.c.dtype),
      a_along_depth(gpu::is_row_major(task.a, task.m, task.k)),
      b_along_depth(gpu::is_row_major(task.b.transposed(), task.n, task.k)),
      whole_chunks(chosen.kernel == MatmulKernel::kWgmma ||
                   ((a_along_depth ? task.k : task.m) | (b_along_depth ? task.k : task.n)) % 8 ==
                       0),
      store_bytes(alignment_of(task.c, task.n)),
      epilogue(task.epilogue) {
  for (int i = 0; i < task.epilogue_operands.size(); ++i) {
    if (task.epilogue_operands[i].row_stride != 0) varies_by_row |= 1U << i;
  }
}

MemoKey TensorCoreKernel::key() const {
  return MemoKey(config.kernel, config.rows, config.columns, config.depth, config.stages,
                 config.cluster, config.ping_pong, input, output, a_along_depth, b_along_depth,
                 whole_chunks, store_bytes, epilogue, varies_by_row);
}

std::string TensorCoreKernel::source() const {
  std::string text = fmt::format(
      "constexpr int kRows = {}, kColumns = {}, kDepth = {}, kStages = {}, kCluster = {};\n"
      "constexpr int kThreads = {}, kOutputBytes = {}, kStoreBytes = {};\n"
      "constexpr bool kPingPong = {}, kAAlongDepth = {}, kBAlongDepth = {};\n"
      "constexpr bool kInputIsBfloat16 = {}, kOutputIsBfloat16 = {}, kWholeChunks = {};\n"
      "#include \"{}_gemm.cuh\"\n",
      config.rows, config.columns, config.depth, config.stages, config.cluster, threads_of(config),
      itemsize(output), store_bytes, config.ping_pong, a_along_depth, b_along_depth,
      input == bfloat16, output == bfloat16, whole_chunks, config.kernel_name());
  std::string result = "sum";
  if (epilogue != nullptr) {
    text += print_function("formula", *epilogue);
    for (int i = 0; i + 1 < epilogue->input_count(); ++i) {
      result += fmt::format(", element.operand<{}, {}>({})", type_name(epilogue->inputs[i + 1]),
                            has_axis(varies_by_row, i), i);
    }
    result = "formula(" + result + ")";
  }
  return text +
         fmt::format(
             "NUMWEFT_DEVICE float epilogue(float sum, const Element& element) {{ return {}; }}\n",
             result);
}

}  // namespace numweft::cuda
