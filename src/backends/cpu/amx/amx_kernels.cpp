// The microkernel keeps 32 by 32 sums in tiles 0 to 3. Tiles 4 and 5 hold a, and 6 and 7 hold b.

#include "backends/cpu/amx/amx.h"

#if defined(__x86_64__)

#include <cpuid.h>

#include <cstdlib>
#include <string_view>

#include "backends/cpu/amx/instructions.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/runtime/cache.h"
#include "base/errors.h"
#include "base/machine.h"
#include "base/memo_table.h"

namespace numweft::cpu::amx {
namespace {

Mode choose_mode() {
  const char* const setting = std::getenv("NUMWEFT_AMX");
  const std::string_view wanted = setting != nullptr ? setting : "";
  if (!wanted.empty() && wanted != "0" && wanted != "1" && wanted != "emulate")
    fail<ValueError>("NUMWEFT_AMX: {} is not 0, 1 or emulate", quote(wanted));
  if (wanted == "0" || backend().describe().architecture != "AVX-512") return Mode::kOff;
  std::array<unsigned, 4> r{};
  constexpr unsigned kAvx512Bf16 = 1 << 5;
  if (__get_cpuid_count(7, 1, r.data(), &r[1], &r[2], &r[3]) == 0 || (r[0] & kAvx512Bf16) == 0)
    return Mode::kOff;
  if (wanted == "emulate") return Mode::kEmulated;
  constexpr unsigned kBf16TileInt8 = 1 << 22 | 1 << 24 | 1 << 25;
  __get_cpuid_count(7, 0, r.data(), &r[1], &r[2], &r[3]);
  return (r[3] & kBf16TileInt8) == kBf16TileInt8 && request_amx() ? Mode::kNative : Mode::kOff;
}

/// Vector units finish the last block of sums, and prefetch, while the tiles work on the next.
template <class Unit, bool kIntegers>
class StripKernel {
 public:
  [[NUMWEFT_AVX512]] static void run(const Strip& strip) {
    alignas(kRowBytes) std::array<std::byte, kPanelLines * kSumRowBytes> sums;
    StripKernel kernel(strip, sums.data());
    const std::byte* b = strip.b;
    for (int64_t column = 0; column < strip.columns; column += kPanelLines) {
      const bool is_wide = strip.columns - column > kTileLines;
      if (strip.rows > kTileLines) {
        is_wide ? kernel.multiply<true, true>(b) : kernel.multiply<true, false>(b);
      } else {
        is_wide ? kernel.multiply<false, true>(b) : kernel.multiply<false, false>(b);
      }
      kernel.begin_finishing(column);
      b += strip.b_panel_bytes;
    }
    kernel.finish_rows(kPanelLines);
  }

 private:
  static constexpr int64_t kSumRowBytes = 2 * kRowBytes;

  StripKernel(const Strip& strip, std::byte* sums)
      : s_(strip),
        sums_(sums),
        row_(strip.rows),
        rows_of_a_step_(ceil_div(strip.rows, strip.steps)),
        prefetcher_(strip.upcoming, strip.steps * ceil_div(strip.columns, kPanelLines)) {}

  /// Each tile is loaded as late as it can be, since it must wait for its last product.
  template <bool kTall, bool kWide>
  [[gnu::always_inline]] void step(const std::byte* a, const std::byte* b) {
    unit_.template stream<6>(b);
    unit_.template load<4>(a, s_.a_row_bytes);
    unit_.template multiply_add<kIntegers, 0, 4, 6>();
    if (kTall) {
      unit_.template load<5>(a + kTileLines * s_.a_row_bytes, s_.a_row_bytes);
      unit_.template multiply_add<kIntegers, 2, 5, 6>();
    }
    if (kWide) {
      unit_.template stream<7>(b + kTileBytes);
      unit_.template multiply_add<kIntegers, 1, 4, 7>();
    }
    if (kTall && kWide) unit_.template multiply_add<kIntegers, 3, 5, 7>();
  }

  template <bool kTall, bool kWide>
  [[NUMWEFT_AVX512, gnu::always_inline]] void multiply(const std::byte* b) {
    unit_.template zero<0>();
    if (kWide) unit_.template zero<1>();
    if (kTall) unit_.template zero<2>();
    if (kTall && kWide) unit_.template zero<3>();
    for (int64_t i = 0; i < s_.steps; ++i, b += kStepBytes) {
      step<kTall, kWide>(s_.a + (s_.a_offsets != nullptr ? s_.a_offsets[i] : i * s_.a_step_bytes),
                         b);
      finish_rows(rows_of_a_step_);
      prefetcher_.fetch_share();
    }
    std::byte* const lower = sums_ + kTileLines * kSumRowBytes;
    unit_.template store<0>(sums_, kSumRowBytes);
    if (kTall) unit_.template store<2>(lower, kSumRowBytes);
    if (kWide) unit_.template store<1>(sums_ + kRowBytes, kSumRowBytes);
    if (kTall && kWide) unit_.template store<3>(lower + kRowBytes, kSumRowBytes);
  }

  [[NUMWEFT_AVX512, gnu::always_inline]] void begin_finishing(int64_t column) {
    row_ = 0;
    mask_ = first_lanes(s_.columns - column);
    // Memory past the strip may be another thread's, which would have to take it back.
    prefetches_c_ = column + 3 * kPanelLines <= s_.columns;
    prior_ = s_.prior != nullptr ? s_.prior + 4 * column : nullptr;
    c_ = s_.c + (s_.rounds_to_bfloat16 ? 2 : 4) * column;
  }

  [[NUMWEFT_AVX512, gnu::always_inline]] __m512 total(int half) const {
    const __m512 sums = _mm512_load_ps(sums_ + row_ * kSumRowBytes + half * kRowBytes);
    if (prior_ == nullptr) return sums;
    const std::byte* const from = prior_ + row_ * s_.prior_row_bytes + half * kRowBytes;
    const __m512 prior = _mm512_maskz_loadu_ps(mask_ >> 16 * half, from);
    return kIntegers ? (__m512)((Words)prior + (Words)sums) : prior + sums;
  }

  [[NUMWEFT_AVX512, gnu::always_inline]] void finish_rows(int64_t count) {
    for (const int64_t end = std::min(row_ + count, s_.rows); row_ < end; ++row_) {
      const int64_t offset = s_.c_offsets != nullptr ? s_.c_offsets[row_] : row_ * s_.c_row_bytes;
      if (offset == kNoRow) continue;
      const __m512 first = total(0);
      const __m512 second = total(1);
      std::byte* const to = c_ + offset;
      if (!kIntegers && s_.rounds_to_bfloat16) {
        _mm512_mask_storeu_epi16(to, mask_, (__m512i)_mm512_cvtne2ps_pbh(second, first));
        if (prefetches_c_) __builtin_prefetch(to + 2 * kRowBytes, 1);
      } else {
        _mm512_mask_storeu_ps(to, mask_, first);
        _mm512_mask_storeu_ps(to + kRowBytes, mask_ >> 16, second);
        if (prior_ == nullptr && prefetches_c_) {
          __builtin_prefetch(to + 3 * kRowBytes, 0, 2);
          __builtin_prefetch(to + 4 * kRowBytes, 0, 2);
        }
      }
    }
  }

  const Strip s_;
  Unit unit_;
  /// The block of sums that is being finished, its next row, its columns, and where it goes.
  std::byte* sums_;
  int64_t row_;
  int64_t rows_of_a_step_;
  uint32_t mask_ = 0;
  bool prefetches_c_ = false;
  const std::byte* prior_ = nullptr;
  std::byte* c_ = nullptr;
  Prefetcher prefetcher_;
};

template <class Unit>
void multiply_on(const Strip& strip) {
  strip.dtype == int8 ? StripKernel<Unit, true>::run(strip) : StripKernel<Unit, false>::run(strip);
}

struct alignas(64) TileConfiguration {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved{};
  std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};

}  // namespace

Mode mode() {
  static MemoTable<Mode> chosen;
  return chosen.get(MemoKey(), choose_mode);
}

Tiles::Tiles() {
  static constexpr TileConfiguration kWhole;
  if (is_native_) asm volatile("ldtilecfg %0" ::"m"(kWhole));
}

Tiles::~Tiles() {
  if (is_native_) asm volatile("tilerelease");
}

void Tiles::multiply(const Strip& strip) const {
  is_native_ ? multiply_on<NativeUnit>(strip) : multiply_on<EmulatedUnit>(strip);
}

}  // namespace numweft::cpu::amx

#else

namespace numweft::cpu::amx {

// Other processors have no tiles, so only the first of these is ever called.
Mode mode() { return Mode::kOff; }
Tiles::Tiles() = default;
Tiles::~Tiles() = default;
void Tiles::multiply(const Strip& /*strip*/) const {}
void pack(const Lines& /*lines*/, Side /*side*/, std::byte* /*panels*/) {}
void gather(const std::byte* /*data*/, std::span<const int64_t> /*lines*/,
            std::span<const Segment> /*segments*/, std::byte* /*panel*/) {}

}  // namespace numweft::cpu::amx

#endif
