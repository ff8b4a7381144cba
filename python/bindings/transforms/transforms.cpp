// Gradients, loops and compilation, on flat lists of arrays. The package adds nested arguments.

#include <nanobind/stl/function.h>
#include <nanobind/stl/tuple.h>

#include "define.h"
#include "stand_ins.h"
#include "survey.h"
#include "trees.h"

namespace numweft::python {
namespace {

const nb::call_guard<nb::gil_scoped_release> kWithoutGil;

void bind_parameters(nb::module_& module, TensorClass& tensor) {
  nb::class_<HookHandle>(module, "HookHandle", "What `register_hook` gives.")
      .def("remove", [](const HookHandle& self) { self.remove(); }, "Takes the hook away.");
  tensor
      .def_prop_rw(
          "requires_grad", &Tensor::requires_grad,
          [](const Tensor& x, Argument<bool> required) {
            x.set_requires_grad(required.get("requires_grad"));
          },
          "Whether its operations are recorded. Set it on the arrays whose `grad` is wanted.")
      .def_prop_rw(
          "grad", [](const Tensor& x) { return without_gil([&] { return x.grad(); }); },
          [](const Tensor& x, Argument<MaybeTensor> given) {
            const MaybeTensor gradient = given.get("grad");
            without_gil([&] { x.set_grad(gradient); });
          },
          nb::for_setter(nb::arg().none()),
          "The sum of the gradients that `backward` has found, or None.")
      .def(
          "register_hook",
          [](const Tensor& x, std::function<nb::object(const Tensor&)> hook) {
            return x.register_hook([hook = std::move(hook)](const Tensor& gradient) {
              const nb::gil_scoped_acquire acquired;
              return Argument<MaybeTensor>{hook(gradient)}.get("register_hook");
            });
          },
          "hook"_a,
          "Calls `hook` with the gradient as soon as it is whole. It may return another.");
  // `define` would take the array for one that is written to.
  tensor.def(
      "backward",
      [](const Tensor& x, Argument<MaybeTensor> given, Argument<bool> retain_graph) {
        const MaybeTensor gradient = given.get("backward");
        const bool retains = retain_graph.get("backward");
        without_gil([&] { x.backward(gradient, retains); });
      },
      optional("gradient"), "retain_graph"_a = false,
      "Adds to the `grad` of each array that this one was computed from.");
  define(module, "stop_gradient", stop_gradient, "x"_a, "The same elements, as a constant.");
}

void bind_differentiation(nb::module_& scope) {
  scope.def(
      "value_and_grad",
      [](const ArrayFunction& f, const Tensors& primals) {
        ValueAndGrad result = value_and_grad(f)(primals);
        result.aux.insert(result.aux.begin(), result.value);
        return std::pair(std::move(result.aux), std::move(result.gradients));
      },
      kWithoutGil);
  scope.def("vjp", [](const ArrayFunction& f, const Tensors& primals) {
    VjpResult result = without_gil([&] { return vjp(f, primals); });
    const std::function<Tensors(const OptionalTensors&)> pullback =
        [inner = std::move(result.pullback)](const OptionalTensors& cotangents) {
          return without_gil([&] { return inner(cotangents); });
        };
    return std::pair(std::move(result.outputs), pullback);
  });
  scope.def(
      "jvp",
      [](const ArrayFunction& f, const Tensors& primals, const Tensors& tangents) {
        JvpResult result = jvp(f, primals, tangents);
        return std::pair(std::move(result.outputs), std::move(result.tangents));
      },
      kWithoutGil);
  scope.def(
      "jacfwd", [](const ArrayFunction& f, const Tensors& x) { return jacfwd(f)(x); }, kWithoutGil);
  scope.def(
      "jacrev", [](const ArrayFunction& f, const Tensors& x) { return jacrev(f)(x); }, kWithoutGil);
  scope.def(
      "vmap",
      [](const ArrayFunction& f, const Tensors& x, const std::vector<MaybeInteger>& axes) {
        return vmap(f, {.in_axes = axes})(x);
      },
      kWithoutGil);
  scope.def("checkpoint", [](const ArrayFunction& f) { checkpoint(f)({}); }, kWithoutGil);
  scope.def(
      "custom_vjp",
      [](const ArrayFunction& f,
         const std::function<std::pair<Tensors, Tensors>(const Tensors&)>& forward,
         const BackwardFunction& backward, const Tensors& inputs) {
        const auto both = [forward](const Tensors& x) {
          auto [outputs, residuals] = forward(x);
          return CustomForward{std::move(outputs), std::move(residuals)};
        };
        return custom_vjp(f, both, backward)(inputs);
      },
      kWithoutGil);

  // `with` blocks end in the reverse of the order in which they began on a thread.
  static thread_local std::vector<std::unique_ptr<NoGrad>> pauses;
  scope.def("pause", [] { pauses.push_back(std::make_unique<NoGrad>()); });
  scope.def("resume", [] {
    if (!pauses.empty()) pauses.pop_back();
  });
}

void bind_control(nb::module_& scope) {
  using Pair = std::pair<Tensors, Tensors>;
  scope.def(
      "scan",
      [](const std::function<Pair(const Tensors&, const Tensors&)>& f, const Tensors& init,
         const Tensors& xs, int64_t length, bool reverse) {
        const auto turn = [&](const Tensors& carry, const Tensors& x) {
          auto [next, ys] = f(carry, x);
          return ScanResult{std::move(next), std::move(ys)};
        };
        ScanResult result = scan(turn, init, xs, {length, reverse});
        return Pair(std::move(result.carry), std::move(result.ys));
      },
      kWithoutGil);
  scope.def("fori_loop", [](Argument<Operand> lower, Argument<Operand> upper,
                            const CountedFunction& body, const Tensors& init, Device device) {
    const Operand first = lower.get("fori_loop");
    const Operand end = upper.get("fori_loop");
    return without_gil([&] { return fori_loop(first, end, body, init, {device}); });
  });
  scope.def("while_loop", &while_loop, kWithoutGil);
  scope.def("cond", &cond, kWithoutGil);
}

void bind_compilation(nb::module_& scope) {
  scope.def("is_tracing", &detail::PlanCache::is_tracing);
  bind_survey(scope);
  bind_stand_ins(scope);
  nb::class_<Graph>(scope, "Graph")
      .def("__init__",
           [](Graph* self, const ArrayFunction& f) {
             new (self) Graph(without_gil([&] { return capture(f, {}); }));
           })
      .def(
          "replay", [](const Graph& self) { self.replay(); }, kWithoutGil)
      .def("outputs", [](const Graph& self) { return self.outputs(); });
}

}  // namespace

void bind_transforms(nb::module_& module, TensorClass& tensor) {
  bind_parameters(module, tensor);
  nb::module_ scope = area(module, "transforms");
  bind_differentiation(scope);
  bind_control(scope);
  bind_compilation(scope);
  bind_trees(scope);
}

}  // namespace numweft::python
