// The launches of an emulated float64 product.

#include <algorithm>
#include <array>

#include "backends/cuda/backend.h"
#include "backends/cuda/gemm/operands.h"
#include "backends/cuda/gemm/warp_choice.h"
#include "backends/cuda/ozaki/ozaki.h"
#include "backends/gpu/gemm/fma_gemm.h"

namespace numweft::cuda {
namespace {

template <class... Arguments>
void launch(Context& context, FunctionHandle function, const LaunchShape& shape,
            const Arguments&... values) {
  std::array<void*, sizeof...(values)> pointers{
      const_cast<void*>(static_cast<const void*>(&values))...};
  static constexpr std::array kSizes{sizeof(Arguments)...};
  context.launch(function, shape, {pointers, kSizes});
}

Float64Lines lines_of(const Matrices& rows, int64_t count, int64_t k, int* exponents) {
  return {reinterpret_cast<const double*>(rows.address()),
          rows.row_stride,
          rows.column_stride,
          narrow(count),
          narrow(k),
          exponents};
}

ResiduePlanes planes_of(const Matrices& rows) {
  return {reinterpret_cast<unsigned char*>(rows.address()), rows.batch_strides[1],
          narrow(rows.row_stride)};
}

/// The steps of an emulated product, and the memory that they share.
class Emulation {
 public:
  Emulation(CudaBackend& backend, const MatmulTask& task, const gpu::GemmConfig& config)
      : backend_(backend),
        config_(config),
        panel_(task, backend.hardware()),
        workspace_(allocate_tensor("matmul", {panel_.workspace_bytes()}, uint8, backend)),
        words_(allocate_tensor("matmul", {1 + task.m + task.n}, int32, backend)),
        residues_(residue_task(panel_, workspace_.internal().storage.get())) {
    for (const Tensor* tensor : {&workspace_, &words_}) use(tensor->internal().storage.get(), true);
    use(task.a.stored.storage, false);
    use(task.b.stored.storage, false);
    for (const Matrices& operand : task.epilogue().operands) use(operand.storage, false);
    use(task.c.storage, true);
  }

  /// Its first word is the flag `needs_native`. The exponents of the rows and the columns follow.
  const Tensor& verdict() const { return words_; }

  /// Launches all the steps for a task of one matrix.
  void run(const MatmulTask& task) {
    int* const of_rows = needs_native() + 1;
    int* const of_columns = of_rows + task.m;
    measure(lines_of(task.a.stored, task.m, task.k, of_rows),
            lines_of(task.b.stored.transposed(), task.n, task.k, of_columns));
    for (int64_t column = 0; column < task.n; column += panel_.columns) {
      for (int64_t row = 0; row < task.m; row += panel_.rows) {
        const MatmulTask part = part_of(task, {}, row, column, std::min(panel_.rows, task.m - row),
                                        std::min(panel_.columns, task.n - column));
        if (row == 0) {
          convert(lines_of(part.b.stored.transposed(), part.n, part.k, of_columns + column),
                  residues_.b.stored.transposed());
        }
        if (column == 0 || panel_.rows < task.m)
          convert(lines_of(part.a.stored, part.m, part.k, of_rows + row), residues_.a.stored);
        multiply(part.m, part.n);
        combine(part, {planes_of(residues_.c), of_rows + row, of_columns + column});
      }
    }
  }

 private:
  int* needs_native() const { return reinterpret_cast<int*>(address_of(words_)); }
  void use(Storage* storage, bool writes) {
    backend_.context().use(DeviceStorage::of(*storage).usage, writes);
  }

  void measure(const Float64Lines& a, const Float64Lines& b) {
    constexpr int kJudgingThreads = 1024;
    launch(backend_.context(), backend_.fixed_kernel(kMeasureSource, "matmul_measure_lines"),
           {ceil_div(a.count, kMeasuredLines) + ceil_div(b.count, kMeasuredLines),
            32 * kMeasuredLines},
           a, b);
    launch(backend_.context(), backend_.fixed_kernel(kMeasureSource, "matmul_judge_lines"),
           {1, kJudgingThreads}, a.exponents, int64_t{a.count} + b.count, needs_native());
  }

  void convert(const Float64Lines& lines, const Matrices& to) {
    launch(backend_.context(), backend_.fixed_kernel(kConvertSource, "matmul_convert_to_residues"),
           {ceil_div(lines.count, kConvertedLines) * (panel_.depth / kResidueGroup),
            8 * kConvertedLines},
           lines, planes_of(to), needs_native());
  }

  void multiply(int64_t rows, int64_t columns) {
    MatmulTask task = residues_;
    task.m = rows;
    task.n = columns;
    const TensorCoreKernel kernel(residues_, config_);
    FunctionHandle function =
        backend_.product_kernel(kernel, task, "matmul_residues", config_.shared_bytes);
    const OperandLayout a = OperandLayout::of_a(task, kernel.input);
    const OperandLayout b = OperandLayout::of_b(task, kernel.input);
    GemmProblem problem = describe_problem(task, config_, a, b);
    problem.needs_native = needs_native();
    LaunchShape shape{problem.tiles, config_.threads, config_.shared_bytes, config_.cluster};
    if (config_.kernel == MatmulKernel::kWmma)
      return launch(backend_.context(), function, shape, problem);
    shape.blocks = int64_t{config_.cluster} *
                   std::min(problem.tiles, backend_.hardware().processors / config_.cluster);
    launch(backend_.context(), function, shape, problem,
           tensor_map(a, config_.rows, 1, RawTensorMap::kUint8),
           tensor_map(b, config_.columns / config_.cluster, 1, RawTensorMap::kUint8));
  }

  void combine(const MatmulTask& part, const ProductResidues& residues) {
    const TensorCoreKernel kernel(part, config_);
    GemmProblem problem = describe_problem(part, config_, OperandLayout::of_a(part, kernel.input),
                                           OperandLayout::of_b(part, kernel.input));
    problem.needs_native = needs_native();
    launch(backend_.context(), backend_.product_kernel(kernel, part, "matmul_combine_residues", 0),
           {ceil_div(part.m, kCombinedRows) * ceil_div(part.n, kProductGroup), 8 * kCombinedRows},
           problem, residues);
  }

  CudaBackend& backend_;
  const gpu::GemmConfig& config_;
  OzakiPanel panel_;
  Tensor workspace_;
  Tensor words_;
  MatmulTask residues_;
};

}  // namespace

void CudaBackend::emulate_float64(const MatmulTask& task, const gpu::GemmConfig& config) {
  const Context::Scope scope(context_);
  Emulation emulation(*this, task, config);
  const std::optional<gpu::GemmConfig> native = large_float64_config(hardware_);
  for (int64_t item = 0; item < task.batch_count(); ++item) {
    const MatmulTask one =
        part_of(task, {item / task.batch[1], item % task.batch[1]}, 0, 0, task.m, task.n);
    emulation.run(one);
    native ? launch_product(one, *native, &emulation.verdict())
           : gpu::launch_fma_kernel_if(emulation.verdict(), *this, one, 0);
  }
}

}  // namespace numweft::cuda
