#pragma once

// How a warp multiplies the rows of a key-value cache that it has loaded straight into registers.
// A sum does not care about the order of its terms, so each thread loads 16 adjacent bytes, and the
// other operand is read in the matching order. Nothing passes through shared memory.

#include "attention_softmax.cuh"

/// An 8-bit cache is widened to float16, which holds all its values. Queries are then float16 too.
constexpr bool kIsNarrow = kCacheBytes == 1;
constexpr bool kMultipliesBfloat16 = kIsBfloat16 && !kIsNarrow;
constexpr int kFactorBytes = kIsFloat32 ? 4 : 2;

// Four threads load a stretch of a key, and eight a stretch of a value. A run is the elements of
// one thread's load.
constexpr int kKeyRun = 16 / kCacheBytes;
constexpr int kValueRun = kIsNarrow && kValueWidth % 128 != 0 ? 8 : kKeyRun;
constexpr int kKeyLoads = (kWidth + 4 * kKeyRun - 1) / (4 * kKeyRun);
constexpr int kValueLoads = (kValueWidth + 8 * kValueRun - 1) / (8 * kValueRun);

/// Gives zeros unless `is_inside`. The cache is read once, so it bypasses L1.
template <int kBytes>
NUMWEFT_DEVICE void load_run(u32 (&run)[4], const char* from, bool is_inside) {
#pragma unroll
  for (u32& word : run) word = 0;
  if (!is_inside) return;
  if constexpr (kBytes == 16) {
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(run[0]), "=r"(run[1]), "=r"(run[2]), "=r"(run[3])
                 : "l"(from));
  } else {
    asm volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
                 : "=r"(run[0]), "=r"(run[1])
                 : "l"(from));
  }
}

/// One half of a word of 8-bit elements, as two float16.
NUMWEFT_DEVICE u32 widen_pair(u32 word, int half) {
  u32 pair;
  if constexpr (kCacheIsInteger) {
    // The float16 1024 + x has x in its low bits, for x from 0 to 255.
    pair = __byte_perm(word ^ 0x80808080U, 0x64, half == 0 ? 0x4140 : 0x4342);
    asm("sub.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x64806480U));
  } else if constexpr (kCacheIsE4m3) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(word >> 16 * half)));
  } else {
    pair = __byte_perm(word, 0, half == 0 ? 0x1404 : 0x3424);
  }
  return pair;
}

/// Element `i` of two runs, as a pair.
NUMWEFT_DEVICE u32 pair_of(const u32 (&low)[4], const u32 (&high)[4], int i) {
  if (!kIsNarrow) return __byte_perm(low[i / 2], high[i / 2], i % 2 == 0 ? 0x5410 : 0x7632);
  return widen_pair(__byte_perm(low[i / 4], high[i / 4], i % 4 < 2 ? 0x5140 : 0x7362), i % 2);
}

/// Four sums += a times b, over eight float32 terms. Each factor is cut into two tf32 parts, and
/// the three products that matter are summed apart, since tensor cores truncate as they add.
NUMWEFT_DEVICE void multiply_add_float32(float* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
  const u32 whole[6] = {a[0], a[1], a[2], a[3], b_low, b_high};
  u32 parts[2][6];
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    // This adds about half of tf32's last bit, and neither overflows nor loses a NaN.
    parts[1][i] =
        __float_as_uint(__fmul_rz(__uint_as_float(whole[i]), 1 + 0x1.7p-12F)) & 0xFFFFE000;
    const float rest = __uint_as_float(whole[i]) - __uint_as_float(parts[1][i]);
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(parts[0][i]) : "f"(rest));
  }
  float product[4] = {};
#pragma unroll
  for (int term = 0; term < 3; ++term) {
    // The low part of an infinity is NaN. With any number in its place, the high parts give the
    // right infinity or NaN.
#pragma unroll
    for (float& sum : product) sum = term == 2 ? fmaxf(sum, -3e38F) : sum;
    const u32* const x = parts[term != 0];
    const u32* const y = parts[term != 1] + 4;
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(product[0]), "+f"(product[1]), "+f"(product[2]), "+f"(product[3])
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] += product[i];
}

NUMWEFT_DEVICE void multiply_add_factors(float* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
  if constexpr (kIsFloat32) {
    multiply_add_float32(sums, a, b_low, b_high);
  } else {
    multiply_add<kMultipliesBfloat16>(sums, a, b_low, b_high);
  }
}

/// One head of a cache. Keys past the last are the last again, and their scores are hidden. Values
/// there are zeros.
struct CachedRows {
  const char* first;
  i64 pitch;
  int last;

  NUMWEFT_DEVICE CachedRows(const StridedMatrices& x, const Item& item, int head)
      : first(x.data + (item.item * x.outer_batch + head * x.inner_batch) * kCacheBytes),
        pitch(x.row * kCacheBytes),
        last(item.key_length - 1) {}

  NUMWEFT_DEVICE const char* at(int row, int column) const {
    return first + min(row, last) * pitch + column * kCacheBytes;
  }
};

/// The keys of one step of a warp.
struct Keys {
  u32 runs[kStep / 8][kKeyLoads][4];

  NUMWEFT_DEVICE void load(const CachedRows& cache, int first) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < kStep / 8; ++j) {
      const char* const from = cache.at(first + 8 * j + lane / 4, lane % 4 * kKeyRun);
#pragma unroll
      for (int l = 0; l < kKeyLoads; ++l)
        load_run<16>(runs[j][l], from + 64 * l, (4 * l + lane % 4) * kKeyRun < kWidth);
    }
  }

  /// Adds the products with the queries, whose rows are `pitch` bytes apart in shared memory.
  NUMWEFT_DEVICE void multiply(float (&scores)[kStep / 2], u32 queries, int pitch) const {
    constexpr int kChunks = kKeyRun * kFactorBytes / 16;
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int chunk = 0; chunk < kKeyLoads * kChunks; ++chunk) {
      const int l = chunk / kChunks;
      u32 q[2][4] = {};
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        // Being volatile, this stays in the loop, and leaves the registers to the cache.
        asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(q[half][0]), "=r"(q[half][1]), "=r"(q[half][2]), "=r"(q[half][3])
                     : "r"(queries + (8 * half + lane / 4) * pitch +
                           ((4 * l + lane % 4) * kChunks + chunk % kChunks) * 16));
      }
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
#pragma unroll
        for (int j = 0; j < kStep / 8; ++j) {
          const auto factor = [&](int n) {
            return kIsNarrow ? widen_pair(runs[j][l][chunk % kChunks * 2 + i / 2], n)
                             : runs[j][l][i + n];
          };
          multiply_add_factors(scores + 4 * j, {q[0][i], q[1][i], q[0][i + 1], q[1][i + 1]},
                               factor(0), factor(1));
        }
      }
    }
  }
};

/// A thread's sums of values, for the columns that it loads. They are transposed, since 8 queries
/// fill the narrow side of an instruction: of each 8 rows, thread t has row 2 (t % 4) and the next.
struct ValueSums {
  static constexpr int kColumns = kValueLoads * kValueRun;
  float sums[kHalves][kColumns][2] = {};

  NUMWEFT_DEVICE static int row_of(int half, int i) { return 8 * half + threadIdx.x % 4 * 2 + i; }
  NUMWEFT_DEVICE static int column_of(int i) {
    return (i / kValueRun * 8 + threadIdx.x % 32 / 4) * kValueRun + i % kValueRun;
  }

  NUMWEFT_DEVICE void rescale(const Softmax<kHalves>& softmax) {
    if (!softmax.has_corrections()) return;
#pragma unroll
    for (int n = 0; n < 2 * kHalves; ++n) {
      const float correction = __shfl_sync(~0U, softmax.corrections[n / 2], 4 * row_of(0, n % 2));
#pragma unroll
      for (auto& column : sums[n / 2]) column[n % 2] *= correction;
    }
  }
};

/// The values of one step of a warp. A thread has those of the keys whose scores it has.
struct Values {
  u32 runs[kStep / 4][kValueLoads][4];

  NUMWEFT_DEVICE void load(const CachedRows& cache, int first) {
    constexpr int kBytes = kValueRun * kCacheBytes;
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < kStep / 4; ++j) {
      const int key = first + j / 2 * 8 + lane % 4 * 2 + j % 2;
      const char* const from = cache.at(key, lane / 4 * kValueRun);
#pragma unroll
      for (int l = 0; l < kValueLoads; ++l) {
        load_run<kBytes>(runs[j][l], from + 8 * kBytes * l,
                         key <= cache.last && (8 * l + lane / 4) * kValueRun < kValueWidth);
      }
    }
  }

  NUMWEFT_DEVICE void add_weighted(ValueSums& sums, const float (&weights)[kStep / 2]) const {
#pragma unroll
    for (int j = 0; j < kStep / 4; j += kIsFloat32 ? 2 : 4) {
#pragma unroll
      for (int column = 0; column < ValueSums::kColumns; column += 2) {
        const int l = column / kValueRun;
        u32 a[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int element = column % kValueRun + i % 2;
          if constexpr (kIsFloat32) {
            a[i] = runs[j + i / 2][l][element];
          } else {
            a[i] = pair_of(runs[j + i / 2 * 2][l], runs[j + i / 2 * 2 + 1][l], element);
          }
        }
#pragma unroll
        for (int half = 0; half < kHalves; ++half) {
          const float* const w = weights + 2 * j + 2 * half;
          const auto factor = [&](int n) {
            return kIsFloat32 ? __float_as_uint(w[n])
                              : pack_pair<kMultipliesBfloat16>(w[4 * n], w[4 * n + 1]);
          };
          multiply_add_factors(sums.sums[half][column], a, factor(0), factor(1));
        }
      }
    }
  }
};
