// Loops and branches under `vmap`. Where the items of a batch disagree about a condition, the body
// runs for all of them, and each item keeps what it would have got by itself.

#include <algorithm>

#include "autograd/batched_draws.h"
#include "control/control.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/index/index_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::control {
namespace {

/// The body's outputs, of which the `wanted` have the batch in front. The others must not depend on
/// a `batched` argument.
Tensors call_batched(const Body& body, const Tensors& arguments, const Flags& batched,
                     const Flags& wanted) {
  VmapOptions options;
  for (const bool is_batched : batched)
    options.in_axes.push_back(is_batched ? std::optional<int64_t>(0) : std::nullopt);
  Tensors outputs;
  const auto for_item = [&](const Tensors& items) {
    outputs = body.call(items);
    Tensors chosen;
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (wanted[k]) chosen.push_back(outputs[k]);
    }
    return chosen;
  };
  // The body's draws have been made, so this batch adds none.
  const Tensors batches = autograd::vmap_drawing_below(0, for_item, options)(arguments);
  auto next = batches.begin();
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (wanted[k]) outputs[k] = *next++;
  }
  return outputs;
}

/// For each item, `chosen` if it is `active`, and otherwise `other`.
Tensor for_active(const Tensor& active, const Tensor& chosen, const Tensor& other) {
  return where(aligned_batches({&active, 1}, {true}, chosen.ndim() - 1)[0], chosen, other);
}

/// Gives the items that are not `active` the arguments of one that is. Their own were not meant for
/// this body, where they could be an index out of range, or lead to an infinite slope.
Tensors as_if_all_active(Tensors arguments, const Flags& batched, const Tensor& active) {
  const Tensor first = argmax(active).reshape({1});
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Tensor& x = arguments[i];
    if (!batched[i] || x.size() == 0) continue;
    const Device device = x.device();
    const Selection selection = Selection::taking(x, first.to_device(device), 0, Bounds::kTrusted);
    arguments[i] =
        for_active(active.to_device(device), x, gather("vmap", stop_gradient(x), selection));
  }
  return arguments;
}

Tensors zero_results(const Call& call, int64_t size) {
  Tensors results;
  for (ResultSpec spec : Control::of(call).results) {
    spec.shape.insert(0, size);
    results.push_back(zeros_of(spec));
  }
  return results;
}

/// For a loop without a length, whose items may stop at different turns.
Tensors repeat_until_all_stop(const Call& call, Flags batched, int64_t size) {
  const Control& loop = Control::of(call);
  const Body& body = loop.bodies[0];
  Tensors init;
  for (size_t i = 0; i < loop.carry_count; ++i) {
    init.push_back(as_batch(call.inputs[i], batched[i], size));
    batched[i] = true;
  }
  init.insert(init.begin(), any(init[0]));
  const auto turn = [&](const Tensors& given) {
    const Tensor& active = given[1];
    Tensors arguments = part_of(given, 1);
    append(arguments, part_of(call.inputs, loop.carry_count));
    if (body.may_fail()) arguments = as_if_all_active(arguments, batched, active);
    Tensors next = call_batched(body, arguments, batched, Flags(loop.carry_count, true));
    for (size_t i = 0; i < next.size(); ++i)
      next[i] = for_active(active.to_device(next[i].device()), next[i], given[i + 1]);
    next.insert(next.begin(), any(next[0]));
    return next;
  };
  return part_of(run_loop(call.name(), turn, init, {}, {}), 1);
}

}  // namespace

Tensors batch_loop(const Call& call, const Flags& batched, int64_t size) {
  if (size == 0) return zero_results(call, size);
  const Control& loop = Control::of(call);
  const size_t carries = loop.carry_count;
  const size_t varying = carries + loop.item_count;
  Flags differs = batched;
  const Flags result_differs = spread_over_turns(loop, differs, Flow::kValues);
  if (!loop.turns.length && differs[0]) return repeat_until_all_stop(call, batched, size);

  Tensors init;
  Tensors xs;
  for (size_t i = 0; i < varying; ++i) {
    const Tensor x = differs[i] ? as_batch(call.inputs[i], batched[i], size) : call.inputs[i];
    i < carries ? init.push_back(x) : xs.push_back(differs[i] ? swapaxes(x, 0, 1) : x);
  }
  const auto turn = [&](Tensors arguments) {
    append(arguments, part_of(call.inputs, varying));
    return call_batched(loop.bodies[0], arguments, differs, result_differs);
  };
  Tensors results = run_loop(call.name(), turn, init, xs, loop.turns);
  for (size_t k = 0; k < results.size(); ++k) {
    if (!result_differs[k]) {
      results[k] = as_batch(results[k], false, size).copy();
    } else if (k >= carries) {
      results[k] = swapaxes(results[k], 0, 1);
    }
  }
  return results;
}

Tensors batch_branch(const Call& call, const Flags& batched, int64_t size) {
  if (size == 0) return zero_results(call, size);
  const Control& branch = Control::of(call);
  const Tensors inputs = part_of(call.inputs, 0);
  const Tensor& pred = inputs[0];
  const auto for_all = [&](size_t which, const Tensor* active = nullptr) -> ArrayFunction {
    return [&, which, active](const Tensors& /*none*/) {
      return call_batched(branch.bodies[which],
                          active != nullptr ? as_if_all_active(inputs, batched, *active) : inputs,
                          batched, Flags(branch.results.size(), true));
    };
  };
  if (!batched[0]) return run_branch(call.name(), pred, for_all(0), for_all(1));

  const auto where_taken = [&](size_t which, const Tensor& active) {
    return run_branch(call.name(), any(active), for_all(which, &active),
                      [&](const Tensors& /*none*/) { return zero_results(call, size); });
  };
  Tensors results = where_taken(0, pred);
  const Tensors others = where_taken(1, logical_not(pred));
  for (size_t k = 0; k < results.size(); ++k)
    results[k] = for_active(pred.to_device(results[k].device()), results[k], others[k]);
  return results;
}

}  // namespace numweft::control
