#include "autograd/tape.h"

#include "autograd/call_node.h"
#include "autograd/checks.h"
#include "autograd/shadow.h"
#include "numweft/creation.h"
#include "ops/copies.h"

namespace numweft {
namespace autograd {
namespace {

/// The tapes below this level record nothing on this thread.
thread_local uint64_t paused_below = 0;

TensorData description_of(const TensorData& root) {
  return {nullptr, root.backend, root.dtype, true, root.layout};
}

class ViewNode final : public Node {
 public:
  ViewNode(Edge root_edge, const Tensor& view)
      : Node({std::move(root_edge)}, 1),
        root_(description_of(root_of(view))),
        view_(view.internal().layout) {}

  OptionalTensors pull_back(const OptionalTensors& cotangents) override {
    return {spread_over_root(*cotangents[0], root_, view_)};
  }

 private:
  TensorData root_;
  Layout view_;
};

/// Its inputs are the root before the write and the source, and its result the root after it.
class WriteNode final : public Node {
 public:
  WriteNode(Edge before, Edge source_edge, const Tensor& destination, const Tensor& source)
      : Node({std::move(before), std::move(source_edge)}, 1),
        root_(description_of(root_of(destination))),
        view_(destination.internal().layout),
        source_(stand_in_for(source)) {}

  OptionalTensors pull_back(const OptionalTensors& cotangents) override {
    OptionalTensors found(2);
    const Tensor& g = *cotangents[0];
    if (edges()[1].node) {
      found[1] = summed_like(is_whole(view_, root_.layout)
                                 ? g
                                 : view_of_shadow(as_shadow(g, root_), root_.layout, view_),
                             source_);
    }
    if (edges()[0].node) {
      found[0] = as_shadow(g.copy(), root_);
      assign("write_backward", view_of_shadow(*found[0], root_.layout, view_), 0);
    }
    return found;
  }

 private:
  TensorData root_;
  Layout view_;
  Tensor source_;
};

class CustomNode final : public Node {
 public:
  CustomNode(std::vector<Edge> edges, Custom custom, const Tensors& inputs,
             const CustomForward& results)
      : Node(std::move(edges), static_cast<int>(results.outputs.size())),
        custom_(std::move(custom)) {
    for (const Tensor& input : inputs) inputs_.push_back(stand_in_for(input));
    for (const Tensor& output : results.outputs) outputs_.push_back(stand_in_for(output));
    for (const Tensor& residual : results.residuals) residuals_.emplace_back(residual);
  }

  OptionalTensors pull_back(const OptionalTensors& cotangents) override {
    Tensors residuals;
    for (const Saved& residual : residuals_) residuals.push_back(residual.get("custom_vjp"));
    Tensors given;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      // Others may share a cotangent.
      given.push_back(cotangents[i]
                          ? raw_view(*cotangents[i], cotangents[i]->internal().layout, false)
                          : zeros_like(outputs_[i]));
    }
    return custom_.run_backward(inputs_, residuals, given);
  }

  void release() override {
    for (Saved& residual : residuals_) residual.release();
  }

 private:
  Custom custom_;
  Tensors inputs_;
  Tensors outputs_;
  std::vector<Saved> residuals_;
};

std::shared_ptr<TapeMark> make_mark(Edge edge, std::optional<uint64_t> version) {
  auto mark = std::make_shared<TapeMark>();
  mark->edge = std::move(edge);
  mark->version = version;
  return mark;
}

}  // namespace

Tape& Tape::outermost() {
  static const auto* const kTape = new std::shared_ptr<Tape>(std::make_shared<Tape>(0));
  return **kTape;
}

bool Tape::takes_part(std::string_view /*operation*/) const {
  return is_open() && level() >= paused_below;
}

Tensor Tape::watch(const Tensor& x, std::shared_ptr<Leaf> leaf) {
  const Tensor inner = dense(x);
  return wrap(inner, make_mark({std::move(leaf)}, version_of(inner)), /*writable=*/false);
}

void Tape::make_parameter(const Tensor& x) {
  adopt(x, make_mark({std::make_shared<Leaf>()}, std::nullopt));
}

Edge Tape::root_edge_of(std::string_view operation, const Tensor& x) const {
  if (!owns(x)) return {};
  const TapeMark& mark = mark_of(x);
  if (mark.version) check_unchanged(operation, x, *mark.version);
  return mark.edge;
}

Edge Tape::edge_of(std::string_view operation, const Tensor& x) const {
  Edge edge = root_edge_of(operation, x);
  if (!edge.node || is_whole(x.internal().layout, root_of(x).layout)) return edge;
  return {std::make_shared<ViewNode>(std::move(edge), x)};
}

std::vector<Edge> Tape::edges_of(std::string_view operation,
                                 std::span<const Tensor> tensors) const {
  std::vector<Edge> edges;
  for (const Tensor& x : tensors) edges.push_back(edge_of(operation, x));
  return edges;
}

Tensors Tape::wrap_results(Tensors results, const std::shared_ptr<Node>& node) {
  for (int i = 0; i < std::ssize(results); ++i) {
    if (is_floating(results[i].dtype()))
      results[i] = wrap(results[i], make_mark({node, i}, version_of(results[i])));
  }
  return results;
}

Tensors Tape::apply(const Call& call) {
  if (std::optional<Tensors> results = composed(call)) return std::move(*results);
  const Tensors inputs = unwrap(call.inputs);
  const Call inner = call.with_inputs(inputs);
  Tensors results = apply_many(inner);
  if (!has_derivative(call, results)) return results;

  const std::shared_ptr<Segment> segment = current_segment(level());
  CallNode::Origins origins(segment ? inputs.size() : 0);
  for (size_t i = 0; i < origins.size(); ++i) {
    const Edge edge = root_edge_of(call.name(), call.inputs[i]);
    const auto* const producer = dynamic_cast<const CallNode*>(edge.node.get());
    if (producer != nullptr && producer->segment() == segment.get())
      origins[i] = {producer, edge.output, root_of(call.inputs[i]).layout};
  }
  const auto node = std::make_shared<CallNode>(edges_of(call.name(), call.inputs), inner, results,
                                               segment, std::move(origins));
  if (segment) segment->push_back(node);
  return wrap_results(std::move(results), node);
}

void Tape::write(std::string_view operation, const Tensor& destination, const Tensor& source) {
  if (!is_floating(destination.dtype()))
    return write_in_place(operation, destination, unwrap(source));
  if (owns(destination) && !mark_of(destination).version) {
    fail<ValueError>(
        "{}: the destination requires a gradient, which would be that of its old values; write "
        "under no_grad",
        operation);
  }
  const TensorData& root = root_of(destination);
  check_can_follow(operation, root);
  const bool replaces_all = destination.size() == element_count(root.layout.shape);
  const auto node =
      std::make_shared<WriteNode>(replaces_all ? Edge() : root_edge_of(operation, destination),
                                  edge_of(operation, source), destination, source);
  write_in_place(operation, unwrap(destination), unwrap(source));

  // A new mark, as snapshots share the old one.
  const std::shared_ptr<TapeMark> mark = make_mark({node}, version_of(destination));
  owns(destination) ? replace_mark(destination, mark) : adopt(destination, mark);
}

Tensors Tape::apply_custom(const Custom& custom, const Tensors& inputs) {
  std::vector<Edge> edges = edges_of("custom_vjp", inputs);
  CustomForward results = custom.run_forward(*this, unwrap(inputs));
  const auto node = std::make_shared<CustomNode>(std::move(edges), custom, inputs, results);
  for (Tensor& output : results.outputs) output = exclusive(std::move(output));
  return wrap_results(std::move(results.outputs), node);
}

}  // namespace autograd

NoGrad::NoGrad() : previous_(std::exchange(autograd::paused_below, latest_level + 1)) {}
NoGrad::~NoGrad() { autograd::paused_below = previous_; }

}  // namespace numweft
