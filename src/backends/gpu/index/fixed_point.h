#pragma once

// What the kernels that add floats in fixed point share.

#include "backends/gpu/addressing.h"
#include "primitives/index.h"

namespace numweft::gpu {

/// The fields of a float.
struct FloatFormat {
  explicit FloatFormat(DType dtype) : is_wide(dtype == float64) {}

  bool is_wide;
  int fraction_bits = is_wide ? 52 : 23;
  /// The exponent of the infinities and NaN. A place that receives one keeps only which there were.
  int special = is_wide ? 0x7FF : 0xFF;

  /// As in its bits, but 1 for a subnormal number.
  Value exponent_of(Value x) const {
    return ir::maximum(ir::cast(bits_of(x) >> fraction_bits, int32) & special, 1);
  }
  Value significand_of(Value x) const {
    const int64_t hidden = int64_t{1} << fraction_bits;
    const Value bits = bits_of(x);
    return (bits & (hidden - 1)) |
           ir::select((bits >> fraction_bits & special) != 0, hidden, ir::like(bits, 0));
  }
  Value bits_of(Value x) const { return ir::cast(ir::bitcast(x, is_wide ? int64 : int32), int64); }
  /// `x` times 2 to a power, in steps that stay within the range.
  Value scaled(Value x, Value power) const {
    const int bias = special / 2;
    for (int step = 0; step < 2; ++step) {
      const Value part = step == 0 ? power / 2 : power - power / 2;
      x = x *
          ir::bitcast(ir::cast(part + bias, is_wide ? int64 : int32) << fraction_bits, x.type());
    }
    return x;
  }
};

/// One value of a scatter, and its place in the indexed array.
struct ScatteredTerm {
  /// Loads the value at a row-major position of the task's shape. From `end` on, none is wanted.
  ScatteredTerm(const std::vector<Operand>& operands, const Unravel& unravel, Value position,
                Value end) {
    const Values point = unravel(ir::minimum(position, end - 1));
    const Operand& offsets = operands[IndexTask::kOffsets];
    const Operand& dense = operands[IndexTask::kDense];
    const Value offset = offsets.load_displacement(offsets.offset(point));
    is_wanted = (position < end) & (offset != IndexTask::kSkip);
    place = operands[IndexTask::kIndexed].offset(point) + ir::cast(offset, position.type());
    value = dense.load(dense.offset(point));
  }

  /// Passes the `Unravel` and then the operands, whose forms it adds to `key` and returns.
  static OperandForms pass(Arguments& arguments, MemoKey& key, const IndexTask& task,
                           DType index_type) {
    Unravel::pass(arguments, task.shape, index_type);
    key.add(task.shape.size(), index_type);
    // Of the indexed array, the kernel takes only the strides.
    const Access places{Access::Kind::kIndex, index_type, nullptr, 0,
                        task.operands[IndexTask::kIndexed].strides};
    OperandForms forms;
    for (const Access* operand :
         {&places, &task.operands[IndexTask::kOffsets], &task.operands[IndexTask::kDense]}) {
      forms.push_back(OperandForm::of(*operand, task.shape.size() - 1, 1));
      key.add(forms.back().code());
      Operand::pass(arguments, *operand);
    }
    return forms;
  }

  Value is_wanted;
  Value place;
  Value value;
};

}  // namespace numweft::gpu
