#pragma once

// A map, a formula over rows or a reduction, with the steps that have joined it. It is a graph of
// formulas, the *terms*, over one shape. Like any kernel, at each point it reads all its inputs
// before it writes a result. Every cast stays, and so does each step's rounding.

#include <deque>
#include <set>

#include "compile/kernel_input.h"
#include "core/capabilities.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft::tracing {

class FusedKernel {
 public:
  enum class Kind : uint8_t { kMap, kRows, kReduce };

  /// A map of one term. `name` outlives the kernel, as do all formulas.
  FusedKernel(const Dims& shape, const ir::Formula& formula, std::string_view name,
              const std::vector<Input>& inputs, std::vector<Place> results);

  // These finish what the constructor began.
  /// The first input of the only term is computed by another term.
  void compute_first_input(const ir::Formula& formula, std::string_view name,
                           const std::vector<Input>& inputs, double share);
  /// The only term does nothing but select among windows.
  void mark_as_selection() { terms_[0].share = 0; }
  void set_rows(uint32_t axes, uint32_t per_row_outputs);
  /// The only term is the reduction's `start`. `row_form` does the whole reduction as a formula
  /// over rows, whose last input is the parameter. It is null if the reduction does not suit rows.
  void set_reduction(const ReduceAttributes& reduce, const ir::Formula* row_form);

  Kind kind() const { return kind_; }
  const Dims& shape() const { return shape_; }
  const std::vector<Place>& results() const { return results_; }
  /// The axes that it folds, or that its rows run along.
  uint32_t axes() const { return axes_; }
  size_t node_count() const { return nodes_; }
  std::set<int> buffers_read() const;
  /// Whether computing it is no dearer than reading it.
  bool is_trivial() const;
  bool has_window() const;

  /// Whether it can be a formula over rows along those axes.
  bool can_take_rows(uint32_t axes) const;
  void take_rows(uint32_t axes);

  /// At how many points it would compute `producer`, over all the views through which it reads
  /// that.
  double evaluations_of(const FusedKernel& producer, const Capabilities& device) const;

  // Each of these computes the producer in this kernel, or is false and changes nothing. `kept` has
  // the producer's results that must still reach memory.

  /// For a map whose results are whole buffers. It is computed once for each view that reads it.
  bool absorb(const FusedKernel& producer, const Flags& kept);
  /// For a map or a reduction that has one value for each row along `axes`.
  bool absorb_per_row(const FusedKernel& producer, const Flags& kept, uint32_t axes);
  /// For a map that writes in place the very elements that this one then reads.
  bool absorb_write(const FusedKernel& producer);

  /// For a map of the same shape that has nothing to do with this one's results.
  bool absorb_sibling(const FusedKernel& sibling);

  /// Makes a map with one result store it elsewhere.
  void redirect(const Place& result) { results_ = {result}; }

  /// An estimate of its time, in simple operations on float32.
  double cost(const Capabilities& device) const;

  Step to_step(Backend& backend, int round) const;

 private:
  /// An input of some terms. It is *open*, an input of the kernel, until a term computes it.
  struct Wire {
    Input input;
    int term = -1;
    int output = 0;

    bool is_open() const { return term < 0; }
    bool reads(int buffer) const {
      return is_open() && input.is_array() && input.place.buffer == buffer;
    }
  };

  struct Term {
    const ir::Formula* formula;
    std::string_view name;
    /// -1 for a scalar that the formula does not use.
    std::vector<int> wires;
    /// The part of the shape at which a device that splits at seams computes it.
    double share = 1;
    /// Whether it was a reduction.
    bool folds_row = false;
  };

  struct Output {
    int term;
    int output;
  };

  /// The producer, as it is computed for one view.
  struct Copy {
    Input view;
    /// For each of the producer's terms, and for each of its wires that is open and needed.
    std::vector<bool> needs_term;
    std::vector<std::optional<Input>> inputs;
  };

  /// How the producer's shape relates to this kernel's.
  enum class Fit : uint8_t { kThroughViews, kSameShape };

  int find_or_add(const Input& input);
  int add_term(const ir::Formula& formula, std::string_view name, const std::vector<Input>& inputs);
  bool has_gather() const;
  /// The different views through which it reads the producer. None if one cannot be followed.
  std::vector<Input> views_of(const FusedKernel& producer) const;
  std::optional<Copy> copy_for(const FusedKernel& producer, const Input& view, const Flags& kept,
                               Fit fit) const;
  bool can_join(const FusedKernel& producer, const std::vector<Copy>& copies, const Flags& kept,
                Kind kind) const;
  void join(const FusedKernel& producer, const Copy& copy, const Flags& kept, bool is_per_row);
  Layout per_row_layout(uint32_t axes) const;

  // In kernel_step.cpp.
  std::vector<int> choose_operands() const;
  std::vector<bool> per_row_terms() const;
  ir::Formula make_formula(const std::vector<int>& operands, bool over_rows) const;

  Kind kind_ = Kind::kMap;
  Dims shape_;
  std::vector<Wire> wires_;
  /// Each reads only those after it.
  std::vector<Term> terms_;
  /// Of the formula. Unless it is a reduction, there is one for each result.
  std::vector<Output> outputs_;
  std::vector<Place> results_;
  size_t nodes_ = 0;
  uint32_t axes_ = 0;
  uint32_t per_row_outputs_ = 0;
  /// A norm of the library's has been tuned for the registers that it needs, so it gets no more
  /// results.
  bool takes_results_ = true;
  std::shared_ptr<const ReduceAttributes> reduce_;
  const ir::Formula* row_form_ = nullptr;
};

/// A step, and the same as a kernel if it can be one.
struct Candidate {
  Step step;
  std::optional<FusedKernel> kernel{};
  /// Whether the kernel has taken the place of the step.
  bool is_changed = false;
};

/// Takes the program's steps. It may add buffers, and steps that nothing will need.
std::deque<Candidate> take_candidates(Program& program);

}  // namespace numweft::tracing
