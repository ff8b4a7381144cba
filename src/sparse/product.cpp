// The basic operation that multiplies a sparse matrix and a dense one.

#include "core/backend.h"
#include "ops/copies.h"
#include "sparse/pattern.h"

namespace numweft::sparse {
namespace {

/// The gradient of the values gathers at most this many elements at a time.
constexpr int64_t kMostGathered = int64_t{1} << 24;

enum Input : uint8_t { kValues, kDense, kPointers, kIndices, kTiles };

const SharedPattern& pattern_of(const Call& call) { return call.attributes.as<SharedPattern>(); }

Tensor apply_product(const SharedPattern& pattern, const Tensor& values, const Tensor& x);

void evaluate_product(const Call& call, std::span<const Tensor> results) {
  fill_contiguously(results[0], [&](const Tensor& y) {
    backend_of(y).sparse_product(
        {{call.inputs[kPointers], call.inputs[kIndices], ascontiguousarray(call.inputs[kValues])},
         call.inputs[kTiles],
         pattern_of(call)->tiling().longest_row,
         ascontiguousarray(call.inputs[kDense]),
         y});
  });
}

OptionalTensors forward(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& tangents) {
  return {product_rule(call, tangents, kValues, kDense, [&](const Tensor& values, const Tensor& x) {
    return apply_product(pattern_of(call), values, x);
  })};
}

/// SDDMM: the elements of `left @ right.T` at the entries of the pattern.
Tensor sddmm(const Pattern& pattern, const Tensor& left, const Tensor& right) {
  const int64_t step = ceil_div(kMostGathered, std::max<int64_t>(left.shape()[1], 1));
  Tensors parts;
  for (int64_t first = 0; first < pattern.size(); first += step) {
    const Slice some{first, first + step};
    parts.push_back(
        (gather_vector(left, pattern.rows()[some]) * gather_vector(right, pattern.columns()[some]))
            .sum(1));
  }
  return concat(parts);
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  OptionalTensors found(2);
  if (wanted[kValues]) {
    found[kValues] = sddmm(*pattern_of(call), *cotangents[0], conjugated(call.inputs[kDense]));
  }
  if (wanted[kDense])
    found[kDense] =
        matmul(Array(pattern_of(call), call.inputs[kValues]).T().conj(), *cotangents[0]);
  return found;
}

/// Under vmap, a batch of dense factors becomes extra columns, and a batch of values becomes a
/// block-diagonal matrix.
Tensors batch_product(const Call& call, const Flags& batched, int64_t size) {
  const Pattern& pattern = *pattern_of(call);
  const Tensor& x = call.inputs[kDense];
  if (!batched[kValues]) return {matmul(Array(pattern_of(call), call.inputs[kValues]), x)};
  const auto [rows, inner] = std::pair(pattern.shape()[0], pattern.shape()[1]);
  const int64_t count = size * pattern.size();
  check_sizes("matmul", {size * rows, size * inner}, count);
  SharedPattern blocks;
  {
    const PausedTracer paused;
    const Tensor block = expand_dims(arange(size, {int32, pattern.device()}), 1);
    blocks = Pattern::of_rows({size * rows, size * inner},
                              (block * rows + pattern.rows()).reshape({count}),
                              (block * inner + pattern.columns()).reshape({count}));
  }
  const int64_t columns = x.shape().back();
  return {apply_product(blocks, call.inputs[kValues].reshape({count}),
                        as_batch(x, batched[kDense], size).reshape({size * inner, columns}))
              .reshape({size, rows, columns})};
}

constexpr Derivatives kDerivatives{
    .forward = forward, .reverse = reverse, .reads = [](const Call& /*call*/, const Flags& wanted) {
      return Flags{wanted[kDense], wanted[kValues]};
    }};

constexpr Operation kProduct{
    .name = "sparse_matmul",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          const Tensor& x = call.inputs[kDense];
          results.push_back({{pattern_of(call)->shape()[0], x.shape()[1]}, x.dtype()});
        },
    .evaluate = evaluate_product,
    .derivatives = &kDerivatives,
    .batching_rule = batch_product};

Tensor apply_product(const SharedPattern& pattern, const Tensor& values, const Tensor& x) {
  if (pattern->size() == 0) return zeros({pattern->shape()[0], x.shape()[1]}, same_kind(x));
  return apply({kProduct,
                {{values, x, pattern->pointers(), pattern->columns(), pattern->tiling().tiles}},
                Attributes(pattern)});
}

}  // namespace

Tensor matmul(const Array& a, const Tensor& b) {
  require_device("matmul", a.device(), b.device());
  const int axis = std::max(b.ndim() - 2, 0);
  if (b.ndim() == 0 || b.shape()[axis] != a.shape()[1])
    fail<ValueError>("matmul: inner sizes differ: {} @ {}", a.shape(), b.shape());
  const DType dtype = promote("matmul", a.dtype(), b.dtype());
  const DType working = kernel_dtype(dtype);
  const Array rows = a.tocsr();
  const Tensor x = moveaxis(converted(b, working), axis, 0);
  Dims shape = x.shape();
  shape[0] = 1;
  const Tensor y = apply_product(rows.pattern(), converted(rows.data(), working),
                                 x.reshape({a.shape()[1], element_count(shape)}));
  shape[0] = a.shape()[0];
  return moveaxis(converted(y, dtype).reshape(shape), 0, axis);
}

Tensor matmul(const Tensor& a, const Array& b) {
  if (a.ndim() == 0 || a.shape().back() != b.shape()[0])
    fail<ValueError>("matmul: inner sizes differ: {} @ {}", a.shape(), b.shape());
  return a.ndim() == 1 ? matmul(b.T(), a) : matmul(b.T(), a.mT()).mT();
}

}  // namespace numweft::sparse
