#include "autograd/call_node.h"
#include "base/locks.h"

namespace numweft::autograd {

CallNode::CallNode(std::vector<Edge> edges, const Call& call, const Tensors& results,
                   std::shared_ptr<Segment> segment, Origins origins)
    : RematerializableNode(std::move(edges), static_cast<int>(results.size()), std::move(segment),
                           std::move(origins)),
      operation_(call.operation),
      attributes_(call.attributes.retained()),
      name_(call.name()) {
  if (operation_.derivatives->reads != nullptr)
    reads_ = operation_.derivatives->reads(call, wanted());
  const bool is_checkpointed = this->segment() != nullptr;
  for (const Tensor& input : call.inputs) {
    const bool keeps = is_checkpointed ? !has_origin(saved_.size()) : reads(saved_.size());
    saved_.emplace_back(
        keeps && input.internal().storage.get() == call.overwritten ? input.copy() : input, keeps);
  }
  for (const Tensor& result : results)
    saved_.emplace_back(result, !is_checkpointed && reads(saved_.size()));
}

Flags CallNode::wanted() const {
  Flags flags;
  for (const Edge& edge : edges()) flags.push_back(edge.node != nullptr);
  return flags;
}

bool CallNode::needs_recomputing() const {
  if (segment() == nullptr) return false;
  for (size_t i = 0; i < edges().size(); ++i) {
    if (has_origin(i) && reads(i)) return true;
  }
  return reads_a_result();
}

Tensors CallNode::repeat(OptionalTensors inputs, bool wants_results) {
  const auto input = [&](size_t i) { return inputs[i] ? *inputs[i] : saved_[i].get(name_); };
  Tensors results;
  if (wants_results) {
    Tensors all;
    for (size_t i = 0; i < inputs.size(); ++i) all.push_back(input(i));
    results = apply_many({operation_, all, attributes_, name_});
  }
  if (!needs_recomputing()) return results;
  Tensors read;
  for (size_t i = 0; i < saved_.size(); ++i) {
    read.push_back(!reads(i)           ? saved_[i].stand_in()
                   : i < inputs.size() ? input(i)
                                       : results[i - inputs.size()]);
  }
  recomputed_ = std::move(read);
  return results;
}

Cotangents CallNode::pull_back(const Cotangents& cotangents) {
  Tensors tensors;
  if (needs_recomputing()) {
    static constinit ForkSafeMutex recomputing;
    // The recomputation may start another backward pass on this thread, as from a signal handler,
    // so only the outermost one takes the lock.
    thread_local int depth = 0;
    std::unique_lock lock(recomputing, std::defer_lock);
    if (depth == 0) lock.lock();
    const std::unique_ptr<int, decltype([](int* entered) { --*entered; })> leaves(&++depth);
    if (recomputed_.empty()) recompute_segment();
    tensors = std::exchange(recomputed_, {});
  } else {
    for (size_t i = 0; i < saved_.size(); ++i)
      tensors.push_back(segment() == nullptr || reads(i) ? saved_[i].get(name_)
                                                         : saved_[i].stand_in());
  }
  const std::span<const Tensor> all = tensors;
  return shared_cotangents(operation_.derivatives->reverse(
      {operation_, all.first(edges().size()), attributes_, name_}, all.subspan(edges().size()),
      values_of(cotangents), wanted()));
}

void CallNode::release() {
  for (Saved& saved : saved_) saved.release();
}

}  // namespace numweft::autograd
