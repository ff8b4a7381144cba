// A reduction of a large array that a map has just stored would read it all again, as the gradient
// of a bias does. On a GPU the reduction computes that map itself, and stores it on its way.

#include <algorithm>
#include <map>
#include <set>

#include "compile/fused_formulas.h"
#include "compile/fusion_parts.h"
#include "core/backend.h"
#include "ir/repeat.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft::tracing {
namespace {

/// The kernel has a copy of the map's formula for each element that a thread has in flight.
constexpr size_t kMostNodes = 96;

struct Formulas {
  ir::Reduction reduction;
  ir::Formula stored;
};

struct StoringAttributes {
  /// Its last argument stands for the map's result, which is the step's last.
  ReduceAttributes reduce;
  std::shared_ptr<const Formulas> formulas;
};

void evaluate_storing(const Call& call, std::span<const Tensor> results) {
  const auto& [reduce, formulas] = call.attributes.as<StoringAttributes>();
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  inputs.push_back(results.back());
  run_reduction(reduce, inputs, results.first(results.size() - 1), &formulas->stored);
}

bool has_plain_arguments(const MapArguments& arguments) {
  return std::ranges::none_of(arguments, [](const MapArgument& x) {
    return x.kind == Access::Kind::kIndex || x.placement != nullptr;
  });
}

class Merger {
 public:
  explicit Merger(Program& program) : program_(program), uses_(program) {}

  void run() {
    std::vector<Step>& steps = program_.steps;
    // The copies keep alive the formulas whose addresses are keys. A step that has been merged into
    // another has no operation, until it is dropped.
    const std::vector<Step> originals = steps;
    for (int i = 0; i < std::ssize(steps); ++i) {
      if (originals[i].operation != &kReduce) continue;
      for (const Place& input : originals[i].inputs) {
        if (uses_.is_value(input.buffer) && merge(uses_.writers[input.buffer][0], i)) break;
      }
    }
    std::erase_if(steps, [](const Step& step) { return step.operation == nullptr; });
  }

 private:
  bool is_unchanged(const Step& step, int first, int last, int but_for) const {
    return std::ranges::none_of(step.inputs, [&](const Place& x) {
      return x.buffer != but_for && (uses_.is_written_between(x.buffer, first - 1, last) ||
                                     moved_down_.contains(x.buffer));
    });
  }

  bool suits(const Step& map, const Step& reduction) const {
    if (map.operation != &kMap || map.results.size() != 1) return false;
    const auto& attributes = map.attributes.as<MapAttributes>();
    const auto& reduce = reduction.attributes.as<ReduceAttributes>();
    const Buffer& buffer = program_.buffers[map.results[0].buffer];
    const Capabilities& device = buffer.backend->capabilities();
    const auto outputs = std::max(reduce.reduction->identity.size(), reduction.results.size()) + 1;
    return device.queues_work && buffer.bytes >= device.bytes_per_launch &&
           is_whole_local(program_, map.results[0]) && !reduce.takes_position &&
           attributes.formula->nodes.size() <= kMostNodes && !ir::has_loop(*attributes.formula) &&
           has_plain_arguments(attributes.arguments) && has_plain_arguments(reduce.arguments) &&
           attributes.arguments.size() + reduce.reduction->start.input_count() + outputs <=
               kMaxMemoryOperands &&
           std::ranges::all_of(reduction.results,
                               [&](const Place& x) { return uses_.is_value(x.buffer); });
  }

  /// Makes one step of the two, in the place of either, if it can.
  bool merge(int producer, int reader) {
    const Step& map = program_.steps[producer];
    const Step& reduction = program_.steps[reader];
    if (!suits(map, reduction)) return false;
    const Place& value = map.results[0];
    const bool moves_up = is_unchanged(reduction, producer, reader, value.buffer);
    if (!moves_up &&
        (uses_.readers[value.buffer][0] != reader || !is_unchanged(map, producer, reader, -1)))
      return false;
    std::optional<Step> merged = merged_step(map, reduction);
    if (!merged) return false;
    if (!moves_up) moved_down_.insert(value.buffer);
    program_.steps[moves_up ? reader : producer].operation = nullptr;
    program_.steps[moves_up ? producer : reader] = std::move(*merged);
    return true;
  }

  std::optional<Step> merged_step(const Step& map, const Step& reduction) {
    const auto& attributes = map.attributes.as<MapAttributes>();
    ReduceAttributes reduce = reduction.attributes.as<ReduceAttributes>();
    const Place& value = map.results[0];
    reduce.shape = reduce.shape_for(reduction.inputs[0].layout.shape);
    const Layout whole{reduce.shape, contiguous_strides(reduce.shape)};
    const int64_t count = element_count(attributes.shape);

    Step step{&kStoringReduce, {}, {}, {}, reduction.results, reduction.round};
    step.results.push_back({value.buffer, value.dtype, whole});
    if (element_count(reduce.shape) != count) return std::nullopt;
    for (const Place& input : map.inputs) {
      const std::optional<Layout> layout =
          follow_view(broadcast_layout(input.layout, attributes.shape), whole);
      // The first input decides the order of the loops, and no other may be transposed.
      if (!layout || (step.inputs.empty() ? !is_in_order({layout->shape, layout->strides}, count)
                                          : layout->strides.back() > 1))
        return std::nullopt;
      step.inputs.push_back({input.buffer, input.dtype, *layout});
    }
    if (step.inputs.empty() || !attributes.arguments[0].is_tensor()) return std::nullopt;

    MapArguments arguments = attributes.arguments;
    std::vector<DType> types = attributes.formula->inputs;
    const ir::Formula& start = reduce.reduction->start;
    // For each input of `start`, its place among the new arguments, or -1 for the map's result.
    std::vector<int> places;
    auto input = reduction.inputs.begin();
    for (const MapArgument& argument : reduce.arguments_for(reduction.inputs.size())) {
      const Place* const array = argument.is_tensor() ? &*input++ : nullptr;
      if (array != nullptr && array->buffer == value.buffer) {
        if (array->dtype != value.dtype ||
            !is_in_order(broadcast_layout(array->layout, reduce.shape), count))
          return std::nullopt;
        places.push_back(-1);
        continue;
      }
      types.push_back(start.inputs[places.size()]);
      places.push_back(arguments.size());
      arguments.push_back(argument);
      if (array != nullptr) step.inputs.push_back(*array);
    }
    arguments.push_back(MapArgument::tensor());
    types.push_back(value.dtype);

    const auto stored = [&](const ir::Values& x) {
      return (*attributes.formula)(*x[0].builder,
                                   {x.begin(), x.begin() + attributes.formula->input_count()});
    };
    const auto started = [&](const ir::Values& x) {
      ir::Values given;
      for (const int place : places) given.push_back(place < 0 ? stored(x)[0] : x[place]);
      return start(*x[0].builder, given);
    };
    const std::string name = fused_name({map.name, reduction.name});
    std::shared_ptr<const Formulas>& formulas =
        formulas_[{attributes.formula, reduce.reduction, places}];
    if (!formulas) {
      const auto& [unused, combine, identity, finish, locates] = *reduce.reduction;
      formulas = std::make_shared<const Formulas>(
          Formulas{{ir::make_plain_formula(name, types, started), combine, identity, finish},
                   ir::make_plain_formula(name, types, stored)});
    }
    reduce.reduction = &formulas->reduction;
    reduce.arguments = arguments;
    step.name = formulas->stored.name;
    step.set_attributes(StoringAttributes{reduce, formulas});
    return step;
  }

  Program& program_;
  const Uses uses_;
  /// The results of maps that now come later than `uses_` says.
  std::set<int> moved_down_;
  /// Equal steps share their formulas, and so their kernels.
  std::map<std::tuple<const ir::Formula*, const ir::Reduction*, std::vector<int>>,
           std::shared_ptr<const Formulas>>
      formulas_;
};

}  // namespace

const Operation kStoringReduce{.name = "reduce", .evaluate = evaluate_storing};

void store_in_reductions(Program& program) { Merger(program).run(); }

}  // namespace numweft::tracing
