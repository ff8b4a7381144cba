#include "ir/derivative.h"

#include <algorithm>
#include <bit>
#include <numbers>

#include "base/errors.h"
#include "ir/arithmetic.h"

namespace numweft::ir {
namespace {

using std::numbers::ln2;

void add_to(Value& sum, Value term) {
  if (term.exists()) sum = sum.exists() ? sum + term : term;
}

/// `t` times the derivative of the named function with respect to argument `which`. `y` is its
/// value.
Value through_function(Function function, const Values& args, size_t which, Value y, Value t) {
  const Value x = args[0];
  const Value other = args.back();
  switch (function) {
    case Function::floor:
    case Function::ceil:
    case Function::trunc:
    case Function::rint: return {};
    case Function::fabs: return select(x == 0, 0, select(x < 0, -t, t));
    case Function::cbrt: return t / (y * y * 3);
    case Function::exp2: return t * y * ln2;
    case Function::log2: return t / (x * ln2);
    case Function::log10: return t / (x * std::numbers::ln10);
    case Function::erfc: return t * (exp(-(x * x)) * (-2 * std::numbers::inv_sqrtpi));
    case Function::hypot: return t * (args[which] / select(y == 0, 1, y));
    case Function::atan2: {
      const Value radius = hypot(x, other);
      const Value divisor = select(radius == 0, 1, radius);
      return t * ((which == 0 ? other : -x) / divisor / divisor);
    }
    case Function::fmod: return which == 0 ? t : t * rint((y - x) / other);
    case Function::pow:
      // At a base of 0 the general formulas would give 0 times infinity, so 1 is substituted for
      // the base.
      return which == 0 ? t * (other * pow(select((x == 0) & (other == 0), 1, x), other - 1))
                        : t * (y * log(select((x == 0) & (other >= 0), 1, x)));
    default: {
      const auto [term, is_reciprocal] =
          elementary_derivative(function, x, {sqrt, exp, sin, cos, tan, tanh});
      return is_reciprocal ? t / term : t * term;
    }
  }
}

/// Emits a formula's nodes into another program, and gives the linear map (the local derivative)
/// along each edge between them.
class Linearization {
 public:
  Linearization(const Formula& formula, const Values& inputs, const std::vector<bool>& varying)
      : formula_(formula.with_custom_derivatives()),
        values_(formula_.emit_nodes(*inputs[0].builder, inputs)) {
    // The chain rule cannot pass through a bitcast or a loop. Track the values that come from one,
    // and refuse a floating output that depends on them, whose derivative would silently be wrong.
    std::vector<bool> holds_bits;
    for (const Node& node : formula_.nodes) {
      bool varies = node.op == Op::kInput && varying[node.immediate];
      bool from_bits = false;
      for (size_t i = first_operand(node); i < node.args.size(); ++i) {
        varies = varies || varies_[node.args[i]];
        from_bits = from_bits || holds_bits[node.args[i]];
      }
      holds_bits.push_back(
          node.type != bool_ &&
          (from_bits || (varies && (node.op == Op::kBitcast || node.op == Op::kRepeat))));
      varies_.push_back(varies && is_floating(node.type));
    }
    if (std::ranges::any_of(formula_.outputs,
                            [&](int id) { return holds_bits[id] && is_floating(type_of(id)); })) {
      fail<TypeError>("{}: has no derivative; put stop_gradient around its operands", formula.name);
    }
  }

  const Formula& formula() const { return formula_; }
  bool varies(int id) const { return varies_[id]; }
  DType type_of(int id) const { return compute_dtype(formula_.nodes[id].type); }
  /// The first argument that derivatives flow through. Argument 0 of a custom derivative is the
  /// wrapped value, whose own computation is ignored.
  static size_t first_operand(const Node& node) { return node.op == Op::kCustomDerivative ? 1 : 0; }

  /// Maps the tangent `t` of argument `which` to its term in the node's tangent. If `backwards`, it
  /// maps the node's cotangent to that argument's. Sums over rows are left to the caller.
  Value along(int id, size_t which, Value t, bool backwards) const {
    const Node& node = formula_.nodes[id];
    Values x;
    for (const int arg : node.args) x.push_back(values_[arg]);
    const Value y = values_[id];
    const DType target = type_of(backwards ? node.args[which] : id);
    switch (node.op) {
      case Op::kCast: return cast(t, target);
      case Op::kSelect: return which == 1 ? select(x[0], t, 0) : select(x[0], 0, t);
      case Op::kComplex: return backwards ? part(t, which == 0) : joined(t, which == 0);
      case Op::kReal:
      case Op::kImag:
        return backwards ? joined(t, node.op == Op::kReal) : part(t, node.op == Op::kReal);
      case Op::kNegate: return -t;
      case Op::kSubtract: return which == 0 ? t : -t;
      case Op::kMultiply:
      case Op::kFma: return which == 2 ? t : t * x[1 - which];
      case Op::kDivide: return which == 0 ? t / x[1] : -(t * (y / x[1]));
      case Op::kMinimum:
      case Op::kMaximum:
        return select(x[0] == x[1], t * 0.5, select((x[which] == y) | isnan(x[which]), t, 0));
      case Op::kRowMax: return select(x[0] == y, t / row_sum(cast(x[0] == y, target)), 0);
      case Op::kFunction:
        return through_function(static_cast<Function>(node.immediate), x, which, y, t);
      case Op::kCustomDerivative: {
        if (node.immediate == 0) return cast(t, target);
        const Value slope =
            std::bit_cast<Partials>(node.immediate)({x.begin() + 1, x.end()})[which - 1];
        if (!slope.exists()) return {};
        if (slope.id < 0)
          fail<TypeError>("{}: has no derivative in operand {}; put stop_gradient around it",
                          formula_.name, which);
        return t * (backwards && is_complex(target) ? complex(real(slope), -imag(slope)) : slope);
      }
      default: return t;
    }
  }

 private:
  static Value part(Value z, bool is_real) { return is_real ? real(z) : imag(z); }
  static Value joined(Value t, bool is_real) {
    return is_real ? complex(t, like(t, 0)) : complex(like(t, 0), t);
  }

  const Formula& formula_;
  Values values_;
  std::vector<bool> varies_;
};

}  // namespace

Derivative elementary_derivative(Function function, Value x, const ElementaryFunctions& with) {
  const auto reciprocal_of = [](Value term) { return Derivative{term, true}; };
  // The builder gives equal nodes one position, so a call that stands twice is computed once.
  switch (function) {
    // Doubling by a complex product would turn an infinity into NaN.
    case Function::sqrt: return reciprocal_of(with.sqrt(x) + with.sqrt(x));
    case Function::exp:
    case Function::expm1: return {with.exp(x)};
    case Function::log: return reciprocal_of(x);
    case Function::log1p: return reciprocal_of(x + 1);
    case Function::sin: return {with.cos(x)};
    case Function::cos: return {-with.sin(x)};
    case Function::tan: return {with.tan(x) * with.tan(x) + 1};
    case Function::asin: return reciprocal_of(with.sqrt((1 - x) * (1 + x)));
    case Function::acos: return reciprocal_of(-with.sqrt((1 - x) * (1 + x)));
    case Function::atan: return reciprocal_of(x * x + 1);
    case Function::tanh: return {(1 - with.tanh(x)) * (1 + with.tanh(x))};
    default: fail<Error>("internal error: {} has no rule for its derivative", name_of(function));
  }
}

Values push_forward(const Formula& formula, const Values& inputs, const Values& tangents) {
  std::vector<bool> varying;
  for (const Value tangent : tangents) varying.push_back(tangent.exists());
  const Linearization linear(formula, inputs, varying);
  const Nodes& nodes = linear.formula().nodes;
  Values found(nodes.size());
  for (int id = 0; id < std::ssize(nodes); ++id) {
    const Node& node = nodes[id];
    if (!linear.varies(id)) continue;
    if (node.op == Op::kInput) found[id] = cast(tangents[node.immediate], linear.type_of(id));
    for (size_t i = Linearization::first_operand(node); i < node.args.size(); ++i) {
      if (const Value t = found[node.args[i]]; t.exists())
        add_to(found[id], linear.along(id, i, t, false));
    }
    if (found[id].exists() && reduces_row(node.op)) found[id] = row_sum(found[id]);
    if (found[id].exists() && node.op == Op::kUniform) found[id] = uniform(found[id]);
  }
  Values results;
  for (const int id : linear.formula().outputs) results.push_back(found[id]);
  return results;
}

Values pull_back(const Formula& formula, const Values& inputs, const Values& cotangents,
                 const std::vector<bool>& wanted, uint32_t per_row) {
  const Linearization linear(formula, inputs, wanted);
  const Nodes& nodes = linear.formula().nodes;
  const std::vector<bool> is_uniform = linear.formula().uniform_nodes();
  // A value that a whole row shares receives a cotangent term from each element. `of_each` holds
  // such per-element terms. They are summed over the row once, and from there on `of_row` carries
  // one term for the whole row.
  Values of_each(nodes.size());
  Values of_row(nodes.size());
  for (size_t i = 0; i < cotangents.size(); ++i) {
    const int id = linear.formula().outputs[i];
    if (!cotangents[i].exists() || !linear.varies(id)) continue;
    const Value seed = cast(cotangents[i], linear.type_of(id));
    (per_row >> i & 1) != 0 ? add_to(of_row[id], uniform(seed)) : add_to(of_each[id], seed);
  }
  Values results(inputs.size());
  for (int id = static_cast<int>(nodes.size()) - 1; id >= 0; --id) {
    const Node& node = nodes[id];
    Value total = is_uniform[id] && of_each[id].exists() ? row_sum(of_each[id]) : of_each[id];
    if (const Value share = of_row[id]; share.exists())
      add_to(total, is_uniform[id] ? share : share / row_sum(like(share, 1)));
    if (!total.exists()) continue;
    if (node.op == Op::kInput) results[node.immediate] = total;
    Values& terms = is_uniform[id] && !reduces_row(node.op) ? of_row : of_each;
    for (size_t i = Linearization::first_operand(node); i < node.args.size(); ++i) {
      if (linear.varies(node.args[i]))
        add_to(terms[node.args[i]], linear.along(id, i, total, true));
    }
  }
  return results;
}

}  // namespace numweft::ir
