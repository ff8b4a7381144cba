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
    u.set(top, 1);
    Real peak = std::abs(std::imag(first));
    for (int64_t i = top + 1; i < side; ++i) peak = std::max(peak, Math::size(u.get(i)));
    // A negligible column gets no reflector. The rest of a low-rank matrix would otherwise decay
    // into subnormal numbers, which are slow.
    if (peak < Math::tiny()) {
      taus.emplace_back();
      return std::real(first);
    }
    const Real unit = std::max(peak, Math::size(first));
    const Real scale = 1 / unit;
    double below = 0;
    for (int64_t i = top + 1; i < side; ++i) below += Math::square(u.get(i) * scale);
    const Math math;
    const panel_steps::Reflector reflector(math, first, unit, static_cast<Real>(below));
    const T factor = reflector.factor * scale;
    for (int64_t i = top + 1; i < side; ++i) u.set(i, times(u.get(i), factor));
    taus.push_back(reflector.tau);
    return std::real(reflector.diagonal);
  }

  int64_t side;
  int64_t offset;
  PackedMatrix<T> vectors;
  std::vector<T> taus;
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

  BlockCyclic(int64_t first, int64_t end)
      : first(first),
        end(end),
        hands(static_cast<int64_t>(std::bit_floor<uint64_t>(
            std::clamp<int64_t>((end - first) * (end - first) / kGrainSize, 1, kMostHands)))) {}

  /// Calls `visit` with each column's part and index.
  void run(const auto& visit) const {
    parallel_ranges(hands, 1, [&](int64_t begin, int64_t stop) HWY_ATTR {
      for (int64_t run = first / kRun; run * kRun < end; ++run) {
        const int64_t hand = run & (hands - 1);
        if (hand < begin || hand >= stop) continue;
        for (int64_t j = std::max(first, run * kRun); j < std::min(end, (run + 1) * kRun); ++j)
          visit(hand, j);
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
    tail.clear(next);
    BlockCyclic(k + 1, q.side).run([=, &a](int64_t /*hand*/, int64_t j) HWY_ATTR {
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
  const PackedMatrix<T> sums(left.side, BlockCyclic(0, left.side).hands);
  // The deferred update is x vᴴ.
  const Column<T> x = sums[0];
  Column<T> v = right.vectors[left.side - 1];
  Band band;
  for (int64_t k = 0;; ++k) {
    const Tail<T> tail{k / Pack<T>::kLanes, a.height()};
    tail.add(a[k], x, conjugate(v.get(k)));
    band.diagonal.push_back(left.add());
    if (k + 1 == left.side) return band;

    const BlockCyclic deal(k + 1, left.side);
    const Column<T> u = a[k];
    const Column<T> row = right.vectors[k];
    const T tau = left.taus.back();
    deal.run([=, &a](int64_t /*hand*/, int64_t j) HWY_ATTR {
      const auto of_x = Pack<T>::all(conjugate(v.get(j)));
      const T product = tail.product(
          u, a[j], [=](Pack<T>& pack, int64_t i) HWY_ATTR { pack.add_product(x.packs[i], of_x); });
      const T of_u = times(-conjugate(tau), product);
      row.set(j, conjugate(a[j].get(k) + of_u));
      tail.add(a[j], u, of_u);
    });
    band.beside.push_back(right.add());

    v = row;
    const T factor = -right.taus.back();
    for (int64_t hand = 0; hand < deal.hands; ++hand) tail.clear(sums[hand]);
    deal.run([=, &a, &sums](int64_t hand, int64_t j)
                 HWY_ATTR { tail.add(sums[hand], a[j], times(factor, v.get(j))); });
    for (int64_t hand = 1; hand < deal.hands; ++hand) tail.add(x, sums[hand], 1);
  }
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
