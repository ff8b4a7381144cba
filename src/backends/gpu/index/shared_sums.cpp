// Sums of floats into a table that fits in shared memory. A workgroup takes a chunk of the terms,
// and sweeps it twice: for each place's largest exponent, and then to add the terms in fixed point,
// scaled by that exponent. Those are integer atomics, so their order does not matter, and a small
// sum beside a large one keeps its digits.
//
// One chunk is one launch. Several leave partial sums of twice the precision, which a second launch
// adds in a fixed order. Nothing has to be cleared beforehand.

#include <algorithm>
#include <cmath>

#include "backends/gpu/index/collisions.h"
#include "backends/gpu/index/fixed_point.h"
#include "backends/gpu/team.h"
#include "ir/double_double.h"

namespace numweft::gpu {
namespace {

/// A fixed-point sum is kept in int32 limbs, to each of which a term gives this many bits.
constexpr int kLimbBits = 16;
/// The most terms that cannot overflow a limb.
constexpr int64_t kLongestChunk = 1 << (31 - kLimbBits);
/// A thread has this many terms in flight.
constexpr int kBatch = 4;

/// A word of the float's own size, and one more limb.
constexpr int limbs_of(DType dtype) { return 8 * itemsize(dtype) / kLimbBits + 1; }

/// How many places, each an exponent and its limbs, fit in the 32 KiB that every GPU has.
constexpr int most_places(DType dtype) { return 8192 / (limbs_of(dtype) + 1); }

using Sum = ir::DoubleDouble;

/// The sum, whose parts are not normalised. `low` means nothing unless `high` is finite.
Sum added(const Sum& a, const Sum& b) {
  const Sum highs = ir::two_sum(a.high, b.high);
  return {highs.high, (a.low + b.low) + highs.low};
}

/// A place that receives nothing has the sum -0, and keeps its very bits.
Value finished(Value given, const Sum& sum) {
  const Value is_nothing = (FloatFormat(given.type()).bits_of(sum.high) ==
                            (given.type() == float64 ? INT64_MIN : int64_t{INT32_MIN}));
  const Value total = ir::select(ir::isfinite(sum.high), sum.high + sum.low, sum.high);
  return ir::select(is_nothing, given, given + total);
}

Value negative_zero(KernelBuilder& builder, DType dtype) {
  return ir::bitcast(
      dtype == float64 ? builder.constant(int64, INT64_MIN) : builder.constant(int32, INT32_MIN),
      dtype);
}

class SumKernel {
 public:
  SumKernel(const OperandForms& forms, int rank, bool has_partial_sums)
      : dtype_(forms[IndexTask::kDense].dtype),
        has_partial_sums_(has_partial_sums),
        unravel_(builder_, rank, int32),
        operands_(declare_operands(builder_, forms, 3, rank, rank - 1, int32)) {}

  ir::Kernel build() {
    for_each_place([&](Value place) {
      for (int word = 0; word <= limbs_; ++word) words_.store(place + word * capacity_, zero_);
    });
    builder_.barrier();
    for_each_term([&](Value place, Value x) {
      const Value exponent = format_.exponent_of(x);
      builder_.when(exponent > words_.load(place), [&] { words_.atomic_max(place, exponent); });
    });
    for_each_term([&](Value place, Value x) { add_term(place, x); });
    for_each_place([&](Value place) {
      if (!has_partial_sums_) {
        const Value given = start_.load(place);
        return result_.store(place, finished(given, sum_at(place)));
      }
      const Sum sum = sum_at(place);
      result_.store((builder_.group() * size_ + place) * 2, Values{sum.high, sum.low});
    });
    return builder_.finish("shared_sums");
  }

 private:
  void for_each_place(FunctionRef<void(Value)> visit) {
    builder_.loop(builder_.thread(), size_, ir::kGroupSize, visit);
  }
  Value limb_at(Value place, int limb) const { return place + (limb + 1) * capacity_; }

  /// Visits each of the chunk's terms, and then waits for the other threads.
  void for_each_term(FunctionRef<void(Value place, Value x)> visit) {
    const Value begin = builder_.group() * chunk_;
    const Value end = ir::minimum(begin + chunk_, count_);
    builder_.loop(begin + builder_.thread(), end, kBatch * ir::kGroupSize, [&](Value first) {
      std::vector<ScatteredTerm> terms;
      for (int i = 0; i < kBatch; ++i)
        terms.emplace_back(operands_, unravel_, first + i * ir::kGroupSize, end);
      for (const ScatteredTerm& term : terms)
        builder_.when(term.is_wanted, [&] { visit(term.place, term.value); });
    });
    builder_.barrier();
  }

  void add_term(Value place, Value x) {
    const DType word = format_.is_wide ? uint64 : uint32;
    const int bits = 8 * itemsize(word);
    const Value exponent = format_.exponent_of(x);
    const Value largest = words_.load(place);
    const Value is_negative = format_.bits_of(x) < 0;
    const Value significand = ir::cast(format_.significand_of(x), word)
                              << (bits - 1 - format_.fraction_bits);
    const auto add = [&](int limb, Value amount) {
      builder_.when(amount != 0, [&] { words_.atomic_add(limb_at(place, limb), amount); });
    };
    const auto add_finite = [&] {
      const auto shifted = [&](Value by) {
        return ir::select(by < bits, significand >> ir::cast(by & (bits - 1), word), 0);
      };
      const Value gap = largest - exponent;
      const Value lowest =
          ir::select(gap < kLimbBits, significand << ir::cast((kLimbBits - gap) & (bits - 1), word),
                     shifted(gap - kLimbBits));
      for (int limb = 0; limb < limbs_; ++limb) {
        const Value part =
            limb + 1 < limbs_ ? shifted(gap) >> (bits - (limb + 1) * kLimbBits) : lowest;
        const Value magnitude = ir::cast(part, int32) & ((1 << kLimbBits) - 1);
        add(limb, ir::select(is_negative, 0 - magnitude, magnitude));
      }
    };
    // Among special values, one limb counts those that may be positive, and another those that may
    // be negative. NaN is both.
    const auto count_special = [&] {
      const Value is_special = exponent == format_.special;
      const Value is_nan = significand << 1 != 0;
      add(0, ir::cast(is_special & (is_nan | !is_negative), int32));
      add(1, ir::cast(is_special & (is_nan | is_negative), int32));
    };
    builder_.when(largest == format_.special, count_special, add_finite);
  }

  Sum sum_at(Value place) {
    const Value exponent = words_.load(place);
    const auto compute = [&] {
      Values limbs;
      for (int limb = 0; limb < limbs_; ++limb) limbs.push_back(words_.load(limb_at(place, limb)));
      // With the carries passed up, each piece is exact as a float.
      Sum sum = Sum::of(builder_.constant(dtype_, 0));
      Values pieces;
      Value carry = zero_;
      for (int limb = limbs_ - 1; limb >= -1; --limb) {
        const Value all = limb < 0 ? carry : limbs[limb] + carry;
        carry = all >> kLimbBits;
        pieces.push_back(ir::cast(limb < 0 ? all : all & ((1 << kLimbBits) - 1), dtype_) *
                         std::ldexp(1.0, 1 - (limb + 1) * kLimbBits));
      }
      // The highest piece has the sign, so starting there lets the pieces cancel exactly.
      for (; !pieces.empty(); pieces.pop_back()) sum = added(sum, Sum::of(pieces.back()));
      const Value infinite =
          ir::select(limbs[1] == 0, ir::like(sum.high, INFINITY),
                     ir::select(limbs[0] == 0, ir::like(sum.high, -INFINITY), NAN));
      const Value power = exponent - format_.special / 2;
      return Values{
          ir::select(exponent == format_.special, infinite, format_.scaled(sum.high, power)),
          format_.scaled(sum.low, power)};
    };
    const Values parts = builder_.guarded(
        exponent != 0, compute, {negative_zero(builder_, dtype_), builder_.constant(dtype_, 0)});
    return {parts[0], parts[1]};
  }

  DType dtype_;
  bool has_partial_sums_;
  FloatFormat format_{dtype_};
  int limbs_ = limbs_of(dtype_);
  int capacity_ = most_places(dtype_);
  KernelBuilder builder_;
  Value count_ = builder_.scalar(int32);
  Value chunk_ = builder_.scalar(int32);
  Value size_ = builder_.scalar(int32);
  Unravel unravel_;
  std::vector<Operand> operands_;
  ir::Memory result_ = builder_.write_buffer(dtype_);
  ir::Memory start_ = has_partial_sums_ ? ir::Memory() : builder_.read_buffer(dtype_);
  /// The exponents of all places, and then each of their limbs.
  ir::Memory words_ = builder_.shared(int32, (limbs_ + 1) * capacity_);
  Value zero_ = builder_.constant(int32, 0);
};

/// Adds the chunks' partial sums to the table, with a team of threads for each place.
ir::Kernel build_merge(DType dtype, int team_size, int subgroup) {
  KernelBuilder builder;
  const Value size = builder.scalar(int32);
  const Value chunks = builder.scalar(int32);
  const ir::Memory partial_sums = builder.read_buffer(dtype);
  const ir::Memory table = builder.write_buffer(dtype);
  const ir::Memory start = builder.read_buffer(dtype);
  const Team team(builder, team_size, subgroup);
  const Value wanted = builder.group() * (ir::kGroupSize / team_size) + team.index();
  const Value place = ir::minimum(wanted, size - 1);
  const auto combine = [](const Values& a, const Values& b) {
    const Sum sum = added({a[0], a[1]}, {b[0], b[1]});
    return Values{sum.high, sum.low};
  };
  const ir::Variables own =
      ir::make_variables({negative_zero(builder, dtype), builder.constant(dtype, 0)});
  const auto add_chunk = [&](Value chunk) {
    ir::set(own, combine(ir::get(own), partial_sums.load((chunk * size + place) * 2, 2)));
  };
  builder.loop(team.member(), chunks, team_size, add_chunk, /*unroll=*/8);
  const Values total = team.total(ir::get(own), combine);
  builder.when((wanted < size) & (team.member() == 0),
               [&] { table.store(place, finished(start.load(place), {total[0], total[1]})); });
  return builder.finish("merge_sums");
}

}  // namespace

bool add_in_shared_memory(GpuBackend& backend, const IndexTask& task) {
  const Access& table = task.operands[IndexTask::kIndexed];
  const int64_t size = task.offset_limit;
  const int64_t count = element_count(task.shape);
  if (table.dtype == int64 || size > most_places(table.dtype) ||
      index_type_for(task.shape, task.operands) != int32)
    return false;
  // A workgroup with this many terms takes little longer than it takes to start. It should also
  // have more terms than partial sums.
  constexpr int64_t kFewTerms = 1024;
  const Hardware& hardware = backend.hardware();
  const int64_t chunk = count <= 4 * kFewTerms
                            ? count
                            : std::clamp(ceil_div(count, int64_t{6} * hardware.processors),
                                         std::max(kFewTerms, size), kLongestChunk);
  const int64_t chunks = ceil_div(count, chunk);
  const auto pass_table = [&](Arguments& arguments) {
    arguments.buffer(*table.storage, table.offset, table.dtype);
    task.start != nullptr ? arguments.buffer(*task.start)
                          : arguments.buffer(*table.storage, table.offset, table.dtype);
  };
  const Tensor partial_sums =
      chunks > 1 ? allocate_tensor("scatter", {chunks, size, 2}, table.dtype, backend) : Tensor();
  Arguments arguments;
  for (const int64_t number : {count, chunk, size}) arguments.integer(number);
  MemoKey key("shared sums", chunks > 1);
  const OperandForms forms = ScatteredTerm::pass(arguments, key, task, int32);
  chunks > 1 ? arguments.buffer(partial_sums) : pass_table(arguments);
  arguments.expect_rounds({ceil_div(chunk, kBatch * ir::kGroupSize)});
  backend.kernel(key, [&] { return SumKernel(forms, task.shape.size(), chunks > 1).build(); })
      .launch(chunks, arguments);
  if (chunks == 1) return true;

  const int team_size = chunks <= 32 ? 8 : 64;
  Arguments last;
  last.integer(size);
  last.integer(chunks);
  last.buffer(partial_sums);
  pass_table(last);
  last.expect_rounds({ceil_div(chunks, team_size)});
  backend
      .kernel(MemoKey("merge sums", table.dtype, team_size),
              [&] { return build_merge(table.dtype, team_size, hardware.subgroup); })
      .launch(ceil_div(size * team_size, ir::kGroupSize), last);
  return true;
}

}  // namespace numweft::gpu
