// Stream compaction, for `nonzero` and masks. Each workgroup takes a span of the mask. One kernel
// packs the span into bits and counts them. Another ranks those bits after the bits of earlier
// spans, and writes the positions or the elements that they pick.

#include "backends/gpu/sort/sorts.h"
#include "backends/gpu/team.h"

namespace numweft::gpu {
namespace {

constexpr int kWordBits = 32;

/// What both kernels begin with.
struct Span {
  Span(KernelBuilder& builder, DType index_type)
      : all_words(builder.scalar(index_type)),
        length(builder.scalar(index_type)),
        begin(ir::cast(builder.group(), index_type) * length),
        end(ir::minimum(begin + length, all_words)) {}

  static Arguments arguments_for(const PackedMask& mask) {
    const int64_t length = PackedMask::span_of(mask.words.size());
    Arguments arguments;
    arguments.integer(mask.words.size());
    arguments.integer(length);
    arguments.buffer(mask.words);
    arguments.buffer(mask.counts);
    arguments.expect_rounds({length / ir::kGroupSize, kWordBits});
    return arguments;
  }

  // These count words.
  Value all_words;
  Value length;
  Value begin;
  Value end;
};

/// A bit for each of a word's four bytes that is not 0. Bools in memory that another library shares
/// may be bytes other than 0 and 1.
Value nonzero_bytes(Value bytes) {
  const Value highest_bits = ((bytes & 0x7F7F7F7F) + 0x7F7F7F7F) | bytes;
  return (highest_bits >> 7 & 0x01010101) * 0x10204080 >> 28;
}

ir::Kernel build_pack(DType index_type, int subgroup) {
  KernelBuilder builder;
  const Span span(builder, index_type);
  const ir::Memory words = builder.write_buffer(uint32);
  const ir::Memory counts = builder.write_buffer(int64);
  const Value length = builder.scalar(index_type);
  // The same bools twice: four at a time, and singly for the last word.
  const ir::Memory fours = builder.read_buffer(uint32);
  const ir::Memory bytes = builder.read_buffer(uint8);
  const ir::Variable count(builder.constant(index_type, 0));
  const auto pack = [&](Value place) {
    const Value first = place * kWordBits;
    const ir::Variable word(builder.constant(uint32, 0));
    const auto add = [&](Value bits) { word.set(word.get() | bits); };
    builder.when(
        first + kWordBits <= length,
        [&] {
          Values loaded = fours.load(place * 8, 4);
          for (const Value four : fours.load(place * 8 + 4, 4)) loaded.push_back(four);
          for (int i = 0; i < std::ssize(loaded); ++i) add(nonzero_bytes(loaded[i]) << 4 * i);
        },
        [&] {
          const auto add_byte = [&](Value i) {
            add(ir::cast(bytes.load(i) != 0, uint32) << ir::cast(i - first, uint32));
          };
          builder.loop(first, length, 1, add_byte, /*unroll=*/8);
        });
    words.store(place, word.get());
    count.set(count.get() + ir::cast(count_ones(word.get()), index_type));
  };
  builder.loop(span.begin + ir::cast(builder.thread(), index_type), span.end, ir::kGroupSize, pack);
  const Value total = Team(builder, ir::kGroupSize, subgroup).total({count.get()}, &add_each)[0];
  builder.when(builder.thread() == 0,
               [&] { counts.store(builder.group(), ir::cast(total, int64)); });
  return builder.finish("pack_mask");
}

/// Without the dtype of the `elements`, it writes positions.
ir::Kernel build_write(std::optional<DType> elements, DType index_type, int subgroup) {
  // A thread ranks half a word at a time, and has several loads in flight.
  constexpr int kBits = kWordBits / 2;
  constexpr int kTile = kBits * ir::kGroupSize;
  constexpr int kBatch = 4;
  KernelBuilder builder;
  const Span span(builder, index_type);
  const ir::Memory words = builder.read_buffer(uint32);
  const ir::Memory counts = builder.read_buffer(int64);
  const ir::Memory result = builder.write_buffer(elements.value_or(int64));
  const ir::Memory input = elements ? builder.read_buffer(*elements) : ir::Memory();
  // Positions pass through shared memory, so that the stores are coalesced. The padding keeps the
  // threads of a dense mask out of each other's banks.
  const ir::Memory staged = builder.shared(int32, kTile + kTile / 32);
  const auto slot = [](Value rank) { return rank + (rank >> 5); };
  const auto index = [&](Value x) { return ir::cast(x, index_type); };
  const Team group(builder, ir::kGroupSize, subgroup);
  const Value thread = builder.thread();

  const ir::Variable earlier(builder.constant(index_type, 0));
  builder.loop(
      thread, builder.group(), ir::kGroupSize,
      [&](Value other) { earlier.set(earlier.get() + index(counts.load(other))); }, /*unroll=*/4);
  earlier.set(group.total({earlier.get()}, &add_each)[0]);
  builder.loop(span.begin, span.end, kTile / kWordBits, [&](Value tile) {
    const Value place = tile + index(thread >> 1);
    const Value word =
        ir::select(place < span.end, words.load(ir::minimum(place, span.end - 1)), 0);
    const Value bits = word >> ir::cast((thread & 1) * kBits, uint32) & ((1 << kBits) - 1);
    const Team::Scan ranks = group.scan({count_ones(bits)}, {ir::like(thread, 0)}, &add_each);
    Value rank = ranks.before[0];
    for (int i = 0; i < kBits; ++i) {
      const Value bit = ir::cast(bits >> i & 1, int32);
      builder.when(bit != 0, [&] { staged.store(slot(rank), thread * kBits + i); });
      rank = rank + bit;
    }
    builder.barrier();
    const Value kept = ranks.total[0];
    const Value start = earlier.get();
    builder.loop(thread, kept, kBatch * ir::kGroupSize, [&](Value first) {
      Values picked;
      for (int i = 0; i < kBatch; ++i) {
        const Value own = ir::minimum(first + i * ir::kGroupSize, kept - 1);
        const Value position = tile * kWordBits + index(staged.load(slot(own)));
        picked.push_back(elements ? input.load(position) : ir::cast(position, int64));
      }
      for (int i = 0; i < kBatch; ++i) {
        const Value own = first + i * ir::kGroupSize;
        builder.when(own < kept, [&] { result.store(start + index(own), picked[i]); });
      }
    });
    earlier.set(start + index(kept));
    builder.barrier();
  });
  return builder.finish("compact");
}

void pack(GpuBackend& backend, Tensor bools, const PackedMask& mask, DType index_type) {
  if (reinterpret_cast<uintptr_t>(address_of(bools)) % kVectorBytes != 0) {
    const Tensor aligned = allocate_tensor("nonzero", bools.shape(), bool_, backend);
    run_copy(bools, aligned);
    bools = aligned;
  }
  Arguments arguments = Span::arguments_for(mask);
  arguments.integer(bools.size());
  arguments.buffer(bools);
  arguments.buffer(bools);
  backend
      .kernel(MemoKey("pack mask", index_type),
              [&] { return build_pack(index_type, backend.hardware().subgroup); })
      .launch(mask.counts.size(), arguments);
}

}  // namespace

void compact(GpuBackend& backend, const SortTask& task) {
  const PackedMask& mask = *task.mask;
  const DType index_type = mask.words.size() <= (1 << 30) / kWordBits ? int32 : int64;
  if (!task.values && !task.indices) return pack(backend, task.input, mask, index_type);
  Arguments arguments = Span::arguments_for(mask);
  arguments.buffer(task.values ? *task.values : *task.indices);
  if (task.values) arguments.buffer(task.input);
  const auto elements = task.values ? std::optional(task.input.dtype()) : std::nullopt;
  backend
      .kernel(MemoKey("compact", elements.has_value(), elements.value_or(int64), index_type),
              [&] { return build_write(elements, index_type, backend.hardware().subgroup); })
      .launch(mask.counts.size(), arguments);
}

}  // namespace numweft::gpu
