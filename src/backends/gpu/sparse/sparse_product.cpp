// SpMV and SpMM, with a workgroup for each merge-path tile. For a single column, it first
// multiplies all the tile's entries with coalesced loads, and then sums the rows in shared memory.

#include "backends/gpu/team.h"
#include "primitives/sparse.h"

namespace numweft::gpu {
namespace {

using Task = SparseProductTask;

constexpr int kMostEntries = Task::kTile + Task::kLongRow;
/// The fan-in of the tree of partial sums.
constexpr int kFan = 8;
/// Rows up to this long are summed without partial sums.
constexpr int kShortRow = 32;
constexpr int kCarryTeam = 32;

struct Form {
  DType dtype;
  /// The type of offsets into x and y.
  DType index_type;
  /// The threads that work side by side on the columns, or 0 if there is one column.
  int lanes;
  bool has_partial_sums;
  bool has_carries;
};

struct Tile {
  Tile(const ir::Memory& tiles, Value index)
      : row(tiles.load(index * 2)),
        entry(tiles.load(index * 2 + 1)),
        next_row(tiles.load(index * 2 + 2)),
        next_entry(tiles.load(index * 2 + 3)) {}

  Value row;
  Value entry;
  Value next_row;
  Value next_entry;
};

class ProductKernel {
 public:
  explicit ProductKernel(const Form& form) : form_(form) {}

  ir::Kernel build() {
    form_.lanes == 0 ? multiply_vector() : multiply_columns();
    return builder_.finish("sparse_product");
  }

 private:
  Value place(Value row, Value column) const {
    return ir::cast(row, form_.index_type) * ir::cast(columns_, form_.index_type) +
           ir::cast(column, form_.index_type);
  }

  /// Stores `sum_of(begin, end)` for every `step`th row of the tile, and for its carry.
  void store_rows(Value index, const Tile& tile, Value first, int step, Value column,
                  FunctionRef<Value(Value, Value)> sum_of) {
    builder_.loop(tile.row + first, tile.next_row + int{form_.has_carries}, step, [&](Value row) {
      if (!form_.has_carries)
        return y_.store(place(row, column), sum_of(pointers_.load(row), pointers_.load(row + 1)));
      const Value is_finished = row < tile.next_row;
      const Value end = pointers_.load(ir::minimum(row + 1, tile.next_row));
      const Value sum = sum_of(ir::maximum(pointers_.load(row), tile.entry),
                               ir::select(is_finished, end, tile.next_entry));
      builder_.when(
          is_finished, [&] { y_.store(place(row, column), sum); },
          [&] { carries_.store(place(index, column), sum); });
    });
  }

  /// Adds a level to the tree of partial sums in shared memory.
  void add_partial_sums(std::vector<ir::Memory>& levels, int count) {
    const ir::Memory sums = builder_.shared(form_.dtype, count);
    const Value thread = builder_.thread();
    builder_.when(thread < count, [&] {
      Value sum = zero_;
      // Each thread starts at a different child, to avoid bank conflicts.
      for (int i = 0; i < kFan; ++i)
        sum = sum + levels.back().load(thread * kFan + ((thread / 4 + i) & (kFan - 1)));
      sums.store(thread, sum);
    });
    builder_.barrier();
    levels.push_back(sums);
  }

  /// Sums a range from the tree: the unaligned ends from each level, and the middle from the one
  /// above.
  Value range_sum(const std::vector<ir::Memory>& levels, Value begin, Value end) {
    const ir::Variable sum(zero_);
    for (const ir::Memory& level : levels) {
      const auto add = [&](Value i) { sum.set(sum.get() + level.load(i)); };
      if (&level == &levels.back()) {
        builder_.loop(begin, end, 1, add);
        break;
      }
      const Value inner_begin = ir::minimum((begin + (kFan - 1)) & -kFan, end);
      const Value inner_end = ir::maximum(end & -kFan, inner_begin);
      builder_.loop(begin, inner_begin, 1, add);
      builder_.loop(inner_end, end, 1, add);
      begin = inner_begin / kFan;
      end = inner_end / kFan;
    }
    return sum.get();
  }

  void multiply_vector() {
    const Tile tile(tiles_, builder_.group());
    const Value count = tile.next_entry - tile.entry;
    std::vector<ir::Memory> levels{builder_.shared(form_.dtype, kMostEntries)};
    // Threads past the end read entry 0 instead of branching, so that all the loads are in flight
    // at once.
    Values products;
    for (int i = 0; i < kMostEntries; i += ir::kGroupSize) {
      const Value own = builder_.thread() + i;
      const Value entry = ir::select(own < count, tile.entry + own, 0);
      products.push_back(values_.load(entry) * x_.load(indices_.load(entry)));
    }
    for (int i = 0; i < kMostEntries; i += ir::kGroupSize)
      levels[0].store(builder_.thread() + i, products[i / ir::kGroupSize]);
    builder_.barrier();
    if (form_.has_partial_sums) {
      add_partial_sums(levels, kMostEntries / kFan);
      add_partial_sums(levels, kMostEntries / kFan / kFan);
    }
    store_rows(builder_.group(), tile, builder_.thread(), ir::kGroupSize, ir::like(count, 0),
               [&](Value begin, Value end) {
                 return range_sum(levels, begin - tile.entry, end - tile.entry);
               });
  }

  void multiply_columns() {
    const Value blocks = (columns_ + (form_.lanes - 1)) / form_.lanes;
    const Value index = builder_.group() / blocks;
    const Value column =
        builder_.group() % blocks * form_.lanes + (builder_.thread() & (form_.lanes - 1));
    const auto sum_of = [&](Value begin, Value end) {
      const ir::Variable sum(zero_);
      const auto add = [&](Value entry) {
        sum.set(sum.get() + values_.load(entry) * x_.load(place(indices_.load(entry), column)));
      };
      builder_.loop(begin, end, 1, add, 4);
      return sum.get();
    };
    builder_.when(column < columns_, [&] {
      store_rows(index, Tile(tiles_, index), builder_.thread() / form_.lanes,
                 ir::kGroupSize / form_.lanes, column, sum_of);
    });
  }

  Form form_;
  KernelBuilder builder_;
  Value zero_ = builder_.constant(form_.dtype, 0);
  Value columns_ = builder_.scalar(int32);
  ir::Memory tiles_ = builder_.read_buffer(int32);
  ir::Memory pointers_ = builder_.read_buffer(int32);
  ir::Memory y_ = builder_.write_buffer(form_.dtype);
  ir::Memory indices_ = builder_.read_buffer(int32);
  ir::Memory values_ = builder_.read_buffer(form_.dtype);
  ir::Memory x_ = builder_.read_buffer(form_.dtype);
  ir::Memory carries_ = form_.has_carries ? builder_.write_buffer(form_.dtype) : ir::Memory();
};

/// The fix-up kernel, with a team for each tile and column. Where a tile finishes a row that
/// earlier tiles began, it adds their carries to the result.
ir::Kernel build_carrying(DType dtype, DType index_type, int subgroup) {
  KernelBuilder builder;
  const Value columns = ir::cast(builder.scalar(int32), index_type);
  const ir::Memory tiles = builder.read_buffer(int32);
  const ir::Memory pointers = builder.read_buffer(int32);
  const ir::Memory y = builder.write_buffer(dtype);
  const ir::Memory carries = builder.read_buffer(dtype);
  const Value jobs = builder.scalar(index_type);

  const Team team(builder, kCarryTeam, subgroup);
  const Value job = ir::cast(builder.group(), index_type) * (ir::kGroupSize / kCarryTeam) +
                    ir::cast(team.index(), index_type);
  const Value index = ir::cast(ir::minimum(job, jobs - 1) / columns, int32);
  const Value column = job % columns;
  const Tile tile(tiles, index);
  const Value start = pointers.load(tile.row);
  const Value has_work = (job < jobs) & (tile.entry > start) & (tile.next_row > tile.row);
  const Value first =
      ir::cast((ir::cast(start, uint32) + ir::cast(tile.row, uint32)) / Task::kTile, int32);

  const ir::Variable sum(builder.constant(dtype, 0));
  builder.loop(first + team.member(), ir::select(has_work, index, 0), kCarryTeam, [&](Value i) {
    sum.set(sum.get() + carries.load(ir::cast(i, index_type) * columns + column));
  });
  const Value own = sum.get();
  const Values parts =
      team.total(is_complex(dtype) ? Values{ir::real(own), ir::imag(own)} : Values{own}, &add_each);
  builder.when(has_work & (team.member() == 0), [&] {
    const Value place = ir::cast(tile.row, index_type) * columns + column;
    y.store(place,
            y.load(place) + (is_complex(dtype) ? ir::complex(parts[0], parts[1]) : parts[0]));
  });
  return builder.finish("sparse_carries");
}

}  // namespace

void GpuBackend::sparse_product(const SparseProductTask& task) {
  const int64_t columns = task.x.shape()[1];
  const int64_t jobs = task.tile_count() * columns;
  const Form form{
      .dtype = task.x.dtype(),
      .index_type = std::max({task.x.size(), task.y.size(), jobs}) < (1 << 30) ? int32 : int64,
      .lanes =
          columns == 1 ? 0 : static_cast<int>(std::min<int64_t>(power_of_two_above(columns), 32)),
      .has_partial_sums = columns == 1 && task.longest_row > kShortRow,
      .has_carries = task.has_carries()};
  const auto common_arguments = [&] {
    Arguments arguments;
    arguments.integer(columns);
    for (const Tensor& x : {task.tiles, task.matrix.pointers, task.y}) arguments.buffer(x);
    return arguments;
  };

  Arguments arguments = common_arguments();
  for (const Tensor& x : {task.matrix.indices, task.matrix.values, task.x}) arguments.buffer(x);
  // A tile has about `kTile` rows and entries in all, which its threads share.
  arguments.expect_rounds({SparseProductTask::kTile * std::max(form.lanes, 1) / ir::kGroupSize});
  Tensor carries;
  if (form.has_carries) {
    carries = allocate_tensor("sparse_product", {jobs}, form.dtype, *this);
    arguments.buffer(carries);
  }
  const MemoKey key("sparse_product", form.dtype, form.index_type, form.lanes,
                    form.has_partial_sums, form.has_carries);
  kernel(key, [&] {
    return ProductKernel(form).build();
  }).launch(task.tile_count() * ceil_div(columns, std::max(form.lanes, 1)), arguments);
  if (!form.has_carries) return;

  arguments = common_arguments();
  arguments.buffer(carries);
  arguments.integer(jobs);
  kernel(MemoKey("sparse_carries", form.dtype, form.index_type), [&] {
    return build_carrying(form.dtype, form.index_type, hardware().subgroup);
  }).launch(ceil_div(jobs, ir::kGroupSize / kCarryTeam), arguments);
}

}  // namespace numweft::gpu
