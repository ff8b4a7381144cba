#include "backends/cpu/map/seams.h"

#include <algorithm>

#include "backends/cpu/kernels.h"
#include "ir/formula.h"

namespace numweft::cpu {
namespace {

/// With fewer elements in the average box, starting them costs more than the masks.
constexpr int64_t kFewestElements = 1024;

/// The input that the node compares with zero, or -1.
int tested_input(const ir::Formula& formula, const ir::Node& node) {
  if (node.op != ir::Op::kLess) return -1;
  const ir::Node& left = formula.nodes[node.args[0]];
  const ir::Node& right = formula.nodes[node.args[1]];
  const bool is_test = left.op == ir::Op::kInput && is_signed_integer(left.type) &&
                       right.op == ir::Op::kConstant && right.immediate == 0;
  return is_test ? static_cast<int>(left.immediate) : -1;
}

/// What is left of the formula where the `known` inputs are `negative` or not. Both have a bit for
/// each input. The part's sources are numbers of inputs.
const ir::Part& specialized(const ir::Formula& formula, uint32_t known, uint32_t negative) {
  return formula.derived.get(MemoKey("between seams", known, negative), [&] {
    const ir::Formula folded =
        ir::make_plain_formula(formula.name, formula.inputs, [&](const ir::Values& x) {
          ir::Builder& builder = *x[0].builder;
          ir::Values values(formula.nodes.size());
          for (size_t id = 0; id < values.size(); ++id) {
            const int input = tested_input(formula, formula.nodes[id]);
            if (input >= 0 && has_axis(known, input))
              values[id] = builder.constant(bool_, has_axis(negative, input));
          }
          values = formula.emit_nodes(builder, x, values);
          ir::Values results;
          for (const int id : formula.outputs) results.push_back(values[id]);
          return results;
        });
    ir::Part part = ir::part_of(folded, folded.name, folded.outputs);
    for (int& source : part.sources) source = static_cast<int>(folded.nodes[source].immediate);
    return part;
  });
}

/// The access of the box of that shape which begins at `starts`.
Access within_box(Access access, const Dims& starts, const Dims& shape) {
  for (int d = 0; d < shape.size(); ++d) access.offset += starts[d] * access.strides[d];
  if (access.is_lookup()) {
    const Extent reach = extent_of(shape, access.strides);
    if (access.offset + reach.lowest >= access.lookup.bounds.lowest &&
        access.offset + reach.highest <= access.lookup.bounds.highest)
      access.kind = Access::Kind::kMemory;
  }
  return access;
}

void map_box(const MapTask& task, uint32_t known, const Dims& starts, const Dims& shape) {
  uint32_t negative = 0;
  for (int i = 0; i < task.formula->input_count(); ++i) {
    if (has_axis(known, i) && within_box(task.operands[i], starts, shape).offset < 0)
      negative |= 1U << i;
  }
  const ir::Part& part = specialized(*task.formula, known, negative);
  MapTask box{&part.formula, shape, {}};
  for (const int i : part.sources)
    box.operands.push_back(within_box(task.operands[i], starts, shape));
  for (int i = task.formula->input_count(); i < task.operands.size(); ++i)
    box.operands.push_back(within_box(task.operands[i], starts, shape));
  run_map(backend(), box);
}

}  // namespace

bool map_between_seams(const MapTask& task) {
  const auto is_gather = [](const Access& x) { return x.lookup.is_gather(); };
  if (std::ranges::count(task.operands, Access::Kind::kIndex, &Access::kind) == 0 ||
      std::ranges::any_of(task.operands, is_gather))
    return false;

  // For each dimension, where its boxes begin, and then where the last one ends.
  std::vector<std::vector<int64_t>> edges;
  for (const int64_t size : task.shape) edges.push_back({0, size});
  uint32_t known = 0;
  for (const ir::Node& node : task.formula->nodes) {
    const int input = tested_input(*task.formula, node);
    if (input < 0 || task.operands[input].kind != Access::Kind::kIndex) continue;
    const Access& index = task.operands[input];
    if (std::ranges::count(index.strides, 0) < task.shape.size() - 1) continue;
    known |= 1U << input;
    for (int d = 0; d < task.shape.size(); ++d) {
      const int64_t step = index.strides[d];
      if (step == 0 || (step > 0) != (index.offset < 0)) continue;
      const int64_t seam = step > 0 ? ceil_div(-index.offset, step) : index.offset / -step + 1;
      const auto next = std::ranges::lower_bound(edges[d], seam);
      if (next != edges[d].end() && *next != seam) edges[d].insert(next, seam);
    }
  }
  Dims counts;
  for (const std::vector<int64_t>& along : edges) counts.push_back(std::ssize(along) - 1);
  const int64_t boxes = element_count(counts);
  if (known == 0 || (boxes > 1 && element_count(task.shape) / boxes < kFewestElements))
    return false;

  for (int64_t box = 0; box < boxes; ++box) {
    Dims starts = task.shape;
    Dims shape = task.shape;
    int64_t rest = box;
    for (int d = shape.size() - 1; d >= 0; rest /= counts[d--]) {
      starts[d] = edges[d][rest % counts[d]];
      shape[d] = edges[d][rest % counts[d] + 1] - starts[d];
    }
    map_box(task, known, starts, shape);
  }
  return true;
}

}  // namespace numweft::cpu
