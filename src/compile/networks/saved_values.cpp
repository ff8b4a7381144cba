// Spares a forward pass from storing what only an activation's gradient reads, such as the result
// of a norm. This runs before fusion, so that the forward maps become one kernel with one result,
// and the backward kernels take in what they need.

#include <algorithm>
#include <map>
#include <set>

#include "compile/fusion_parts.h"
#include "ops/elementwise/map_operation.h"
#include "ops/matmul/matmul_operation.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft::tracing {
namespace {

/// A reader so many steps after a ReLU belongs to the backward pass.
constexpr int kLongWait = 6;
/// In simple operations for each element.
constexpr double kMostArithmetic = 16;

class SavedValues {
 public:
  explicit SavedValues(Program& program) : program_(program), uses_(program) {}

  void run() {
    std::multimap<int, Step> inserted;
    for (int i = 0; i < std::ssize(program_.steps); ++i) {
      if (!is_cheap_map(i)) continue;
      const int buffer = program_.steps[i].results[0].buffer;
      const std::vector<int>& readers = uses_.readers[buffer];
      if (readers.size() != 2 || !program_.steps[readers[1]].name.ends_with("_backward") ||
          program_.steps[readers[0]].operation != &kMap || !is_formula(readers[1]))
        continue;
      const int late = readers[1];
      std::set<int> sources;
      std::vector<int> chain;
      const bool can_recompute = collect(i, late, sources, chain);
      // Of the two ways, the one that reads less.
      if ((!can_recompute || sources.size() > 1) && read_result_of_relu(buffer)) continue;
      if (can_recompute && sources.size() <= 2) repeat_before(late, chain, inserted);
    }

    std::vector<Step> steps;
    auto next = inserted.begin();
    for (int i = 0; i < std::ssize(program_.steps); ++i) {
      for (; next != inserted.end() && next->first == i; ++next) steps.push_back(next->second);
      steps.push_back(std::move(program_.steps[i]));
    }
    program_.steps = std::move(steps);
  }

 private:
  bool is_formula(int i) const {
    const Step& step = program_.steps[i];
    return !step.fused && (step.operation == &kMap || step.operation == &kReduce);
  }

  bool is_cheap_map(int i) const {
    const Step& step = program_.steps[i];
    if (step.operation != &kMap || step.fused || step.results.size() != 1) return false;
    const Place& result = step.results[0];
    return uses_.is_value(result.buffer) && !uses_.is_output[result.buffer] &&
           is_whole_local(program_, result) &&
           arithmetic_of(*step.attributes.as<MapAttributes>().formula) <= kMostArithmetic;
  }

  /// Adds step `i` to `chain`, after the maps that it needs, if all their inputs are still there at
  /// step `late`. `sources` gets the large arrays among those inputs.
  bool collect(int i, int late, std::set<int>& sources, std::vector<int>& chain,
               int most_depth = 4) const {
    const Step& step = program_.steps[i];
    const int64_t count = element_count(step.results[0].layout.shape);
    for (const Place& input : step.inputs) {
      const bool is_repeat = input.buffer >= std::ssize(uses_.writers);
      if (is_repeat || uses_.is_written_between(input.buffer, i, late)) return false;
      const Extent reach = extent_of(input.layout.shape, input.layout.strides);
      if (8 * (reach.highest - reach.lowest) < count) continue;
      if (!program_.buffers[input.buffer].is_local() || is_kept_until(input.buffer, late)) {
        sources.insert(input.buffer);
        continue;
      }
      const int writer = uses_.writers[input.buffer].empty() ? -1 : uses_.writers[input.buffer][0];
      if (writer < 0 || most_depth == 0 || !is_cheap_map(writer) ||
          !collect(writer, late, sources, chain, most_depth - 1))
        return false;
    }
    if (std::ranges::count(chain, i) == 0) chain.push_back(i);
    return true;
  }

  /// Whether the buffer holds its value until then anyway.
  bool is_kept_until(int buffer, int late) const {
    return !is_spared_.contains(buffer) && !uses_.readers[buffer].empty() &&
           uses_.readers[buffer].back() >= late;
  }

  void repeat_before(int late, const std::vector<int>& chain, std::multimap<int, Step>& inserted) {
    std::map<int, int> renamed;
    const auto rename = [&](Step& step) {
      for (Place& input : step.inputs) {
        if (renamed.contains(input.buffer)) input.buffer = renamed[input.buffer];
      }
    };
    for (const int i : chain) {
      Step& step = inserted.emplace(late, program_.steps[i])->second;
      rename(step);
      int& buffer = step.results[0].buffer;
      program_.buffers.push_back(Buffer(program_.buffers[buffer]));
      buffer = renamed[buffer] = static_cast<int>(program_.buffers.size()) - 1;
    }
    rename(program_.steps[late]);
    is_spared_.insert(program_.steps[chain.back()].results[0].buffer);
  }

  /// The gradient of ReLU is the same at its result as at its input, and the next layer keeps that
  /// result for its own gradient.
  bool read_result_of_relu(int buffer) {
    const Step& forward = program_.steps[uses_.readers[buffer][0]];
    const int late = uses_.readers[buffer][1];
    Step& backward = program_.steps[late];
    if (forward.name != "relu" || backward.name != "relu_backward") return false;
    const Place& result = forward.results[0];
    Place& input = backward.inputs[0];
    if (input.buffer != buffer || input != forward.inputs[0] || input.dtype != result.dtype ||
        !uses_.is_value(result.buffer) || uses_.readers[result.buffer].empty() ||
        uses_.readers[result.buffer].back() - uses_.readers[buffer][0] < kLongWait)
      return false;
    input = result;
    is_spared_.insert(buffer);
    return true;
  }

  Program& program_;
  const Uses uses_;
  /// The buffers that have lost their late reader.
  std::set<int> is_spared_;
};

/// The gradients of master weights are cast at the very end of a backward pass. A product moves to
/// the map that becomes its epilogue, and would keep its large operands until then. So such a map
/// is moved up to its product.
void hoist_casts_of_products(Program& program) {
  const Uses uses(program);
  std::multimap<int, Step> ordered;
  std::vector<bool> is_product;
  for (Step& step : program.steps) {
    auto place = static_cast<int>(is_product.size());
    is_product.push_back(step.operation == &kMatmul);
    if (step.operation == &kMap && step.inputs.size() == 1 && step.results.size() == 1) {
      const int source = step.inputs[0].buffer;
      if (uses.is_value(source) && uses.readers[source].size() == 1 &&
          is_product[uses.writers[source][0]] && uses.is_value(step.results[0].buffer) &&
          uses.is_output[step.results[0].buffer])
        place = uses.writers[source][0];
    }
    ordered.emplace(place, std::move(step));
  }
  program.steps.clear();
  for (auto& [place, step] : ordered) program.steps.push_back(std::move(step));
}

}  // namespace

void spare_saved_values(Program& program) {
  SavedValues(program).run();
  hoist_casts_of_products(program);
}

}  // namespace numweft::tracing
