#include "ops/elementwise/signatures.h"

#include <cmath>
#include <optional>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/backend.h"
#include "ops/elementwise/mixed_numbers.h"

namespace numweft {
namespace {

using ir::Value;
using ir::Values;
using Method = Signature::Method;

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

bool takes_floats_only(const Elementwise& record) {
  return record.dtypes == Dtypes::kFloating || record.dtypes == Dtypes::kRealFloating;
}

DType common_dtype(const Elementwise& record, std::span<const Operand> operands) {
  const DType common =
      record.dtypes == Dtypes::kLogical
          ? bool_
          : promoted_dtype(record.name, operands.subspan(record.has_condition ? 1 : 0),
                           record.has_condition);
  if (!accepts(record.dtypes, common)) {
    fail<TypeError>("{}: is not defined for {}", record.name, common);
  }
  return takes_floats_only(record) && !is_floating(common) ? default_dtype() : common;
}

/// What a formula depends on, besides the dtypes of the operands.
struct Approach {
  Method method = Method::kPlain;
  /// `Neighbor::side`, if the method is kNeighbor.
  int side = 0;
};

Approach comparison_approach(std::span<const Operand> operands) {
  const size_t array = operands[0].tensor() != nullptr ? 0 : 1;
  if (operands[array].tensor() == nullptr || operands[1 - array].tensor() != nullptr) return {};
  const DType elements = operands[array].tensor()->dtype();
  const Scalar& number = operands[1 - array].scalar();
  if (!takes_neighbor(elements, number) || std::isnan(number.real())) return {};
  return {Method::kNeighbor, neighbor_of(number, elements).side};
}

Approach approach_of(const Elementwise& record, std::span<const Operand> operands) {
  if (record.compares) return comparison_approach(operands);
  const Tensor* integers = nullptr;
  bool gives_floats = takes_floats_only(record);
  bool has_float_array = false;
  bool has_wide_integers = false;
  bool has_long_number = false;
  for (const Operand& operand : operands) {
    if (const Tensor* const x = operand.tensor()) {
      if (is_integer(x->dtype())) integers = x;
      has_wide_integers = has_wide_integers || is_wide_integer(x->dtype());
      has_float_array = has_float_array || is_floating(x->dtype());
    } else {
      const std::complex<double> number = operand.scalar().complex();
      gives_floats = gives_floats || operand.scalar().kind() >= Scalar::Kind::kReal;
      has_long_number =
          has_long_number || std::complex<double>(std::complex<float>(number)) != number;
    }
  }
  // If float32 holds every operand exactly, as when an image's pixels are divided by 255, the plain
  // method is already accurate.
  const bool rounds_an_operand =
      has_float_array ? has_wide_integers : gives_floats && (has_wide_integers || has_long_number);
  if (integers == nullptr || !rounds_an_operand || record.takes_narrow_floats ||
      record.dtypes == Dtypes::kLogical)
    return {};
  if (backend_of(*integers).holds(float64)) return {Method::kWide};
  return {record.in_pairs != nullptr ? Method::kPaired : Method::kPlain};
}

Value compared_with_neighbor(const Elementwise& record, const Values& x, size_t array, int side) {
  const Value element = ir::cast(x[array], x[1 - array].type());
  const auto compared = [&](Value a, Value number) {
    return record.value(array == 0 ? Values{a, number} : Values{number, a});
  };
  const Value result = compared(element, x[1 - array]);
  if (side == 0) return result;
  ir::Builder& builder = *element.builder;
  return ir::select(element == x[1 - array],
                    compared(builder.constant(int8, 0), builder.constant(int8, side)), result);
}

/// Evaluates the record in double-double arithmetic. A scalar operand arrives as a complex64 whose
/// real and imaginary parts are its high and low floats.
Value computed_in_pairs(const Elementwise& record, const Values& x) {
  Values high;
  Values low;
  Value is_held = x[0].builder->constant(bool_, true);
  for (const Value operand : x) {
    high.push_back(ir::cast(operand, float32));
    low.push_back(is_wide_integer(operand.type()) ? low_part(operand, high.back())
                  : is_complex(operand.type())    ? ir::imag(operand)
                                                  : ir::like(high.back(), 0));
    is_held = is_held & (low.back() == 0);
  }
  const Value plain = record.derivative.attach(record.value(high), high);
  const Value precise = record.in_pairs(high, low);
  // Only the plain formula is right about infinities and the signs of zeros.
  const Value is_plain = is_held | (!ir::isfinite(precise)) | (precise == plain);
  return ir::differentiated_as(ir::select(is_plain, plain, precise), plain);
}

/// The dtype of the values that the record's formula is given.
DType work_dtype(const Elementwise& record, DType common, Method method) {
  if (method == Method::kWide) return is_complex(common) ? complex128 : float64;
  return record.takes_narrow_floats ? common : compute_dtype(common);
}

Value computed_in(DType work, const Elementwise& record, Values x, DType common) {
  for (size_t i = 0; i < x.size(); ++i)
    x[i] = ir::cast(x[i], i == 0 && record.has_condition ? bool_ : work);
  const Value result = record.derivative.attach(record.value(x), x);
  if (!is_floating(result.type())) return result;
  return ir::cast(result, is_complex(result.type()) ? complex_dtype(common) : real_dtype(common));
}

Signature make_signature(const Elementwise& record, std::span<const Operand> operands,
                         const Approach& approach) {
  const DType common = common_dtype(record, operands);
  const bool lacks_pairs = approach.method == Method::kPaired && is_complex(common);
  const Method method = lacks_pairs ? Method::kPlain : approach.method;
  const DType work = work_dtype(record, common, method);
  const size_t array = operands[0].tensor() != nullptr ? 0 : 1;
  const DType numbers = method == Method::kNeighbor
                            ? neighbor_dtype(operands[array].tensor()->dtype())
                        : method == Method::kPaired ? complex64
                                                    : work;
  std::vector<DType> inputs;
  for (const Operand& operand : operands)
    inputs.push_back(operand.tensor() != nullptr ? operand.tensor()->dtype() : numbers);
  const auto body = [&](const Values& x) {
    if (method == Method::kNeighbor)
      return Values{compared_with_neighbor(record, x, array, approach.side)};
    if (method == Method::kPaired) return Values{ir::cast(computed_in_pairs(record, x), common)};
    if (record.compares && loses_integers(inputs[0], inputs[1]))
      return Values{record.value(comparable(x[0], x[1]))};
    return Values{computed_in(work, record, x, common)};
  };
  return {ir::make_formula(record.name, inputs, body), method};
}

}  // namespace

ElementBits Signature::number(std::string_view name, std::span<const Operand> operands,
                              size_t index) const {
  const Scalar& given = operands[index].scalar();
  const DType dtype = formula.inputs[index];
  if (method == Method::kNeighbor)
    return encode(name, neighbor_of(given, operands[1 - index].tensor()->dtype()).value, dtype);
  if (method != Method::kPaired) return encode(name, given, dtype);
  const auto high = static_cast<float>(given.real());
  const double low = std::isfinite(high) ? given.real() - high : 0;
  return encode(name, std::complex<double>(high, low), dtype);
}

const Signature& signature_of(const Elementwise& record, std::span<const Operand> operands) {
  static MemoTable<Signature> signatures;
  const Approach approach = approach_of(record, operands);
  uint64_t types = static_cast<uint64_t>(default_dtype()) << 8 |
                   static_cast<uint64_t>(approach.method) << 2 | (approach.side + 1);
  for (const Operand& operand : operands) {
    types = types << 8 |
            (operand.tensor() != nullptr ? static_cast<int>(operand.tensor()->dtype())
                                         : kDTypeCount + static_cast<int>(operand.scalar().kind()));
  }
  return signatures.get(MemoKey(&record, types),
                        [&] { return make_signature(record, operands, approach); });
}

}  // namespace numweft
