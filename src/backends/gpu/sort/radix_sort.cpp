// A stable LSD radix sort, with a pass for each byte of the key. A workgroup has a span of a row.
// One kernel counts each span's digits, and another ranks the span a tile at a time in shared
// memory and scatters it in coalesced runs. No workgroup waits for another.
//
// Wide integers seldom use all their bytes. Two passes over bytes in which no keys differ return at
// once. The last two must run, as they write the results, so they take the highest pair that
// varies.

#include <array>

#include "backends/gpu/sort/sorts.h"
#include "backends/gpu/team.h"
#include "primitives/reduce.h"

namespace numweft::gpu {
namespace {

/// A workgroup has a thread for each.
constexpr int kDigits = 256;
static_assert(kDigits == ir::kGroupSize);
/// Threads rank their elements in teams, with a bit of a word for each member.
constexpr int kTeamSize = 32;
constexpr int kTeams = ir::kGroupSize / kTeamSize;
/// Counts are also added up for each bundle of this many spans, so that a workgroup can sum those
/// before its own in a few loads.
constexpr int kBundle = 32;

/// The indices that a pass reads and writes.
struct Payload {
  bool reads;
  bool writes;
  /// The dtype of the indices that are written, which is int64 in the last pass.
  DType written;
};

struct RadixForm {
  DType dtype;
  bool descending;
  DType index_type;
  /// At most 16.
  int per_thread;

  bool skips_bytes() const { return is_integer(dtype) && itemsize(dtype) >= 4; }
  int tile() const { return per_thread * ir::kGroupSize; }
};

class RadixKernel {
 public:
  RadixKernel(const RadixForm& form, int subgroup)
      : form_(form), group_(builder_, ir::kGroupSize, subgroup) {
    if (form.skips_bytes())
      choose_byte(builder_.read_buffer(shift_.type()).load(ir::like(thread_, 0)));
  }

  ir::Kernel build_count() {
    const ir::Memory bins = builder_.shared(int32, kDigits);
    builder_.when(runs_, [&] {
      bins.store(thread_, ir::like(thread_, 0));
      builder_.barrier();
      for_each_tile([&](Value first, Value size) {
        Values elements;
        for (int i = 0; i < form_.per_thread; ++i)
          elements.push_back(input_.load(first + index(ir::minimum(striped(i), size - 1))));
        for (int i = 0; i < form_.per_thread; ++i) {
          builder_.when(striped(i) < size,
                        [&] { bins.atomic_add(digit_of(elements[i]), ir::like(thread_, 1)); });
        }
      });
      builder_.barrier();
      const Value count = index(bins.load(thread_));
      of_spans_.store(place_of(row_ * spans_ + span_), count);
      of_bundles_.atomic_add(place_of(row_ * bundles_ + span_ / kBundle), count);
    });
    return builder_.finish("radix_count");
  }

  ir::Kernel build_scatter(const Payload& payload) {
    const ir::Memory output = builder_.write_buffer(form_.dtype);
    const ir::Memory old_indices =
        payload.reads ? builder_.read_buffer(form_.index_type) : ir::Memory();
    const ir::Memory new_indices =
        payload.writes ? builder_.write_buffer(payload.written) : ir::Memory();
    words_ = builder_.shared(int32, 2 * kTeams * kDigits);
    // For each digit, the offset from a position in the sorted tile to one in the output.
    const ir::Memory moves = builder_.shared(form_.index_type, kDigits);
    builder_.when(runs_, [&] {
      const ir::Variable next(first_place());
      for_each_tile([&](Value first, Value size) {
        Values places;
        Values elements;
        for (int i = 0; i < form_.per_thread; ++i) {
          places.push_back(first + index(ir::minimum(position(i), size - 1)));
          elements.push_back(input_.load(places[i]));
        }
        const Values ranks = rank(elements, size, next, moves);
        Values origins;
        for (int i = 0; payload.writes && i < form_.per_thread; ++i)
          origins.push_back(payload.reads ? old_indices.load(places[i]) : places[i] - row_start_);
        elements = permuted(elements, ranks);
        if (payload.writes) origins = permuted(origins, ranks);
        for (int i = 0; i < form_.per_thread; ++i) {
          builder_.when(striped(i) < size, [&] {
            const Value place = moves.load(digit_of(elements[i])) + index(striped(i));
            output.store(place, elements[i]);
            if (payload.writes) new_indices.store(place, ir::cast(origins[i], payload.written));
          });
        }
        builder_.barrier();
      });
    });
    return builder_.finish("radix_move", 2);
  }

 private:
  /// `varying` has the bits in which some keys differ.
  void choose_byte(Value varying) {
    const int last = 8 * (itemsize(form_.dtype) - 2);
    Value highest = ir::like(shift_, 0);
    for (int bit = 16; bit <= last; bit += 16)
      highest = ir::select((varying >> bit) != 0, bit, highest);
    const Value pair = shift_ & 48;
    runs_ = (pair == 0) | (pair == last) | ((pair < highest) & ((varying >> pair & 0xFFFF) != 0));
    shift_ = ir::select(pair == last, highest + (shift_ & 8), shift_);
  }

  Value index(Value small) const { return ir::cast(small, form_.index_type); }
  Value striped(int i) const { return thread_ + i * ir::kGroupSize; }
  /// A team has consecutive elements of the tile, and its members take turns at them.
  Value position(int i) const {
    return (thread_ - member_) * form_.per_thread + member_ + i * kTeamSize;
  }
  /// Where this thread's digit is in a list of histograms.
  Value place_of(Value histogram) const { return histogram * kDigits + index(thread_); }
  Value digit_of(Value element) const {
    return ir::cast(ir::sort_key(element, form_.descending) >> shift_, int32) & (kDigits - 1);
  }

  void for_each_tile(FunctionRef<void(Value first, Value size)> visit) {
    const Value end = ir::minimum((span_ + 1) * span_length_, length_);
    builder_.loop(span_ * span_length_, end, form_.tile(), [&](Value start) {
      visit(row_start_ + start, ir::cast(ir::minimum(end - start, form_.tile()), int32));
    });
  }

  /// Where the span's first element with this thread's digit goes.
  Value first_place() {
    const Value zero = ir::like(length_, 0);
    const ir::Variable before(zero);
    const ir::Variable total(zero);
    const auto add_bundle = [&](Value bundle) {
      const Value count = of_bundles_.load(place_of(row_ * bundles_ + bundle));
      total.set(total.get() + count);
      before.set(before.get() + ir::select(bundle < span_ / kBundle, count, 0));
    };
    builder_.loop(0, bundles_, 1, add_bundle, /*unroll=*/8);
    const auto add_span = [&](Value span) {
      before.set(before.get() + of_spans_.load(place_of(row_ * spans_ + span)));
    };
    builder_.loop(span_ / kBundle * kBundle, span_, 1, add_span, /*unroll=*/8);
    return row_start_ + before.get() + group_.scan({total.get()}, {zero}, &add_each).before[0];
  }

  /// Each element's rank in the sorted tile, where those past the end count as the highest digit.
  /// It also fills `moves`, and advances `next`, the place for this thread's digit.
  Values rank(const Values& elements, Value size, const ir::Variable& next,
              const ir::Memory& moves) {
    // For each team and digit there is a word for the members that have it in this turn, and later
    // a count of the earlier turns.
    constexpr int kCounts = kTeams * kDigits;
    const Value zero = ir::like(thread_, 0);
    for (int i = 0; i < 2 * kTeams; ++i) words_.store(striped(i), zero);
    builder_.barrier();
    const Value bit = 1 << member_;
    Values slots;
    Values ranks;
    for (int i = 0; i < form_.per_thread; ++i) {
      slots.push_back(thread_ / kTeamSize * kDigits +
                      ir::select(position(i) < size, digit_of(elements[i]), kDigits - 1));
      words_.atomic_add(slots[i], bit);
      builder_.barrier();
      const Value peers = words_.load(slots[i]);
      const Value earlier = peers & (bit - 1);
      ranks.push_back(words_.load(slots[i] + kCounts) + count_ones(earlier));
      builder_.barrier();
      // The last peer clears the word by a subtraction, which may overlap with the next turn.
      builder_.when((earlier | bit) == peers, [&] {
        words_.atomic_add(slots[i], 0 - peers);
        words_.store(slots[i] + kCounts, ranks[i] + 1);
      });
    }
    builder_.barrier();
    Values before{zero};
    for (int team = 0; team < kTeams; ++team)
      before.push_back(before.back() + words_.load(striped(team) + kCounts));
    const Value start = group_.scan({before.back()}, {zero}, &add_each).before[0];
    for (int team = 0; team < kTeams; ++team)
      words_.store(striped(team) + kCounts, start + before[team]);
    moves.store(thread_, next.get() - index(start));
    next.set(next.get() + index(before.back()));
    builder_.barrier();
    for (int i = 0; i < form_.per_thread; ++i)
      ranks[i] = ranks[i] + words_.load(slots[i] + kCounts);
    return ranks;
  }

  /// Sends each value to its rank, a word at a time, and returns those at the `striped` positions.
  Values permuted(const Values& values, const Values& ranks) {
    const DType type = values[0].type();
    const int bytes = itemsize(type);
    const DType bits = bytes == 1 ? uint8 : bytes == 2 ? uint16 : bytes == 4 ? uint32 : uint64;
    Values moved(values.size());
    for (int shift = 0; shift < 8 * bytes; shift += 32) {
      builder_.barrier();
      for (size_t i = 0; i < values.size(); ++i) {
        const Value all = type == bool_ ? values[i] : ir::bitcast(values[i], bits);
        words_.store(ranks[i], ir::cast(shift == 0 ? all : all >> shift, int32));
      }
      builder_.barrier();
      for (int i = 0; i < std::ssize(values); ++i) {
        const Value word = ir::cast(ir::bitcast(words_.load(striped(i)), uint32), bits);
        moved[i] = shift == 0 ? word : moved[i] | word << shift;
      }
    }
    for (Value& value : moved) value = type == bool_ ? value != 0 : ir::bitcast(value, type);
    return moved;
  }

  const RadixForm& form_;
  KernelBuilder builder_;
  Team group_;
  Value length_ = builder_.scalar(form_.index_type);
  Value span_length_ = builder_.scalar(form_.index_type);
  Value spans_ = builder_.scalar(form_.index_type);
  Value bundles_ = builder_.scalar(form_.index_type);
  Value shift_ = builder_.scalar(itemsize(form_.dtype) == 8 ? uint64 : uint32);
  ir::Memory input_ = builder_.read_buffer(form_.dtype);
  ir::Memory of_spans_ = builder_.write_buffer(form_.index_type);
  ir::Memory of_bundles_ = builder_.write_buffer(form_.index_type);
  Value thread_ = builder_.thread();
  Value member_ = thread_ & (kTeamSize - 1);
  Value row_ = index(builder_.group()) / spans_;
  Value span_ = index(builder_.group()) - row_ * spans_;
  Value row_start_ = row_ * length_;
  Value runs_ = builder_.constant(bool_, true);
  ir::Memory words_;
};

/// One word, with the bits in which some of the elements' keys differ.
Tensor varying_bits(GpuBackend& backend, const Tensor& x) {
  static MemoTable<ir::Reduction> reductions;
  const DType type = itemsize(x.dtype()) == 8 ? uint64 : uint32;
  // It gathers the bits that some element has, and those that some lacks.
  const ir::Reduction& reduction = reductions.get(MemoKey(x.dtype()), [&] {
    const auto start = [&](const Values& v) {
      const Value bits = ir::cast(v[0], type);
      return Values{bits, bits ^ (ir::like(bits, 0) - 1)};
    };
    return ir::Reduction{
        ir::make_plain_formula("varying_bits", {x.dtype()}, start),
        ir::make_plain_formula("combine", {type, type, type, type},
                               [](const Values& v) { return Values{v[0] | v[2], v[1] | v[3]}; }),
        {0, 0},
        ir::make_plain_formula("finish", {type, type, type},
                               [](const Values& v) { return Values{v[0] & v[1]}; })};
  });
  Tensor bits = allocate_tensor("sort", {}, type, backend);
  ReduceTask task{
      &reduction, x.shape(), 0, {Access::of(x, x.shape()), Access::of(bits, x.shape())}};
  run_reduce(backend, task);
  return bits;
}

}  // namespace

bool sort_in_batches(GpuBackend& backend, const SortTask& task) {
  constexpr int64_t kBatchElements = 1 << 24;
  const int64_t length = task.length();
  const int64_t batches = ceil_div(task.rows(), std::max<int64_t>(kBatchElements / length, 1));
  if (batches == 1) return false;
  const int64_t rows = ceil_div(task.rows(), batches);
  for (int64_t first = 0; first < task.rows(); first += rows) {
    const auto part = [&](const std::optional<Tensor>& x) -> std::optional<Tensor> {
      if (!x) return std::nullopt;
      return raw_view(*x, {{std::min(rows, task.rows() - first), length},
                           {length, 1},
                           x->internal().layout.offset + first * length});
    };
    backend.sort({*part(task.input), task.descending, part(task.values), part(task.indices)});
  }
  return true;
}

void radix_sort(GpuBackend& backend, const SortTask& task) {
  const DType dtype = task.input.dtype();
  const DType index_type = index_type_for(task.input);
  const Hardware& hardware = backend.hardware();
  const RadixForm form{dtype, task.descending, index_type, hardware.is_software ? 2 : 8};
  constexpr int64_t kMostSpans = int64_t{kBundle} * kBundle;
  const int64_t span_length =
      round_up(ceil_div(task.length(), ceil_div(kMostSpans, task.rows())), form.tile());
  const int64_t spans = ceil_div(task.length(), span_length);
  const int64_t bundles = ceil_div(spans, kBundle);
  const int passes = itemsize(dtype);
  const auto allocate = [&](const Dims& shape, DType type) {
    return allocate_tensor("sort", shape, type, backend);
  };
  const Dims& shape = task.input.shape();
  const Tensor of_spans = allocate({task.rows(), spans, kDigits}, index_type);
  const int64_t counts_of_pass = task.rows() * bundles * kDigits;
  const Tensor of_bundles = cleared(backend, passes * counts_of_pass, index_type);
  // The last pass writes to the first of these.
  const std::array values{task.values ? *task.values : allocate(shape, dtype),
                          passes > 1 ? allocate(shape, dtype) : Tensor()};
  std::array<Tensor, 2> indices;
  if (task.indices && passes > 1)
    indices = {allocate(shape, index_type), allocate(shape, index_type)};

  const Tensor varying = form.skips_bytes() ? varying_bits(backend, task.input) : Tensor();
  for (int pass = 0; pass < passes; ++pass) {
    const int written = (passes - 1 - pass) % 2;
    Arguments arguments;
    for (const int64_t number : {task.length(), span_length, spans, bundles, int64_t{8} * pass})
      arguments.integer(number);
    arguments.buffer(pass == 0 ? task.input : values[1 - written]);
    arguments.buffer(of_spans);
    arguments.buffer(*of_bundles.internal().storage, pass * counts_of_pass, index_type);
    if (form.skips_bytes()) arguments.buffer(varying);
    arguments.expect_rounds({span_length / form.tile()});
    MemoKey key("radix", dtype, form.descending, index_type, form.per_thread);
    backend.kernel(key, [&] { return RadixKernel(form, hardware.subgroup).build_count(); })
        .launch(task.rows() * spans, arguments);

    const bool is_last = pass == passes - 1;
    const Payload payload{task.indices && pass > 0, task.indices.has_value(),
                          is_last && task.indices ? int64 : index_type};
    key.add(payload.reads, payload.writes, payload.written);
    arguments.buffer(values[written]);
    if (payload.reads) arguments.buffer(indices[1 - written]);
    if (payload.writes) arguments.buffer(is_last ? *task.indices : indices[written]);
    backend.kernel(key, [&] { return RadixKernel(form, hardware.subgroup).build_scatter(payload); })
        .launch(task.rows() * spans, arguments);
  }
}

}  // namespace numweft::gpu
