// 2:4 structured sparsity: matrices that keep two of every four elements of a row.

#include "autograd/batched_draws.h"
#include "base/memo_table.h"
#include "core/backend.h"
#include "core/recording.h"
#include "ir/arithmetic.h"
#include "numweft/autograd.h"
#include "numweft/products.h"
#include "numweft/reductions.h"
#include "ops/copies.h"
#include "ops/elementwise/map_operation.h"
#include "primitives/matmul.h"
#include "sparse/pattern.h"

namespace numweft::sparse {

namespace {

// The side of a block whose 2:4 metadata fills 32 words: so many rows, by so many groups of four.
constexpr int64_t kBlock = 16;
/// The nibble that keeps a group's first two elements. It pads the metadata, which tensor cores
/// need to be valid even past the edge of the matrix.
constexpr int kFirstTwo = 4;

/// The bit offset of each nibble in its word, to broadcast against a block shaped [2, 8, 1, 4, 4].
Tensor nibble_shifts(Device device) {
  return arange(0, 32, 4, {uint32, device}).reshape({2, 1, 1, 1, 4});
}

/// Packs 2:4 metadata into the tensor cores' layout. Each group of four has a nibble: the index of
/// its first kept element, plus four times that of its second.
Tensor packed(const Tensor& nibbles) {
  const int64_t down = ceil_div(nibbles.shape()[0], kBlock);
  const int64_t across = ceil_div(nibbles.shape()[1], kBlock);
  const Tensor whole =
      pad(converted(nibbles, uint32),
          {{0, down * kBlock - nibbles.shape()[0]}, {0, across * kBlock - nibbles.shape()[1]}},
          {.constant_values = kFirstTwo});
  const Tensor words =
      (whole.reshape({down, 2, 8, across, 4, 4}) << nibble_shifts(whole.device())).sum({1, 5});
  return converted(swapaxes(words, 1, 2), uint32).reshape({down, across, 32});
}

/// The indices of the kept elements, shaped [rows, groups of four, 2].
Tensor unpacked(const Tensor& words, const Dims& kept_shape) {
  const int64_t down = words.shape()[0];
  const int64_t across = words.shape()[1];
  const Tensor spread = swapaxes(words.reshape({down, across, 8, 4}), 1, 2);
  const Tensor all = expand_dims(expand_dims(spread, 1), 5) >> nibble_shifts(words.device());
  const Tensor nibbles =
      converted(all & 15, uint8)
          .reshape({down * kBlock,
                    across * kBlock})[{Slice{0, kept_shape[0]}, Slice{0, kept_shape[1] / 2}}];
  return stack({nibbles & 3, nibbles >> 2}, 2);
}

Tensor expanded(const Tensor& kept, const Tensor& words) {
  const Tensor places = unpacked(words, kept.shape());
  const Tensor pairs = kept.reshape(places.shape());
  const Tensor place = arange(4, same_kind(places));
  Tensor fours = zeros({}, same_kind(kept));
  for (const int i : {0, 1})
    fours = where(view_range(places, 2, i, i + 1) == place, view_range(pairs, 2, i, i + 1), fours);
  return fours.reshape({kept.shape()[0], 2 * kept.shape()[1]});
}

// The operation takes a stack of right factors.
enum Input : uint8_t { kKept, kRight, kMetadata };

Tensor apply_product(const Tensor& kept, const Tensor& right, const Tensor& places);

void evaluate_product(const Call& call, std::span<const Tensor> results) {
  fill_contiguously(results[0], [&](const Tensor& c) {
    const Dims shape = with_batch(1, c.shape());
    const auto matrices = [&](const Tensor& x) { return Matrices::of(Access::of(x, shape)); };
    const Tensor metadata = ascontiguousarray(call.inputs[kMetadata]);
    MatmulTask task({{1, shape[1]}, shape[2], shape[3], call.inputs[kRight].shape()[1]},
                    Formatted<TwoOfFour>{matrices(call.inputs[kKept]), {&metadata}},
                    matrices(call.inputs[kRight]), matrices(c));
    task.c.column_stride = 1;
    backend_of(c).matmul(task);
  });
}

OptionalTensors forward(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& tangents) {
  return {product_rule(call, tangents, kKept, kRight, [&](const Tensor& kept, const Tensor& x) {
    return apply_product(kept, x, call.inputs[kMetadata]);
  })};
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  const Tensor& kept = call.inputs[kKept];
  OptionalTensors found(2);
  if (wanted[kKept]) {
    const Tensor whole = numweft::matmul(*cotangents[0], call.inputs[kRight].mT()).sum(0);
    found[kKept] = take_along_axis(whole.reshape({kept.shape()[0], -1, 4}),
                                   unpacked(call.inputs[kMetadata], kept.shape()))
                       .reshape(kept.shape());
  }
  if (wanted[kRight])
    found[kRight] = numweft::matmul(expanded(kept, call.inputs[kMetadata]).mT(), *cotangents[0]);
  return found;
}

Tensors batch_product(const Call& call, const Flags& batched, int64_t size) {
  const Tensor right = as_batch(call.inputs[kRight], batched[kRight], size);
  if (batched[kKept] || batched[kMetadata]) {
    const auto expand = [](const Tensors& x) { return Tensors{expanded(x[0], x[1])}; };
    const Tensor left =
        vmap(expand)({as_batch(call.inputs[kKept], batched[kKept], size),
                      as_batch(call.inputs[kMetadata], batched[kMetadata], size)})[0];
    return {numweft::matmul(expand_dims(left, 1), right)};
  }
  const Dims& shape = right.shape();
  const Tensor y = apply_product(call.inputs[kKept], right.reshape({-1, shape[2], shape[3]}),
                                 call.inputs[kMetadata]);
  return {y.reshape({size, shape[1], -1, shape[3]})};
}

constexpr Derivatives kDerivatives{
    .forward = forward, .reverse = reverse, .reads = [](const Call& /*call*/, const Flags& wanted) {
      return Flags{wanted[kRight], wanted[kKept], true};
    }};

constexpr Operation kProduct{
    .name = "matmul_24",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          const Tensor& right = call.inputs[kRight];
          results.push_back(
              {{right.shape()[0], call.inputs[kKept].shape()[0], right.shape()[2]}, right.dtype()});
        },
    .evaluate = evaluate_product,
    .derivatives = &kDerivatives,
    .batching_rule = batch_product};

Tensor apply_product(const Tensor& kept, const Tensor& right, const Tensor& places) {
  return apply({kProduct, {{kept, right, places}}});
}

/// Whether the sparse tensor cores can take this product. All other cases, errors included, go to
/// the dense product.
bool suits_tensor_cores(const Array24& a, const Tensor& b) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  const Dims shape = a.shape();
  return is_half(b.dtype()) && a.dtype() == b.dtype() && a.device() == b.device() &&
         backend_of(b).supports_two_of_four() && b.ndim() > 0 &&
         b.shape()[std::max(b.ndim() - 2, 0)] == shape[1] && b.size() > 0 && shape[0] > 0 &&
         std::max({shape[0], shape[1], b.size() / shape[1]}) <= kLargest;
}

/// `x`, with a number of the same sign in place of each infinity, and any number in place of NaN.
/// It is differentiated as `x` is.
Tensor made_finite(const Tensor& x) {
  static MemoTable<ir::Formula> formulas;
  const DType dtype = x.dtype();
  const ir::Formula& formula = formulas.get(MemoKey(dtype), [&] {
    return ir::make_formula("matmul_24", {dtype}, [&](const ir::Values& v) {
      const ir::Value z = ir::cast(v[0], compute_dtype(dtype));
      const ir::Value sign = ir::select(ir::real(z) < 0, ir::like(z, -1), ir::like(z, 1));
      const ir::Value finite = ir::select(ir::isfinite(z), z, sign);
      return ir::Values{ir::cast(ir::differentiated_as(finite, z), dtype)};
    });
  });
  return apply_map("matmul", {&formula, x.shape(), {MapArgument::tensor()}}, {&x, 1});
}

/// The product on the dense kernels. `multiply` puts the expanded matrix on its side of `other`.
/// The zero of a dropped element must not make NaN of an infinity or NaN that it meets there.
Tensor dense_product(const Tensor& matrix, FunctionRef<Tensor()> is_kept, const Tensor& other,
                     FunctionRef<Tensor(const Tensor&, const Tensor&)> multiply) {
  Tensor product = multiply(matrix, other);
  const bool can_read = Tracer::active() == nullptr && !autograd::is_inside_vmap();
  if (!is_floating(other.dtype()) || (can_read && all(isfinite(other)).item<bool>()))
    return product;

  // Products of zeros and ones count the terms that are not finite, and add up their signs.
  const auto count = [&](const Tensor& of_matrix, const Tensor& of_other) {
    return multiply(converted(of_matrix, float32), converted(of_other, float32));
  };
  const Tensor unbounded = count(is_kept(), ~isfinite(other));
  const Tensor bounded = widened(multiply(matrix, made_finite(other)));
  Tensor mended = widened(product);
  if (!is_complex(product.dtype())) {
    const auto signs = [](const Tensor& x) { return converted(x > 0, int8) - (x < 0); };
    const Tensor balance = count(signs(matrix), signs(other) * isinf(other));
    mended = bounded +
             converted(where(abs(balance) == unbounded, balance * INFINITY, NAN), bounded.dtype());
  }
  return where(isnan(product), converted(where(unbounded == 0, bounded, mended), product.dtype()),
               product);
}

}  // namespace

Array24 prune_24(const Tensor& x) {
  if (x.ndim() != 2 || x.shape()[1] % 4 != 0) {
    fail<ValueError>("prune_24: takes a matrix whose columns are a multiple of 4, not shape {}",
                     x.shape());
  }
  const Dims fours{x.shape()[0], x.shape()[1] / 4, 4};
  const Tensor groups = x.reshape(fours);
  // Integer magnitudes are unsigned, since that of the lowest integer overflows. NaN ranks highest,
  // so that pruning does not hide it.
  const Tensor plain = is_floating(x.dtype()) ? abs(widened(groups))
                       : x.dtype() == uint64  ? groups
                                              : converted(abs(converted(groups, int64)), uint64);
  const Tensors sizes =
      unstack(is_floating(x.dtype()) ? where(isnan(plain), INFINITY, plain) : plain, 2);
  Tensors keeps;
  for (int i = 0; i < 4; ++i) {
    Tensor rank = zeros({}, {int32, x.device()});
    for (int j = 0; j < 4; ++j) {
      if (j != i) rank = rank + (j < i ? sizes[j] >= sizes[i] : sizes[j] > sizes[i]);
    }
    keeps.push_back(rank < 2);
  }
  const Tensor first = where(keeps[0], 0, where(keeps[1], 1, 2));
  const Tensor second = where(keeps[3], 3, where(keeps[2], 2, 1));
  return {take_along_axis(groups, stack({first, second}, 2)).reshape({fours[0], 2 * fours[1]}),
          packed(first + 4 * second)};
}

Tensor Array24::toarray() const { return expanded(data_, places_); }

Tensor matmul(const Array24& a, const Tensor& b) {
  if (!suits_tensor_cores(a, b)) {
    const auto is_kept = [&] {
      return expanded(ones(a.data_.shape(), {bool_, a.device()}), a.places_);
    };
    return dense_product(a.toarray(), is_kept, b, [](const Tensor& left, const Tensor& right) {
      return numweft::matmul(left, right);
    });
  }
  const int inner = std::max(b.ndim() - 2, 0);
  const int64_t columns = b.ndim() == 1 ? 1 : b.shape().back();
  Dims shape = b.shape();
  shape[inner] = a.shape()[0];
  return apply_product(a.data_, b.reshape({-1, a.shape()[1], columns}), a.places_).reshape(shape);
}

Tensor matmul(const Tensor& a, const Array24& b) {
  const Tensor matrix = b.toarray();
  return dense_product(
      matrix, [&] { return matrix != 0; }, a,
      [](const Tensor& right, const Tensor& left) { return numweft::matmul(left, right); });
}

}  // namespace numweft::sparse
