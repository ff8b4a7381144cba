// Radix select, and binary search.
//
// A group finds the key of the last element that it keeps, a byte at a time from the top, by
// counting those that agree with the bytes found so far. Long rows are cut into segments, whose
// choices are chosen from again.

#include <algorithm>

#include "backends/gpu/sorts.h"
#include "backends/gpu/team.h"
#include "core/errors.h"

namespace numweft::gpu {
namespace {

constexpr int kPerThread = 8;
constexpr int64_t kShortestSegment = 4096;
/// Counts are int32.
constexpr int64_t kLongestSegment = 1 << 29;

class SelectKernel {
 public:
  /// With `relabels`, the elements come with their indices.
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
    const Value segments = builder_.scalar(index_type_);
    const Value group = index(builder_.group());
    const Value segment = group % segments;
    column_ = segment * (length / segments);
    first_ = group / segments * length + column_;
    size_ =
        ir::cast(ir::select(segment == segments - 1, length - column_, length / segments), int32);
  }

  ir::Kernel build() {
    const auto [last_key, ties] = find_last_key();
    collect(last_key, ties);
    return builder_.finish("radix_select");
  }

 private:
  Value index(Value small) const { return ir::cast(small, index_type_); }
  Value element_at(Value position) const {
    return input_.load(first_ + index(ir::minimum(position, size_ - 1)));
  }

  /// That key, and how many of the elements that have it are kept.
  std::pair<Value, Value> find_last_key() {
    const DType key_type = itemsize(dtype_) == 8 ? uint64 : uint32;
    const Value thread = builder_.thread();
    const Value zero = builder_.constant(int32, 0);
    const ir::Memory histogram = builder_.shared(int32, ir::kGroupSize);
    const ir::Memory found = builder_.shared(int32, 2);
    const ir::Variable prefix(builder_.constant(key_type, 0));
    const ir::Variable wanted(count_);
    builder_.loop(0, builder_.constant(int32, itemsize(dtype_)), 1, [&](Value byte) {
      const Value shift = ir::cast((itemsize(dtype_) - 1 - byte) * 8, key_type);
      const Value known = prefix.get();
      histogram.store(thread, zero);
      builder_.barrier();
      builder_.loop(thread, size_, kPerThread * ir::kGroupSize, [&](Value start) {
        Values elements;
        for (int i = 0; i < kPerThread; ++i)
          elements.push_back(element_at(start + i * ir::kGroupSize));
        for (int i = 0; i < kPerThread; ++i) {
          const Value top = ir::sort_key(elements[i], descending_) >> shift;
          builder_.when((top >> 8 == known) & (start + i * ir::kGroupSize < size_), [&] {
            histogram.atomic_add(ir::cast(top, int32) & 255, ir::like(zero, 1));
          });
        }
      });
      builder_.barrier();
      const Value own = histogram.load(thread);
      const Value left = wanted.get() - team_.scan({own}, {zero}, &add_each).before[0];
      builder_.when((left > 0) & (left <= own), [&] {
        found.store(zero, thread);
        found.store(zero + 1, left);
      });
      builder_.barrier();
      prefix.set(known << 8 | ir::cast(found.load(zero), key_type));
      wanted.set(found.load(zero + 1));
    });
    return {prefix.get(), wanted.get()};
  }

  /// Writes the elements below `last_key`, and the first `ties` of those at it, in order.
  void collect(Value last_key, Value ties) {
    const Values zeros(2, builder_.constant(int32, 0));
    const ir::Variables seen = ir::make_variables(zeros);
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
          const Value place = index(builder_.group()) * index(count_) +
                              index(before[0] + ir::minimum(before[1], ties));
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
  // The segment: its start in the row and in the array, and its length.
  Value column_;
  Value first_;
  Value size_;
};

void select_in_segments(GpuBackend& backend, const SortTask& task, const Tensor* labels) {
  const int64_t count = task.values->shape().back();
  const int64_t most = std::max<int64_t>(task.length() / std::max(kShortestSegment, 8 * count), 1);
  const int64_t wanted = std::max(int64_t{8} * backend.hardware().processors / task.rows(),
                                  ceil_div(task.length(), kLongestSegment));
  const int64_t segments = std::min(wanted, most);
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

  Arguments arguments;
  arguments.integer(count);
  for (const Tensor* buffer : {&task.input, &values, &indices, labels}) {
    if (buffer != nullptr) arguments.buffer(*buffer);
  }
  arguments.integer(task.length());
  arguments.integer(segments);
  const MemoKey key("select", task.input.dtype(), task.descending, index_type_for(task.input),
                    labels != nullptr);
  backend
      .kernel(key,
              [&] {
                return SelectKernel(task, labels != nullptr, backend.hardware().subgroup).build();
              })
      .launch(task.rows() * segments, arguments);
  if (segments > 1)
    select_in_segments(backend, {values, task.descending, task.values, task.indices}, &indices);
}

ir::Kernel build_search(DType dtype, bool right, DType index_type) {
  KernelBuilder builder;
  const Value length = builder.scalar(index_type);
  const Value count = builder.scalar(index_type);
  const Value steps = builder.scalar(index_type);
  const ir::Memory sorted = builder.read_buffer(dtype);
  const ir::Memory queries = builder.read_buffer(dtype);
  const ir::Memory positions = builder.write_buffer(int64);
  const Value query = ir::cast(builder.group(), index_type) * ir::kGroupSize +
                      ir::cast(builder.thread(), index_type);
  builder.when(query < count, [&] {
    const Value key = ir::sort_key(queries.load(query), false);
    const ir::Variable before(ir::like(length, 0));
    builder.loop(0, steps, 1, [&](Value step) {
      const Value more = ir::minimum(before.get() + (1 << (steps - 1 - step)), length);
      const Value other = ir::sort_key(sorted.load(more - 1), false);
      before.set(ir::select(right ? other <= key : other < key, more, before.get()));
    });
    positions.store(query, ir::cast(before.get(), int64));
  });
  return builder.finish("searchsorted");
}

}  // namespace

void GpuBackend::select(const SortTask& task) { select_in_segments(*this, task, nullptr); }

void GpuBackend::search(const Tensor& sorted, const Tensor& queries, bool right,
                        const Tensor& positions) {
  const DType index_type = sorted.size() < (1 << 29) ? index_type_for(queries) : int64;
  Arguments arguments;
  arguments.integer(sorted.size());
  arguments.integer(queries.size());
  arguments.integer(static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(sorted.size()))));
  for (const Tensor* buffer : {&sorted, &queries, &positions}) arguments.buffer(*buffer);
  kernel(MemoKey("search", sorted.dtype(), right, index_type), [&] {
    return build_search(sorted.dtype(), right, index_type);
  }).launch(ceil_div(queries.size(), ir::kGroupSize), arguments);
}

}  // namespace numweft::gpu
