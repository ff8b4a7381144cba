#pragma once

#include <cstddef>
#include <cstdint>

namespace numweft::cpu {

inline constexpr int64_t kCacheLine = 64;

/// Prefetches a range, whose addresses need not be valid. It must be inlined, or the compiler may
/// drop the call as having no effect.
[[gnu::always_inline]] inline void prefetch(const std::byte* first, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(first + i, 0, 2);
}

}  // namespace numweft::cpu
