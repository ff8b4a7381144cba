// Selection among bools, which is what `nonzero` is. Each workgroup takes a span of them. One
// kernel counts what each span holds, and another ranks the elements of a span after those of
// earlier ones.

#include "backends/gpu/sort/sorts.h"
#include "backends/gpu/team.h"

namespace numweft::gpu {
namespace {

constexpr int kPerThread = 8;
constexpr int kTile = kPerThread * ir::kGroupSize;

class CompactionKernel {
 public:
  CompactionKernel(DType index_type, bool is_aligned, int subgroup)
      : index_type_(index_type),
        is_aligned_(is_aligned),
        group_(builder_, ir::kGroupSize, subgroup),
        length_(builder_.scalar(index_type)),
        span_(builder_.scalar(index_type)),
        flags_(builder_.read_buffer(bool_)),
        counts_(builder_.write_buffer(index_type)),
        begin_(index(builder_.group()) * span_),
        end_(ir::minimum(begin_ + span_, length_)) {}

  ir::Kernel build_count() {
    const ir::Variable count(zero());
    builder_.loop(
        begin_ + index(builder_.thread()) * kPerThread, end_, kTile,
        [&](Value first) { count.set(count.get() + count_of(flags_from(first))); }, /*unroll=*/2);
    const Value total = group_.total({count.get()}, &add_each)[0];
    builder_.when(builder_.thread() == 0, [&] { counts_.store(builder_.group(), total); });
    return builder_.finish("count_flags");
  }

  /// It keeps the first `wanted` that are true, and if there are too few, the first that are false.
  ir::Kernel build_write() {
    const Value spans = builder_.scalar(int32);
    const Value wanted = builder_.scalar(index_type_);
    const ir::Memory values = builder_.write_buffer(bool_);
    const ir::Memory positions = builder_.write_buffer(int64);
    const ir::Memory staged = builder_.shared(int32, kTile);
    const ir::Variables own = ir::make_variables({zero(), zero()});
    builder_.loop(builder_.thread(), spans, ir::kGroupSize, [&](Value span) {
      const Value count = counts_.load(span);
      ir::set(own, add_each(ir::get(own), {ir::select(span < builder_.group(), count, 0), count}));
    });
    const Values totals = group_.total(ir::get(own), &add_each);
    const Value wanted_false = ir::maximum(wanted - totals[1], 0);
    const auto kept_before = [&](Value position, Value trues) {
      return ir::minimum(trues, wanted) + ir::minimum(position - trues, wanted_false);
    };
    const ir::Variable earlier(totals[0]);
    builder_.loop(begin_, end_, kTile, [&](Value tile) {
      const Value first = tile + index(builder_.thread()) * kPerThread;
      const Values flags = flags_from(first);
      const Value count = count_of(flags);
      builder_.barrier();
      const Team::Scan scan = group_.scan({count}, {zero()}, &add_each);
      const Value start = kept_before(tile, earlier.get());
      Value trues = earlier.get() + scan.before[0];
      // They pass through shared memory, so that the stores are coalesced.
      for (int i = 0; i < kPerThread; ++i) {
        const Value is_kept = ir::select(flags[i], trues < wanted,
                                         (first + i < end_) & (first + i - trues < wanted_false));
        builder_.when(is_kept, [&] {
          staged.store(ir::cast(kept_before(first + i, trues) - start, int32),
                       (builder_.thread() * kPerThread + i) * 2 + ir::cast(flags[i], int32));
        });
        trues = trues + index(flags[i]);
      }
      earlier.set(earlier.get() + scan.total[0]);
      const Value kept =
          ir::cast(kept_before(ir::minimum(tile + kTile, end_), earlier.get()) - start, int32);
      builder_.barrier();
      builder_.loop(builder_.thread(), kept, ir::kGroupSize, [&](Value i) {
        const Value entry = staged.load(i);
        positions.store(start + index(i), ir::cast(tile, int64) + ir::cast(entry >> 1, int64));
        values.store(start + index(i), (entry & 1) != 0);
      });
    });
    return builder_.finish("write_positions");
  }

 private:
  Value index(Value x) const { return ir::cast(x, index_type_); }
  /// A thread's bools, which are false past the end.
  Values flags_from(Value first) {
    const auto one_by_one = [&] {
      Values flags;
      for (int i = 0; i < kPerThread; ++i)
        flags.push_back(flags_.load(ir::minimum(first + i, end_ - 1)) & (first + i < end_));
      return flags;
    };
    if (!is_aligned_) return one_by_one();
    const ir::Variables flags = ir::make_variables(Values(kPerThread, builder_.constant(bool_, 0)));
    builder_.when(
        first + kPerThread <= end_, [&] { ir::set(flags, flags_.load(first, kPerThread)); },
        [&] { ir::set(flags, one_by_one()); });
    return ir::get(flags);
  }
  Value count_of(const Values& flags) {
    Value count = zero();
    for (const Value flag : flags) count = count + index(flag);
    return count;
  }
  Value zero() { return builder_.constant(index_type_, 0); }

  DType index_type_;
  bool is_aligned_;
  KernelBuilder builder_;
  Team group_;
  Value length_;
  Value span_;
  ir::Memory flags_;
  ir::Memory counts_;
  Value begin_;
  Value end_;
};

}  // namespace

void select_true(GpuBackend& backend, const SortTask& task) {
  constexpr int64_t kMostSpans = 2048;
  const DType index_type = index_type_for(task.input);
  const int64_t span = round_up(ceil_div(task.length(), kMostSpans), kTile);
  const int64_t spans = ceil_div(task.length(), span);
  const Tensor counts = allocate_tensor("select", {spans}, index_type, backend);
  const int subgroup = backend.hardware().subgroup;
  const bool is_aligned = reinterpret_cast<uintptr_t>(address_of(task.input)) % kPerThread == 0;
  Arguments arguments;
  arguments.integer(task.length());
  arguments.integer(span);
  arguments.buffer(task.input);
  arguments.buffer(counts);
  arguments.expect_rounds({span / ir::kGroupSize, kPerThread});
  backend
      .kernel(MemoKey("count flags", index_type, is_aligned),
              [&] { return CompactionKernel(index_type, is_aligned, subgroup).build_count(); })
      .launch(spans, arguments);
  arguments.integer(spans);
  arguments.integer(task.indices->size());
  arguments.buffer(*task.values);
  arguments.buffer(*task.indices);
  backend
      .kernel(MemoKey("write positions", index_type, is_aligned),
              [&] { return CompactionKernel(index_type, is_aligned, subgroup).build_write(); })
      .launch(spans, arguments);
}

}  // namespace numweft::gpu
