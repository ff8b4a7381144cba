#include "autograd/node.h"

#include <algorithm>
#include <queue>
#include <ranges>
#include <unordered_map>

#include "autograd/shadow.h"
#include "base/errors.h"
#include "base/interrupts.h"
#include "core/transform.h"
#include "numweft/elementwise.h"

namespace numweft::autograd {
namespace {

std::atomic<uint64_t> next_sequence = 0;

class Pass {
 public:
  explicit Pass(const std::vector<Seed>& seeds) {
    std::vector<Node*> unexplored;
    const auto count = [&](const Edge& edge) {
      if (edge.node && waiting_[edge.node.get()].missing++ == 0)
        unexplored.push_back(edge.node.get());
    };
    for (const Seed& seed : seeds) count(seed.edge);
    while (!unexplored.empty()) {
      const Node* const node = unexplored.back();
      unexplored.pop_back();
      std::ranges::for_each(node->edges(), count);
    }
    for (const Seed& seed : seeds) send(seed.edge, Cotangent{seed.cotangent});
  }

  void run(bool releases, FunctionRef<void(Leaf&, Tensor&&)> deliver) {
    while (!ready_.empty()) {
      allow_interruption();
      Node& node = *ready_.top().second;
      ready_.pop();
      Cotangents cotangents = std::move(waiting_.extract(&node).mapped().cotangents);
      node.run_hooks(cotangents);
      if (node.edges().empty()) {
        if (!cotangents.empty())
          deliver(static_cast<Leaf&>(node), std::move(cotangents[0]->values));
        continue;
      }
      Cotangents found = cotangents.empty() ? Cotangents() : node.pull_back(cotangents);
      if (releases) {
        node.release();
        node.is_spent = true;
      }
      found.resize(node.edges().size());
      for (size_t i = 0; i < found.size(); ++i) send(node.edges()[i], std::move(found[i]));
    }
  }

 private:
  struct Waiting {
    int64_t missing = 0;
    /// The sums of the cotangents received so far. The list is empty until the first arrives.
    Cotangents cotangents;
  };

  void send(const Edge& edge, std::optional<Cotangent> cotangent) {
    if (!edge.node) return;
    Waiting& waiting = waiting_.at(edge.node.get());
    if (cotangent) {
      waiting.cotangents.resize(edge.node->outputs());
      accumulate(waiting.cotangents[edge.output], std::move(*cotangent));
    }
    // A leaf runs as soon as it is ready. Other nodes run in reverse order of recording, which
    // makes the order of every sum deterministic.
    if (--waiting.missing == 0)
      ready_.emplace(edge.node->edges().empty() ? UINT64_MAX : edge.node->sequence(),
                     edge.node.get());
  }

  using Entry = std::pair<uint64_t, Node*>;
  struct IsEarlier {
    bool operator()(const Entry& a, const Entry& b) const {
      return std::pair(a.first, a.second->sequence()) < std::pair(b.first, b.second->sequence());
    }
  };

  std::unordered_map<const Node*, Waiting> waiting_;
  std::priority_queue<Entry, std::vector<Entry>, IsEarlier> ready_;
};

}  // namespace

// Save a snapshot, because the root of `x` may later be tagged with a node that refers to this one,
// which would be a reference cycle.
Saved::Saved(const Tensor& x, bool keeps_elements)
    : tensor_(keeps_elements ? snapshot(x) : stand_in_for(x)),
      version_(keeps_elements ? version_of(x) : 0) {}

const Tensor& Saved::get(std::string_view operation) const {
  if (was_released_) {
    fail<ValueError>(
        "backward: what {} saved was released by an earlier pass; give that one retain_graph",
        operation);
  }
  if (tensor_.internal().storage && version_of(tensor_) != version_) {
    fail<ValueError>(
        "backward: an array of shape {} that {} needs was overwritten in place after it was used; "
        "write to a copy",
        tensor_.shape(), operation);
  }
  return tensor_;
}

void Saved::release() {
  if (!tensor_.internal().storage) return;
  tensor_ = stand_in_for(tensor_);
  was_released_ = true;
}

Node::Node(std::vector<Edge> edges, int outputs)
    : edges_(std::move(edges)), outputs_(outputs), sequence_(next_sequence++) {}

Node::~Node() {
  std::vector<Edge> doomed = std::move(edges_);
  while (!doomed.empty()) {
    const std::shared_ptr<Node> node = std::move(doomed.back().node);
    doomed.pop_back();
    if (node.use_count() == 1)
      std::ranges::move(std::exchange(node->edges_, {}), std::back_inserter(doomed));
  }
}

std::shared_ptr<const Node::Hooks> Node::hooks() const {
  if (hooks_made_ == 0) return nullptr;
  const auto lock = brief_lock(this);
  return hooks_;
}

Tracer* Node::later_tracer() const {
  Tracer* const tracer = Tracer::active();
  return tracer != nullptr && birth_ < tracer->level() ? tracer : nullptr;
}

void Node::change_hooks(FunctionRef<void(Hooks&)> change) {
  if (Tracer* const tracer = later_tracer()) {
    watch_hooks(*tracer);
    if (changer_.exchange(tracer->level()) != tracer->level()) undo_hooks_at_end(*tracer);
  }
  while (true) {
    const std::shared_ptr<const Hooks> before = hooks();
    Hooks changed = before ? *before : Hooks();
    change(changed);
    const auto after =
        changed.empty() ? nullptr : std::make_shared<const Hooks>(std::move(changed));
    const auto lock = brief_lock(this);
    if (hooks_ == before) return void(hooks_ = after);
  }
}

std::vector<int> Node::hook_numbers() const {
  std::vector<int> numbers;
  if (const std::shared_ptr<const Hooks> current = hooks())
    std::ranges::copy(*current | std::views::keys, std::back_inserter(numbers));
  return numbers;
}

void Node::watch_hooks(Tracer& tracer) {
  if (watcher_.exchange(tracer.level()) == tracer.level()) return;
  tracer.depend_on([node = weak_from_this(), numbers = hook_numbers()] {
    const std::shared_ptr<const Node> alive = node.lock();
    return alive && alive->hook_numbers() != numbers;
  });
}

// A trace is given up only if the hooks differ at its end, so a function may add a hook and remove
// it again.
void Node::undo_hooks_at_end(Tracer& tracer) {
  tracer.undo_at_end([self = shared_from_this(), before = hooks(), numbers = hook_numbers()] {
    const bool has_changed = self->hook_numbers() != numbers;
    std::shared_ptr<const Hooks> replaced = before;
    const auto lock = brief_lock(self.get());
    self->hooks_.swap(replaced);
    return has_changed ? "adds or removes a hook of an array that it did not make" : nullptr;
  });
}

int Node::add_hook(int output, GradientHook hook) {
  const int number = hooks_made_++;
  change_hooks([&](Hooks& hooks) { hooks.emplace(number, std::pair(output, hook)); });
  return number;
}

void Node::remove_hook(int number) {
  change_hooks([&](Hooks& hooks) { hooks.erase(number); });
}

bool Node::has_hooks() {
  if (Tracer* const tracer = later_tracer()) watch_hooks(*tracer);
  return hooks() != nullptr;
}

void Node::run_hooks(Cotangents& cotangents) {
  const std::shared_ptr<const Hooks> current = hooks();
  if (Tracer* const tracer = later_tracer()) watch_hooks(*tracer);
  if (!current) return;
  for (const auto& [number, entry] : *current) {
    if (cotangents.empty() || !cotangents[entry.first]) continue;
    // The hook may keep what it sees, so the pass no longer owns that.
    Cotangent& cotangent = *cotangents[entry.first];
    cotangent = {entry.second(cotangent.values).value_or(cotangent.values)};
  }
}

std::optional<Tensor> Leaf::get() {
  const auto lock = brief_lock(this);
  return gradient_;
}

void Leaf::set(std::optional<Tensor> gradient) {
  const std::lock_guard turn(adding_);
  const auto lock = brief_lock(this);
  gradient_.swap(gradient);
}

Leaf& Leaf::touched(bool reads) {
  if (Tracer* const tracer = Tracer::active())
    tracer->touch(std::static_pointer_cast<Leaf>(shared_from_this()), reads);
  return *this;
}

void Leaf::add_gradient(Tensor&& gradient) {
  touched(true);
  std::optional<Tensor> total;
  std::vector<Listener> listeners;
  {
    const std::lock_guard turn(adding_);
    total = get();
    total = total ? * total += gradient : exclusive(std::move(gradient));
    const auto lock = brief_lock(this);
    gradient_.swap(total);
    listeners = listeners_;
  }
  for (const Listener& listener : listeners) {
    if (const auto alive = listener.lock()) (*alive)();
  }
}

void Leaf::add_listener(Listener listener) {
  const auto lock = brief_lock(this);
  std::erase_if(listeners_, [](const Listener& each) { return each.expired(); });
  listeners_.push_back(std::move(listener));
}

void run_backward(const std::vector<Seed>& seeds, bool releases,
                  FunctionRef<void(Leaf&, Tensor&&)> deliver) {
  Pass(seeds).run(releases, deliver);
}

}  // namespace numweft::autograd
