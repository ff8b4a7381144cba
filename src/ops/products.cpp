#include "numweft/products.h"

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/matmul_operation.h"

namespace numweft {
namespace {

MatmulKernel parse_kernel(const std::string& name) {
  const auto* found = std::ranges::find(kMatmulKernelNames, name);
  if (found == kMatmulKernelNames.end()) {
    fail<ValueError>(
        "matmul: unknown kernel {}; the names are simple, tiled, shared, wmma and wgmma",
        quote(name));
  }
  return static_cast<MatmulKernel>(found - kMatmulKernelNames.begin());
}

void check_precision(const std::string& name) {
  if (name != "full" && name != "fma" && name != "tf32") {
    fail<ValueError>("matmul: unknown precision {}; the names are full, fma and tf32", quote(name));
  }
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
      : attributes{.shape = {}, .out_dtype = bool_, .kernel = parse_kernel(options.kernel)} {
    check_precision(options.precision);
    if (&backend_of(x1) != &backend_of(x2)) {
      fail<ValueError>(
          "matmul: the arrays are on different devices: {} and {}; move one with to_device",
          x1.device(), x2.device());
    }
    find_shapes(x1.shape(), x2.shape());
    const DType common = promote("matmul", x1.dtype(), x2.dtype());
    attributes.out_dtype = options.out_dtype.value_or(options.out ? options.out->dtype() : common);
    check_same_kind("matmul", common, attributes.out_dtype);
    const DType dtype = input_dtype(common, attributes.out_dtype);
    inputs = {astype(x1, dtype, {.copy = false}), astype(x2, dtype, {.copy = false})};
    if (x1.ndim() == 1) inputs[0] = expand_dims(inputs[0], 0);
    if (x2.ndim() == 1) inputs[1] = expand_dims(inputs[1], 1);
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
      fail<ValueError>("matmul: the batch sizes do not broadcast: {} @ {}", a, b);
    }
    attributes.shape = result_shape;
    attributes.shape.push_back(a.size() > 1 ? a[a.size() - 2] : 1);
    attributes.shape.push_back(b.size() > 1 ? b.back() : 1);
    if (a.size() > 1) result_shape.push_back(a[a.size() - 2]);
    if (b.size() > 1) result_shape.push_back(b.back());
  }
};

}  // namespace

Tensor matmul(const Tensor& x1, const Tensor& x2, const MatmulOptions& options) {
  const Product product(x1, x2, options);
  const bool has_vector = product.result_shape.size() != product.attributes.shape.size();
  if (!options.out) {
    const Tensor result = apply_matmul("matmul", product.inputs, product.attributes);
    return has_vector ? reshape(result, product.result_shape) : result;
  }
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
  return squeeze(matmul(expand_dims(is_complex(a.dtype()) ? conj(a) : a, -2), expand_dims(b, -1)),
                 {-2, -1});
}

MatmulPlan explain_matmul(const Tensor& x1, const Tensor& x2, const MatmulOptions& options) {
  const Product product(x1, x2, options);
  return plan_matmul(product.inputs, product.attributes);
}

}  // namespace numweft
