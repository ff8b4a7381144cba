// Householder's reduction to Hessenberg form, a block of columns at a time.

#include "base/interrupts.h"
#include "linalg/blocked.h"
#include "linalg/schur.h"

namespace numweft::linalg {
namespace {

constexpr int64_t kBlock = 32;

using blocked::subtract_product;

Tensor zero_columns(const Tensor& like, int64_t count) {
  return zeros({1, count, rows_of(like)}, same_kind(like)).mT();
}

/// Reduces one block of columns. `a` starts at the block's first column, and the block's reflectors
/// start at row `top`. They are accumulated in WY form, I - W Vᴴ. Only the current column is
/// updated as they are found, and the rest of the matrix at the end.
void reduce_block(const Tensor& a, int64_t top, const Tensor& tau) {
  const int64_t width = rows_of(tau);
  const Tensor lower = rows(a, top);
  const Tensor square = columns(lower, 1);
  const Tensor panel = column_major(columns(lower, 0, width));
  const Tensor v = zero_columns(lower, width);
  const Tensor w = zero_columns(lower, width);
  const Tensor square_w = zero_columns(lower, width);
  for (int64_t j = 0; j < width; ++j) {
    const auto before = [&](const Tensor& x) { return columns(x, 0, j); };
    const auto own = [&](const Tensor& x) { return columns(x, j, j + 1); };
    // Xᴴ y, without a conjugated copy of X.
    const auto along = [&](const Tensor& x, const Tensor& y) {
      return conjugated(matmul(before(x).mT(), conjugated(y)));
    };
    if (j > 0) {
      subtract_product(own(panel), before(square_w), adjoint(rows(before(v), j - 1, j)));
      subtract_product(own(panel), before(v), along(w, own(panel)));
    }
    blocked::step({PanelStep::kHouseholder, rows(own(panel), j), rows(tau, j, j + 1)});
    copyto(rows(own(v), j, j + 1), 1);
    copyto(rows(own(v), j + 1), rows(own(panel), j + 1));
    multiply(own(v) - matmul(before(w), along(v, own(v))), rows(tau, j, j + 1), {own(w)});
    matmul(square, own(w), {own(square_w)});
  }
  const Tensor upper = columns(rows(a, 0, top), 1);
  subtract_product(upper, matmul(upper, w), adjoint(v));
  const Tensor rest = columns(lower, width);
  subtract_product(rest, square_w, adjoint(rows(v, width - 1)));
  subtract_product(rest, v, matmul(adjoint(w), rest));
  copyto(columns(lower, 0, width), panel);
}

}  // namespace

void reduce_to_hessenberg(const Tensor& a, const std::optional<Tensor>& q) {
  const int64_t count = rows_of(a) - 2;
  const Tensor tau = empty({1, count, 1}, same_kind(a));
  for (int64_t first = 0; first < count; first += kBlock) {
    allow_interruption();
    reduce_block(columns(a, first), first + 1, rows(tau, first, first + kBlock));
  }
  if (q) blocked::Reflectors{rows(a, 1), tau}.form(columns(rows(*q, 1), 1));
  copyto(a, triu(a, -1));
}

}  // namespace numweft::linalg
