// Searches of a sorted vector: for each query's position, and for how many queries have each.

#include <algorithm>
#include <bit>

#include "backends/gpu/addressing.h"
#include "backends/gpu/sort/sorts.h"
#include "primitives/index.h"

namespace numweft::gpu {
namespace {

/// A thread runs this many searches in lockstep, so that their loads overlap.
constexpr int kPerThread = 4;
constexpr int64_t kTile = int64_t{kPerThread} * ir::kGroupSize;
/// The most bytes of keys that a workgroup keeps in shared memory.
constexpr int kSharedKeyBytes = 16 << 10;

DType key_type_of(DType dtype) { return itemsize(dtype) == 8 ? uint64 : uint32; }
int shared_keys_of(DType dtype) { return kSharedKeyBytes / itemsize(key_type_of(dtype)); }
int64_t bits_in(int64_t number) {
  return static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(number)));
}

/// What both kernels begin with. Workgroups take turns at tiles of the queries.
class Queries {
 public:
  Queries(KernelBuilder& builder, DType dtype, DType index_type)
      : builder_(builder),
        count_(builder.scalar(index_type)),
        stride_(builder.scalar(index_type)),
        elements_(builder.read_buffer(dtype)) {}

  /// `is_wanted` is false for a position past the end, whose query repeats the last.
  struct Query {
    Value position;
    Value is_wanted;
    Value value;
  };

  void for_each_tile(FunctionRef<void(const std::vector<Query>&)> visit) const {
    const Value first = ir::cast(builder_.group(), count_.type()) * kTile +
                        ir::cast(builder_.thread(), count_.type());
    builder_.loop(first, count_, stride_, [&](Value start) {
      std::vector<Query> queries;
      for (int i = 0; i < kPerThread; ++i) {
        const Value position = start + i * ir::kGroupSize;
        queries.push_back(
            {position, position < count_, elements_.load(ir::minimum(position, count_ - 1))});
      }
      visit(queries);
    });
  }

 private:
  KernelBuilder& builder_;
  Value count_;
  Value stride_;
  ir::Memory elements_;
};

/// The first `levels` halvings use every `gap`th element. Those are in shared memory as a binary
/// tree in breadth-first (Eytzinger) order, in which a level's nodes lie in different banks.
ir::Kernel build_search(DType dtype, bool right, DType index_type, int most_nodes) {
  KernelBuilder builder;
  const Queries queries(builder, dtype, index_type);
  const Value length = builder.scalar(index_type);
  const Value levels = builder.scalar(int32);
  const Value gap = builder.scalar(index_type);
  const Value later_steps = builder.scalar(int32);
  const ir::Memory sorted = builder.read_buffer(dtype);
  const ir::Memory positions = builder.write_buffer(int64);
  const ir::Memory tree = builder.shared(key_type_of(dtype), most_nodes);
  const auto last_of_first = [&](Value count) {
    return ir::sort_key(sorted.load(ir::minimum(count, length) - 1), false);
  };
  const auto goes_before = [&](Value element, Value query) {
    return right ? element <= ir::sort_key(query, false) : element < ir::sort_key(query, false);
  };
  const auto load_node = [&](Value node) {
    const Value depth = (ir::bitcast(ir::cast(node, float32), int32) >> 23) - 127;
    const Value rank = ((node - (1 << depth)) * 2 + 1) << (levels - 1 - depth);
    tree.store(node, last_of_first(ir::cast(rank, index_type) * gap));
  };
  builder.loop(builder.thread() + 1, 1 << levels, ir::kGroupSize, load_node, /*unroll=*/4);
  builder.barrier();

  queries.for_each_tile([&](const std::vector<Queries::Query>& own) {
    const ir::Variables nodes = ir::make_variables(Values(kPerThread, ir::like(levels, 1)));
    builder.loop(0, levels, 1, [&](Value /*level*/) {
      for (int i = 0; i < kPerThread; ++i) {
        const Value node = nodes[i].get();
        nodes[i].set(node * 2 + ir::cast(goes_before(tree.load(node), own[i].value), int32));
      }
    });
    // Past its end, the vector counts as repeating its last element.
    ir::Variables before;
    for (const ir::Variable& node : nodes)
      before.emplace_back(ir::cast(node.get() - (1 << levels), index_type) * gap);
    const ir::Variable choices(gap);
    builder.loop(0, later_steps, 1, [&](Value /*step*/) {
      const Value half = choices.get() >> 1;
      choices.set(choices.get() - half);
      for (int i = 0; i < kPerThread; ++i) {
        const Value known = before[i].get();
        before[i].set(ir::select(goes_before(last_of_first(known + half), own[i].value),
                                 known + half, known));
      }
    });
    for (int i = 0; i < kPerThread; ++i) {
      builder.when(own[i].is_wanted, [&] {
        positions.store(own[i].position, ir::cast(ir::minimum(before[i].get(), length), int64));
      });
    }
  });
  return builder.finish("searchsorted");
}

/// Guesses each query's bin as if the limits were evenly spaced, and searches only if the limits
/// around that bin show it to be wrong. With `is_shared`, a workgroup has the limits and bins of
/// its own in shared memory.
ir::Kernel build_histogram(DType dtype, DType index_type, bool is_shared) {
  KernelBuilder builder;
  const Queries queries(builder, dtype, index_type);
  const Value length = builder.scalar(int32);
  const Value steps = builder.scalar(int32);
  const ir::Memory limits = builder.read_buffer(dtype);
  const ir::Memory totals = builder.write_buffer(int64);
  const int capacity = shared_keys_of(dtype);
  const ir::Memory keys = is_shared ? builder.shared(key_type_of(dtype), capacity) : ir::Memory();
  const ir::Memory bins = is_shared ? builder.shared(int32, capacity) : totals;
  const auto stored_key = [&](Value i) { return ir::sort_key(limits.load(i), false); };
  const auto key_at = [&](Value i) { return is_shared ? keys.load(i) : stored_key(i); };
  if (is_shared) {
    builder.loop(builder.thread(), length + 1, ir::kGroupSize, [&](Value i) {
      keys.store(i, stored_key(ir::minimum(i, length - 1)));
      bins.store(i, ir::like(i, 0));
    });
    builder.barrier();
  }
  const DType real = dtype == float64 ? float64 : float32;
  const Value low = ir::cast(limits.load(ir::like(length, 0)), real);
  const Value scale = ir::cast(length - 1, real) / (ir::cast(limits.load(length - 1), real) - low);

  queries.for_each_tile([&](const std::vector<Queries::Query>& own) {
    for (const Queries::Query& query : own) {
      const Value key = ir::sort_key(query.value, false);
      // The float is clamped by its bits, which also gives NaN a place in range.
      const Value rough = ir::cast(ir::fma(ir::cast(query.value, real) - low, scale, 1), float32);
      const Value bits =
          ir::minimum(ir::maximum(ir::bitcast(rough, int32), 0), std::bit_cast<int32_t>(0x1p30F));
      const Value guess =
          ir::minimum(builder.emit(ir::Op::kCast, int32, {ir::bitcast(bits, float32)}), length);
      const Value is_right = ((guess == 0) | (key_at(ir::maximum(guess - 1, 0)) <= key)) &
                             ((guess == length) | (key < key_at(ir::minimum(guess, length - 1))));
      const ir::Variable bin(guess);
      builder.when(!is_right, [&] {
        bin.set(ir::like(guess, 0));
        builder.loop(0, steps, 1, [&](Value step) {
          const Value more = ir::minimum(bin.get() + (1 << (steps - 1 - step)), length);
          bin.set(ir::select(key_at(more - 1) <= key, more, bin.get()));
        });
      });
      builder.when(query.is_wanted,
                   [&] { bins.atomic_add(bin.get(), builder.constant(bins.type(), 1)); });
    }
  });
  if (is_shared) {
    builder.barrier();
    builder.loop(builder.thread(), length + 1, ir::kGroupSize, [&](Value i) {
      const Value count = bins.load(i);
      builder.when(count != 0, [&] { totals.atomic_add(i, ir::cast(count, int64)); });
    });
  }
  return builder.finish("histogram");
}

/// Passes the numbers that `Queries` declares, and returns the number of workgroups.
int64_t pass_counts(Arguments& arguments, int64_t count, int64_t most_groups, int64_t steps) {
  const int64_t groups = std::min(ceil_div(count, kTile), most_groups);
  arguments.integer(count);
  arguments.integer(groups * kTile);
  arguments.expect_rounds({ceil_div(count, groups * kTile), steps});
  return groups;
}

}  // namespace

void GpuBackend::search(const Tensor& sorted, const Tensor& queries, bool right,
                        const Tensor& positions) {
  const DType dtype = sorted.dtype();
  const DType index_type = sorted.size() < (1 << 29) ? index_type_for(queries) : int64;
  Arguments arguments;
  const int64_t groups = pass_counts(arguments, queries.size(), int64_t{2} * hardware().processors,
                                     bits_in(sorted.size()));
  // CUDA takes shared memory from the L1 cache, which serves a vector of this size better.
  const bool needs_cache =
      hardware().capability > 0 && sorted.nbytes() > 64 << 10 && sorted.nbytes() <= 1 << 20;
  const int most_nodes = shared_keys_of(dtype) / (needs_cache ? 4 : 1);
  // Each workgroup loads its own tree, so they are few. A level is worth loading if it has no more
  // nodes than the workgroup has queries.
  const int64_t levels =
      std::min(bits_in(sorted.size()),
               bits_in(std::min<int64_t>(2 * ceil_div(queries.size(), groups), most_nodes)) - 1);
  const int64_t gap = ceil_div(sorted.size() + 1, int64_t{1} << levels);
  arguments.buffer(queries);
  for (const int64_t number : {sorted.size(), levels, gap, bits_in(gap - 1)})
    arguments.integer(number);
  arguments.buffer(sorted);
  arguments.buffer(positions);
  kernel(MemoKey("search", dtype, right, index_type, most_nodes), [&] {
    return build_search(dtype, right, index_type, most_nodes);
  }).launch(groups, arguments);
}

void count_in_bins(GpuBackend& backend, const IndexTask& task) {
  const Access& queries = task.operands[IndexTask::kOffsets];
  const Access& totals = task.operands[IndexTask::kIndexed];
  const int64_t count = element_count(task.shape);
  const int64_t length = task.limits->size();
  const DType index_type = count <= (1 << 30) ? int32 : int64;
  const bool is_shared = length < shared_keys_of(queries.dtype);
  // Each workgroup ends by adding all its bins to the totals, so it should count several times as
  // many queries.
  const int64_t most_groups = std::min(int64_t{6} * backend.hardware().processors,
                                       is_shared ? ceil_div(count, 4 * length) : count);
  Arguments arguments;
  const int64_t groups = pass_counts(arguments, count, most_groups, 1);
  arguments.buffer(*queries.storage, queries.offset, queries.dtype);
  arguments.integer(length);
  arguments.integer(bits_in(length));
  arguments.buffer(*task.limits);
  arguments.buffer(*totals.storage, totals.offset, int64);
  backend
      .kernel(MemoKey("histogram", queries.dtype, index_type, is_shared),
              [&] { return build_histogram(queries.dtype, index_type, is_shared); })
      .launch(groups, arguments);
}

}  // namespace numweft::gpu
