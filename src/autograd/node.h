#pragma once

// The graph that a tape leaves, and the pass that walks it backwards.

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

  /// A stand-in, if the elements were not to be kept.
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
  /// Frees what only it refers to, without recursion.
  virtual ~Node();

  /// One for each input. A leaf has none.
  const std::vector<Edge>& edges() const { return edges_; }
  int outputs() const { return outputs_; }
  /// Later nodes have higher ones.
  uint64_t sequence() const { return sequence_; }

  /// From the cotangents of the results, of which at least one is there, to those of the inputs.
  virtual Cotangents pull_back(const Cotangents& cotangents) = 0;
  /// Lets go of what was saved.
  virtual void release() {}

  /// Gives the number that `remove_hook` takes.
  int add_hook(int output, GradientHook hook);
  void remove_hook(int number);
  void run_hooks(Cotangents& cotangents);

  /// Whether a pass that releases has been through it.
  std::atomic<bool> is_spent = false;

 private:
  /// By number, each with the result that it is for.
  using Hooks = std::map<int, std::pair<int, GradientHook>>;

  /// Null if there are none.
  std::shared_ptr<const Hooks> hooks() const;
  void change_hooks(FunctionRef<void(Hooks&)> change);
  /// The tracer of this thread, if the node is older than the function that it traces.
  Tracer* later_tracer() const;
  std::vector<int> hook_numbers() const;
  /// Makes a later change of the hooks outdate the trace.
  void watch_hooks(Tracer& tracer);
  void undo_hooks_at_end(Tracer& tracer);

  std::vector<Edge> edges_;
  int outputs_;
  uint64_t sequence_;
  uint64_t birth_ = latest_level.load(std::memory_order_relaxed);
  /// A change replaces them, since copying or destroying a hook may run any code, which must not
  /// happen under a lock.
  std::shared_ptr<const Hooks> hooks_;
  std::atomic<int> hooks_made_ = 0;
  /// The levels of the latest traces to have met the hooks, and to have changed them.
  std::atomic<uint64_t> watcher_ = 0;
  std::atomic<uint64_t> changer_ = 0;
};

/// Where a pass ends.
class Leaf final : public Node, public Slot {
 public:
  Leaf() : Node({}, 1) {}
  Cotangents pull_back(const Cotangents& /*cotangents*/) override { return {}; }

  // What `backward` has gathered. The transforms keep their own.
  std::optional<Tensor> get() override;
  void set(std::optional<Tensor> gradient) override;
  /// Comes before a function's own `get` or `set`.
  Leaf& touched(bool reads);
  void add_gradient(Tensor&& gradient);

  using Listener = std::weak_ptr<const std::function<void()>>;
  /// It is called after each `add_gradient`, for as long as it lives.
  void add_listener(Listener listener);

 private:
  /// Is held through a whole addition. A brief lock guards the two members below.
  ForkSafeMutex adding_;
  std::optional<Tensor> gradient_;
  std::vector<Listener> listeners_;
};

struct Seed {
  Edge edge;
  Tensor cotangent;
};

/// Hands each leaf its gradient as soon as that is whole.
void run_backward(const std::vector<Seed>& seeds, bool releases,
                  FunctionRef<void(Leaf&, Tensor&&)> deliver);

}  // namespace numweft::autograd
