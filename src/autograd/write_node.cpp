#include "autograd/write_node.h"

#include "autograd/shadow.h"
#include "ops/copies.h"
#include "ops/rule_helpers.h"

namespace numweft::autograd {
namespace {

constexpr size_t kBefore = 0;
constexpr size_t kSource = 1;

}  // namespace

WriteNode::WriteNode(std::vector<Edge> edges, const Part& written, const Tensor& destination,
                     const Tensor& source, std::shared_ptr<Segment> segment, Origins origins)
    : RematerializableNode(std::move(edges), 1, std::move(segment), std::move(origins)),
      written_(written),
      source_(source, false) {
  if (this->segment() == nullptr) return;
  // Save copies, because the function may write to the source and the destination again.
  if (!has_origin(kSource)) source_ = Saved(copy_without_repeats(source));
  if (has_origin(kBefore)) return;
  for (const Layout& place : views_around(written.view, written.root.layout))
    rest_.push_back({place, Saved(view_of_shadow(destination, written.view, place).copy())});
}

Tensors WriteNode::repeat(OptionalTensors inputs, bool wants_results) {
  if (!wants_results) return {};
  const auto& [root, view] = written_;
  const Tensor after =
      inputs[kBefore] ? as_shadow(exclusive(std::move(*inputs[kBefore])), root) : zero_shadow(root);
  for (const auto& [place, values] : rest_)
    write_in_place("checkpoint", view_of_shadow(after, root.layout, place), values.get("a write"));
  write_in_place("checkpoint", view_of_shadow(after, root.layout, view),
                 inputs[kSource] ? *inputs[kSource] : source_.get("a write"));
  return {after};
}

Cotangents WriteNode::pull_back(const Cotangents& cotangents) {
  const auto& [root, view] = written_;
  const Cotangent& after = *cotangents[0];
  Cotangents found(2);
  if (edges()[kSource].node) {
    const Tensor part = is_whole(view, root.layout)
                            ? after.values
                            : view_of_shadow(as_shadow(after.values, root), root.layout, view);
    const bool will_be_cleared = after.is_own && edges()[kBefore].node;
    found[kSource] = {summed_like(will_be_cleared ? part.copy() : part, source_.stand_in())};
  }
  if (edges()[kBefore].node) {
    found[kBefore] = {writable_shadow(after, root), true};
    assign("write_backward", view_of_shadow(found[kBefore]->values, root.layout, view), 0);
  }
  return found;
}

void WriteNode::release() {
  source_.release();
  for (Piece& piece : rest_) piece.values.release();
}

}  // namespace numweft::autograd
