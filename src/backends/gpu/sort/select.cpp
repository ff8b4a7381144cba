// Radix select, for top-k.
//
// A workgroup finds the k-th key a byte at a time from the top, from a histogram of the keys that
// match the bytes found so far. Long rows are cut into segments, and the selection is repeated on
// the segments' winners. If k is too large for that, a row's segments share one search, with a
// launch for each stage of it.

#include <algorithm>

#include "backends/gpu/sort/sorts.h"
#include "backends/gpu/team.h"
#include "base/errors.h"

namespace numweft::gpu {
namespace {

constexpr int kPerThread = 8;
constexpr int64_t kShortestSegment = 4096;
/// Counts are int32.
constexpr int64_t kLongestSegment = 1 << 29;

enum class Stage : uint8_t { kAll, kCount, kDecide, kTally, kCollect };

class SelectKernel {
 public:
  /// With `relabels`, the elements are an earlier round's winners, and come with their original
  /// indices.
  SelectKernel(const SortTask& task, bool relabels, int subgroup)
      : dtype_(task.input.dtype()),
        descending_(task.descending),
        index_type_(index_type_for(task.input)),
        relabels_(relabels),
        team_(builder_, ir::kGroupSize, subgroup),
        count_(builder_.scalar(int32)),
        input_(builder_.read_buffer(dtype_)),
        values_(builder_.write_buffer(dtype_)),
        indices_(builder_.write_buffer(int64)),
        labels_(relabels ? builder_.read_buffer(int64) : ir::Memory()) {
    const Value length = builder_.scalar(index_type_);
    segments_ = builder_.scalar(index_type_);
    const Value group = index(builder_.group());
    const Value segment = group % segments_;
    column_ = segment * (length / segments_);
    first_ = group / segments_ * length + column_;
    size_ =
        ir::cast(ir::select(segment == segments_ - 1, length - column_, length / segments_), int32);
  }

  ir::Kernel build(Stage stage) {
    stage == Stage::kAll ? select_alone() : select_together(stage);
    return builder_.finish("radix_select");
  }

 private:
  /// The known leading bytes of the k-th key, and how many elements with that prefix are to be
  /// kept.
  using Search = std::array<Value, 2>;

  DType key_type() const { return itemsize(dtype_) == 8 ? uint64 : uint32; }
  Value index(Value small) const { return ir::cast(small, index_type_); }
  Value zero() { return builder_.constant(int32, 0); }
  Value element_at(Value position) const {
    return input_.load(first_ + index(ir::minimum(position, size_ - 1)));
  }

  void select_alone() {
    const ir::Variables search = ir::make_variables({builder_.constant(key_type(), 0), count_});
    builder_.loop(0, builder_.constant(int32, itemsize(dtype_)), 1, [&](Value byte) {
      const Value known = search[0].get();
      const auto [key, wanted] = decide({known, search[1].get()}, count(byte, known));
      ir::set(search, {key, wanted});
    });
    collect({search[0].get(), search[1].get()}, {zero(), zero()}, index(builder_.group()));
  }

  void select_together(Stage stage) {
    const Value byte = builder_.scalar(int32);
    const ir::Memory counts = builder_.write_buffer(int32);
    const ir::Memory searches = builder_.write_buffer(key_type());
    const Value thread = builder_.thread();
    const Value group = builder_.group();
    const Value segments = ir::cast(segments_, int32);
    const Value row = stage == Stage::kDecide ? group : group / segments;
    const Search search{ir::select(byte == 0, 0, searches.load(row * 2)),
                        ir::select(byte == 0, count_, ir::cast(searches.load(row * 2 + 1), int32))};
    const ir::Variables sums = ir::make_variables({zero(), zero()});
    const auto add = [&](int which, Value amount) { sums[which].set(sums[which].get() + amount); };
    if (stage == Stage::kCount) {
      counts.store(group * ir::kGroupSize + thread, count(byte, search[0]));
    } else if (stage == Stage::kDecide) {
      builder_.loop(
          row * segments, (row + 1) * segments, 1,
          [&](Value other) { add(0, counts.load(other * ir::kGroupSize + thread)); },
          /*unroll=*/32);
      const Search next = decide(search, sums[0].get());
      builder_.buffer_barrier();
      builder_.when(thread < 2, [&] {
        searches.store(row * 2 + thread,
                       ir::select(thread == 0, next[0], ir::cast(next[1], key_type())));
      });
    } else if (stage == Stage::kTally) {
      for_each_key([&](Value key, Value inside) {
        add(0, ir::cast(inside & (key < search[0]), int32));
        add(1, ir::cast(inside & (key == search[0]), int32));
      });
      const Values totals = team_.total(ir::get(sums), &add_each);
      builder_.when(thread < 2, [&] {
        counts.store(group * 2 + thread, ir::select(thread == 0, totals[0], totals[1]));
      });
    } else {
      builder_.loop(row * segments + thread, group, ir::kGroupSize, [&](Value other) {
        for (int i = 0; i < 2; ++i) add(i, counts.load(other * 2 + i));
      });
      collect(search, team_.total(ir::get(sums), &add_each), index(row));
    }
  }

  void for_each_key(FunctionRef<void(Value key, Value inside)> visit) {
    builder_.loop(builder_.thread(), size_, kPerThread * ir::kGroupSize, [&](Value start) {
      Values elements;
      for (int i = 0; i < kPerThread; ++i)
        elements.push_back(element_at(start + i * ir::kGroupSize));
      for (int i = 0; i < kPerThread; ++i)
        visit(ir::sort_key(elements[i], descending_), start + i * ir::kGroupSize < size_);
    });
  }

  /// Builds the histogram of the next byte among keys with the prefix `known`. Thread i returns bin
  /// i.
  Value count(Value byte, Value known) {
    const ir::Memory histogram = builder_.shared(int32, ir::kGroupSize);
    const Value shift = ir::cast((itemsize(dtype_) - 1 - byte) * 8, key_type());
    histogram.store(builder_.thread(), zero());
    builder_.barrier();
    for_each_key([&](Value key, Value inside) {
      const Value top = key >> shift;
      builder_.when((top >> 8 == known) & inside,
                    [&] { histogram.atomic_add(ir::cast(top, int32) & 255, zero() + 1); });
    });
    builder_.barrier();
    return histogram.load(builder_.thread());
  }

  /// Extends the search's prefix by one byte, from the histogram, of which `own` is this thread's
  /// bin.
  Search decide(const Search& search, Value own) {
    const ir::Memory found = builder_.shared(int32, 2);
    const Value left = search[1] - team_.scan({own}, {zero()}, &add_each).before[0];
    builder_.when((left > 0) & (left <= own), [&] {
      found.store(zero(), builder_.thread());
      found.store(zero() + 1, left);
    });
    builder_.barrier();
    return {search[0] << 8 | ir::cast(found.load(zero()), key_type()), found.load(zero() + 1)};
  }

  /// Writes, in order, the elements below the k-th key and as many ties as are needed. `earlier`
  /// has the counts of both kinds in the row's earlier segments.
  void collect(const Search& search, const Values& earlier, Value row) {
    const Value last_key = search[0];
    const Value ties = search[1];
    const Values zeros(2, zero());
    const ir::Variables seen = ir::make_variables(earlier);
    builder_.loop(0, size_, kPerThread * ir::kGroupSize, [&](Value start) {
      const Value first = start + builder_.thread() * kPerThread;
      Values elements;
      std::vector<Values> flags;
      Values own = zeros;
      for (int i = 0; i < kPerThread; ++i) {
        elements.push_back(element_at(first + i));
        const Value key = ir::sort_key(elements[i], descending_);
        const Value inside = first + i < size_;
        flags.push_back({ir::cast(inside & (key < last_key), int32),
                         ir::cast(inside & (key == last_key), int32)});
        own = add_each(own, flags[i]);
      }
      const Team::Scan pooled = team_.scan(own, zeros, &add_each);
      Values before = add_each(ir::get(seen), pooled.before);
      for (int i = 0; i < kPerThread; ++i) {
        builder_.when((flags[i][0] != 0) | ((flags[i][1] != 0) & (before[1] < ties)), [&] {
          const Value place = row * index(count_) + index(before[0] + ir::minimum(before[1], ties));
          values_.store(place, elements[i]);
          indices_.store(place, relabels_ ? labels_.load(first_ + index(first + i))
                                          : ir::cast(column_ + index(first + i), int64));
        });
        before = add_each(before, flags[i]);
      }
      ir::set(seen, add_each(ir::get(seen), pooled.total));
      builder_.barrier();
    });
  }

  DType dtype_;
  bool descending_;
  DType index_type_;
  bool relabels_;
  KernelBuilder builder_;
  Team team_;
  Value count_;
  ir::Memory input_;
  ir::Memory values_;
  ir::Memory indices_;
  ir::Memory labels_;
  Value segments_;
  // The segment: its start in the row and in the array, and its length.
  Value column_;
  Value first_;
  Value size_;
};

Arguments arguments_of(const SortTask& task, const Tensor& values, const Tensor& indices,
                       const Tensor* labels, int64_t segments) {
  Arguments arguments;
  arguments.integer(task.values->shape().back());
  for (const Tensor* buffer : {&task.input, &values, &indices, labels}) {
    if (buffer != nullptr) arguments.buffer(*buffer);
  }
  arguments.integer(task.length());
  arguments.integer(segments);
  arguments.expect_rounds({ceil_div(task.length(), segments * kPerThread * ir::kGroupSize)});
  return arguments;
}

const CompiledKernel& select_kernel(GpuBackend& backend, const SortTask& task, bool relabels,
                                    Stage stage) {
  const MemoKey key("select", task.input.dtype(), task.descending, index_type_for(task.input),
                    relabels, stage);
  return backend.kernel(
      key, [&] { return SelectKernel(task, relabels, backend.hardware().subgroup).build(stage); });
}

void select_in_stages(GpuBackend& backend, const SortTask& task, const Tensor* labels,
                      int64_t segments) {
  const int bytes = itemsize(task.input.dtype());
  const Tensor counts =
      allocate_tensor("topk", {task.rows(), segments, ir::kGroupSize}, int32, backend);
  const Tensor searches =
      allocate_tensor("topk", {task.rows(), 2}, bytes == 8 ? uint64 : uint32, backend);
  const auto run = [&](Stage stage, int byte) {
    Arguments arguments = arguments_of(task, *task.values, *task.indices, labels, segments);
    arguments.integer(byte);
    arguments.buffer(counts);
    arguments.buffer(searches);
    select_kernel(backend, task, labels != nullptr, stage)
        .launch(task.rows() * (stage == Stage::kDecide ? 1 : segments), arguments);
  };
  for (int byte = 0; byte < bytes; ++byte) {
    run(Stage::kCount, byte);
    run(Stage::kDecide, byte);
  }
  run(Stage::kTally, bytes);
  run(Stage::kCollect, bytes);
}

void select_in_segments(GpuBackend& backend, const SortTask& task, const Tensor* labels) {
  const int64_t count = task.values->shape().back();
  const int64_t most = std::max<int64_t>(task.length() / std::max(kShortestSegment, 8 * count), 1);
  const int64_t wanted = std::max(int64_t{8} * backend.hardware().processors / task.rows(),
                                  ceil_div(task.length(), kLongestSegment));
  const int64_t segments = std::min(wanted, most);
  // The extra launches cost about as much as one workgroup takes for this many elements.
  constexpr int64_t kWorthStages = 1 << 16;
  if (8 * segments <= wanted && task.length() / segments > kWorthStages &&
      task.length() <= INT32_MAX)
    return select_in_stages(backend, task, labels,
                            std::min(wanted / 2, task.length() / kShortestSegment));
  if (task.length() / segments > 2 * kLongestSegment) {
    fail<ValueError>("topk: k is {}, which is too large for rows of {}; use sort", count,
                     task.length());
  }
  const auto partial = [&](const Tensor& result) {
    return segments == 1
               ? result
               : allocate_tensor("topk", {task.rows(), segments * count}, result.dtype(), backend);
  };
  const Tensor values = partial(*task.values);
  const Tensor indices = partial(*task.indices);

  select_kernel(backend, task, labels != nullptr, Stage::kAll)
      .launch(task.rows() * segments, arguments_of(task, values, indices, labels, segments));
  if (segments > 1)
    select_in_segments(backend, {values, task.descending, task.values, task.indices}, &indices);
}

}  // namespace

void GpuBackend::select(const SortTask& task) {
  task.mask != nullptr ? compact(*this, task) : select_in_segments(*this, task, nullptr);
}

}  // namespace numweft::gpu
