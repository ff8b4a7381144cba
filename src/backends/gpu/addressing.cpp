#include "backends/gpu/addressing.h"

#include <algorithm>
#include <bit>

namespace numweft::gpu {

void Arguments::scalar(const ElementBits& value, DType dtype) {
  items_.push_back({value.words[0], nullptr});
  if (dtype == complex64) items_.push_back({value.words[0] >> 32, nullptr});
  if (dtype == complex128) items_.push_back({value.words[1], nullptr});
}

DType index_type_for(const Dims& shape, const Accesses& operands) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  bool fits = element_count(shape) <= kLimit;
  for (const Access& operand : operands) {
    const Extent extent = extent_of(shape, operand.strides);
    fits = fits && extent.highest - extent.lowest <= kLimit;
  }
  return fits ? int32 : int64;
}

Unravel::Unravel(KernelBuilder& builder, int rank, DType index_type) {
  for (int d = 1; d < rank; ++d) {
    Divisor divisor{builder.scalar(index_type), {}, {}};
    if (index_type == int32) {
      divisor.multiplier = builder.scalar(uint32);
      divisor.shift = builder.scalar(uint32);
    }
    divisors_.push_back(divisor);
  }
}

// Granlund and Montgomery, "Division by invariant integers using multiplication", 1994.
void Unravel::pass(Arguments& arguments, const Dims& shape, DType index_type) {
  for (int d = 1; d < shape.size(); ++d) {
    const int64_t size = shape[d];
    arguments.integer(size);
    if (index_type != int32) continue;
    const int shift = static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1)));
    arguments.integer((((int64_t{1} << shift) - size) << 32) / size + 1);
    arguments.integer(shift);
  }
}

Values Unravel::operator()(Value position) const {
  Values coordinates(divisors_.size() + 1);
  for (size_t d = divisors_.size(); d > 0; --d) {
    const Divisor& divisor = divisors_[d - 1];
    Value quotient;
    if (position.type() == int32) {
      const Value bits = ir::bitcast(position, uint32);
      quotient =
          ir::bitcast((ir::multiply_high(bits, divisor.multiplier) + bits) >> divisor.shift, int32);
    } else {
      quotient = position / divisor.size;
    }
    coordinates[d] = position - quotient * divisor.size;
    position = quotient;
  }
  coordinates[0] = position;
  return coordinates;
}

OperandForm OperandForm::of(const Access& access, int dimension, int width) {
  const int64_t stride = access.strides[dimension];
  if (stride != 1) return {access.kind, access.dtype, stride == 0 ? Step::kSame : Step::kStrided};
  const int size = itemsize(access.dtype);
  bool aligned = access.in_memory() && width > 1 && width * size <= kVectorBytes &&
                 reinterpret_cast<uintptr_t>(access.address()) % (uintptr_t{1} * width * size) == 0;
  for (int d = 0; d < access.strides.size(); ++d) {
    aligned = aligned && (d == dimension || access.strides[d] % width == 0);
  }
  return {access.kind, access.dtype, aligned ? Step::kAligned : Step::kAdjacent};
}

Operand::Operand(KernelBuilder& builder, OperandForm form, Role role, int rank,
                 int chunked_dimension, DType index_type)
    : form_(form), chunked_dimension_(chunked_dimension) {
  if (form.kind == Access::Kind::kMemory) {
    memory_ =
        role == Role::kInput ? builder.read_buffer(form.dtype) : builder.write_buffer(form.dtype);
  } else {
    value_ = builder.scalar(form.dtype);
  }
  strides_.assign(rank, builder.constant(index_type, 0));
  if (form.kind == Access::Kind::kScalar) return;
  for (Value& stride : strides_) stride = builder.scalar(index_type);
  if (form.step != OperandForm::Step::kStrided) {
    strides_[chunked_dimension] =
        builder.constant(index_type, form.step == OperandForm::Step::kSame ? 0 : 1);
  }
}

void Operand::pass(Arguments& arguments, const Access& access) {
  if (access.kind == Access::Kind::kScalar) return arguments.scalar(access.scalar, access.dtype);
  access.in_memory() ? arguments.buffer(*access.storage, access.offset, access.dtype)
                     : arguments.integer(access.offset);
  for (const int64_t stride : access.strides) arguments.integer(stride);
}

Value Operand::offset(const Values& coordinates, int first) const {
  Value sum = ir::like(strides_[0], 0);
  for (size_t d = 0; d < coordinates.size(); ++d) sum = sum + coordinates[d] * strides_[first + d];
  return sum;
}

Value Operand::further(Value offset, const ir::Term& elements) const {
  return offset + strides_[chunked_dimension_] * elements;
}

Value Operand::load(Value offset) const {
  if (form_.kind == Access::Kind::kMemory) return memory_.load(offset);
  return form_.kind == Access::Kind::kScalar ? value_ : value_ + ir::cast(offset, form_.dtype);
}

Values Operand::load_chunk(Value offset, int width) const {
  if (form_.step == OperandForm::Step::kAligned) return memory_.load(offset, width);
  Values values{load(offset)};
  for (int lane = 1; lane < width; ++lane) {
    values.push_back(form_.step == OperandForm::Step::kSame ? values[0]
                                                            : load(further(offset, lane)));
  }
  return values;
}

void Operand::store_chunk(Value offset, const Values& values) const {
  if (form_.step == OperandForm::Step::kAligned) return memory_.store(offset, values);
  for (size_t lane = 0; lane < values.size(); ++lane) store(further(offset, lane), values[lane]);
}

std::vector<Operand> declare_operands(KernelBuilder& builder, const OperandForms& forms, int inputs,
                                      int rank, int chunked_dimension, DType index_type) {
  std::vector<Operand> operands;
  operands.reserve(forms.size());
  for (int i = 0; i < forms.size(); ++i) {
    operands.emplace_back(builder, forms[i],
                          i < inputs ? Operand::Role::kInput : Operand::Role::kOutput, rank,
                          chunked_dimension, index_type);
  }
  return operands;
}

Values lane_of(const std::vector<Values>& chunks, int lane) {
  Values values;
  for (const Values& chunk : chunks) values.push_back(chunk[lane]);
  return values;
}

}  // namespace numweft::gpu
