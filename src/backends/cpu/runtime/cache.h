#pragma once

#include <cstddef>
#include <cstdint>

namespace numweft::cpu {

inline constexpr int64_t kCacheLine = 64;

/// Asks for memory that will soon be used. It need not exist. Unless this is inlined, the compiler
/// may take it for a function that does nothing.
[[gnu::always_inline]] inline void prefetch(const std::byte* first, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(first + i, 0, 2);
}

}  // namespace numweft::cpu
