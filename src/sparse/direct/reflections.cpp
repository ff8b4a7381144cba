#include "sparse/direct/reflections.h"

#include <algorithm>

#include "core/backend.h"
#include "sparse/direct/factors.h"

namespace numweft::sparse::linalg {

template <class T>
Reflections Reflections::of(std::string_view name, const Array& a, const host::Reflectors<T>& q) {
  const host::Matrix<T>& vectors = q.vectors;
  const int64_t entries = std::ssize(vectors.indices);
  const int64_t unknowns = vectors.width + vectors.count() + entries;
  check_sizes(name, {unknowns, unknowns}, 3 * entries);
  host::Matrix<T> steps{{static_cast<int32_t>(unknowns), std::vector<int64_t>(vectors.width + 1)}};
  // For each row, the unknown that holds its latest value.
  host::Indices latest(vectors.width);
  std::iota(latest.begin(), latest.end(), 0);
  host::Indices results;
  std::vector<std::pair<int32_t, int64_t>> terms;
  for (int32_t j = 0; j < vectors.count(); ++j) {
    terms.clear();
    for (int64_t at = vectors.begin(j); at < vectors.end(j); ++at)
      terms.emplace_back(latest[vectors.indices[at]], at);
    std::ranges::sort(terms);
    const int32_t product = steps.count();
    for (const auto& [unknown, at] : terms) steps.add(unknown, -conjugate(vectors.values[at]));
    steps.finish_line();
    for (const auto& [unknown, at] : terms) {
      latest[vectors.indices[at]] = steps.count();
      steps.add(unknown, T{-1});
      steps.add(product, vectors.values[at]);
      steps.finish_line();
    }
    results.push_back(latest[vectors.indices[vectors.begin(j)]]);
  }
  return {triangle_like(name, a, steps, std::vector<T>(unknowns, T{1}), true), unknowns,
          vectors.width, beside(a, results)};
}

template Reflections Reflections::of(std::string_view, const Array&,
                                     const host::Reflectors<double>&);
template Reflections Reflections::of(std::string_view, const Array&,
                                     const host::Reflectors<host::Complex>&);

Tensor Reflections::times(const Tensor& b, bool is_adjoint) const {
  // Each column needs room for all the unknowns, so only some are taken at a time.
  const int64_t step = ceil_div(capabilities_of(b).elements_per_piece, unknowns_ + 1);
  const Slice inputs{.stop = rows_};
  Tensors parts;
  for (int64_t first = 0; first == 0 || first < b.shape()[1]; first += step) {
    const Tensor columns = b[{ellipsis, Slice{first, first + step}}];
    if (is_adjoint) {
      const Tensor given = pad(columns, {{0, unknowns_ - rows_}, {0, 0}});
      parts.push_back(gather_vector(steps_.solve("solve", given), results_));
    } else {
      const Tensor none = zeros({unknowns_, columns.shape()[1]}, same_kind(b));
      const Tensor given =
          scattered("solve", none, Selection::taking(none, results_, 0, Bounds::kTrusted), columns);
      parts.push_back(steps_.adjoint().solve("solve", given)[inputs].copy());
    }
  }
  return concat(parts, 1);
}

}  // namespace numweft::sparse::linalg
