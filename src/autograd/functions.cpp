// The transforms that are made of `value_and_grad`, `vjp`, `jvp` and `vmap`.

#include "autograd/batched_draws.h"
#include "autograd/checks.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"

namespace numweft {
namespace {

ArrayFunction on_lists(UnaryFunction f) {
  return [f = std::move(f)](const Tensors& x) { return Tensors{f(x[0])}; };
}

UnaryFunction on_one(ArrayFunction f) {
  return [f = std::move(f)](const Tensor& x) { return f({x})[0]; };
}

/// `vmap` over the basis vectors of a Jacobian. All items share each random draw, because they are
/// derivatives of one call of the function.
ArrayFunction over_basis(ArrayFunction f, const VmapOptions& options = {}) {
  return autograd::vmap_drawing_below(0, std::move(f), options);
}

/// The standard basis for `x`: a batch of one-hot arrays of its shape, one for each element.
Tensor basis_for(std::string_view name, std::string_view role, const Tensor& x) {
  autograd::require_floating(name, role, x);
  if (is_complex(x.dtype()))
    fail<TypeError>("{}: {} is {}, but must be real", name, role, x.dtype());
  return eye(x.size(), {}, {.dtype = x.dtype(), .device = x.device()})
      .reshape(with_batch(x.size(), x.shape()));
}

}  // namespace

std::function<ValueAndGrad(const Tensors&)> value_and_grad(ScalarFunction f) {
  return value_and_grad(
      ArrayFunction([f = std::move(f)](const Tensors& x) { return Tensors{f(x)}; }));
}

ArrayFunction grad(ScalarFunction f) {
  return [both = value_and_grad(std::move(f))](const Tensors& x) { return both(x).gradients; };
}

UnaryFunction grad(UnaryFunction f) {
  return [both = value_and_grad(on_lists(std::move(f)))](const Tensor& x) {
    return both({x}).gradients[0];
  };
}

Tensor hvp(const UnaryFunction& f, const Tensor& x, const Tensor& v) {
  return jvp(on_lists(grad(f)), {x}, {v}).tangents[0];
}

Tensors hvp(const ScalarFunction& f, const Tensors& x, const Tensors& v) {
  return jvp(grad(f), x, v).tangents;
}

ArrayFunction jacfwd(ArrayFunction f) {
  return [f = std::move(f)](const Tensors& primals) {
    Tensors jacobians;
    autograd::RepeatedDraws draws;
    for (size_t i = 0; i < primals.size(); ++i) {
      draws.rewind();
      const auto of_one = [&](const Tensors& x) {
        Tensors arguments = primals;
        arguments[i] = x[0];
        return f(arguments);
      };
      const auto column = [&](const Tensors& tangent) {
        return jvp(of_one, {primals[i]}, tangent).tangents;
      };
      const Tensors columns =
          over_basis(column, {.out_axis = -1})({basis_for("jacfwd", "an argument", primals[i])});
      jacobians.resize(columns.size() * primals.size());
      for (size_t j = 0; j < columns.size(); ++j) {
        autograd::require_floating("jacfwd", "a result", columns[j]);
        jacobians[j * primals.size() + i] = columns[j].reshape(
            joined(columns[j].shape().slice(0, columns[j].ndim() - 1), primals[i].shape()));
      }
    }
    return jacobians;
  };
}

ArrayFunction jacrev(ArrayFunction f) {
  return [f = std::move(f)](const Tensors& primals) {
    const VjpResult linear = vjp(f, primals);
    Tensors jacobians;
    for (size_t j = 0; j < linear.outputs.size(); ++j) {
      const auto row = [&](const Tensors& cotangent) {
        OptionalTensors cotangents(linear.outputs.size());
        cotangents[j] = cotangent[0];
        return linear.pullback(cotangents);
      };
      for (const Tensor& rows :
           over_basis(row)({basis_for("jacrev", "a result", linear.outputs[j])})) {
        jacobians.push_back(
            rows.reshape(joined(linear.outputs[j].shape(), rows.shape().slice(1, rows.ndim()))));
      }
    }
    return jacobians;
  };
}

UnaryFunction jacfwd(UnaryFunction f) { return on_one(jacfwd(on_lists(std::move(f)))); }
UnaryFunction jacrev(UnaryFunction f) { return on_one(jacrev(on_lists(std::move(f)))); }
UnaryFunction hessian(UnaryFunction f) { return jacfwd(jacrev(std::move(f))); }
UnaryFunction checkpoint(UnaryFunction f) { return on_one(checkpoint(on_lists(std::move(f)))); }
UnaryFunction vmap(UnaryFunction f, const VmapOptions& options) {
  return on_one(vmap(on_lists(std::move(f)), options));
}

}  // namespace numweft
