// Every elementwise function is bound from its record.

#include <algorithm>
#include <array>
#include <map>

#include "define.h"
#include "numweft/core/bindings.h"
#include "stand_ins.h"

namespace numweft::python {
namespace {

using detail::ElementwiseFunction;

const ElementwiseFunction* find_function(std::string_view name) {
  const auto functions = detail::elementwise_functions();
  return &*std::ranges::find_if(functions, [&](const ElementwiseFunction& function) {
    return function.name == name && function.area.empty();
  });
}

Tensor call(const ElementwiseFunction& function, std::span<const Operand> operands,
            const Tensor* out) {
  if (detail::is_brief(operands, out)) return function(operands, out);
  return without_gil([&] { return function(operands, out); });
}

/// Numbers are weak beside an array. Where there is none, they become arrays, which `arrays` keeps.
template <size_t kCount>
std::array<Operand, kCount> operands_of(const char* name,
                                        const std::array<Argument<Operand>, kCount>& given,
                                        Tensors& arrays) {
  std::array operands =
      std::apply([&](const auto&... each) { return std::array{each.get(name)...}; }, given);
  if (std::ranges::any_of(operands, &Operand::tensor)) return operands;
  for (const Argument<Operand>& number : given)
    arrays.push_back(Argument<Tensor>{number.object, number.among}.get(name));
  std::ranges::copy(arrays, operands.begin());
  return operands;
}

template <class... Operands>
auto caller(const ElementwiseFunction* function) {
  return [function](Argument<Operands>... given, Argument<MaybeDestination> out,
                    Argument<MaybeTensor> where, Argument<MaybeDType> dtype) {
    if ((is_stand_in(given.object) || ...) && where.object.is_none() && dtype.object.is_none())
      return nb::borrow<TensorObject>(
          call_with_stand_ins(function->area, function->name, {given.object...}, out.object));
    const char* const name = function->name.data();
    Tensors numbers;
    const std::array operands = operands_of(name, std::array{given...}, numbers);
    const MaybeDestination destination = out.get(name);
    if (where.object.is_none() && dtype.object.is_none())
      return result_or_out(call(*function, operands, destination ? &*destination : nullptr),
                           out.object);
    const detail::UfuncOptions options{destination, where.get(name), dtype.get(name)};
    return result_or_out(
        without_gil([&] { return detail::apply_ufunc(*function, operands, options); }), out.object);
  };
}

using OperandNames = std::array<const char*, 4>;

/// Operands are called x, or x1, x2 and so on, unless the standard, NumPy or SciPy says otherwise.
OperandNames operand_names(const ElementwiseFunction& function) {
  static const std::map<std::string_view, OperandNames> kNamed{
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
              optional("out"), nb::kw_only(), optional("where"), optional("dtype"), doc);
    nb::borrow<nb::list>(module.attr("_ufuncs"))
        .append(nb::make_tuple(scope.attr(name), function.arity));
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
    const Tensor* const out = form == Form::kInPlace ? self.p : nullptr;
    const auto with = [&](const auto& other) {
      using Pair = std::array<Operand, 2>;
      return call(*function, form == Form::kReflected ? Pair{other, *self.p} : Pair{*self.p, other},
                  out);
    };
    const Tensor* const array = as_tensor(given.object);
    if (array == nullptr && is_stand_in(given.object)) {
      const bool is_first = form != Form::kReflected;
      return nb::borrow<TensorObject>(call_with_stand_ins(
          "", function->name, {is_first ? self.h : given.object, is_first ? given.object : self.h},
          out != nullptr ? self.h : Py_None));
    }
    if (array == nullptr && takes_over_operators(given.object))
      return nb::borrow<TensorObject>(Py_NotImplemented);
    Tensor result = array != nullptr ? with(*array) : with(given.get(function->name.data()));
    return out != nullptr ? nb::borrow<TensorObject>(self.h)
                          : nb::steal<TensorObject>(nb::cast(std::move(result)).release());
  };
  // Without a description of its argument, nanobind takes a quicker way to the function.
  tensor.def(("__" + name + "__").c_str(), method, nb::is_operator());
}

/// `where` and `round`, which NumPy calls in a second way.
void bind_variants(nb::module_& module) {
  module.def(
      "where",
      [function = find_function("where")](Argument<Operand> condition, Argument<Operand> x1,
                                          Argument<Operand> x2, Argument<MaybeDestination> out) {
        if (x1.object.is_none() && x2.object.is_none() && out.object.is_none()) {
          return nb::borrow<TensorObject>(
              to_tuple(wrap("where", nonzero)({condition.object, condition.among})));
        }
        if (is_stand_in(condition.object) || is_stand_in(x1.object) || is_stand_in(x2.object))
          return nb::borrow<TensorObject>(call_with_stand_ins(
              "", "where", {condition.object, x1.object, x2.object}, out.object));
        Tensors numbers;
        const std::array operands = operands_of("where", std::array{condition, x1, x2}, numbers);
        const MaybeDestination destination = out.get("where");
        return result_or_out(call(*function, operands, destination ? &*destination : nullptr),
                             out.object);
      },
      "condition"_a, optional("x1"), optional("x2"), nb::kw_only(), optional("out"),
      "x1 where the condition holds, and x2 elsewhere. Without them, `nonzero` of the condition.");
  module.def(
      "round",
      giving_out(
          "round", +[](const Tensor& x, int64_t decimals,
                       const MaybeDestination& out) { return detail::round_to(x, decimals, out); }),
      "x"_a, "decimals"_a = 0, optional("out"),
      "The nearest number with so many decimals. A half goes to the even one.");
}

/// `a`, or if both are numbers an array of it, which `kept` keeps. They are compared with all their
/// digits where the device allows.
Operand with_an_array(const Operand& a, const Operand& b, Tensor& kept) {
  if (a.tensor() != nullptr || b.tensor() != nullptr) return a;
  const DType real = holds_dtype(default_device(), float64) ? float64 : float32;
  return kept = full({}, a.scalar(), {result_type(real, a.scalar())});
}

/// The functions that have parameters besides their operands.
void bind_bounds(nb::module_& module, TensorClass& tensor) {
  using Bound = std::optional<Operand>;
  using Number = std::optional<double>;
  const auto clip_arrays = giving_out(
      "clip", +[](const Tensor& x, const Bound& min, const Bound& max,
                  const MaybeDestination& out) { return clip(x, min, max, {out}); });
  const auto clipped = [clip_arrays](Argument<Tensor> x, Argument<Bound> min, Argument<Bound> max,
                                     Argument<MaybeDestination> out) {
    if (!is_stand_in(x.object) && !is_stand_in(min.object) && !is_stand_in(max.object))
      return clip_arrays(x, min, max, out);
    return nb::borrow<TensorObject>(
        call_with_stand_ins("", "clip", {x.object, min.object, max.object}, out.object));
  };
  const char* const doc = "x, brought within the bounds that are given. NaN wins.";
  module.def("clip", clipped, "x"_a, optional("min"), optional("max"), optional("out"), doc);
  tensor.def("clip", clipped, optional("min"), optional("max"), optional("out"), doc);
  define(module, "masked_fill", masked_fill, "x"_a, "mask"_a, "value"_a,
         "value where mask holds, and x elsewhere.");
  module.def(
      "nan_to_num",
      giving_out(
          "nan_to_num",
          +[](const Tensor& x, double nan, Number posinf, Number neginf,
              const MaybeDestination& out) { return nan_to_num(x, {nan, posinf, neginf, out}); }),
      "x"_a, nb::kw_only(), "nan"_a = 0.0, optional("posinf"), optional("neginf"), optional("out"),
      "x with numbers in place of NaN and the infinities: 0 and the ends of the dtype, unless "
      "given.");
  module.def("isclose",
             giving_out(
                 "isclose",
                 +[](const Operand& a, const Operand& b, double rtol, double atol, bool equal_nan,
                     const MaybeDestination& out) {
                   Tensor number;
                   return isclose(with_an_array(a, b, number), b, {rtol, atol, equal_nan, out});
                 }),
             "a"_a, "b"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, "equal_nan"_a = false, nb::kw_only(),
             optional("out"), "Whether abs(a - b) <= atol + rtol * abs(b).");
  define(
      module, "allclose",
      [](const Operand& a, const Operand& b, double rtol, double atol, bool equal_nan) {
        Tensor number;
        return allclose(with_an_array(a, b, number), b, {rtol, atol, equal_nan});
      },
      "a"_a, "b"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, "equal_nan"_a = false,
      "Whether isclose holds everywhere.");
}

}  // namespace

void bind_elementwise(nb::module_& module, TensorClass& tensor) {
  // The package gives these the methods of NumPy's ufuncs.
  module.attr("_ufuncs") = nb::list();
  for (const ElementwiseFunction& function : detail::elementwise_functions()) {
    if (function.name != "where" && function.name != "round") bind_function(module, function);
  }
  bind_variants(module);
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
    tensor.def(name.c_str(), [function = find_function(function_name)](const Tensor& x) {
      return call(*function, {{Operand(x)}}, nullptr);
    });
  }
}

}  // namespace numweft::python
