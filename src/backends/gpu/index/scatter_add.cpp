// Sums by atomic additions of integers, whose order does not matter. Floats are added in fixed
// point: a first pass finds the largest exponent that each place receives, and the second scales
// that place's terms by it. So a small sum beside a large one keeps its digits. Two words hold at
// least 62 bits below the largest term, and the total is rounded once.

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/gpu/addressing.h"
#include "backends/gpu/index/collisions.h"
#include "backends/gpu/index/fixed_point.h"
#include "backends/gpu/sort/sorts.h"

namespace numweft::gpu {
namespace {

constexpr int kTermsPerThread = 4;
/// A workgroup counts into this many bins of its own at most.
constexpr int kMostSharedBins = 8192;

enum class Pass : uint8_t { kIntegers, kSharedCounts, kExponents, kFloats };

/// The two words of a term, whose magnitude is `significand` times 2 to the power `shift`, in units
/// of the high word. A unit of the low word is `word_bits` bits smaller.
std::array<Value, 2> words_of(Value significand, Value shift, Value word_bits) {
  const auto shifted = [](Value x, Value by) {
    return ir::select(by >= 0, x << ir::cast(ir::minimum(ir::maximum(by, 0), 63), int64),
                      x >> ir::cast(ir::minimum(ir::maximum(0 - by, 0), 63), int64));
  };
  const Value high = shifted(significand, shift);
  return {high, shifted(significand - shifted(high, 0 - shift), shift + word_bits)};
}

class AddKernel {
 public:
  AddKernel(Pass pass, const OperandForms& forms, int rank, DType index_type)
      : pass_(pass),
        index_type_(index_type),
        count_(builder_.scalar(index_type)),
        stride_(builder_.scalar(index_type)),
        size_(builder_.scalar(index_type)),
        copies_(builder_.scalar(int32)),
        word_bits_(builder_.scalar(int32)),
        unravel_(builder_, rank, index_type),
        operands_(declare_operands(builder_, forms, 3, rank, rank - 1, index_type)),
        sums_(builder_.write_buffer(int64)),
        exponents_(builder_.write_buffer(int32)) {}

  ir::Kernel build() {
    if (pass_ == Pass::kSharedCounts) {
      bins_ = builder_.shared(int32, kMostSharedBins);
      for_each_bin([&](Value bin) { bins_.store(bin, ir::like(bin, 0)); });
      builder_.barrier();
    }
    const Value first = index(builder_.group()) * (kTermsPerThread * ir::kGroupSize);
    builder_.loop(first + index(builder_.thread()) / lanes(), count_, stride_, [&](Value start) {
      for (int part = 0; part < lanes(); ++part)
        add_terms(start + part * kTermsPerThread * ir::kGroupSize / lanes());
    });
    if (pass_ == Pass::kSharedCounts) {
      builder_.barrier();
      const Value amount = operands_[IndexTask::kDense].load(ir::like(count_, 0));
      for_each_bin([&](Value bin) {
        const Value count = bins_.load(bin);
        builder_.when(count != 0, [&] { sums_.atomic_add(bin, ir::cast(count, int64) * amount); });
      });
    }
    return builder_.finish(pass_ == Pass::kExponents ? "scatter_exponents" : "scatter_add");
  }

 private:
  Value index(Value x) const { return ir::cast(x, index_type_); }
  /// A double fills both words. Neighbouring threads then take one each, so that their additions
  /// reach the cache as one request.
  int lanes() const {
    return pass_ == Pass::kFloats && operands_[IndexTask::kDense].form().dtype == float64 ? 2 : 1;
  }
  void for_each_bin(FunctionRef<void(Value)> visit) {
    builder_.loop(builder_.thread(), ir::cast(size_, int32), ir::kGroupSize, visit);
  }

  void add_terms(Value start) {
    std::vector<ScatteredTerm> terms;
    for (int i = 0; i < kTermsPerThread; ++i)
      terms.emplace_back(operands_, unravel_, start + i * ir::kGroupSize / lanes(), count_);
    for (const ScatteredTerm& term : terms)
      builder_.when(term.is_wanted, [&] { add_term(term.place, term.value); });
  }

  void add_term(Value place, Value x) {
    if (pass_ == Pass::kSharedCounts)
      return bins_.atomic_add(ir::cast(place, int32), builder_.constant(int32, 1));
    // Workgroups take turns at the copies of a small table, so that fewer additions meet.
    const Value slot = index(builder_.group() & (copies_ - 1)) * size_ + place;
    if (pass_ == Pass::kIntegers) return sums_.atomic_add(slot, x);
    const FloatFormat format(x.type());
    const Value exponent = format.exponent_of(x);
    const Value largest = exponents_.load(place);
    if (pass_ == Pass::kExponents)
      return builder_.when(exponent > largest, [&] { exponents_.atomic_max(place, exponent); });
    const Value significand = format.significand_of(x);
    const Value is_negative = format.bits_of(x) < 0;
    const std::array words = words_of(
        significand, word_bits_ - 1 - format.fraction_bits - (largest - exponent), word_bits_);
    // Among special values, the high word counts those that may be positive, and the low one those
    // that may be negative. NaN is both.
    const Value is_nan = significand != (int64_t{1} << format.fraction_bits);
    for (int turn = 0; turn < 2 / lanes(); ++turn) {
      const Value word = lanes() == 2 ? builder_.thread() & 1 : builder_.constant(int32, turn);
      const Value is_counted =
          (exponent == format.special) & (is_nan | (is_negative == (word != 0)));
      const Value magnitude = ir::select(word == 0, words[0], words[1]);
      const Value amount = ir::select(largest == format.special, ir::cast(is_counted, int64),
                                      ir::select(is_negative, 0 - magnitude, magnitude));
      builder_.when(amount != 0, [&] { sums_.atomic_add(slot * 2 + index(word), amount); });
    }
  }

  Pass pass_;
  DType index_type_;
  KernelBuilder builder_;
  Value count_;
  Value stride_;
  Value size_;
  Value copies_;
  Value word_bits_;
  Unravel unravel_;
  std::vector<Operand> operands_;
  ir::Memory sums_;
  ir::Memory exponents_;
  ir::Memory bins_;
};

/// The float that two words stand for.
Value total_of(DType dtype, Value high, Value low, Value exponent, Value word_bits) {
  const FloatFormat format(dtype);
  const Value bits = ir::cast(word_bits, int64);
  // The words may cancel, so they are joined as integers if one word has room for both.
  const Value carried = high + (low >> bits);
  const Value rest = low & ((1 << bits) - 1);
  const Value is_small = ir::abs(carried) < (1 << (62 - bits));
  const Value units =
      ir::select(is_small, format.scaled(ir::cast((carried << bits) + rest, dtype), 0 - word_bits),
                 ir::cast(carried, dtype) + format.scaled(ir::cast(rest, dtype), 0 - word_bits));
  const Value finite = format.scaled(units, exponent - format.special / 2 + 1 - word_bits);
  const Value infinite = ir::select(low == 0, ir::like(finite, INFINITY),
                                    ir::select(high == 0, ir::like(finite, -INFINITY), NAN));
  return ir::select(exponent == format.special, infinite, finite);
}

/// Adds each place's total to the array.
ir::Kernel build_finish(DType dtype, DType index_type) {
  KernelBuilder builder;
  const Value size = builder.scalar(index_type);
  const Value copies = builder.scalar(index_type);
  const Value word_bits = builder.scalar(int32);
  const ir::Memory sums = builder.read_buffer(int64);
  const ir::Memory exponents = builder.read_buffer(int32);
  const ir::Memory start = builder.read_buffer(dtype);
  const ir::Memory array = builder.write_buffer(dtype);
  const Value place = ir::cast(builder.group(), index_type) * ir::kGroupSize +
                      ir::cast(builder.thread(), index_type);
  builder.when(place < size, [&] {
    const ir::Variables words =
        ir::make_variables(Values(dtype == int64 ? 1 : 2, builder.constant(int64, 0)));
    const auto add_copy = [&](Value copy) {
      for (int word = 0; word < std::ssize(words); ++word)
        words[word].set(words[word].get() +
                        sums.load((copy * size + place) * std::ssize(words) + word));
    };
    builder.loop(0, copies, 1, add_copy, /*unroll=*/8);
    if (dtype == int64) return array.store(place, start.load(place) + words[0].get());
    const Value exponent = exponents.load(place);
    const Value given = start.load(place);
    const Value total =
        total_of(dtype, words[0].get(), words[1].get(), ir::maximum(exponent, 1), word_bits);
    array.store(place, ir::select(exponent == 0, given, given + total));
  });
  return builder.finish("scatter_totals");
}

}  // namespace

void scatter_add(GpuBackend& backend, const IndexTask& task) {
  const Access& array = task.operands[IndexTask::kIndexed];
  const Dims& value_strides = task.operands[IndexTask::kDense].strides;
  const int64_t size = task.offset_limit;
  const int64_t count = element_count(task.shape);
  const bool has_floats = array.dtype != int64;
  const bool counts = !has_floats && size <= kMostSharedBins &&
                      std::ranges::count(value_strides, 0) == value_strides.size();
  constexpr int64_t kSlotsWithoutCrowding = 1 << 16;
  constexpr int64_t kTermsForASlot = 256;
  const auto copies =
      counts ? 1
             : static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(
                   std::min(kSlotsWithoutCrowding, count / kTermsForASlot) / size, 1, 128))));
  // This leaves room in an int64 for the sum of all terms.
  const int word_bits =
      std::min(62 - static_cast<int>(std::bit_width(static_cast<uint64_t>(count))), 44);
  const DType index_type = size < (1 << 28) ? index_type_for(task.shape, task.operands) : int64;
  const bool adds_directly = !has_floats && copies == 1;
  if (adds_directly) copy_start(backend, task);
  // One launch clears the sums, and the exponents behind them.
  const int64_t words = copies * size * (has_floats ? 2 : 1);
  const Tensor sums = adds_directly ? allocate_tensor("scatter", {1}, int64, backend)
                                    : cleared(backend, words + ceil_div(size, 2), int64);
  const auto pass_exponents = [&](Arguments& arguments) {
    arguments.buffer(*sums.internal().storage, adds_directly ? 0 : words, int64);
  };

  const int64_t per_group = int64_t{kTermsPerThread} * ir::kGroupSize;
  const int64_t groups = std::min(ceil_div(count, per_group),
                                  int64_t{counts ? 8 : 64} * backend.hardware().processors);
  Arguments arguments;
  for (const int64_t number : {count, groups * per_group, size, copies, int64_t{word_bits}})
    arguments.integer(number);
  MemoKey key("scatter add");
  const OperandForms forms = ScatteredTerm::pass(arguments, key, task, index_type);
  adds_directly ? arguments.buffer(*array.storage, array.offset, int64) : arguments.buffer(sums);
  pass_exponents(arguments);
  arguments.expect_rounds({ceil_div(count, groups * per_group)});
  const auto run = [&](Pass pass) {
    MemoKey of_pass = key;
    of_pass.add(pass);
    backend
        .kernel(of_pass,
                [&] { return AddKernel(pass, forms, task.shape.size(), index_type).build(); })
        .launch(groups, arguments);
  };
  if (has_floats) run(Pass::kExponents);
  run(has_floats ? Pass::kFloats : counts ? Pass::kSharedCounts : Pass::kIntegers);
  if (adds_directly) return;

  Arguments last;
  for (const int64_t number : {size, copies, int64_t{word_bits}}) last.integer(number);
  last.buffer(sums);
  pass_exponents(last);
  task.start != nullptr ? last.buffer(*task.start)
                        : last.buffer(*array.storage, array.offset, array.dtype);
  last.buffer(*array.storage, array.offset, array.dtype);
  backend
      .kernel(MemoKey("scatter totals", array.dtype, index_type),
              [&] { return build_finish(array.dtype, index_type); })
      .launch(ceil_div(size, ir::kGroupSize), last);
}

}  // namespace numweft::gpu
