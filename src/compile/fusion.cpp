// Writes the formula of a map into the map, reduction or formula over rows that reads its results.
// Steps are taken last first, so a value whose readers have all been merged has one reader left.
// Every cast stays, and so does each step's rounding.

#include <algorithm>
#include <set>

#include "compile/fused_formulas.h"
#include "compile/fusion_parts.h"
#include "ops/elementwise/map_operation.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft::tracing {
namespace {

/// A longer formula takes too long to compile, and too many registers.
constexpr size_t kMostNodes = 400;
/// Up to this size, computing a value again for each element that reads it costs less than a
/// launch.
constexpr int64_t kFewElements = 4096;

/// Whether computing it is no dearer than reading it.
bool is_trivial(const Step& step) {
  const ir::Formula& formula = *step.attributes.as<MapAttributes>().formula;
  return formula.is_identity() || (step.inputs.empty() && formula.nodes.size() <= 8);
}

/// `reduction` is an operation's own, and so is never destroyed.
const ir::Reduction& with_start(const ir::Reduction& reduction, const ir::Formula& start) {
  return start.derived.get(MemoKey(&reduction), [&] {
    return ir::Reduction{start, reduction.combine, reduction.identity, reduction.finish};
  });
}

/// A step, and the maps that have joined it, as a tree of formulas over its shape.
class Group {
 public:
  explicit Group(const Step& step) : results_(step.results), is_map_(step.operation == &kMap) {
    if (step.operation == &kReduce) {
      const auto& reduce = step.attributes.as<ReduceAttributes>();
      shape_ = step.inputs[0].layout.shape;
      takes_position_ = reduce.takes_position;
      reserved_ = reduce.reduction->combine.output_count();
      add_term(reduce.reduction->start, step.name,
               inputs_of(step, reduce.arguments_for(step.inputs.size()), reduce.reduction->start,
                         shape_));
    } else {
      const auto& map = step.attributes.as<MapAttributes>();
      shape_ = map.shape;
      add_term(*map.formula, step.name, inputs_of(step, map.arguments, *map.formula, shape_));
    }
  }

  /// `kept` tags the producer's results that must still reach memory.
  bool absorb(const Step& producer, const Flags& kept) {
    const auto& map = producer.attributes.as<MapAttributes>();
    const std::optional<Layout> view = common_view(producer);
    if (!view || element_count(shape_) == 0 || nodes_ + map.formula->nodes.size() > kMostNodes)
      return false;
    const int64_t count = element_count(map.shape);
    if (element_count(shape_) > std::max(count, kFewElements) && !is_trivial(producer))
      return false;
    const auto exported = std::ranges::count(kept, true);
    if (exported > 0 && !(is_map_ && is_in_order(*view, count))) return false;

    std::vector<Input> inputs = inputs_of(producer, map.arguments, *map.formula, map.shape);
    for (Input& input : inputs) {
      if (!move_to_view(input, map.shape, *view)) return false;
    }
    if (!has_room(producer, inputs, exported)) return false;

    const int term = static_cast<int>(terms_.size());
    for (int k = 0; k < std::ssize(producer.results); ++k) {
      const Place place{producer.results[k].buffer, producer.results[k].dtype, *view};
      const int input = find_or_add({MapArgument::tensor(), place});
      inputs_[input].term = term;
      inputs_[input].output = k;
      if (!kept[k]) continue;
      results_.insert(results_.begin(), place);
      exported_.insert(exported_.begin(), input);
    }
    add_term(*map.formula, producer.name, inputs);
    return true;
  }

  void rewrite(Step& step) const {
    if (terms_.size() == 1) return;
    const std::vector<int> operands = choose_operands();
    MapArguments arguments;
    step.inputs.clear();
    for (const int i : operands) {
      arguments.push_back(inputs_[i].argument);
      if (inputs_[i].argument.is_tensor()) step.inputs.push_back(inputs_[i].place);
    }
    step.fused = interned(make_formula(operands));
    const ir::Formula& formula = *step.fused;
    step.name = formula.name;
    step.results = results_;
    if (step.operation == &kReduce) {
      ReduceAttributes reduce = step.attributes.as<ReduceAttributes>();
      reduce.reduction = &with_start(*reduce.reduction, formula);
      reduce.arguments = arguments;
      return step.set_attributes(reduce);
    }
    MapAttributes map = step.attributes.as<MapAttributes>();
    map.formula = &formula;
    map.arguments = arguments;
    step.set_attributes(map);
  }

 private:
  struct Input {
    MapArgument argument;
    /// Only a tensor has more than a dtype here.
    Place place;
    /// Set once a term computes it.
    int term = -1;
    int output = 0;

    bool is_open() const { return term < 0; }
    bool is_in(int buffer) const {
      return is_open() && argument.is_tensor() && place.buffer == buffer;
    }
    bool is_same(const Input& other) const {
      return is_open() && argument == other.argument && place == other.place;
    }
  };

  struct Term {
    const ir::Formula* formula;
    std::string_view name;
    std::vector<int> inputs;
  };

  static std::vector<Input> inputs_of(const Step& step, const MapArguments& arguments,
                                      const ir::Formula& formula, const Dims& shape) {
    std::vector<Input> inputs;
    auto next = step.inputs.begin();
    for (const MapArgument& argument : arguments) {
      Place place = argument.is_tensor() ? *next++ : Place{-1, formula.inputs[inputs.size()], {}};
      if (argument.is_tensor()) place.layout = broadcast_layout(place.layout, shape);
      inputs.push_back({argument, place});
    }
    return inputs;
  }

  int find_or_add(const Input& input) {
    const auto found =
        std::ranges::find_if(inputs_, [&](const Input& each) { return each.is_same(input); });
    if (found != inputs_.end()) return static_cast<int>(found - inputs_.begin());
    inputs_.push_back(input);
    return static_cast<int>(inputs_.size()) - 1;
  }

  void add_term(const ir::Formula& formula, std::string_view name,
                const std::vector<Input>& inputs) {
    Term term{&formula, name, {}};
    for (const Input& input : inputs) term.inputs.push_back(find_or_add(input));
    terms_.push_back(std::move(term));
    nodes_ += formula.nodes.size();
  }

  /// The view through which the group reads the producer's results, if there is just one.
  std::optional<Layout> common_view(const Step& producer) const {
    std::optional<Layout> view;
    for (const Place& result : producer.results) {
      for (const Input& input : inputs_) {
        if (!input.is_in(result.buffer)) continue;
        if (view && *view != input.place.layout) return std::nullopt;
        view = input.place.layout;
      }
    }
    return view;
  }

  /// From the producer's shape to the group's.
  bool move_to_view(Input& input, const Dims& shape, const Layout& view) const {
    if (input.argument.kind == Access::Kind::kScalar) return true;
    const bool is_index = input.argument.kind == Access::Kind::kIndex;
    Layout layout = is_index ? Layout{shape, Dims::filled(shape.size(), 0)} : input.place.layout;
    if (is_index) layout.strides[input.argument.axis] = 1;
    const std::optional<Layout> moved = follow_view(layout, view);
    if (!moved) return false;
    if (!is_index) {
      input.place.layout = *moved;
      return std::ranges::all_of(
          results_, [&](const Place& result) { return can_share(input.place, result); });
    }
    const Dims& strides = moved->strides;
    input.argument.axis = static_cast<int>(std::ranges::find(strides, 1) - strides.begin());
    return moved->offset == 0 && input.argument.axis < strides.size() &&
           std::ranges::count(strides, 0) == strides.size() - 1;
  }

  bool has_room(const Step& producer, const std::vector<Input>& added, int64_t exported) const {
    int64_t tensors = 0;
    int64_t indices = 0;
    int64_t all = 0;
    const auto count = [&](const Input& input) {
      tensors += input.argument.is_tensor() ? 1 : 0;
      indices += input.argument.kind == Access::Kind::kIndex ? 1 : 0;
      ++all;
    };
    for (const Input& input : inputs_) {
      const auto is_computed = [&](const Place& result) { return input.is_in(result.buffer); };
      if (input.is_open() && std::ranges::none_of(producer.results, is_computed)) count(input);
    }
    for (const Input& input : added) {
      if (std::ranges::none_of(inputs_, [&](const Input& each) { return each.is_same(input); }))
        count(input);
    }
    const int64_t outputs = exported + std::ssize(results_) + reserved_;
    // Only a map can do without an array to take its shape and its device from. Scalars stay
    // arguments even where that ends the group, or each new value would compile a kernel.
    return (is_map_ || tensors > 0) && tensors + indices + outputs <= kMaxMemoryOperands &&
           all + outputs <= kMaxOperands - 2;
  }

  /// The inputs that no term computes, in the order of the kernel's arguments.
  std::vector<int> choose_operands() const {
    std::vector<int> operands;
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      if (inputs_[i].is_open()) operands.push_back(i);
    }
    // Kernels are laid out for their first operand, so one that is not broadcast leads.
    std::ranges::stable_sort(operands, {}, [&](int i) {
      const Input& input = inputs_[i];
      return std::pair(input.argument.is_tensor()                    ? 0
                       : input.argument.kind == Access::Kind::kIndex ? 1
                                                                     : 2,
                       std::ranges::count(input.place.layout.strides, 0));
    });
    return operands;
  }

  ir::Formula make_formula(const std::vector<int>& operands) const {
    std::vector<DType> types;
    for (const int i : operands) types.push_back(inputs_[i].place.dtype);
    if (takes_position_) types.push_back(int64);
    std::vector<std::string_view> names;
    for (auto term = terms_.rbegin(); term != terms_.rend(); ++term) names.push_back(term->name);

    return ir::make_plain_formula(fused_name(names), types, [&](const ir::Values& x) {
      ir::Builder& builder = *x[0].builder;
      std::vector<ir::Values> computed(terms_.size());
      const auto value_of = [&](int i) {
        const Input& input = inputs_[i];
        return input.is_open() ? x[std::ranges::find(operands, i) - operands.begin()]
                               : computed[input.term][input.output];
      };
      for (size_t t = terms_.size(); t-- > 0;) {
        ir::Values arguments;
        std::ranges::transform(terms_[t].inputs, std::back_inserter(arguments), value_of);
        if (t == 0 && takes_position_) arguments.push_back(x.back());
        computed[t] = (*terms_[t].formula)(builder, arguments);
      }
      ir::Values results;
      std::ranges::transform(exported_, std::back_inserter(results), value_of);
      results.insert(results.end(), computed[0].begin(), computed[0].end());
      return results;
    });
  }

  Dims shape_;
  std::vector<Input> inputs_;
  /// The step's own comes first. Each reads only those after it.
  std::vector<Term> terms_;
  /// The inputs that are written too, to the first of the results.
  std::vector<int> exported_;
  std::vector<Place> results_;
  size_t nodes_ = 0;
  bool is_map_;
  bool takes_position_ = false;
  /// The operands that a reduction needs for its partial results.
  int reserved_ = 0;
};

class Fuser {
 public:
  explicit Fuser(Program& program)
      : steps_(program.steps), uses_(program), groups_(steps_.size()), is_merged_(steps_.size()) {
    for (const std::vector<int>& readers : uses_.readers)
      readers_.emplace_back(readers.begin(), readers.end());
  }

  void run() {
    for (int i = static_cast<int>(steps_.size()) - 1; i >= 0; --i) {
      const Step& step = steps_[i];
      if (step.operation == &kMap && std::ranges::all_of(step.results, [&](const Place& x) {
            return uses_.is_value(x.buffer);
          })) {
        hand_on(i);
      }
      const bool has_formula =
          step.operation == &kMap || step.operation == &kRows || step.operation == &kReduce;
      if (has_formula && !is_merged_[i]) groups_[i].emplace(step);
    }
    std::vector<Step> left;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (groups_[i]) groups_[i]->rewrite(steps_[i]);
      if (!is_merged_[i]) left.push_back(std::move(steps_[i]));
    }
    steps_ = std::move(left);
  }

 private:
  void hand_on(int producer) {
    const Step& step = steps_[producer];
    std::set<int> readers;
    for (const Place& result : step.results)
      readers.insert(readers_[result.buffer].begin(), readers_[result.buffer].end());
    if (readers.empty()) return;
    const auto is_needed = [&](const Place& result, int but_by) {
      return uses_.is_output[result.buffer] ||
             readers_[result.buffer].size() > readers_[result.buffer].count(but_by);
    };
    if (is_trivial(step)) {
      for (const int reader : readers) join(producer, reader, Flags(step.results.size()));
      is_merged_[producer] =
          std::ranges::none_of(step.results, [&](const Place& x) { return is_needed(x, -1); });
    } else {
      // The first reader writes what the later ones need.
      Flags kept;
      for (const Place& result : step.results) kept.push_back(is_needed(result, *readers.begin()));
      is_merged_[producer] = join(producer, *readers.begin(), kept);
    }
    for (const Place& input : is_merged_[producer] ? step.inputs : std::vector<Place>())
      readers_[input.buffer].erase(producer);
  }

  bool join(int producer, int reader, const Flags& kept) {
    const Step& step = steps_[producer];
    const auto has_changed = [&](const Place& input) {
      return uses_.is_written_between(input.buffer, producer, reader);
    };
    if (!groups_[reader] || std::ranges::any_of(step.inputs, has_changed) ||
        !groups_[reader]->absorb(step, kept))
      return false;
    for (const Place& result : step.results) readers_[result.buffer].erase(reader);
    for (const Place& input : step.inputs) readers_[input.buffer].insert(reader);
    return true;
  }

  std::vector<Step>& steps_;
  const Uses uses_;
  /// As they are after the merges so far.
  std::vector<std::set<int>> readers_;
  std::vector<std::optional<Group>> groups_;
  std::vector<bool> is_merged_;
};

}  // namespace

void fuse_formulas(Program& program) { Fuser(program).run(); }

}  // namespace numweft::tracing
