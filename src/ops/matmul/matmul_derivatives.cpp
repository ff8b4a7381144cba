#include <algorithm>

#include "ir/formula.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/elementwise/map_operation.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

/// The epilogue and the last cast, as a map of the sums and the other operands.
class Epilogue {
 public:
  /// The sums are a stand-in of this dtype, until they are set.
  Epilogue(const Call& call, DType sums) {
    const auto& product = call.attributes.as<MatmulAttributes>();
    inputs.push_back(make_tensor(nullptr, backend_of(call.inputs[0]), sums,
                                 {product.shape, contiguous_strides(product.shape)}));
    inputs.insert(inputs.end(), call.inputs.begin() + 2, call.inputs.end());
    map_ = {&epilogue_or_cast(product.epilogue, sums, product.out_dtype), product.shape,
            MapArguments::filled(static_cast<int>(inputs.size()), MapArgument::tensor())};
  }

  Call call() const { return {kMap, inputs, Attributes(map_), map_.formula->name}; }

  Tensors inputs;

 private:
  MapAttributes map_{};
};

/// From an entry for each input of the product, one for each input of its epilogue.
Flags for_epilogue(Flags flags) {
  flags[1] = flags[0] || flags[1];
  flags.erase(flags.begin());
  return flags;
}

/// One of the products that make up the derivative of `call`. It has that call's precision, but is
/// never rounded to tf32.
Tensor product(std::string_view name, const Call& call, const Tensor& a, const Tensor& b,
               DType dtype) {
  Dims shape = broadcast_shapes(a.shape().slice(0, a.ndim() - 2), b.shape().slice(0, b.ndim() - 2));
  shape.push_back(a.shape()[a.ndim() - 2]);
  shape.push_back(b.shape().back());
  const Precision precision =
      std::min(call.attributes.as<MatmulAttributes>().precision, Precision::kHigh);
  return apply_matmul(name, {{a, b}}, {.shape = shape, .out_dtype = dtype, .precision = precision});
}

/// With all of its terms in memory.
Tensor semiring_product(const Tensor& a, const Tensor& b, Semiring semiring) {
  const auto [across, within] = folds_of(semiring);
  const Tensor left = expand_dims(a, -1);
  const Tensor right = expand_dims(b, -3);
  const Tensor terms = semiring == Semiring::kPlusSquaredDistance ? square(left - right)
                       : measures_distances(semiring)             ? abs(left - right)
                       : within == ir::Fold::kSum                 ? left + right
                       : within == ir::Fold::kMinimum             ? minimum(left, right)
                                                                  : maximum(left, right);
  if (a.shape().back() == 0) return sum(terms, {.axis = -2}) + identity_of(semiring, a.dtype());
  return across == ir::Fold::kSum       ? sum(terms, {.axis = -2})
         : across == ir::Fold::kMinimum ? min(terms, {.axis = -2})
                                        : max(terms, {.axis = -2});
}

/// The derivative of an activation needs the sums, which the product's kernel does not keep.
std::optional<Tensors> composition(const Call& call) {
  const auto& attributes = call.attributes.as<MatmulAttributes>();
  if (attributes.semiring != Semiring::kPlusTimes)
    return Tensors{converted(semiring_product(call.inputs[0], call.inputs[1], attributes.semiring),
                             attributes.out_dtype)};
  if (attributes.epilogue == nullptr) return std::nullopt;
  const DType sums = accumulator_dtype(call.inputs[0].dtype());
  Epilogue epilogue(call, sums);
  Flags floats;
  for (const Tensor& x : epilogue.inputs) floats.push_back(is_floating(x.dtype()));
  if (std::ranges::count(kMapDerivatives.reads(epilogue.call(), floats), true) == 0)
    return std::nullopt;
  MatmulAttributes plain{attributes.shape, sums, nullptr, attributes.kernel, attributes.precision};
  plain.is_narrowed_later = attributes.out_dtype == call.inputs[0].dtype();
  epilogue.inputs[0] = apply_matmul(call.name(), call.inputs.first(2), plain);
  return apply_many(epilogue.call());
}

OptionalTensors forward(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& tangents) {
  const DType sums = accumulator_dtype(call.inputs[0].dtype());
  OptionalTensors given(tangents.begin() + 1, tangents.end());
  if (tangents[1]) given[0] = product("matmul_tangent", call, call.inputs[0], *tangents[1], sums);
  if (tangents[0]) {
    const Tensor term = product("matmul_tangent", call, *tangents[0], call.inputs[1], sums);
    given[0] = given[0] ? *given[0] + term : term;
  }
  if (call.attributes.as<MatmulAttributes>().epilogue == nullptr)
    return {converted(*given[0], results[0].dtype())};
  return kMapDerivatives.forward(Epilogue(call, sums).call(), results, given);
}

/// `left @ right`, summed over the batches along which `like` was broadcast, and lying as it does.
Tensor cotangent_of(const Call& call, const Tensor& like, const Tensor& left, const Tensor& right) {
  const int rank = like.ndim();
  if (std::abs(like.strides()[rank - 2]) < std::abs(like.strides()[rank - 1]) &&
      like.shape()[rank - 2] > 1) {
    return cotangent_of(call, like.mT(), right.mT(), left.mT()).mT();
  }
  const Dims batch = broadcast_shapes(left.shape().slice(0, left.ndim() - 2),
                                      right.shape().slice(0, right.ndim() - 2));
  const uint32_t summed = broadcast_axes(like.shape().slice(0, rank - 2), batch);
  if (summed == 0)
    return product("matmul_backward", call, left, right, left.dtype()).reshape(like.shape());

  // The summed batches join the inner dimension, so no matrix is made for each of them.
  const auto joined = [&](const Tensor& rows) {
    Dims whole = batch;
    whole.append(rows.shape().span().last(2));
    Dims order = axes_last(batch.size(), summed);
    Dims shape = permuted(batch, order).slice(0, batch.size() - std::popcount(summed));
    order.append({{batch.size(), batch.size() + 1}});
    const Tensor moved = permute_dims(broadcast_to(rows, whole), order);
    shape.push_back(element_count(moved.shape().slice(shape.size(), moved.ndim() - 1)));
    shape.push_back(whole.back());
    return moved.reshape(shape);
  };
  return product("matmul_backward", call, joined(left.mT()).mT(), joined(right), left.dtype())
      .reshape(like.shape());
}

/// That of the factors, unless it lacks the range for the cotangent of the sums.
DType cotangent_dtype(const Call& call) {
  const auto& attributes = call.attributes.as<MatmulAttributes>();
  const DType factors = call.inputs[0].dtype();
  const bool is_wider = attributes.out_dtype != factors && !attributes.is_narrowed_later;
  return is_float8(factors) || (factors == float16 && is_wider) ? float32 : factors;
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  const Tensor& a = call.inputs[0];
  const Tensor& b = call.inputs[1];
  const DType work = cotangent_dtype(call);
  OptionalTensors found = kMapDerivatives.reverse(Epilogue(call, work).call(), results, cotangents,
                                                  for_epilogue(wanted));
  const std::optional<Tensor> g = std::exchange(found[0], std::nullopt);
  found.insert(found.begin(), std::nullopt);
  if (wanted[0])
    found[0] = converted(cotangent_of(call, a, *g, converted(conjugated(b), work).mT()), a.dtype());
  if (wanted[1])
    found[1] = converted(cotangent_of(call, b, converted(conjugated(a), work).mT(), *g), b.dtype());
  return found;
}

Flags reads(const Call& /*call*/, const Flags& wanted) { return {wanted[1], wanted[0]}; }

}  // namespace

const Derivatives kMatmulDerivatives{composition, forward, reverse, reads};

}  // namespace numweft
