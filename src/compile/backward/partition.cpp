#include "compile/backward/partition.h"

#include <algorithm>
#include <map>

#include "compile/fusion_parts.h"
#include "ir/repeat.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft::tracing {
namespace {

/// Picks the function's steps that the backward pass repeats, in place of reading their results.
/// Those are cheap maps of what is saved anyway, which will fuse into their readers.
class Rematerializer {
 public:
  Rematerializer(const Program& joint, const Uses& uses)
      : joint_(joint),
        uses_(uses),
        end_(static_cast<int>(joint.forward_part->first)),
        is_repeated_(end_) {
    for (int i = 0; i < end_; ++i) {
      const int buffer = joint.steps[i].results.empty() ? -1 : joint.steps[i].results[0].buffer;
      std::vector<int> steps;
      if (buffer < 0 || !is_read_late(buffer) || uses.is_output[buffer] ||
          !feeds_only_formulas(buffer) || !can_repeat(buffer, steps))
        continue;
      for (const int step : steps) is_repeated_[step] = true;
    }
  }

  bool repeats(size_t step) const { return is_repeated_[step]; }

 private:
  bool is_read_late(int buffer) const {
    return !uses_.readers[buffer].empty() && uses_.readers[buffer].back() >= end_;
  }

  bool feeds_only_formulas(int buffer) const {
    return std::ranges::all_of(uses_.readers[buffer], [&](int reader) {
      const Operation* const operation = joint_.steps[reader].operation;
      return reader < end_ || operation == &kMap || operation == &kRows || operation == &kReduce;
    });
  }

  /// Adds to `steps` those that would make the buffer again.
  bool can_repeat(int buffer, std::vector<int>& steps) const {
    constexpr size_t kMostSteps = 8;
    if (!uses_.is_value(buffer) || steps.size() == kMostSteps) return false;
    const int writer = uses_.writers[buffer][0];
    const Step& step = joint_.steps[writer];
    if (step.operation != &kMap || step.results.size() != 1 ||
        ir::has_loop(*step.attributes.as<MapAttributes>().formula))
      return false;
    steps.push_back(writer);
    return std::ranges::all_of(step.inputs, [&](const Place& x) {
      return !uses_.is_written_between(x.buffer, writer, end_) &&
             (is_read_late(x.buffer) || can_repeat(x.buffer, steps));
    });
  }

  const Program& joint_;
  const Uses& uses_;
  int end_;
  std::vector<bool> is_repeated_;
};

}  // namespace

std::optional<Partition> partition(Program joint, const std::vector<int>& cotangents) {
  // The saved images must have the same layout in both passes.
  choose_layouts(joint);
  const auto [own_steps, own_outputs] = *joint.forward_part;
  const Uses uses(joint);
  const Rematerializer rematerializer(joint, uses);
  Program backward;
  for (size_t i = 0; i < joint.steps.size(); ++i) {
    if (i >= own_steps || rematerializer.repeats(i)) backward.steps.push_back(joint.steps[i]);
    for (const Place& result : i >= own_steps ? joint.steps[i].results : std::vector<Place>()) {
      if (!joint.buffers[result.buffer].is_local() ||
          std::cmp_less(uses.writers[result.buffer][0], own_steps))
        return std::nullopt;
    }
  }
  backward.outputs.assign(joint.outputs.begin() + static_cast<std::ptrdiff_t>(own_outputs),
                          joint.outputs.end());
  backward.buffers = joint.buffers;
  drop_dead_steps(backward);
  joint.steps.resize(own_steps);
  joint.outputs.resize(own_outputs);

  // Each buffer gets its number in the backward pass: first the saved ones, and then the
  // cotangents.
  std::vector<int> numbers(joint.buffers.size(), -1);
  std::vector<Place*> places;
  std::vector<bool> is_own(numbers.size());
  for (const int buffer : cotangents) is_own[buffer] = true;
  for (Step& step : backward.steps) {
    for (Place& place : step.inputs) places.push_back(&place);
    for (Place& place : step.results) is_own[places.emplace_back(&place)->buffer] = true;
  }
  for (Output& output : backward.outputs) places.push_back(&output.place);
  backward.buffers.clear();
  const auto number = [&](int buffer, const Buffer& as) {
    numbers[buffer] = static_cast<int>(backward.buffers.size());
    backward.buffers.push_back(as);
  };
  for (const Place* place : places) {
    if (is_own[place->buffer] || numbers[place->buffer] >= 0) continue;
    number(place->buffer, {Buffer::Kind::kArgument, joint.buffers[place->buffer].backend});
    // It is passed as an array that starts where the buffer does.
    const Dims& shape = place->layout.shape;
    joint.outputs.push_back(
        {{place->buffer, place->dtype, {shape, Dims::filled(shape.size(), 0)}}, false});
  }
  for (const int buffer : cotangents) {
    number(buffer, {Buffer::Kind::kArgument, joint.buffers[buffer].backend});
    joint.buffers[buffer].kind = Buffer::Kind::kLocal;
  }
  for (Place* place : places) {
    if (numbers[place->buffer] < 0) number(place->buffer, joint.buffers[place->buffer]);
    place->buffer = numbers[place->buffer];
  }
  return Partition{std::move(joint), std::move(backward)};
}

Flags drop_absent_cotangents(Program& backward, size_t saved, const Flags& present) {
  // The strongest kind of cotangent that each buffer follows from.
  enum class Source : uint8_t { kNone, kAbsent, kPresent };
  std::vector<Source> sources(backward.buffers.size());
  for (size_t i = 0; i < present.size(); ++i)
    sources[saved + i] = present[i] ? Source::kPresent : Source::kAbsent;
  for (Step& step : std::exchange(backward.steps, {})) {
    Source source = Source::kNone;
    for (const Place& input : step.inputs) source = std::max(source, sources[input.buffer]);
    for (const Place& result : step.results) {
      sources[result.buffer] = std::max(sources[result.buffer], source);
      if (source != Source::kAbsent) continue;
      Step& fill = backward.steps.emplace_back(Step{&kMap, {}, "zeros", {}, {result}, step.round});
      fill.set_attributes(MapAttributes{&ir::cast_formula(result.dtype, result.dtype),
                                        result.layout.shape,
                                        {MapArgument::value({})},
                                        backward.buffers[result.buffer].backend});
    }
    if (source != Source::kAbsent) backward.steps.push_back(std::move(step));
  }
  Flags is_left;
  std::erase_if(backward.outputs, [&](const Output& output) {
    is_left.push_back(sources[output.place.buffer] != Source::kAbsent);
    return !is_left.back();
  });
  return is_left;
}

}  // namespace numweft::tracing
