#include <algorithm>

#include "backends/cuda/backend.h"
#include "backends/cuda/kernels/gemm_problem.cuh"
#include "backends/cuda/tensor_cores.h"

namespace numweft::cuda {
namespace {

static_assert(std::size(GemmProblem{}.epilogue_operands) == kMaxEpilogueOperands);

constexpr int kSwizzleBytes = 128;
constexpr int kResultBoxRows = 16;

std::array<int64_t, 2> distinct_batch(const MatmulTask& task, const Matrices& matrices) {
  return {matrices.batch_strides[0] != 0 ? task.batch[0] : 1,
          matrices.batch_strides[1] != 0 ? task.batch[1] : 1};
}

/// Copies lines that are not aligned into a buffer where they are, which it returns.
Tensor align(Backend& backend, const MatmulTask& task, Lines& lines) {
  if (lines.is_aligned()) return {};
  const auto [outer, inner] = distinct_batch(task, lines.matrices);
  // Long lines start on a whole cache line, which a box then does not straddle.
  const int64_t pitch = round_up(lines.length, lines.length > 256 ? 64 : 8);
  Tensor buffer =
      allocate_tensor("matmul", {outer, inner, lines.count, pitch}, lines.matrices.dtype, backend);
  Access packed = Access::of(buffer, buffer.shape());
  packed.strides[2] = pitch;
  run_copy(backend, {outer, inner, lines.count, lines.length}, lines.matrices.access(), packed);
  lines.matrices = Matrices::of(packed);
  return buffer;
}

StridedMatrices describe(const Matrices& matrices) {
  return {reinterpret_cast<char*>(matrices.address()), matrices.batch_strides[0],
          matrices.batch_strides[1], matrices.row_stride, matrices.column_stride};
}

/// For boxes of `box_lines` lines of 128 bytes.
TensorMap tensor_map(const MatmulTask& task, const Matrices& matrices, int64_t lines,
                     int64_t length, int box_lines) {
  const int size = itemsize(matrices.dtype);
  const auto [outer, inner] = distinct_batch(task, matrices);
  const std::array<int64_t, 4> sizes{length, lines, inner, outer};
  std::array<int64_t, 3> strides{matrices.row_stride, matrices.batch_strides[1],
                                 matrices.batch_strides[0]};
  // A dimension of size 1 still needs a stride that the driver accepts.
  for (int64_t& stride : strides)
    stride = stride != 0 ? stride * size : round_up(length * size, 16);
  const std::array<unsigned, 4> box{static_cast<unsigned>(kSwizzleBytes / size),
                                    static_cast<unsigned>(box_lines), 1, 1};
  const std::array<unsigned, 4> steps{1, 1, 1, 1};
  TensorMap map{};
  check(driver().encode_tensor_map(
            &map, size == 2 ? TensorMap::kUint16 : TensorMap::kUint32, 4, matrices.address(),
            reinterpret_cast<const uint64_t*>(sizes.data()),
            reinterpret_cast<const uint64_t*>(strides.data()), box.data(), steps.data(), 0,
            TensorMap::kSwizzle128, TensorMap::kPromoteTo128, 0),
        "describing a matrix to TMA");
  return map;
}

GemmProblem describe_problem(const MatmulTask& task, const gpu::GemmConfig& config, const Lines& a,
                             const Lines& b) {
  const auto narrow = [](int64_t size) { return static_cast<int>(size); };
  const int tile_rows = narrow(ceil_div(task.m, int64_t{config.rows} * config.cluster));
  const int tile_columns = narrow(ceil_div(task.n, config.columns));
  GemmProblem problem{.m = narrow(task.m),
                      .n = narrow(task.n),
                      .k = narrow(task.k),
                      .inner_batch = narrow(task.batch[1]),
                      .tile_rows = tile_rows,
                      .tile_columns = tile_columns,
                      .tiles = narrow(task.batch_count() * tile_rows * tile_columns),
                      .piece_length = narrow(config.split_depth > 0 ? config.split_depth : task.k),
                      .piece_step = narrow(config.split_depth),
                      .a = describe(a.matrices),
                      .b = describe(b.matrices),
                      .c = describe(task.c)};
  std::ranges::transform(task.epilogue_operands, problem.epilogue_operands, describe);
  return problem;
}

}  // namespace

void CudaBackend::launch_tensor_cores(const MatmulTask& task, const gpu::GemmConfig& config) {
  const TensorCoreKernel kernel(task, config);
  LaunchShape shape{0, threads_of(config), shared_bytes_of(config), config.cluster};
  FunctionHandle function = tensor_core_kernels_.get(kernel.key(), [&] {
    return build(kernel.source(), kernel.entry_name(), shape.shared_bytes);
  });

  Lines a(task.a, task.m, task.k);
  Lines b(task.b.transposed(), task.n, task.k);
  const std::array<Tensor, 2> repacked{align(*this, task, a), align(*this, task, b)};
  GemmProblem problem = describe_problem(task, config, a, b);

  const Context::Scope scope(context_);
  const auto use = [&](const Matrices& matrices, bool writes) {
    context_.use(DeviceStorage::of(*matrices.storage).usage, writes);
  };
  use(a.matrices, false);
  use(b.matrices, false);
  for (const Matrices& operand : task.epilogue_operands) use(operand, false);
  use(task.c, true);

  std::array<TensorMap, 3> maps{};
  shape.blocks = problem.tiles;
  if (config.kernel == MatmulKernel::kWgmma) {
    shape.blocks =
        std::min<int64_t>(problem.tiles, hardware_.processors / config.cluster) * config.cluster;
    maps[0] =
        tensor_map(task, a.matrices, a.count, a.length, a.along_depth ? config.rows : config.depth);
    maps[1] = tensor_map(task, b.matrices, b.count, b.length,
                         (b.along_depth ? config.columns : config.depth) / config.cluster);
    if (kernel.store_bytes == 16)
      maps[2] = tensor_map(task, task.c, task.m, task.n, kResultBoxRows);
  }
  std::array<void*, 4> arguments{&problem, maps.data(), &maps[1], &maps[2]};
  static constexpr std::array kSizes{sizeof problem, sizeof(TensorMap), sizeof(TensorMap),
                                     sizeof(TensorMap)};
  context_.launch(function, shape, {arguments, kSizes});
}

}  // namespace numweft::cuda
