// From traced bodies to one call of a loop or a branch.

#include "control/control.h"

#include <algorithm>

#include "base/errors.h"
#include "core/backend.h"
#include "numweft/elementwise.h"
#include "ops/rule_helpers.h"

namespace numweft::control {
namespace {

bool is_same(const ResultSpec& a, const ResultSpec& b) {
  return a.shape == b.shape && a.dtype == b.dtype && a.backend == b.backend;
}

std::string describe(const ResultSpec& spec) {
  return fmt::format("{} of shape {} on {}", spec.dtype, spec.shape, spec.backend->device());
}

/// A body works on its arguments as if they were apart, so one that it writes to must be.
void check_apart(std::string_view name, const Body& body, const Tensors& given) {
  for (size_t i = 0; i < given.size(); ++i) {
    for (size_t other = 0; other < given.size() && body.argument(i).is_written; ++other) {
      if (other == i || !may_overlap(without_tags(given[i]), without_tags(given[other]))) continue;
      fail<ValueError>(
          "{}: the function writes in place to an array of shape {} that shares memory with "
          "another that it uses; reach it in one way only, or pass a copy",
          name, given[i].shape());
    }
  }
}

void check_carries(std::string_view name, const Body& body, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (body.returns_argument(i, i)) continue;
    if (body.argument(i).is_written) {
      fail<ValueError>(
          "{}: the body writes in place to a carried array of shape {}, so it must return that "
          "array in the same position; or write to a copy",
          name, body.argument(i).layout.shape);
    }
    const int variable = body.outputs[i].variable;
    if (body.variables[variable].is_written && std::ranges::count(body.arguments, variable) > 0) {
      fail<ValueError>(
          "{}: the body returns a carried array of shape {} that is a view of another, which it "
          "writes in place; return a copy",
          name, body.argument(i).layout.shape);
    }
  }
}

template <class Items>
Items picked(const Items& items, const std::vector<size_t>& positions) {
  Items chosen;
  for (const size_t i : positions) chosen.push_back(items[i]);
  return chosen;
}

void add_range(std::vector<size_t>& positions, size_t first, size_t count) {
  for (size_t i = 0; i < count; ++i) positions.push_back(first + i);
}

Tensors dispatch(const Operation& operation, std::string_view name, Control control,
                 const Tensors& inputs) {
  if (control.results.empty()) return {};
  const std::shared_ptr<const HeldBodies> held = std::make_shared<Control>(std::move(control));
  return apply_in_place({operation, inputs, Attributes(held), name});
}

/// Whether a plan should compute both sides of a branch and select, which costs a GPU less than the
/// host's wait for the predicate. No transform sees that, so the side not taken adds no derivative.
bool is_cheaper_as_selection(const Call& call) {
  if (&call.operation != &kBranch || Tracer::active() == nullptr || BodyTracer::active() != nullptr)
    return false;
  Backend& backend = backend_of(call.inputs[0]);
  int64_t bytes = 0;
  for (const Body& body : Control::of(call).bodies) {
    if (body.may_fail()) return false;
    for (const Variable& variable : body.variables) {
      if (variable.backend != &backend) return false;
      bytes += element_count(variable.layout.shape) * itemsize(variable.dtype);
    }
  }
  return backend.capabilities().queues_work && bytes <= 8 * backend.capabilities().bytes_per_launch;
}

Tensors selected(const Call& call) {
  const std::vector<Body>& bodies = Control::of(call).bodies;
  Tensors results = bodies[0].call(part_of(call.inputs, 0));
  const Tensors others = bodies[1].call(part_of(call.inputs, 0));
  for (size_t k = 0; k < results.size(); ++k)
    results[k] = where(call.inputs[0], results[k], others[k]);
  return results;
}

/// Gives the two bodies of a branch the same arguments, and the same outputs.
class BranchBuilder {
 public:
  BranchBuilder(std::string_view name, Tensors declared)
      : name_(name), inputs_(std::move(declared)) {}

  void add(const ArrayFunction& f) {
    TracedBody traced =
        trace_body(name_, f, specs_of(part_of(inputs_, 1, declared_count_)), SIZE_MAX);
    if (!traced.draws.empty())
      fail<ValueError>("{}: a branch cannot draw random numbers; draw them outside", name_);
    Tensors given = part_of(inputs_, 1, declared_count_);
    append(given, traced.written);
    append(given, traced.read);
    check_apart(name_, traced.body, given);

    // Its arguments are sorted into the positions of the inputs. The predicate has none yet.
    Body& body = control_.bodies.emplace_back(std::move(traced.body));
    body.outputs.resize(body.outputs.size() - traced.written.size());
    std::vector<int> arguments(inputs_.size() + given.size(), -1);
    for (size_t i = 0; i < given.size(); ++i) {
      const size_t position =
          i + 1 < declared_count_ ? i + 1 : position_of(given[i], body.argument(i).is_written);
      arguments[position] = body.arguments[i];
    }
    body.arguments = std::move(arguments);
  }

  Tensors run(Sharing sharing) {
    for (Body& body : control_.bodies) {
      body.arguments.resize(inputs_.size(), -1);
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (body.arguments[i] >= 0) continue;
        body.arguments[i] = body.add_variable(spec_of(inputs_[i]));
        body.variables.back().takes_any_strides = true;
      }
    }
    check_agreement();
    OptionalTensors results(control_.bodies[0].outputs.size());
    std::vector<size_t> computed;
    for (size_t k = 0; k < results.size(); ++k) {
      if (sharing == Sharing::kAllowed) results[k] = passed_on(k);
      if (!results[k]) computed.push_back(k);
    }
    for (Body& body : control_.bodies) body.outputs = picked(body.outputs, computed);
    control_.overwrites.resize(computed.size());
    return_written_inputs();
    for (size_t k = 0; k < control_.overwrites.size(); ++k)
      control_.results.push_back(control_.bodies[0].output_spec(k));

    const Tensors found = dispatch(kBranch, name_, std::move(control_), inputs_);
    auto next = found.begin();
    Tensors all;
    for (const std::optional<Tensor>& result : results) all.push_back(result ? *result : *next++);
    return all;
  }

 private:
  /// Both bodies may write to one array from outside, which is then one input.
  size_t position_of(const Tensor& closure, bool is_written) {
    for (const size_t i : is_written ? written_closures_ : std::vector<size_t>()) {
      if (&inputs_[i].internal() == &closure.internal()) return i;
    }
    if (is_written) written_closures_.push_back(inputs_.size());
    inputs_.push_back(closure);
    return inputs_.size() - 1;
  }

  void check_agreement() const {
    const Body& first = control_.bodies[0];
    const Body& second = control_.bodies[1];
    if (first.outputs.size() != second.outputs.size()) {
      fail<TypeError>("{}: the true branch gives {} arrays, but the false one gives {}", name_,
                      first.outputs.size(), second.outputs.size());
    }
    for (size_t k = 0; k < first.outputs.size(); ++k) {
      if (is_same(first.output_spec(k), second.output_spec(k))) continue;
      fail<TypeError>("{}: result {} is {} in the true branch, but {} in the false one", name_, k,
                      describe(first.output_spec(k)), describe(second.output_spec(k)));
    }
  }

  /// The input that both bodies give as this output, if there is one.
  std::optional<Tensor> passed_on(size_t output) const {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (std::ranges::all_of(control_.bodies,
                              [&](const Body& body) { return body.returns_argument(output, i); }))
        return inputs_[i];
    }
    return std::nullopt;
  }

  void return_written_inputs() {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (std::ranges::none_of(control_.bodies,
                               [&](const Body& body) { return body.argument(i).is_written; }))
        continue;
      for (const std::optional<size_t>& other : control_.overwrites) {
        if (other && may_overlap(without_tags(inputs_[i]), without_tags(inputs_[*other]))) {
          fail<ValueError>(
              "{}: the branches write in place to two arrays that share memory; let both reach it "
              "in the same way",
              name_);
        }
      }
      control_.overwrites.emplace_back(i);
      for (Body& body : control_.bodies) body.outputs.push_back(body.whole(body.arguments[i]));
    }
  }

  std::string_view name_;
  Tensors inputs_;
  /// The predicate and the operands.
  size_t declared_count_ = inputs_.size();
  std::vector<size_t> written_closures_;
  Control control_;
};

}  // namespace

const Operation kLoop{.name = "loop",
                      .evaluate = evaluate_loop,
                      .derivatives = &kLoopDerivatives,
                      .batching_rule = batch_loop};
const Operation kBranch{.name = "branch",
                        .evaluate = evaluate_branch,
                        .derivatives = &kBranchDerivatives,
                        .batching_rule = batch_branch};

void check_next_carries(std::string_view name, const Tensors& before, const Tensors& after) {
  if (before.size() != after.size()) {
    fail<TypeError>("{}: the body takes {} carried arrays, but returns {}", name, before.size(),
                    after.size());
  }
  for (size_t i = 0; i < before.size(); ++i) {
    if (is_same(spec_of(before[i]), spec_of(after[i]))) continue;
    fail<TypeError>("{}: carried array {} is {}, but the body returns {} for it", name, i,
                    describe(spec_of(before[i])), describe(spec_of(after[i])));
  }
}

Tensors apply_in_place(const Call& call) {
  const std::vector<std::optional<size_t>>& overwrites = Control::of(call).overwrites;
  OptionalTensors destinations(Control::of(call).results.size());
  for (size_t k = 0; k < overwrites.size(); ++k) {
    if (overwrites[k]) destinations[k] = call.inputs[*overwrites[k]];
  }
  Tensors results;
  if (transform_for(call.inputs) != nullptr) {
    // A transform sees a call that changes nothing, and then writes. It may keep the call's inputs.
    Tensors inputs(call.inputs.begin(), call.inputs.end());
    for (const std::optional<size_t>& i : overwrites) {
      if (i) inputs[*i] = inputs[*i].copy();
    }
    results = apply_many(call.with_inputs(inputs));
  } else if (is_cheaper_as_selection(call)) {
    results = selected(call);
  } else {
    return apply_bodies(call, destinations);
  }
  for (size_t k = 0; k < results.size(); ++k) {
    if (!destinations[k]) continue;
    write_in_place(call.name(), *destinations[k], results[k]);
    results[k] = *destinations[k];
  }
  return results;
}

Tensors run_loop(std::string_view name, const ArrayFunction& f, const Tensors& init,
                 const Tensors& xs, const Turns& turns, Sharing sharing) {
  std::vector<ResultSpec> specs = specs_of(init);
  for (const Tensor& x : xs) specs.emplace_back(spec_of(x)).shape.erase(0);
  TracedBody traced = trace_body(name, f, specs, init.size());
  Body& body = traced.body;
  check_carries(name, body, init.size());
  if (!traced.draws.empty() && !turns.length) {
    fail<ValueError>(
        "{}: the body cannot draw random numbers, as the number of turns is not known; draw them "
        "outside, or use scan",
        name);
  }
  Tensors given = init;
  append(given, xs);
  for (const Draws& draws : traced.draws) {
    check_shape(name, {*turns.length, draws.count}, uint8);
    given.push_back(draws.reserve(*turns.length * draws.count));
  }
  append(given, traced.written);
  append(given, traced.read);
  check_apart(name, body, given);

  // Counters and written closures join the carries. A carry that never changes is a constant.
  std::vector<size_t> carried;
  std::vector<size_t> unchanged;
  for (size_t i = 0; i < init.size(); ++i) {
    const bool is_unchanged = sharing == Sharing::kAllowed && body.returns_argument(i, i) &&
                              !body.argument(i).is_written && (turns.length || i > 0);
    (is_unchanged ? unchanged : carried).push_back(i);
  }
  const size_t joined = traced.draws.size() + traced.written.size();
  const size_t y_count = body.outputs.size() - init.size() - joined;
  std::vector<size_t> inputs = carried;
  add_range(inputs, specs.size(), joined);
  add_range(inputs, init.size(), xs.size());
  append(inputs, unchanged);
  add_range(inputs, specs.size() + joined, traced.read.size());
  std::vector<size_t> outputs = carried;
  add_range(outputs, init.size() + y_count, joined);
  add_range(outputs, init.size(), y_count);
  body.arguments = picked(body.arguments, inputs);
  body.outputs = picked(body.outputs, outputs);

  Control loop{{}, {}, {}, carried.size() + joined, xs.size(), turns};
  for (size_t k = 0; k < outputs.size(); ++k) {
    const bool is_carry = k < loop.carry_count;
    ResultSpec& spec = loop.results.emplace_back(body.output_spec(k));
    if (!is_carry) spec.shape.insert(0, *turns.length);
    loop.overwrites.push_back(is_carry && body.argument(k).is_written ? std::optional(k)
                                                                      : std::nullopt);
  }
  loop.bodies.push_back(std::move(body));
  const Tensors found = dispatch(kLoop, name, std::move(loop), picked(given, inputs));
  Tensors results = init;
  for (size_t k = 0; k < carried.size(); ++k) results[carried[k]] = found[k];
  append(results, part_of(found, carried.size() + joined));
  return results;
}

Tensors run_branch(std::string_view name, const Tensor& pred, const ArrayFunction& if_true,
                   const ArrayFunction& if_false, const Tensors& operands, Sharing sharing) {
  Tensors declared{pred};
  append(declared, operands);
  BranchBuilder builder(name, std::move(declared));
  builder.add(if_true);
  builder.add(if_false);
  return builder.run(sharing);
}

Flags spread_over_turns(const Control& loop, Flags& inputs, Flow flow) {
  while (true) {
    Flags results = loop.bodies[0].reached_from(inputs, flow);
    const Flags before = inputs;
    for (size_t i = 0; i < loop.carry_count; ++i) results[i] = inputs[i] = inputs[i] || results[i];
    if (inputs == before) return results;
  }
}

Tensor zeros_of(const ResultSpec& spec) {
  return zeros(spec.shape, {spec.dtype, spec.backend->device()});
}

}  // namespace numweft::control
