// Matrix products.

#include "numweft/linalg.h"
#include "numweft/sorting.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

Results gemm(const Context& c) {
  const Tensor a = c.flag("transA") && c[0].ndim() > 1 ? c[0].mT() : c[0];
  const Tensor b = c.flag("transB") ? c.ranked(1, 2, 2).mT() : c.ranked(1, 2, 2);
  const double alpha = c.real("alpha", 1);
  const double beta = c.has(2) ? c.real("beta", 1) : 0;
  if (is_floating(a.dtype()) && alpha == 1 && (beta == 0 || beta == 1))
    return nn::linear(a, b.mT(), beta == 0 ? std::nullopt : c.optional(2));
  Tensor y = matmul(a, b, {.out_dtype = compute_dtype(a.dtype())});
  if (alpha != 1) y = y * alpha;
  if (beta != 0) y = y + (beta == 1 ? c[2] : widened(c[2]) * beta);
  return converted(y, a.dtype());
}

Results contraction(const Context& c) {
  std::string equation = c.text("equation");
  std::erase(equation, ' ');
  return converted(einsum(equation, c.arrays()), c[0].dtype());
}

/// The rows are sorted by their groups, which makes each group's rows one run.
Results grouped_product(const Context& c) {
  const Tensor x = c.ranked(0, 2, 2);
  const Tensor weights = c.flag("transB") ? c.ranked(1, 3, 3).mT() : c.ranked(1, 3, 3);
  const Tensor groups = converted(c.ranked(2, 2, 2), int64);
  const Dims shape{x.shape()[0], groups.shape()[1], weights.shape()[2]};
  if (element_count(shape) == 0) return zeros(shape, same_kind(x));
  const Tensor order = argsort(groups.reshape({-1}));
  const Tensor ends = searchsorted(take(groups, order), iota(c, weights.shape()[0]), {"right"});
  const Tensor sorted = grouped_matmul(take(x, floor_divide(order, shape[1]), 0), weights, ends);
  const Tensor y = take(sorted, argsort(order), 0).reshape(shape);
  return c.has(3) ? y + take(c[3], groups, 0) : y;
}

using C = const Context&;
constexpr Operator kRows[] = {
    {"Det", [](C c) -> Results { return converted(linalg::det(widened(c[0])), c[0].dtype()); }},
    {"Einsum", contraction},
    {"Gemm", gemm},
    {"GroupedMatMul", grouped_product},
    {"MatMul", [](C c) -> Results { return matmul(c[0], c[1]); }},
};

}  // namespace

Rows product_operators() { return kRows; }

}  // namespace numweft::onnx
