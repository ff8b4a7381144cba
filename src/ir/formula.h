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
  /// An unused input has no node, but at least one input always has one.
  Nodes nodes;
  /// Positions in `nodes`.
  std::vector<int> outputs;
  /// This formula with its kCustomDerivative nodes, or null if it has none. Only differentiation
  /// uses it; back ends never see such nodes.
  std::shared_ptr<const Formula> annotated{};
  /// A cache of this formula's kernels, and of the formulas made from it. Those are costly to make,
  /// so an operation keeps its formulas in a MemoTable. The formulas that `compile` fuses are freed
  /// when no plan holds them.
  Memos derived{};

  const Formula& with_custom_derivatives() const { return annotated ? *annotated : *this; }

  int input_count() const { return static_cast<int>(inputs.size()); }
  int output_count() const { return static_cast<int>(outputs.size()); }
  DType output_type(int i) const { return nodes[outputs[i]].type; }
  /// Whether the outputs are the inputs, untouched.
  bool is_identity() const;

  /// Flags the nodes that are uniform along a row: row reductions, kUniform nodes, and what is
  /// computed from those and constants alone.
  std::vector<bool> uniform_nodes() const;

  /// Inlines the formula into another program, and returns its outputs.
  Values operator()(Builder& builder, const Values& arguments) const;
  /// Like `operator()`, but returns the value of every node. Nodes that already have a value in
  /// `known` are not emitted.
  Values emit_nodes(Builder& builder, const Values& arguments, Values known = {}) const;
};

using FormulaBody = FunctionRef<Values(const Values& inputs)>;

Formula make_formula(std::string_view name, const std::vector<DType>& inputs, FormulaBody body);

/// Like `make_formula`, but drops custom derivatives. It is for a formula that will not be
/// differentiated.
Formula make_plain_formula(std::string_view name, const std::vector<DType>& inputs,
                           FormulaBody body);

/// Some of a formula's nodes, as a formula of what they depend on.
struct Part {
  Formula formula;
  /// For each input of `formula`, the node of the original formula that it stands for.
  std::vector<int> sources;
};

/// Extracts the subgraph of `whole` that computes the nodes `outputs`. Its inputs are the inputs of
/// `whole` that it needs, and the nodes flagged in `is_given`, which are not recomputed.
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
  /// Maps the inputs at one position to an accumulator.
  Formula start;
  /// Merges two accumulators. Its inputs are all the values of the first, and then those of the
  /// second.
  Formula combine;
  /// The accumulator that `combine` ignores.
  std::vector<Scalar> identity;
  /// Maps the final accumulator and one scalar parameter to the outputs.
  Formula finish;
  /// Set if the reduction is a plain argmax or argmin, for which a back end may have a special
  /// loop. The inputs are then an element and its position.
  std::optional<Fold> locates{};

  std::vector<DType> accumulators() const;
};

/// The reduction that combines partial results of `reduction`: its inputs are accumulators.
const Reduction& merge_of(const Reduction& reduction);

}  // namespace numweft::ir
