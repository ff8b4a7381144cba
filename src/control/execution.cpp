#include "control/execution.h"

#include <algorithm>

#include "base/interrupts.h"
#include "base/locks.h"
#include "compile/plan.h"
#include "core/index_check.h"
#include "numweft/elementwise.h"

namespace numweft::control {
namespace {

/// The plan for `f`, which runs `body`, on arrays like these.
std::shared_ptr<tracing::Plan> plan_for(const Control& control, const Body& body,
                                        const ArrayFunction& f, const Tensors& arguments) {
  RunCache& cache = *control.cache;
  RunCache::Entry wanted{&body, {}, nullptr};
  for (const Tensor& x : arguments) wanted.strides.push_back(x.strides());
  {
    const auto lock = brief_lock(&cache);
    for (const RunCache::Entry& entry : cache.plans) {
      if (entry.body == &body && entry.strides == wanted.strides) return entry.plan;
    }
  }
  wanted.plan = std::make_shared<tracing::Plan>(tracing::trace(f, arguments), false);
  const auto lock = brief_lock(&cache);
  return cache.plans.emplace_back(std::move(wanted)).plan;
}

void copy_into(const Tensor& destination, const Tensor& source) {
  if (source.size() == 0 || same_elements(source, destination)) return;
  run_copy(source, destination);
  inherit_checks(destination, source);
}

/// Each turn on a GPU may add checks of indices, and a long list of those would be read back. So
/// they are merged on the device: for each rule, only the first bad index is kept.
class MergedChecks {
 public:
  explicit MergedChecks(std::span<const Tensor> inputs) {
    for (const Tensor& input : inputs) {
      if (const auto checks = input.internal().storage->checks()) append(inherited_, *checks);
    }
  }

  void take_from(const Tensors& written) {
    IndexChecks seen = inherited_;
    for (const Tensor& x : written) {
      Storage& storage = *x.internal().storage;
      if (!storage.has_checks()) continue;
      const std::shared_ptr<const IndexChecks> checks = storage.checks();
      storage.set_checks(nullptr);
      for (const std::shared_ptr<IndexCheck>& check : *checks) {
        if (std::ranges::count(seen, check) == 0) merge(*seen.emplace_back(check));
      }
    }
  }

  void leave_with(std::span<const Tensor> results) const {
    IndexChecks all = inherited_;
    for (const auto& [rules, bad_indices] : merged_)
      all.push_back(std::make_shared<IndexCheck>(rules, bad_indices));
    if (all.empty()) return;
    const std::shared_ptr<const IndexChecks> checks = joined_checks(nullptr, all);
    for (const Tensor& result : results) {
      Storage& storage = *result.internal().storage;
      if (!capabilities_of(result).uses_host_memory && checks)
        storage.set_checks(joined_checks(storage.checks(), *checks));
    }
  }

 private:
  void merge(const IndexCheck& check) {
    const Tensor& found = check.bad_indices();
    for (auto& [rules, bad_indices] : merged_) {
      if (*rules != check.rules() || bad_indices.shape() != found.shape() ||
          bad_indices.device() != found.device())
        continue;
      bad_indices = where(bad_indices != 0, bad_indices, found);
      return;
    }
    merged_.emplace_back(std::make_shared<const IndexCheck::Rules>(check.rules()), found);
  }

  IndexChecks inherited_;
  std::vector<std::pair<std::shared_ptr<const IndexCheck::Rules>, Tensor>> merged_;
};

/// Whether the loop's plan should write each next carry over the last. Nothing then moves from turn
/// to turn, so a GPU can take many with little help from the host.
bool keeps_carries_in_place(const Control& loop, std::span<const Tensor> results) {
  if (!capabilities_of(results[0]).queues_work) return false;
  if (!loop.turns.length) return true;
  // A large carry that the body makes anew may cost a copy, which outweighs the host's work.
  int64_t copied_bytes = 0;
  for (size_t i = 0; i < loop.carry_count; ++i)
    copied_bytes += loop.bodies[0].returns_argument(i, i) ? 0 : results[i].nbytes();
  return loop.item_count == 0 && results.size() == loop.carry_count &&
         copied_bytes <= 8 * capabilities_of(results[0]).bytes_per_launch;
}

/// Replays the body's plan for each turn. The carries start in `results`.
void replay_turns(const Call& call, std::span<const Tensor> results) {
  const Control& loop = Control::of(call);
  const size_t carries = loop.carry_count;
  const size_t input_count = call.inputs.size();
  // The plan's arguments are the body's, and then this turn's item of each stacked result.
  Tensors arguments = part_of(call.inputs, 0);
  for (size_t i = 0; i < carries; ++i)
    arguments[i] = results[i].is_contiguous() ? results[i] : results[i].copy();
  append(arguments, results.subspan(carries));
  const auto turn_to = [&](int64_t turn) {
    for (size_t i = carries; i < carries + loop.item_count; ++i)
      arguments[i] = item_at(call.inputs[i], turn);
    for (size_t k = carries; k < results.size(); ++k)
      arguments[input_count + k - carries] = item_at(results[k], turn);
  };
  const std::optional<int64_t> length = loop.turns.length;
  const bool stays_on_device = keeps_carries_in_place(loop, results);
  const auto one_turn = [&](const Tensors& given) {
    const Tensors outputs = take_turn(loop, part_of(given, 0, input_count));
    for (size_t k = carries; k < outputs.size(); ++k)
      write_in_place(call.name(), given[input_count + k - carries], outputs[k]);
    if (!stays_on_device) return part_of(outputs, 0, carries);
    for (size_t i = 0; i < carries; ++i) write_in_place(call.name(), given[i], outputs[i]);
    return Tensors();
  };
  turn_to(0);
  const std::shared_ptr<tracing::Plan> plan = plan_for(loop, loop.bodies[0], one_turn, arguments);

  MergedChecks checks(call.inputs);
  tracing::Repetition left{length ? nullptr : arguments.data(), length.value_or(0)};
  for (; length ? left.turns > 0 : arguments[0].item<bool>(); --left.turns) {
    allow_interruption();
    if (length) turn_to(loop.turns.reverse ? left.turns - 1 : *length - left.turns);
    std::ranges::copy(plan->run(arguments, stays_on_device ? &left : nullptr), arguments.begin());
    if (!length) continue;
    Tensors written = part_of(arguments, 0, carries);
    append(written, results.subspan(carries));
    checks.take_from(written);
  }
  for (size_t i = 0; i < carries; ++i) copy_into(results[i], arguments[i]);
  checks.leave_with(results);
}

}  // namespace

Tensor item_at(const Tensor& x, int64_t turn) {
  Layout layout = x.internal().layout;
  layout.offset += turn * layout.strides[0];
  layout.shape.erase(0);
  layout.strides.erase(0);
  return raw_view(x, layout);
}

Tensors take_turn(const Control& loop, const Tensors& arguments) {
  Tensors outputs = loop.bodies[0].call(arguments, /*overwrite=*/true);
  for (size_t i = 0; i < outputs.size(); ++i) {
    Tensor& output = outputs[i];
    const auto is_shared = [&](const Tensor& other) {
      return other.internal().storage == output.internal().storage;
    };
    if (i >= loop.carry_count || (is_shared(arguments[i]) && same_elements(output, arguments[i])))
      continue;
    if (!output.is_contiguous() || !output.is_writable() ||
        std::ranges::any_of(arguments, is_shared) ||
        std::ranges::any_of(std::span(outputs).first(i), is_shared))
      output = output.copy();
  }
  return outputs;
}

void take_branch(const Body& body, const Tensors& arguments, std::span<const Tensor> results) {
  const Tensors outputs = body.call(arguments, /*overwrite=*/true);
  for (size_t k = 0; k < outputs.size(); ++k) write_in_place("cond", results[k], outputs[k]);
}

void evaluate_loop(const Call& call, std::span<const Tensor> results) {
  const Control& loop = Control::of(call);
  for (size_t i = 0; i < loop.carry_count; ++i) copy_into(results[i], call.inputs[i]);
  if (loop.turns.length != 0 && !run_on_scalar_machine(call, results)) replay_turns(call, results);
}

void evaluate_branch(const Call& call, std::span<const Tensor> results) {
  const Control& branch = Control::of(call);
  const Body& body = branch.bodies[call.inputs[0].item<bool>() ? 0 : 1];
  // The plan's arguments are the body's, and then the results that overwrite none of those.
  Tensors arguments = part_of(call.inputs, 0);
  std::vector<size_t> positions;
  for (size_t k = 0; k < results.size(); ++k) {
    if (const std::optional<size_t> i = branch.overwrites[k]) {
      copy_into(results[k], arguments[*i]);
      arguments[positions.emplace_back(*i)] = results[k];
    } else {
      positions.push_back(arguments.size());
      arguments.push_back(results[k]);
    }
  }
  const auto chosen = [&](const Tensors& given) {
    Tensors destinations;
    for (const size_t i : positions) destinations.push_back(given[i]);
    take_branch(body, part_of(given, 0, call.inputs.size()), destinations);
    return Tensors();
  };
  plan_for(branch, body, chosen, arguments)->run(arguments);
}

}  // namespace numweft::control
