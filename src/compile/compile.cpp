#include "numweft/compile.h"

#include <algorithm>
#include <bit>
#include <list>

#include "autograd/batched_draws.h"
#include "autograd/checkpoint.h"
#include "autograd/tape.h"
#include "base/errors.h"
#include "base/locks.h"
#include "compile/backward/compiled_pass.h"
#include "compile/plan.h"

namespace numweft {
namespace {

/// A plan holds its captured arrays, and on CUDA the memory of its locals.
constexpr size_t kMostPlans = 64;

using Signature = std::vector<int64_t>;
/// How many numbers come before those of the arguments, and before the shape of each.
constexpr int kSettingCount = 4;
constexpr int kKindCount = 4;

/// With all else that decides what a function's operations do.
Signature signature_of(const Tensors& arguments, const Flags& recorded) {
  const Device device = default_device();
  Signature signature;
  signature.reserve(kSettingCount + (kKindCount + 4) * arguments.size());
  signature.assign({static_cast<int64_t>(default_dtype()), static_cast<int64_t>(device.kind()),
                    device.index(), autograd::Tape::outermost().takes_part("compile") ? 1 : 0});
  for (size_t i = 0; i < arguments.size(); ++i) {
    const TensorData& x = arguments[i].internal();
    signature.insert(signature.end(),
                     {reinterpret_cast<intptr_t>(x.backend), static_cast<int64_t>(x.dtype),
                      recorded[i]  ? 2
                      : x.writable ? 1
                                   : 0,
                      x.layout.shape.size()});
    for (const Dims* dims : {&x.layout.shape, &x.layout.strides})
      signature.insert(signature.end(), dims->begin(), dims->end());
  }
  return signature;
}

/// What a signature says of the next array, which it then passes.
std::array<std::string, 5> read_array(std::span<const int64_t>& rest) {
  const auto ndim = static_cast<size_t>(rest[3]);
  std::array<std::string, 5> traits{
      fmt::format("is on {}", std::bit_cast<const Backend*>(rest[0])->device()),
      fmt::format("is {}", static_cast<DType>(rest[1])),
      fmt::format("has shape {}", Dims(rest.subspan(kKindCount, ndim))),
      fmt::format("has strides {}", Dims(rest.subspan(kKindCount + ndim, ndim))),
      rest[2] == 2   ? "requires a gradient"
      : rest[2] != 0 ? "is writable"
                     : "is read-only"};
  rest = rest.subspan(kKindCount + 2 * ndim);
  return traits;
}

/// The first way in which two signatures differ.
std::string difference(std::span<const int64_t> before, std::span<const int64_t> now) {
  if (!std::ranges::equal(before.first(kSettingCount), now.first(kSettingCount)))
    return "the default dtype or device has changed, or no_grad has begun or ended";
  before = before.subspan(kSettingCount);
  now = now.subspan(kSettingCount);
  for (int i = 0; !before.empty() && !now.empty(); ++i) {
    const auto old_traits = read_array(before);
    const auto new_traits = read_array(now);
    const auto [old_trait, new_trait] = std::ranges::mismatch(old_traits, new_traits);
    if (old_trait != old_traits.end())
      return fmt::format("array {} {}, and in the plan before it {}", i, *new_trait, *old_trait);
  }
  return "the number of arrays has changed";
}

}  // namespace

struct detail::PlanCache::State {
  struct Entry {
    Signature signature;
    /// Null where the function has to be called.
    std::unique_ptr<tracing::Plan> plan;
    std::shared_ptr<const void> rest;
    /// Why there is no plan.
    std::string obstacle;
    /// Set if `backward` may start from the results.
    std::shared_ptr<tracing::CompiledPass> pass;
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

  /// It is freed with the last plan.
  std::shared_ptr<tracing::Scratch> shared_scratch() {
    const auto lock = brief_lock(this);
    std::shared_ptr<tracing::Scratch> found = scratch.lock();
    if (!found) scratch = found = std::make_shared<tracing::Scratch>();
    return found;
  }

  /// `outdated` is the entry that has this signature, if there is one.
  void note_trace(const Signature& signature, const Entry* outdated) {
    const auto lock = brief_lock(this);
    cause = outdated != nullptr
                ? "a hook has changed, or whether an array that it uses has a gradient"
            : !entries.empty() ? difference(entries.front()->signature, signature)
            : traces > 0       ? "no earlier plan is left"
                               : "";
    ++traces;
  }

  /// The entry whose plan can be replayed on the arguments, which it leaves in `plain` without
  /// their tags. Null if there is none, or if it needs a trace and there is no `body`.
  std::shared_ptr<Entry> prepare(const Body& body, const Tensors& arguments, Tensors& plain,
                                 std::string& obstacle);

  /// The last to be used comes first.
  std::list<std::shared_ptr<Entry>> entries;
  std::atomic<int64_t> traces = 0;
  std::string cause;
  std::weak_ptr<tracing::Scratch> scratch;
};

detail::PlanCache::PlanCache() : state_(std::make_shared<State>()) {}

void detail::PlanCache::clear() const {
  // Destroying an entry may run any code, so that is left until after the lock.
  std::list<std::shared_ptr<State::Entry>> dropped;
  const auto lock = brief_lock(state_.get());
  dropped.swap(state_->entries);
}

bool detail::PlanCache::is_tracing() { return Tracer::active() != nullptr; }

std::shared_ptr<detail::PlanCache::State::Entry> detail::PlanCache::State::prepare(
    const Body& body, const Tensors& arguments, Tensors& plain, std::string& obstacle) {
  const auto refuse = [&](std::string_view reason) {
    obstacle = reason;
    return nullptr;
  };
  // A plan would draw one set of random numbers for all the items of a batch.
  if (autograd::is_inside_vmap()) return refuse("runs under vmap");
  const autograd::Tape& tape = autograd::Tape::outermost();
  Flags recorded(arguments.size());
  plain.reserve(arguments.size());
  for (const Tensor& argument : arguments) {
    Tensor x = without_idle_tags("compile", argument);
    if (tape.owns(x)) {
      recorded[plain.size()] = true;
      x = tape.unwrap(x);
    }
    // Any other transform has to see each operation.
    if (root_of(x).tag) return refuse("takes an array that is being differentiated");
    require_memory("compile", x);
    plain.push_back(std::move(x));
  }

  Signature signature = signature_of(plain, recorded);
  std::shared_ptr<Entry> entry = find(signature);
  if (!entry || (entry->plan && entry->plan->is_outdated())) {
    if (!body) return nullptr;
    note_trace(signature, entry.get());
    entry = std::make_shared<Entry>(std::move(signature));
    const auto function = [&](const Tensors& symbols) {
      Results results = body(symbols);
      entry->rest = std::move(results.rest);
      return std::move(results.arrays);
    };
    const std::shared_ptr<tracing::Scratch> memory = shared_scratch();
    tracing::Program program =
        tracing::CompiledPass::trace(function, plain, recorded, memory, entry->pass);
    entry->obstacle = program.obstacle;
    if (program.obstacle.empty())
      entry->plan = std::make_unique<tracing::Plan>(std::move(program), false, memory);
    keep(entry);
  }
  if (!entry->plan) return refuse(entry->obstacle);
  if (entry->pass && autograd::current_segment(tape.level()))
    return refuse("runs inside a checkpoint");
  if (const char* const reason = entry->plan->obstacle_for(plain)) return refuse(reason);
  return entry;
}

std::optional<detail::PlanCache::Results> detail::PlanCache::replay(const Body& body,
                                                                    const Tensors& arguments,
                                                                    std::string& obstacle) const {
  // Inside another trace it joins that one.
  if (is_tracing()) return std::nullopt;
  Tensors plain;
  const std::shared_ptr<State::Entry> entry = state_->prepare(body, arguments, plain, obstacle);
  if (!entry) return std::nullopt;
  Tensors outputs = entry->plan->run(plain);
  return Results{
      entry->pass ? entry->pass->record(arguments, std::move(outputs)) : std::move(outputs),
      entry->rest};
}

std::string detail::PlanCache::describe(const Body& body, const Tensors& arguments) const {
  if (is_tracing()) fail<ValueError>("explain: cannot be part of a function that is being traced");
  Tensors plain;
  std::string obstacle;
  const std::shared_ptr<State::Entry> entry = state_->prepare(body, arguments, plain, obstacle);
  if (!entry) return fmt::format("No plan: the function {}.", obstacle);
  const std::vector<std::string> kernels = entry->plan->kernels();
  std::string text = fmt::format("Kernels: {}", kernels.size());
  for (const std::string& kernel : kernels) text += "\n  " + kernel;
  return text;
}

Tensor detail::feed(DType dtype, Device device, std::function<Tensor()> source) {
  Tracer* const tracer = Tracer::active();
  return tracer != nullptr ? tracer->feed({{}, dtype, &backend_of(device)}, std::move(source))
                           : source();
}

bool detail::have_same_values(const Tensor& a, const Tensor& b) {
  return Tracer::active() != nullptr && Tracer::active()->have_same_values(a, b);
}

int64_t detail::PlanCache::traces() const { return state_->traces; }

std::string detail::PlanCache::cause_of_last_trace() const {
  const auto lock = brief_lock(state_.get());
  return state_->cause;
}

struct CompiledFunction::State {
  Tensors call(const Tensors& arguments) const {
    std::string obstacle;
    if (const auto results = plans.replay(body, arguments, obstacle)) return results->arrays;
    if (options.strict && !obstacle.empty())
      fail<ValueError>("compile: the function {}, so it has no plan, and strict is set", obstacle);
    return body(arguments).arrays;
  }

  detail::PlanCache::Body body;
  CompileOptions options;
  detail::PlanCache plans{};
};

CompiledFunction::CompiledFunction(std::shared_ptr<const State> state)
    : ArrayFunction([state](const Tensors& arguments) { return state->call(arguments); }),
      state_(std::move(state)) {}

int64_t CompiledFunction::traces() const { return state_->plans.traces(); }

std::string CompiledFunction::explain(const Tensors& arguments) const {
  const std::string plan = state_->plans.describe(state_->body, arguments);
  if (traces() == 0) return plan + "\nTraces: 0";
  const std::string cause = state_->plans.cause_of_last_trace();
  return fmt::format("{}\nTraces: {}, the last because {}.", plan, traces(),
                     cause.empty() ? "it was the first call" : cause);
}

CompiledFunction compile(ArrayFunction f, const CompileOptions& options) {
  const detail::PlanCache::Body body = [f = std::move(f)](const Tensors& x) {
    return detail::PlanCache::Results{f(x)};
  };
  return CompiledFunction(std::make_shared<const CompiledFunction::State>(body, options));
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
  if (state_->plan.bypasses_a_transform()) {
    fail<ValueError>(
        "replay: an array that it uses is now being differentiated, and no gradient would come "
        "back; call the function itself, or use stop_gradient or no_grad");
  }
  if (state_->plan.draws() && autograd::items_draw_separately()) {
    fail<ValueError>(
        "replay: inside vmap, all items would get the same random numbers; call the function "
        "itself, or replay it outside");
  }
  if (const char* const obstacle = state_->plan.obstacle_for({}))
    fail<ValueError>("replay: the function {}", obstacle);
  state_->plan.run({});
  return state_->outputs;
}

const Tensors& Graph::inputs() const { return state_->inputs; }
const Tensors& Graph::outputs() const { return state_->outputs; }

}  // namespace numweft
