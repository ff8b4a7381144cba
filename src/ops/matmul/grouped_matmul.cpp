// Grouped GEMM: consecutive groups of rows, each times a matrix of its own. The offsets stay on the
// device.

#include "base/errors.h"
#include "core/backend.h"
#include "core/index_check.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/checks.h"
#include "ops/copies.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

constexpr std::string_view kName = "grouped_matmul";

void refuse_offsets(std::string_view operation, int64_t bad_offset, int64_t rows) {
  fail<ValueError>(
      "{}: offsets[{}] is out of order or range; they must rise from 0 to at most {}, the rows of "
      "a",
      operation, bad_offset - 1, rows);
}

/// The offsets without their leading 0, if they have one. A batch may come before them.
Tensor ends_of(const Tensor& offsets, int64_t groups) {
  return view_range(offsets, offsets.ndim() - 1, offsets.shape().back() - groups,
                    offsets.shape().back());
}

/// Multiplies with the call's offsets, which cut `rows` into `count` groups as `Groups` says.
template <class Groups>
void multiply_groups(const Call& call, const Tensor& a, const Tensor& result, int64_t count,
                     int64_t rows) {
  const Tensor& b = call.inputs[1];
  Backend& backend = backend_of(a);
  const Tensor ends = ends_of(call.inputs[2], count);
  const Tensor bad_offset = allocate_bad_index(kName, backend);
  const Groups groups{RowGroups{&ends, call.inputs[2].size() > count, &bad_offset}};
  const Dims shape{1, count, a.shape()[0], b.shape().back()};
  const auto matrices = [&](const Tensor& x) {
    Access access = Access::of(x, shape);
    if (x.shape().back() == 1) access.strides.back() = 1;
    return Matrices::of(access);
  };
  backend.matmul({{{1, count}, shape[2], shape[3], a.shape()[1]},
                  Formatted<Groups>{matrices(a), groups},
                  matrices(b),
                  matrices(result)});
  defer_check(result, std::make_shared<IndexCheck>(kName, bad_offset, rows, refuse_offsets));
}

void evaluate_groups(const Call& call, std::span<const Tensor> results) {
  const Tensor& a = call.inputs[0];
  multiply_groups<RowGroups>(call, a, results[0], call.inputs[1].shape()[0], a.shape()[0]);
}

/// [groups, rows, 1]: whether the row is in the group.
Tensor membership(const Tensor& offsets, int64_t groups, int64_t rows) {
  const Tensor ends = ends_of(offsets, groups);
  const int last = ends.ndim() - 1;
  const Tensor starts = concat(
      {zeros_like(view_range(ends, last, 0, 1)), view_range(ends, last, 0, groups - 1)}, last);
  const Tensor row = arange(0, rows, 1, {.device = ends.device()});
  return expand_dims(logical_and(row >= expand_dims(starts, -1), row < expand_dims(ends, -1)), -1);
}

/// For each group, the transpose of its rows of `x`, times its rows of `y`.
Tensor group_products(const Tensor& x, const Tensor& y, const Tensor& offsets, int64_t groups);

constexpr Derivatives kGroupProductsDerivatives{
    .forward = [](const Call& call, std::span<const Tensor> /*results*/,
                  const OptionalTensors& tangents) -> OptionalTensors {
      return {product_rule(call, tangents, 0, 1, [&](const Tensor& x, const Tensor& y) {
        return group_products(x, y, call.inputs[2], call.attributes.as<int64_t>());
      })};
    },
    .reverse =
        [](const Call& call, std::span<const Tensor> /*results*/, const OptionalTensors& cotangents,
           const Flags& wanted) {
          const Tensor& offsets = call.inputs[2];
          OptionalTensors found(2);
          if (wanted[0])
            found[0] = grouped_matmul(conjugated(call.inputs[1]), cotangents[0]->mT(), offsets);
          if (wanted[1])
            found[1] = grouped_matmul(conjugated(call.inputs[0]), *cotangents[0], offsets);
          return found;
        },
    .reads = [](const Call& /*call*/,
                const Flags& wanted) { return Flags{wanted[1], wanted[0], true}; }};

Tensors batch_group_products(const Call& call, const Flags& batched, int64_t size) {
  const Tensor x = as_batch(call.inputs[0], batched[0], size);
  const Tensor inside = membership(call.inputs[2], call.attributes.as<int64_t>(), x.shape()[1]);
  // Both are masked, so that another group's infinity meets no zero.
  return {matmul(where(inside, expand_dims(x, -3), 0).mT(),
                 where(inside, expand_dims(call.inputs[1], -3), 0))};
}

constexpr Operation kGroupProducts{
    .name = "grouped_matmul_backward",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          results.push_back({{call.attributes.as<int64_t>(), call.inputs[0].shape()[1],
                              call.inputs[1].shape()[1]},
                             call.inputs[0].dtype()});
        },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          fill_contiguously(results[0], [&](const Tensor& result) {
            multiply_groups<DepthGroups>(call, call.inputs[0].mT(), result, result.shape()[0],
                                         call.inputs[0].shape()[0]);
          });
        },
    .derivatives = &kGroupProductsDerivatives,
    .batching_rule = batch_group_products,
    .work =
        [](const Call& call, std::span<const Tensor> /*results*/, Work& work) {
          work.flops = (is_complex(call.inputs[0].dtype()) ? 8 : 2) *
                       static_cast<double>(call.inputs[0].size() * call.inputs[1].shape()[1]);
        }};

Tensor group_products(const Tensor& x, const Tensor& y, const Tensor& offsets, int64_t groups) {
  if (x.shape()[0] == 0) return zeros({groups, x.shape()[1], y.shape()[1]}, same_kind(x));
  return apply({kGroupProducts, {{x, y, offsets}}, Attributes(groups)});
}

OptionalTensors forward(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& tangents) {
  return {product_rule(call, tangents, 0, 1, [&](const Tensor& a, const Tensor& b) {
    return grouped_matmul(a, b, call.inputs[2]);
  })};
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  const Tensor& a = call.inputs[0];
  const Tensor& b = call.inputs[1];
  OptionalTensors found(2);
  if (wanted[0]) found[0] = grouped_matmul(*cotangents[0], conjugated(b).mT(), call.inputs[2]);
  if (wanted[1]) {
    // The gradient lies in memory as b does, which an optimiser reads beside it.
    const Tensor rows = conjugated(a);
    const int64_t groups = b.shape()[0];
    found[1] = std::abs(b.strides()[1]) < std::abs(b.strides()[2])
                   ? group_products(*cotangents[0], rows, call.inputs[2], groups).mT()
                   : group_products(rows, *cotangents[0], call.inputs[2], groups);
  }
  return found;
}

Tensors batch_groups(const Call& call, const Flags& batched, int64_t size) {
  const Tensor a = as_batch(call.inputs[0], batched[0], size);
  const Tensor& b = call.inputs[1];
  const Tensor inside = membership(call.inputs[2], b.shape()[b.ndim() - 3], a.shape()[1]);
  const Tensor each = matmul(expand_dims(a, 1), b);
  const Tensor& offsets = call.inputs[2];
  const bool has_zero = offsets.shape().back() > inside.shape()[inside.ndim() - 3];
  const int64_t rows = a.shape()[1];
  const Tensor rises =
      logical_not(any(is_bad_offset(offsets[{ellipsis, 0}], 0, has_zero ? 0 : rows)) |
                  any(is_bad_offset(offsets[{ellipsis, Slice{1}}],
                                    offsets[{ellipsis, Slice{.stop = -1}}], rows)));
  return {checked_copy(kName, sum(where(inside, each, false), {.axis = 1, .dtype = a.dtype()}),
                       rises, "offsets must rise from 0 to at most the rows of a")};
}

constexpr Derivatives kGroupedDerivatives{
    .forward = forward, .reverse = reverse, .reads = [](const Call& /*call*/, const Flags& wanted) {
      return Flags{wanted[1], wanted[0], true};
    }};

constexpr Operation kGrouped{
    .name = kName,
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          results.push_back(
              {{call.inputs[0].shape()[0], call.inputs[1].shape()[2]}, call.inputs[0].dtype()});
        },
    .evaluate = evaluate_groups,
    .derivatives = &kGroupedDerivatives,
    .batching_rule = batch_groups,
    .work = [](const Call& call, std::span<const Tensor> results,
               Work& work) { kMatmul.work(call, results, work); }};

}  // namespace

Tensor grouped_matmul(const Tensor& a, const Tensor& b, const Tensor& offsets) {
  if (a.ndim() != 2 || b.ndim() != 3 || a.shape()[1] != b.shape()[1])
    fail<ValueError>("grouped_matmul: takes a of [rows, k] and b of [groups, k, n], not {} and {}",
                     a.shape(), b.shape());
  const int64_t groups = b.shape()[0];
  if (groups < 1 || groups > kMostGroups)
    fail<ValueError>("grouped_matmul: takes 1 to {} groups, not {}", kMostGroups, groups);
  if (offsets.ndim() != 1 || (offsets.size() != groups && offsets.size() != groups + 1)) {
    fail<ValueError>(
        "grouped_matmul: offsets has shape {}, but must hold the ends of the {} groups, perhaps "
        "after a 0",
        offsets.shape(), groups);
  }
  if (!is_integer(offsets.dtype()))
    fail<TypeError>("grouped_matmul: offsets must be integers, not {}", offsets.dtype());
  const DType dtype = promote(kName, a.dtype(), b.dtype());
  Tensors inputs{converted(a, dtype), converted(b, dtype),
                 offsets.dtype() == int32 ? offsets : converted(offsets, int64)};
  // A kernel needs something to multiply, and is what checks the offsets.
  if (a.shape()[1] == 0) {
    inputs[0] = zeros({a.shape()[0], 1}, {dtype, a.device()});
    inputs[1] = zeros({groups, 1, b.shape()[2]}, {dtype, b.device()});
  }
  return apply({kGrouped, inputs});
}

}  // namespace numweft
