#include "ops/sort_operation.h"

#include "core/apply.h"
#include "core/backend.h"
#include "numweft/manipulation.h"

namespace numweft {
namespace {

struct SortAttributes {
  bool descending;
  bool gives_values;
  bool gives_indices;
  /// Set for a selection.
  std::optional<int64_t> count{};
};

void sort_shape_rule(const Call& call, ResultSpecs& results) {
  const auto& sort = call.attributes.as<SortAttributes>();
  Dims shape = call.inputs[0].shape();
  shape.back() = sort.count.value_or(shape.back());
  if (sort.gives_values) results.push_back({shape, call.inputs[0].dtype()});
  if (sort.gives_indices) results.push_back({shape, int64});
}

void evaluate_sort(const Call& call, std::span<const Tensor> results) {
  const auto& sort = call.attributes.as<SortAttributes>();
  SortTask task{call.inputs[0], sort.descending, {}, {}};
  if (sort.gives_values) task.values = results.front();
  if (sort.gives_indices) task.indices = results.back();
  sort.count ? backend_of(task.input).select(task) : backend_of(task.input).sort(task);
}

constexpr Operation kSort{.name = "sort", .shape_rule = sort_shape_rule, .evaluate = evaluate_sort};

constexpr Operation kSearch{
    .name = "searchsorted",
    .shape_rule = [](const Call& call,
                     ResultSpecs& results) { results.push_back({call.inputs[1].shape(), int64}); },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          backend_of(results[0])
              .search(call.inputs[0], call.inputs[1], call.attributes.as<bool>(), results[0]);
        }};

TopKResult apply_sort(const Tensor& x, const SortAttributes& attributes) {
  const Tensors results = apply_many({kSort, {{ascontiguousarray(x)}}, Attributes(attributes)});
  return {results.front(), results.back()};
}

}  // namespace

Tensor sort_values(const Tensor& x, bool descending) {
  return apply_sort(x, {descending, true, false}).values;
}
Tensor sort_indices(const Tensor& x, bool descending) {
  return apply_sort(x, {descending, false, true}).indices;
}
TopKResult sort_with_indices(const Tensor& x, bool descending) {
  return apply_sort(x, {descending, true, true});
}
TopKResult select_first(const Tensor& x, int64_t count, bool descending) {
  return apply_sort(x, {descending, true, true, count});
}

Tensor search(const Tensor& sorted, const Tensor& queries, bool right) {
  return apply(
      {kSearch, {{ascontiguousarray(sorted), ascontiguousarray(queries)}}, Attributes(right)});
}

}  // namespace numweft
