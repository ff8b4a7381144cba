#include "backends/gpu/addressing.h"

#include <algorithm>
#include <bit>

#include "core/index_check.h"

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
    if (!operand.is_lookup()) continue;
    const auto [lowest, highest] = operand.lookup.bounds;
    fits = fits && std::max(highest, operand.offset + extent.highest) -
                           std::min(lowest, operand.offset + extent.lowest) <=
                       kLimit;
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
  OperandForm form{access.kind,
                   access.dtype,
                   stride == 0 ? Step::kSame : Step::kStrided,
                   access.lookup.displaced_by,
                   access.has_rule(),
                   access.rule.wraps,
                   access.rule.skips};
  if (stride != 1) return form;
  const int size = itemsize(access.dtype);
  const auto starts_chunk = [&](int64_t offset) {
    const auto address = reinterpret_cast<uintptr_t>(access.storage->data()) + offset * size;
    return address % (uintptr_t{1} * width * size) == 0;
  };
  bool aligned = (access.in_memory() || access.is_lookup()) && width > 1 &&
                 width * size <= kVectorBytes && starts_chunk(access.offset);
  for (int d = 0; d < access.strides.size(); ++d) {
    aligned = aligned && (d == dimension || access.strides[d] % width == 0);
  }
  // A chunk of a window must lie wholly inside its bounds, or wholly outside.
  if (const Lookup& lookup = access.lookup; aligned && access.is_lookup()) {
    aligned = lookup.is_gather()
                  ? lookup.unit % width == 0
                  : starts_chunk(lookup.bounds.lowest) && starts_chunk(lookup.bounds.highest + 1);
  }
  form.step = aligned ? Step::kAligned : Step::kAdjacent;
  return form;
}

Operand::Operand(KernelBuilder& builder, OperandForm form, Role role, int rank,
                 int chunked_dimension, DType index_type)
    : form_(form), chunked_dimension_(chunked_dimension) {
  if (form.kind == Access::Kind::kMemory) {
    memory_ =
        role == Role::kInput ? builder.read_buffer(form.dtype) : builder.write_buffer(form.dtype);
  } else if (form.kind == Access::Kind::kLookup) {
    memory_ = builder.read_buffer(form.dtype);
    value_ = builder.scalar(index_type);
    length_ = builder.scalar(index_type);
  } else {
    value_ = builder.scalar(form.dtype);
  }
  if (form.has_rule) {
    axis_size_ = builder.scalar(int64);
    axis_stride_ = builder.scalar(int64);
    // A store among the loads would keep them from being in flight together, so it comes last.
    builder.at_end([&builder, report = builder.write_buffer(int64),
                    bad = bad_index_.emplace(builder.constant(int64, 0))] {
      const Value index = bad.get();
      builder.when(index != 0, [&] {
        // The turns of a loop share a report, and the earliest fault is the one to tell of.
        const Value slot = builder.constant(int32, 0);
        builder.when(report.load(slot) == 0, [&] {
          // WGSL stores an int64 as two words, and racing reports can mix. A bad index is marked as
          // `IndexCheck` expects, so that no mixture is 0.
          report.store(slot, ir::select((index & 0xFFFFFFFF) == 0, index | kEmptyLowWord, index));
        });
      });
    });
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
  if (access.is_lookup()) {
    const auto [lowest, highest] = access.lookup.bounds;
    arguments.buffer(*access.storage, lowest, access.dtype);
    arguments.integer(access.offset - lowest);
    arguments.integer(highest + 1 - lowest);
  } else if (access.in_memory()) {
    arguments.buffer(*access.storage, access.offset, access.dtype);
  } else {
    arguments.integer(access.offset);
  }
  if (access.has_rule()) {
    arguments.integer(access.rule.size);
    arguments.integer(access.rule.stride);
    arguments.buffer(*access.report, access.report_offset, int64);
  }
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

// Outside a window, a thread reads the nearest end of it. That needs no branch, so the loads of all
// operands stay in flight together.
Value Operand::position(Value offset, int width) const {
  if (form_.kind == Access::Kind::kMemory) return offset;
  const Value wanted = value_ + offset;
  return form_.displaced_by >= 0 ? wanted : ir::minimum(ir::maximum(wanted, 0), length_ - width);
}

Value Operand::load(Value offset) const {
  if (form_.kind == Access::Kind::kMemory || form_.kind == Access::Kind::kLookup)
    return memory_.load(position(offset, 1));
  return form_.kind == Access::Kind::kScalar ? value_ : value_ + ir::cast(offset, form_.dtype);
}

Values Operand::load_chunk(Value offset, int width) const {
  if (form_.step == OperandForm::Step::kAligned)
    return memory_.load(position(offset, width), width);
  Values values{load(offset)};
  for (int lane = 1; lane < width; ++lane) {
    values.push_back(form_.step == OperandForm::Step::kSame ? values[0]
                                                            : load(further(offset, lane)));
  }
  return values;
}

Value Operand::load_displacement(Value offset) const {
  const Value given = load(offset);
  if (!form_.has_rule) return given;
  const Value index =
      ir::cast(given.type() == uint64 ? ir::minimum(given, INT64_MAX) : given, int64);
  const Value wrapped = form_.wraps ? ir::select(index < 0, index + axis_size_, index) : index;
  const Value is_good = ir::bitcast(wrapped, uint64) < ir::bitcast(axis_size_, uint64);
  bad_index_->set(ir::select(is_good, bad_index_->get(), index));
  return ir::select(is_good, wrapped * axis_stride_, form_.skips ? kSkippedOffset : 0);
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

namespace {

Value displaced_offset(const std::vector<Operand>& operands, int i, OffsetIn offset_in) {
  const Value offset = offset_in(operands[i]);
  if (operands[i].form().displaced_by < 0) return offset;
  const Operand& displacements = operands[operands[i].form().displaced_by];
  return offset +
         ir::cast(displacements.load_displacement(offset_in(displacements)), offset.type());
}

/// Whether the formula itself takes the offsets that the operand's rule gives.
bool gives_offsets(const std::vector<Operand>& operands, int i) {
  const auto is_displaced = [&](const Operand& x) { return x.form().displaced_by == i; };
  return operands[i].form().has_rule && std::ranges::none_of(operands, is_displaced);
}

}  // namespace

Value load_input(const std::vector<Operand>& operands, int i, OffsetIn offset_in) {
  if (gives_offsets(operands, i)) return operands[i].load_displacement(offset_in(operands[i]));
  return operands[i].load(displaced_offset(operands, i, offset_in));
}

Values load_input_chunk(const std::vector<Operand>& operands, int i, OffsetIn offset_in,
                        int width) {
  const int displaced_by = operands[i].form().displaced_by;
  if (displaced_by < 0 ? !gives_offsets(operands, i)
                       : operands[displaced_by].form().step == OperandForm::Step::kSame)
    return operands[i].load_chunk(displaced_offset(operands, i, offset_in), width);
  Values values;
  for (int lane = 0; lane < width; ++lane) {
    values.push_back(
        load_input(operands, i, [&](const Operand& x) { return x.further(offset_in(x), lane); }));
  }
  return values;
}

int largest_itemsize(const Accesses& operands, int count, int least) {
  for (int i = 0; i < count; ++i) {
    const auto is_displaced_by_it = [&](const Access& x) { return x.lookup.displaced_by == i; };
    if (operands[i].storage != nullptr && std::ranges::none_of(operands, is_displaced_by_it))
      least = std::max(least, itemsize(operands[i].dtype));
  }
  return least;
}

Values lane_of(const std::vector<Values>& chunks, int lane) {
  Values values;
  for (const Values& chunk : chunks) values.push_back(chunk[lane]);
  return values;
}

}  // namespace numweft::gpu
