// The CPU's matrix product: the loops around the microkernels. A thread takes a block of c and
// packs the part of b that it needs into its own L2 cache, so threads never wait for one another.
// Where it can, it reads the rows of a in place.

#include <algorithm>
#include <cstring>

#include "backends/cpu/amx/amx_gemm.h"
#include "backends/cpu/gemm/gemm_plan.h"
#include "backends/cpu/gemm/interleaving.h"
#include "backends/cpu/gemm/regions.h"
#include "backends/cpu/gemm/symmetric.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/map/evaluator.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "primitives/map.h"
#include "primitives/product_sums.h"

namespace numweft::cpu {
namespace {

/// How many rows of a, or columns of b in a dot product, are converted at a time.
constexpr int64_t kConvertedRows = 4 * kTileRows;
constexpr int64_t kConvertedColumns = 8;
/// How many rows of a row-major b are packed at a time, across all panels, so that it is read in
/// long runs.
constexpr int64_t kPackedRows = 8;

/// Multiplies blocks on one thread, and owns that thread's packing buffers.
class Multiplier {
 public:
  explicit Multiplier(const GemmPlan& plan)
      : plan_(plan),
        task_(plan.task),
        size_(itemsize(plan.term_dtype)),
        sum_size_(itemsize(plan.work_dtype)),
        // A row that is a power of two long would share cache sets with the next.
        a_stride_(round_up(plan.depth + 16 * plan.group(), 16 * plan.group())),
        a_bytes_(plan.a_in_place ? 0 : std::min(kConvertedRows, task_.m) * a_stride_ * size_),
        b_bytes_(plan.b_in_place ? 0 : round_up(packed_b_elements() * size_, 64)),
        memory_(a_bytes_ + b_bytes_ +
                (plan.c_in_place ? 0 : plan.rows * plan.columns * sum_size_)) {
    if (task_.a.dtype() != plan.term_dtype) {
      converter_.emplace(ir::cast_formula(task_.a.dtype(), plan.term_dtype), kConverterCapacity);
    }
  }

  void multiply(const Region& region) {
    if (is_long_) allow_stop();
    const Matrices sums =
        plan_.c_in_place ? from(task_.c, region, region.row, region.column)
                         : Matrices{&memory_, plan_.work_dtype, (a_bytes_ + b_bytes_) / sum_size_,
                                    {},       plan_.columns,    1};
    add_blocks(region, sums);
    if (!plan_.c_in_place) run_epilogue(task_, region, sums);
  }

 private:
  static constexpr int64_t kConverterCapacity = 2048;

  void add_blocks(const Region& region, const Matrices& sums) {
    for (int64_t k = 0; k < task_.k; k += plan_.depth) {
      if (k > 0 && is_long_) allow_stop();
      const int64_t depth = std::min(plan_.depth, task_.k - k);
      GemmBlock block{};
      block.columns = region.columns;
      block.depth = padded(depth);
      block.c_stride = sums.row_stride;
      block.accumulate = k > 0 || task_.update() != Update::kSet;
      block.sign = task_.update() == Update::kSubtract ? -1 : 1;
      const Matrices b = from(task_.b.stored, region, k, region.column);
      if (plan_.path != GemmPlan::Path::kDot) prepare_panels(block, region, k, depth);

      std::array<Prefetcher, 2> prefetchers;
      const auto shares = [&](int64_t rows) {
        return ceil_div(rows * plan_.parts(), kTileRows) *
               ceil_div(region.columns, plan_.kernels.panel_width) *
               ceil_div(block.depth, kPrefetchSteps * plan_.group());
      };
      const int64_t next_depth = std::min(plan_.depth, task_.k - k - depth);
      if (plan_.prefetches_a || plan_.prefetches_b) block.prefetchers = prefetchers.data();
      if (plan_.prefetches_b && next_depth > 0) {
        prefetchers[1] = {runs_of(from(b, {}, depth, 0), next_depth, region.columns),
                          shares(region.rows)};
      }

      const int64_t step = plan_.a_in_place ? region.rows : kConvertedRows;
      for (int64_t row = 0; row < region.rows; row += step) {
        block.rows = std::min(step, region.rows - row);
        prepare_a(block, from(task_.a.stored, region, region.row + row, k), depth);
        if (plan_.prefetches_a)
          prefetchers[0] = {upcoming_a(region, row, k, next_depth), shares(block.rows)};
        block.c = sums.address() + row * sums.row_stride * sum_size_;
        plan_.path == GemmPlan::Path::kDot ? dot_products(block, b)
                                           : plan_.kernels.outer_products(block);
      }
    }
  }

  /// What is read of a after the rows from `row` on have been started.
  Upcoming upcoming_a(const Region& region, int64_t row, int64_t k, int64_t next_depth) const {
    const bool goes_down = plan_.a_in_place && task_.a.stored.column_stride == 1;
    const int64_t step = plan_.a_in_place ? region.rows : kConvertedRows;
    const int64_t next = row + (goes_down ? kTileRows : step);
    if (next >= region.rows) {
      return runs_of(from(task_.a.stored, region, region.row, k + plan_.depth),
                     next_depth > 0 ? std::min(step, region.rows) : 0, next_depth);
    }
    return runs_of(from(task_.a.stored, region, region.row + next, k),
                   std::min(step, region.rows - next), std::min(plan_.depth, task_.k - k));
  }

  /// Outer products take whole groups of terms, so zeros fill up the last.
  int64_t padded(int64_t depth) const {
    return plan_.path == GemmPlan::Path::kDot ? depth : round_up(depth, plan_.group());
  }

  int64_t packed_b_elements() const {
    return plan_.depth * (plan_.path == GemmPlan::Path::kDot
                              ? kConvertedColumns
                              : round_up(plan_.columns, plan_.kernels.panel_width));
  }

  /// Copies a rectangle into contiguous rows of the dtype that the kernels read.
  void load(std::byte* to, int64_t to_stride, const Matrices& source, int64_t rows,
            int64_t columns) {
    const Grid grid{source.address(), source.row_stride, source.column_stride};
    if (!converter_) return strided_copy({to, to_stride, 1}, grid, rows, columns, size_);

    const int source_size = itemsize(source.dtype);
    const bool gathers = source.column_stride != 1;
    const int64_t band_width = gathers ? kConverterCapacity / 16 : kConverterCapacity;
    for (int64_t column = 0; column < columns; column += band_width) {
      const int64_t width = std::min(band_width, columns - column);
      for (int64_t first = 0; first < rows; first += 16) {
        const int64_t height = std::min<int64_t>(16, rows - first);
        Grid band = grid;
        band.data += (first * grid.row_stride + column * grid.column_stride) * source_size;
        if (gathers) {
          const Grid gathered{converter_->block(0), width, 1};
          strided_copy(gathered, band, height, width, source_size);
          band = gathered;
        }
        for (int64_t row = 0; row < height; ++row) {
          converter_->bind(0, band.data + row * band.row_stride * source_size);
          converter_->bind(1, to + ((first + row) * to_stride + column) * size_);
          converter_->run(width);
        }
      }
    }
  }

  void prepare_a(GemmBlock& block, const Matrices& a, int64_t depth) {
    if (!plan_.a_in_place) load(memory_.data(), a_stride_, a, block.rows, depth);
    for (int64_t row = 0; padded(depth) > depth && row < block.rows; ++row)
      std::memset(memory_.data() + (row * a_stride_ + depth) * size_, 0,
                  (padded(depth) - depth) * size_);
    block.a = plan_.a_in_place ? a.address() : memory_.data();
    block.a_stride = plan_.a_in_place ? a.row_stride : a_stride_;
    block.a_step = plan_.a_in_place && task_.k > 1 ? a.column_stride : 1;
  }

  void prepare_panels(GemmBlock& block, const Region& region, int64_t first_k, int64_t depth) {
    const int64_t width = plan_.kernels.panel_width;
    std::byte* const panels = memory_.data() + a_bytes_;
    block.b =
        plan_.b_in_place ? from(task_.b.stored, region, first_k, region.column).address() : panels;
    block.b_stride = plan_.b_in_place ? task_.b.stored.row_stride : width * plan_.group();
    block.panel_stride = plan_.b_in_place ? width : block.depth * width;
    if (plan_.b_in_place) return;

    const auto pack = [&](int64_t k, int64_t rows, int64_t first, int64_t columns) {
      const Matrices b = from(task_.b.stored, region, first_k + k, region.column + first);
      for (int64_t column = 0; column < columns; column += width) {
        const int64_t count = std::min(width, columns - column);
        std::byte* to = panels + ((first + column) * block.depth + k * width) * size_;
        plan_.group() > 1 ? interleave_groups(to, width, from(b, {}, 0, column), rows, count)
                          : load(to, width, from(b, {}, 0, column), rows, count);
      }
    };
    const bool by_rows = task_.b.stored.column_stride == 1;
    for (int64_t k = 0; by_rows && k < depth; k += kPackedRows)
      pack(k, std::min(kPackedRows, depth - k), 0, region.columns);
    for (int64_t column = 0; !by_rows && column < region.columns; column += width)
      pack(0, depth, column, std::min(width, region.columns - column));
  }

  void dot_products(GemmBlock block, const Matrices& b) {
    if (plan_.b_in_place) {
      block.b = b.address();
      block.b_stride = b.column_stride;
      return plan_.kernels.dot_products(block);
    }
    const int64_t columns = block.columns;
    std::byte* const converted = memory_.data() + a_bytes_;
    block.b = converted;
    block.b_stride = block.depth;
    for (int64_t column = 0; column < columns; column += kConvertedColumns) {
      block.columns = std::min(kConvertedColumns, columns - column);
      load(converted, block.depth, from(b, {}, 0, column).transposed(), block.columns, block.depth);
      plan_.kernels.dot_products(block);
      block.c = static_cast<std::byte*>(block.c) + block.columns * sum_size_;
    }
  }

  const GemmPlan& plan_;
  const MatmulTask& task_;
  /// Whether the product takes long enough to be worth asking whether to stop.
  bool is_long_ =
      static_cast<double>(task_.batch_count() * task_.m * task_.n) * static_cast<double>(task_.k) >
      1e8;
  /// The bytes of a term as the kernels read it, and of a sum.
  int size_;
  int sum_size_;
  int64_t a_stride_;
  int64_t a_bytes_;
  int64_t b_bytes_;
  /// Converted rows of a, then packed b, then the sums that wait for the epilogue.
  Scratch memory_;
  std::optional<Evaluator> converter_;
};

void multiply_groups(const MatmulTask& task) {
  const RowGroups& groups = *task.groups();
  const bool cuts_depth = task.a.is<DepthGroups>();
  const auto end_of = [&](int64_t group) -> int64_t {
    const std::byte* at = address_of(*groups.ends) +
                          group * groups.ends->strides()[0] * itemsize(groups.ends->dtype());
    return groups.ends->dtype() == int32 ? *reinterpret_cast<const int32_t*>(at)
                                         : *reinterpret_cast<const int64_t*>(at);
  };
  int64_t& bad_offset = *reinterpret_cast<int64_t*>(address_of(*groups.bad_offset));
  bad_offset = groups.follows_zero && end_of(-1) != 0 ? 1 : 0;
  const auto clear = [&](const Matrices& first, int64_t rows) {
    const Dims shape{rows, task.n};
    run_copy(backend(), shape, Access::of(ElementBits(), task.c.dtype, shape), access_2d(first));
  };
  int64_t row = 0;
  for (int64_t group = 0; group < task.batch[1] && bad_offset == 0; ++group) {
    const int64_t end = end_of(group);
    if (is_bad_offset(end, row, cuts_depth ? task.k : task.m)) {
      bad_offset = group + (groups.follows_zero ? 2 : 1);
      break;
    }
    const Region item{{0, group}, 0, 0, 0, 0};
    if (end == row) {
      if (cuts_depth) clear(from(task.c, item, 0, 0), task.m);
    } else if (cuts_depth) {
      matmul({{{1, 1}, task.m, task.n, end - row},
              from(task.a.stored, item, 0, row),
              from(task.b.stored, item, row, 0),
              from(task.c, item, 0, 0)});
    } else {
      matmul({{{1, 1}, end - row, task.n, task.k},
              from(task.a.stored, item, row, 0),
              from(task.b.stored, item, 0, 0),
              from(task.c, item, row, 0)});
    }
    row = end;
  }
  if (!cuts_depth && row < task.m) clear(from(task.c, {}, row, 0), task.m - row);
}

void multiply_blocks(const MatmulTask& given) {
  const int threads = threads_at_hand();
  if (amx::multiply(given, threads)) return;
  const GemmPlan plan(given, threads);
  const Regions regions{plan.task, plan.rows, plan.columns};
  parallel_ranges(regions.count(), plan.grain(), [&](int64_t begin, int64_t end) {
    Multiplier multiplier(plan);
    for (int64_t index = begin; index < end; ++index) multiplier.multiply(regions[index]);
  });
}

/// The outer batch numbers the splits of k, each `depth` long.
void multiply_splits(const MatmulTask& split, int64_t depth) {
  // Pieces that are too few for the threads are taken in turn, and each is shared among them.
  const bool in_turn = 2 * split.batch_count() <= get_num_threads() && split.m * split.n > 4096;
  parallel_ranges(split.batch_count(), in_turn ? split.batch_count() : 1,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t index = begin; index < end; ++index) {
                      const std::array item{index / split.batch[1], index % split.batch[1]};
                      if (index > begin) allow_stop();
                      const int64_t first = item[0] * depth;
                      multiply_blocks({{{1, 1}, split.m, split.n, std::min(depth, split.k - first)},
                                       from_element(split.a.stored, item, 0, first),
                                       from_element(split.b.stored, item, first, 0),
                                       from_element(split.c, item, 0, 0)});
                    }
                  });
}

/// The microkernels take several rows or columns at a time, and one long dot product has neither.
bool suits_a_reduction(const MatmulTask& task) {
  const DType dtype = task.a.dtype();
  return task.m * task.n == 1 && task.k >= 1 << 16 && is_floating(dtype) &&
         dtype == task.accumulator() && task.semiring() == Semiring::kPlusTimes &&
         task.update() == Update::kSet && task.a.is<Strided>() &&
         task.kernel == MatmulKernel::kAutomatic && task.a.stored.column_stride == 1 &&
         task.b.stored.row_stride == 1;
}

/// Whether it is many short dot products, as `vecdot` has, or strided ones that lie side by side.
bool is_batch_of_dots(const MatmulTask& task) {
  return task.m * task.n == 1 && task.batch[0] * task.batch[1] >= 16 && task.k > 0 &&
         task.a.dtype() != bool_ && task.semiring() == Semiring::kPlusTimes &&
         task.update() == Update::kSet && task.a.is<Strided>() &&
         task.kernel == MatmulKernel::kAutomatic;
}

}  // namespace

void matmul(const MatmulTask& task) {
  if (task.groups() != nullptr) return multiply_groups(task);
  if (suits_a_reduction(task) || is_batch_of_dots(task)) return run_dot_products(backend(), task);
  if (multiply_symmetric(task)) return;
  const int64_t depth = split_k_depth(task);
  if (depth == 0) return multiply_blocks(task);
  run_split_k(backend(), task, depth,
              [&](const MatmulTask& split) { multiply_splits(split, depth); });
}

}  // namespace numweft::cpu
