#pragma once

// Each step is written once, for a machine `m` that either runs it or writes it down as a kernel.
//
//   loop(begin, end, f)     f(i) in order
//   each(begin, end, f)     f(i) in any order, perhaps at once. Afterwards all see what it wrote
//   sum, largest            over such a range; `largest` gives the first greatest and its position
//   subtract(r0, r1, c0, c1, j, f)   element (r, c) -= element (r, j) * f(c), likewise
//   sync()                  parts what all have read from what one will write
//   until_still(most, f)    repeats f while it calls note_change(true)
//
// It also has the arithmetic that the two kinds of number spell differently.

#include "core/panel.h"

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
void exchange(M& m) {
  m.loop(m.zero, m.side_rows, [&](auto j) {
    const auto other = m.pivot(j);
    m.each(m.zero, m.rows, [&](auto r) {
      const auto own = m.at(r, j);
      m.set(r, j, m.at(r, other));
      m.set(r, other, own);
    });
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

template <class M>
void householder(M& m) {
  m.loop(m.zero, m.least(m.rows, m.columns), [&](auto j) {
    // In units of the largest element, no square overflows or vanishes.
    const auto peak = m.largest(j, m.rows, [&](auto r) { return m.size(m.at(r, j)); }).first;
    const auto unit = m.choose(peak == 0, m.real(m.number(1)), peak);
    const auto scaled = [&](auto r) { return m.over(m.at(r, j), unit); };
    const auto first = m.at(j, j);
    const auto alpha = scaled(j);
    const auto below = m.sum(j + 1, m.rows, [&](auto r) { return m.square(scaled(r)); });
    const auto is_done = (below == 0) & (m.imag(alpha) == 0);
    const auto length = m.sqrt(m.square(alpha) + below);
    const auto beta = m.choose(m.real(alpha) < 0, length, -length);
    const auto tau = m.choose(is_done, m.number(0), m.over(m.widen(beta) - alpha, beta));
    const auto factor = m.choose(is_done, m.number(0), m.number(1) / (alpha - m.widen(beta)));
    m.sync();
    m.each(j, m.rows,
           [&](auto r) { m.set(r, j, m.choose(r == j, m.number(1), m.times(scaled(r), factor))); });
    m.loop(j + 1, m.columns, [&](auto c) {
      const auto along =
          m.sum(j, m.rows, [&](auto r) { return m.times(m.conj(m.at(r, j)), m.at(r, c)); });
      m.subtract(j, m.rows, c, c + 1, j,
                 [&](auto /*column*/) { return m.times(m.conj(tau), along); });
    });
    m.each(j, j + 1, [&](auto /*row*/) {
      m.set(j, j, m.choose(is_done, first, m.widen(beta * unit)));
      m.set_side(j, tau);
    });
  });
}

/// The rotation that makes the Hermitian [alpha, gamma; gamma*, beta] diagonal.
template <class M, class Real, class Number>
struct Rotation {
  Rotation(M& m, Real alpha, Real beta, Number gamma) {
    const Real size = m.abs(gamma);
    const auto is_needed =
        size > m.sqrt(m.abs(alpha)) * m.sqrt(m.abs(beta)) * m.epsilon() + m.tiny();
    m.note_change(is_needed);
    const Real divisor = m.choose(is_needed, size, m.real(m.number(1)));
    const Real ratio = (beta - alpha) / (divisor + divisor);
    const Real steepness = 1 / (m.abs(ratio) + m.hypot(ratio, m.real(m.number(1))));
    const Real tangent =
        m.choose(is_needed, m.choose(ratio < 0, -steepness, steepness), m.real(m.number(0)));
    const Real cosine = 1 / m.sqrt(1 + tangent * tangent);
    sine = m.times(m.over(gamma, divisor), m.widen(cosine * tangent));
    drop = m.widen(cosine * tangent * cosine * tangent / (1 + cosine));
    shift = tangent * size;
  }

  // As corrections, since a cosine that has been rounded to 1 would lengthen the columns.
  Number first(M& m, Number x, Number y) const {
    return x - (m.times(m.conj(sine), y) + m.times(drop, x));
  }
  Number second(M& m, Number x, Number y) const {
    return y + (m.times(sine, x) - m.times(drop, y));
  }

  Number sine;
  /// 1 - cosine.
  Number drop;
  /// What the diagonal elements move apart by.
  Real shift;
};

/// The elements are at most about 1.
template <class M>
void jacobi(M& m, bool is_hermitian) {
  constexpr int kMostSweeps = 30;
  const auto rotate = [&](auto p, auto q) {
    const auto product = [&](auto a, auto b) {
      return is_hermitian ? m.at(a, b) : m.sum(m.zero, m.columns, [&](auto r) {
        return m.times(m.conj(m.at(r, a)), m.at(r, b));
      });
    };
    const auto alpha = m.real(product(p, p));
    const auto beta = m.real(product(q, q));
    const Rotation rotation(m, alpha, beta, product(p, q));
    m.sync();
    m.each(m.zero, m.rows, [&](auto r) {
      auto x = rotation.first(m, m.at(r, p), m.at(r, q));
      auto y = rotation.second(m, m.at(r, p), m.at(r, q));
      if (is_hermitian) {
        x = m.choose(r == p, m.widen(alpha - rotation.shift), m.choose(r == q, m.number(0), x));
        y = m.choose(r == q, m.widen(beta + rotation.shift), m.choose(r == p, m.number(0), y));
        m.when((r < m.columns) & (r != p) & (r != q), [&] {
          m.set(p, r, m.conj(x));
          m.set(q, r, m.conj(y));
        });
      }
      m.set(r, p, x);
      m.set(r, q, y);
    });
  };
  m.until_still(kMostSweeps, [&] {
    m.loop(m.zero, m.columns,
           [&](auto p) { m.loop(p + 1, m.columns, [&](auto q) { rotate(p, q); }); });
  });
}

template <class M>
void run(M& m, PanelStep step) {
  switch (step) {
    case PanelStep::kLu: return lu(m);
    case PanelStep::kExchange: return exchange(m);
    case PanelStep::kCholesky: return cholesky(m);
    case PanelStep::kSubstitute:
    case PanelStep::kSubstituteUnit: return substitute(m, step == PanelStep::kSubstituteUnit);
    case PanelStep::kHouseholder: return householder(m);
    case PanelStep::kOrthogonalize:
    case PanelStep::kDiagonalize: return jacobi(m, step == PanelStep::kDiagonalize);
  }
}

}  // namespace numweft::panel_steps
