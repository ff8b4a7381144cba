#include <algorithm>

#include "backends/cuda/backend.h"
#include "backends/cuda/kernels/gemm_problem.cuh"
#include "backends/cuda/tensor_cores.h"
#include "backends/gpu/fma_gemm.h"

namespace numweft::cuda {
namespace {

static_assert(std::size(GemmProblem{}.epilogue_operands) == kMaxEpilogueOperands);

constexpr int kSwizzleBytes = 128;
constexpr int kResultBoxRows = 16;

int narrow(int64_t size) { return static_cast<int>(size); }

std::array<int64_t, 2> distinct_batch(const MatmulTask& task, const Matrices& matrices) {
  return {matrices.batch_strides[0] != 0 ? task.batch[0] : 1,
          matrices.batch_strides[1] != 0 ? task.batch[1] : 1};
}

StridedMatrices describe(const Matrices& matrices) {
  return {reinterpret_cast<char*>(matrices.address()), matrices.batch_strides[0],
          matrices.batch_strides[1], matrices.row_stride, matrices.column_stride};
}

/// A factor where the kernel reads it: in place, or in a buffer whose lines are aligned. There the
/// parts of a matrix follow one another.
struct Factor {
  Lines lines;
  Matrices original;
  Tensor buffer{};

  /// Parts are left for the caller to fill.
  Factor(Backend& backend, const MatmulTask& task, const Lines& given, const InputForm& form)
      : lines(given), original(given.matrices) {
    if (!lines.needs_repacking(form)) return;
    const auto [outer, inner] = distinct_batch(task, original);
    const int size = itemsize(form.dtype);
    // Long lines start on a whole cache line, which a box then does not straddle.
    const int64_t pitch = round_up(lines.length, (lines.length * size > 512 ? 128 : 16) / size);
    buffer = allocate_tensor("matmul", {outer, inner, form.parts * lines.count, pitch}, form.dtype,
                             backend);
    Access packed = Access::of(buffer, buffer.shape());
    packed.strides[2] = pitch;
    if (form.parts == 1)
      run_copy(backend, {outer, inner, lines.count, lines.length}, original.access(), packed);
    lines.matrices = Matrices::of(packed);
  }

  SplitFactor to_split() const {
    const Dims& shape = buffer.shape();
    const auto word = [](int64_t size) { return static_cast<unsigned>(size); };
    return {describe(original),
            describe(lines.matrices).data,
            word(shape[1]),
            word(lines.count),
            word(lines.length),
            word(shape[3]),
            word(shape[0] * shape[1] * lines.count * ceil_div(lines.length, 8))};
  }
};

/// For boxes of `box_lines` lines of 128 bytes. The third coordinate counts parts.
RawTensorMap tensor_map(const MatmulTask& task, const Matrices& matrices, int64_t lines,
                        int64_t length, int box_lines, int parts, int type) {
  const int size = itemsize(matrices.dtype);
  const auto [outer, inner] = distinct_batch(task, matrices);
  const std::array<int64_t, 4> sizes{length, lines, inner * parts, outer};
  std::array<int64_t, 3> strides{
      matrices.row_stride, parts > 1 ? lines * matrices.row_stride : matrices.batch_strides[1],
      matrices.batch_strides[0]};
  // A dimension of size 1 still needs a stride that the driver accepts.
  for (int64_t& stride : strides)
    stride = stride != 0 ? stride * size : round_up(length * size, 16);
  const std::array<unsigned, 4> box{static_cast<unsigned>(kSwizzleBytes / size),
                                    static_cast<unsigned>(box_lines), 1, 1};
  const std::array<unsigned, 4> steps{1, 1, 1, 1};
  RawTensorMap map{};
  check(driver().encode_tensor_map(
            &map, type, 4, matrices.address(), reinterpret_cast<const uint64_t*>(sizes.data()),
            reinterpret_cast<const uint64_t*>(strides.data()), box.data(), steps.data(), 0,
            RawTensorMap::kSwizzle128, RawTensorMap::kPromoteTo128, 0),
        "describing a matrix to TMA");
  return map;
}

GemmProblem describe_problem(const MatmulTask& task, const gpu::GemmConfig& config, const Lines& a,
                             const Lines& b) {
  const int64_t all_rows = gpu::rows_of_tiles(task, int64_t{config.rows} * config.cluster);
  const int tile_columns = narrow(ceil_div(task.n, config.columns));
  GemmProblem problem{
      .m = narrow(task.m),
      .n = narrow(task.n),
      .k = narrow(task.k),
      .inner_batch = narrow(task.batch[1]),
      .tile_rows = narrow(task.groups != nullptr ? all_rows : all_rows / task.batch_count()),
      .tile_columns = tile_columns,
      .tiles = narrow(all_rows * tile_columns),
      .piece_length = narrow(config.split_depth > 0 ? config.split_depth : task.k),
      .piece_step = narrow(config.split_depth),
      .a_step_bytes =
          kSwizzleBytes *
          (a.along_depth ? std::min(config.rows, narrow(round_up(task.m, 8))) : config.rows),
      .a = describe(a.matrices),
      .b = describe(b.matrices),
      .c = describe(task.c)};
  std::ranges::transform(task.epilogue_operands, problem.epilogue_operands, describe);
  if (const RowGroups* groups = task.groups) {
    problem.groups = {reinterpret_cast<const char*>(address_of(groups->ends)),
                      groups->ends.strides()[0], narrow(task.batch[1]), groups->follows_zero,
                      reinterpret_cast<long long*>(address_of(groups->offender))};
  }
  return problem;
}

std::array<RawTensorMap, 3> tensor_maps(const MatmulTask& task, const TensorCoreKernel& kernel,
                                        const Lines& a, const Lines& b, int a_rows) {
  const gpu::GemmConfig& config = kernel.config;
  const DType dtype = kernel.input.dtype;
  // TMA rounds to tf32, where the tensor cores would truncate.
  const int type =
      dtype == float32 ? RawTensorMap::kTf32 : RawTensorMap::type_of_size(itemsize(dtype));
  const auto of_factor = [&](const Lines& lines, int box_lines) {
    return tensor_map(task, lines.matrices, lines.count, lines.length, box_lines,
                      kernel.input.parts, type);
  };
  std::array<RawTensorMap, 3> maps{
      of_factor(a, a.along_depth ? a_rows : config.depth),
      of_factor(b, (b.along_depth ? config.columns : config.depth) / config.cluster)};
  if (kernel.store_bytes == 16)
    maps[2] = tensor_map(task, task.c, task.m, task.n, kResultBoxRows, 1,
                         RawTensorMap::type_of_size(itemsize(task.c.dtype)));
  return maps;
}

}  // namespace

Tensor CudaBackend::split_into_parts(SplitFactor a, SplitFactor b, ExponentRanges& ranges) {
  constexpr int kThreads = 256;
  const int64_t most = 8 * int64_t{hardware_.processors};
  const int64_t chunks_per_block = round_up(ceil_div(int64_t{a.chunks} + b.chunks, most), kThreads);
  ranges.a_blocks = narrow(ceil_div(a.chunks, chunks_per_block));
  ranges.blocks = ranges.a_blocks + narrow(ceil_div(b.chunks, chunks_per_block));
  Tensor words = allocate_tensor("matmul", {1 + ranges.blocks}, int32, *this);
  ranges.needs_fma = reinterpret_cast<int*>(address_of(words));
  ranges.of_blocks = reinterpret_cast<unsigned*>(ranges.needs_fma + 1);
  context_.use(DeviceStorage::of(*words.internal().storage).usage, true);

  FunctionHandle function = tensor_core_kernels_.get(
      MemoKey(kSplitSource), [&] { return build(kSplitSource, "matmul_split", 0); });
  std::array<void*, 3> arguments{&a, &b, &ranges};
  static constexpr std::array kSizes{sizeof a, sizeof b, sizeof ranges};
  context_.launch(function, {ranges.blocks, kThreads}, {arguments, kSizes});
  return words;
}

void CudaBackend::launch_tensor_cores(const MatmulTask& task, const gpu::GemmConfig& config) {
  const TensorCoreKernel kernel(task, config);
  FunctionHandle function = tensor_core_kernels_.get(kernel.key(), [&] {
    return build(kernel.source(), kernel.entry_name(), config.shared_bytes);
  });
  const Factor a(*this, task, Lines::of_a(task, kernel.input), kernel.input);
  const Factor b(*this, task, Lines::of_b(task, kernel.input), kernel.input);
  GemmProblem problem = describe_problem(task, config, a.lines, b.lines);

  const Context::Scope scope(context_);
  const bool has_parts = kernel.input.parts > 1;
  const auto use = [&](Storage* storage, bool writes) {
    context_.use(DeviceStorage::of(*storage).usage, writes);
  };
  for (const Factor* factor : {&a, &b}) {
    if (has_parts) use(factor->original.storage, false);
    use(factor->lines.matrices.storage, has_parts);
  }
  for (const Matrices& operand : task.epilogue_operands) use(operand.storage, false);
  use(task.c.storage, true);
  if (task.groups != nullptr) {
    use(task.groups->ends.internal().storage.get(), false);
    use(task.groups->offender.internal().storage.get(), true);
  }
  const Tensor needs_fma =
      has_parts ? split_into_parts(a.to_split(), b.to_split(), problem.ranges) : Tensor();

  LaunchShape shape{problem.tiles, config.threads, config.shared_bytes, config.cluster};
  std::array<RawTensorMap, 3> maps{};
  if (config.kernel == MatmulKernel::kWgmma) {
    shape.blocks =
        std::min<int64_t>(problem.tiles, hardware_.processors / config.cluster) * config.cluster;
    maps = tensor_maps(task, kernel, a.lines, b.lines, problem.a_step_bytes / kSwizzleBytes);
  }
  std::array<void*, 4> arguments{&problem, maps.data(), &maps[1], &maps[2]};
  static constexpr std::array kSizes{sizeof problem, sizeof(RawTensorMap), sizeof(RawTensorMap),
                                     sizeof(RawTensorMap)};
  context_.launch(function, shape, {arguments, kSizes});
  if (has_parts) gpu::launch_fma_kernel_if(needs_fma, *this, task, config.split_depth);
}

}  // namespace numweft::cuda
