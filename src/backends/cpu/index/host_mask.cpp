#include "primitives/host_mask.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/thread_pool.h"

namespace numweft {
namespace {

constexpr int64_t kBlock = 2048;

/// A bit for each of up to 64 bools that is true, which any byte but 0 is.
uint64_t bits_of(const uint8_t* flags, int64_t count) {
  constexpr uint64_t kLowBits = 0x7F7F7F7F7F7F7F7F;
  uint64_t bits = 0;
  if (count < 64) {
    for (int64_t i = 0; i < count; ++i) bits |= uint64_t{flags[i] != 0} << i;
    return bits;
  }
  for (int first = 0; first < 64; first += 8) {
    uint64_t word;
    std::memcpy(&word, flags + first, sizeof word);
    // The top bit of each byte says whether it is set, and the product gathers those eight.
    bits |=
        ((((word & kLowBits) + kLowBits) | word) & ~kLowBits) * 0x0002040810204081 >> 56 << first;
  }
  return bits;
}

/// Calls `work` with the size of an item, as a constant where that lets a copy be one instruction.
template <class Work>
void with_size(int64_t bytes, const Work& work) {
  if (bytes == 4) return work(std::integral_constant<int64_t, 4>());
  if (bytes == 8) return work(std::integral_constant<int64_t, 8>());
  if (bytes == 16) return work(std::integral_constant<int64_t, 16>());
  work(bytes);
}

}  // namespace

HostMask::HostMask(const std::byte* flags, int64_t length)
    : flags_(reinterpret_cast<const uint8_t*>(flags)),
      length_(length),
      starts_(ceil_div(length, kBlock) + 1) {
  // A block's count fits a byte for each of 16 lanes, which is how the loop is vectorised.
  constexpr int64_t kLanes = 16;
  cpu::parallel_ranges(
      std::ssize(starts_) - 1, 4 * cpu::kGrainSize / kBlock, [&](int64_t begin, int64_t end) {
        for (int64_t block = begin; block < end; ++block) {
          const int64_t stop = std::min((block + 1) * kBlock, length);
          std::array<uint8_t, kLanes> counts{};
          int64_t i = block * kBlock;
          for (; i + kLanes <= stop; i += kLanes) {
            for (int64_t lane = 0; lane < kLanes; ++lane)
              counts[lane] += flags_[i + lane] != 0 ? 1 : 0;
          }
          starts_[block + 1] = std::accumulate(counts.begin(), counts.end(), int64_t{0}) +
                               (stop - i) - std::count(flags_ + i, flags_ + stop, 0);
        }
      });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

/// Calls `visit(position, rank, count)` for the true bools, one at a time or 64 that are adjacent.
/// Every rank below `count()` is visited once, even if another thread is changing the bools.
template <class Visit>
void HostMask::for_each_run(int64_t bytes, const Visit& visit) const {
  const int64_t grain = ceil_div(8 * cpu::kGrainSize / kBlock, std::max<int64_t>(bytes, 8));
  cpu::parallel_ranges(std::ssize(starts_) - 1, grain, [&](int64_t begin, int64_t end) {
    // A copy of its own lets the compiler keep what it captured in registers.
    const Visit local = visit;
    constexpr std::integral_constant<int64_t, 1> kOne;
    int64_t rank = starts_[begin];
    const int64_t last = starts_[end];
    const int64_t stop = std::min(end * kBlock, length_);
    for (int64_t first = begin * kBlock; first < stop; first += 64) {
      uint64_t bits = bits_of(flags_ + first, stop - first);
      if (bits == UINT64_MAX && rank + 64 <= last) {
        local(first, rank, 64);
        rank += 64;
        continue;
      }
      for (; bits != 0 && rank != last; bits &= bits - 1)
        local(first + std::countr_zero(bits), rank++, kOne);
    }
    while (rank != last) local(begin * kBlock, rank++, kOne);
  });
}

void HostMask::write_positions(int64_t* positions) const {
  for_each_run(sizeof(int64_t), [=](int64_t position, int64_t rank, auto count) {
    std::iota(positions + rank, positions + rank + count, position);
  });
}

void HostMask::compress(const std::byte* whole, std::byte* packed, int64_t bytes) const {
  with_size(bytes, [&](auto size) {
    for_each_run(size, [=](int64_t position, int64_t rank, auto count) {
      std::memcpy(packed + rank * size, whole + position * size, count * size);
    });
  });
}

void HostMask::expand(std::byte* whole, const std::byte* packed, int64_t bytes) const {
  with_size(bytes, [&](auto size) {
    for_each_run(size, [=](int64_t position, int64_t rank, auto count) {
      std::memcpy(whole + position * size, packed + rank * size, count * size);
    });
  });
}

}  // namespace numweft
