// Smoothed aggregation (Vaněk, Mandel and Brezina, 1996). Only the choice of aggregates, and the
// inverse of the coarsest matrix, are made on the host.

#include <cmath>

#include "numweft/random.h"
#include "sparse/direct/triangle.h"

namespace numweft::sparse::linalg {
namespace {

constexpr std::string_view kName = "amg";

struct Level {
  Array matrix;
  /// The weights of the smoother's two damped Jacobi sweeps, each divided by the diagonal.
  std::array<Tensor, 2> sweeps;
  /// The transfers from the next coarser level, and to it.
  std::optional<Array> prolongation{};
  std::optional<Array> restriction{};
};

struct Hierarchy {
  std::vector<Level> levels;
  /// Unset if the last level needs nothing but its sweeps.
  std::optional<Tensor> coarsest_inverse;

  Tensor cycle(const Tensor& b, bool is_adjoint, size_t depth = 0) const {
    if (depth == levels.size())
      return numweft::matmul(is_adjoint ? conjugated(coarsest_inverse->T()) : *coarsest_inverse, b);
    const Level& level = levels[depth];
    const Array a = is_adjoint ? level.matrix.T().conj() : level.matrix;
    const auto sweep = [&](int i) {
      return is_adjoint ? conjugated(level.sweeps[i]) : level.sweeps[i];
    };
    Tensor x = sweep(0) * b;
    x = x + sweep(1) * (b - matmul(a, x));
    if (level.restriction) {
      const Tensor coarse = matmul(*level.restriction, b - matmul(a, x));
      x = x + matmul(*level.prolongation, cycle(coarse, is_adjoint, depth + 1));
    }
    for (const int i : {1, 0}) x = x + sweep(i) * (b - matmul(a, x));
    return x;
  }
};

/// For each unknown its aggregate, or -1 if it has no strong neighbour.
std::vector<int32_t> aggregate(const Array& strong, int32_t& count) {
  const std::vector<int32_t> pointers = strong.indptr().to_vector<int32_t>();
  const std::vector<int32_t> columns = strong.indices().to_vector<int32_t>();
  const auto neighbours = [&](size_t i) {
    return std::span(columns).subspan(pointers[i], pointers[i + 1] - pointers[i]);
  };
  std::vector<int32_t> seeded(pointers.size() - 1, -1);
  const auto is_taken = [&](int32_t j) { return seeded[j] >= 0; };
  for (size_t i = 0; i < seeded.size(); ++i) {
    if (seeded[i] >= 0 || neighbours(i).empty() || std::ranges::any_of(neighbours(i), is_taken))
      continue;
    for (const int32_t j : neighbours(i)) seeded[j] = count;
    seeded[i] = count++;
  }
  // Each unknown that the first pass skipped has a neighbour in an aggregate, and joins that one.
  std::vector<int32_t> owners = seeded;
  for (size_t i = 0; i < owners.size(); ++i) {
    if (owners[i] < 0 && !neighbours(i).empty())
      owners[i] = seeded[*std::ranges::find_if(neighbours(i), is_taken)];
  }
  return owners;
}

/// A little above the largest eigenvalue of a matrix, by the power method or by Gershgorin's discs.
double spectral_radius(const Array& a) {
  Tensor x =
      random::Generator(0, a.device()).standard_normal({a.shape()[0]}, {real_dtype(a.dtype())});
  for (int i = 0; i < 16; ++i) x = matmul(a, x / norm_of(x));
  return std::fmin(1.1 * number_in(norm_of(x)), number_in(a.with_data(abs(a.data())).sum(1).max()));
}

Level level_of(const Array& a, double theta) {
  const Tensor diagonal = expand_dims(nonzero_diagonal(kName, a), 1);
  const double radius = spectral_radius(a / diagonal);
  // The damping weights make a Chebyshev smoother of degree 2 for the upper part of the spectrum,
  // which the coarse level cannot correct.
  constexpr double kLowest = 0.15;
  const double middle = radius * (1 + kLowest) / 2;
  const double offset = radius * (1 - kLowest) / 2 / std::sqrt(2.0);
  Level level{a, {1 / (diagonal * (middle + offset)), 1 / (diagonal * (middle - offset))}};

  const Tensor roots = sqrt(abs(diagonal)).reshape({-1});
  const Tensor is_strong =
      (a.row() != a.col()) &
      (abs(a.data()) > theta * gather_vector(roots, a.row()) * gather_vector(roots, a.col()));
  const Array strong = filtered(a, is_strong);
  int32_t count = 0;
  const Tensor owners = asarray(aggregate(strong, count), {.device = a.device()});
  if (count == 0) return level;
  const Tensor members = nonzero(owners >= 0)[0];
  const Array tentative(
      Pattern::of_rows({a.shape()[0], count}, members, gather_vector(owners, members)),
      ones(members.shape(), same_kind(a.data())));
  // Weak entries are lumped into the diagonal, which preserves row sums and so the action on
  // constant vectors.
  const Array lumped = strong + diags_array({a.sum(1) - strong.sum(1)}, {0}, {a.shape()});
  level.prolongation = tentative - matmul(lumped * (4.0 / 3 / radius / diagonal), tentative);
  level.restriction = level.prolongation->T().conj().tocsr();
  return level;
}

}  // namespace

LinearOperator amg(const Array& a, const AmgOptions& options) {
  require_square(kName, a.shape());
  if (!(options.theta >= 0 && options.theta < 1))
    fail<ValueError>("amg: theta is {}, but must be 0 or more, and below 1", options.theta);
  if (options.max_coarse < 1)
    fail<ValueError>("amg: max_coarse is {}, but must be 1 or more", options.max_coarse);
  Array matrix = constant(kName, a).copy();
  if (!all(isfinite(matrix.data())).item<bool>())
    fail<ValueError>("amg: the matrix has an infinity or NaN");
  const auto hierarchy = std::make_shared<Hierarchy>();
  for (;;) {
    allow_interruption();
    if (matrix.shape()[0] <= options.max_coarse) {
      // A singular problem, such as Neumann's, is singular here only up to the rounding of the
      // finer levels, so the pseudo-inverse has a generous cutoff.
      const Tensor whole = matrix.toarray().to_device(Device());
      const Tensor precise = converted(whole, promote(kName, whole.dtype(), float64));
      hierarchy->coarsest_inverse = dense::pinv(precise, 100 * finfo(whole.dtype()).eps)
                                        .astype(whole.dtype())
                                        .to_device(a.device());
      break;
    }
    const Level& level = hierarchy->levels.emplace_back(level_of(matrix, options.theta));
    if (!level.restriction) break;
    matrix = matmul(*level.restriction, matmul(matrix, *level.prolongation));
  }
  const auto cycle = [hierarchy](bool is_adjoint) -> Product {
    return [hierarchy, is_adjoint](const Tensor& b) { return hierarchy->cycle(b, is_adjoint); };
  };
  return {a.shape(), {}, {{}, cycle(false), cycle(true), matrix.dtype(), a.device(), true}};
}

}  // namespace numweft::sparse::linalg
