#include "backends/gpu/gemm/fma_gemm.h"

#include <algorithm>

#include "backends/gpu/gemm/fma_skeleton.h"

namespace numweft::gpu {
namespace {

void launch(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config,
            const Tensor* condition, bool packs_bytes = false) {
  FmaForm form(task, config, condition != nullptr);
  form.packs_bytes = packs_bytes;
  const Dims tiles =
      task.a.is<RowGroups>()
          ? Dims{1, 1, rows_of_tiles(task, config.rows), ceil_div(task.n, config.columns)}
          : Dims{task.batch[0], task.batch[1], ceil_div(task.m, config.rows),
                 ceil_div(task.n, config.columns)};
  Arguments arguments;
  FmaSkeleton::pass(arguments, form, task, tiles, config.split_depth);
  if (condition != nullptr) arguments.buffer(*condition);
  arguments.expect_rounds(
      {ceil_div(config.split_depth > 0 ? config.split_depth : task.k, config.depth)});
  const bool shared = config.kernel == MatmulKernel::kShared;
  const bool is_small =
      shared && std::max(config.rows, config.columns) <= kLargestSmallTile && config.stages == 1;
  const bool is_thin = !shared && config.depth > 1;
  const auto build = [&] {
    return is_small  ? build_small_gemm(form)
           : is_thin ? build_thin_gemm(form, backend.hardware().subgroup)
           : shared  ? build_shared_gemm(form, backend.hardware().subgroup)
                     : build_register_gemm(form);
  };
  const CompiledKernel& kernel = task.epilogue().formula != nullptr
                                     ? backend.kernel(*task.epilogue().formula, form.key(), build)
                                     : backend.kernel(form.key(), build);
  const int tiles_of_a_group = is_small            ? small_gemm_teams(config.rows)
                               : shared || is_thin ? 1
                                                   : ir::kGroupSize;
  kernel.launch(ceil_div(element_count(tiles), tiles_of_a_group), arguments);
}

}  // namespace

ir::Kernel build_register_gemm(const FmaForm& form) {
  FmaSkeleton skeleton(form);
  KernelBuilder& builder = skeleton.builder;
  const FmaForm::Tiling& config = form.config;
  const Value position =
      skeleton.index(builder.group()) * ir::kGroupSize + skeleton.index(builder.thread());
  builder.when(position < skeleton.tile_count, [&] {
    const FmaSkeleton::Tile tile = skeleton.locate(position);
    const auto width_of = [&](const FmaOperand& operand) {
      return config.rows == kQuad ? operand.width() : 1;
    };
    // A step is as deep as a vector load along k.
    const int depth = std::max(form.a.is_k_major ? width_of(form.a) : 1,
                               form.b.is_k_major ? width_of(form.b) : 1);
    // Without vector stores, a thread's columns are spread over the row, so that neighbouring
    // threads store neighbouring elements.
    const bool spreads = config.columns > 1 && form.c.step != OperandForm::Step::kAligned &&
                         (form.b.is_k_major || form.b.width() == 1);
    const Value first_column = spreads ? tile.column / config.columns : tile.column;
    const Value gap =
        spreads ? (skeleton.n + (config.columns - 1)) / config.columns : ir::like(tile.column, 1);
    // Gives a line for each k of a step. Past an edge, a thread reads the last row or column again,
    // and drops the result.
    const auto load = [&](bool from_a, Value first, Value size, int count, Value k) {
      const FmaOperand& operand = from_a ? form.a : form.b;
      const int deep = operand.is_k_major ? width_of(operand) : 1;
      const int wide = width_of(operand) / deep;
      std::vector<Values> lines(depth);
      for (int step = 0; step < depth; step += deep) {
        for (int i = 0; i < count; i += wide) {
          const Values chunk = skeleton.load(
              from_a, tile, ir::minimum(first + (from_a ? ir::like(gap, i) : gap * i), size - wide),
              k + step, wide * deep);
          for (int lane = 0; lane < wide * deep; ++lane)
            lines[step + lane % deep].push_back(ir::cast(chunk[lane], skeleton.accumulator()));
        }
      }
      return lines;
    };
    const std::vector<ir::Variables> sums = skeleton.new_sums(config.rows, config.columns);
    const auto step = [&](Value k) {
      const std::vector<Values> from_a = load(true, tile.row, skeleton.m, config.rows, k);
      const std::vector<Values> from_b = load(false, first_column, skeleton.n, config.columns, k);
      for (int i = 0; i < depth; ++i) skeleton.accumulate(sums, from_a[i], from_b[i]);
    };
    builder.loop(tile.depth_begin, tile.depth_end, depth, step, /*unroll=*/4 / depth);
    for (int i = 0; i < config.rows; ++i) {
      const Values row = ir::get(sums[i]);
      if (!spreads) skeleton.store(tile, tile.row + i, tile.column, row);
      for (int j = 0; spreads && j < config.columns; ++j)
        skeleton.store(tile, tile.row + i, first_column + gap * j, {row[j]});
    }
  });
  return builder.finish("matmul_" + std::string(name_of(config.kernel)));
}

void launch_fma_kernel(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config) {
  launch(backend, task, config, nullptr);
}

void launch_packed_kernel(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config) {
  launch(backend, task, config, nullptr, /*packs_bytes=*/true);
}

void launch_fma_kernel_if(const Tensor& condition, GpuBackend& backend, const MatmulTask& task,
                          int64_t split_depth) {
  const bool is_wide = itemsize(task.accumulator()) > 4;
  launch(backend, task,
         {.kernel = MatmulKernel::kShared,
          .rows = is_wide ? 64 : 128,
          .columns = is_wide ? 64 : 128,
          .depth = is_wide ? 8 : 16,
          .split_depth = split_depth},
         &condition);
}

}  // namespace numweft::gpu
