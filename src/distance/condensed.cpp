// Condensing and expanding are basic operations, each the other's transpose. They work through
// blocks of rows, so that neither they nor their derivatives hold an index for every element.

#include "distance/condensed.h"

#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/index/index_operation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"
#include "primitives/index.h"

namespace numweft::distance {
namespace {

struct MatrixForm {
  int64_t rows;
  int64_t columns;
  /// Otherwise there are zeros below the diagonal.
  bool is_symmetric = false;

  friend bool operator==(const MatrixForm&, const MatrixForm&) = default;
};

/// Some rows of a matrix, from the column of their first diagonal element on.
struct Block {
  Tensor elements;
  Tensor is_above;
  /// The indices in the condensed form, valid for the elements above the diagonal.
  Tensor places;
  /// The transposed view of the elements on the other side of the diagonal, in a square matrix.
  Tensor mirror;
};

void for_each_block(const Tensor& matrix, FunctionRef<void(const Block&)> visit) {
  const int axis = matrix.ndim() - 2;
  const int64_t rows = matrix.shape()[axis];
  const int64_t columns = matrix.shape().back();
  const Tensor all = arange(columns, {int64, matrix.device()});
  const Tensor shifts = pairs_before(all, columns) - all - 1;
  const int64_t step = rows_at_a_time(rows, columns);
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t end = std::min(first + step, rows);
    const auto column = [&](const Tensor& x) { return expand_dims(x[Slice{first, end}], 1); };
    const auto part = [&](const Tensor& x) {
      return x[{ellipsis, Slice{first, end}, Slice{first}}];
    };
    const Tensor j = all[Slice{first}];
    visit({part(matrix), j > column(all), column(shifts) + j, part(matrix.mT())});
  }
}

void evaluate_condensing(const Call& call, std::span<const Tensor> results) {
  const Tensor& pairs = results[0];
  for_each_block(call.inputs[0], [&](const Block& block) {
    const Tensor places = where(block.is_above, block.places, IndexTask::kSkip);
    scatter(call.name(), pairs,
            Selection::taking(pairs, places, pairs.ndim() - 1, Bounds::kTrusted), block.elements);
  });
}

void evaluate_expanding(const Call& call, std::span<const Tensor> results) {
  const Tensor& pairs = call.inputs[0];
  const bool is_symmetric = call.attributes.as<MatrixForm>().is_symmetric;
  const Tensor zero = zeros({}, same_kind(pairs));
  if (!is_symmetric || pairs.size() == 0) copyto(results[0], zero);
  if (pairs.size() == 0) return;
  for_each_block(results[0], [&](const Block& block) {
    const Tensor places = where(block.is_above, block.places, 0);
    const Tensor values = gather(
        call.name(), pairs, Selection::taking(pairs, places, pairs.ndim() - 1, Bounds::kTrusted));
    where(block.is_above, values, zero, {block.elements});
    if (!is_symmetric) return;
    // The block and its mirror image share the square on the diagonal.
    const int64_t side = places.shape()[0];
    const auto square = [&](const Tensor& x) { return x[{ellipsis, Slice{0, side}}]; };
    const auto rest = [&](const Tensor& x) { return x[{ellipsis, Slice{side}}]; };
    where(square(block.is_above), square(values), square(block.mirror).copy(),
          {square(block.mirror)});
    copyto(rest(block.mirror), rest(values));
  });
}

Tensor expanded(std::string_view name, const Tensor& pairs, const MatrixForm& form);

OptionalTensors forward(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& tangents) {
  return {apply(call.with_inputs({{*tangents[0]}}))};
}

Tensors batching_rule(const Call& call, const Flags& /*batched*/, int64_t /*size*/) {
  return apply_many(call);
}

constexpr Derivatives kCondensingDerivatives{
    .forward = forward,
    .reverse = [](const Call& call, std::span<const Tensor> /*results*/,
                  const OptionalTensors& cotangents, const Flags& /*wanted*/) {
      return OptionalTensors{
          expanded(call.name(), *cotangents[0], call.attributes.as<MatrixForm>())};
    }};

constexpr Derivatives kExpandingDerivatives{
    .forward = forward,
    .reverse = [](const Call& call, std::span<const Tensor> /*results*/,
                  const OptionalTensors& cotangents, const Flags& /*wanted*/) {
      const Tensor& given = *cotangents[0];
      const Tensor upper = condensed(call.name(), given);
      return OptionalTensors{call.attributes.as<MatrixForm>().is_symmetric
                                 ? upper + condensed(call.name(), given.mT())
                                 : upper};
    }};

constexpr Operation kCondense{
    .name = "condense",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          const Tensor& x = call.inputs[0];
          const auto& form = call.attributes.as<MatrixForm>();
          results.push_back(
              {joined(x.shape().slice(0, x.ndim() - 2), {pairs_before(form.rows, form.columns)}),
               x.dtype()});
        },
    .evaluate = evaluate_condensing,
    .derivatives = &kCondensingDerivatives,
    .batching_rule = batching_rule};

constexpr Operation kExpand{
    .name = "expand",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          const Tensor& x = call.inputs[0];
          const auto& form = call.attributes.as<MatrixForm>();
          results.push_back(
              {joined(x.shape().slice(0, x.ndim() - 1), {form.rows, form.columns}), x.dtype()});
        },
    .evaluate = evaluate_expanding,
    .derivatives = &kExpandingDerivatives,
    .batching_rule = batching_rule};

Tensor expanded(std::string_view name, const Tensor& pairs, const MatrixForm& form) {
  return apply({kExpand, {&pairs, 1}, Attributes(form), name});
}

}  // namespace

int64_t rows_at_a_time(int64_t rows, int64_t columns) {
  constexpr int64_t kLeastElements = 1 << 17;
  constexpr int64_t kMostBlocks = 64;
  return std::max(ceil_div(kLeastElements, std::max<int64_t>(columns, 1)),
                  ceil_div(rows, kMostBlocks));
}

Tensor condensed(std::string_view name, const Tensor& matrix) {
  const MatrixForm form{matrix.shape()[matrix.ndim() - 2], matrix.shape().back()};
  return apply({kCondense, {&matrix, 1}, Attributes(form), name});
}

Tensor symmetric_matrix(std::string_view name, const Tensor& pairs, int64_t side) {
  return expanded(name, pairs, {side, side, true});
}

}  // namespace numweft::distance
