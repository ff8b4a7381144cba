// Writes each step that can fuse as a kernel. Besides maps, formulas over rows and reductions,
// those are `concat` and `roll`, gathers, and writes to most of a new array, which is what `pad`
// and the gradient of a slice are.

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/memo_table.h"
#include "compile/fused_kernel.h"
#include "compile/fusion_parts.h"
#include "compile/reduction_forms.h"
#include "core/backend.h"
#include "ir/arithmetic.h"
#include "ops/index/index_operation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/concat_operation.h"

namespace numweft::tracing {
namespace {

/// A GPU loads every part of a `concat` at every point.
constexpr size_t kMostParts = 4;
/// The most elements of an axis that is unrolled, such as the coordinates of a point.
constexpr int64_t kTinyAxis = 4;

bool has_formula(const Step& step) {
  return step.operation == &kMap || step.operation == &kRows || step.operation == &kReduce;
}

DType mask_type(const Dims& shape) {
  return std::ranges::max(shape) < (int64_t{1} << 30) ? int32 : int64;
}

/// Of the parts, and then for each but the last an index that is negative before its end.
const ir::Formula& concat_formula(const std::vector<DType>& parts, DType result, DType mask) {
  static MemoTable<ir::Formula> formulas;
  MemoKey key(result, mask);
  for (const DType part : parts) key.add(part);
  return formulas.get(key, [&] {
    std::vector<DType> inputs = parts;
    inputs.insert(inputs.end(), parts.size() - 1, mask);
    return ir::make_plain_formula("concat", inputs, [&](const ir::Values& x) {
      ir::Value value = ir::cast(x[parts.size() - 1], result);
      for (size_t i = parts.size() - 1; i-- > 0;)
        value = ir::select(x[parts.size() + i] < 0, ir::cast(x[i], result), value);
      return ir::Values{value};
    });
  });
}

/// Of the values inside a box and outside it, then indices that are negative before its starts, and
/// then indices that are negative before its ends.
const ir::Formula& overlay_formula(DType dtype, DType mask, int starts, int ends) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(dtype, mask, starts, ends), [&] {
    std::vector<DType> inputs(2, dtype);
    inputs.insert(inputs.end(), starts + ends, mask);
    return ir::make_plain_formula("overlay", inputs, [&](const ir::Values& x) {
      ir::Value value = x[0];
      for (int i = 2; i < std::ssize(x); ++i) {
        value =
            i < 2 + starts ? ir::select(x[i] < 0, x[1], value) : ir::select(x[i] < 0, value, x[1]);
      }
      return ir::Values{value};
    });
  });
}

std::vector<Input> inputs_of(const Step& step, const MapArguments& arguments,
                             const ir::Formula& formula, const Dims& shape) {
  std::vector<Input> inputs;
  auto next = step.inputs.begin();
  for (const MapArgument& argument : arguments) {
    const DType dtype = formula.inputs[inputs.size()];
    inputs.push_back(argument.is_tensor() ? Input::array(*next++, shape)
                     : argument.kind == Access::Kind::kIndex
                         ? Input::index(dtype, shape, argument.axis)
                         : Input::scalar(argument.scalar, dtype));
  }
  return inputs;
}

/// The shape of the contiguous array of `count` elements that has those strides, if there is one.
std::optional<Dims> shape_with_strides(const Dims& strides, int64_t count) {
  Dims shape;
  for (const int64_t stride : strides) {
    if (stride <= 0 || count % stride != 0) return std::nullopt;
    shape.push_back(std::exchange(count, stride) / stride);
  }
  return count == 1 ? std::optional(shape) : std::nullopt;
}

/// The box that `layout` is of an array of that shape and of the same strides, if it is one.
std::optional<Box> box_in(const Dims& shape, const Layout& layout) {
  Box box{{}, layout.shape};
  for (int d = 0; d < shape.size(); ++d) {
    box.starts.push_back(layout.offset / layout.strides[d] % shape[d]);
    if (box.starts[d] + box.shape[d] > shape[d]) return std::nullopt;
  }
  return box;
}

/// Whether kernels over rows do well on those axes: they are the last, and a row stays in a cache.
bool suits_rows(const Dims& shape, uint32_t axes) {
  bool is_in_row = false;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    if (is_in_row && !has_axis(axes, d)) return false;
    is_in_row = has_axis(axes, d);
  }
  const int64_t length = reduced_count(shape, axes);
  // One thread or one workgroup takes a whole row, so there must be enough long ones to go round.
  const int64_t rows = element_count(shape) / length;
  return length > 1 && length <= std::clamp<int64_t>(rows << 11, 1 << 12, 1 << 16);
}

class Lifter {
 public:
  explicit Lifter(Program& program)
      : program_(program),
        uses_(program),
        current_(program.buffers.size()),
        is_fresh_(current_.size()) {
    std::iota(current_.begin(), current_.end(), 0);
  }

  std::deque<Candidate> run() {
    for (index_ = 0; index_ < std::ssize(program_.steps); ++index_) add(program_.steps[index_]);
    for (Output& output : program_.outputs) output.place.buffer = current_[output.place.buffer];
    program_.steps.clear();
    return std::move(candidates_);
  }

 private:
  void add(const Step& original) {
    Step step = original;
    for (std::vector<Place>* places : {&step.inputs, &step.results}) {
      for (Place& place : *places) place.buffer = current_[place.buffer];
    }
    const auto is_empty = [](const Place& x) { return element_count(x.layout.shape) == 0; };
    const bool can_fuse = !step.fused && !step.results.empty() && !is_empty(step.results[0]);
    if (can_fuse && step.operation == &kMap && add_overlay(step, original)) return;
    if (can_fuse && step.operation == &kConcat) std::erase_if(step.inputs, is_empty);

    for (const Place& input : original.inputs) is_fresh_[input.buffer] = false;
    for (const Place& result : original.results) {
      is_fresh_[result.buffer] = can_fuse && step.operation == &kMap && is_whole(result) &&
                                 uses_.writers[result.buffer][0] == index_;
    }
    if (can_fuse && step.operation == &kReduce && add_side_by_side(step, original)) return;
    std::optional<FusedKernel> kernel;
    if (can_fuse) {
      kernel = step.operation == &kMap || step.operation == &kRows ? of_map(step)
               : step.operation == &kReduce                        ? of_reduction(step, original)
               : step.operation == &kConcat                        ? of_concat(step)
               : step.operation == &kGather                        ? of_gather(step)
                                                                   : std::nullopt;
    }
    candidates_.push_back({std::move(step), std::move(kernel)});
  }

  bool is_whole(const Place& x) const { return is_whole_local(program_, x); }

  /// Whether a later step with a formula reads that buffer of the trace.
  bool feeds_formula(int buffer) const {
    const std::vector<int>& readers = uses_.readers[buffer];
    return std::any_of(std::ranges::upper_bound(readers, index_), readers.end(),
                       [&](int reader) { return has_formula(program_.steps[reader]); });
  }

  int add_local(int like, int64_t bytes) {
    program_.buffers.push_back({Buffer::Kind::kLocal, program_.buffers[like].backend, bytes});
    return static_cast<int>(program_.buffers.size()) - 1;
  }

  static FusedKernel of_map(const Step& step) {
    const auto& map = step.attributes.as<MapAttributes>();
    FusedKernel kernel(map.shape, *map.formula, step.name,
                       inputs_of(step, map.arguments, *map.formula, map.shape), step.results);
    if (step.operation == &kRows) kernel.set_rows(map.row_axes, map.per_row_outputs);
    return kernel;
  }

  std::optional<FusedKernel> of_reduction(const Step& step, const Step& original) const {
    const auto& reduce = step.attributes.as<ReduceAttributes>();
    const ir::Reduction& reduction = *reduce.reduction;
    const Dims& shape = step.inputs[0].layout.shape;
    if (element_count(shape) == 0) return std::nullopt;
    std::vector<Input> inputs =
        inputs_of(step, reduce.arguments_for(step.inputs.size()), reduction.start, shape);
    if (reduce.takes_position) {
      Input& position =
          inputs.emplace_back(Input{MapArgument::index(0), {-1, int64, {shape, shape}}});
      int64_t pitch = 1;
      for (int d = shape.size() - 1; d >= 0; --d) {
        position.place.layout.strides[d] =
            has_axis(reduce.axes, d) ? std::exchange(pitch, pitch * shape[d]) : 0;
      }
    }
    const bool has_values = std::ranges::all_of(
        original.results, [&](const Place& x) { return uses_.is_value(x.buffer) && is_whole(x); });
    const int64_t count = reduced_count(shape, reduce.axes);
    const ir::Formula* const row_form =
        has_values && suits_rows(shape, reduce.axes) ? row_form_of(reduction) : nullptr;
    // Totals that are broadcast straight back, as in a softmax, do better in a formula over rows.
    const auto takes_rows = [&](int reader) {
      const Step& other = program_.steps[reader];
      return row_form != nullptr && other.operation == &kMap &&
             other.results[0].layout.shape == shape;
    };
    const int result = original.results[0].buffer;
    if (has_values && count <= kTinyAxis && inputs.size() <= 3 && step.results.size() <= 2 &&
        feeds_formula(result) && std::ranges::none_of(uses_.readers[result], takes_rows))
      return unrolled_kernel(step, inputs);

    FusedKernel kernel(shape, reduction.start, step.name, inputs, step.results);
    kernel.set_reduction(reduce, row_form);
    return kernel;
  }

  /// A reduction over a tiny axis, as a map that has an input for each element along it.
  static FusedKernel unrolled_kernel(const Step& step, const std::vector<Input>& inputs) {
    const auto& reduce = step.attributes.as<ReduceAttributes>();
    const Dims& whole = step.inputs[0].layout.shape;
    const Dims shape = collapsed(whole, reduce.axes);
    Dims folded = whole;
    for (int d = 0; d < whole.size(); ++d) folded[d] /= shape[d];
    const auto count = static_cast<int>(element_count(folded));
    const ir::Formula& formula = unrolled(*reduce.reduction, count);
    std::vector<Input> all;
    for (int i = 0; i < count; ++i) {
      for (Input input : inputs) {
        Layout& layout = input.place.layout;
        if (!input.is_scalar()) {
          layout = broadcast_layout(
              {shape, layout.strides, layout.offset + offset_at(i, folded, layout.strides)}, shape);
        }
        all.push_back(input);
      }
    }
    all.push_back(Input::scalar(reduce.parameter, formula.inputs.back()));
    std::vector<Place> results = step.results;
    for (Place& result : results) result.layout = {shape, contiguous_strides(shape)};
    return {shape, formula, step.name, all, results};
  }

  /// A sum of vectors, such as the forces on each body, becomes a sum for each component. Whatever
  /// the components have in common can then be computed once, in the same kernel.
  bool add_side_by_side(const Step& step, const Step& original) {
    ReduceAttributes reduce = step.attributes.as<ReduceAttributes>();
    const Place& x = step.inputs[0];
    const Place& result = step.results[0];
    const int last = x.layout.shape.size() - 1;
    if (reduce.fold != ir::Fold::kSum || !reduce.arguments.empty() || last < 2 ||
        has_axis(reduce.axes, last) || !has_axis(reduce.axes, last - 1))
      return false;
    const int64_t count = x.layout.shape[last];
    const int source = original.inputs[0].buffer;
    if (count < 2 || count > kTinyAxis || x.layout.shape[last - 1] < 16 ||
        !uses_.is_value(source) || uses_.is_output[source] || uses_.readers[source].size() > 1 ||
        program_.steps[uses_.writers[source][0]].operation != &kMap)
      return false;

    const Dims shape = x.layout.shape.slice(0, last);
    const Dims each = result.layout.shape.slice(0, result.layout.shape.size() - 1);
    const int sums = add_local(result.buffer, count * element_count(each) * itemsize(result.dtype));
    reduce.reduction = &side_by_side(*reduce.reduction, static_cast<int>(count));
    Step components{&kReduce, {}, step.name, {}, {}, step.round};
    components.set_attributes(reduce);
    std::vector<Input> inputs;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t offset = x.layout.offset + i * x.layout.strides[last];
      components.inputs.push_back(
          {x.buffer, x.dtype, {shape, x.layout.strides.slice(0, last), offset}});
      inputs.push_back(Input::array(components.inputs.back(), shape));
      components.results.push_back(
          {sums, result.dtype, {each, contiguous_strides(each), i * element_count(each)}});
    }
    FusedKernel kernel(shape, reduce.reduction->start, step.name, inputs, components.results);
    kernel.set_reduction(reduce, nullptr);
    candidates_.push_back({std::move(components), std::move(kernel)});

    const Layout interleaved{result.layout.shape,
                             joined(contiguous_strides(each), {element_count(each)})};
    Step copy{&kMap, {}, "copy", {{sums, result.dtype, interleaved}}, {result}, step.round};
    copy.set_attributes(MapAttributes{&ir::cast_formula(result.dtype, result.dtype),
                                      result.layout.shape,
                                      {MapArgument::tensor()}});
    candidates_.push_back({copy, of_map(copy)});
    return true;
  }

  static std::optional<FusedKernel> of_concat(const Step& step) {
    const auto [axis, dtype] = step.attributes.as<Joint>();
    const Dims& shape = step.results[0].layout.shape;
    std::vector<Input> inputs;
    std::vector<Input> masks;
    std::vector<DType> types;
    Box box{Dims::filled(shape.size(), 0), {}};
    for (const Place& part : step.inputs) {
      box.shape = part.layout.shape;
      if (types.size() == kMostParts) return std::nullopt;
      if (!types.empty())
        masks.push_back(Input::index(mask_type(shape), shape, axis, -box.starts[axis]));
      types.push_back(part.dtype);
      inputs.push_back(placed(Input::array(part, box.shape), box, shape));
      box.starts[axis] += box.shape[axis];
    }
    inputs.insert(inputs.end(), masks.begin(), masks.end());
    FusedKernel kernel(shape, concat_formula(types, dtype, mask_type(shape)), step.name, inputs,
                       step.results);
    kernel.mark_as_selection();
    return kernel;
  }

  std::optional<FusedKernel> of_gather(const Step& step) {
    const auto& selection = step.attributes.as<Selection>();
    const Place& x = step.inputs[0];
    if (selection.axes.empty() || element_count(x.layout.shape) == 0) return std::nullopt;
    Input elements{MapArgument::tensor(),
                   {x.buffer, x.dtype, {selection.shape, {}, x.layout.offset}}};
    const Dims strides = broadcast_layout(x.layout, x.layout.shape).strides;
    for (const int64_t axis : selection.walked)
      elements.place.layout.strides.push_back(axis < 0 ? 0 : strides[static_cast<int>(axis)]);
    elements.lookup = {bounds_of(x.layout), 0};
    for (const int64_t axis : selection.axes)
      elements.lookup.unit = std::gcd(elements.lookup.unit, strides[static_cast<int>(axis)]);
    const Input displacements = displacements_of(step, strides);
    return FusedKernel(selection.shape, gather_formula(displacements.place.dtype, x.dtype),
                       step.name, {displacements, elements}, step.results);
  }

  /// A GPU's kernel reads one index array itself. Otherwise this adds a step for the offsets, which
  /// is dropped again if the gather fuses with nothing.
  Input displacements_of(const Step& gather, const Dims& strides) {
    const auto& selection = gather.attributes.as<Selection>();
    const Place& x = gather.inputs[0];
    if (selection.axes.size() == 1 && selection.bounds != Bounds::kTrusted &&
        program_.buffers[x.buffer].backend->capabilities().queues_work) {
      const auto axis = static_cast<int>(selection.axes[0]);
      Input indices = Input::array(gather.inputs[1], selection.shape);
      indices.rule = {x.layout.shape[axis], strides[axis], selection.bounds == Bounds::kWrapping};
      indices.name = gather.name;
      return indices;
    }
    Dims shape;
    for (size_t i = 1; i < gather.inputs.size(); ++i)
      broadcast_into(shape, gather.inputs[i].layout.shape);
    const Place offsets{add_local(x.buffer, element_count(shape) * itemsize(int64)),
                        int64,
                        {shape, contiguous_strides(shape)}};
    candidates_.push_back({{&kGatherOffsets,
                            gather.attributes,
                            gather.name,
                            gather.inputs,
                            {offsets},
                            gather.round}});
    return Input::array(offsets, selection.shape);
  }

  /// A write to most of an array that a map has just made becomes a map that makes another array:
  /// of the new values inside a box, and of the old ones around it.
  bool add_overlay(const Step& step, const Step& original) {
    const auto& map = step.attributes.as<MapAttributes>();
    const Place& written = step.results[0];
    const int buffer = original.results[0].buffer;
    if (step.results.size() != 1 || !is_fresh_[buffer]) return false;
    const std::optional<Dims> found = shape_with_strides(
        written.layout.strides, program_.buffers[buffer].bytes / itemsize(written.dtype));
    if (!found) return false;
    const Dims& shape = *found;
    Place whole{written.buffer, written.dtype, {shape, written.layout.strides}};
    const std::optional<Box> box = box_in(shape, written.layout);
    if (!box || box->shape == shape || 2 * element_count(box->shape) < element_count(shape) ||
        !std::ranges::all_of(step.inputs, [&](const Place& x) { return can_share(x, written); }))
      return false;

    // Cut at its seams, a lone `pad` would pass over the memory once for each margin.
    if (program_.buffers[buffer].backend->capabilities().splits_at_seams &&
        current_[buffer] == buffer && map.formula->is_identity() && !feeds_formula(buffer))
      return false;

    const Input old = Input::array(whole, shape);
    std::vector<Input> choices{Input::scalar({}, written.dtype), old};
    for (int d = 0; d < shape.size(); ++d) {
      if (box->starts[d] > 0)
        choices.push_back(Input::index(mask_type(shape), shape, d, -box->starts[d]));
    }
    const int starts = static_cast<int>(choices.size()) - 2;
    for (int d = 0; d < shape.size(); ++d) {
      const int64_t end = box->starts[d] + box->shape[d];
      if (end < shape[d]) choices.push_back(Input::index(mask_type(shape), shape, d, -end));
    }
    const int ends = static_cast<int>(choices.size()) - 2 - starts;
    // Each of these inputs has strides, and together they must suit one kernel.
    if (std::ssize(choices) + map.arguments.size() >= kMaxMemoryOperands || shape.size() > 16)
      return false;

    std::vector<Input> inputs = inputs_of(step, map.arguments, *map.formula, map.shape);
    for (Input& input : inputs)
      input = input.place.buffer == written.buffer ? old : placed(input, *box, shape);
    whole.buffer = current_[buffer] = add_local(buffer, program_.buffers[buffer].bytes);
    FusedKernel kernel(shape, overlay_formula(written.dtype, mask_type(shape), starts, ends),
                       step.name, choices, {whole});
    kernel.mark_as_selection();
    kernel.compute_first_input(
        *map.formula, step.name, inputs,
        static_cast<double>(element_count(box->shape)) / static_cast<double>(element_count(shape)));
    for (const Place& input : original.inputs) {
      if (input.buffer != buffer) is_fresh_[input.buffer] = false;
    }
    candidates_.push_back({step, std::move(kernel), true});
    return true;
  }

  Program& program_;
  const Uses uses_;
  /// For each buffer of the trace, the one that has its values now.
  std::vector<int> current_;
  /// For each buffer of the trace, whether maps have made it and nothing else has read it.
  std::vector<bool> is_fresh_;
  std::deque<Candidate> candidates_;
  int index_ = 0;
};

}  // namespace

std::deque<Candidate> take_candidates(Program& program) { return Lifter(program).run(); }

}  // namespace numweft::tracing
