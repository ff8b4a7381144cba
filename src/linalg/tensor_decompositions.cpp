// The Tucker, CP (PARAFAC) and tensor-train decompositions.

#include "core/transform.h"
#include "linalg/matrices.h"
#include "numweft/random.h"
#include "numweft/sorting.h"

namespace numweft::linalg::tensor {
namespace {

Tensor checked(std::string_view name, const Tensor& x) {
  if (x.ndim() < 2 || x.size() == 0)
    fail<ValueError>("{}: takes an array with elements and two axes or more, not shape {}", name,
                     x.shape());
  return converted(x, float_for(x.dtype()));
}

Dims ranks_for(std::string_view name, const Dims& rank, int count) {
  if ((rank.size() != 1 && rank.size() != count) || std::ranges::min(rank) < 1) {
    fail<ValueError>("{}: the rank is {}, but must be one size or {}, each 1 or more", name, rank,
                     count);
  }
  return rank.size() == 1 ? Dims::filled(count, rank[0]) : rank;
}

/// The first `rank` left singular vectors of x unfolded along `mode`, or as many as that axis is
/// long.
Tensor leading_vectors(const Tensor& x, int mode, int64_t rank) {
  const Tensor u = svd(unfold(x, mode), {false}).u;
  const int64_t missing = std::min(rank, rows_of(u)) - columns_of(u);
  if (missing <= 0) return columns(u, 0, rank);
  // Random vectors, made orthogonal to the others, fill the gap. A full SVD would build a whole
  // square matrix to supply them.
  const Tensor others = random::default_rng(0, x.device())
                            .standard_normal({rows_of(u), missing}, {real_dtype(u.dtype())});
  return concat({u, columns(qr(concat({u, others}, 1)).q, columns_of(u))}, 1);
}

Tensor projected(Tensor x, const Tensors& factors, int skipped_mode = -1) {
  for (int mode = 0; mode < x.ndim(); ++mode) {
    if (mode != skipped_mode) x = mode_dot(x, adjoint(factors[mode]), mode);
  }
  return x;
}

TuckerResult truncated(std::string_view name, const Tensor& x, const Dims& rank) {
  const Dims ranks = ranks_for(name, rank.empty() ? x.shape() : rank, x.ndim());
  Tensors factors;
  for (int mode = 0; mode < x.ndim(); ++mode)
    factors.push_back(leading_vectors(x, mode, ranks[mode]));
  return {projected(x, factors), factors};
}

/// Repeats `sweep` until the relative error, the norm of `missed()` over that of x, stops changing.
void iterate(std::string_view name, const Tensor& x, const IterationOptions& options,
             const std::function<void()>& sweep, const std::function<Tensor()>& missed) {
  if (options.n_iter_max < 1 || !(options.tol >= 0))
    fail<ValueError>("{}: n_iter_max is {} and tol is {}, but they must be at least 1 and 0", name,
                     options.n_iter_max, options.tol);
  double before = INFINITY;
  for (int64_t round = 0; round < options.n_iter_max; ++round) {
    sweep();
    if (options.tol == 0) continue;
    const Tensor share = vector_norm(missed()) / vector_norm(x);
    require_readable(fmt::format("{} with a tol above 0", name), share);
    const auto error = share.item<double>();
    if (!(std::abs(before - error) >= options.tol)) return;
    before = error;
  }
}

}  // namespace

Tensor unfold(const Tensor& x, int64_t mode) {
  const Tensor moved = moveaxis(x, normalize_axis("unfold", mode, x.ndim()), 0);
  return moved.reshape({moved.shape()[0], element_count(moved.shape().slice(1, x.ndim()))});
}

Tensor fold(const Tensor& matrix, int64_t mode, const Dims& shape) {
  const int axis = normalize_axis("fold", mode, shape.size());
  check_shape("fold", shape, matrix.dtype());
  Dims others = shape;
  others.erase(axis);
  if (matrix.shape() != Dims{shape[axis], element_count(others)})
    fail<ValueError>("fold: shape {} is not that of {} unfolded along mode {}", matrix.shape(),
                     shape, mode);
  return moveaxis(matrix.reshape(with_batch(shape[axis], others)), 0, axis);
}

Tensor mode_dot(const Tensor& x, const Tensor& matrix, int64_t mode) {
  const int axis = normalize_axis("mode_dot", mode, x.ndim());
  if (matrix.ndim() < 1 || matrix.ndim() > 2 || columns_of(matrix) != x.shape()[axis]) {
    fail<ValueError>("mode_dot: shape {} is no matrix or vector for mode {} of shape {}",
                     matrix.shape(), mode, x.shape());
  }
  require_device("mode_dot", x.device(), matrix.device());
  const Tensor product = tensordot(matrix, x, Dims{-1}, Dims{axis});
  return matrix.ndim() == 1 ? product : moveaxis(product, 0, axis);
}

TuckerResult hosvd(const Tensor& x, const Dims& rank) {
  return truncated("hosvd", checked("hosvd", x), rank);
}

TuckerResult tucker(const Tensor& x, const Dims& rank, const IterationOptions& options) {
  const Tensor data = checked("tucker", x);
  Tensors factors = truncated("tucker", data, rank).factors;
  const auto sweep = [&] {
    for (int mode = 0; mode < x.ndim(); ++mode)
      factors[mode] =
          leading_vectors(projected(data, factors, mode), mode, columns_of(factors[mode]));
  };
  iterate("tucker", data, options, sweep, [&] {
    Tensor model = projected(data, factors);
    for (int mode = 0; mode < x.ndim(); ++mode) model = mode_dot(model, factors[mode], mode);
    return data - model;
  });
  return {projected(data, factors), factors};
}

ParafacResult parafac(const Tensor& x, int64_t rank, const IterationOptions& options) {
  const Tensor data = checked("parafac", x);
  ranks_for("parafac", {rank}, 1);
  random::Generator generator = random::default_rng(0, x.device());
  Tensors factors;
  for (int mode = 0; mode < x.ndim(); ++mode) {
    const Tensor known = leading_vectors(data, mode, rank);
    factors.push_back(
        concat({known, generator.standard_normal({rows_of(known), rank - columns_of(known)},
                                                 {real_dtype(data.dtype())})},
               1));
  }
  Tensor weights;
  Tensor design;
  const auto sweep = [&] {
    for (int mode = 0; mode < x.ndim(); ++mode) {
      design = ones({1, rank}, same_kind(data));
      Tensor gram = design;
      for (int other = 0; other < x.ndim(); ++other) {
        if (other == mode) continue;
        design = khatri_rao(design, factors[other]);
        gram = gram * matmul(factors[other].mT(), conjugated(factors[other]));
      }
      const Tensor best = matmul(matmul(unfold(data, mode), conjugated(design)), pinv(gram));
      weights = vector_norm(best, {0});
      factors[mode] = best / where(weights == 0, 1, weights);
    }
  };
  iterate("parafac", data, options, sweep,
          [&] { return unfold(data, -1) - matmul(factors.back() * weights, design.mT()); });
  const Tensor order = argsort(weights, {.descending = true});
  for (Tensor& factor : factors) factor = take(factor, order, 1);
  return {take(weights, order), factors};
}

Tensors tensor_train(const Tensor& x, const Dims& rank) {
  Tensor rest = checked("tensor_train", x);
  const bool has_ends = rank.size() == x.ndim() + 1 && rank[0] == 1 && rank.back() == 1;
  const Dims ranks =
      ranks_for("tensor_train", has_ends ? rank.slice(1, x.ndim()) : rank, x.ndim() - 1);
  Tensors cores;
  int64_t bond = 1;
  for (int mode = 0; mode + 1 < x.ndim(); ++mode) {
    const auto [u, s, vh] = svd(rest.reshape({bond * x.shape()[mode], -1}), {false});
    cores.push_back(columns(u, 0, ranks[mode]).reshape({bond, x.shape()[mode], -1}));
    bond = columns_of(cores.back());
    rest = rows(expand_dims(s, 1) * vh, 0, bond);
  }
  cores.push_back(rest.reshape({bond, -1, 1}));
  return cores;
}

}  // namespace numweft::linalg::tensor
