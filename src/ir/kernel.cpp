#include "ir/kernel.h"

#include <bit>
#include "ir/repeat.h"

namespace numweft::ir {

Values Memory::load(Value index, int count) const {
  require(std::has_single_bit(static_cast<unsigned>(count)), "a load takes a power of two");
  Builder& builder = *handle_.builder;
  const Value loaded = builder.emit(Op::kLoad, type(), {handle_, index}, count);
  Values lanes;
  for (int i = 0; i < count; ++i) lanes.push_back(builder.emit(Op::kLane, type(), {loaded}, i));
  return lanes;
}

void Memory::store(Value index, const Values& values) const {
  require(std::has_single_bit(values.size()), "a store takes a power of two");
  Values args{handle_, index};
  for (const Value value : values) {
    require(value.type() == type(), "stored values have the memory's type");
    args.push_back(value);
  }
  handle_.builder->emit(Op::kStore, type(), args);
}

void Memory::atomic_add(Value index, Value amount) const {
  handle_.builder->emit(Op::kAtomicAdd, type(), {handle_, index, amount});
}

void Memory::atomic_max(Value index, Value value) const {
  handle_.builder->emit(Op::kAtomicAdd, type(), {handle_, index, value}, kAtomicMaximum);
}

Variable::Variable(Value initial)
    : handle_(initial.builder->emit(Op::kVariable, initial.type(), {initial})) {}

Value Variable::get() const { return handle_.builder->emit(Op::kRead, handle_.type(), {handle_}); }

void Variable::set(Value value) const {
  require(value.type() == handle_.type(), "a variable keeps its type");
  handle_.builder->emit(Op::kAssign, value.type(), {handle_, value});
}

Variables make_variables(const Values& initial) { return {initial.begin(), initial.end()}; }

Values get(const Variables& variables) {
  Values values;
  for (const Variable& variable : variables) values.push_back(variable.get());
  return values;
}

void set(const Variables& variables, const Values& values) {
  for (size_t i = 0; i < variables.size(); ++i) variables[i].set(values[i]);
}

Value KernelBuilder::parameter(Parameter::Kind kind, DType type) {
  parameters_.push_back({kind, type});
  return emit(Op::kInput, type, {}, parameters_.size() - 1);
}

Value KernelBuilder::scalar(DType type) {
  if (!is_complex(type)) return parameter(Parameter::Kind::kScalar, type);
  const Value real = scalar(real_dtype(type));
  return complex(real, scalar(real_dtype(type)));
}

Memory KernelBuilder::read_buffer(DType type) {
  return Memory(parameter(Parameter::Kind::kReadBuffer, type));
}

Memory KernelBuilder::write_buffer(DType type) {
  return Memory(parameter(Parameter::Kind::kWriteBuffer, type));
}

Memory KernelBuilder::shared(DType type, int length) {
  return Memory(emit(Op::kShared, type, {}, length));
}

Value KernelBuilder::thread() { return emit(Op::kThread, int32); }
Value KernelBuilder::group() { return emit(Op::kGroup, int32); }
void KernelBuilder::barrier() { emit(Op::kBarrier, bool_); }
void KernelBuilder::buffer_barrier() { emit(Op::kBarrier, bool_, {}, 1); }

Value KernelBuilder::shuffle(Value value, int lanes) {
  const DType type = value.type();
  if (type == uint32) return emit(Op::kShuffle, uint32, {value}, lanes);
  if (is_complex(type)) {
    const Value first = shuffle(real(value), lanes);
    return complex(first, shuffle(imag(value), lanes));
  }
  if (itemsize(type) < 4)
    return cast(shuffle(cast(value, is_floating(type) ? float32 : int32), lanes), type);
  if (itemsize(type) == 4) return bitcast(shuffle(bitcast(value, uint32), lanes), type);
  const Value bits = bitcast(value, uint64);
  const Value low = cast(shuffle(cast(bits, uint32), lanes), uint64);
  return bitcast(cast(shuffle(cast(bits >> 32, uint32), lanes), uint64) << 32 | low, type);
}

void KernelBuilder::when(Value condition, FunctionRef<void()> body) {
  require(condition.type() == bool_, "a condition is a bool");
  emit(Op::kIf, bool_, {condition});
  body();
  emit(Op::kEnd, bool_);
}

void KernelBuilder::when(Value condition, FunctionRef<void()> body, FunctionRef<void()> otherwise) {
  when(condition, [&] {
    body();
    emit(Op::kElse, bool_);
    otherwise();
  });
}

void KernelBuilder::loop(const Term& begin, Value end, const Term& step,
                         FunctionRef<void(Value)> body, int unroll) {
  body(emit(Op::kLoop, end.type(), {begin.beside(end), end, step.beside(end)}, unroll));
  emit(Op::kEnd, bool_);
}

Values KernelBuilder::guarded(Value condition, FunctionRef<Values()> compute,
                              const Values& otherwise) {
  const Variables results = make_variables(otherwise);
  when(condition, [&] { set(results, compute()); });
  return get(results);
}

// Lowers a formula's loop to the kernel's control flow. The loop's state becomes consecutive
// variables. The first of them stands for the kRepeat node, and a kResult reads one by its offset.
std::optional<Value> KernelBuilder::lowered(const Node& node, const Values& args) {
  if (node.op == Op::kResult)
    return emit(Op::kRead, node.type, {{this, args[0].id + static_cast<int>(node.immediate)}});
  const Repetition& repetition = Repetition::of(node.immediate);
  const Value first{this, size()};
  const Variables state =
      make_variables({args.begin(), args.begin() + repetition.step.output_count()});
  const auto step = [&] {
    Values inputs = args;
    std::ranges::copy(get(state), inputs.begin());
    inputs[0] = constant(bool_, true);
    set(state, repetition.step(*this, inputs));
  };
  if (repetition.most == 1) {
    when(args[0], step);
  } else {
    loop(0, constant(int32, repetition.most), 1, [&](Value /*round*/) {
      when(!state[0].get(), [&] { emit(Op::kBreak, bool_); });
      step();
    });
  }
  return first;
}

Kernel KernelBuilder::finish(std::string name, int resident_groups) {
  for (const std::function<void()>& body : endings_) body();
  std::vector<int> no_results;
  return {std::move(name), parameters_, live_nodes(no_results), resident_groups};
}

}  // namespace numweft::ir
