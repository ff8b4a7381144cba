#include "autograd/tape.h"

#include "autograd/call_node.h"
#include "autograd/checks.h"
#include "autograd/shadow.h"
#include "autograd/write_node.h"
#include "numweft/creation.h"

namespace numweft {
namespace autograd {
namespace {

/// The tapes below this level record nothing on this thread.
thread_local uint64_t paused_below = 0;

class ViewNode final : public Node {
 public:
  ViewNode(Edge root_edge, const Tensor& view) : Node({std::move(root_edge)}, 1), part_(view) {}

  Cotangents pull_back(const Cotangents& cotangents) override {
    return {Cotangent{.values = cotangents[0]->values, .part = &part_}};
  }

 private:
  Part part_;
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

  Cotangents pull_back(const Cotangents& whole) override {
    const OptionalTensors cotangents = values_of(whole);
    Tensors residuals;
    for (const Saved& residual : residuals_) residuals.push_back(residual.get("custom_vjp"));
    Tensors given;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      // Pass read-only views to the user's function, since other nodes may share a cotangent.
      given.push_back(cotangents[i]
                          ? raw_view(*cotangents[i], cotangents[i]->internal().layout, false)
                          : zeros_like(outputs_[i]));
    }
    return shared_cotangents(custom_.run_backward(inputs_, residuals, given));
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

/// How `segment` can recompute the elements `view` of the root of `x`, which `edge` leads to.
std::optional<RematerializableNode::Origin> origin_in(const Segment& segment, const Edge& edge,
                                                      const Tensor& x, const Layout& view) {
  const auto* const producer = dynamic_cast<const RematerializableNode*>(edge.node.get());
  if (producer == nullptr || producer->segment() != &segment) return std::nullopt;
  return {{producer, edge.output, root_of(x).layout, view}};
}

std::shared_ptr<TapeTag> make_tag(Edge edge, std::optional<uint64_t> version) {
  auto tag = std::make_shared<TapeTag>();
  tag->edge = std::move(edge);
  tag->version = version;
  return tag;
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
  return wrap(inner, make_tag({std::move(leaf)}, version_of(inner)), /*writable=*/false);
}

void Tape::make_parameter(const Tensor& x) {
  adopt(x, make_tag({std::make_shared<Leaf>()}, std::nullopt));
}

Edge Tape::root_edge_of(std::string_view operation, const Tensor& x) const {
  if (!owns(x)) return {};
  const TapeTag& tag = tag_of(x);
  if (tag.version) check_unchanged(operation, x, *tag.version);
  return tag.edge;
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
      results[i] = wrap(results[i], make_tag({node, i}, version_of(results[i])));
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
  RematerializableNode::Origins origins(segment ? inputs.size() : 0);
  for (size_t i = 0; i < origins.size(); ++i) {
    const Tensor& x = call.inputs[i];
    origins[i] = origin_in(*segment, root_edge_of(call.name(), x), x, x.internal().layout);
  }
  const auto node = std::make_shared<CallNode>(edges_of(call.name(), call.inputs), inner, results,
                                               segment, std::move(origins));
  if (segment) segment->push_back(node);
  return wrap_results(std::move(results), node);
}

void Tape::write(std::string_view operation, const Tensor& destination, const Tensor& source) {
  if (!is_floating(destination.dtype()))
    return write_in_place(operation, destination, unwrap(source));
  if (owns(destination) && !tag_of(destination).version) {
    fail<ValueError>(
        "{}: the destination requires a gradient, which would be that of its old values; write "
        "under no_grad",
        operation);
  }
  const TensorData& root = root_of(destination);
  check_can_follow(operation, root);
  const bool replaces_all = destination.size() == element_count(root.layout.shape);
  const Edge before = replaces_all ? Edge() : root_edge_of(operation, destination);
  std::shared_ptr<Segment> segment = current_segment(level());
  if (segment && !origin_in(*segment, before, destination, root.layout)) {
    // To repeat this write, the checkpoint must keep the rest of the array. For a table of results
    // that many checkpoints fill in, that would be a copy of the table in each.
    const bool is_affordable = was_made_in_checkpoint(destination) ||
                               2 * destination.size() >= element_count(root.layout.shape);
    if (!is_affordable || !is_dense(root.layout)) segment = nullptr;
  }
  RematerializableNode::Origins origins;
  if (segment) {
    origins = {
        origin_in(*segment, before, destination, root.layout),
        origin_in(*segment, root_edge_of(operation, source), source, source.internal().layout)};
  }
  const Tensor inner_destination = unwrap(destination);
  const Tensor inner_source = unwrap(source);
  const auto node = std::make_shared<WriteNode>(std::vector{before, edge_of(operation, source)},
                                                Part(destination), inner_destination, inner_source,
                                                segment, std::move(origins));
  write_in_place(operation, inner_destination, inner_source);
  if (segment) segment->push_back(node);

  // A replay would not tag an array from outside, and the trace must not leave its own tag there.
  if (Tracer* const tracer = Tracer::active();
      tracer != nullptr && level() < tracer->level() && !root.storage->is_symbolic()) {
    const std::shared_ptr<TensorData>& data = destination.shared_internal();
    tracer->undo_at_end([whole = data->root ? data->root : data, before = root.tag] {
      const std::shared_ptr<TransformTag> left = std::exchange(whole->tag, before);
      const bool is_spent = !left || left->is_spent();
      return is_spent ? nullptr : "writes into an array from outside what is being differentiated";
    });
  }
  // Make a new tag and leave the old one unchanged, because saved snapshots share it.
  const std::shared_ptr<TapeTag> tag = make_tag({node}, version_of(destination));
  owns(destination) ? replace_tag(destination, tag) : adopt(destination, tag);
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
