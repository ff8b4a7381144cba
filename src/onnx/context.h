#pragma once

// What an operator sees of its node: the inputs and the attributes.

#include <memory>
#include <optional>

#include "numweft/core/error.h"
#include "numweft/creation.h"
#include "numweft/random.h"
#include "onnx/graph.h"

namespace numweft::onnx {

struct Value;
using Values = std::vector<Value>;

/// An array, a sequence, or an optional that holds nothing.
struct Value {
  Value() = default;
  Value(const Tensor& x) : array(x) {}
  static Value known(const Tensor& host);
  static Value of_items(Values items);

  /// Whether it follows from constants and shapes alone. Its array is then in the host's memory.
  bool is_known() const { return device_copy != nullptr; }

  std::optional<Tensor> array;
  /// For a known value: its copy on the model's device, once something has needed that.
  std::shared_ptr<std::optional<Tensor>> device_copy;
  std::shared_ptr<const Values> sequence;
};

/// What an operator returns. It is empty if a fused operator declines.
struct Results : Values {
  Results() = default;
  Results(const Tensor& x) : Values{x} {}
  Results(const Value& x) : Values{x} {}
  Results(const Tensors& xs) : Values(xs.begin(), xs.end()) {}
  Results(Values values) : Values(std::move(values)) {}
};

/// Thrown while tracing by a node that must read values. The plan is then split at that node.
class NeedsValues : public ValueError {
 public:
  using ValueError::ValueError;
};

class Interpreter;

class Context {
 public:
  /// With `folds`, the node runs at once, on the host.
  Context(Interpreter& interpreter, const Node& node, bool folds)
      : interpreter_(interpreter), node_(node), folds_(folds) {}

  const Node& node() const { return node_; }
  int64_t opset() const { return node_.opset; }
  Interpreter& interpreter() const { return interpreter_; }
  /// The first node of this type in a fused node's pattern, or null.
  const Node* part(std::string_view type, int skipped = 0) const;
  Context with(const Node& other) const { return {interpreter_, other, folds_}; }

  // The inputs.
  size_t size() const { return node_.inputs.size(); }
  bool has(size_t i) const;
  const Value& value(size_t i) const;
  /// An array on the device where the node runs.
  Tensor operator[](size_t i) const { return array_of(value(i)); }
  Tensor array_of(const Value& value) const;
  std::optional<Tensor> optional(size_t i) const;
  /// Like `[i]`, and the array must have from `least` to `most` axes.
  Tensor ranked(size_t i, int least, int most = kMaxDimensions) const;
  Tensors arrays(size_t first = 0) const;
  /// An input of which only the shape and the dtype are wanted. It may be on the host.
  const Tensor& outline(size_t i) const;
  /// The input as a weak scalar, if it is a known float with one element and at most `rank` axes.
  std::optional<double> constant(size_t i, int rank = 0) const;

  // These read an input on the host. Unless it is known, that splits the plan.
  Integers read_integers(size_t i) const;
  Reals read_reals(size_t i) const;
  int64_t read_integer(size_t i) const;
  double read_real(size_t i) const;
  Scalar read_scalar(size_t i) const;
  /// Splits the plan, for a result whose shape depends on values.
  void require_values() const;

  // The attributes. One without a fallback is required.
  bool has_attribute(std::string_view name) const { return node_.attributes.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, double fallback) const;
  std::string text(std::string_view name, std::string_view fallback = "") const;
  /// The position of the attribute's text among `words`. The first is the fallback.
  int choice(std::string_view name, std::initializer_list<std::string_view> words) const;
  Integers integers(std::string_view name) const;
  Reals reals(std::string_view name) const;
  Texts texts(std::string_view name) const;
  std::optional<Tensor> tensor(std::string_view name) const;
  const Graph& body(std::string_view name) const;
  /// The dtype that an attribute names. In a narrowed model, float32 gives way to the narrow one.
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  /// A list that older opsets have as an attribute, and newer ones as input `i`.
  Integers integers_or_input(std::string_view name, size_t i) const;

  /// Whether anything uses output `i`.
  bool wants(size_t i) const { return i < node_.outputs.size() && node_.outputs[i] != kAbsent; }
  Device device() const;
  CreationOptions of(DType dtype) const { return {dtype, device()}; }
  DType narrowed(DType dtype) const;
  /// The node's own generator, which its `seed` starts.
  random::Generator generator() const;

 private:
  template <class T>
  const T* find(std::string_view name) const;
  const Tensor& readable(size_t i) const;

  Interpreter& interpreter_;
  const Node& node_;
  bool folds_;
};

struct Operator {
  static constexpr int kAll = 1 << 30;
  static constexpr int kNeverFolds = -1;

  std::string_view type;
  Results (*run)(const Context&);
  /// How many of the first inputs must be known for the node to be folded. Of the others it uses
  /// only shapes and dtypes.
  int folded_inputs = kAll;
};

/// Such as `the Conv "layer1"`.
std::string describe(const Node& node);

}  // namespace numweft::onnx
