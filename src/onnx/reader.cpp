// From a file to a Program. Everything is checked before the first weight is allocated.

#include <algorithm>
#include <climits>
#include <set>

#include "base/files.h"
#include "onnx/operators/operators.h"
#include "onnx/stored_tensors.h"

namespace numweft::onnx {
namespace {

/// How deep subgraphs and calls of functions may nest, together.
constexpr int kMostDepth = 24;
/// The most nodes that a model may have once its functions are expanded.
constexpr int64_t kMostNodes = 1'000'000;
/// A constant with more elements than this stays on the device, and is not folded.
constexpr int64_t kLargestConstant = 4096;

using Nodes = google::protobuf::RepeatedPtrField<proto::NodeProto>;
using Imports = google::protobuf::RepeatedPtrField<proto::OperatorSetIdProto>;

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

int64_t opset_among(const Imports& imports, int64_t otherwise) {
  for (const proto::OperatorSetIdProto& entry : imports) {
    if (!is_default_domain(entry.domain())) continue;
    if (entry.version() < kOldestOpset || entry.version() > kNewestOpset) {
      fail<ValueError>(
          "it has opset {}, but only those from {} to {} are supported; convert it "
          "with onnx.version_converter",
          entry.version(), kOldestOpset, kNewestOpset);
    }
    return entry.version();
  }
  return otherwise;
}

void check_depth(int depth) {
  if (depth > kMostDepth)
    fail<ValueError>("its subgraphs and functions nest more than {} deep", kMostDepth);
}

void check_node_count(int64_t count) {
  if (count > kMostNodes)
    fail<ValueError>("it has more than {} nodes once its functions are expanded", kMostNodes);
}

ValueInfo to_value_info(const proto::ValueInfoProto& message) {
  if (!message.type().has_tensor_type())
    fail<TypeError>("{} is not an array, as a model's inputs and outputs must be",
                    quote(message.name()));
  const proto::TypeProto::Tensor& type = message.type().tensor_type();
  ValueInfo info{message.name(), dtype_from_code(type.elem_type())};
  if (!type.has_shape()) return info;
  info.shape.emplace();
  for (const proto::TensorShapeProto::Dimension& size : type.shape().dim()) {
    // Some exporters write -1 for a size that may vary.
    size.has_dim_value() && size.dim_value() >= 0 ? info.shape->emplace_back(size.dim_value())
                                                  : info.shape->emplace_back(size.dim_param());
  }
  return info;
}

/// The names that the nodes of one graph, or of one call of a function, can see.
struct Scope {
  struct Argument {
    const proto::AttributeProto* attribute;
    /// Where it was written, which matters if it is a graph.
    const Scope* scope;
  };
  using Arguments = std::map<std::string, Argument>;

  ValueId find(const std::string& name) const {
    if (name.empty()) return kAbsent;
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->ids.find(name); found != scope->ids.end()) return found->second;
    }
    fail<ValueError>("it uses the value {}, which nothing defines", quote(name));
  }

  const Scope* outer;
  int64_t opset;
  /// The attributes of the call of the function that this scope is in, if there is one.
  const Arguments* arguments;
  std::map<std::string, ValueId> ids{};
};

class Reader {
 public:
  Reader(const proto::ModelProto& model, const std::string& path) : model_(model), path_(path) {
    for (const proto::FunctionProto& function : model.functions())
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
  }

  Program read(Device device, TensorDict& weights) {
    const proto::GraphProto& graph = model_.graph();
    const int64_t opset = opset_among(model_.opset_import(), kNewestOpset);
    count_nodes(graph.node(), 0);
    if (!lacking_.empty()) {
      std::string names;
      for (const std::string& name : lacking_) names += (names.empty() ? "" : ", ") + name;
      fail<ValueError>("it has operators that numweft lacks: {}", names);
    }
    program_.graph = convert(graph, {nullptr, opset, nullptr}, 0);
    for (const proto::ValueInfoProto& output : graph.output())
      program_.outputs.push_back(to_value_info(output));
    std::map<ValueId, ValueId> aliases;
    drop_idle_nodes(program_.graph, aliases);
    read_arrays(device, weights);
    fuse_patterns(program_.graph, program_.constants);
    for (ValueId& id : program_.graph.outputs) {
      program_.graph.nodes.push_back({&kModelOutput, {}, opset, {id}, {next_id_}});
      id = next_id_++;
    }
    find_lifetimes(program_.graph);
    return std::move(program_);
  }

 private:
  struct Stored {
    ValueId id;
    StoredTensor tensor;
    /// Set for an initializer of the main graph.
    std::optional<std::string> name;
  };

  const proto::FunctionProto* function_for(const proto::NodeProto& node) const {
    if (is_default_domain(node.domain()) && find_operator(node.op_type()) != nullptr)
      return nullptr;
    const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
    return found == functions_.end() ? nullptr : found->second;
  }

  /// How many nodes these expand to. It also notes the operators that we lack.
  int64_t count_nodes(const Nodes& nodes, int depth) {
    check_depth(depth);
    int64_t count = 0;
    for (const proto::NodeProto& node : nodes) {
      const bool is_default = is_default_domain(node.domain());
      if (const proto::FunctionProto* const function = function_for(node)) {
        if (!sizes_.contains(function)) {
          const int64_t size = count_nodes(function->node(), depth + 1);
          sizes_[function] = size;
        }
        count += sizes_[function];
      } else if (!is_default ||
                 (node.op_type() != "Constant" && find_operator(node.op_type()) == nullptr)) {
        lacking_.insert(quote(is_default ? node.op_type() : node.domain() + "." + node.op_type()));
      }
      for (const proto::AttributeProto& attribute : node.attribute())
        count += attribute.has_g() ? count_nodes(attribute.g().node(), depth + 1) : 0;
      check_node_count(++count);
    }
    return count;
  }

  ValueId define(Scope& scope, const std::string& name) {
    if (name.empty()) return kAbsent;
    if (!scope.ids.emplace(name, next_id_).second)
      fail<ValueError>("it defines the value {} twice", quote(name));
    return next_id_++;
  }

  Graph convert(const proto::GraphProto& message, Scope scope, int depth) {
    if (message.sparse_initializer_size() > 0)
      fail<ValueError>("it has sparse initializers, which are not supported");
    std::set<std::string> initialized;
    for (const proto::TensorProto& tensor : message.initializer()) {
      stored_.push_back({define(scope, tensor.name()), StoredTensor(tensor, path_),
                         depth == 0 ? std::optional(tensor.name()) : std::nullopt});
      initialized.insert(tensor.name());
    }
    Graph graph;
    for (const proto::ValueInfoProto& input : message.input()) {
      if (initialized.contains(input.name())) continue;
      graph.inputs.push_back(define(scope, input.name()));
      if (depth == 0) program_.inputs.push_back(to_value_info(input));
    }
    add_nodes(message.node(), scope, depth, graph);
    for (const proto::ValueInfoProto& output : message.output()) {
      graph.outputs.push_back(scope.find(output.name()));
      const bool is_declared = output.type().tensor_type().elem_type() != 0;
      graph.declared.push_back(is_declared ? std::optional(to_value_info(output)) : std::nullopt);
    }
    sort_nodes(graph);
    return graph;
  }

  void add_nodes(const Nodes& nodes, Scope& scope, int depth, Graph& graph) {
    check_depth(depth);
    check_node_count(node_count_ += nodes.size());
    for (const proto::NodeProto& message : nodes) {
      for (const std::string& name : message.output()) define(scope, name);
    }
    for (const proto::NodeProto& message : nodes) {
      Node node{find_operator(message.op_type()), message.name(), scope.opset};
      for (const std::string& name : message.input()) node.inputs.push_back(scope.find(name));
      for (const std::string& name : message.output()) node.outputs.push_back(scope.find(name));
      const Scope::Arguments arguments = arguments_of(message, scope);
      if (const proto::FunctionProto* const function = function_for(message)) {
        expand(*function, node, arguments, depth + 1, graph);
      } else if (message.op_type() == "Constant") {
        add_constant(node, arguments);
      } else if (node.op == nullptr || !is_default_domain(message.domain())) {
        // Only a graph that is the default of a function's attribute has not been surveyed.
        fail<ValueError>("it has operators that numweft lacks: {}", quote(message.op_type()));
      } else {
        for (const auto& [name, argument] : arguments) add_attribute(node, name, argument, depth);
        graph.nodes.push_back(std::move(node));
      }
    }
  }

  /// A node's attributes, after following those that refer to the attributes of a call.
  static Scope::Arguments arguments_of(const proto::NodeProto& node, const Scope& scope) {
    Scope::Arguments arguments;
    for (const proto::AttributeProto& attribute : node.attribute()) {
      if (attribute.ref_attr_name().empty()) {
        arguments[attribute.name()] = {&attribute, &scope};
      } else if (scope.arguments != nullptr &&
                 scope.arguments->contains(attribute.ref_attr_name())) {
        arguments[attribute.name()] = scope.arguments->at(attribute.ref_attr_name());
      }
    }
    return arguments;
  }

  void expand(const proto::FunctionProto& function, const Node& call, Scope::Arguments arguments,
              int depth, Graph& graph) {
    if (std::ssize(call.inputs) > function.input_size() ||
        std::ssize(call.outputs) > function.output_size())
      fail<ValueError>("a call of {} has too many inputs or outputs", quote(function.name()));
    Scope scope{nullptr, opset_among(function.opset_import(), call.opset), &arguments};
    for (const proto::AttributeProto& fallback : function.attribute_proto())
      arguments.insert({fallback.name(), {&fallback, &scope}});
    for (int i = 0; i < function.input_size(); ++i)
      scope.ids[function.input(i)] = i < std::ssize(call.inputs) ? call.inputs[i] : kAbsent;
    add_nodes(function.node(), scope, depth, graph);
    for (int i = 0; i < std::ssize(call.outputs); ++i) {
      graph.nodes.push_back({find_operator("Identity"),
                             call.name,
                             call.opset,
                             {scope.find(function.output(i))},
                             {call.outputs[i]}});
    }
  }

  void add_attribute(Node& node, const std::string& name, const Scope::Argument& argument,
                     int depth) {
    const proto::AttributeProto& given = *argument.attribute;
    switch (given.type()) {
      case proto::AttributeProto::INT: node.attributes[name] = given.i(); break;
      case proto::AttributeProto::FLOAT:
        node.attributes[name] = static_cast<double>(given.f());
        break;
      case proto::AttributeProto::STRING: node.attributes[name] = given.s(); break;
      case proto::AttributeProto::INTS:
        node.attributes[name] = Integers(given.ints().begin(), given.ints().end());
        break;
      case proto::AttributeProto::FLOATS:
        node.attributes[name] = Reals(given.floats().begin(), given.floats().end());
        break;
      case proto::AttributeProto::STRINGS:
        node.attributes[name] = Texts(given.strings().begin(), given.strings().end());
        break;
      case proto::AttributeProto::TENSOR: {
        const StoredTensor tensor(given.t(), path_);
        if (element_count(tensor.shape) != 1)
          fail<ValueError>("{} of {} must have one element", quote(name), describe(node));
        node.attributes[name] = tensor.read(Device());
        break;
      }
      case proto::AttributeProto::GRAPH: {
        const Scope& outer = *argument.scope;
        node.bodies[name] = convert(given.g(), {&outer, outer.opset, outer.arguments}, depth + 1);
        break;
      }
      case proto::AttributeProto::TYPE_PROTO: break;
      default:
        fail<ValueError>("{} of {} is of a kind that is not supported", quote(name),
                         describe(node));
    }
  }

  void add_constant(const Node& node, const Scope::Arguments& arguments) {
    if (node.outputs.size() != 1 || arguments.size() != 1)
      fail<ValueError>("the Constant {} must have one attribute and one output", quote(node.name));
    const proto::AttributeProto& given = *arguments.begin()->second.attribute;
    const CreationOptions on_host{.device = Device()};
    Tensor value;
    switch (given.type()) {
      case proto::AttributeProto::TENSOR:
        stored_.push_back({node.outputs[0], StoredTensor(given.t(), path_), {}});
        return;
      case proto::AttributeProto::INT: value = asarray({given.i()}, on_host).reshape({}); break;
      case proto::AttributeProto::FLOAT: value = asarray({given.f()}, on_host).reshape({}); break;
      case proto::AttributeProto::INTS:
        value = asarray(given.ints().data(), int64, {given.ints_size()}, on_host);
        break;
      case proto::AttributeProto::FLOATS:
        value = asarray(given.floats().data(), float32, {given.floats_size()}, on_host);
        break;
      default: fail<TypeError>("the Constant {} is not a dense array of numbers", quote(node.name));
    }
    program_.constants[node.outputs[0]] = value;
  }

  void note_uses(const Graph& graph) {
    used_.insert(graph.outputs.begin(), graph.outputs.end());
    for (const Node& node : graph.nodes) {
      const std::string_view type = node.op->type;
      used_.insert(node.inputs.begin(), node.inputs.end());
      const auto transposes = node.attributes.find("transB");
      const bool is_transposed = transposes != node.attributes.end() &&
                                 std::holds_alternative<int64_t>(transposes->second) &&
                                 std::get<int64_t>(transposes->second) != 0;
      if (node.inputs.size() > 1 && (type == "Conv" || type == "ConvTranspose"))
        inner_axes_[node.inputs[1]] = 1;
      if (node.inputs.size() > 1 &&
          (type == "MatMul" || type == "MatMulInteger" || (type == "Gemm" && !is_transposed)))
        inner_axes_[node.inputs[1]] = -2;
      if (!node.inputs.empty() && (type == "Resize" || type == "Upsample" || type == "OneHot" ||
                                   type == "NonMaxSuppression"))
        settings_.insert(node.inputs.begin() + 1, node.inputs.end());
      for (const auto& [name, body] : node.bodies) note_uses(body);
    }
  }

  void read_arrays(Device device, TensorDict& weights) {
    note_uses(program_.graph);
    for (const auto& [id, tensor, name] : stored_) {
      if (id == kAbsent || !used_.contains(id)) continue;
      const bool is_weight = name && compute_dtype(tensor.dtype) >= float32 &&
                             !is_float8(tensor.dtype) && !tensor.shape.empty() &&
                             !settings_.contains(id);
      if (!is_weight && element_count(tensor.shape) <= kLargestConstant) {
        program_.constants[id] = tensor.read(Device());
        continue;
      }
      Tensor x = tensor.read(device);
      const auto inner = inner_axes_.find(id);
      if (inner != inner_axes_.end() && x.ndim() > 1 && extent(x, inner->second) >= 8)
        x = moveaxis(ascontiguousarray(moveaxis(x, inner->second, -1)), -1, inner->second);
      if (is_weight) {
        program_.weights.push_back({*name, id, tensor.shape});
        weights.emplace_back(*name, x);
      } else {
        program_.tables[id] = x;
      }
    }
  }

  const proto::ModelProto& model_;
  const std::string& path_;
  std::map<std::array<std::string, 3>, const proto::FunctionProto*> functions_;
  std::map<const proto::FunctionProto*, int64_t> sizes_;
  std::set<std::string> lacking_;
  std::vector<Stored> stored_;
  std::set<ValueId> used_;
  /// The axis of a weight that should be innermost in memory. Convolutions are fastest with
  /// channels-last filters, and products with K-major ones.
  std::map<ValueId, int> inner_axes_;
  /// Floats that operators read on the host, such as the scales of a `Resize`.
  std::set<ValueId> settings_;
  int64_t node_count_ = 0;
  ValueId next_id_ = 0;
  Program program_;
};

void parse(const std::string& path, proto::ModelProto& model) {
  InputFile file("onnx.load", path);
  if (file.size() > INT_MAX)
    fail<ValueError>("it is over 2 GiB, which is more than an ONNX file can hold");
  const std::string bytes = file.read_text(file.size());
  file.finish();
  if (!model.ParseFromString(bytes)) {
    fail<ValueError>("it is cut short, damaged, nested more than {} deep, or not an ONNX file",
                     kMostDepth);
  }
  // A file that is cut between two fields still parses, but the imports come after the graph.
  if (!model.has_graph() || model.opset_import_size() == 0)
    fail<ValueError>("it has no graph or no opset, so it is cut short or not an ONNX file");
}

}  // namespace

Program read_program(const std::string& path, Device device, TensorDict& weights) {
  proto::ModelProto model;
  parse(path, model);
  return Reader(model, path).read(device, weights);
}

}  // namespace numweft::onnx
