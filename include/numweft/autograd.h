#pragma once

// Transforms of functions. They nest in any order, and to any depth. Inside one that
// differentiates, the arguments are read-only. The gradient of a complex array is d/d(real) + i
// d/d(imag).

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "numweft/tensor.h"

namespace numweft {

using UnaryFunction = std::function<Tensor(const Tensor&)>;
/// A function that returns one real number, as an array of one element.
using ScalarFunction = std::function<Tensor(const Tensors&)>;

struct ValueAndGrad {
  Tensor value;
  /// One for each argument.
  Tensors gradients;
  /// The function's results after the first.
  Tensors aux{};
};

NUMWEFT_API UnaryFunction grad(UnaryFunction f);
NUMWEFT_API ArrayFunction grad(ScalarFunction f);
NUMWEFT_API std::function<ValueAndGrad(const Tensors&)> value_and_grad(ScalarFunction f);
/// Differentiates the first result, and passes the others on.
NUMWEFT_API std::function<ValueAndGrad(const Tensors&)> value_and_grad(ArrayFunction f);

struct VjpResult {
  Tensors outputs;
  /// Maps a cotangent for each output to a cotangent for each primal. It may be called many times.
  std::function<Tensors(const OptionalTensors&)> pullback;
};

NUMWEFT_API VjpResult vjp(const ArrayFunction& f, const Tensors& primals);

struct JvpResult {
  Tensors outputs;
  Tensors tangents;
};

NUMWEFT_API JvpResult jvp(const ArrayFunction& f, const Tensors& primals, const Tensors& tangents);

/// The Hessian of `f` at `x`, times `v`.
NUMWEFT_API Tensor hvp(const UnaryFunction& f, const Tensor& x, const Tensor& v);
NUMWEFT_API Tensors hvp(const ScalarFunction& f, const Tensors& x, const Tensors& v);

// A Jacobian has the axes of the result, and then those of the argument. For lists, there is one
// for each argument of the first result, then for each of the second, and so on.
/// The Jacobian by forward mode, for real arguments. It is faster than `jacrev` where the arguments
/// have fewer elements than the results.
NUMWEFT_API UnaryFunction jacfwd(UnaryFunction f);
NUMWEFT_API ArrayFunction jacfwd(ArrayFunction f);
/// The Jacobian by reverse mode, for a function with real results.
NUMWEFT_API UnaryFunction jacrev(UnaryFunction f);
NUMWEFT_API ArrayFunction jacrev(ArrayFunction f);
NUMWEFT_API UnaryFunction hessian(UnaryFunction f);

struct VmapOptions {
  /// For each argument, the axis of the batch, or none if all items share it. Empty is 0 for all.
  std::vector<std::optional<int64_t>> in_axes{};
  /// Where the batch goes in each result.
  int64_t out_axis = 0;
};

/// Vectorises `f` over a batch. Each of its operations runs once, on the whole batch.
NUMWEFT_API UnaryFunction vmap(UnaryFunction f, const VmapOptions& options = {});
NUMWEFT_API ArrayFunction vmap(ArrayFunction f, const VmapOptions& options = {});

/// Rematerialisation: the intermediate results of `f` are not kept for the backward pass, but are
/// recomputed during it.
NUMWEFT_API UnaryFunction checkpoint(UnaryFunction f);
NUMWEFT_API ArrayFunction checkpoint(ArrayFunction f);

struct CustomForward {
  Tensors outputs;
  /// What the backward function needs.
  Tensors residuals;
};
using ForwardFunction = std::function<CustomForward(const Tensors& inputs)>;
/// Gives a cotangent for each input.
using BackwardFunction =
    std::function<OptionalTensors(const Tensors& residuals, const Tensors& cotangents)>;

/// Gives `f` a custom derivative. When it is differentiated, `forward` runs in its place, and
/// `backward` computes the cotangents.
NUMWEFT_API ArrayFunction custom_vjp(ArrayFunction f, ForwardFunction forward,
                                     BackwardFunction backward);

/// The same elements, as a constant.
NUMWEFT_API Tensor stop_gradient(const Tensor& x);

/// While it lives, this thread records nothing for `backward`, nor for a `grad` that has begun.
class NUMWEFT_API NoGrad {
 public:
  NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  uint64_t previous_;
};

}  // namespace numweft
