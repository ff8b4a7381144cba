// Softmax, and the norms over the last axes. Each is one formula over rows.

#include <algorithm>

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "nn/norms/row_statistics.h"
#include "numweft/nn.h"
#include "ops/elementwise/map_operation.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

using ir::Value;
using ir::Values;
using MaybeTensor = std::optional<Tensor>;

struct RowFunction {
  std::string_view name;
  Value (*formula)(Value x, const Row& row);
  /// Whether the norm is fused with a residual add, whose sum is rounded to the result's dtype and
  /// returned as a second result.
  bool gives_sum = false;
};

/// Subtracts the row's maximum, so that exp cannot overflow. Softmax does not depend on this shift,
/// so no gradient flows through it.
Value below_maximum(Value x) { return x - ir::held_constant(ir::row_max(x)); }

Value softmax_of(Value x, const Row& /*row*/) {
  const Value power = ir::exp(below_maximum(x));
  return power * (1 / ir::row_sum(power));
}

Value log_softmax_of(Value x, const Row& /*row*/) {
  const Value shifted = below_maximum(x);
  return shifted - ir::log(ir::row_sum(ir::exp(shifted)));
}

constexpr RowFunction kSoftmax{"softmax", softmax_of};
constexpr RowFunction kLogSoftmax{"log_softmax", log_softmax_of};
constexpr RowFunction kLayerNorm{"layer_norm", standardized};
constexpr RowFunction kRmsNorm{"rms_norm", scaled};
constexpr RowFunction kAddLayerNorm{"add_layer_norm", standardized, true};
constexpr RowFunction kAddRmsNorm{"add_rms_norm", scaled, true};

/// The results are function(x + addend) * weight + bias, and perhaps the sum.
struct RowCall {
  const RowFunction& function;
  Tensor x;
  MaybeTensor addend{};
  MaybeTensor weight{};
  MaybeTensor bias{};
  double eps = 0;

  ir::Formula make_formula(const Tensors& tensors, DType dtype) const {
    const DType work = compute_dtype(dtype);
    std::vector<DType> inputs;
    for (const Tensor& tensor : tensors) inputs.push_back(tensor.dtype());
    inputs.insert(inputs.end(), 2, work);
    return ir::make_formula(function.name, inputs, [&](const Values& v) {
      auto next = v.begin();
      const auto take = [&] { return ir::cast(*next++, work); };
      Value input = take();
      if (addend) input = input + take();
      const Value sum = ir::cast(input, dtype);
      Value y = function.formula(function.gives_sum ? ir::cast(sum, work) : input,
                                 {ir::uniform(v[v.size() - 2]), ir::uniform(v.back())});
      const Value factor = weight ? take() : Value();
      if (weight) y = bias ? ir::fma(y, factor, take()) : y * factor;
      if (bias && !weight) y = y + take();
      return function.gives_sum ? Values{ir::cast(y, dtype), sum} : Values{ir::cast(y, dtype)};
    });
  }

  Tensors run(uint32_t axes) const {
    static MemoTable<ir::Formula> formulas;
    const std::string_view name = function.name;
    if (!(eps >= 0)) fail<ValueError>("{}: eps is {}, but must be 0 or more", name, eps);
    DType dtype = function.gives_sum ? promote(name, x.dtype(), addend->dtype()) : x.dtype();
    if (!is_floating(dtype)) dtype = default_dtype();
    MemoKey key(&function, dtype, addend.has_value(), weight.has_value(), bias.has_value());
    MapAttributes map{.formula = nullptr, .shape = x.shape(), .row_axes = axes};
    Tensors tensors;
    for (const MaybeTensor& given : {MaybeTensor(x), addend, weight, bias}) {
      if (!given) continue;
      if (is_complex(given->dtype()))
        fail<TypeError>("{}: is not defined for {}", name, given->dtype());
      if (!broadcasts_to(given->shape(), x.shape())) {
        fail<ValueError>("{}: an operand of shape {} does not fit x, of shape {}", name,
                         given->shape(), x.shape());
      }
      tensors.push_back(*given);
      key.add(given->dtype());
      map.arguments.push_back(MapArgument::tensor());
    }
    map.formula = &formulas.get(key, [&] { return make_formula(tensors, dtype); });
    for (const Scalar& number : {Scalar(reduced_count(x.shape(), axes)), Scalar(eps)}) {
      map.arguments.push_back(MapArgument::value(encode(name, number, compute_dtype(dtype))));
    }
    return apply_formula(name, map, tensors);
  }

  Tensor along(int64_t axis) const { return run(axis_mask(function.name, axis, x.ndim()))[0]; }

  AddNormResult over_last_axes() const {
    const int rank = std::max({1, weight ? weight->ndim() : 0, bias ? bias->ndim() : 0});
    Dims axes;
    for (int d = -rank; d < 0; ++d) axes.push_back(d);
    const Tensors results = run(axis_mask(function.name, axes, x.ndim()));
    return {results.front(), results.back()};
  }
};

}  // namespace

Tensor softmax(const Tensor& x, int64_t axis, const MaybeTensor& bias) {
  return RowCall{kSoftmax, x, bias}.along(axis);
}
Tensor log_softmax(const Tensor& x, int64_t axis, const MaybeTensor& bias) {
  return RowCall{kLogSoftmax, x, bias}.along(axis);
}

Tensor layer_norm(const Tensor& x, const MaybeTensor& weight, const MaybeTensor& bias, double eps) {
  return RowCall{kLayerNorm, x, {}, weight, bias, eps}.over_last_axes().normalized;
}

Tensor rms_norm(const Tensor& x, const MaybeTensor& weight, double eps) {
  return RowCall{kRmsNorm, x, {}, weight, {}, eps}.over_last_axes().normalized;
}

AddNormResult add_layer_norm(const Tensor& x, const Tensor& residual, const MaybeTensor& weight,
                             const MaybeTensor& bias, double eps) {
  return RowCall{kAddLayerNorm, x, residual, weight, bias, eps}.over_last_axes();
}

AddNormResult add_rms_norm(const Tensor& x, const Tensor& residual, const MaybeTensor& weight,
                           double eps) {
  return RowCall{kAddRmsNorm, x, residual, weight, {}, eps}.over_last_axes();
}

}  // namespace numweft::nn
