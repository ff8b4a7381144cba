#pragma once

// The eigenvalues and eigenvectors of diag(d) + z zᵀ, with which divide and conquer merges two
// halves. The eigenvectors are those of Gu and Eisenstat.
//
// Deflation would make sizes depend on values. Instead, the problem is perturbed by a rounding
// error, `hair`, into one that needs none: each pole of the secular equation moves `hair` further
// from the one before, and no element of z is smaller than `hair`. So small a change would be
// rounded away in the poles themselves, so it is added to their differences.
//
// Like the other panel steps, it is written once against a machine `m`. Each phase runs for every
// number `m.own` below the size, in any order. The machine provides:
//
//   at(line, i), set(line, i, x)   an element of the workspace
//   sums(f), product(f)            over all i. For sums, f(i) is an array
//   set_vector(f)                  element i of this eigenvector becomes f(i)
//   iterate(state, most, f)        replaces state by f(round, state), until that says it is done
//   between(a, b)                  the float whose bits are midway between those of a and b

#include <array>
#include <cstdint>
#include <span>

#include "core/dtypes.h"
#include "core/shapes.h"

namespace numweft::rank_one {

/// The rows of the workspace, which is the step's `side`. Counts are kept as floats.
enum Line : uint8_t {
  // The caller gives d and z, whose elements are at most about 1.
  kPoles,
  kZ,
  /// The eigenvalues, in rising order.
  kValues,
  /// Each pole's place in sorted order.
  kRanks,
  kSortedPoles,
  // A root is kept as its offset from the nearer pole, which keeps all the digits of that distance.
  kOrigins,
  kOriginRanks,
  kOffsets,
  /// The z for which the computed roots are exact.
  kExactZ,
  kLines,
};

enum class Phase : uint8_t { kSort, kFindRoots, kCorrectZ, kMakeVectors };

inline double hair_for(DType dtype, int64_t size) {
  return finfo(dtype).eps / static_cast<double>(power_of_two_above(size));
}

template <class M>
void sort_pole(M& m) {
  const auto own = m.at(kPoles, m.own);
  const auto rank = m.sums([&](auto i) {
    const auto other = m.at(kPoles, i);
    return std::array{m.choose((other < own) | ((other == own) & (i < m.own)), m.one, m.zero)};
  })[0];
  m.set(kRanks, m.own, rank);
  m.set(kSortedPoles, m.to_index(rank), own);
}

/// From a pole, with its rank, to pole i.
template <class M, class Real>
Real distance(M& m, auto i, Real pole, Real rank) {
  return (m.at(kPoles, i) - pole) + (m.at(kRanks, i) - rank) * m.hair;
}

/// Finds the root of 1 + Σ z² / (pole - x) that lies above the pole of rank `m.own`.
template <class M>
void find_root(M& m) {
  using Real = decltype(m.one);
  const auto weight = [&](auto i) {
    const Real z = m.greatest(m.abs(m.at(kZ, i)), m.hair);
    return z * z;
  };
  const auto is_last = m.own == m.last;
  const Real rank = m.to_real(m.own);
  const Real below = m.at(kSortedPoles, m.own);
  const Real above = m.at(kSortedPoles, m.choose(is_last, m.own, m.own + 1));
  const Real half_gap = ((above - below) + m.hair) / 2;
  const auto midway = m.sums([&](auto i) {
    return std::array{weight(i) / (distance(m, i, below, rank) - half_gap), weight(i)};
  });
  const auto is_high = (midway[0] < -1) & (m.own != m.last);
  const Real origin = m.choose(is_high, above, below);
  const Real origin_rank = m.choose(is_high, rank + 1, rank);
  // The line is mirrored if need be, so that the root lies between 0 and `limit`.
  const Real sign = m.choose(is_high, -m.one, m.one);
  const Real limit = m.choose(is_last, midway[1] * 2, half_gap);

  // Li's middle way fits one pole to the terms on each side, and nearly always converges in a few
  // rounds. After those, every second round bisects the bits of the bracket, which bounds the rest.
  constexpr int kRoundsOnTrust = 8;
  const auto improve = [&](auto round, const std::array<Real, 3>& state) {
    const Real x = state[0];
    const Real gap = 2 * limit;
    const auto sums = m.sums([&](auto i) {
      const Real pole = sign * distance(m, i, origin, origin_rank);
      const Real reciprocal = 1 / (pole - x);
      const Real term = weight(i) * reciprocal;
      const Real fitted = term * (reciprocal * m.choose(pole > 0, gap - x, x));
      return std::array{term, m.abs(term), m.choose(pole > 0, m.zero, fitted),
                        m.choose(pole > 0, fitted, m.zero)};
    });
    const Real value = sign + sums[0];
    const Real low = m.choose(value < 0, x, state[1]);
    const Real high = m.choose(value < 0, state[2], x);
    // As a fraction y of the gap, the fitted function's root solves c y² - b y + a = 0.
    const Real c = value + sums[2] - sums[3];
    const Real a = sums[2] * (x / gap);
    const Real b = c + a + sums[3] * (1 - x / gap);
    const Real root = m.sqrt(m.abs(b * b - 4 * a * c));
    const Real next = gap * (m.choose(b > 0, 2 * a, b - root) / m.choose(b > 0, b + root, 2 * c));
    const auto is_inside = (next > low) & (next < high);
    const auto is_done = (m.abs(value) < (sums[1] + 1) * (2 * m.epsilon)) |
                         (high - low <= high * m.epsilon) | m.isnan(value);
    const auto is_trusted = is_inside & ((round < kRoundsOnTrust) | ((round & 1) == 1));
    const Real chosen = m.choose(is_done, x, m.choose(is_trusted, next, m.between(low, high)));
    return std::pair{std::array{chosen, low, high}, is_done};
  };
  const Real offset =
      sign * m.iterate(std::array{limit, m.zero, limit}, kRoundsOnTrust + 2 * 64, improve)[0];
  m.set(kOrigins, m.own, origin);
  m.set(kOriginRanks, m.own, origin_rank);
  m.set(kOffsets, m.own, offset);
  // Without the perturbation the root lies between the poles themselves. That keeps the order.
  const Real value = origin + offset;
  m.set(
      kValues, m.own,
      m.choose(value < below, below, m.choose((value > above) & (m.own != m.last), above, value)));
}

/// From a root to a pole.
template <class M>
auto from_root(M& m, auto root, auto pole) {
  return distance(m, pole, m.at(kOrigins, root), m.at(kOriginRanks, root)) - m.at(kOffsets, root);
}

/// Löwner's formula. Eigenvectors that are made from this z are orthogonal to working precision.
template <class M>
void correct_z(M& m) {
  const auto rank = m.at(kRanks, m.own);
  const auto size = m.sqrt(m.product([&](auto root) {
    const auto from_pole = distance(m, m.own, m.at(kSortedPoles, root), m.to_real(root));
    return from_root(m, root, m.own) / m.choose(m.to_real(root) == rank, -m.one, from_pole);
  }));
  m.set(kExactZ, m.own, m.choose(m.at(kZ, m.own) < 0, -size, size));
}

template <class M>
void make_vector(M& m) {
  const auto offset = m.abs(m.at(kOffsets, m.own));
  const auto element = [&](auto i) { return m.at(kExactZ, i) * (offset / from_root(m, m.own, i)); };
  const auto scale = 1 / m.sqrt(m.sums([&](auto i) {
    const auto x = element(i);
    return std::array{x * x};
  })[0]);
  // Flushing small elements keeps subnormal numbers, which are slow, out of the products.
  m.set_vector([&](auto i) {
    const auto x = element(i) * scale;
    return m.choose(m.abs(x) < m.hair, m.zero, x);
  });
}

template <class M>
void run(M& m, Phase phase) {
  switch (phase) {
    case Phase::kSort: return sort_pole(m);
    case Phase::kFindRoots: return find_root(m);
    case Phase::kCorrectZ: return correct_z(m);
    case Phase::kMakeVectors: return make_vector(m);
  }
}

/// The phases that a panel with so many rows needs.
inline std::span<const Phase> phases_for(int64_t vectors) {
  static constexpr std::array kAll{Phase::kSort, Phase::kFindRoots, Phase::kCorrectZ,
                                   Phase::kMakeVectors};
  return std::span(kAll).first(vectors > 0 ? 4 : 2);
}

}  // namespace numweft::rank_one
