#pragma once

// The algorithms of the panel steps. Each is written once, against a "machine" `m` that either runs
// it on the CPU or emits it as a GPU kernel. A machine provides:
//
//   loop(begin, end, f)     f(i) in order
//   each(begin, end, f)     f(i) in any order, perhaps at once. Afterwards all see what it wrote
//   each_pair(r0, r1, c0, c1, f)   f(r, c) likewise. Neighbouring r are neighbours in memory
//   sum, largest            over such a range; `largest` gives the first greatest and its position
//   subtract(r0, r1, c0, c1, j, f)   element (r, c) -= element (r, j) * f(c), likewise
//   subtract_sum(r0, c, c0, c1, f)   element (r, c) -= the sum of element (r, j) * f(j), from r0 on
//   exchange()              all of PanelStep::kExchange
//   sync()                  a barrier between earlier reads and later writes
//
// A machine also provides the arithmetic that is spelled differently for host numbers and for
// kernel values.

#include "primitives/linalg/panel.h"

namespace numweft::panel_steps {

template <class M>
void lu(M& m) {
  m.loop(m.zero, m.least(m.rows, m.columns), [&](auto j) {
    const auto row = m.largest(j, m.rows, [&](auto r) { return m.size(m.at(r, j)); }).second;
    m.each(m.zero, m.columns, [&](auto c) {
      const auto upper = m.at(j, c);
      m.set(j, c, m.at(row, c));
      m.set(row, c, upper);
      m.when(c == 0, [&] { m.set_pivot(j, row); });
    });
    const auto pivot = m.at(j, j);
    const auto divisor = m.choose(m.size(pivot) == 0, m.number(1), pivot);
    m.each(j + 1, m.rows, [&](auto r) { m.set(r, j, m.at(r, j) / divisor); });
    m.subtract(j + 1, m.rows, j + 1, m.columns, j, [&](auto c) { return m.at(j, c); });
  });
}

template <class M>
void cholesky(M& m) {
  m.loop(m.zero, m.columns, [&](auto j) {
    const auto square = m.real(m.at(j, j));
    const auto root = m.sqrt(m.choose(square > 0, square, m.nan()));
    m.sync();
    m.each(j, m.rows,
           [&](auto r) { m.set(r, j, m.choose(r == j, m.widen(root), m.over(m.at(r, j), root))); });
    m.subtract(j + 1, m.rows, j + 1, m.columns, j, [&](auto c) { return m.conj(m.at(c, j)); });
  });
}

template <class M>
void substitute(M& m, bool is_unit) {
  m.loop(m.zero, m.columns, [&](auto j) {
    if (!is_unit) {
      const auto diagonal = m.side(j, j);
      m.each(m.zero, m.rows, [&](auto r) { m.set(r, j, m.at(r, j) / diagonal); });
    }
    m.subtract(m.zero, m.rows, j + 1, m.columns, j, [&](auto c) { return m.side(c, j); });
  });
}

/// The Householder reflector of a column. The column is scaled by `unit`, its largest magnitude, so
/// that the sum of squares neither overflows nor underflows.
template <class M, class Number, class Real>
struct Reflector {
  /// `first` is the column's top element, and `below` is the sum of the squares of the scaled
  /// elements under it.
  Reflector(M& m, Number first, Real unit, Real below) {
    const Number alpha = m.over(first, unit);
    const auto is_done = (below == 0) & (m.imag(alpha) == 0);
    const Real length = m.sqrt(m.square(alpha) + below);
    const Real beta = m.choose(m.real(alpha) < 0, length, -length);
    tau = m.choose(is_done, m.number(0), m.over(m.widen(beta) - alpha, beta));
    factor = m.choose(is_done, m.number(0), m.number(1) / (alpha - m.widen(beta)));
    diagonal = m.choose(is_done, first, m.widen(beta * unit));
  }

  Number tau;
  /// Multiplying the scaled elements under `first` by this gives those of the Householder vector v.
  Number factor;
  /// What `first` becomes.
  Number diagonal;
};

/// Makes the reflector of `column` from row `top` down, and writes its vector v, including the
/// leading 1, to column `to`.
template <class M, class Index>
auto make_reflector(M& m, Index top, Index column, Index to) {
  const auto peak = m.largest(top, m.rows, [&](auto r) { return m.size(m.at(r, column)); }).first;
  const auto unit = m.choose(peak == 0, m.real(m.number(1)), peak);
  const auto scaled = [&](auto r) { return m.over(m.at(r, column), unit); };
  const auto first = m.at(top, column);
  const Reflector reflector(m, first, unit,
                            m.sum(top + 1, m.rows, [&](auto r) { return m.square(scaled(r)); }));
  m.sync();
  m.each(top, m.rows, [&](auto r) {
    m.set(r, to, m.choose(r == top, m.number(1), m.times(scaled(r), reflector.factor)));
  });
  return reflector;
}

template <class M>
void householder(M& m) {
  m.loop(m.zero, m.least(m.rows, m.columns), [&](auto j) {
    const auto reflector = make_reflector(m, j, j, j);
    m.loop(j + 1, m.columns, [&](auto c) {
      const auto along =
          m.sum(j, m.rows, [&](auto r) { return m.times(m.conj(m.at(r, j)), m.at(r, c)); });
      m.subtract(j, m.rows, c, c + 1, j,
                 [&](auto /*column*/) { return m.times(m.conj(reflector.tau), along); });
    });
    m.each(j, j + 1, [&](auto /*row*/) {
      m.set(j, j, reflector.diagonal);
      m.set_side(j, reflector.tau);
    });
  });
}

template <class M>
void reduce_column(M& m) {
  const auto j = m.origin;
  const auto pairs = m.rows;
  const auto partner = [&](auto c) { return pairs + ((c - pairs) ^ 1); };
  // Each of these two loops runs once or not at all, and serves as an `if`. The first completes the
  // previous w, and the second makes the next v.
  m.loop(j - m.least(j, m.zero + 1), j, [&](auto last) {
    const auto v = pairs + 2 * last;
    const auto w = v + 1;
    const auto tau = m.side(last, m.zero);
    m.each(j, m.rows, [&](auto r) { m.set(r, w, m.conj(m.side(r, m.zero))); });
    m.subtract_sum(j, w, pairs, v, [&](auto c) { return m.conj(m.side(partner(c), m.zero)); });
    const auto along =
        m.sum(j, m.rows, [&](auto r) { return m.times(m.conj(m.at(r, v)), m.at(r, w)); });
    const auto shift = m.times(along, m.widen(m.square(tau) / 2));
    m.each(j, m.rows,
           [&](auto r) { m.set(r, w, m.times(tau, m.at(r, w)) - m.times(shift, m.at(r, v))); });
  });
  m.loop(j, m.least(j + 1, (m.columns - pairs) / 2), [&](auto /*column*/) {
    const auto v = pairs + 2 * j;
    m.subtract_sum(j, j, pairs, v, [&](auto c) { return m.conj(m.at(j, partner(c))); });
    const auto reflector = make_reflector(m, j + 1, j, v);
    m.each(j + 1, m.rows, [&](auto r) {
      m.set(r, j, m.choose(r == j + 1, reflector.diagonal, m.at(r, v)));
      m.when(r == j + 1, [&] { m.set_side(j, reflector.tau); });
    });
  });
}

template <class M>
void eliminate_band(M& m) {
  // Element (i, c) of the matrix is in row `main + i - c` of the panel.
  const auto below = m.origin;
  const auto main = m.rows - 1 - below;
  m.loop(m.zero, m.columns - main, [&](auto j) {
    const auto down =
        m.largest(main, m.rows, [&](auto r) { return m.size(m.at(r, j)); }).second - main;
    m.each(m.zero, m.choose(down == 0, m.zero, main + 1), [&](auto c) {
      const auto upper = m.at(main - c, j + c);
      m.set(main - c, j + c, m.at(main - c + down, j + c));
      m.set(main - c + down, j + c, upper);
    });
    m.each(m.zero, m.choose(down == 0, m.zero, m.side_columns), [&](auto k) {
      const auto upper = m.side(j, k);
      m.set_side(j, k, m.side(j + down, k));
      m.set_side(j + down, k, upper);
    });
    const auto pivot = m.at(main, j);
    const auto divisor = m.choose(m.size(pivot) == 0, m.number(1), pivot);
    m.each(main + 1, m.rows, [&](auto r) { m.set(r, j, m.at(r, j) / divisor); });
    m.each_pair(main + 1, m.rows, m.zero + 1, main + 1, [&](auto r, auto c) {
      m.set(r - c, j + c, m.at(r - c, j + c) - m.times(m.at(r, j), m.at(main - c, j + c)));
    });
    m.each_pair(m.zero, m.side_columns, m.zero + 1, below + 1, [&](auto k, auto i) {
      m.set_side(j + i, k, m.side(j + i, k) - m.times(m.at(main + i, j), m.side(j, k)));
    });
  });
}

template <class M>
void substitute_band(M& m) {
  const auto main = m.rows - 1;
  m.loop(m.zero, m.columns, [&](auto done) {
    const auto j = m.columns - 1 - done;
    m.each(m.zero, m.side_columns,
           [&](auto k) { m.set_side(j + main, k, m.side(j + main, k) / m.at(main, j)); });
    m.each_pair(m.zero, m.side_columns, m.zero, main, [&](auto k, auto r) {
      m.set_side(j + r, k, m.side(j + r, k) - m.times(m.at(r, j), m.side(j + main, k)));
    });
  });
}

template <class M>
void run(M& m, PanelStep step) {
  switch (step) {
    case PanelStep::kLu: return lu(m);
    case PanelStep::kExchange: return m.exchange();
    case PanelStep::kCholesky: return cholesky(m);
    case PanelStep::kSubstitute:
    case PanelStep::kSubstituteUnit: return substitute(m, step == PanelStep::kSubstituteUnit);
    case PanelStep::kHouseholder: return householder(m);
    case PanelStep::kReduceColumn: return reduce_column(m);
    case PanelStep::kEliminateBand: return eliminate_band(m);
    case PanelStep::kSubstituteBand: return substitute_band(m);
    // These have kernels of their own.
    case PanelStep::kRankOneUpdate:
    case PanelStep::kReflect:
    case PanelStep::kTridiagonalize: return;
  }
}

}  // namespace numweft::panel_steps
