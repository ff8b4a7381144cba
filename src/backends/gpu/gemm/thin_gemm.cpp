// The "tiled" FMA kernel for K-major operands of which one has few rows, or whose result is small.
// A team of threads shares out k. Each member sums its part of a whole block of the result, reading
// straight from memory, and the team adds those sums up at the end. A group's teams lie side by
// side, so they find one another's elements of a in the L1 cache.

#include <algorithm>

#include "backends/gpu/gemm/fma_skeleton.h"

namespace numweft::gpu {
namespace {

/// A member's sums for the block whose first column is `column`, row after row.
Values sum_own_part(FmaSkeleton& skeleton, const FmaSkeleton::Tile& tile, Value column, int columns,
                    Value member, int members) {
  const FmaForm& form = skeleton.form;
  // Past an edge, a thread reads the last row or column again; its results are dropped.
  const auto starts_of = [&](bool in_a, Value first, int count) {
    Values starts;
    for (int i = 0; i < count; ++i) {
      const Value outer = ir::minimum(first + i, (in_a ? skeleton.m : skeleton.n) - 1);
      starts.push_back(skeleton.offset_of(in_a, tile, outer, ir::like(outer, 0)));
    }
    return starts;
  };
  const Values rows_of_a = starts_of(true, tile.row, form.config.rows);
  const Values columns_of_b = starts_of(false, column, columns);
  const int width = std::max(form.a.width(), form.b.width());
  const std::vector<ir::Variables> sums = skeleton.new_sums(form.config.rows, columns);
  const auto step = [&](Value k) {
    const auto load = [&](bool from_a, Value start) {
      Values chunk = skeleton.load_further(from_a, start, k, width);
      for (Value& value : chunk) value = ir::cast(value, skeleton.accumulator());
      return chunk;
    };
    std::vector<Values> from_b;
    for (const Value start : columns_of_b) from_b.push_back(load(false, start));
    for (int i = 0; i < form.config.rows; ++i) {
      const Values from_a = load(true, rows_of_a[i]);
      for (int lane = 0; lane < width; ++lane)
        skeleton.accumulate({sums[i]}, {from_a[lane]}, lane_of(from_b, lane));
    }
  };
  const int unroll = width == 1 ? kQuad : form.config.rows * columns <= 16 ? 2 : 1;
  skeleton.builder.loop(tile.depth_begin + skeleton.index(member * width), tile.depth_end,
                        members * width, step, unroll);
  Values own;
  for (const ir::Variables& row : sums) {
    for (const ir::Variable& sum : row) own.push_back(sum.get());
  }
  return own;
}

}  // namespace

ir::Kernel build_thin_gemm(const FmaForm& form, int subgroup) {
  FmaSkeleton skeleton(form);
  KernelBuilder& builder = skeleton.builder;
  const int members = form.config.depth / kQuad;
  const int columns = form.config.columns / (ir::kGroupSize / members);
  const int block = form.config.rows * columns;
  const Value thread = builder.thread();
  const FmaSkeleton::Tile tile = skeleton.locate(skeleton.index(builder.group()));
  Values sums =
      sum_own_part(skeleton, tile, tile.column + skeleton.index(thread / members * columns),
                   columns, thread & (members - 1), members);

  // A reduce-scatter: in each round a thread gives half of its sums to a neighbour, and adds the
  // neighbour's to the other half. With one sum left, both keep it.
  const int lanes = std::min(subgroup, members);
  Value first = ir::like(thread, 0);
  for (int gap = lanes / 2; gap > 0; gap /= 2) {
    if (sums.size() == 1) {
      sums[0] = sums[0] + builder.shuffle(sums[0], gap);
      continue;
    }
    const Value is_later = (thread & gap) != 0;
    const int half = static_cast<int>(sums.size()) / 2;
    for (int i = 0; i < half; ++i) {
      sums[i] = ir::select(is_later, sums[i + half], sums[i]) +
                builder.shuffle(ir::select(is_later, sums[i], sums[i + half]), gap);
    }
    sums.resize(half);
    first = ir::select(is_later, first + half, first);
  }
  const ir::Memory parts = builder.shared(skeleton.accumulator(), ir::kGroupSize / lanes * block);
  for (int i = 0; i < std::ssize(sums); ++i)
    parts.store(thread / lanes * block + first + i, sums[i]);
  builder.barrier();

  const Value results = ir::like(thread, form.config.rows * form.config.columns);
  builder.loop(thread, results, ir::kGroupSize, [&](Value result) {
    const Value row = result / form.config.columns;
    const Value column = result & (form.config.columns - 1);
    const Value top =
        column / columns * (members / lanes * block) + row * columns + (column & (columns - 1));
    Value total = parts.load(top);
    for (int part = 1; part < members / lanes; ++part)
      total = total + parts.load(top + part * block);
    skeleton.store(tile, tile.row + skeleton.index(row), tile.column + skeleton.index(column),
                   {total});
  });
  return builder.finish("matmul_thin");
}

}  // namespace numweft::gpu
