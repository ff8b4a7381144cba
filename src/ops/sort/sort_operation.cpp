#include "ops/sort/sort_operation.h"

#include "base/memo_table.h"
#include "core/apply.h"
#include "core/backend.h"
#include "ir/arithmetic.h"
#include "ir/formula.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/map_operation.h"
#include "ops/index/index_operation.h"
#include "ops/rule_helpers.h"
#include "primitives/index.h"
#include "primitives/map.h"
#include "primitives/sort.h"

namespace numweft {
namespace {

struct SortAttributes {
  bool descending;
  bool gives_values;
  bool gives_indices;
  /// For a top-k selection, how many elements to keep. It is unset for a full sort.
  std::optional<int64_t> count{};
  std::optional<SortTask::Places> places{};

  friend bool operator==(const SortAttributes&, const SortAttributes&) = default;
};

Tensors apply_sort_to(const Tensor& x, const SortAttributes& attributes);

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
  task.places = sort.places;
  if (sort.gives_values) task.values = results.front();
  if (sort.gives_indices) task.indices = results.back();
  if (sort.count && !task.values)
    task.values = allocate_tensor(call.name(), results[0].shape(), task.input.dtype(),
                                  backend_of(task.input));
  sort.count ? backend_of(task.input).select(task) : backend_of(task.input).sort(task);
}

std::optional<Tensors> sort_by_gathering(const Call& call) {
  SortAttributes sort = call.attributes.as<SortAttributes>();
  if (!sort.gives_values) return std::nullopt;
  const bool gives_indices = std::exchange(sort.gives_indices, true);
  sort.gives_values = false;
  const Tensor& x = call.inputs[0];
  const Tensor order = apply_sort_to(x, sort)[0];
  Selection selection = Selection::along("sort", x, order, -1, Bounds::kTrusted);
  selection.is_distinct = true;
  const Tensor values = gather("sort", x, selection);
  return gives_indices ? Tensors{values, order} : Tensors{values};
}

/// A binary search of each row for that row's queries, composed of one gather for each halving. It
/// serves `vmap` over the sorted array.
Tensor binary_search(const Tensor& rows, const Tensor& queries, bool right) {
  static MemoTable<ir::Formula> formulas;
  const DType dtype = rows.dtype();
  const ir::Formula& goes_before = formulas.get(MemoKey(dtype, right), [&] {
    return ir::make_formula("searchsorted", {dtype, dtype}, [&](const ir::Values& x) {
      const ir::Value element = ir::sort_key(x[0], false);
      const ir::Value query = ir::sort_key(x[1], false);
      return ir::Values{right ? element <= query : element < query};
    });
  });
  const int64_t length = rows.shape().back();
  Tensor positions = zeros_like(queries, {int64});
  for (int64_t step = power_of_two_above(length); step > 0; step /= 2) {
    const Tensor further = minimum(positions + step, length);
    const Tensor elements =
        gather("searchsorted", rows,
               Selection::along("searchsorted", rows, further - 1, -1, Bounds::kTrusted));
    const MapAttributes map{&goes_before, queries.shape(),
                            MapArguments::filled(2, MapArgument::tensor())};
    positions = where(apply_map("searchsorted", map, {{elements, queries}}), further, positions);
  }
  return positions;
}

Tensors batch_search(const Call& call, const Flags& batched, int64_t size) {
  const bool right = call.attributes.as<bool>();
  if (!batched[0]) return {search(call.inputs[0], call.inputs[1], right)};
  const Tensor queries = as_batch(call.inputs[1], batched[1], size);
  const Dims rows{size, element_count(queries.shape().slice(1, queries.ndim()))};
  return {binary_search(call.inputs[0], queries.reshape(rows), right).reshape(queries.shape())};
}

void evaluate_counts(const Call& call, std::span<const Tensor> results) {
  const Tensor& counts = results[0];
  Backend& backend = backend_of(counts);
  run_copy(backend, counts.shape(), Access::of(ElementBits(), int64, counts.shape()),
           Access::of(counts, counts.shape()));
  const Dims shape = call.inputs[1].shape();
  IndexTask task{.shape = shape,
                 .operands = {Access::of(counts, counts.shape()), Access::of(call.inputs[1], shape),
                              Access::of(ElementBits::of(int64_t{1}), int64, shape)},
                 .offset_unit = 1,
                 .offset_limit = counts.size(),
                 .adds = true,
                 .limits = call.inputs.data()};
  task.operands[IndexTask::kIndexed].strides = {0};
  run_scatter(backend, task);
}

/// Counts each of the `length` + 1 positions along the last axis.
Tensor counts_of(const Tensor& positions, int64_t length) {
  Dims shape = positions.shape();
  shape.back() = length + 1;
  return scatter_reduce(zeros(shape, same_kind(positions)), positions, 1, {.axis = -1});
}

constexpr Derivatives kSortDerivatives{.composition = sort_by_gathering};
constexpr Operation kSort{
    .name = "sort",
    .shape_rule = sort_shape_rule,
    .evaluate = evaluate_sort,
    .derivatives = &kSortDerivatives,
    .batching_rule = [](const Call& call, const Flags& /*batched*/, int64_t /*size*/) {
      return apply_sort_to(call.inputs[0], call.attributes.as<SortAttributes>());
    }};
constexpr Operation kSearch{
    .name = "searchsorted",
    .shape_rule = [](const Call& call,
                     ResultSpecs& results) { results.push_back({call.inputs[1].shape(), int64}); },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          backend_of(results[0])
              .search(call.inputs[0], call.inputs[1], call.attributes.as<bool>(), results[0]);
        },
    .batching_rule = batch_search};
constexpr Operation kCountPositions{
    .name = "histogram",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          results.push_back({{call.inputs[0].size() + 1}, int64});
        },
    .evaluate = evaluate_counts,
    .batching_rule =
        [](const Call& call, const Flags& batched, int64_t size) {
          return Tensors{
              counts_of(batch_search(call, batched, size)[0], call.inputs[0].shape().back())};
        }};

Tensors apply_sort_to(const Tensor& x, const SortAttributes& attributes) {
  return apply_many({kSort, {{ascontiguousarray(x)}}, Attributes(attributes)});
}

TopKResult apply_sort(const Tensor& x, const SortAttributes& attributes) {
  const Tensors results = apply_sort_to(x, attributes);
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
Tensor partition_rows(const Tensor& x, int64_t first, int64_t stop, bool gives_indices) {
  return apply_sort_to(x, {false, !gives_indices, gives_indices, {}, {{first, stop}}})[0];
}
TopKResult select_first(const Tensor& x, int64_t count, bool descending) {
  return apply_sort(x, {descending, true, true, count});
}

Tensor search(const Tensor& sorted, const Tensor& queries, bool right) {
  return apply(
      {kSearch, {{ascontiguousarray(sorted), ascontiguousarray(queries)}}, Attributes(right)});
}

Tensor count_positions(const Tensor& sorted, const Tensor& queries) {
  const Tensor flat = ascontiguousarray(queries.reshape({-1}));
  if (sorted.size() >= (1 << 30)) return counts_of(search(sorted, flat, true), sorted.size());
  return apply({kCountPositions, {{ascontiguousarray(sorted), flat}}, Attributes(true)});
}

Tensor as_sort_keys(const Tensor& x, int64_t most) {
  return converted(x, most <= INT16_MAX ? int16 : most <= INT32_MAX ? int32 : int64);
}

}  // namespace numweft
