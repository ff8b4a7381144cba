#include "ir/builder.h"

#include "base/errors.h"
#include "core/dtypes.h"
#include "ir/liveness.h"

namespace numweft::ir {

void require(bool condition, const char* rule) {
  if (!condition) fail<Error>("internal error in the kernel language: {}", rule);
}

Value Builder::emit(Op op, DType type, const Values& args, uint64_t immediate) {
  Node node{op, type, {}, immediate};
  for (const Value arg : args) {
    require(arg.builder == this, "a value belongs to another program");
    node.args.push_back(arg.id);
  }
  if (op == Op::kRepeat || op == Op::kResult) {
    if (const std::optional<Value> value = lowered(node, args)) return *value;
  }
  const int id = size();
  if (is_pure(op)) {
    if (const std::optional<int> simpler = simplify(node)) return {this, *simpler};
    for (const auto& scope : scopes_) {
      if (const auto found = scope.find(node); found != scope.end()) return {this, found->second};
    }
    scopes_.back().emplace(node, id);
  }
  if (op == Op::kElse || op == Op::kEnd) scopes_.pop_back();
  if (op == Op::kIf || op == Op::kElse || op == Op::kLoop) scopes_.emplace_back();
  nodes_.push_back(std::move(node));
  return {this, id};
}

Value Builder::constant(DType type, const Scalar& value) {
  if (is_complex(type)) {
    const DType part = real_dtype(type);
    return emit(Op::kComplex, type,
                {constant(part, value.real()), constant(part, value.complex().imag())});
  }
  return emit(Op::kConstant, type, {}, encode("constant", value, type).words[0]);
}

// Only identities that hold for every value are applied. There are none for float arithmetic,
// because of NaN and signed zeros.
std::optional<int> Builder::simplify(const Node& node) const {
  const std::vector<int>& args = node.args;
  const auto is = [&](int arg, uint64_t bits) {
    const Node& operand = nodes_[args[arg]];
    return operand.op == Op::kConstant && !is_floating(operand.type) && operand.immediate == bits;
  };
  switch (node.op) {
    case Op::kCustomDerivative:
      if (!keeps_custom_derivatives_) return args[0];
      break;
    case Op::kCast:
    case Op::kBitcast:
      if (nodes_[args[0]].type == node.type) return args[0];
      break;
    case Op::kReal:
    case Op::kImag:
      if (const Node& pair = nodes_[args[0]]; pair.op == Op::kComplex) {
        return pair.args[node.op == Op::kReal ? 0 : 1];
      }
      break;
    case Op::kSelect:
      if (is(0, 1) || args[1] == args[2]) return args[1];
      if (is(0, 0)) return args[2];
      break;
    case Op::kAdd:
    case Op::kOr:
    case Op::kXor:
      if (is(0, 0)) return args[1];
      [[fallthrough]];
    case Op::kSubtract:
    case Op::kShiftLeft:
    case Op::kShiftRight:
      if (is(1, 0)) return args[0];
      break;
    case Op::kMultiply:
      if (is(0, 1) || is(1, 0)) return args[1];
      if (is(0, 0)) return args[0];
      [[fallthrough]];
    case Op::kDivide:
      if (is(1, 1)) return args[0];
      break;
    default: break;
  }
  return std::nullopt;
}

Nodes Builder::live_nodes(std::vector<int>& results) const {
  const std::vector<bool> live = liveness(nodes_, results);
  Nodes kept;
  std::vector<int> renumbered(nodes_.size());
  for (size_t id = 0; id < nodes_.size(); ++id) {
    if (!live[id]) continue;
    renumbered[id] = static_cast<int>(kept.size());
    kept.push_back(nodes_[id]);
    for (int& arg : kept.back().args) arg = renumbered[arg];
  }
  for (int& id : results) id = renumbered[id];
  return kept;
}

}  // namespace numweft::ir
