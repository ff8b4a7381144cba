#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace numweft::cpu {

inline constexpr int64_t kCacheLine = 64;

/// Prefetches a range, whose addresses need not be valid. It must be inlined, or the compiler may
/// drop the call as having no effect.
[[gnu::always_inline]] inline void prefetch(const std::byte* first, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(first + i, 0, 2);
}

/// Asks for a line to be this core's alone, so that a store need not wait for other cores' caches.
[[gnu::always_inline]] inline void prefetch_for_writing(const void* address) {
#if defined(__x86_64__)
  // The compiler emits this only for newer processors, though older ones just ignore it.
  asm volatile("prefetchw (%0)" ::"r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// Evenly spaced runs of bytes that will be read soon.
struct Upcoming {
  const std::byte* first = nullptr;
  int64_t runs = 0;
  int64_t run_bytes = 0;
  int64_t stride_bytes = 0;
};

/// Prefetches those into L2 in small shares, between which a microkernel computes. A burst would
/// stall it, and the hardware's prefetcher does not find short runs.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const Upcoming& upcoming, int64_t shares)
      : left_(upcoming),
        lines_of_a_share_((upcoming.runs * (upcoming.run_bytes / kCacheLine + 1) + shares - 1) /
                          shares) {}

  bool is_done() const { return left_.runs <= 0; }

  [[gnu::always_inline]] void fetch_share() {
    for (int64_t lines = lines_of_a_share_; lines > 0 && !is_done(); --lines) {
      const std::byte* const line = left_.first + in_run_;
      __builtin_prefetch(line, 0, 2);
      in_run_ += kCacheLine - (std::bit_cast<intptr_t>(line) & (kCacheLine - 1));
      if (in_run_ < left_.run_bytes) continue;
      in_run_ = 0;
      left_.first += left_.stride_bytes;
      --left_.runs;
    }
  }

 private:
  Upcoming left_;
  int64_t in_run_ = 0;
  int64_t lines_of_a_share_ = 0;
};

}  // namespace numweft::cpu
