// Every elementwise function is bound from its record.

#include <algorithm>
#include <array>
#include <map>

#include "define.h"

namespace numweft::python {
namespace {

using detail::ElementwiseFunction;

const ElementwiseFunction* find_function(std::string_view name) {
  const auto functions = detail::elementwise_functions();
  return &*std::ranges::find_if(functions, [&](const ElementwiseFunction& function) {
    return function.name == name && function.area.empty();
  });
}

template <class... Operands>
auto caller(const ElementwiseFunction* function) {
  return [function](Argument<Operands>... given, Argument<MaybeTensor> out) {
    const char* const name = function->name.data();
    const std::array operands{given.get(name)...};
    const MaybeTensor destination = out.get(name);
    Tensor result =
        without_gil([&] { return (*function)(operands, destination ? &*destination : nullptr); });
    return nb::borrow<nb::typed<nb::object, Tensor>>(destination ? nb::borrow(out.object)
                                                                 : nb::cast(std::move(result)));
  };
}

using OperandNames = std::array<const char*, 4>;

/// Operands are called x, or x1, x2 and so on, unless the standard, NumPy or SciPy says otherwise.
OperandNames operand_names(const ElementwiseFunction& function) {
  static const std::map<std::string_view, OperandNames> kNamed{
      {"where", {"condition", "x1", "x2"}},
      {"angle", {"z"}},
      {"beta", {"a", "b"}},
      {"betainc", {"a", "b", "x"}},
      {"betaincinv", {"a", "b", "y"}},
      {"ellipe", {"m"}},
      {"ellipk", {"m"}},
      {"erfinv", {"y"}},
      {"eval_legendre", {"n", "x"}},
      {"gammainc", {"a", "x"}},
      {"gammaincc", {"a", "x"}},
      {"gammaincinv", {"a", "y"}},
      {"hyp1f1", {"a", "b", "x"}},
      {"hyp2f1", {"a", "b", "c", "x"}},
      {"lpmv", {"m", "v", "x"}},
      {"sph_harm_y", {"n", "m", "theta", "phi"}},
  };
  if (kNamed.contains(function.name)) return kNamed.at(function.name);
  return function.arity == 1 ? OperandNames{"x"} : OperandNames{"x1", "x2", "x3", "x4"};
}

template <size_t>
using OperandAt = Operand;

void bind_function(nb::module_& module, const ElementwiseFunction& function) {
  nb::module_ scope = area(module, std::string(function.area));
  // The records' texts are literals, so they end in a zero.
  const char* const name = function.name.data();
  const char* const doc = function.doc.data();
  const std::array names = operand_names(function);
  const auto define_with = [&]<size_t... kPlaces>(std::index_sequence<kPlaces...>) {
    scope.def(name, caller<OperandAt<kPlaces>...>(&function), nb::arg(names[kPlaces])...,
              nb::kw_only(), optional("out"), doc);
  };
  if (function.arity == 1) define_with(std::make_index_sequence<1>());
  if (function.arity == 2) define_with(std::make_index_sequence<2>());
  if (function.arity == 3) define_with(std::make_index_sequence<3>());
  if (function.arity == 4) define_with(std::make_index_sequence<4>());
}

enum class Form : uint8_t { kPlain, kReflected, kInPlace };

void bind_operator(TensorClass& tensor, const std::string& name, const char* function_name,
                   Form form) {
  const ElementwiseFunction* function = find_function(function_name);
  const auto method = [function, form](nb::pointer_and_handle<Tensor> self,
                                       Argument<Operand> given) {
    using Result = nb::typed<nb::object, Tensor>;
    // Another type gets its turn, but NumPy's would copy our array to the host, or compare
    // identities.
    const nb::handle other = given.object;
    if (as_tensor(other) == nullptr && !as_scalar(other) && !is_sequence(other) &&
        (!nb::hasattr(other, "__array__") || takes_over_operators(other))) {
      return nb::borrow<Result>(Py_NotImplemented);
    }
    std::array operands{Operand(*self.p), given.get(function->name.data())};
    if (form == Form::kReflected) std::swap(operands[0], operands[1]);
    Tensor result = without_gil(
        [&] { return (*function)(operands, form == Form::kInPlace ? self.p : nullptr); });
    return nb::borrow<Result>(form == Form::kInPlace ? nb::borrow(self.h)
                                                     : nb::cast(std::move(result)));
  };
  tensor.def(("__" + name + "__").c_str(), method, nb::arg().none());
}

/// `wrap`, for a function whose last parameter is `out`. It gives that very object back.
template <class... Parameters>
auto giving_out(const char* name, Tensor (*function)(Parameters...)) {
  return [call = wrap(name, function)](Argument<std::decay_t<Parameters>>... arguments) {
    Tensor result = call(arguments...);
    const nb::handle out = std::array{nb::handle(arguments.object)...}.back();
    return nb::borrow<nb::typed<nb::object, Tensor>>(out.is_none() ? nb::cast(std::move(result))
                                                                   : nb::borrow(out));
  };
}

/// The functions that have parameters besides their operands.
void bind_bounds(nb::module_& module, TensorClass& tensor) {
  using Bound = std::optional<Operand>;
  using Number = std::optional<double>;
  const auto clipped = giving_out(
      "clip", +[](const Tensor& x, const Bound& min, const Bound& max, const MaybeTensor& out) {
        return clip(x, min, max, {out});
      });
  const char* const doc = "x, brought within the bounds that are given. NaN wins.";
  module.def("clip", clipped, "x"_a, optional("min"), optional("max"), nb::kw_only(),
             optional("out"), doc);
  tensor.def("clip", clipped, optional("min"), optional("max"), nb::kw_only(), optional("out"),
             doc);
  define(module, "masked_fill", masked_fill, "x"_a, "mask"_a, "value"_a,
         "value where mask holds, and x elsewhere.");
  module.def(
      "nan_to_num",
      giving_out(
          "nan_to_num",
          +[](const Tensor& x, double nan, Number posinf, Number neginf, const MaybeTensor& out) {
            return nan_to_num(x, {nan, posinf, neginf, out});
          }),
      "x"_a, nb::kw_only(), "nan"_a = 0.0, optional("posinf"), optional("neginf"), optional("out"),
      "x with numbers in place of NaN and the infinities: 0 and the ends of the dtype, unless "
      "given.");
  module.def(
      "isclose",
      giving_out(
          "isclose",
          +[](const Operand& a, const Operand& b, double rtol, double atol, bool equal_nan,
              const MaybeTensor& out) { return isclose(a, b, {rtol, atol, equal_nan, out}); }),
      "a"_a, "b"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, "equal_nan"_a = false, nb::kw_only(),
      optional("out"), "Whether abs(a - b) <= atol + rtol * abs(b).");
  define(
      module, "allclose",
      [](const Operand& a, const Operand& b, double rtol, double atol, bool equal_nan) {
        return allclose(a, b, {rtol, atol, equal_nan});
      },
      "a"_a, "b"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, "equal_nan"_a = false,
      "Whether isclose holds everywhere.");
}

}  // namespace

void bind_elementwise(nb::module_& module, TensorClass& tensor) {
  for (const ElementwiseFunction& function : detail::elementwise_functions())
    bind_function(module, function);

  bind_bounds(module, tensor);

  using Names = std::pair<std::string, const char*>;
  for (const auto& [name, function] : {Names{"add", "add"},
                                       {"sub", "subtract"},
                                       {"mul", "multiply"},
                                       {"truediv", "divide"},
                                       {"floordiv", "floor_divide"},
                                       {"mod", "remainder"},
                                       {"pow", "pow"},
                                       {"and", "bitwise_and"},
                                       {"or", "bitwise_or"},
                                       {"xor", "bitwise_xor"},
                                       {"lshift", "bitwise_left_shift"},
                                       {"rshift", "bitwise_right_shift"}}) {
    bind_operator(tensor, name, function, Form::kPlain);
    bind_operator(tensor, "r" + name, function, Form::kReflected);
    bind_operator(tensor, "i" + name, function, Form::kInPlace);
  }
  for (const auto& [name, function] : {Names{"eq", "equal"},
                                       {"ne", "not_equal"},
                                       {"lt", "less"},
                                       {"le", "less_equal"},
                                       {"gt", "greater"},
                                       {"ge", "greater_equal"}}) {
    bind_operator(tensor, name, function, Form::kPlain);
  }
  tensor.attr("__hash__") = nb::none();
  for (const auto& [name, function_name] : {Names{"__neg__", "negative"},
                                            {"__pos__", "positive"},
                                            {"__abs__", "abs"},
                                            {"__invert__", "bitwise_invert"}}) {
    tensor.def(
        name.c_str(),
        [function = find_function(function_name)](const Tensor& x) {
          return (*function)({{Operand(x)}}, nullptr);
        },
        nb::call_guard<nb::gil_scoped_release>());
  }
}

}  // namespace numweft::python
