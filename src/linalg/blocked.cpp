#include "linalg/blocked.h"

#include "core/backend.h"
#include "linalg/formulas.h"
#include "linalg/host/column_blocks.h"
#include "primitives/matmul.h"

namespace numweft::linalg::blocked {
namespace {

/// The most reflectors that are applied at once. More would add work faster than speed.
int64_t reflector_block_for(const Tensor& x) { return capabilities_of(x).queues_work ? 256 : 128; }

/// The widest triangle that is updated as a whole square.
int64_t diagonal_block_for(const Tensor& x) { return capabilities_of(x).queues_work ? 1024 : 128; }

int64_t leaf_of(PanelStep step, const Tensor& x) { return backend_of(x).widest_panel(step, x); }

/// Where the recursion splits `size`: at about half, rounded up to whole panels of width `leaf`.
int64_t half_of(int64_t size, int64_t leaf) {
  return std::min(size, round_up(ceil_div(size, 2), leaf));
}

struct Quarters {
  Quarters(const Tensor& x, int64_t split)
      : top_left(columns(rows(x, 0, split), 0, split)),
        top_right(columns(rows(x, 0, split), split)),
        bottom_left(columns(rows(x, split), 0, split)),
        bottom_right(columns(rows(x, split), split)) {}

  Tensor top_left;
  Tensor top_right;
  Tensor bottom_left;
  Tensor bottom_right;
};

/// c -= a @ b on and below the diagonal, and perhaps above it.
void subtract_lower_product(const Tensor& c, const Tensor& a, const Tensor& b) {
  if (columns_of(c) <= diagonal_block_for(c)) return subtract_product(c, a, b);
  const int64_t half = half_of(columns_of(c), 64);
  subtract_lower_product(columns(c, 0, half), a, columns(b, 0, half));
  subtract_lower_product(Quarters(c, half).bottom_right, rows(a, half), columns(b, half));
}

/// c -= a @ b, in one kernel.
void subtract_in_place(const Tensor& c, const Tensor& a, const Tensor& b) {
  const auto matrices = [](const Tensor& x) {
    return Matrices::of(Access::of(x, with_batch(1, x.shape())));
  };
  MatmulTask task({{1, count_of(c)}, rows_of(c), columns_of(c), columns_of(a)}, matrices(a),
                  matrices(b), matrices(c), Update::kSubtract);
  task.c.column_stride = 1;
  backend_of(c).matmul(task);
}

// Applies a block of Householder reflectors to `x` in compact WY form, I - V T Vᴴ. The inverse of T
// is diag(1 / tau) plus the strict upper triangle of Vᴴ V, so a triangular solve replaces the usual
// recurrence for T.
void reflect(const Tensor& packed, const Tensor& tau, const Tensor& x, bool is_adjoint) {
  if (x.size() == 0) return;
  const Tensor v = empty_column_major(packed);
  fill("reflectors", v, {packed}, [](const Element& e) {
    return ir::select(e.row > e.column, e.inputs[0],
                      ir::cast(e.row == e.column, e.inputs[0].type()));
  });
  const Tensor vh = adjoint(v);
  const Tensor factors = is_adjoint ? conjugated(tau) : tau;
  const Tensor weights = matmul(vh, x) * factors;
  substitute(matmul(vh, v) * factors, weights, is_adjoint, true);
  subtract_product(x, v, weights);
}

void householder(const Tensor& a, const Tensor& tau);

/// The height of the blocks in which a tall panel is factored, or 0 if it is factored whole. A
/// panel step is the work of one workgroup or thread, so it cannot keep a device busy alone.
int64_t block_height_for(const Tensor& a) {
  const int64_t width = columns_of(a);
  if (width > 128) return 0;
  if (capabilities_of(a).queues_work) {
    // A sweep takes the whole panel, if a workgroup can hold its columns.
    return leaf_of(PanelStep::kReflect, a) > 0 ? 0 : width <= 64 ? 512 : 1024;
  }
  // A block stays in a core's cache, which must repay twice the arithmetic.
  constexpr int64_t kBlockBytes = 1 << 18;
  const int64_t height = std::max(kBlockBytes / (width * itemsize(a.dtype())), 16 * width);
  return rows_of(a) >= 8 * height ? height : 0;
}

// Tall and skinny QR. The reflectors depend on the lower rows only through their inner products, so
// a block of those rows may be replaced by its own R. The blocks are factored as a batch, and then
// the short stack of the top rows and the triangles. Each block's Q turns its part of the stack's
// reflectors into those of the whole panel.
void householder_by_blocks(const Tensor& a, const Tensor& tau, int64_t height) {
  const int64_t width = columns_of(a);
  const int64_t blocks = (rows_of(a) - width) / height;
  const int64_t top = rows_of(a) - blocks * height;
  const Tensor lower = rows(a, top);
  const Reflectors each = Reflectors::of(column_major(lower.reshape({-1, height, width})));
  const Tensor triangles = empty({count_of(each.packed), width, width}, same_kind(a));
  copy_upper(triangles, rows(each.packed, 0, width));
  const Tensor stack =
      column_major(concat({rows(a, 0, top), triangles.reshape({-1, blocks * width, width})}, 1));
  householder(stack, tau);
  copyto(rows(a, 0, top), rows(stack, 0, top));
  const Tensor vectors = zeros({count_of(each.packed), width, height}, same_kind(a)).mT();
  copyto(rows(vectors, 0, width), rows(stack, top).reshape({-1, width, width}));
  each.apply(vectors);
  const Dims in_blocks{count_of(a), blocks, height, width};
  copyto(lower.reshape(in_blocks), vectors.reshape(in_blocks));
}

void householder(const Tensor& a, const Tensor& tau) {
  if (column_blocks::householder(a, tau)) return;
  if (const int64_t height = a.size() > 0 ? block_height_for(a) : 0)
    return householder_by_blocks(a, tau, height);
  const int64_t leaf = leaf_of(PanelStep::kHouseholder, a);
  if (columns_of(a) <= leaf || rows_of(a) == 0) return step({PanelStep::kHouseholder, a, tau});
  const int64_t half =
      std::min(half_of(shorter_side(a), leaf), std::max(leaf, reflector_block_for(a)));
  householder(columns(a, 0, half), rows(tau, 0, half));
  reflect(columns(a, 0, half), rows(tau, 0, half), columns(a, half), true);
  householder(Quarters(a, half).bottom_right, rows(tau, half));
}

void apply_blocks(const Reflectors& q, const Tensor& x, bool is_identity) {
  if (column_blocks::apply(q, x, is_identity)) return;
  const int64_t count = rows_of(q.tau);
  if (count > 0 && count <= leaf_of(PanelStep::kReflect, x))
    return step({.step = PanelStep::kReflect,
                 .panel = x,
                 .side = q.tau,
                 .reflectors = q.packed,
                 .is_identity = is_identity});
  const int64_t width = reflector_block_for(x);
  for (int64_t first = round_up(count, width) - width; first >= 0; first -= width) {
    const int64_t end = std::min(first + width, count);
    reflect(columns(rows(q.packed, first), first, end), rows(q.tau, first, end),
            columns(rows(x, first), is_identity ? first : 0), false);
  }
}

}  // namespace

void step(const PanelTask& task) {
  if (task.panel.size() > 0) backend_of(task.panel).panel(task);
}

void subtract_product(const Tensor& c, const Tensor& a, const Tensor& b) {
  if (c.size() == 0 || columns_of(a) == 0) return;
  if (std::abs(c.strides()[1]) < std::abs(c.strides()[2]))
    return subtract_product(c.mT(), b.mT(), a.mT());
  // A float32 product that exceeds both limits gains more from tensor cores than a separate
  // subtraction costs.
  constexpr int64_t kShallow = 128;
  constexpr int64_t kFewTerms = 1 << 29;
  const bool is_plain = c.strides()[2] == 1 && c.strides()[1] >= 0 && c.strides()[0] >= 0;
  const bool gains = capabilities_of(c).product_updates_are_free
                         ? columns_of(c) > kMostDotRows
                         : c.dtype() == float64 || columns_of(a) <= kShallow ||
                               c.size() * columns_of(a) <= kFewTerms;
  if (is_plain && gains) return subtract_in_place(c, a, b);
  c -= matmul(a, b);
}

void substitute(const Tensor& a, const Tensor& x, bool is_lower, bool is_unit) {
  if (x.size() == 0 || column_blocks::substitute(a, x, is_lower, is_unit)) return;
  const int64_t leaf = leaf_of(PanelStep::kSubstitute, x.mT());
  if (rows_of(a) <= leaf) {
    // The panel step takes lower triangles. Reversing both axes makes an upper triangle lower.
    return step({is_unit ? PanelStep::kSubstituteUnit : PanelStep::kSubstitute,
                 (is_lower ? x : flip(x, 1)).mT(), is_lower ? a : flip(a, {1, 2})});
  }
  const int64_t half = half_of(rows_of(a), leaf);
  const Quarters parts(a, half);
  const Tensor first = is_lower ? rows(x, 0, half) : rows(x, half);
  const Tensor second = is_lower ? rows(x, half) : rows(x, 0, half);
  substitute(is_lower ? parts.top_left : parts.bottom_right, first, is_lower, is_unit);
  subtract_product(second, is_lower ? parts.bottom_left : parts.top_right, first);
  substitute(is_lower ? parts.bottom_right : parts.top_left, second, is_lower, is_unit);
}

void cholesky(const Tensor& a) {
  const int64_t width = columns_of(a);
  const int64_t leaf = leaf_of(PanelStep::kCholesky, a);
  if (width <= leaf) {
    if (capabilities_of(a).queues_work) return step({PanelStep::kCholesky, a});
    step({PanelStep::kCholesky, rows(a, 0, width)});
    if (rows_of(a) > width)
      step({PanelStep::kSubstitute, rows(a, width), conjugated(rows(a, 0, width))});
    return;
  }
  const int64_t half = half_of(width, leaf);
  const Quarters parts(a, half);
  cholesky(columns(a, 0, half));
  subtract_lower_product(parts.bottom_right, parts.bottom_left,
                         adjoint(rows(parts.bottom_left, 0, width - half)));
  cholesky(parts.bottom_right);
}

void clear_above_cholesky(const Tensor& a) {
  if (a.size() == 0 || columns_of(a) <= leaf_of(PanelStep::kCholesky, a)) return;
  const int64_t reach = diagonal_block_for(a);
  for (int64_t first = 0; first < rows_of(a); first += reach) {
    const Tensor strip = columns(rows(a, first, first + reach), first, first + 2 * reach);
    copy_lower(strip, strip);
  }
}

void exchange_rows(const Tensor& x, const Tensor& pivots, int64_t origin) {
  if (pivots.size() > 0) step({PanelStep::kExchange, x.mT(), pivots, origin});
}

void lu(const Tensor& a, const Tensor& pivots, int64_t origin) {
  if (column_blocks::lu(a, pivots, origin)) return;
  const int64_t leaf = leaf_of(PanelStep::kLu, a);
  if (columns_of(a) <= leaf || rows_of(a) == 0) return step({PanelStep::kLu, a, pivots, origin});
  const int64_t half = half_of(shorter_side(a), leaf);
  const Quarters parts(a, half);
  lu(columns(a, 0, half), rows(pivots, 0, half), origin);
  exchange_rows(columns(a, half), rows(pivots, 0, half), origin);
  substitute(parts.top_left, parts.top_right, true, true);
  subtract_product(parts.bottom_right, parts.bottom_left, parts.top_right);
  lu(parts.bottom_right, rows(pivots, half), origin + half);
  exchange_rows(parts.bottom_left, rows(pivots, half), origin + half);
}

Reflectors Reflectors::of(const Tensor& a) {
  const Tensor tau = empty({count_of(a), shorter_side(a), 1}, same_kind(a));
  householder(a, tau);
  return {a, tau};
}

void Reflectors::apply(const Tensor& x) const { apply_blocks(*this, x, false); }

void Reflectors::form(const Tensor& q) const {
  fill("identity", q, {}, [](const Element& e) { return e.row == e.column; });
  apply_blocks(*this, q, true);
}

}  // namespace numweft::linalg::blocked
