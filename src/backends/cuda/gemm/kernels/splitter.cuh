#pragma once

// Cuts float32 into the parts that float32_parts.cuh describes.
//
// A scale depends on its operand's largest element, and a pass to find that would read the operand
// twice. So the first launch guesses the scale from a sample, and notes the exponents as it cuts.
// The second launch checks them, and usually does no more. If the guess was poor, it cuts again
// with the right scale, and if no scale will do, into exact parts.

#include "exponent_ranges.cuh"

using numweft::cuda::SplitPass;

/// Rounds two numbers to bfloat16, and leaves in them what that lost.
NUMWEFT_DEVICE u32 take_exact_part(float& first, float& second) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  first -= __uint_as_float(pair << 16);
  second -= __uint_as_float(pair & 0xFFFF0000);
  return pair;
}

/// Likewise to float16, after multiplying them by `scale`.
NUMWEFT_DEVICE u32 take_scaled_part(float& first, float& second, float scale) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second * scale), "f"(first * scale));
  first = fmaf(first, scale, -widen_float16(pair));
  second = fmaf(second, scale, -widen_float16(pair >> 16));
  return pair;
}

/// The part of a splitting kernel that does not depend on where its operands lie. All threads of a
/// block call `begin` and `end`.
template <int kThreads>
class Splitter {
 public:
  NUMWEFT_DEVICE explicit Splitter(const ExponentRanges& ranges) : ranges_(ranges) {}

  /// Returns whether there is anything to cut. `read(index, x)` reads one of the `chunks` chunks of
  /// this block's operand.
  NUMWEFT_DEVICE bool begin(u32 chunks, auto read) {
    if (ranges_.pass == SplitPass::kCheck) return check();
    if (blockIdx.x + threadIdx.x == 0) {
      ranges_.verdict->needs_fma = ranges_.verdict->is_scaled = 0;
      if (ranges_.blocks == ranges_.a_blocks) ranges_.verdict->guesses[1] = 0;
    }
    if (ranges_.pass == SplitPass::kExact) return true;
    // Every warp takes the same sample, which the golden ratio spreads over rows and columns.
    float sample[8];
    read(__umulhi((threadIdx.x % 32 + 1) * 0x9E3779B9U, chunks), sample);
    magnitudes_.note(sample);
    constexpr int kHeadroom = 3;
    const int highest = int(warp_maximum(magnitudes_.largest) >> 23) - Exponents::kBias;
    const int guess = scale_for(highest, kHeadroom);
    if (threadIdx.x == 0 && (blockIdx.x == 0 || blockIdx.x == ranges_.a_blocks))
      ranges_.verdict->guesses[is_b()] = guess;
    scale_ = power_of_two(guess);
    return true;
  }

  /// Stores the parts of eight numbers, `step` chunks apart.
  NUMWEFT_DEVICE void store(float (&x)[8], uint4* to, i64 step) {
    magnitudes_.note(x);
    const auto chunk = [&](auto take) {
      return uint4{take(x[0], x[1]), take(x[2], x[3]), take(x[4], x[5]), take(x[6], x[7])};
    };
    if (scale_ == 0) {
#pragma unroll
      for (int part = form_of(Split::kExact).parts - 1; part >= 0; --part)
        to[part * step] = chunk([](float& a, float& b) { return take_exact_part(a, b); });
    } else {
      constexpr float kLowScale = 1 << form_of(Split::kScaled).low_shift;
      to[step] = chunk([&](float& a, float& b) { return take_scaled_part(a, b, scale_); });
      to[0] = chunk([](float& a, float& b) { return take_scaled_part(a, b, kLowScale); });
    }
  }

  NUMWEFT_DEVICE void end() const {
    if (ranges_.pass == SplitPass::kCheck) return;
    const u32 range = join_ranges<kThreads>(magnitudes_.range());
    if (threadIdx.x == 0) ranges_.of_blocks[blockIdx.x] = range;
  }

 private:
  NUMWEFT_DEVICE bool is_b() const { return blockIdx.x >= ranges_.a_blocks; }

  NUMWEFT_DEVICE static int scale_for(int highest, int headroom) {
    if (highest == -Exponents::kBias) return 0;
    return min(Exponents::kHighestScaled - headroom - highest, 126);
  }

  NUMWEFT_DEVICE bool check() {
    numweft::cuda::SplitVerdict& verdict = *ranges_.verdict;
    int scales[2] = {verdict.guesses[0], verdict.guesses[1]};
    const Exponents exponents = Exponents::of<kThreads>(ranges_);
    const bool may_scale = ranges_.partner == nullptr || ranges_.partner->is_scaled != 0;
    const bool guesses_hold = may_scale && exponents.allow_scaled_parts(scales, ranges_.terms);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      scales[i] = guesses_hold ? scales[i] : scale_for(exponents.highest[i], 0);
    const bool is_scaled = may_scale && exponents.allow_scaled_parts(scales, ranges_.terms);
    const bool needs_fma = !is_scaled && !exponents.allow_exact_parts(ranges_.terms);
    if (blockIdx.x + threadIdx.x == 0) {
      verdict.needs_fma = needs_fma;
      verdict.is_scaled = is_scaled;
      verdict.unscale = power_of_two(is_scaled ? -scales[0] - scales[1] : 0);
    }
    if (is_scaled) scale_ = power_of_two(is_b() ? scales[1] : scales[0]);
    return !guesses_hold;
  }

  const ExponentRanges& ranges_;
  Magnitudes magnitudes_;
  /// It is 0 for exact parts.
  float scale_ = 0;
};
