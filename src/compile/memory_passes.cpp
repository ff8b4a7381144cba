// Two ways for a program to hold fewer large arrays at once. Neither changes a bit of its results.

#include <algorithm>
#include <numeric>

#include "compile/fusion_parts.h"
#include "core/backend.h"
#include "ir/repeat.h"
#include "ops/elementwise/map_operation.h"

namespace numweft::tracing {
namespace {

constexpr int64_t kLargeBytes = 1 << 20;

/// A step whose one result is large, and has an element for each point of its formula.
bool makes_large_value(const Program& program, const Uses& uses, const Step& step) {
  if ((step.operation != &kMap && step.operation != &kRows) || step.results.size() != 1)
    return false;
  const int buffer = step.results[0].buffer;
  return step.attributes.as<MapAttributes>().per_row_outputs == 0 && uses.is_value(buffer) &&
         !uses.is_output[buffer] && program.buffers[buffer].bytes >= kLargeBytes;
}

/// Whether it has a window or a gather, which reads other elements than the one being written.
bool has_lookup(const Step& step) {
  return std::ranges::any_of(
      step.attributes.as<MapAttributes>().arguments,
      [](const MapArgument& x) { return x.is_tensor() && x.placement != nullptr; });
}

/// The reader before which the result of step `index` is best made again, or -1.
int late_reader(const Program& program, const Uses& uses, int index) {
  // Over fewer steps, the memory would seldom be missed.
  constexpr int kLongWait = 12;
  constexpr size_t kMostNodes = 96;
  const Step& step = program.steps[index];
  if (!makes_large_value(program, uses, step)) return -1;
  const ir::Formula& formula = *step.attributes.as<MapAttributes>().formula;
  if (formula.nodes.size() > kMostNodes || ir::has_loop(formula)) return -1;
  const std::vector<int>& readers = uses.readers[step.results[0].buffer];
  const auto early = std::ranges::adjacent_find(
      readers, [](int first, int next) { return next - first > kLongWait; });
  if (early == readers.end()) return -1;
  const int late = early[1];
  const auto is_still_there = [&](const Place& x) {
    return !uses.is_written_between(x.buffer, index, late) &&
           (!program.buffers[x.buffer].is_local() || uses.readers[x.buffer].back() >= late);
  };
  return std::ranges::all_of(step.inputs, is_still_there) ? late : -1;
}

/// Whether the locals never take more than a quarter of a GPU's memory. Computing values again
/// would then only cost time: a twentieth of a training step.
bool has_memory_to_spare(const Program& program, const Uses& uses) {
  std::vector<int64_t> growth(program.steps.size() + 1);
  Backend* backend = nullptr;
  for (size_t i = 0; i < program.buffers.size(); ++i) {
    const Buffer& buffer = program.buffers[i];
    if (!buffer.is_local() || buffer.bytes < kLargeBytes || uses.writers[i].empty()) continue;
    if (backend != nullptr && backend != buffer.backend) return false;
    backend = buffer.backend;
    growth[uses.writers[i][0]] += buffer.bytes;
    if (!uses.is_output[i] && !uses.readers[i].empty())
      growth[uses.readers[i].back() + 1] -= buffer.bytes;
  }
  std::partial_sum(growth.begin(), growth.end(), growth.begin());
  return backend != nullptr && backend->capabilities().queues_work &&
         std::ranges::max(growth) < backend->describe().memory_bytes / 4;
}

}  // namespace

void rematerialize_late_values(Program& program) {
  const Uses uses(program);
  if (has_memory_to_spare(program, uses)) return;
  std::vector<std::vector<int>> remade_before(program.steps.size());
  std::vector<bool> is_remade(program.buffers.size());
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    const Step& step = program.steps[i];
    const int late = late_reader(program, uses, i);
    // Its inputs must be those that it had.
    if (late < 0 || std::ranges::any_of(
                        step.inputs, [&](const Place& x) -> bool { return is_remade[x.buffer]; }))
      continue;
    remade_before[late].push_back(i);
    is_remade[step.results[0].buffer] = true;
  }

  std::vector<int> current(program.buffers.size());
  std::iota(current.begin(), current.end(), 0);
  std::vector<Step> steps;
  for (size_t i = 0; i < program.steps.size(); ++i) {
    for (const int original : remade_before[i]) {
      int& buffer = steps.emplace_back(program.steps[original]).results[0].buffer;
      program.buffers.push_back(Buffer(program.buffers[buffer]));
      buffer = current[buffer] = static_cast<int>(program.buffers.size()) - 1;
    }
    for (Place& input : steps.emplace_back(program.steps[i]).inputs)
      input.buffer = current[input.buffer];
  }
  program.steps = std::move(steps);
}

void reuse_input_buffers(Program& program) {
  const Uses uses(program);
  std::vector<int> home(program.buffers.size());
  std::iota(home.begin(), home.end(), 0);
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    const Step& step = program.steps[i];
    if (!makes_large_value(program, uses, step) || has_lookup(step)) continue;
    const Place& result = step.results[0];
    const Buffer& wanted = program.buffers[result.buffer];
    const auto is_spent = [&](const Place& input) {
      const Buffer& buffer = program.buffers[input.buffer];
      const Place in_its_place{input.buffer, result.dtype, result.layout};
      return uses.is_value(input.buffer) && !uses.is_output[input.buffer] &&
             uses.readers[input.buffer].back() == i && buffer.bytes == wanted.bytes &&
             buffer.backend == wanted.backend &&
             std::ranges::all_of(step.inputs, [&](const Place& x) {
               return x.buffer != input.buffer || x == in_its_place;
             });
    };
    const auto spent = std::ranges::find_if(step.inputs, is_spent);
    if (spent != step.inputs.end()) home[result.buffer] = home[spent->buffer];
  }
  for (Step& step : program.steps) {
    for (std::vector<Place>* places : {&step.inputs, &step.results}) {
      for (Place& place : *places) place.buffer = home[place.buffer];
    }
  }
}

}  // namespace numweft::tracing
