// Gaussian elimination with partial pivoting in LAPACK's band storage, where element (i, j) of the
// matrix is in row `above + i - j` of column j. The right sides are transformed along the way, so
// no pivots are kept.

#include "base/interrupts.h"
#include "linalg/blocked.h"
#include "linalg/factors.h"

namespace numweft::linalg {
namespace {

/// The columns that a wide band eliminates at once.
constexpr int64_t kBlock = 32;
/// Above this many multiplications per column, the blocked algorithm is faster.
constexpr int64_t kMostNarrowWork = 2048;

/// How many diagonals there are beside the main one.
struct Widths {
  int64_t below;
  int64_t above;

  /// The upper bandwidth of U, which row interchanges increase.
  int64_t reach() const { return below + above; }
  Widths transposed() const { return {above, below}; }
};

/// A column-major copy of the band, with rows of zeros above and below it and columns of zeros
/// after.
Tensor padded_band(const Tensor& band, int64_t on_top, int64_t underneath, int64_t after) {
  const int64_t height = on_top + rows_of(band) + underneath;
  Tensor work = zeros({count_of(band), columns_of(band) + after, height}, same_kind(band)).mT();
  copyto(columns(rows(work, on_top, on_top + rows_of(band)), 0, columns_of(band)), band);
  return work;
}

/// The unblocked algorithm, for narrow bands. It solves into `x`, and returns the diagonal of U.
Tensor solve_narrow(const Tensor& band, Widths widths, const Tensor& b, const Tensor& x) {
  // Each step takes a limited number of columns, so that the call can be interrupted and no kernel
  // trips a GPU's watchdog.
  constexpr int64_t kStep = 2048;
  const int64_t n = columns_of(band);
  const int64_t reach = widths.reach();
  const Tensor work = padded_band(band, widths.below, 0, reach);
  if (widths.below > 0) {
    // The band's last corner lies outside the matrix. It is zeroed, so that no pivot comes from it.
    const Tensor corner = columns(rows(work, reach + 1), n - widths.below, n);
    const Tensor places = arange(widths.below, {int64, band.device()});
    where(expand_dims(places, 1) < flip(places), corner, 0, {corner});
  }
  const Tensor sides = pad(b, {{0, 0}, {reach, reach}, {0, 0}});
  for (int64_t first = 0; first < n; first += kStep) {
    allow_interruption();
    const int64_t end = std::min(first + kStep, n) + reach;
    blocked::step({PanelStep::kEliminateBand, columns(work, first, end),
                   rows(sides, first + reach, end + reach), widths.below});
  }
  const Tensor upper = columns(rows(work, 0, reach + 1), 0, n);
  for (int64_t end = n; end > 0; end -= kStep) {
    allow_interruption();
    const int64_t first = std::max<int64_t>(end - kStep, 0);
    blocked::step(
        {PanelStep::kSubstituteBand, columns(upper, first, end), rows(sides, first, end + reach)});
  }
  copyto(x, rows(sides, reach, reach + n));
  return rows(upper, reach);
}

/// The blocked algorithm, for wide bands, with the same results as `solve_narrow`.
Tensor solve_wide(const Tensor& band, Widths widths, const Tensor& b, const Tensor& x) {
  const int64_t n = columns_of(band);
  const int64_t reach = widths.reach();
  const Tensor work = padded_band(band, widths.below + kBlock, kBlock, 0);
  // A view whose column stride is one less than that of the band storage indexes like the dense
  // matrix. It is valid within the band, and for one block beyond its edges.
  const Tensor matrix = raw_view(work, {{count_of(work), n, n},
                                        {work.strides()[0], 1, rows_of(work) - 1},
                                        work.internal().layout.offset + reach + kBlock});
  const Tensor all_pivots = empty({count_of(work), kBlock, 1}, {int32, band.device()});
  copyto(x, b);
  for (int64_t first = 0; first < n; first += kBlock) {
    allow_interruption();
    const int64_t width = std::min(kBlock, n - first);
    const int64_t end = first + width;
    const Tensor reached = rows(matrix, first, end + widths.below);
    const Tensor panel = columns(reached, first, end);
    const Tensor pivots = rows(all_pivots, 0, width);
    blocked::lu(panel, pivots);
    for (const Tensor& rest :
         {columns(reached, end, end + reach), rows(x, first, end + widths.below)}) {
      blocked::exchange_rows(rest, pivots);
      blocked::substitute(rows(panel, 0, width), rows(rest, 0, width), true, true);
      blocked::subtract_product(rows(rest, width), rows(panel, width), rows(rest, 0, width));
    }
  }
  for (int64_t first = (n - 1) / kBlock * kBlock; first >= 0; first -= kBlock) {
    allow_interruption();
    const int64_t end = first + kBlock;
    const Tensor own = rows(matrix, first, end);
    blocked::subtract_product(rows(x, first, end), columns(own, end, end + reach),
                              rows(x, end, end + reach));
    blocked::substitute(columns(own, first, end), rows(x, first, end), false, false);
  }
  return rows(work, reach + kBlock, reach + kBlock + 1);
}

/// The flags of a call are the number of diagonals below the main one.
Widths widths_of(const RoutineCall& call) {
  return {call.flags, rows_of(call.in[0]) - 1 - call.flags};
}

void run_banded(const RoutineCall& call) {
  const Widths widths = widths_of(call);
  const int64_t work = (widths.below + 1) * (widths.reach() + columns_of(call.in[1]));
  const auto solve = work <= kMostNarrowWork ? solve_narrow : solve_wide;
  refuse_faulty(call.name, solve(call.in[0], widths, call.in[1], call.out[0]), Fault::kSingular);
}

/// The band of the transposed matrix, with zeros in its corners.
Tensor transposed_band(const Tensor& band, Widths widths) {
  return view_walk(pad(flip(band, 1), {{0, 0}, {0, 0}, {widths.below, widths.above}}),
                   {band.shape(), {0b001, 0b110, 0b100}});
}

/// A sliding window over `x`, shaped [batch, column, diagonal, right side]: for each element of the
/// band, the row of `x` with that element's row number.
Tensor rows_beside_band(const Tensor& x, Widths widths) {
  return view_walk(
      pad(x, {{0, 0}, {widths.above, widths.below}, {0, 0}}),
      {{count_of(x), rows_of(x), widths.reach() + 1, columns_of(x)}, {0b001, 0b010, 0b010, 0b100}});
}

Tensor solve_band(const Tensor& band, Widths widths, const Tensor& b);

constexpr Routine kBanded{
    .run = run_banded,
    .tangents =
        [](const RoutineCall& call, const OptionalTensors& given) {
          const Widths widths = widths_of(call);
          Tensor change = given[1] ? *given[1] : zeros_like(call.out[0]);
          if (given[0]) {
            const Tensor matrix_rows = expand_dims(transposed_band(*given[0], widths).mT(), 2);
            change =
                change -
                squeeze(matmul(matrix_rows, rows_beside_band(call.out[0], widths.transposed())), 2);
          }
          return OptionalTensors{solve_band(call.in[0], widths, change)};
        },
    .cotangents =
        [](const RoutineCall& call, const Tensor& given, const Flags& wanted) {
          const Widths widths = widths_of(call);
          const Tensor of_b = conjugated(solve_band(transposed_band(call.in[0], widths),
                                                    widths.transposed(), conjugated(given)));
          OptionalTensors found(2);
          if (wanted[0])
            found[0] = vecdot(expand_dims(-call.out[0], 2), rows_beside_band(of_b, widths)).mT();
          if (wanted[1]) found[1] = of_b;
          return found;
        },
    .has_right_sides = true};

Tensor solve_band(const Tensor& band, Widths widths, const Tensor& b) {
  return apply_routine(kBanded, "solve_banded", {band, b}, {MatrixSpec::of(b)},
                       static_cast<uint32_t>(widths.below))[0];
}

}  // namespace

Tensor solve_banded(std::pair<int64_t, int64_t> l_and_u, const Tensor& ab, const Tensor& b) {
  constexpr std::string_view kName = "solve_banded";
  const auto [below, above] = l_and_u;
  require_matrices(kName, ab);
  if (below < 0 || above < 0 || rows_of(ab) - 1 - below != above) {
    fail<ValueError>(
        "solve_banded: ab has shape {}, but needs a row for the main diagonal, {} below it and {} "
        "above",
        ab.shape(), below, above);
  }
  const int64_t n = columns_of(ab);
  const System system(kName, ab, b, n);
  if (system.b.size() == 0) return system.restored(system.b.copy());
  // Diagonals beyond the first n - 1 on either side lie outside the matrix, and are dropped.
  const Widths widths{std::min(below, n - 1), std::min(above, n - 1)};
  const Tensor band = rows(system.a.matrices, above - widths.above, above + widths.below + 1);
  return system.restored(solve_band(band, widths, system.b));
}

}  // namespace numweft::linalg
