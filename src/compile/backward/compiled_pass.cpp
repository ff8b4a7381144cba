#include "compile/backward/compiled_pass.h"

#include <algorithm>
#include <set>

#include "autograd/shadow.h"
#include "autograd/tape.h"
#include "compile/backward/partition.h"
#include "compile/symbolic_storage.h"
#include "numweft/creation.h"

namespace numweft::tracing {
namespace {

using autograd::Leaf;
using autograd::Node;
using autograd::Tape;

class CompiledNode final : public Node {
 public:
  CompiledNode(std::vector<autograd::Edge> edges, int outputs, std::shared_ptr<CompiledPass> pass,
               std::span<const Tensor> saved)
      : Node(std::move(edges), outputs), pass_(std::move(pass)) {
    for (const Tensor& x : saved) saved_.emplace_back(x);
  }

  autograd::Cotangents pull_back(const autograd::Cotangents& cotangents) override {
    if (Tracer* const tracer = Tracer::active()) {
      tracer->give_up("runs the backward pass of another compiled function");
      return {};
    }
    Tensors saved;
    for (const autograd::Saved& x : saved_) saved.push_back(x.get("a compiled function"));
    return autograd::shared_cotangents(
        pass_->run(std::move(saved), autograd::values_of(cotangents)));
  }

  void release() override {
    if (Tracer::active() != nullptr) return;
    for (autograd::Saved& x : saved_) x.release();
  }

 private:
  std::shared_ptr<CompiledPass> pass_;
  std::vector<autograd::Saved> saved_;
};

int buffer_of(const Tensor& symbol) {
  return static_cast<const SymbolicStorage&>(*symbol.internal().storage).buffer;
}

}  // namespace

class CompiledPass::Tracing {
 public:
  explicit Tracing(CompiledPass& pass) : pass_(pass) {}

  Tensors call(const ArrayFunction& f, Tensors symbols, const Flags& recorded) {
    for (size_t i = 0; i < symbols.size(); ++i) {
      if (!recorded[i]) continue;
      const auto leaf = std::make_shared<Leaf>();
      symbols[i] = tape_.watch(symbols[i], leaf);
      arguments_.emplace(leaf, i);
    }
    Tensors results = f(symbols);
    if (std::ranges::any_of(arguments_, [](const auto& each) { return each.first->has_hooks(); }))
      Tracer::active()->give_up("adds a hook to an argument");
    return results;
  }

  std::optional<Tensors> backward(const Tensors& results) {
    std::vector<autograd::Seed> seeds;
    std::map<const Storage*, int> sharers;
    for (const Tensor& result : results) ++sharers[result.internal().storage.get()];
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor result = without_idle_tags("compile", results[i]);
      if (!root_of(result).tag) continue;
      // A replay gives each result a root of its own, so it must not be a view of another array.
      const Storage& storage = *result.internal().storage;
      if (!tape_.owns(result) || root_of(tape_.unwrap(result)).tag || !storage.is_symbolic() ||
          sharers[&storage] > 1 || !autograd::is_dense(result.internal().layout))
        return std::nullopt;
      const ResultSpec spec{result.shape(), result.dtype(), &backend_of(result)};
      seeds.push_back({tape_.edge_of("compile", result), Tracer::active()->feed(spec, nullptr)});
      cotangents.push_back(buffer_of(seeds.back().cotangent));
      pass_.differentiated_.emplace_back(i, spec);
    }
    if (!can_replay(seeds)) return std::nullopt;
    Tensors gradients;
    try {
      const NoGrad paused;
      autograd::run_backward(seeds, /*releases=*/false, [&](Leaf& leaf, Tensor&& gradient) {
        const std::shared_ptr<Node> node = leaf.shared_from_this();
        const auto argument = arguments_.find(node);
        pass_.sources_.push_back(argument != arguments_.end() ? Source{nullptr, argument->second}
                                                              : Source{node, 0});
        gradients.push_back(std::move(gradient));
      });
    } catch (const std::exception&) {
      // The function may never be differentiated. If it is, its plain pass raises this again.
      return std::nullopt;
    }
    return gradients;
  }

  /// Their buffers.
  std::vector<int> cotangents;

 private:
  /// Whether the pass runs no hook, and leaves the function only to arguments and parameters.
  bool can_replay(const std::vector<autograd::Seed>& seeds) const {
    std::set<Node*> seen;
    std::vector<Node*> unexplored;
    for (const autograd::Seed& seed : seeds) unexplored.push_back(seed.edge.node.get());
    while (!unexplored.empty()) {
      Node* const node = unexplored.back();
      unexplored.pop_back();
      if (node == nullptr || !seen.insert(node).second) continue;
      const bool is_older = node->sequence() < start_;
      const bool is_source = is_older || arguments_.contains(node->shared_from_this());
      if (node->has_hooks() || is_source != (dynamic_cast<Leaf*>(node) != nullptr)) return false;
      for (const autograd::Edge& edge : node->edges()) unexplored.push_back(edge.node.get());
    }
    return true;
  }

  CompiledPass& pass_;
  Tape& tape_ = Tape::outermost();
  /// The nodes that the trace makes come after this one.
  uint64_t start_ = Leaf().sequence();
  std::map<std::shared_ptr<Node>, size_t> arguments_;
};

Program CompiledPass::trace(const ArrayFunction& f, const Tensors& arguments, const Flags& recorded,
                            const std::shared_ptr<Scratch>& scratch,
                            std::shared_ptr<CompiledPass>& pass) {
  const auto made = std::make_shared<CompiledPass>();
  const bool records_arguments = std::ranges::count(recorded, true) > 0;
  constexpr const char* kUsesGradients =
      "writes to an argument that is being differentiated, reads its values or uses its grad";
  Tracing tracing(*made);
  Program program;
  try {
    program = tracing::trace(
        [&](const Tensors& symbols) { return tracing.call(f, symbols, recorded); }, arguments,
        [&](const Tensors& results) { return tracing.backward(results); });
  } catch (const std::exception&) {
    // The stand-in for such an argument allows less than the argument does. If the error has
    // another cause, the plain call raises it again.
    if (!records_arguments) throw;
    program.obstacle = kUsesGradients;
  }
  if (records_arguments && !program.slots.empty()) program.obstacle = kUsesGradients;
  if (!program.forward_part || !program.obstacle.empty()) return program;

  made->result_count_ = program.forward_part->second;
  const bool are_new = std::ranges::all_of(made->differentiated_, [&](const auto& each) {
    return program.buffers[program.outputs[each.first].place.buffer].is_local();
  });
  std::optional<Partition> parts =
      are_new ? partition(std::move(program), tracing.cotangents) : std::nullopt;
  if (!parts) return {.obstacle = "gives back an argument that is being differentiated"};
  made->backward_ = std::move(parts->backward);
  made->scratch_ = scratch;
  pass = made;
  return std::move(parts->forward);
}

Tensors CompiledPass::record(const Tensors& arguments, Tensors outputs) {
  Tape& tape = Tape::outermost();
  std::vector<autograd::Edge> edges;
  for (const auto& [parameter, argument] : sources_)
    edges.push_back(
        parameter ? autograd::Edge{parameter}
                  : tape.edge_of("compile", without_idle_tags("compile", arguments[argument])));
  Tensors results;
  for (const auto& [position, spec] : differentiated_) results.push_back(outputs[position]);
  const auto node =
      std::make_shared<CompiledNode>(std::move(edges), static_cast<int>(results.size()),
                                     shared_from_this(), std::span(outputs).subspan(result_count_));
  results = tape.wrap_results(std::move(results), node);
  outputs.resize(result_count_);
  for (size_t i = 0; i < results.size(); ++i) outputs[differentiated_[i].first] = results[i];
  return outputs;
}

OptionalTensors CompiledPass::run(Tensors saved, const OptionalTensors& cotangents) {
  const size_t saved_count = saved.size();
  Tensors arguments = std::move(saved);
  Flags present;
  for (const std::optional<Tensor>& cotangent : cotangents) {
    const ResultSpec& spec = differentiated_[present.size()].second;
    present.push_back(cotangent.has_value());
    const Tensor given = cotangent ? without_transforms("backward", *cotangent)
                                   : zeros(spec.shape, {spec.dtype, spec.backend->device()});
    arguments.push_back(given.is_contiguous() ? given : given.copy());
  }
  std::unique_lock lock(mutex_);
  Variant& variant = variants_[present];
  if (!variant.plan) {
    Program program = backward_;
    variant.gives_gradient = drop_absent_cotangents(program, saved_count, present);
    variant.plan = std::make_unique<Plan>(std::move(program), false, scratch_);
  }
  lock.unlock();
  Tensors found = variant.plan->run(arguments);
  OptionalTensors gradients;
  auto next = found.begin();
  for (const bool is_given : variant.gives_gradient)
    gradients.push_back(is_given ? std::optional(std::move(*next++)) : std::nullopt);
  return gradients;
}

}  // namespace numweft::tracing
