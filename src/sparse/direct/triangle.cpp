// Sparse triangular solves by level scheduling. The rows of one level depend only on earlier
// levels, so they can be solved in parallel.

#include "sparse/direct/triangle.h"

#include <numeric>

#include "core/backend.h"
#include "ops/copies.h"
#include "sparse/implicit.h"

namespace numweft::sparse::linalg {
namespace {

/// A level with more steps than this gets its own launch, with a workgroup for each step. Smaller
/// levels run in sequence in one workgroup.
constexpr int64_t kMostStepsOfOneGroup = 4;
/// This bounds a launch's time, since the watchdog of a GPU that drives a display stops long
/// kernels.
constexpr int64_t kMostStepsInALaunch = 1024;

/// Builds the level schedule, on the host.
Levels levels_of(const Pattern& pattern, bool is_lower) {
  const std::vector<int32_t> pointers = pattern.pointers().to_vector<int32_t>();
  const std::vector<int32_t> columns = pattern.columns().to_vector<int32_t>();
  const auto size = static_cast<int32_t>(pattern.shape()[0]);
  std::vector<int32_t> level(size);
  std::vector<int32_t> starts(size + 2);
  for (int32_t i = 0; i < size; ++i) {
    const int32_t row = is_lower ? i : size - 1 - i;
    int32_t own = 0;
    for (int32_t at = pointers[row]; at < pointers[row + 1]; ++at)
      own = std::max(own, level[columns[at]] + 1);
    level[row] = own;
    ++starts[own + 2];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int32_t> order(size);
  for (int32_t row = 0; row < size; ++row) order[starts[level[row] + 1]++] = row;

  std::vector<int32_t> steps;
  std::vector<Levels::Launch> launches;
  for (int32_t l = 0; starts[l] < size; ++l) {
    const int64_t first_step = std::ssize(steps) / 3;
    for (int32_t place = starts[l]; place < starts[l + 1];) {
      // A row's threads each sum a share of it, and then one adds up their partial sums. With about
      // the square root of the row's length in threads, the two phases take equally long.
      int32_t lanes = 1;
      int32_t count = 0;
      for (; place + count < starts[l + 1]; ++count) {
        const int32_t row = order[place + count];
        int32_t wanted = lanes;
        while (wanted < Levels::kThreads &&
               4 * wanted * wanted <= pointers[row + 1] - pointers[row])
          wanted *= 2;
        if ((count + 1) * wanted > Levels::kThreads) break;
        lanes = wanted;
      }
      steps.insert(steps.end(), {place, count, lanes});
      place += count;
    }
    const int64_t count = std::ssize(steps) / 3 - first_step;
    if (count > kMostStepsOfOneGroup) {
      launches.push_back({first_step, count, 1});
    } else if (!launches.empty() && launches.back().groups == 1 &&
               launches.back().steps_each < kMostStepsInALaunch) {
      launches.back().steps_each += count;
    } else {
      launches.push_back({first_step, 1, count});
    }
  }
  const CreationOptions beside{.device = pattern.device()};
  return {asarray(order, beside), asarray(steps, beside), std::move(launches)};
}

struct Substitution {
  std::shared_ptr<const Levels> levels;
  bool is_lower;
};

// The inputs of `kSubstitute`. The schedule's order and steps follow them, so that a captured graph
// knows that it reads those too.
enum Input : uint8_t { kRight, kPointers, kIndices, kValues, kDiagonal };

void evaluate_substitution(const Call& call, std::span<const Tensor> results) {
  const auto& substitution = call.attributes.as<Substitution>();
  fill_contiguously(results[0], [&](const Tensor& x) {
    backend_of(x).substitute(
        {{call.inputs[kPointers], call.inputs[kIndices], ascontiguousarray(call.inputs[kValues])},
         ascontiguousarray(call.inputs[kDiagonal]),
         substitution.is_lower,
         substitution.levels.get(),
         ascontiguousarray(call.inputs[kRight]),
         x});
  });
}

/// A triangle is a constant, so only the right sides are batched. They become more columns.
Tensors batch_substitution(const Call& call, const Flags& /*batched*/, int64_t size) {
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  const int64_t rows = inputs[kRight].shape()[1];
  const int64_t columns = inputs[kRight].shape()[2];
  inputs[kRight] = swapaxes(inputs[kRight], 0, 1).reshape({rows, size * columns});
  const Tensor x = apply(call.with_inputs(inputs)).reshape({rows, size, columns});
  return {ascontiguousarray(swapaxes(x, 0, 1))};
}

constexpr Operation kSubstitute{
    .name = "substitute",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          results.push_back({call.inputs[kRight].shape(), call.inputs[kRight].dtype()});
        },
    .evaluate = evaluate_substitution,
    .batching_rule = batch_substitution};

}  // namespace

Triangle::Triangle(const Array& strict, Tensor diagonal, bool is_lower)
    : strict_(strict.tocsr()),
      diagonal_(std::move(diagonal)),
      is_lower_(is_lower),
      levels_(std::make_shared<Levels>(levels_of(*strict_.pattern(), is_lower))),
      adjoint_(std::make_shared<Lazy<std::unique_ptr<Triangle>>>()) {}

const Triangle& Triangle::adjoint() const {
  return *adjoint_->get([&] {
    return std::make_unique<Triangle>(strict_.T().conj(), conjugated(diagonal_), !is_lower_);
  });
}

Tensor Triangle::solve(std::string_view name, const Tensor& b) const {
  require_device(name, diagonal_.device(), b.device());
  const DType dtype = promote(name, compute_dtype(b.dtype()), diagonal_.dtype());
  const Tensor columns = converted(as_columns(name, b, diagonal_.size()), dtype);
  if (strict_.nnz() == 0) return (columns / expand_dims(diagonal_, 1)).reshape(b.shape());
  const Substitution attributes{levels_, is_lower_};
  return apply({kSubstitute,
                {{columns, strict_.indptr(), strict_.indices(), converted(strict_.data(), dtype),
                  converted(diagonal_, dtype), levels_->order, levels_->steps}},
                Attributes(attributes),
                name})
      .reshape(b.shape());
}

Tensor nonzero_diagonal(std::string_view name, const Array& a) {
  const Tensor diagonal = a.diagonal();
  if (any(diagonal == 0).item<bool>()) {
    fail<dense::LinAlgError>("{}: the diagonal is zero in row {}", name,
                             argmax(diagonal == 0).item<int64_t>());
  }
  return diagonal;
}

Tensor spsolve_triangular(const Array& a, const Tensor& b, const SpTriangularOptions& options) {
  constexpr std::string_view kName = "spsolve_triangular";
  require_square(kName, a.shape());
  const Array matrix = constant(kName, detached(a));
  const Tensor diagonal = options.unit_diagonal ? ones({a.shape()[0]}, same_kind(matrix.data()))
                                                : nonzero_diagonal(kName, matrix);
  const auto solver =
      [kName, triangle = Triangle(strict_triangle(matrix, options.lower), diagonal, options.lower)](
          const Tensor& right, bool is_adjoint) {
        return (is_adjoint ? triangle.adjoint() : triangle).solve(kName, right);
      };
  if (!is_followed(a.data())) return solve_implicitly(solver, {}, b);
  const Array read = options.unit_diagonal
                         ? strict_triangle(a, options.lower)
                         : filtered(a, options.lower ? a.col() <= a.row() : a.col() >= a.row());
  return solve_implicitly(solver, read, b);
}

}  // namespace numweft::sparse::linalg
