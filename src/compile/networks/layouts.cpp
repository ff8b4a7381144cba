// Keeps images channels-last from one convolution to the next. A convolution's result is re-laid:
// its buffer gets other strides. A formula that reads such an image has its axes permuted into the
// image's order, so that its own results are re-laid too, and fusion still sees them whole and in
// order. The program's outputs, and arrays that are written in parts, keep their strides.

#include <algorithm>
#include <map>

#include "compile/fusion_parts.h"
#include "nn/conv_operation.h"
#include "nn/norms/moments.h"
#include "nn/resample/resample_operation.h"
#include "ops/elementwise/memory_order.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/concat_operation.h"

namespace numweft::tracing {
namespace {

/// A convolution repacks fewer channels than this, whatever their layout.
constexpr int64_t kFewestChannels = 8;

Layout contiguous(const Dims& shape) { return {shape, contiguous_strides(shape)}; }

/// The layout of that shape which is contiguous after it is permuted by `order`.
Layout laid_out(const Dims& shape, const Dims& order) {
  return {shape, permuted(contiguous_strides(permuted(shape, order)), inverse_of(order))};
}

Layout permuted_layout(const Layout& layout, const Dims& order) {
  return {permuted(layout.shape, order), permuted(layout.strides, order), layout.offset};
}

bool is_contiguous(const Layout& layout) {
  return is_in_order(layout, element_count(layout.shape));
}

class Relayer {
 public:
  explicit Relayer(Program& program) : program_(program), uses_(program) {}

  void run() {
    const size_t forward_steps = program_.forward_part ? program_.forward_part->first : 0;
    size_t done = 0;
    for (Step& step : std::exchange(program_.steps, {})) {
      follow_inputs(step);
      if (step.operation == &nn::kConv) {
        lay_out_convolution(step);
      } else if (step.operation == &nn::kResample) {
        lay_out_resampling(step);
      } else if (!step.fused) {
        if (step.operation == &kMap || step.operation == &kRows) permute_map(step);
        if (step.operation == &kReduce) permute_reduction(step);
        if (step.operation == &kConcat) permute_concat(step);
      }
      for (const Place& result : step.results) copies_.erase(result.buffer);
      program_.steps.push_back(std::move(step));
      if (++done == forward_steps) program_.forward_part->first = program_.steps.size();
    }
  }

 private:
  /// A buffer that the trace has as a contiguous array, and that now has other strides.
  struct Relaid {
    Layout layout;
    DType dtype;
    /// The gradient of filters is not an image: what reads it goes on in the order of the weights.
    bool is_image;
  };

  struct Copy {
    Place source;
    Place result;
  };

  /// Other operations may rely on the strides that they were traced with.
  static bool accepts(const Step& step, const Layout& layout) {
    if (step.operation == &kMatmul) {
      const int ndim = layout.shape.size();
      return !step.fused && ndim > 1 &&
             (layout.strides[ndim - 1] == 1 || layout.strides[ndim - 2] == 1);
    }
    const std::array operations{&kMap,      &kRows,        &kReduce,      &kConcat,
                                &nn::kConv, &nn::kMoments, &nn::kResample};
    return !step.fused && std::ranges::count(operations, step.operation) > 0;
  }

  void follow_inputs(Step& step) {
    for (Place& input : step.inputs) {
      const auto found = relaid_.find(input.buffer);
      if (found == relaid_.end() || element_count(input.layout.shape) == 0) continue;
      const auto& [layout, dtype, is_image] = found->second;
      const std::optional<Layout> followed =
          input.dtype == dtype ? follow_view(layout, input.layout) : std::nullopt;
      if (followed && accepts(step, *followed)) {
        input.layout = *followed;
      } else {
        const Dims unchanged = axes_last(layout.shape.size(), 0);
        input.buffer = copied({input.buffer, dtype, layout}, unchanged, step.round).buffer;
      }
    }
  }

  /// A copy of `source` that is contiguous after it is permuted by `order`. Its readers share it.
  Place copied(const Place& source, const Dims& order, int round) {
    const Dims& shape = source.layout.shape;
    const Layout layout = laid_out(shape, order);
    std::vector<Copy>& copies = copies_[source.buffer];
    for (const Copy& copy : copies) {
      if (copy.source == source && copy.result.layout == layout) return copy.result;
    }
    const auto buffer = static_cast<int>(program_.buffers.size());
    program_.buffers.push_back({Buffer::Kind::kLocal, program_.buffers[source.buffer].backend,
                                element_count(shape) * itemsize(source.dtype)});
    const Dims moved = permuted(shape, order);
    Step step{&kMap,
              {},
              "copy",
              {{source.buffer, source.dtype, permuted_layout(source.layout, order)}},
              {{buffer, source.dtype, contiguous(moved)}},
              round};
    step.set_attributes(MapAttributes{
        &ir::cast_formula(source.dtype, source.dtype), moved, {MapArgument::tensor()}});
    program_.steps.push_back(std::move(step));
    return copies.emplace_back(Copy{source, {buffer, source.dtype, layout}}).result;
  }

  bool can_relay(const Place& result) const {
    return uses_.is_value(result.buffer) && !uses_.is_output[result.buffer] &&
           is_whole_local(program_, result) && element_count(result.layout.shape) > 0;
  }

  bool is_image(const Place& x) const {
    const auto found = relaid_.find(x.buffer);
    return found != relaid_.end() && found->second.is_image;
  }

  /// Gives a result of [batch, channels, ...] channels-last strides.
  void restride(Place& result, bool is_image) {
    const Dims& shape = result.layout.shape;
    const Layout layout = laid_out(shape, channels_last_order(shape.size()));
    if (!can_relay(result) || is_contiguous(layout)) return;
    result.layout = layout;
    relaid_[result.buffer] = {layout, result.dtype, is_image};
  }

  void lay_out_convolution(Step& step) {
    for (int i = 0; i < std::ssize(step.inputs); ++i) {
      Place& input = step.inputs[i];
      const Layout& layout = input.layout;
      if (nn::conv_input_channel_axis(i) != 1 || layout.shape[1] < kFewestChannels ||
          layout.strides[1] == 1 || !is_worth_copying(input.buffer))
        continue;
      input = copied(input, channels_last_order(layout.shape.size()), step.round);
    }
    const auto& conv = step.attributes.as<nn::ConvAttributes>();
    Place& result = step.results[0];
    if (nn::conv_result_channel_axis(conv, result.layout.shape.size()) == 1)
      restride(result, conv.computes != ConvRole::kFilters);
  }

  /// A copy made here can fuse with the map that computes the array, or serve two convolutions.
  /// Otherwise the convolution may as well transpose its operand itself.
  bool is_worth_copying(int buffer) const {
    return program_.buffers[buffer].is_local() || uses_.readers[buffer].size() > 1;
  }

  void lay_out_resampling(Step& step) {
    if (step.attributes.as<nn::ResampleAttributes>().channels_last ||
        std::ranges::none_of(step.inputs, [&](const Place& x) { return is_image(x); }))
      return;
    for (Place& result : step.results) restride(result, true);
  }

  /// The order in memory of an image that a step reads at each point of `shape`, or of a part of
  /// it.
  std::optional<Dims> order_of_images(const Step& step, const std::optional<Dims>& shape) const {
    for (const Place& input : step.inputs) {
      const Layout& layout = input.layout;
      if (!is_image(input) || (shape && element_count(layout.shape) != element_count(*shape)))
        continue;
      const Layout spread = shape ? broadcast_layout(layout, *shape) : layout;
      if (!may_overlap_itself(spread.shape, spread.strides)) return memory_order(spread);
    }
    return std::nullopt;
  }

  /// Permutes the results, whose shapes have the rank of `order`, or is false and changes nothing.
  bool permute_results(std::vector<Place>& results, const Dims& order) {
    const auto can_permute = [&](const Place& x) {
      return is_contiguous(laid_out(x.layout.shape, order)) ? is_whole_local(program_, x)
                                                            : can_relay(x);
    };
    if (!std::ranges::all_of(results, can_permute)) return false;
    for (Place& result : results) {
      const Layout layout = laid_out(result.layout.shape, order);
      if (!is_contiguous(layout)) relaid_[result.buffer] = {layout, result.dtype, true};
      result.layout = contiguous(permuted(layout.shape, order));
    }
    return true;
  }

  static void permute_inputs(Step& step, const Dims& shape, const Dims& order) {
    for (Place& input : step.inputs)
      input.layout = permuted_layout(broadcast_layout(input.layout, shape), order);
  }

  void permute_map(Step& step) {
    const auto& map = step.attributes.as<MapAttributes>();
    const std::optional<Dims> order = order_of_images(step, map.shape);
    if (!order || !permute_results(step.results, *order)) return;
    permute_inputs(step, map.shape, *order);
    step.set_attributes(permuted_map(map, *order));
  }

  void permute_reduction(Step& step) {
    ReduceAttributes reduce = step.attributes.as<ReduceAttributes>();
    const Dims shape = step.inputs[0].layout.shape;
    const std::optional<Dims> order = order_of_images(step, shape);
    // Positions count the folded axes in their own order.
    if (!order || reduce.takes_position) return;
    std::vector<Place> results = step.results;
    for (Place& result : results) {
      if (!is_whole_local(program_, result)) return;
      result.layout = contiguous(collapsed(shape, reduce.axes));
    }
    if (!permute_results(results, *order)) return;
    step.results = results;
    permute_inputs(step, shape, *order);
    reduce.axes = permuted_axes(reduce.axes, *order);
    reduce.arguments = permuted_arguments(reduce.arguments, *order);
    reduce.keepdims = true;
    step.set_attributes(reduce);
  }

  void permute_concat(Step& step) {
    Joint joint = step.attributes.as<Joint>();
    const std::optional<Dims> order = order_of_images(step, std::nullopt);
    if (!order || !permute_results(step.results, *order)) return;
    for (Place& input : step.inputs) input.layout = permuted_layout(input.layout, *order);
    joint.axis = static_cast<int>(inverse_of(*order)[joint.axis]);
    step.set_attributes(joint);
  }

  Program& program_;
  const Uses uses_;
  std::map<int, Relaid> relaid_;
  /// For each buffer, the copies that have been made since it was last written.
  std::map<int, std::vector<Copy>> copies_;
};

}  // namespace

void choose_layouts(Program& program) {
  if (std::ranges::count(program.steps, &nn::kConv, &Step::operation) > 0) Relayer(program).run();
}

}  // namespace numweft::tracing
