#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/memo_table.h"
#include "core/dtypes.h"
#include "ir/builder.h"

namespace numweft::ir {

/// A pure function from elements to elements.
struct Formula {
  /// An identifier, which names the kernel in a profile.
  std::string name;
  std::vector<DType> inputs;
  /// An input that is not used has no node, but at least one input has.
  Nodes nodes;
  /// Positions in `nodes`.
  std::vector<int> outputs;
  /// The same with its custom derivatives, if it has any. Back ends never see those.
  std::shared_ptr<const Formula> annotated{};
  /// Its kernels, and the formulas that were made from it. Making them is dear, so an operation
  /// keeps its formulas in a MemoTable. Those that `compile` fuses are freed when no plan has them.
  Memos derived{};

  const Formula& with_custom_derivatives() const { return annotated ? *annotated : *this; }

  int input_count() const { return static_cast<int>(inputs.size()); }
  int output_count() const { return static_cast<int>(outputs.size()); }
  DType output_type(int i) const { return nodes[outputs[i]].type; }
  /// Whether the outputs are the inputs, untouched.
  bool is_identity() const;

  /// Which nodes are computed from the values of a whole row, and from constants, alone.
  std::vector<bool> uniform_nodes() const;

  /// Writes the formula into another program.
  Values operator()(Builder& builder, const Values& arguments) const;
  /// The same, but it gives the value of every node. `known` has some already, or nothing.
  Values emit_nodes(Builder& builder, const Values& arguments, Values known = {}) const;
};

using FormulaBody = FunctionRef<Values(const Values& inputs)>;

Formula make_formula(std::string_view name, const std::vector<DType>& inputs, FormulaBody body);

/// For a formula that will not be differentiated.
Formula make_plain_formula(std::string_view name, const std::vector<DType>& inputs,
                           FormulaBody body);

/// Some of a formula's nodes, as a formula of what they depend on.
struct Part {
  Formula formula;
  /// The nodes of the whole that its inputs are.
  std::vector<int> sources;
};

/// Its inputs are inputs of `whole`, and nodes at which `is_given` stops the search.
Part part_of(const Formula& whole, std::string_view name, const std::vector<int>& outputs,
             const std::vector<bool>& is_given = {});

/// `formula`, with an input and the first one exchanged.
Formula with_input_first(const Formula& formula, int input);

const Formula& cast_formula(DType from, DType to);

/// `formula`, with its first input cast from `first_input` and its only output cast to `output`.
const Formula& with_casts(const Formula& formula, DType first_input, DType output);

/// Folds many elements into one. The accumulator may be a tuple. Back ends choose the order, so
/// `combine` is commutative, and associative but for rounding.
struct Reduction {
  /// From the inputs at one position to an accumulator.
  Formula start;
  /// From two accumulators, one after the other, to one.
  Formula combine;
  /// The accumulator that `combine` ignores.
  std::vector<Scalar> identity;
  /// From an accumulator and one scalar parameter to the outputs.
  Formula finish;
  /// Set if all that it does is argmax or argmin, for which a back end may have a loop. The inputs
  /// are then an element and its position.
  std::optional<Fold> locates{};

  std::vector<DType> accumulators() const;
};

/// The reduction whose inputs are accumulators of `reduction`.
const Reduction& merge_of(const Reduction& reduction);

}  // namespace numweft::ir
