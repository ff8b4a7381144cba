#include "backends/gpu/fft/prime_butterfly.h"

#include <algorithm>

namespace numweft::gpu {
namespace {

int generator_of(int prime) {
  for (int generator = 2;; ++generator) {
    int order = 1;
    for (int power = generator; power != 1; power = power * generator % prime) ++order;
    if (order == prime - 1) return generator;
  }
}

/// The size of block that gives a thread the fewest instructions, counting the threads that idle.
int best_pairs(int half, int count, int most) {
  const auto cost = [&](int pairs) {
    constexpr int kOtherInstructions = 14;
    const int64_t rounds = ceil_div(count * ceil_div(half, pairs), ir::kGroupSize);
    // Each output also costs its registers, and a trip through shared memory.
    return rounds * (half * (4 * pairs + kOtherInstructions) + 12 * (2 * pairs + 1));
  };
  int best = 1;
  for (int pairs = 2; pairs <= std::min(half, most); ++pairs)
    best = cost(pairs) < cost(best) ? pairs : best;
  return best;
}

}  // namespace

PrimeButterfly::PrimeButterfly(KernelBuilder& builder, DType type, int prime, int count,
                               FunctionRef<Number(Value)> root)
    : builder_(builder),
      prime_(prime),
      half_(prime / 2),
      generator_(generator_of(prime)),
      pairs_(best_pairs(half_, count, type == complex64 ? 10 : 7)),
      roots_(builder.shared(type, prime - 1)) {
  builder.when(builder.thread() < prime - 1,
               [&] { roots_.store(builder.thread(), joined(root(power(builder.thread())))); });
}

Value PrimeButterfly::power(Value exponent) const {
  Value result = ir::like(exponent, 1);
  for (int bit = 1, square = generator_; bit < prime_; bit *= 2, square = square * square % prime_)
    result = ir::select((exponent & bit) != 0, remainder(result * square, prime_), result);
  return result;
}

std::vector<std::pair<Value, Number>> PrimeButterfly::outputs(
    Value block, FunctionRef<Number(Value)> input) const {
  const Value first = ir::minimum(block * pairs_, half_ - pairs_);
  const Value zero = ir::like(first, 0);
  const Number head = input(zero);
  const Value nothing = ir::like(head.re, 0);
  // The plain sum, and then for each pair the sums of the cosine terms and of the sine terms.
  Values start{head.re, head.im};
  for (int i = 0; i < pairs_; ++i) start.insert(start.end(), {head.re, head.im, nothing, nothing});
  const ir::Variables sums = ir::make_variables(start);
  const ir::Variable next(zero + 1);
  const auto add_terms = [&](Value from, int count) {
    Values totals = ir::get(sums);
    Value r = next.get();
    Numbers roots;
    for (int i = 0; i < count + pairs_ - 1; ++i)
      roots.push_back(parts_of(roots_.load(first + from + i)));
    for (int term = 0; term < count; ++term, r = remainder(r * generator_, prime_)) {
      const Number own = input(r);
      const Number mirror = input(prime_ - r);
      const Number even = own + mirror;
      const Number odd = own - mirror;
      totals[0] = Part(totals[0]) + even.re;
      totals[1] = Part(totals[1]) + even.im;
      for (int i = 0; i < pairs_; ++i) {
        const Number& root = roots[term + i];
        Value* const of_pair = &totals[2 + 4 * i];
        of_pair[0] = ir::fma(even.re, Value(root.re), of_pair[0]);
        of_pair[1] = ir::fma(even.im, Value(root.re), of_pair[1]);
        of_pair[2] = ir::fma(odd.re, Value(root.im), of_pair[2]);
        of_pair[3] = ir::fma(odd.im, Value(root.im), of_pair[3]);
      }
    }
    ir::set(sums, totals);
    next.set(r);
  };
  constexpr int kUnrolled = 4;
  const int looped = half_ <= 2 * kUnrolled ? 0 : half_ / kUnrolled * kUnrolled;
  if (looped > 0) {
    builder_.loop(0, ir::like(zero, looped), kUnrolled,
                  [&](Value from) { add_terms(from, kUnrolled); });
  }
  if (looped < half_) add_terms(ir::like(zero, looped), half_ - looped);

  const Values totals = ir::get(sums);
  std::vector<std::pair<Value, Number>> results{{zero, {totals[0], totals[1]}}};
  Value r = power(first);
  for (int i = 0; i < pairs_; ++i, r = remainder(r * generator_, prime_)) {
    const Number cosines{totals[2 + 4 * i], totals[3 + 4 * i]};
    const Number sines = turned(Number{totals[4 + 4 * i], totals[5 + 4 * i]});
    results.emplace_back(r, cosines - sines);
    results.emplace_back(prime_ - r, cosines + sines);
  }
  return results;
}

}  // namespace numweft::gpu
