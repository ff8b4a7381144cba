#include "numweft/compile.h"

#include <algorithm>
#include <list>

#include "autograd/batched_draws.h"
#include "autograd/tape.h"
#include "base/errors.h"
#include "base/locks.h"
#include "compile/plan.h"

namespace numweft {
namespace {

using Signature = std::vector<int64_t>;

/// A plan holds its captured arrays, and on CUDA the memory of its locals.
constexpr size_t kMostPlans = 64;

/// With all else that decides what a function's operations do.
Signature signature_of(const Tensors& arguments) {
  const Device device = default_device();
  Signature signature{static_cast<int64_t>(default_dtype()), static_cast<int64_t>(device.kind()),
                      device.index(), autograd::Tape::outermost().takes_part("compile") ? 1 : 0};
  for (const Tensor& x : arguments) {
    signature.insert(signature.end(),
                     {reinterpret_cast<intptr_t>(&backend_of(x)), static_cast<int64_t>(x.dtype()),
                      x.is_writable() ? 1 : 0, x.ndim()});
    signature.insert(signature.end(), x.shape().begin(), x.shape().end());
    signature.insert(signature.end(), x.strides().begin(), x.strides().end());
  }
  return signature;
}

}  // namespace

struct detail::PlanCache::State {
  struct Entry {
    Signature signature;
    /// Null where the function has to be called.
    std::unique_ptr<tracing::Plan> plan;
    std::shared_ptr<const void> rest;
  };

  std::shared_ptr<Entry> find(const Signature& signature) {
    const auto lock = brief_lock(this);
    const auto found = std::ranges::find_if(
        entries, [&](const auto& entry) { return entry->signature == signature; });
    if (found == entries.end()) return nullptr;
    entries.splice(entries.begin(), entries, found);
    return entries.front();
  }

  void keep(const std::shared_ptr<Entry>& entry) {
    // Destroying an entry may run any code, so that is left until after the lock.
    std::list<std::shared_ptr<Entry>> dropped;
    const auto lock = brief_lock(this);
    const auto old = std::ranges::find_if(
        entries, [&](const auto& each) { return each->signature == entry->signature; });
    if (old != entries.end()) dropped.splice(dropped.end(), entries, old);
    if (entries.size() == kMostPlans)
      dropped.splice(dropped.end(), entries, std::prev(entries.end()));
    entries.push_front(entry);
  }

  /// The last to be used comes first.
  std::list<std::shared_ptr<Entry>> entries;
};

detail::PlanCache::PlanCache() : state_(std::make_shared<State>()) {}

void detail::PlanCache::clear() const {
  // Destroying an entry may run any code, so that is left until after the lock.
  std::list<std::shared_ptr<State::Entry>> dropped;
  const auto lock = brief_lock(state_.get());
  dropped.swap(state_->entries);
}

bool detail::PlanCache::is_tracing() { return Tracer::active() != nullptr; }

std::optional<detail::PlanCache::Results> detail::PlanCache::replay(
    const Body& body, const Tensors& arguments) const {
  // Inside another trace it joins that one, and a transform has to see each operation.
  if (is_tracing()) return std::nullopt;
  // A plan would draw one set of random numbers for all the items of a batch.
  if (autograd::is_inside_vmap()) return std::nullopt;
  Tensors plain;
  for (const Tensor& argument : arguments) {
    plain.push_back(without_idle_tags("compile", argument));
    if (root_of(plain.back()).tag) return std::nullopt;
    require_memory("compile", plain.back());
  }

  Signature signature = signature_of(plain);
  std::shared_ptr<State::Entry> entry = state_->find(signature);
  if (!entry || (entry->plan && entry->plan->is_outdated())) {
    entry = std::make_shared<State::Entry>(std::move(signature));
    const auto function = [&](const Tensors& symbols) {
      Results results = body(symbols);
      entry->rest = std::move(results.rest);
      return std::move(results.arrays);
    };
    tracing::Program program = tracing::trace(function, plain);
    if (program.obstacle.empty())
      entry->plan = std::make_unique<tracing::Plan>(std::move(program), false);
    state_->keep(entry);
  }
  if (!entry->plan || entry->plan->obstacle_for(plain) != nullptr) return std::nullopt;
  return Results{entry->plan->run(plain), entry->rest};
}

ArrayFunction compile(ArrayFunction f) {
  const detail::PlanCache::Body body = [f = std::move(f)](const Tensors& x) {
    return detail::PlanCache::Results{f(x)};
  };
  return [body, plans = detail::PlanCache()](const Tensors& arguments) {
    const std::optional<detail::PlanCache::Results> results = plans.replay(body, arguments);
    return results ? results->arrays : body(arguments).arrays;
  };
}

struct Graph::State {
  State(tracing::Program program, Tensors given)
      : plan(std::move(program), true), inputs(std::move(given)), outputs(plan.fixed_outputs()) {}

  tracing::Plan plan;
  Tensors inputs;
  Tensors outputs;
};

Graph capture(const ArrayFunction& f, const Tensors& inputs) {
  tracing::Program program = tracing::trace([&](const Tensors& /*none*/) { return f(inputs); }, {});
  if (!program.obstacle.empty()) fail<ValueError>("capture: the function {}", program.obstacle);
  return Graph(std::make_shared<Graph::State>(std::move(program), inputs));
}

const Tensors& Graph::replay() const {
  if (Tracer::active() != nullptr)
    fail<ValueError>("replay: cannot be part of a function that is being traced");
  if (const char* const obstacle = state_->plan.obstacle_for({}))
    fail<ValueError>("replay: the function {}", obstacle);
  state_->plan.run({});
  return state_->outputs;
}

const Tensors& Graph::inputs() const { return state_->inputs; }
const Tensors& Graph::outputs() const { return state_->outputs; }

}  // namespace numweft
