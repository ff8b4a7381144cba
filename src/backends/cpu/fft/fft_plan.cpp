#include "backends/cpu/fft/fft_plan.h"

#include <algorithm>
#include <complex>

namespace numweft::cpu {
namespace {

/// exp(-2 pi i k / n). Whole quarter turns are taken off first, and so are exact.
std::complex<double> root(int64_t k, int64_t n) {
  const int64_t quarters = (8 * k + n) / (2 * n);
  const auto angle = static_cast<double>(std::numbers::pi_v<long double> / 2 *
                                         static_cast<long double>(4 * k - quarters * n) / n);
  std::complex<double> z(std::cos(angle), -std::sin(angle));
  for (int64_t i = 0; i < quarters % 4; ++i) z = {z.imag(), -z.real()};
  return z;
}

template <class T>
stockham::Complex<T> rounded(std::complex<double> z) {
  return {static_cast<T>(z.real()), static_cast<T>(z.imag())};
}

/// Each calling thread keeps its own few plans, which takes no lock.
template <class Plan>
std::shared_ptr<const Plan> recent(int64_t length, const auto& make) {
  constexpr size_t kMostKept = 12;
  constexpr int64_t kLongestKept = 1 << 25;
  // A static object's destructor may still run a transform, after this thread's plans are gone.
  thread_local bool are_gone = false;
  if (length > kLongestKept || are_gone) return make();
  struct Plans : std::vector<std::pair<int64_t, std::shared_ptr<const Plan>>> {
    ~Plans() { are_gone = true; }
  };
  thread_local Plans kept;
  auto found = std::ranges::find_if(kept, [&](const auto& each) { return each.first == length; });
  if (found == kept.end()) {
    if (kept.size() == kMostKept) kept.pop_back();
    kept.emplace_back(length, make());
    found = kept.end() - 1;
  }
  std::rotate(kept.begin(), found, found + 1);
  return kept.front().second;
}

/// The matrix should be nearly square, and leave few lanes empty in either step.
int64_t rows_of_line(int64_t length, int64_t lanes) {
  const auto cost = [&](int64_t rows) {
    const int64_t columns = length / rows;
    const auto elements = round_up(rows, lanes) * columns + round_up(columns, lanes) * rows;
    return static_cast<double>(elements) * (40 + std::log2(columns / static_cast<double>(rows)));
  };
  int64_t best = 1;
  for (int64_t rows = 2; rows * rows <= length; ++rows) {
    if (length % rows == 0 && cost(rows) < cost(best)) best = rows;
  }
  return best;
}

}  // namespace

template <class T>
FftPlan<T>::FftPlan(int64_t given) : length(given), places(given) {
  int64_t block = length;
  const auto add_pass = [&](int radix) {
    Pass& pass = passes.emplace_back(Pass{radix, block, {}});
    block /= radix;
    for (int k = 0; radix > 8 && k < radix; ++k) pass.roots.push_back(rounded<T>(root(k, radix)));
    for (int64_t k = 0; k < block; ++k) {
      for (int r = 1; r < radix; ++r) pass.twiddles.push_back(rounded<T>(root(k * r, pass.block)));
    }
  };
  for (int radix = 3; !std::has_single_bit(static_cast<uint64_t>(block)); radix += 2) {
    while (block % radix == 0) add_pass(radix);
  }
  // The last pass has no twiddle factors, so it gets the largest radix.
  if (block == 2) add_pass(2);
  while (std::countr_zero(static_cast<uint64_t>(block)) % 3 != 0) add_pass(4);
  while (block > 1) add_pass(8);
  int64_t done = 1;
  for (const Pass& pass : passes) {
    for (int64_t k = done; k < done * pass.radix; ++k)
      places[k] = static_cast<int32_t>(places[k - done] + pass.block / pass.radix);
    done *= pass.radix;
  }
}

template <class T>
std::shared_ptr<const FftPlan<T>> FftPlan<T>::of(int64_t length) {
  return recent<FftPlan>(length, [&] { return std::make_shared<const FftPlan>(length); });
}

template <class T>
FourStepPlan<T>::FourStepPlan(int64_t length, int64_t lanes)
    : rows(rows_of_line(length, lanes)),
      columns(length / rows),
      down(rows),
      across(columns),
      of_lanes(2 * rows * lanes) {
  of_groups.reserve(ceil_div(columns, lanes) * rows);
  for (int64_t column = 0; column < columns; column += lanes) {
    for (int64_t row = 0; row < rows; ++row)
      of_groups.push_back(rounded<T>(root(row * column, length)));
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const auto [re, im] = rounded<T>(root(row * lane, length));
      of_lanes[2 * row * lanes + lane] = re;
      of_lanes[(2 * row + 1) * lanes + lane] = im;
    }
  }
}

template <class T>
std::shared_ptr<const FourStepPlan<T>> FourStepPlan<T>::of(int64_t length, int64_t lanes) {
  return recent<FourStepPlan>(length,
                              [&] { return std::make_shared<const FourStepPlan>(length, lanes); });
}

template struct FftPlan<float>;
template struct FftPlan<double>;
template struct FourStepPlan<float>;
template struct FourStepPlan<double>;

}  // namespace numweft::cpu
