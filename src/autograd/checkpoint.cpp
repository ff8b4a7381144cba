#include "autograd/checkpoint.h"

#include <set>

#include "autograd/shadow.h"
#include "core/recording.h"
#include "numweft/autograd.h"

namespace numweft {
namespace autograd {
namespace {

class Checkpoint {
 public:
  Checkpoint() : outer_(std::exchange(innermost, this)) {}
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  ~Checkpoint() { innermost = outer_; }

  static inline thread_local Checkpoint* innermost = nullptr;

  const uint64_t level = ++latest_level;
  /// The segment of each tape that records within this checkpoint, keyed by the tape's level.
  std::map<uint64_t, std::shared_ptr<Segment>> segments;

 private:
  Checkpoint* outer_;
};

}  // namespace

std::shared_ptr<Segment> current_segment(uint64_t tape_level) {
  Checkpoint* const checkpoint = Checkpoint::innermost;
  if (checkpoint == nullptr || tape_level > checkpoint->level) return nullptr;
  std::shared_ptr<Segment>& segment = checkpoint->segments[tape_level];
  return segment ? segment : segment = std::make_shared<Segment>();
}

bool was_made_in_checkpoint(const Tensor& x) {
  return x.internal().storage->is_newer_than(Checkpoint::innermost->level);
}

RematerializableNode::RematerializableNode(std::vector<Edge> edges, int outputs,
                                           std::shared_ptr<Segment> segment, Origins origins)
    : Node(std::move(edges), outputs), segment_(std::move(segment)), origins_(std::move(origins)) {}

bool RematerializableNode::reads_a_result() const {
  for (int i = 0; i < outputs(); ++i) {
    if (reads(edges().size() + i)) return true;
  }
  return false;
}

void RematerializableNode::recompute_segment() {
  if (Tracer* const tracer = Tracer::active()) tracer->begin_rematerialization();
  std::vector<std::shared_ptr<RematerializableNode>> nodes;
  for (const std::weak_ptr<RematerializableNode>& entry : *segment_) {
    std::shared_ptr<RematerializableNode> node = entry.lock();
    if (node && node->sequence() <= sequence()) nodes.push_back(std::move(node));
  }
  // Walk backwards from this node, to find which nodes the backward pass will reach, and whose
  // results must be recomputed for it.
  std::set<const RematerializableNode*> reached{this};
  std::set<const RematerializableNode*> needed;
  std::map<const RematerializableNode*, const RematerializableNode*> last_reader;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!reached.contains(node->get())) continue;
    if ((*node)->reads_a_result()) needed.insert(node->get());
    for (size_t i = 0; i < (*node)->origins_.size(); ++i) {
      const std::optional<Origin>& origin = (*node)->origins_[i];
      if (!origin) continue;
      reached.insert(origin->node);
      last_reader.emplace(origin->node, node->get());
      if ((*node)->reads(i) || needed.contains(node->get())) needed.insert(origin->node);
    }
  }
  std::map<const RematerializableNode*, Tensors> results;
  for (const std::shared_ptr<RematerializableNode>& node : nodes) {
    if (!reached.contains(node.get())) continue;
    const bool is_needed = needed.contains(node.get());
    OptionalTensors inputs(node->origins_.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<Origin>& origin = node->origins_[i];
      if (!origin || !(is_needed || node->reads(i))) continue;
      const Tensor& root = results.at(origin->node)[origin->output];
      inputs[i] = view_of_shadow(root, origin->root, origin->view);
      // Save a copy of a small view. Otherwise a loop that writes and reads rows would keep one
      // version of the whole array alive for each row that it reads.
      if (origin->node->is_write() && node->reads(i) && 2 * inputs[i]->size() < root.size())
        inputs[i] = inputs[i]->copy();
    }
    // Drop the results that this node is the last to read before repeating it. A write is then the
    // only holder of its array, and need not copy it.
    for (const std::optional<Origin>& origin : node->origins_) {
      if (origin && last_reader.at(origin->node) == node.get()) results.erase(origin->node);
    }
    results[node.get()] = node->repeat(std::move(inputs), is_needed);
  }
}

}  // namespace autograd

ArrayFunction checkpoint(ArrayFunction f) {
  return [f = std::move(f)](const Tensors& inputs) {
    autograd::Checkpoint scope;
    return f(inputs);
  };
}

}  // namespace numweft
