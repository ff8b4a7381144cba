#pragma once

// The traced body of a loop or a branch. A `tracing::Program` is made after all transforms, for a
// device to run. A body is made before them: calling it dispatches its calls again, on any arrays.
// So its derivative is the trace of `vjp` of that call, and likewise for `jvp` and `vmap`.

#include <functional>
#include <memory>
#include <vector>

#include "autograd/custom.h"
#include "core/apply.h"

namespace numweft::control {

/// An array that a body is given or makes.
struct Variable {
  DType dtype;
  Backend* backend;
  /// Its offset is 0.
  Layout layout;
  /// Whether the body writes to it in place.
  bool is_written = false;
  /// Whether the body uses it only whole, so that it need not have the strides of `layout`.
  bool takes_any_strides = false;

  ResultSpec spec() const { return {layout.shape, dtype, backend}; }
};

/// Elements of a variable. The offset counts from the variable's own.
struct View {
  int variable;
  Layout layout;

  friend bool operator==(const View&, const View&) = default;
};

struct Instruction {
  enum class Kind : uint8_t {
    kCall,
    /// The result is the input's memory, as a constant.
    kStopGradient,
    /// The attributes are a `CustomCall`.
    kCustom,
  };

  Kind kind;
  const Operation* operation;
  Attributes attributes;
  std::string_view name;
  std::vector<View> inputs{};
  std::vector<View> results{};
  /// Whether a result is a variable that existed before.
  bool is_in_place = false;
  /// Whether it was made under a `NoGrad` that began inside the body.
  bool is_under_no_grad = false;
};

/// What passes from the inputs of an instruction to its results.
enum class Flow : uint8_t { kValues, kTangents, kGradients };

class Body {
 public:
  /// The outputs for these arguments. It changes none of them, unless it may `overwrite` them.
  Tensors call(const Tensors& given, bool overwrite = false) const;

  const Variable& argument(size_t i) const { return variables[arguments[i]]; }
  View whole(int variable) const { return {variable, variables[variable].layout}; }
  ResultSpec output_spec(size_t i) const;
  /// Whether an output is an argument itself, as the body has left it.
  bool returns_argument(size_t output, size_t i) const;

  /// The outputs that these arguments may flow to.
  Flags reached_from(const Flags& flagged_arguments, Flow flow) const;
  /// The arguments that may flow to these outputs.
  Flags sources_of(const Flags& flagged_outputs, Flow flow) const;
  /// Whether some values of its arguments could make it throw, or go on for ever.
  bool may_fail() const;

  /// A new variable, which is contiguous.
  int add_variable(const ResultSpec& spec);
  /// Adds an output that has the values with which an argument came in.
  void return_original(size_t i);
  /// Drops the instructions that neither an output nor a write to an argument needs.
  void prune();

  std::vector<Variable> variables;
  /// The variables that it is given.
  std::vector<int> arguments;
  std::vector<Instruction> instructions;
  std::vector<View> outputs;

 private:
  bool carries(const Instruction& instruction, const View& from, const View& to, Flow flow) const;
  /// Flags every variable that a flagged one may flow to, or if `backwards` may flow from.
  void spread(Flags& flagged, Flow flow, bool backwards) const;
};

/// A call of a `custom_vjp` in a body.
struct CustomCall {
  autograd::Custom custom;
  /// The trace of its function. The arguments after `input_count` are that function's closures.
  std::shared_ptr<const Body> body;
  size_t input_count;
};

/// The counters that each turn of a body takes from one random generator.
struct Draws {
  int64_t count;
  /// Takes a number of counters from the generator, and gives the first.
  std::function<Tensor(int64_t)> reserve;
};

/// A body, and what its function used besides its arguments. The body's arguments are the declared
/// ones, a counter for each of the `draws`, the `written` arrays and the `read` ones. Its outputs
/// are the function's, the next counters and the `written` arrays.
struct TracedBody {
  Body body;
  std::vector<Draws> draws;
  Tensors written;
  Tensors read;
};

/// Calls `f` on contiguous symbolic arrays. It may write to the first `writable` of them. `name`
/// is a literal.
TracedBody trace_body(std::string_view name, const ArrayFunction& f,
                      const std::vector<ResultSpec>& arguments, size_t writable);

inline ResultSpec spec_of(const Tensor& x) { return {x.shape(), x.dtype(), &backend_of(x)}; }
std::vector<ResultSpec> specs_of(std::span<const Tensor> tensors);

template <class T>
void append(std::vector<T>& items, const auto& more) {
  items.insert(items.end(), more.begin(), more.end());
}

/// The items from `first` up to, but without, `last`.
template <class Items>
auto part_of(const Items& items, size_t first, size_t last = SIZE_MAX) {
  const auto at = [&](size_t i) {
    return items.begin() + static_cast<std::ptrdiff_t>(std::min(i, items.size()));
  };
  return std::vector<typename Items::value_type>(at(first), at(last));
}

}  // namespace numweft::control
