#pragma once

// The autograd graph that a tape records, and the backward pass over it.

#include <map>

#include "autograd/cotangent.h"
#include "base/function_ref.h"
#include "base/locks.h"
#include "core/apply.h"
#include "core/recording.h"

namespace numweft::autograd {

class Node;

/// One result of a node. Without a node, it leads to a constant.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
};

/// A tensor that a backward pass will read, which must not have changed by then.
class Saved {
 public:
  explicit Saved(const Tensor& x, bool keeps_elements = true);

  /// The saved tensor, or a stand-in if its elements were not kept. It throws if they have been
  /// released or overwritten.
  const Tensor& get(std::string_view operation) const;
  Tensor stand_in() const { return stand_in_for(tensor_); }
  void release();

 private:
  Tensor tensor_;
  uint64_t version_ = 0;
  bool was_released_ = false;
};

class Node : public std::enable_shared_from_this<Node> {
 public:
  Node(std::vector<Edge> edges, int outputs);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  /// Frees the nodes that only this one refers to in a loop, since recursion could overflow the
  /// stack on a long chain.
  virtual ~Node();

  /// One for each input. A leaf has none.
  const std::vector<Edge>& edges() const { return edges_; }
  int outputs() const { return outputs_; }
  /// The order of recording: later nodes have higher numbers.
  uint64_t sequence() const { return sequence_; }

  /// Maps the cotangents of the results, of which at least one is present, to those of the inputs.
  virtual Cotangents pull_back(const Cotangents& cotangents) = 0;
  /// Lets go of what was saved.
  virtual void release() {}

  /// Gives the number that `remove_hook` takes.
  int add_hook(int output, GradientHook hook);
  void remove_hook(int number);
  /// A trace that asks becomes stale if the hooks change.
  bool has_hooks();
  void run_hooks(Cotangents& cotangents);

  /// Whether a backward pass has run this node and released what it saved.
  std::atomic<bool> is_spent = false;

 private:
  /// Maps each hook's number to the index of the result that it watches, and to the hook itself.
  using Hooks = std::map<int, std::pair<int, GradientHook>>;

  /// Null if there are none.
  std::shared_ptr<const Hooks> hooks() const;
  void change_hooks(FunctionRef<void(Hooks&)> change);
  /// This thread's tracer if its trace began after the node was made, and otherwise null.
  Tracer* later_tracer() const;
  std::vector<int> hook_numbers() const;
  /// Adds a guard that makes the trace stale if this node's hooks change later.
  void watch_hooks(Tracer& tracer);
  void undo_hooks_at_end(Tracer& tracer);

  std::vector<Edge> edges_;
  int outputs_;
  uint64_t sequence_;
  uint64_t birth_ = latest_level.load(std::memory_order_relaxed);
  /// The map is copied on write, since copying or destroying a hook may run arbitrary code, which
  /// must not happen under a lock.
  std::shared_ptr<const Hooks> hooks_;
  std::atomic<int> hooks_made_ = 0;
  /// The level of the latest trace that has watched the hooks, and of the latest that has changed
  /// them.
  std::atomic<uint64_t> watcher_ = 0;
  std::atomic<uint64_t> changer_ = 0;
};

/// A node without inputs, at which a backward pass ends: a parameter, or an argument of `grad` or
/// `vjp`.
class Leaf final : public Node, public Slot {
 public:
  Leaf() : Node({}, 1) {}
  Cotangents pull_back(const Cotangents& /*cotangents*/) override { return {}; }

  // Access to the gradient that `Tensor::backward` has accumulated. `grad` and `vjp` collect their
  // gradients elsewhere.
  std::optional<Tensor> get() override;
  void set(std::optional<Tensor> gradient) override;
  /// Tells an active tracer that the traced function is about to call `get` or `set`.
  Leaf& touched(bool reads);
  void add_gradient(Tensor&& gradient);

  using Listener = std::weak_ptr<const std::function<void()>>;
  /// Registers a listener, which is called after each `add_gradient` for as long as it lives.
  void add_listener(Listener listener);

 private:
  /// This mutex is held throughout an accumulation. A `brief_lock` guards the two members below.
  ForkSafeMutex adding_;
  std::optional<Tensor> gradient_;
  std::vector<Listener> listeners_;
};

struct Seed {
  Edge edge;
  Tensor cotangent;
};

/// Runs a backward pass from `seeds`, and delivers each leaf's gradient as soon as it is complete.
/// With `releases`, nodes free what they saved.
void run_backward(const std::vector<Seed>& seeds, bool releases,
                  FunctionRef<void(Leaf&, Tensor&&)> deliver);

}  // namespace numweft::autograd
