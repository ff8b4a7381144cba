// The derivative of a loop is another loop, over the derivative of its body. A backward pass goes
// through the turns in reverse, and computes each again from its carries, which the forward pass
// has kept. Only derivatives that may be other than zero are computed, since zero times an infinite
// slope would be NaN.

#include <algorithm>

#include "autograd/tape.h"
#include "base/errors.h"
#include "control/control.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "ops/rule_helpers.h"

namespace numweft::control {
namespace {

Flags present_in(const OptionalTensors& tensors) {
  Flags flags;
  for (const std::optional<Tensor>& x : tensors) flags.push_back(x.has_value());
  return flags;
}

Flags either(Flags flags, const Flags& others) {
  for (size_t i = 0; i < flags.size(); ++i) flags[i] = flags[i] || others[i];
  return flags;
}

Flags both(Flags flags, const Flags& others) {
  for (size_t i = 0; i < flags.size(); ++i) flags[i] = flags[i] && others[i];
  return flags;
}

Tensors flagged_in(const Tensors& tensors, const Flags& flags) {
  Tensors chosen;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i]) chosen.push_back(tensors[i]);
  }
  return chosen;
}

/// The inverse of `flagged_in`.
OptionalTensors placed_at(const Flags& flags, const Tensors& chosen) {
  OptionalTensors tensors;
  auto next = chosen.begin();
  for (const bool is_flagged : flags)
    tensors.push_back(is_flagged ? std::optional(*next++) : std::nullopt);
  return tensors;
}

/// Hands out the arguments of a derivative's body, in order.
class Reader {
 public:
  explicit Reader(const Tensors& tensors) : next_(tensors.begin()) {}
  const Tensor& take() { return *next_++; }

 private:
  Tensors::const_iterator next_;
};

/// The body as a function of its `varied` arguments alone.
ArrayFunction function_of(const Body& body, const Tensors& arguments, const Flags& varied) {
  return [&](const Tensors& chosen) {
    Tensors all = arguments;
    const OptionalTensors placed = placed_at(varied, chosen);
    for (size_t i = 0; i < all.size(); ++i) all[i] = placed[i].value_or(all[i]);
    return body.call(all);
  };
}

JvpResult push_forward(const Body& body, const Tensors& arguments,
                       const OptionalTensors& tangents) {
  const Flags varied = present_in(tangents);
  Tensors directions;
  for (const std::optional<Tensor>& tangent : tangents) {
    if (tangent) directions.push_back(*tangent);
  }
  return jvp(function_of(body, arguments, varied), flagged_in(arguments, varied), directions);
}

/// The cotangent of each `wanted` argument.
Tensors pull_back(const Body& body, const Tensors& arguments, const Flags& wanted,
                  const OptionalTensors& cotangents) {
  return vjp(function_of(body, arguments, wanted), flagged_in(arguments, wanted))
      .pullback(cotangents);
}

OptionalTensors loop_forward(const Call& call, std::span<const Tensor> /*results*/,
                             const OptionalTensors& tangents) {
  const Control& loop = Control::of(call);
  const size_t carries = loop.carry_count;
  const size_t varying = carries + loop.item_count;
  Flags varied = present_in(tangents);
  const Flags reached = spread_over_turns(loop, varied, Flow::kTangents);
  if (std::ranges::count(reached, true) == 0) return {};

  // The carries are followed by their tangents, and so are the items.
  Tensors init = part_of(call.inputs, 0, carries);
  Tensors xs = part_of(call.inputs, carries, varying);
  for (size_t i = 0; i < varying; ++i) {
    if (varied[i])
      (i < carries ? init : xs).push_back(tangents[i] ? *tangents[i] : zeros_like(call.inputs[i]));
  }
  const auto turn = [&](const Tensors& given) {
    Reader reader(given);
    Tensors arguments = part_of(call.inputs, 0);
    OptionalTensors directions = tangents;
    for (const auto& [first, last] : {std::pair<size_t, size_t>(0, carries), {carries, varying}}) {
      for (size_t i = first; i < last; ++i) arguments[i] = reader.take();
      for (size_t i = first; i < last; ++i) {
        if (varied[i]) directions[i] = reader.take();
      }
    }
    const JvpResult found = push_forward(loop.bodies[0], arguments, directions);
    Tensors outputs = part_of(found.outputs, 0, carries);
    append(outputs, flagged_in(found.tangents, reached));
    return outputs;
  };
  return placed_at(reached, part_of(run_loop(call.name(), turn, init, xs, loop.turns), carries));
}

/// The carries whose values a backward pass may need, for gradients of the `wanted` inputs.
Flags carries_to_keep(std::string_view name, const Control& loop, Flags wanted) {
  const Body& body = loop.bodies[0];
  const Flags reached = spread_over_turns(loop, wanted, Flow::kGradients);
  std::vector<ResultSpec> specs;
  for (size_t i = 0; i < wanted.size(); ++i) specs.push_back(body.argument(i).spec());
  for (size_t k = 0; k < reached.size(); ++k) {
    if (reached[k]) specs.push_back(body.output_spec(k));
  }
  const auto backward = [&](const Tensors& given) {
    return pull_back(body, part_of(given, 0, wanted.size()), wanted,
                     placed_at(reached, part_of(given, wanted.size())));
  };
  const Body traced = trace_body(name, backward, specs, 0).body;
  return part_of(traced.sources_of(Flags(traced.outputs.size(), true), Flow::kValues), 0,
                 loop.carry_count);
}

/// For a tape, the loop becomes one that also stacks the carries that its backward pass reads.
std::optional<Tensors> with_histories(const Call& call) {
  const Control& loop = Control::of(call);
  const auto* const tape = dynamic_cast<const autograd::Tape*>(innermost_transform(call.inputs));
  if (tape == nullptr || !loop.turns.length || loop.tape_level == tape->level())
    return std::nullopt;
  Flags wanted;
  for (const Tensor& input : call.inputs)
    wanted.push_back(tape->owns(input) && is_floating(input.dtype()));
  const auto keeping = std::make_shared<Control>(loop);
  keeping->cache = std::make_shared<RunCache>();
  keeping->tape_level = tape->level();
  keeping->histories.assign(loop.carry_count, std::nullopt);
  const Flags kept = carries_to_keep(call.name(), loop, wanted);
  for (size_t i = 0; i < loop.carry_count; ++i) {
    if (!kept[i]) continue;
    keeping->histories[i] = keeping->results.size();
    keeping->bodies[0].return_original(i);
    keeping->results.emplace_back(spec_of(call.inputs[i])).shape.insert(0, *loop.turns.length);
  }
  const std::shared_ptr<const HeldBodies> held = keeping;
  return part_of(apply_many({kLoop, call.inputs, Attributes(held), call.name()}), 0,
                 loop.results.size());
}

Flags loop_reads(const Call& call, const Flags& /*wanted*/) {
  const Control& loop = Control::of(call);
  if (!loop.turns.length) return {};
  Flags reads(call.inputs.size() + loop.results.size());
  for (size_t i = loop.carry_count; i < call.inputs.size(); ++i) reads[i] = true;
  for (const std::optional<size_t>& history : loop.histories) {
    if (history) reads[call.inputs.size() + *history] = true;
  }
  return reads;
}

/// The inputs whose cotangents a backward pass computes: those that both depend on a `wanted` one,
/// and lead to a result that has a cotangent.
Flags inputs_on_the_way(const Control& loop, Flags wanted, Flags has_cotangent) {
  spread_over_turns(loop, wanted, Flow::kGradients);
  while (true) {
    Flags sources = loop.bodies[0].sources_of(has_cotangent, Flow::kGradients);
    const Flags before = has_cotangent;
    for (size_t i = 0; i < loop.carry_count; ++i)
      sources[i] = has_cotangent[i] = has_cotangent[i] || sources[i];
    if (has_cotangent == before) return both(sources, wanted);
  }
}

OptionalTensors loop_reverse(const Call& call, std::span<const Tensor> results,
                             const OptionalTensors& cotangents, const Flags& wanted) {
  const Control& loop = Control::of(call);
  const Body& body = loop.bodies[0];
  const Flags followed = inputs_on_the_way(loop, wanted, present_in(cotangents));
  if (std::ranges::count(followed, true) == 0) return {};
  if (!loop.turns.length) {
    fail<TypeError>(
        "{}: a loop whose number of turns depends on arrays has no gradient in reverse mode; use "
        "scan, fori_loop with integers as its bounds, or jvp",
        call.name());
  }
  const size_t carries = loop.carry_count;
  const size_t varying = carries + loop.item_count;
  const auto is_item = [&](size_t i) { return i >= carries && i < varying; };

  // It carries the cotangents of the carries, and the sums of those of the constants.
  Tensors init;
  for (size_t i = 0; i < followed.size(); ++i) {
    if (!followed[i] || is_item(i)) continue;
    ResultSpec spec = body.argument(i).spec();
    if (i >= carries) spec.dtype = compute_dtype(spec.dtype);
    init.push_back(i < carries && cotangents[i] ? *cotangents[i] : zeros_of(spec));
  }
  Tensors xs;
  for (const std::optional<size_t>& history : loop.histories) {
    if (history) xs.push_back(results[*history]);
  }
  append(xs, part_of(call.inputs, carries, varying));
  for (size_t k = carries; k < cotangents.size(); ++k) {
    if (cotangents[k]) xs.push_back(*cotangents[k]);
  }

  const auto turn = [&](const Tensors& given) {
    Reader reader(given);
    OptionalTensors seeds(cotangents.size());
    OptionalTensors sums(followed.size());
    for (size_t i = 0; i < followed.size(); ++i) {
      if (followed[i] && !is_item(i)) (i < carries ? seeds : sums)[i] = reader.take();
    }
    Tensors arguments = part_of(call.inputs, 0);
    for (size_t i = 0; i < varying; ++i) {
      // No cotangent depends on a carry that has no history, so any values will do.
      arguments[i] =
          is_item(i) || loop.histories[i] ? reader.take() : zeros_of(body.argument(i).spec());
    }
    for (size_t k = carries; k < seeds.size(); ++k) {
      if (cotangents[k]) seeds[k] = reader.take();
    }
    const OptionalTensors found = placed_at(followed, pull_back(body, arguments, followed, seeds));
    Tensors outputs;
    Tensors stacked;
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i])
        (is_item(i) ? stacked : outputs).push_back(sums[i] ? *sums[i] + *found[i] : *found[i]);
    }
    append(outputs, stacked);
    return outputs;
  };
  const Tensors found =
      run_loop(call.name(), turn, init, xs, {loop.turns.length, !loop.turns.reverse});

  Reader reader(found);
  OptionalTensors gradients(followed.size());
  for (const bool of_items : {false, true}) {
    for (size_t i = 0; i < followed.size(); ++i) {
      if (!followed[i] || is_item(i) != of_items) continue;
      const Tensor& gradient = reader.take();
      if (wanted[i]) gradients[i] = converted(gradient, call.inputs[i].dtype());
    }
  }
  return gradients;
}

/// A branch between what `derivative` makes of each of the call's bodies.
Tensors branch_of(const Call& call, FunctionRef<Tensors(const Body&)> derivative) {
  const std::vector<Body>& bodies = Control::of(call).bodies;
  return run_branch(
      call.name(), call.inputs[0], [&](const Tensors& /*none*/) { return derivative(bodies[0]); },
      [&](const Tensors& /*none*/) { return derivative(bodies[1]); });
}

OptionalTensors branch_forward(const Call& call, std::span<const Tensor> /*results*/,
                               const OptionalTensors& tangents) {
  const std::vector<Body>& bodies = Control::of(call).bodies;
  const Flags reached = either(bodies[0].reached_from(present_in(tangents), Flow::kTangents),
                               bodies[1].reached_from(present_in(tangents), Flow::kTangents));
  return placed_at(reached, branch_of(call, [&](const Body& body) {
                     return flagged_in(
                         push_forward(body, part_of(call.inputs, 0), tangents).tangents, reached);
                   }));
}

OptionalTensors branch_reverse(const Call& call, std::span<const Tensor> /*results*/,
                               const OptionalTensors& cotangents, const Flags& wanted) {
  const std::vector<Body>& bodies = Control::of(call).bodies;
  const Flags followed =
      both(wanted, either(bodies[0].sources_of(present_in(cotangents), Flow::kGradients),
                          bodies[1].sources_of(present_in(cotangents), Flow::kGradients)));
  return placed_at(followed, branch_of(call, [&](const Body& body) {
                     return pull_back(body, part_of(call.inputs, 0), followed, cotangents);
                   }));
}

}  // namespace

const Derivatives kLoopDerivatives{.composition = with_histories,
                                   .forward = loop_forward,
                                   .reverse = loop_reverse,
                                   .reads = loop_reads};
const Derivatives kBranchDerivatives{.forward = branch_forward,
                                     .reverse = branch_reverse,
                                     .reads = [](const Call& call, const Flags& /*wanted*/) {
                                       return Flags(call.inputs.size(), true);
                                     }};

}  // namespace numweft::control
