#include "backends/cpu/linalg/band_iteration.h"

#include <algorithm>
#include <cmath>

namespace numweft::cpu {
namespace {

/// An unreduced block of the band, whose off-diagonal has no zero, and room for a sweep's
/// rotations.
struct Block {
  double* d;
  double* e;
  int64_t last;
  RealRotation* left;
  RealRotation* right;

  /// An implicit symmetric QR step, with Wilkinson's shift.
  void symmetric_sweep() const {
    const double half = (d[last - 1] - d[last]) / 2;
    const double link = e[last - 1];
    const double shift =
        d[last] - link * link / (half + std::copysign(std::sqrt(half * half + link * link), half));
    double x = d[0] - shift;
    double bulge = e[0];
    for (int64_t k = 0; k < last; ++k) {
      const double length = clear_to_length(x, bulge, left[k]);
      const auto [c, s] = left[k];
      if (k > 0) e[k - 1] = length;
      const double turn = s * (d[k + 1] - d[k]) + 2 * c * e[k];
      d[k] += s * turn;
      d[k + 1] -= s * turn;
      x = c * turn - e[k];
      if (k + 1 == last) break;
      bulge = s * e[k + 1];
      e[k + 1] *= c;
    }
    e[last - 1] = x;
  }

  /// A Golub-Kahan SVD step, shifted by the smaller singular value of the trailing 2 by 2 block.
  void shifted_sweep() const {
    const double upper = std::abs(d[last - 1]);
    const double lower = std::abs(d[last]);
    const auto with_link = [&](double x) { return std::sqrt(x * x + e[last - 1] * e[last - 1]); };
    const double shift = 2 * upper * lower / (with_link(upper + lower) + with_link(upper - lower));
    double x = (std::abs(d[0]) - shift) * (std::copysign(1.0, d[0]) + shift / d[0]);
    double bulge = e[0];
    for (int64_t k = 0; k < last; ++k) {
      const double length = clear_to_length(x, bulge, right[k]);
      if (k > 0) e[k - 1] = length;
      const auto [c, s] = right[k];
      const double above = c * e[k] - s * d[k];
      const double next = c * d[k + 1];
      d[k] = clear_to_length(c * d[k] + s * e[k], s * d[k + 1], left[k]);
      x = left[k].cosine * above + left[k].sine * next;
      d[k + 1] = left[k].cosine * next - left[k].sine * above;
      if (k + 1 == last) break;
      bulge = left[k].sine * e[k + 1];
      e[k + 1] *= left[k].cosine;
    }
    e[last - 1] = x;
  }

  /// Demmel and Kahan's zero-shift QR step, which chases a zero on the diagonal to the end, where
  /// it deflates.
  void unshifted_sweep() const {
    RealRotation on_left{1, 0};
    RealRotation on_right{1, 0};
    for (int64_t k = 0; k < last; ++k) {
      const double length = clear_to_length(d[k] * on_right.cosine, e[k], on_right);
      if (k > 0) e[k - 1] = on_left.sine * length;
      d[k] = clear_to_length(on_left.cosine * length, d[k + 1] * on_right.sine, on_left);
      left[k] = on_left;
      right[k] = on_right;
    }
    e[last - 1] = d[last] * on_right.cosine * on_left.sine;
    d[last] *= on_right.cosine * on_left.cosine;
  }

  void bidiagonal_sweep(double negligible) const {
    const std::span<double> diagonal(d, last + 1);
    std::ranges::replace_if(diagonal, [&](double x) { return std::abs(x) <= negligible; }, 0);
    std::ranges::count(diagonal, 0) > 0 ? unshifted_sweep() : shifted_sweep();
  }
};

}  // namespace

bool diagonalize(Band& band, bool is_symmetric, double epsilon,
                 FunctionRef<void(const Sweep&)> follow) {
  constexpr int kPatience = 10;
  constexpr int kMostSweeps = 30 * kPatience;
  auto& [d, e] = band;
  double largest = 0;
  for (const double x : d) largest = std::max(largest, std::abs(x));
  for (const double x : e) largest = std::max(largest, std::abs(x));
  std::vector<RealRotation> left(e.size());
  std::vector<RealRotation> right(is_symmetric ? 0 : e.size());

  int sweeps = 0;
  for (int64_t high = std::ssize(e); high > 0;) {
    // An off-diagonal element is negligible relative to its neighbours, which keeps a graded matrix
    // accurate. If convergence is slow, the test is relaxed towards the norm of the whole matrix.
    const int delays = sweeps / kPatience;
    const double negligible = std::max(Band::kTiny, delays * epsilon * largest);
    const auto parts = [&](int64_t k) {
      return std::abs(e[k]) <= epsilon / 2 * (std::abs(d[k]) + std::abs(d[k + 1])) + negligible;
    };
    int64_t low = high;
    while (low > 0 && !parts(low - 1)) --low;
    if (low > 0) e[low - 1] = 0;
    if (low == high) {
      --high;
      sweeps = 0;
      continue;
    }
    if (++sweeps > kMostSweeps) return false;
    const Block block{&d[low], &e[low], high - low, left.data(), right.data()};
    is_symmetric ? block.symmetric_sweep() : block.bidiagonal_sweep(negligible);
    const auto count = static_cast<size_t>(block.last);
    follow({low, {left.data(), count}, {right.data(), is_symmetric ? 0 : count}});
  }
  return true;
}

}  // namespace numweft::cpu
