// Cholesky, LU and the solves, as routines.

#include "core/backend.h"
#include "linalg/blocked.h"
#include "linalg/factors.h"
#include "linalg/formulas.h"
#include "linalg/host/column_blocks.h"
#include "numweft/autograd.h"

namespace numweft::linalg {
namespace {

/// With this flag, the third and fourth inputs are the LU factors and pivots of the matrix, or with
/// `kTransposed` of its transpose.
constexpr uint32_t kFactored = 4;
constexpr uint32_t kTransposed = 8;
/// The right sides are the identity.
constexpr uint32_t kInverts = 16;

Tensor apply_solve(const Tensors& inputs, uint32_t flags);

void run_solve(const RoutineCall& call) {
  const Tensor& x = call.out[0];
  if (call.has(kInverts) && column_blocks::invert(call.in[2], call.in[3], x)) return;
  copyto(x, call.in[1]);
  if (!call.has(kFactored))
    return blocked::substitute(call.in[0], x, call.has(kLower), call.has(kUnitDiagonal));
  const bool is_transposed = call.has(kTransposed);
  const Tensor lu = is_transposed ? call.in[2].mT() : call.in[2];
  const Tensor& pivots = call.in[3];
  if (!is_transposed) blocked::exchange_rows(x, pivots);
  blocked::substitute(lu, x, true, !is_transposed);
  blocked::substitute(lu, x, false, is_transposed);
  // The transposed system needs the row interchanges in reverse order, which flipping both arrays
  // gives.
  if (is_transposed) blocked::exchange_rows(flip(x, 1), rows_of(x) - 1 - flip(pivots, 1));
}

Tensor part_that_is_read(const RoutineCall& call, const Tensor& a) {
  const int offset = call.has(kUnitDiagonal) ? 1 : 0;
  return call.has(kFactored) ? a : call.has(kLower) ? tril(a, -offset) : triu(a, offset);
}

constexpr Routine kSolve{
    .run = run_solve,
    .tangents =
        [](const RoutineCall& call, const OptionalTensors& given) {
          Tensors inputs(call.in.begin(), call.in.end());
          inputs[1] = given[1] ? *given[1] : zeros_like(call.out[0]);
          if (given[0])
            inputs[1] = inputs[1] - matmul(part_that_is_read(call, *given[0]), call.out[0]);
          return OptionalTensors{apply_solve(inputs, call.flags & ~kInverts)};
        },
    .cotangents =
        [](const RoutineCall& call, const Tensor& given, const Flags& wanted) {
          Tensors inputs(call.in.begin(), call.in.end());
          inputs[0] = inputs[0].mT();
          inputs[1] = conjugated(given);
          const Tensor of_b = conjugated(apply_solve(
              inputs, (call.flags & ~kInverts) ^ (call.has(kFactored) ? kTransposed : kLower)));
          OptionalTensors found(2);
          if (wanted[0]) found[0] = part_that_is_read(call, matmul(-of_b, adjoint(call.out[0])));
          if (wanted[1]) found[1] = of_b;
          return found;
        },
    .has_right_sides = true,
    .is_surveyed = true};

Tensor apply_solve(const Tensors& inputs, uint32_t flags) {
  return apply_routine(kSolve, "solve", inputs, {MatrixSpec::of(inputs[1])}, flags)[0];
}

void run_cholesky(const RoutineCall& call) {
  const Tensor& l = call.out[0];
  if (capabilities_of(l).queues_work) {
    // The panel step reads rows as fast as columns, so the work is done in the result.
    copy_lower(l, call.in[0]);
    blocked::cholesky(l);
    blocked::clear_above_cholesky(l);
  } else if (!column_blocks::cholesky(call.in[0], l)) {
    const Tensor work = column_major(call.in[0]);
    blocked::cholesky(work);
    copy_lower(l, work);
  }
  refuse_faulty(call.name, diagonal_row(l), Fault::kIndefinite);
}

constexpr Routine kCholesky{
    .run = run_cholesky,
    .tangents =
        [](const RoutineCall& call, const OptionalTensors& given) {
          const Tensor& l = call.out[0];
          const Tensor inner = solve_triangle(
              l, adjoint(solve_triangle(l, hermitian_part(*given[0]), kLower)), kLower);
          return OptionalTensors{matmul(l, where(on_diagonal(l), inner * 0.5, tril(inner)))};
        },
    .is_surveyed = true};

/// In the leading square, L⁻¹ P dA U⁻¹ is L⁻¹ dL + dU U⁻¹. The rest of a tall L or of a wide U
/// follows from that.
OptionalTensors lu_tangents(const RoutineCall& call, const OptionalTensors& given) {
  const Tensor& lu = call.out[0];
  const int64_t k = shorter_side(lu);
  const auto square_of = [&](const Tensor& x) { return columns(rows(x, 0, k), 0, k); };
  const Tensor l = unit_lower(square_of(lu));
  const Tensor u = where(on_diagonal(l), nonzero_pivots(lu), triu(square_of(lu)));
  const auto over_l = [&](const Tensor& x) { return solve_triangle(l, x, kLower | kUnitDiagonal); };
  const auto over_u = [&](const Tensor& x) { return solve_triangle(u.mT(), x.mT(), kLower).mT(); };
  const Tensor moved = take_along_axis(*given[0], permutation_of(call.out[1], rows_of(lu)), 1);
  const Tensor inner = over_u(over_l(square_of(moved)));
  const Tensor lower = tril(inner, -1);
  const Tensor upper = triu(inner);
  const Tensor change = matmul(l, lower) + matmul(upper, u);
  if (rows_of(lu) > k)
    return {concat({change, over_u(rows(moved, k)) - matmul(rows(lu, k), upper)}, 1)};
  if (columns_of(lu) > k)
    return {concat({change, over_l(columns(moved, k)) - matmul(lower, columns(lu, k))}, 2)};
  return {change};
}

void run_lu(const RoutineCall& call) {
  constexpr int64_t kTall = 256;
  const bool turns =
      capabilities_of(call.in[0]).prefers_column_major_panels && rows_of(call.in[0]) > kTall;
  const Tensor work = turns ? column_major(call.in[0]) : call.out[0];
  if (!turns) copyto(work, call.in[0]);
  blocked::lu(work, call.out[1]);
  if (turns) copyto(call.out[0], work);
}

constexpr Routine kLu{.run = run_lu, .tangents = lu_tangents, .is_surveyed = true};

constexpr Routine kPermutation{.run = [](const RoutineCall& call) {
  // The interchange step takes only floats, but just moves their bits. The row numbers are offset
  // to be the bits of normal floats, since a GPU may flush subnormal ones.
  constexpr int32_t kLeastNormalBits = 1 << 23;
  const Tensor& order = call.out[0];
  add(expand_dims(arange(rows_of(order), same_kind(order)), 1), kLeastNormalBits, {order});
  const TensorData& data = order.internal();
  blocked::exchange_rows(make_tensor(data.storage, *data.backend, float32, data.layout, true),
                         call.in[0]);
  order -= kLeastNormalBits;
}};

}  // namespace

Tensor solve_triangle(const Tensor& a, const Tensor& b, uint32_t flags) {
  return apply_solve({a, b}, flags);
}

Tensor solve_factored(const Tensor& a, const LuFactor& factor, const Tensor& b, bool is_identity) {
  return apply_solve({a, b, factor.lu, factor.piv}, kFactored | (is_identity ? kInverts : 0));
}

Tensor factor_cholesky(std::string_view name, const Tensor& a) {
  return apply_routine(kCholesky, name, {a}, {MatrixSpec::of(a)})[0];
}

LuFactor factor_lu(std::string_view name, const Tensor& a) {
  const Tensors results =
      apply_routine(kLu, name, {a}, {MatrixSpec::of(a), {shorter_side(a), 1, int32}});
  return {results[0], results[1]};
}

Tensor permutation_of(const Tensor& pivots, int64_t height) {
  return apply_routine(kPermutation, "lu", {pivots}, {{height, 1, int32}})[0];
}

Tensor nonzero_pivots(const Tensor& lu) {
  Tensor pivots = diagonal_row(lu);
  if (lu.size() == 0) return pivots;
  return pivots + where(pivots == 0, unit_of(triu(stop_gradient(lu))) * epsilon_of(lu), 0);
}

}  // namespace numweft::linalg
