#include "numweft/products.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/recording.h"
#include "core/transform.h"
#include "ir/arithmetic.h"
#include "ir/dot_product.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/matmul/block_scales.h"
#include "ops/matmul/matmul_names.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/matmul/weight_operations.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

Semiring parse_semiring(const std::string& name) {
  // On bools, the plain product is the first.
  return static_cast<Semiring>(
      choice_of("semiring_matmul", "semiring", name,
                {"or_and", "min_plus", "max_plus", "max_min", "min_max", "plus_max"}));
}

/// The dtype that the inputs need for their sums to be as wide as a result of `out_dtype`.
DType input_dtype(DType common, DType out_dtype) {
  const DType accumulator = accumulator_dtype(common);
  if (out_dtype == common || (is_real_float(accumulator) && is_narrow_float(out_dtype))) {
    return common;
  }
  const DType wider = promote("matmul", accumulator, compute_dtype(out_dtype));
  return wider == accumulator ? common : wider;
}

/// A call of `matmul`, checked, with its vectors made matrices.
struct Product {
  std::array<Tensor, 2> inputs;
  MatmulAttributes attributes;
  /// What the caller sees: the vectors' axes are gone again.
  Dims result_shape;

  Product(const Tensor& x1, const Tensor& x2, const MatmulOptions& options)
      : attributes{.shape = {},
                   .out_dtype = bool_,
                   .precision = parse_precision("matmul", options.precision)} {
    parse_kernel(options.kernel, attributes);
    if (&backend_of(x1) != &backend_of(x2)) require_device("matmul", x1.device(), x2.device());
    find_shapes(x1.shape(), x2.shape());
    const DType common = product_dtype("matmul", x1.dtype(), x2.dtype());
    attributes.out_dtype = options.out_dtype.value_or(options.out ? options.out->dtype() : common);
    check_same_kind("matmul", common, attributes.out_dtype);
    const DType dtype = input_dtype(common, attributes.out_dtype);
    inputs = {astype(x1, dtype, {.copy = false}), astype(x2, dtype, {.copy = false})};
    if (x1.ndim() == 1) inputs[0] = expand_dims(inputs[0], 0);
    if (x2.ndim() == 1) inputs[1] = expand_dims(inputs[1], 1);
  }

  Tensor without_vector_axes(const Tensor& result) const {
    return result_shape.size() != attributes.shape.size() ? reshape(result, result_shape) : result;
  }

  /// Whether a registered product can be called with no copy of its result.
  bool goes_straight_outside() const {
    return attributes.outside != nullptr && Tracer::active() == nullptr &&
           std::ranges::all_of(inputs,
                               [](const Tensor& x) { return x.size() > 0 && !root_of(x).tag; });
  }

 private:
  void find_shapes(const Dims& a, const Dims& b) {
    if (a.empty() || b.empty()) {
      fail<ValueError>("matmul: needs at least one dimension on each side: {} @ {}", a, b);
    }
    if (a.back() != b[std::max(b.size() - 2, 0)]) {
      fail<ValueError>("matmul: inner sizes differ: {} @ {}", a, b);
    }
    const auto batch_of = [](const Dims& x) { return x.slice(0, std::max(x.size() - 2, 0)); };
    result_shape = batch_of(a);
    if (!broadcast_into(result_shape, batch_of(b))) {
      fail<ValueError>("matmul: the batch sizes could not be broadcast together: {} @ {}", a, b);
    }
    attributes.shape = result_shape;
    attributes.shape.push_back(a.size() > 1 ? a[a.size() - 2] : 1);
    attributes.shape.push_back(b.size() > 1 ? b.back() : 1);
    if (a.size() > 1) result_shape.push_back(a[a.size() - 2]);
    if (b.size() > 1) result_shape.push_back(b.back());
  }
};

/// A scale as an array that has a size of 1 along `other_axis` of the result.
Tensor scale_for(std::string_view name, const Operand& scale, const Dims& shape, int other_axis,
                 const Tensor& like) {
  if (scale.tensor() == nullptr)
    return full({}, scale.scalar(), {like.dtype() == float64 ? float64 : float32, like.device()});
  const Tensor& x = *scale.tensor();
  Dims wanted = shape;
  wanted[shape.size() + other_axis] = 1;
  if (!is_real_float(x.dtype()))
    fail<TypeError>("scaled_matmul: {} must be a real float, not {}", name, x.dtype());
  if (!broadcasts_to(x.shape(), wanted))
    fail<ValueError>("scaled_matmul: {} has shape {}, but must be one number or broadcast to {}",
                     name, x.shape(), wanted);
  return x;
}

const ir::Formula& scaling(DType sums, DType scale_a, DType scale_b) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(sums, scale_a, scale_b), [&] {
    return ir::make_formula("scaled_matmul", {sums, scale_a, scale_b}, [&](const ir::Values& x) {
      return ir::Values{x[0] * ir::cast(x[1], sums) * ir::cast(x[2], sums)};
    });
  });
}

/// The product, if it is of a few rows and a narrower matrix that need not be copied.
std::optional<Tensor> with_narrow_weights(const Tensor& x1, const Tensor& x2,
                                          const MatmulOptions& options) {
  if (x1.dtype() == x2.dtype() || x1.ndim() == 0 || x2.ndim() != 2 ||
      x1.shape().back() != x2.shape()[0] || options.out || !options.kernel.empty())
    return std::nullopt;
  const DType dtype = product_dtype("matmul", x1.dtype(), x2.dtype());
  MatmulAttributes attributes{.shape = x1.shape(),
                              .out_dtype = options.out_dtype.value_or(dtype),
                              .precision = parse_precision("matmul", options.precision)};
  if (!converts_as_it_loads(x1, x2.mT(), dtype, attributes.out_dtype)) return std::nullopt;
  attributes.shape.back() = x2.shape()[1];
  return apply_weight_product("matmul", {converted(x1, dtype), x2.mT()}, attributes);
}

}  // namespace

Tensor scaled_matmul(const Tensor& a, const Tensor& b, const Operand& scale_a,
                     const Operand& scale_b, const ScaledMatmulOptions& options) {
  if (a.ndim() < 2 || b.ndim() < 2)
    fail<ValueError>("scaled_matmul: takes matrices, not {} and {}", a.shape(), b.shape());
  if (is_complex(a.dtype()) || is_complex(b.dtype()) || !is_real_float(options.out_dtype))
    fail<TypeError>("scaled_matmul: takes real factors and gives a real float, not {}, {} and {}",
                    a.dtype(), b.dtype(), options.out_dtype);
  if (has_block_scales(a, b, scale_a, scale_b))
    return block_scaled_matmul(a, b, scale_a, scale_b, options.out_dtype);
  const bool has_floats = is_floating(a.dtype()) || is_floating(b.dtype());
  // The products of wider integers would wrap.
  if (!has_floats && (itemsize(a.dtype()) > 1 || itemsize(b.dtype()) > 1)) {
    const DType work = compute_dtype(options.out_dtype);
    return scaled_matmul(converted(a, work), converted(b, work), scale_a, scale_b, options);
  }
  // float16 holds every 8-bit float.
  const auto factor = [&](const Tensor& x) {
    return is_float8(x.dtype()) && a.dtype() != b.dtype() ? x.astype(float16) : x;
  };
  Product product(factor(a), factor(b), {.out_dtype = has_floats ? options.out_dtype : int32});
  const Tensors inputs{product.inputs[0], product.inputs[1],
                       scale_for("scale_a", scale_a, product.result_shape, -1, product.inputs[0]),
                       scale_for("scale_b", scale_b, product.result_shape, -2, product.inputs[0])};
  if (!has_floats) {
    const Tensor sums = apply_matmul("scaled_matmul", product.inputs, product.attributes);
    return converted(sums.astype(float32) * widened(inputs[2]) * widened(inputs[3]),
                     options.out_dtype);
  }
  if (is_float8(inputs[0].dtype())) product.attributes.precision = Precision::kReduced;
  product.attributes.epilogue =
      &scaling(accumulator_dtype(inputs[0].dtype()), inputs[2].dtype(), inputs[3].dtype());
  return apply_matmul("scaled_matmul", inputs, product.attributes);
}

Tensor semiring_matmul(const Tensor& a, const Tensor& b, const std::string& semiring) {
  const Semiring chosen = parse_semiring(semiring);
  if (chosen == Semiring::kPlusTimes) return matmul(converted(a, bool_), converted(b, bool_));
  const DType dtype = promote("semiring_matmul", a.dtype(), b.dtype());
  if (dtype == bool_ || is_complex(dtype))
    fail<TypeError>("semiring_matmul: {} takes integers and real floats, not {}", semiring, dtype);
  const DType work = accumulator_dtype(dtype);
  Product product(converted(a, work), converted(b, work), {});
  product.attributes.semiring = chosen;
  Tensor result = apply_matmul("semiring_matmul", product.inputs, product.attributes);
  // The total of no terms is the end of the narrow dtype's range.
  if (a.shape().back() == 0) result = full_like(result, identity_of(chosen, dtype));
  return product.without_vector_axes(converted(result, dtype));
}

Tensor matmul(const Tensor& x1, const Tensor& x2, const MatmulOptions& options) {
  if (std::optional<Tensor> result = with_narrow_weights(x1, x2, options)) return *result;
  const Product product(x1, x2, options);
  if (product.attributes.outside != nullptr && Tracer::active() != nullptr)
    Tracer::active()->give_up("calls a registered product");
  if (!options.out) {
    return product.without_vector_axes(
        product.goes_straight_outside()
            ? converted(multiply_outside(product.inputs, product.attributes),
                        product.attributes.out_dtype)
            : apply_matmul("matmul", product.inputs, product.attributes));
  }
  const bool has_vector = product.result_shape.size() != product.attributes.shape.size();
  const Tensor& out = *options.out;
  if (out.shape() != product.result_shape) {
    fail<ValueError>("matmul: out has shape {}, but {} @ {} gives {}", out.shape(), x1.shape(),
                     x2.shape(), product.result_shape);
  }
  check_same_kind("matmul", product.attributes.out_dtype, out.dtype());
  const Tensor matrices = has_vector ? reshape(out, product.attributes.shape) : out;
  apply_matmul("matmul", product.inputs, product.attributes, &matrices);
  return out;
}

Tensor tensordot(const Tensor& x1, const Tensor& x2, const Dims& axes1, const Dims& axes2) {
  // With the named axes last, in the order in which they are named.
  const auto arrange = [](const Tensor& x, const Dims& axes) {
    Dims order = axes_last(x.ndim(), axis_mask("tensordot", axes, x.ndim()))
                     .slice(0, x.ndim() - axes.size());
    for (const int64_t axis : axes) order.push_back(normalize_axis("tensordot", axis, x.ndim()));
    return permute_dims(x, order);
  };
  const Tensor a = arrange(x1, axes1);
  const Tensor b = arrange(x2, axes2);
  Dims rows = a.shape().slice(0, a.ndim() - axes1.size());
  const Dims columns = b.shape().slice(0, b.ndim() - axes2.size());
  const Dims summed = a.shape().slice(rows.size(), a.ndim());
  if (summed != b.shape().slice(columns.size(), b.ndim())) {
    fail<ValueError>("tensordot: axes {} of {} and axes {} of {} differ in size", axes1, x1.shape(),
                     axes2, x2.shape());
  }
  const Tensor product = matmul(a.reshape({element_count(rows), element_count(summed)}),
                                b.reshape({element_count(columns), element_count(summed)}).mT());
  rows.append(columns.span());
  return product.reshape(rows);
}

Tensor tensordot(const Tensor& x1, const Tensor& x2, int64_t axes) {
  if (axes < 0 || axes > std::min(x1.ndim(), x2.ndim())) {
    fail<ValueError>("tensordot: cannot sum over {} axes of {} and {}", axes, x1.shape(),
                     x2.shape());
  }
  Dims last;
  Dims first;
  for (int64_t i = 0; i < axes; ++i) {
    last.push_back(i - axes);
    first.push_back(i);
  }
  return tensordot(x1, x2, last, first);
}

Tensor vecdot(const Tensor& x1, const Tensor& x2, int64_t axis) {
  const Tensor a = moveaxis(x1, normalize_axis("vecdot", axis, x1.ndim()), -1);
  const Tensor b = moveaxis(x2, normalize_axis("vecdot", axis, x2.ndim()), -1);
  if (a.shape().back() != b.shape().back()) {
    fail<ValueError>("vecdot: axis {} of {} and of {} differs in size", axis, x1.shape(),
                     x2.shape());
  }
  // A product would need a conjugated copy.
  if (is_complex(a.dtype()) && a.dtype() == b.dtype() && a.shape() == b.shape())
    return apply_reduce("vecdot", {{a, b}},
                        {&ir::dot_product(a.dtype(), true), 1U << (a.ndim() - 1), false});
  return squeeze(matmul(expand_dims(is_complex(a.dtype()) ? conj(a) : a, -2), expand_dims(b, -1)),
                 {-2, -1});
}

MatmulPlan explain_matmul(const Tensor& x1, const Tensor& x2, const MatmulOptions& options) {
  const Product product(x1, x2, options);
  if (product.attributes.outside != nullptr) return {options.kernel, "a registered product"};
  return plan_matmul(product.inputs, product.attributes);
}

}  // namespace numweft
