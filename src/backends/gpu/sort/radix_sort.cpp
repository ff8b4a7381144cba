// A stable LSD radix sort, with a pass for every four bits of the key. One kernel makes each tile's
// digit histogram, a scan turns those into offsets, and another kernel sorts each tile in shared
// memory and scatters it in coalesced runs. No workgroup waits for another.
//
// Wide integers seldom use all their bytes. The two passes of a byte in which no keys differ return
// at once. The last two must run, as they write the results, so they take the highest byte that
// varies.

#include <array>

#include "backends/gpu/sort/sorts.h"
#include "backends/gpu/team.h"
#include "primitives/reduce.h"
#include "primitives/scan.h"

namespace numweft::gpu {
namespace {

constexpr int kDigitBits = 4;
constexpr int kDigits = 1 << kDigitBits;
/// A team is small enough that its count of a digit fits in a byte. A workgroup has one thread for
/// each pair of team and digit.
constexpr int kTeamSize = 16;
static_assert(kDigits == kTeamSize && kDigits * kTeamSize == ir::kGroupSize);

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
  /// Elements per thread. It is at most 15, so that a thread's count of a digit fits in four bits,
  /// and odd where it indexes shared memory, to avoid bank conflicts.
  int per_thread;

  bool skips_bytes() const { return is_integer(dtype) && itemsize(dtype) >= 4; }
  int tile() const { return per_thread * ir::kGroupSize; }
};

class RadixKernel {
 public:
  RadixKernel(const RadixForm& form, int subgroup)
      : form_(form),
        subgroup_(subgroup),
        team_(builder_, kTeamSize, subgroup),
        group_(builder_, ir::kGroupSize, subgroup),
        length_(builder_.scalar(form.index_type)),
        tiles_(builder_.scalar(form.index_type)),
        shift_(builder_.scalar(itemsize(form.dtype) == 8 ? uint64 : uint32)),
        input_(builder_.read_buffer(form.dtype)),
        row_(index(builder_.group()) / tiles_),
        tile_(index(builder_.group()) - row_ * tiles_),
        size_(ir::cast(ir::minimum(length_ - tile_ * form.tile(), form.tile()), int32)),
        first_(row_ * length_ + tile_ * form.tile()) {
    if (form.skips_bytes())
      choose_byte(builder_.read_buffer(shift_.type()).load(ir::like(size_, 0)));
  }

  /// The histogram kernel. Its tile covers `parts` of the scatter kernel's tiles, each of which is
  /// counted by its own part of the workgroup.
  ir::Kernel build_histogram(int parts) {
    const Value all_parts = builder_.scalar(form_.index_type);
    const ir::Memory counts = builder_.write_buffer(form_.index_type);
    builder_.when(runs_, [&] { count_digits(parts, all_parts, counts); });
    return builder_.finish("radix_count");
  }

  void count_digits(int parts, Value all_parts, const ir::Memory& counts) {
    const int threads = ir::kGroupSize / parts;
    const Value start =
        builder_.thread() / threads * (form_.tile() / parts) + (builder_.thread() & (threads - 1));
    const Values elements = load(start, threads);
    Value tally = builder_.constant(uint64, 0);
    for (int i = 0; i < form_.per_thread; ++i)
      tally = tally + ir::select(start + i * threads < size_, tally_of(digit_of(elements[i])), 0);
    const Value count = share_counts(team_.total(spread(tally), &add_each));
    const Team of_part(builder_, kTeamSize / parts, subgroup_);
    const Value total = of_part.total({count}, &add_each)[0];
    const Value part = tile_ * parts + index(of_part.index() & (parts - 1));
    builder_.when((of_part.member() == 0) & (part < all_parts),
                  [&] { counts.store(count_place(part, all_parts), index(total)); });
  }

  ir::Kernel build_scatter(const Payload& payload) {
    const ir::Memory places = builder_.read_buffer(form_.index_type);
    const ir::Memory output = builder_.write_buffer(form_.dtype);
    const ir::Memory old_indices =
        payload.reads ? builder_.read_buffer(form_.index_type) : ir::Memory();
    const ir::Memory new_indices =
        payload.writes ? builder_.write_buffer(payload.written) : ir::Memory();
    builder_.when(runs_, [&] { move_tile(payload, places, output, old_indices, new_indices); });
    return builder_.finish("radix_move", 3);
  }

  void move_tile(const Payload& payload, const ir::Memory& places, const ir::Memory& output,
                 const ir::Memory& old_indices, const ir::Memory& new_indices) {
    const ir::Memory elements = builder_.shared(form_.dtype, form_.tile());
    const ir::Memory sources = payload.writes ? builder_.shared(int32, form_.tile()) : ir::Memory();
    // For each digit, the offset from a position in the sorted tile to one in the output.
    const ir::Memory moves = builder_.shared(form_.index_type, kDigits);

    // These loads are not coalesced, but the cache serves them faster than a transpose through
    // shared memory would.
    const Values own = load(blocked(0), 1);
    const Values ranks = rank(own, places, moves);
    for (int i = 0; i < form_.per_thread; ++i) {
      elements.store(ranks[i], own[i]);
      if (payload.writes) sources.store(ranks[i], blocked(i));
    }
    builder_.barrier();

    for (int i = 0; i < form_.per_thread; ++i) {
      builder_.when(striped(i) < size_, [&] {
        const Value element = elements.load(striped(i));
        const Value place = moves.load(digit_of(element)) + index(striped(i));
        output.store(place, element);
        if (!payload.writes) return;
        const Value source = index(sources.load(striped(i)));
        new_indices.store(place, ir::cast(payload.reads ? old_indices.load(first_ + source)
                                                        : tile_ * form_.tile() + source,
                                          payload.written));
      });
    }
  }

 private:
  /// `varying` has the bits in which some keys differ.
  void choose_byte(Value varying) {
    const int last = 8 * (itemsize(form_.dtype) - 1);
    Value highest = ir::like(shift_, 0);
    for (int bit = 8; bit <= last; bit += 8)
      highest = ir::select((varying >> bit) != 0, bit, highest);
    const Value byte = shift_ & 56;
    runs_ = (byte == 0) | (byte == last) | ((byte < highest) & ((varying >> byte & 255) != 0));
    shift_ = ir::select(byte == last, highest + (shift_ & 7), shift_);
  }

  Value index(Value small) const { return ir::cast(small, form_.index_type); }
  Value striped(int i) { return builder_.thread() + i * ir::kGroupSize; }
  Value blocked(int i) { return builder_.thread() * form_.per_thread + i; }
  /// The index in the histograms of the tile's count for this team's digit. Team d handles digit d.
  Value count_place(Value tile, Value tiles) {
    return (row_ * kDigits + index(team_.index())) * tiles + tile;
  }

  Values load(Value start, int step) {
    Values elements;
    for (int i = 0; i < form_.per_thread; ++i)
      elements.push_back(input_.load(first_ + index(ir::minimum(start + i * step, size_ - 1))));
    return elements;
  }

  Value digit_of(Value element) const {
    return ir::cast(ir::sort_key(element, form_.descending) >> shift_, int32) & (kDigits - 1);
  }

  /// A tally has four bits for each digit.
  static Value tally_of(Value digit) { return 1 << ir::cast(digit * 4, uint64); }

  /// Widens a tally to a byte per digit, in four words: the even digits below 8, the odd ones, and
  /// then the same for the digits from 8 on.
  static Values spread(Value tally) {
    constexpr uint32_t kLowNibbles = 0x0F0F0F0F;
    Values words;
    for (const Value half : {ir::cast(tally, uint32), ir::cast(tally >> 32, uint32)})
      words.insert(words.end(), {half & kLowNibbles, half >> 4 & kLowNibbles});
    return words;
  }

  static Value byte_of(Value word, Value digit) {
    return ir::bitcast(word >> ir::bitcast((digit & 6) * 4, uint32) & 255, int32);
  }

  static Value field_of(const Values& words, Value digit) {
    const Value is_even = (digit & 1) == 0;
    return byte_of(ir::select(digit < 8, ir::select(is_even, words[0], words[1]),
                              ir::select(is_even, words[2], words[3])),
                   digit);
  }

  /// Transposes the teams' counts, so that thread i of team d holds team i's count of digit d.
  Value share_counts(const Values& totals) {
    const ir::Memory words = builder_.shared(uint32, 4 * kTeamSize);
    builder_.when(team_.member() == 0, [&] {
      for (int i = 0; i < 4; ++i) words.store(team_.index() + i * kTeamSize, totals[i]);
    });
    builder_.barrier();
    return byte_of(
        words.load(((team_.index() & 1) + (team_.index() >> 3) * 2) * kTeamSize + team_.member()),
        team_.index());
  }

  /// Each element's rank in the sorted tile. Elements past the end count as the highest digit. It
  /// also fills `moves`, which can be read at once, as a barrier follows.
  Values rank(const Values& own, const ir::Memory& places, const ir::Memory& moves) {
    Values digits;
    Values ranks;
    Value tally = builder_.constant(uint64, 0);
    for (int i = 0; i < form_.per_thread; ++i) {
      digits.push_back(ir::select(blocked(i) < size_, digit_of(own[i]), kDigits - 1));
      ranks.push_back(ir::cast(tally >> ir::cast(digits[i] * 4, uint64), int32) & 15);
      tally = tally + tally_of(digits[i]);
    }
    const Value zero = builder_.constant(uint32, 0);
    const Team::Scan within = team_.scan(spread(tally), Values(4, zero), &add_each);
    const Value start =
        group_.scan({share_counts(within.total)}, {builder_.constant(int32, 0)}, &add_each)
            .before[0];
    // Where each team's elements of each digit begin.
    const ir::Memory starts = builder_.shared(int32, ir::kGroupSize);
    starts.store(team_.member() * kDigits + team_.index(), start);
    builder_.when(team_.member() == 0, [&] {
      const Value is_first = (builder_.thread() == 0) & (tile_ == 0);
      const Value before =
          ir::select(is_first, 0, places.load(ir::maximum(count_place(tile_, tiles_) - 1, 0)));
      moves.store(team_.index(), row_ * length_ + before - index(start));
    });
    builder_.barrier();
    for (int i = 0; i < form_.per_thread; ++i) {
      ranks[i] = ranks[i] + field_of(within.before, digits[i]) +
                 starts.load(team_.index() * kDigits + digits[i]);
    }
    return ranks;
  }

  const RadixForm& form_;
  int subgroup_;
  KernelBuilder builder_;
  Team team_;
  Team group_;
  Value length_;
  Value tiles_;
  Value shift_;
  ir::Memory input_;
  Value row_;
  Value tile_;
  Value size_;
  Value first_;
  Value runs_ = builder_.constant(bool_, true);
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

void radix_sort(GpuBackend& backend, const SortTask& task) {
  const DType dtype = task.input.dtype();
  const DType index_type = index_type_for(task.input);
  // The tile must fit in 32 KiB of shared memory.
  const int slot_bytes = std::max(itemsize(dtype), 4) + (task.indices ? 4 : 0);
  const int fitting = slot_bytes == 4 ? 15 : slot_bytes == 8 ? 9 : 5;
  // On WebGPU, the kernels are faster with more workgroups and fewer elements per thread.
  const bool is_cuda = backend.hardware().capability > 0;
  const RadixForm form{dtype, task.descending, index_type,
                       is_cuda ? fitting : std::min(fitting, 7)};
  // Reducing the counts across threads has a fixed cost, so small tiles are counted two at a time.
  const int parts = form.per_thread <= 7 ? 2 : 1;
  RadixForm counted = form;
  counted.per_thread *= parts;
  const int subgroup = backend.hardware().subgroup;
  const int64_t tiles = ceil_div(task.length(), form.tile());
  const auto allocate = [&](const Dims& shape, DType type) {
    return allocate_tensor("sort", shape, type, backend);
  };
  const Dims& shape = task.input.shape();
  const Tensor counts = allocate({task.rows(), kDigits * tiles}, index_type);
  const Tensor places = allocate(counts.shape(), index_type);
  // There is an even number of passes, so the last one writes to the second of these.
  const std::array values{allocate(shape, dtype),
                          task.values ? *task.values : allocate(shape, dtype)};
  std::array<Tensor, 2> indices;
  if (task.indices) indices = {allocate(shape, index_type), allocate(shape, index_type)};

  const Tensor varying = form.skips_bytes() ? varying_bits(backend, task.input) : Tensor();
  const int passes = bit_width(dtype) / kDigitBits;
  for (int pass = 0; pass < passes; ++pass) {
    const auto arguments_for = [&](int64_t tiles_of_a_row) {
      Arguments arguments;
      for (const int64_t number : {task.length(), tiles_of_a_row, int64_t{pass} * kDigitBits})
        arguments.integer(number);
      arguments.buffer(pass == 0 ? task.input : values[1 - pass % 2]);
      if (form.skips_bytes()) arguments.buffer(varying);
      return arguments;
    };
    MemoKey key("radix", dtype, form.descending, index_type, form.per_thread);
    Arguments arguments = arguments_for(ceil_div(tiles, parts));
    arguments.integer(tiles);
    arguments.buffer(counts);
    backend.kernel(key, [&] { return RadixKernel(counted, subgroup).build_histogram(parts); })
        .launch(task.rows() * ceil_div(tiles, parts), arguments);

    ScanTask scan{Fold::kSum,
                  counts.shape(),
                  {Access::of(counts, counts.shape()), Access::of(places, counts.shape())}};
    run_scan(backend, scan);

    const bool is_last = pass == passes - 1;
    const Payload payload{task.indices && pass > 0, task.indices.has_value(),
                          is_last && task.indices ? int64 : index_type};
    key.add(payload.reads, payload.writes, payload.written);
    arguments = arguments_for(tiles);
    arguments.buffer(places);
    arguments.buffer(values[pass % 2]);
    if (payload.reads) arguments.buffer(indices[1 - pass % 2]);
    if (payload.writes) arguments.buffer(is_last ? *task.indices : indices[pass % 2]);
    backend.kernel(key, [&] { return RadixKernel(form, subgroup).build_scatter(payload); })
        .launch(task.rows() * tiles, arguments);
  }
}

}  // namespace numweft::gpu
