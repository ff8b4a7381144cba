#pragma once

// The graph that a tape leaves, and the pass that walks it backwards.

#include <map>
#include <mutex>

#include "autograd/cotangent.h"
#include "core/apply.h"
#include "core/function_ref.h"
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

class Node {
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

 protected:
  std::mutex mutex_;

 private:
  std::vector<Edge> edges_;
  int outputs_;
  uint64_t sequence_;
  std::map<int, std::pair<int, GradientHook>> hooks_;
  int hooks_made_ = 0;
};

/// Where a pass ends.
class Leaf final : public Node, public Slot, public std::enable_shared_from_this<Leaf> {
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
