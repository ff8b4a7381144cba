#include "ops/elementwise.h"

#include <array>
#include <optional>

#include "core/errors.h"
#include "core/memo_table.h"
#include "ops/map_operation.h"

namespace numweft {
namespace {

constexpr size_t kMostOperands = 4;

/// A record, for operands of particular dtypes.
struct Signature {
  ir::Formula formula;
  /// What the operands are cast to, scalars included.
  DType common;
};

DType promoted_dtype(std::string_view name, std::span<const Operand> operands, bool has_condition) {
  std::optional<DType> common;
  for (const Operand& operand : operands) {
    if (const Tensor* x = operand.tensor()) {
      common = common ? promote(name, *common, x->dtype()) : x->dtype();
    }
  }
  if (!common && !has_condition) fail<TypeError>("{}: at least one operand must be an array", name);
  if (!common) common = bool_;
  for (const Operand& operand : operands) {
    if (operand.tensor() == nullptr) common = promote(*common, operand.scalar().kind());
  }
  return *common;
}

bool accepts(Dtypes rule, DType dtype) {
  switch (rule) {
    case Dtypes::kNumeric: return dtype != bool_;
    case Dtypes::kReal: return dtype != bool_ && !is_complex(dtype);
    case Dtypes::kInteger: return is_integer(dtype);
    case Dtypes::kIntegerOrBool: return !is_floating(dtype);
    case Dtypes::kOrdered:
    case Dtypes::kRealFloating: return !is_complex(dtype);
    default: return true;
  }
}

Signature make_signature(const Elementwise& record, std::span<const Operand> operands) {
  const size_t conditions = record.has_condition ? 1 : 0;
  DType common =
      record.dtypes == Dtypes::kLogical
          ? bool_
          : promoted_dtype(record.name, operands.subspan(conditions), record.has_condition);
  if (!accepts(record.dtypes, common)) {
    fail<TypeError>("{}: is not defined for {}", record.name, common);
  }
  const bool floats_only =
      record.dtypes == Dtypes::kFloating || record.dtypes == Dtypes::kRealFloating;
  if (floats_only && !is_floating(common)) common = default_dtype();

  std::vector<DType> inputs;
  for (const Operand& operand : operands) {
    inputs.push_back(operand.tensor() != nullptr ? operand.tensor()->dtype() : common);
  }
  const auto body = [&](ir::Values x) {
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = ir::cast(x[i], i < conditions ? bool_ : common);
      if (!record.takes_narrow_floats) x[i] = ir::cast(x[i], compute_dtype(x[i].type()));
    }
    const ir::Value result = record.derivative.attach(record.value(x), x);
    return ir::Values{result.type() == compute_dtype(common) ? ir::cast(result, common) : result};
  };
  return {ir::make_formula(record.name, inputs, body), common};
}

const Signature& signature_of(const Elementwise& record, std::span<const Operand> operands) {
  static MemoTable<Signature> signatures;
  uint64_t types = static_cast<uint64_t>(default_dtype());
  for (const Operand& operand : operands) {
    types = types << 8 |
            (operand.tensor() != nullptr ? static_cast<int>(operand.tensor()->dtype())
                                         : kDTypeCount + static_cast<int>(operand.scalar().kind()));
  }
  return signatures.get(MemoKey(&record, types), [&] { return make_signature(record, operands); });
}

std::vector<detail::ElementwiseFunction>& listed_functions() {
  static std::vector<detail::ElementwiseFunction> functions;
  return functions;
}

}  // namespace

Tensor apply_elementwise(const Elementwise& record, std::span<const Operand> operands,
                         const Tensor* out) {
  const Elementwise* cheaper = record.shortcut != nullptr ? record.shortcut(operands) : nullptr;
  const Signature& signature = signature_of(cheaper != nullptr ? *cheaper : record, operands);
  MapAttributes map{&signature.formula, {}};
  std::array<Tensor, kMostOperands> tensors;
  size_t tensor_count = 0;
  for (const Operand& operand : operands) {
    const Tensor* x = operand.tensor();
    if (x == nullptr) {
      map.arguments.push_back(
          MapArgument::value(encode(record.name, operand.scalar(), signature.common)));
      continue;
    }
    if (const Dims before = map.shape; !broadcast_into(map.shape, x->shape())) {
      fail<ValueError>("{}: the shapes {} and {} do not broadcast", record.name, before,
                       x->shape());
    }
    map.arguments.push_back(MapArgument::tensor());
    tensors[tensor_count++] = *x;
  }
  if (tensor_count == 0) fail<TypeError>("{}: at least one operand must be an array", record.name);
  if (out != nullptr) {
    check_out(record.name, map.shape, signature.formula.output_type(0), *out);
    map.shape = out->shape();
  }
  return apply_map(record.name, map, {tensors.data(), tensor_count}, out);
}

bool register_elementwise(const Elementwise& record) {
  listed_functions().push_back(
      {record.name, record.area, record.doc, record.value.arity(), &record});
  return true;
}

std::span<const detail::ElementwiseFunction> detail::elementwise_functions() {
  return listed_functions();
}

Tensor detail::ElementwiseFunction::operator()(std::span<const Operand> operands,
                                               const Tensor* out) const {
  if (std::ssize(operands) != arity) {
    fail<TypeError>("{}: takes {} operands, not {}", name, arity, operands.size());
  }
  return apply_elementwise(*static_cast<const Elementwise*>(record), operands, out);
}

}  // namespace numweft
