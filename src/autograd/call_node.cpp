#include "autograd/call_node.h"

#include <algorithm>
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

  const uint64_t level = latest_level;
  /// By the level of their tape.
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

CallNode::CallNode(std::vector<Edge> edges, const Call& call, const Tensors& results,
                   std::shared_ptr<Segment> segment, Origins origins)
    : Node(std::move(edges), static_cast<int>(results.size())),
      operation_(call.operation),
      attributes_(call.attributes.retained()),
      name_(call.name()),
      segment_(std::move(segment)),
      origins_(std::move(origins)) {
  if (operation_.derivatives->reads != nullptr)
    reads_ = operation_.derivatives->reads(call, wanted());
  for (const Tensor& input : call.inputs) {
    const bool keeps = segment_ ? !origins_[saved_.size()] : reads(saved_.size());
    saved_.emplace_back(
        keeps && input.internal().storage.get() == call.overwritten ? input.copy() : input, keeps);
  }
  for (const Tensor& result : results)
    saved_.emplace_back(result, !segment_ && reads(saved_.size()));
}

Flags CallNode::wanted() const {
  Flags flags;
  for (const Edge& edge : edges()) flags.push_back(edge.node != nullptr);
  return flags;
}

bool CallNode::reads_a_result() const {
  for (size_t i = edges().size(); i < saved_.size(); ++i) {
    if (reads(i)) return true;
  }
  return false;
}

bool CallNode::needs_recomputing() const {
  for (size_t i = 0; i < origins_.size(); ++i) {
    if (origins_[i] && reads(i)) return true;
  }
  return segment_ && reads_a_result();
}

Tensors CallNode::inputs_from(const Values& values, bool all) const {
  Tensors inputs;
  for (size_t i = 0; i < edges().size(); ++i) {
    const bool has_origin = segment_ && origins_[i];
    if (segment_ && !all && !reads(i)) {
      inputs.push_back(saved_[i].stand_in());
    } else if (has_origin) {
      const Origin& origin = *origins_[i];
      inputs.push_back(view_of_shadow(values.at(origin.node)[origin.output], origin.root,
                                      saved_[i].stand_in().internal().layout));
    } else {
      inputs.push_back(saved_[i].get(name_));
    }
  }
  return inputs;
}

void CallNode::recompute_segment() {
  if (Tracer* const tracer = Tracer::active()) tracer->expect_repeats();
  std::vector<std::shared_ptr<CallNode>> nodes;
  for (const std::weak_ptr<CallNode>& entry : *segment_) {
    std::shared_ptr<CallNode> node = entry.lock();
    if (node && node->sequence() <= sequence()) nodes.push_back(std::move(node));
  }
  // Backwards from this one: which nodes the pass will reach, and whose results it will need.
  std::set<const CallNode*> reached{this};
  std::set<const CallNode*> applied;
  std::map<const CallNode*, const CallNode*> last_reader;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!reached.contains(node->get())) continue;
    if ((*node)->reads_a_result()) applied.insert(node->get());
    for (size_t i = 0; i < (*node)->origins_.size(); ++i) {
      const std::optional<Origin>& origin = (*node)->origins_[i];
      if (!origin) continue;
      reached.insert(origin->node);
      last_reader.emplace(origin->node, node->get());
      if ((*node)->reads(i) || applied.contains(node->get())) applied.insert(origin->node);
    }
  }
  Values values;
  for (const std::shared_ptr<CallNode>& node : nodes) {
    if (applied.contains(node.get())) {
      values[node.get()] = apply_many(
          {node->operation_, node->inputs_from(values, true), node->attributes_, node->name_});
    }
    if (!reached.contains(node.get())) continue;
    if (node->needs_recomputing()) node->take_recomputed(values);
    for (const std::optional<Origin>& origin : node->origins_) {
      if (origin && last_reader.at(origin->node) == node.get()) values.erase(origin->node);
    }
  }
}

void CallNode::take_recomputed(const Values& values) {
  recomputed_ = inputs_from(values, false);
  for (size_t i = edges().size(); i < saved_.size(); ++i)
    recomputed_.push_back(reads(i) ? values.at(this)[i - edges().size()] : saved_[i].stand_in());
}

OptionalTensors CallNode::pull_back(const OptionalTensors& cotangents) {
  Tensors tensors;
  if (needs_recomputing()) {
    static std::recursive_mutex recomputing;
    const std::lock_guard lock(recomputing);
    if (recomputed_.empty()) recompute_segment();
    tensors = std::exchange(recomputed_, {});
  } else {
    tensors = inputs_from({}, false);
    for (size_t i = edges().size(); i < saved_.size(); ++i) tensors.push_back(saved_[i].get(name_));
  }
  const std::span<const Tensor> all = tensors;
  return operation_.derivatives->reverse(
      {operation_, all.first(edges().size()), attributes_, name_}, all.subspan(edges().size()),
      cotangents, wanted());
}

void CallNode::release() {
  for (Saved& saved : saved_) saved.release();
}

}  // namespace autograd

ArrayFunction checkpoint(ArrayFunction f) {
  return [f = std::move(f)](const Tensors& inputs) {
    autograd::Checkpoint scope;
    return f(inputs);
  };
}

}  // namespace numweft
