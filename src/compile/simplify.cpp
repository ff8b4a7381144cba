// Dropping repeated work, and work that nothing needs.

#include <algorithm>
#include <map>
#include <numeric>

#include "compile/program.h"

namespace numweft::tracing {

Uses::Uses(const Program& program)
    : readers(program.buffers.size()),
      writers(program.buffers.size()),
      is_output(program.buffers.size()) {
  for (const Buffer& buffer : program.buffers) is_local_.push_back(buffer.is_local());
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    for (const Place& input : program.steps[i].inputs) {
      if (readers[input.buffer].empty() || readers[input.buffer].back() != i)
        readers[input.buffer].push_back(i);
    }
    for (const Place& result : program.steps[i].results) writers[result.buffer].push_back(i);
  }
  for (const Output& output : program.outputs) is_output[output.place.buffer] = true;
}

bool Uses::is_written_between(int buffer, int first, int last) const {
  const auto next = std::ranges::upper_bound(writers[buffer], first);
  return next != writers[buffer].end() && *next < last;
}

void merge_repeats(Program& program) {
  const Uses uses(program);
  std::vector<int> replacement(program.buffers.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  std::map<std::tuple<const Operation*, int, std::vector<int64_t>>, std::vector<int>> seen;
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    Step& step = program.steps[i];
    std::vector<int64_t> sources;
    for (Place& input : step.inputs) {
      input.buffer = replacement[input.buffer];
      sources.insert(sources.end(), {input.buffer, input.layout.offset});
    }
    if (!std::ranges::all_of(step.results, [&](const Place& x) { return uses.is_value(x.buffer); }))
      continue;
    const auto is_repeated = [&](int earlier) {
      const Step& other = program.steps[earlier];
      return other.inputs == step.inputs && other.attributes.equals(step.attributes) &&
             std::ranges::none_of(step.inputs, [&](const Place& x) {
               return uses.is_written_between(x.buffer, earlier, i);
             });
    };
    std::vector<int>& candidates = seen[{step.operation, step.round, std::move(sources)}];
    // The latest are the likeliest, and a bound keeps a long trace from taking the square of its
    // length.
    const auto latest = candidates.rbegin() + std::min<std::ptrdiff_t>(std::ssize(candidates), 64);
    const auto found = std::find_if(candidates.rbegin(), latest, is_repeated);
    if (found == latest) {
      candidates.push_back(i);
      continue;
    }
    // An output keeps its own buffer, as the caller may write to it.
    for (size_t k = 0; k < step.results.size(); ++k)
      replacement[step.results[k].buffer] = program.steps[*found].results[k].buffer;
  }
}

void drop_dead_steps(Program& program) {
  std::vector<bool> is_needed;
  for (const Buffer& buffer : program.buffers) is_needed.push_back(!buffer.is_local());
  for (const Output& output : program.outputs) is_needed[output.place.buffer] = true;
  std::vector<Step> kept;
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    if (std::ranges::none_of(step->results,
                             [&](const Place& x) -> bool { return is_needed[x.buffer]; }))
      continue;
    for (const Place& input : step->inputs) is_needed[input.buffer] = true;
    kept.push_back(std::move(*step));
  }
  std::ranges::reverse(kept);
  program.steps = std::move(kept);
}

}  // namespace numweft::tracing
