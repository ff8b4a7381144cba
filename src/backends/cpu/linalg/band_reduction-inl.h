// Householder reduction of a square matrix to real tridiagonal or bidiagonal form. Highway includes
// this once for each instruction set.

#if defined(NUMWEFT_BAND_REDUCTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_BAND_REDUCTION_INL_H
#undef NUMWEFT_BAND_REDUCTION_INL_H
#else
#define NUMWEFT_BAND_REDUCTION_INL_H
#endif

#include <algorithm>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/linalg/band_iteration.h"
#include "backends/cpu/linalg/packs-inl.h"
#include "backends/cpu/linalg/step_arithmetic.h"
#include "backends/cpu/runtime/thread_pool.h"
#include "base/host_complex.h"
#include "primitives/linalg/panel_steps.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

/// A product of Householder reflectors I - tau u uᴴ. Column k holds the u that starts at row k +
/// `offset`.
template <class T>
struct Reflectors {
  using Real = Pack<T>::Real;
  using Math = StepArithmetic<T>;

  Reflectors(int64_t side, int64_t offset) : side(side), offset(offset), vectors(side, side) {}

  /// Makes the next column into the u that takes it to a real multiple of a unit vector, and
  /// returns that multiple.
  Real add() {
    const Column<T> u = vectors[std::ssize(taus)];
    const int64_t top = std::ssize(taus) + offset;
    for (int64_t i = top - top % Pack<T>::kLanes; i < top; ++i) u.set(i, 0);
    const T first = u.get(top);
    u.set(top, 0);
    const std::span<Pack<T>> packs(u.packs + top / Pack<T>::kLanes, u.packs + vectors.height());
    const typename Pack<T>::Tag tag;
    auto peaks = hn::Set(tag, std::abs(std::imag(first)));
    for (const Pack<T>& pack : packs) {
      for (const auto& part : pack.parts) peaks = hn::Max(peaks, hn::Abs(part));
    }
    const Real peak = hn::ReduceMax(tag, peaks);
    // A negligible column gets no reflector. The rest of a low-rank matrix would otherwise decay
    // into subnormal numbers, which are slow.
    if (peak < Math::tiny()) {
      taus.emplace_back();
      u.set(top, 1);
      return std::real(first);
    }
    const Real unit = std::max(peak, Math::size(first));
    const Real scale = 1 / unit;
    auto squares = Pack<T>::all(0);
    for (Pack<T>& pack : packs) {
      for (auto& part : pack.parts) part = hn::Mul(part, hn::Set(tag, scale));
      squares.template add_product<true>(pack, pack);
    }
    const Math math;
    const panel_steps::Reflector reflector(math, first, unit, std::real(squares.total()));
    const auto factor = Pack<T>::all(reflector.factor);
    for (Pack<T>& pack : packs) pack.add_product(std::exchange(pack, Pack<T>::all(0)), factor);
    u.set(top, 1);
    last_factor = reflector.factor * scale;
    taus.push_back(reflector.tau);
    return std::real(reflector.diagonal);
  }

  int64_t side;
  int64_t offset;
  PackedMatrix<T> vectors;
  std::vector<T> taus;
  /// What the last column was multiplied by below its top, unless its tau is 0.
  T last_factor{};
};

/// The packs of a column that a step of a reduction still needs.
template <class T>
struct Tail {
  int64_t first;
  int64_t end;

  /// x += y factor.
  HWY_INLINE void add(Column<T> x, Column<T> y, T factor) const {
    const auto factors = Pack<T>::all(factor);
    for (int64_t i = first, stop = end; i < stop; ++i) x.packs[i].add_product(y.packs[i], factors);
  }

  void clear(Column<T> x) const { std::fill(x.packs + first, x.packs + end, Pack<T>::all(0)); }

  /// Returns uᴴ x. `change` first updates each pack of x, given it and its index, in the same pass.
  HWY_INLINE T product(Column<T> u, Column<T> x, const auto& change) const {
    auto even = Pack<T>::all(0);
    auto odd = even;
    const auto step = [&](Pack<T>& sum, int64_t i) HWY_ATTR {
      Pack<T> pack = x.packs[i];
      change(pack, i);
      x.packs[i] = pack;
      sum.template add_product<true>(u.packs[i], pack);
    };
    int64_t i = first;
    for (const int64_t stop = end - 1; i < stop; i += 2) {
      step(even, i);
      step(odd, i + 1);
    }
    if (i < end) step(even, i);
    even.add(odd);
    return even.total();
  }
};

/// A block-cyclic distribution of columns into parts ("hands"), so that each column stays in one
/// thread's cache from step to step. The parts depend only on the size, so results do not depend on
/// the number of threads.
struct BlockCyclic {
  static constexpr int64_t kMostHands = 16;
  static constexpr int64_t kRun = 16;
  static constexpr int64_t kElementsOfAHand = 8192;

  BlockCyclic(int64_t first, int64_t end, int64_t most = kMostHands)
      : first(first),
        end(end),
        hands(static_cast<int64_t>(std::bit_floor<uint64_t>(
            std::clamp<int64_t>((end - first) * (end - first) / kElementsOfAHand, 1, most)))) {}

  /// Calls `start` with each part, and then `visit` with the part and each of its columns.
  void run(const auto& start, const auto& visit) const {
    parallel_ranges(hands, 1, [&](int64_t begin, int64_t stop) HWY_ATTR {
      for (int64_t hand = begin; hand < stop; ++hand) {
        start(hand);
        const int64_t skipped = first / kRun;
        for (int64_t run = skipped + ((hand - skipped) & (hands - 1)); run * kRun < end;
             run += hands) {
          for (int64_t j = std::max(first, run * kRun); j < std::min(end, (run + 1) * kRun); ++j)
            visit(hand, j);
        }
      }
    });
  }

  int64_t first;
  int64_t end;
  int64_t hands;
};

// Both reductions find the matrix in the `vectors` of their first argument. Each step's update is
// deferred and fused with the next step's read, which halves the passes over memory.

template <class T>
Band tridiagonalize(Reflectors<T>& q) {
  const PackedMatrix<T>& a = q.vectors;
  const PackedMatrix<T> work(q.side, 2);
  // The deferred update is v wᴴ + w vᴴ.
  Column<T> v = work[0];
  Column<T> w = work[0];
  Band band;
  for (int64_t k = 0;; ++k) {
    const Tail<T> from_diagonal{k / Pack<T>::kLanes, a.height()};
    from_diagonal.add(a[k], v, conjugate(w.get(k)));
    from_diagonal.add(a[k], w, conjugate(v.get(k)));
    band.diagonal.push_back(std::real(a[k].get(k)));
    if (k + 1 == q.side) return band;
    band.beside.push_back(q.add());

    const Tail<T> tail{(k + 1) / Pack<T>::kLanes, a.height()};
    const Column<T> u = a[k];
    const Column<T> next = work[(k + 1) % 2];
    const T tau = q.taus.back();
    for (int64_t i = tail.first * Pack<T>::kLanes; i <= k; ++i) next.set(i, 0);
    BlockCyclic(k + 1, q.side)
        .run([](int64_t /*hand*/) {},
             [=, &a](int64_t /*hand*/, int64_t j) HWY_ATTR {
               const auto of_v = Pack<T>::all(conjugate(w.get(j)));
               const auto of_w = Pack<T>::all(conjugate(v.get(j)));
               const T product = tail.product(u, a[j], [=](Pack<T>& pack, int64_t i) HWY_ATTR {
                 pack.add_product(v.packs[i], of_v);
                 pack.add_product(w.packs[i], of_w);
               });
               next.set(j, times(-tau, conjugate(product)));
             });
    const T along = tail.product(u, next, [](Pack<T>& /*pack*/, int64_t /*i*/) {});
    tail.add(next, u, -std::real(times(conjugate(tau), along)) / 2);
    v = u;
    w = next;
  }
}

template <class T>
Band bidiagonalize(Reflectors<T>& left, Reflectors<T>& right) {
  const PackedMatrix<T>& a = left.vectors;
  // One thread adds up the parts' sums, so a small matrix has fewer parts.
  const int64_t most_hands = left.side > 1024 ? 16 : 8;
  const PackedMatrix<T> sums(left.side, 1 + BlockCyclic(0, left.side, most_hands).hands);
  // The deferred update is x vᴴ.
  const Column<T> x = sums[0];
  Column<T> v = right.vectors[left.side - 1];
  const auto negligible = std::sqrt(std::numeric_limits<typename Pack<T>::Real>::min());
  Band band;
  for (int64_t k = 0;; ++k) {
    const Tail<T> tail{k / Pack<T>::kLanes, a.height()};
    tail.add(a[k], x, conjugate(v.get(k)));
    band.diagonal.push_back(left.add());
    if (k + 1 == left.side) return band;

    const BlockCyclic deal(k + 1, left.side, most_hands);
    const Column<T> u = a[k];
    const Column<T> row = right.vectors[k];
    const T tau = left.taus.back();
    // The right reflector is a multiple of the row, but for its first element. So its product with
    // the matrix can be summed in this pass too, while each column is in the L1 cache.
    deal.run([=, &sums](int64_t hand) HWY_ATTR { tail.clear(sums[1 + hand]); },
             [=, &a, &sums](int64_t hand, int64_t j) HWY_ATTR {
               const Column<T> column = a[j];
               const auto of_x = Pack<T>::all(conjugate(v.get(j)));
               const T product = tail.product(u, column, [=](Pack<T>& pack, int64_t i) HWY_ATTR {
                 pack.add_product(x.packs[i], of_x);
               });
               const T of_u = times(-conjugate(tau), product);
               const T element = conjugate(column.get(k) + of_u);
               row.set(j, element);
               // Products of what is left of a low-rank matrix would be subnormal, and slow.
               const bool counts = j > k + 1 && StepArithmetic<T>::size(element) > negligible;
               const auto factors = Pack<T>::all(of_u);
               const auto weights = Pack<T>::all(counts ? element : 0);
               Pack<T>* const sum = sums[1 + hand].packs;
               for (int64_t i = tail.first; i < tail.end; ++i) {
                 Pack<T> pack = column.packs[i];
                 pack.add_product(u.packs[i], factors);
                 column.packs[i] = pack;
                 sum[i].add_product(pack, weights);
               }
             });
    band.beside.push_back(right.add());

    v = row;
    const T factor = -right.taus.back();
    tail.clear(x);
    if (std::abs(band.beside.back()) < negligible / StepArithmetic<T>::epsilon()) {
      // The row is so small that its products may have underflowed.
      for (int64_t j = k + 2; factor != T() && j < left.side; ++j)
        tail.add(x, a[j], times(factor, v.get(j)));
    } else {
      for (int64_t hand = 0; hand < deal.hands; ++hand)
        tail.add(x, sums[1 + hand], times(factor, right.last_factor));
    }
    tail.add(x, a[k + 1], factor);
  }
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
