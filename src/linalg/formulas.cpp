#include "linalg/formulas.h"

#include "base/memo_table.h"
#include "primitives/map.h"
#include "primitives/reduce.h"

namespace numweft::linalg {
namespace {

using ir::Value;
using ir::Values;

const ir::Reduction& unit_reduction(DType dtype) {
  static MemoTable<ir::Reduction> reductions;
  return reductions.get(MemoKey(dtype), [&] {
    const DType real = real_dtype(dtype);
    const DType bits = signed_of_size(itemsize(real));
    const int64_t exponent_field = real == float32 ? 0x7F800000 : 0x7FF0000000000000;
    const int64_t least_normal = exponent_field & -exponent_field;
    const auto start = [&](const Values& x) {
      const auto exponent = [&](Value part) { return ir::bitcast(part, bits) & exponent_field; };
      return Values{ir::maximum(exponent(ir::real(x[0])), exponent(ir::imag(x[0])))};
    };
    const auto finish = [&](const Values& x) {
      const Value unit = ir::bitcast(ir::maximum(x[0], least_normal), real);
      return Values{ir::select(x[0] == exponent_field, NAN, unit)};
    };
    return ir::Reduction{
        ir::make_formula("unit", {dtype}, start),
        ir::make_formula("combine", {bits, bits},
                         [](const Values& x) { return Values{ir::maximum(x[0], x[1])}; }),
        {0},
        ir::make_formula("finish", {bits, int32}, finish)};
  });
}

}  // namespace

void fill(const char* name, const Tensor& out, const Tensors& inputs,
          FunctionRef<Value(const Element&)> formula, std::initializer_list<double> numbers) {
  static MemoTable<ir::Formula> formulas;
  const Dims& shape = out.shape();
  MapTask task{nullptr, shape, {}};
  for (const Tensor& input : inputs) task.operands.push_back(Access::of(input, shape));
  const DType real = real_dtype(out.dtype());
  for (const double number : numbers)
    task.operands.push_back(Access::of(encode(name, number, real), real, shape));
  for (const int axis : {out.ndim() - 2, out.ndim() - 1}) {
    Access position = Access::position_in(shape, int32);
    for (int d = 0; d < out.ndim(); ++d) position.strides[d] = d == axis ? 1 : 0;
    task.operands.push_back(position);
  }
  MemoKey key(name, out.dtype());
  for (const Tensor& input : inputs) key.add(input.dtype());
  task.formula = &formulas.get(key, [&] {
    std::vector<DType> dtypes;
    for (const Access& operand : task.operands) dtypes.push_back(operand.dtype);
    return ir::make_plain_formula(name, dtypes, [&](const Values& x) {
      const Element element{{x.begin(), x.end() - 2}, x[x.size() - 2], x.back()};
      return Values{ir::cast(formula(element), out.dtype())};
    });
  });
  task.operands.push_back(Access::of(out, shape));
  run_map(backend_of(out), task);
}

Tensor unit_or_nan(const Tensor& x) {
  Tensor unit = empty({count_of(x), 1, 1}, {real_dtype(x.dtype()), x.device()});
  ReduceTask task{&unit_reduction(x.dtype()),
                  x.shape(),
                  1,
                  {Access::of(x, x.shape()), Access::of(unit, x.shape())}};
  run_reduce(backend_of(x), task);
  return unit;
}

void copy_lower(const Tensor& out, const Tensor& x) {
  fill("lower", out, {x},
       [](const Element& e) { return ir::select(e.row >= e.column, e.inputs[0], 0); });
}

void copy_upper(const Tensor& out, const Tensor& x) {
  fill("upper", out, {x},
       [](const Element& e) { return ir::select(e.row <= e.column, e.inputs[0], 0); });
}

}  // namespace numweft::linalg
