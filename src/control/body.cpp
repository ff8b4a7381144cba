#include "control/body.h"

#include <algorithm>

#include "autograd/shadow.h"
#include "base/errors.h"
#include "control/control.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/map_operation.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft::control {
namespace {

/// One call of a body.
class Interpreter {
 public:
  explicit Interpreter(const Body& body) : body_(body), values_(body.variables.size()) {}

  /// The views of a variable are layouts, so its value must have the strides that were traced.
  void define(int number, const Tensor& value) {
    const Variable& variable = body_.variables[number];
    const TensorData traced{nullptr, variable.backend, variable.dtype, true, variable.layout};
    values_[number] = variable.takes_any_strides || value.size() == 0
                          ? value
                          : autograd::as_shadow(value, traced);
  }

  Tensors at(const std::vector<View>& views) const {
    Tensors tensors;
    for (const auto& [variable, layout] : views) {
      tensors.push_back(
          autograd::view_of_shadow(*values_[variable], body_.variables[variable].layout, layout));
    }
    return tensors;
  }

  void run(const Instruction& instruction) {
    std::optional<NoGrad> paused;
    if (instruction.is_under_no_grad) paused.emplace();
    const Tensors results = results_of(instruction, at(instruction.inputs));
    for (size_t i = 0; i < results.size(); ++i) {
      const int variable = instruction.results[i].variable;
      if (!values_[variable]) define(variable, results[i]);
    }
  }

 private:
  Tensors results_of(const Instruction& instruction, const Tensors& inputs) const {
    if (instruction.kind == Instruction::Kind::kStopGradient) return {stop_gradient(inputs[0])};
    if (instruction.kind == Instruction::Kind::kCustom)
      return call_custom(instruction.attributes.as<CustomCall>(), inputs);
    const Call call{*instruction.operation, inputs, instruction.attributes, instruction.name};
    const bool is_write = instruction.operation == &kWrite;
    if (holds_bodies(call.operation) &&
        (instruction.is_in_place || transform_for(inputs) == nullptr))
      return apply_in_place(call);
    if (!instruction.is_in_place) {
      if (!is_write) return apply_many(call);
      const Variable& made = body_.variables[instruction.results[0].variable];
      return {broadcast_to(inputs[0], made.layout.shape).astype(made.dtype)};
    }
    const Tensor destination = at(instruction.results)[0];
    is_write ? write_in_place(call.name(), destination, inputs[0])
             : static_cast<void>(apply(call, &destination));
    return {};
  }

  static Tensors call_custom(const CustomCall& call, const Tensors& all) {
    const Tensors inputs = part_of(all, 0, call.input_count);
    const Tensors closures = part_of(all, call.input_count);
    if (const Transform* const transform = transform_for(inputs))
      autograd::check_closure(*transform, closures);
    autograd::Custom custom = call.custom;
    custom.function = [body = call.body, closures](Tensors arguments) {
      append(arguments, closures);
      return body->call(arguments);
    };
    Tensors results = autograd::call_custom(custom, inputs);
    // The function may return an input, which a later write to its result must not reach.
    for (Tensor& result : results) result = result.copy();
    return results;
  }

  const Body& body_;
  OptionalTensors values_;
};

}  // namespace

Tensors Body::call(const Tensors& given, bool overwrite) const {
  Interpreter interpreter(*this);
  for (size_t i = 0; i < arguments.size(); ++i)
    interpreter.define(arguments[i],
                       argument(i).is_written && !overwrite ? given[i].copy() : given[i]);
  for (const Instruction& instruction : instructions) interpreter.run(instruction);
  return interpreter.at(outputs);
}

ResultSpec Body::output_spec(size_t i) const {
  const Variable& variable = variables[outputs[i].variable];
  return {outputs[i].layout.shape, variable.dtype, variable.backend};
}

bool Body::returns_argument(size_t output, size_t i) const {
  return outputs[output].variable == arguments[i] &&
         autograd::is_whole(outputs[output].layout, argument(i).layout);
}

bool Body::carries(const Instruction& instruction, const View& from, const View& to,
                   Flow flow) const {
  if (flow == Flow::kValues) return true;
  return is_floating(variables[from.variable].dtype) && is_floating(variables[to.variable].dtype) &&
         instruction.kind != Instruction::Kind::kStopGradient &&
         !(flow == Flow::kGradients && instruction.is_under_no_grad);
}

// A write in place can lead against the order of the instructions, so it goes round until nothing
// changes.
void Body::spread(Flags& flagged, Flow flow, bool backwards) const {
  for (Flags before; before != flagged;) {
    before = flagged;
    for (size_t i = 0; i < instructions.size(); ++i) {
      const Instruction& instruction = instructions[backwards ? instructions.size() - 1 - i : i];
      for (const View& input : instruction.inputs) {
        for (const View& result : instruction.results) {
          if (flagged[(backwards ? result : input).variable] &&
              carries(instruction, input, result, flow))
            flagged[(backwards ? input : result).variable] = true;
        }
      }
    }
  }
}

Flags Body::reached_from(const Flags& flagged_arguments, Flow flow) const {
  Flags flagged(variables.size());
  for (size_t i = 0; i < arguments.size(); ++i) flagged[arguments[i]] = flagged_arguments[i];
  spread(flagged, flow, false);
  Flags reached;
  for (const View& output : outputs) reached.push_back(flagged[output.variable]);
  return reached;
}

Flags Body::sources_of(const Flags& flagged_outputs, Flow flow) const {
  Flags flagged(variables.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (flagged_outputs[i]) flagged[outputs[i].variable] = true;
  }
  spread(flagged, flow, true);
  Flags sources;
  for (const int variable : arguments) sources.push_back(flagged[variable]);
  return sources;
}

bool Body::may_fail() const {
  return std::ranges::any_of(instructions, [](const Instruction& instruction) {
    const Operation* const operation = instruction.operation;
    return instruction.kind != Instruction::Kind::kStopGradient && operation != &kMap &&
           operation != &kRows && operation != &kReduce && operation != &kWrite;
  });
}

int Body::add_variable(const ResultSpec& spec) {
  variables.push_back({spec.dtype, spec.backend, {spec.shape, contiguous_strides(spec.shape)}});
  return static_cast<int>(variables.size()) - 1;
}

void Body::return_original(size_t i) {
  View original = whole(arguments[i]);
  if (argument(i).is_written) {
    const View copy = whole(add_variable(argument(i).spec()));
    instructions.insert(instructions.begin(),
                        {Instruction::Kind::kCall, &kWrite, {}, "copy", {original}, {copy}});
    original = copy;
  }
  outputs.push_back(original);
}

void Body::prune() {
  Flags is_needed(variables.size());
  for (const View& output : outputs) is_needed[output.variable] = true;
  for (const int variable : arguments) {
    if (variables[variable].is_written) is_needed[variable] = true;
  }
  spread(is_needed, Flow::kValues, true);
  std::erase_if(instructions, [&](const Instruction& instruction) {
    return std::ranges::none_of(instruction.results,
                                [&](const View& x) -> bool { return is_needed[x.variable]; });
  });
}

std::vector<ResultSpec> specs_of(std::span<const Tensor> tensors) {
  std::vector<ResultSpec> specs;
  std::ranges::transform(tensors, std::back_inserter(specs), spec_of);
  return specs;
}

}  // namespace numweft::control
