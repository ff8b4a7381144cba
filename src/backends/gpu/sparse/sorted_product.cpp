// The product of two sparse matrices by expanding, sorting and compressing (ESC), all on chip. A
// team of threads lists the terms of one row, sorts them by column in its registers, and adds up
// the runs. The team's size suits the row's number of terms. One pass counts, and the next fills
// in.

#include "backends/gpu/sparse/sorted_product.h"

#include <bit>

#include "backends/gpu/sort/bitonic_network.h"
#include "backends/gpu/sort/sorts.h"
#include "backends/gpu/team.h"

namespace numweft::gpu {
namespace {

struct Form {
  DType dtype;
  /// A key has a term's column above its number in the row.
  DType key_type;
  /// The most terms of a row.
  int capacity;
  /// The terms of a thread.
  int held;
  bool fills;

  int team() const { return capacity / held; }
};

class ProductKernel {
 public:
  ProductKernel(const Form& form, int subgroup) : form_(form), subgroup_(subgroup) {}

  ir::Kernel build() {
    const Value has_row = slot_ < count_;
    const Value row = ir::cast(order_.load(first_ + ir::minimum(slot_, count_ - 1)), int32);
    const Value first_entry = a_pointers_.load(row);
    const Value entries = a_pointers_.load(row + 1) - first_entry;
    const Value terms = share_starts(first_entry, entries);
    const Values keys = sorted_in_team(builder_, expand(first_entry, entries, terms), form_.team(),
                                       subgroup_, keys_);
    builder_.barrier();
    for (int i = form_.fills ? 0 : form_.held - 1; i < form_.held; ++i)
      keys_.store(key_place(blocked(i)), keys[i]);
    builder_.barrier();
    Value previous = keys_.load(key_place(ir::maximum(blocked(0) - 1, form_.held - 1)));
    Values is_head;
    Value heads = zero_;
    for (int i = 0; i < form_.held; ++i) {
      const Value differs = column_of(keys[i]) != column_of(std::exchange(previous, keys[i]));
      is_head.push_back((blocked(i) < terms) & (i == 0 ? differs | (blocked(0) == 0) : differs));
      heads = heads + ir::cast(is_head[i], int32);
    }
    if (!form_.fills) {
      const ir::Memory lengths = builder_.write_buffer(int32);
      const Value length = team_.total({heads}, &add_each)[0];
      builder_.when(has_row & (team_.member() == 0), [&] { lengths.store(row, length); });
      return builder_.finish("count_columns");
    }
    const Team::Scan scan = team_.scan({heads}, {zero_}, &add_each);
    Value run = scan.before[0];
    for (int i = 0; i < form_.held; ++i) {
      builder_.when(is_head[i], [&] { set_start(base_ + run, blocked(i)); });
      run = run + ir::cast(is_head[i], int32);
    }
    builder_.barrier();
    compress(row, ir::select(has_row, scan.total[0], 0), terms);
    return builder_.finish("sum_columns");
  }

 private:
  Value blocked(int i) const { return team_.member() * form_.held + i; }
  Value striped(int i) const { return team_.member() + i * form_.team(); }
  Value start_at(Value i) const { return ir::cast(starts_.load(i), int32); }
  void set_start(Value i, Value start) const { starts_.store(i, ir::cast(start, int16)); }
  int term_bits() const { return std::countr_zero(static_cast<unsigned>(form_.capacity)); }
  Value column_of(Value key) const { return ir::cast(key >> term_bits(), int32); }
  /// Runs of keys are rotated, so that threads which store them do not meet in one bank.
  Value key_place(Value position) const {
    const Value place = base_ + position;
    return place ^ (place >> 5 & (form_.held - 1));
  }

  /// Stores the number of the first term of each entry of the row of a, and returns how many terms
  /// there are.
  Value share_starts(Value first_entry, Value entries) {
    // Few threads may have entries, so they take turns, and then add up runs of the lengths.
    builder_.loop(team_.member(), entries, form_.team(), [&](Value entry) {
      const Value inner = a_indices_.load(first_entry + entry);
      set_start(base_ + entry, b_pointers_.load(inner + 1) - b_pointers_.load(inner));
    });
    builder_.barrier();
    const Value each = (entries + (form_.team() - 1)) / form_.team();
    const Value begin = base_ + team_.member() * each;
    const Value end = ir::minimum(begin + each, base_ + entries);
    const ir::Variable sum(zero_);
    builder_.loop(begin, end, 1, [&](Value i) { sum.set(sum.get() + start_at(i)); });
    const Team::Scan scan = team_.scan({sum.get()}, {zero_}, &add_each);
    sum.set(scan.before[0]);
    builder_.loop(begin, end, 1, [&](Value i) {
      const Value length = start_at(i);
      set_start(i, sum.get());
      sum.set(sum.get() + length);
    });
    builder_.barrier();
    return scan.total[0];
  }

  /// The keys of this thread's terms. Their products go to shared memory. The row has a term.
  Values expand(Value first_entry, Value entries, Value terms) {
    Values numbers;
    for (int i = 0; i < form_.held; ++i) numbers.push_back(ir::minimum(striped(i), terms - 1));
    const ir::Variables owners = ir::make_variables(Values(form_.held, base_));
    const ir::Variable choices(entries);
    const Value steps = (ir::bitcast(ir::cast(2 * entries - 1, float32), int32) >> 23) - 127;
    builder_.loop(0, steps, 1, [&](Value /*step*/) {
      const Value half = choices.get() >> 1;
      choices.set(choices.get() - half);
      for (int i = 0; i < form_.held; ++i) {
        const Value owner = owners[i].get();
        owners[i].set(ir::select(start_at(owner + half) <= numbers[i], owner + half, owner));
      }
    });
    Values keys;
    Values products;
    for (int i = 0; i < form_.held; ++i) {
      const Value owner = owners[i].get();
      const Value left = first_entry + owner - base_;
      const Value right = b_pointers_.load(a_indices_.load(left)) + numbers[i] - start_at(owner);
      const Value key = ir::cast(b_indices_.load(right), form_.key_type) << term_bits() |
                        ir::cast(striped(i), form_.key_type);
      keys.push_back(ir::select(striped(i) < terms, key, highest_of(form_.key_type)));
      if (form_.fills) products.push_back(a_values_.load(left) * b_values_.load(right));
    }
    for (int i = 0; i < std::ssize(products); ++i) products_.store(base_ + striped(i), products[i]);
    return keys;
  }

  /// Adds up each run of one column, and writes the row.
  void compress(Value row, Value runs, Value terms) {
    const Value first = builder_.read_buffer(int32).load(row);
    const ir::Memory indices = builder_.write_buffer(int32);
    const ir::Memory values = builder_.write_buffer(form_.dtype);
    const auto term_at = [&](Value position) {
      const Value number = ir::cast(keys_.load(key_place(position)) & (form_.capacity - 1), int32);
      return products_.load(base_ + number);
    };
    builder_.loop(team_.member(), runs, form_.team(), [&](Value run) {
      const Value begin = start_at(base_ + run);
      const Value end =
          ir::select(run + 1 < runs, start_at(base_ + ir::minimum(run + 1, runs - 1)), terms);
      // A long run is added in parts, which keeps its rounding errors small.
      constexpr int kPart = 64;
      const ir::Variable total(term_at(begin));
      builder_.loop(begin + 1, end, kPart, [&](Value start) {
        const ir::Variable sum(term_at(start));
        builder_.loop(start + 1, ir::minimum(start + kPart, end), 1,
                      [&](Value position) { sum.set(sum.get() + term_at(position)); });
        total.set(total.get() + sum.get());
      });
      indices.store(first + run, column_of(keys_.load(key_place(begin))));
      values.store(first + run, total.get());
    });
  }

  Form form_;
  int subgroup_;
  KernelBuilder builder_;
  Team team_{builder_, form_.team(), subgroup_};
  Value zero_ = builder_.constant(int32, 0);
  /// The launch takes `count_` rows from the list `order_`, from `first_` on.
  Value first_ = builder_.scalar(int32);
  Value count_ = builder_.scalar(int32);
  ir::Memory order_ = builder_.read_buffer(int64);
  ir::Memory a_pointers_ = builder_.read_buffer(int32);
  ir::Memory a_indices_ = builder_.read_buffer(int32);
  ir::Memory a_values_ = builder_.read_buffer(form_.dtype);
  ir::Memory b_pointers_ = builder_.read_buffer(int32);
  ir::Memory b_indices_ = builder_.read_buffer(int32);
  ir::Memory b_values_ = builder_.read_buffer(form_.dtype);
  Value slot_ = builder_.group() * (ir::kGroupSize / form_.team()) + team_.index();
  /// Where the team's part of each shared array begins.
  Value base_ = team_.index() * form_.capacity;
  /// First where the terms of each entry start, and later where the sorted runs do.
  ir::Memory starts_ = builder_.shared(int16, form_.held* ir::kGroupSize);
  ir::Memory keys_ = builder_.shared(form_.key_type, form_.held* ir::kGroupSize);
  ir::Memory products_ = builder_.shared(form_.dtype, form_.held* ir::kGroupSize);
};

}  // namespace

SparseRows multiply_by_sorting(GpuBackend& backend, const SparseMergeTask& task) {
  const DType dtype = task.a.values.dtype();
  const auto form_of = [&](int capacity, bool fills) {
    const DType key_type = task.width * capacity <= UINT32_MAX ? uint32 : uint64;
    const int held = itemsize(dtype) + itemsize(key_type) > 8 ? 4 : 8;
    return Form{dtype, key_type, capacity, std::max(held, capacity / ir::kGroupSize), fills};
  };
  const Hardware& hardware = backend.hardware();
  // WGSL keeps an int16 in a word. A little room is left for the teams' scans.
  const auto fits = [&](const Form& form) {
    const int bytes = itemsize(dtype) + itemsize(form.key_type) + (hardware.capability > 0 ? 2 : 4);
    return bytes * form.held * ir::kGroupSize < std::min(hardware.shared_bytes, 48 << 10);
  };
  // A software rasteriser takes seconds to compile a large network.
  int most = hardware.is_software ? 128 : 4096;
  while (most > 1024 && !fits(form_of(most, true))) most /= 2;
  const RowsBySize rows = task.list_by_size(most);
  const auto launch = [&](bool fills, std::initializer_list<Tensor> results) {
    int64_t first = rows.counts[0];
    for (size_t size = 1; size < rows.counts.size(); first += rows.counts[size++]) {
      const int64_t count = rows.counts[size];
      if (count == 0) continue;
      const Form form = form_of(RowsBySize::kSmallest << (size - 1), fills);
      Arguments arguments;
      arguments.integer(first);
      arguments.integer(count);
      arguments.buffer(rows.order);
      for (const SparseRows* matrix : {&task.a, &task.b}) {
        for (const Tensor& x : {matrix->pointers, matrix->indices, matrix->values})
          arguments.buffer(x);
      }
      for (const Tensor& x : results) arguments.buffer(x);
      backend
          .kernel(MemoKey("sorted product", dtype, form.key_type, form.capacity, fills),
                  [&] { return ProductKernel(form, hardware.subgroup).build(); })
          .launch(ceil_div(count, ir::kGroupSize / form.team()), arguments);
    }
  };
  const Tensor lengths = cleared(backend, task.a.pointers.size() - 1, int32);
  launch(false, {lengths});
  const SparseRows result = task.allocate(lengths);
  launch(true, {result.pointers, result.indices, result.values});
  return result;
}

}  // namespace numweft::gpu
