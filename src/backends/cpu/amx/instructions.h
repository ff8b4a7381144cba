#pragma once

// AMX's instructions, and a slow model of them, with which other processors can test all the rest.

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>

#include <cstring>

#include "backends/cpu/amx/amx.h"

/// Every processor with AMX has these too.
#define NUMWEFT_AVX512 gnu::target("avx512f,avx512bw,avx512vl,avx512dq,avx512bf16,bmi2")

namespace numweft::cpu::amx {

using Words [[gnu::vector_size(64)]] = uint32_t;

/// GCC's intrinsics do not tell it that they touch memory, so these are written in assembly.
struct NativeUnit {
  template <int kTile>
  void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
  }
  template <int kTile>
  void load(const std::byte* from, int64_t row_bytes) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(row_bytes), "i"(kTile)
                 : "memory");
  }
  /// A load of data that need not stay in L1.
  template <int kTile>
  void stream(const std::byte* from) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(kRowBytes), "i"(kTile)
                 : "memory");
  }
  template <int kTile>
  void store(std::byte* to, int64_t row_bytes) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(row_bytes), "i"(kTile) : "memory");
  }
  template <bool kIntegers, int kSums, int kLeft, int kRight>
  void multiply_add() {
    if constexpr (kIntegers) {  // NOLINT(bugprone-branch-clone): the instructions differ
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight));
    } else {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight));
    }
  }
};

class EmulatedUnit {
 public:
  template <int kTile>
  void zero() {
    tiles_[kTile] = {};
  }
  template <int kTile>
  void load(const std::byte* from, int64_t row_bytes) {
    for (int i = 0; i < kTileLines; ++i)
      std::memcpy(tiles_[kTile][i].data(), from + i * row_bytes, kRowBytes);
  }
  template <int kTile>
  void stream(const std::byte* from) {
    load<kTile>(from, kRowBytes);
  }
  template <int kTile>
  void store(std::byte* to, int64_t row_bytes) {
    for (int i = 0; i < kTileLines; ++i)
      std::memcpy(to + i * row_bytes, tiles_[kTile][i].data(), kRowBytes);
  }
  template <bool kIntegers, int kSums, int kLeft, int kRight>
  void multiply_add() {
    (kIntegers ? add_integers : add_floats)(tiles_[kSums], tiles_[kLeft], tiles_[kRight]);
  }

 private:
  using Tile = std::array<std::array<uint32_t, kTileLines>, kTileLines>;

  [[NUMWEFT_AVX512]] static void add_integers(Tile& sums, const Tile& a, const Tile& b) {
    for (int i = 0; i < kTileLines; ++i) {
      for (int k = 0; k < kTileLines; ++k) {
        for (int shift = 0; shift < 32; shift += 8) {
          for (int j = 0; j < kTileLines; ++j)
            sums[i][j] +=
                static_cast<int8_t>(a[i][k] >> shift) * static_cast<int8_t>(b[k][j] >> shift);
        }
      }
    }
  }

  [[NUMWEFT_AVX512]] static void add_floats(Tile& sums, const Tile& a, const Tile& b) {
    for (int i = 0; i < kTileLines; ++i) {
      __m512 step = _mm512_setzero_ps();
      for (int k = 0; k < kTileLines; ++k) {
        step = _mm512_dpbf16_ps(step, (__m512bh)_mm512_set1_epi32(std::bit_cast<int>(a[i][k])),
                                (__m512bh)_mm512_loadu_si512(b[k].data()));
      }
      _mm512_storeu_ps(sums[i].data(), _mm512_loadu_ps(sums[i].data()) + step);
    }
  }

  std::array<Tile, 8> tiles_;
};

/// A mask of the first `count` lanes. Any count will do.
[[gnu::always_inline]] inline uint64_t first_lanes(int64_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << std::max<int64_t>(count, 0)) - 1;
}

}  // namespace numweft::cpu::amx
