#include "backends/cpu/gemm/regions.h"

#include <algorithm>
#include <tuple>

#include "backends/cpu/kernels.h"
#include "primitives/map.h"

namespace numweft::cpu {

Region Regions::operator[](int64_t index) const {
  const int64_t item = index / (down() * across());
  const int64_t row = index / across() % down() * rows;
  const int64_t column = index % across() * columns;
  return {{item / sizes.batch[1], item % sizes.batch[1]},
          row,
          column,
          std::min(rows, sizes.m - row),
          std::min(columns, sizes.n - column)};
}

void Regions::share_among(int64_t threads, Extent tile, Extent overhead, int64_t seam) {
  if (threads <= 1 || 10 * round_up(count(), threads) <= 11 * count()) return;
  const auto time_for = [&](int64_t height, int64_t width) {
    return ceil_div(Regions{sizes, height, width}.count(), threads) *
           (height * width + overhead.rows * width +
            (overhead.columns + (width < sizes.n ? seam : 0)) * height);
  };
  const int64_t fewest_down = down();
  const int64_t fewest_across = across();
  int64_t best = time_for(rows, columns);
  for (int64_t cuts = fewest_across; cuts < fewest_across + 2 * threads; ++cuts) {
    const int64_t width = round_up(ceil_div(sizes.n, cuts), tile.columns);
    const int64_t strips = sizes.batch_count() * ceil_div(sizes.n, width);
    // As many blocks down as the threads' last round has room for, or one more round.
    for (const int64_t more : {int64_t{0}, threads}) {
      const int64_t blocks = (round_up(strips * fewest_down, threads) + more) / strips;
      const int64_t height = std::min(round_up(ceil_div(sizes.m, blocks), tile.rows), sizes.m);
      if (const int64_t time = time_for(height, width); time < best)
        std::tie(best, rows, columns) = std::tuple(time, height, width);
    }
    if (width == tile.columns) break;
  }
}

void run_epilogue(const MatmulTask& task, const Region& region, const Matrices& sums) {
  MapTask epilogue{&epilogue_or_cast(task.epilogue().formula, sums.dtype, task.c.dtype),
                   {region.rows, region.columns},
                   {access_2d(sums)}};
  for (const Matrices& operand : task.epilogue().operands) {
    epilogue.operands.push_back(access_2d(from(operand, region, region.row, region.column)));
  }
  for (const ElementBits& scalar : task.epilogue().scalars) {
    const DType dtype = epilogue.formula->inputs[epilogue.operands.size()];
    epilogue.operands.push_back(Access::of(scalar, dtype, epilogue.shape));
  }
  epilogue.operands.push_back(access_2d(from(task.c, region, region.row, region.column)));
  run_map(backend(), epilogue);
}

}  // namespace numweft::cpu
