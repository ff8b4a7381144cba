#include "compile/fusion_parts.h"

#include <algorithm>

#include "ir/repeat.h"

namespace numweft::tracing {

Layout broadcast_layout(const Layout& layout, const Dims& shape) {
  return {shape, broadcast_strides(layout.shape, layout.strides, shape), layout.offset};
}

bool is_in_order(const Layout& layout, int64_t count) {
  const Dims& shape = layout.shape;
  return element_count(shape) == count &&
         broadcast_layout(layout, shape) ==
             broadcast_layout({shape, contiguous_strides(shape)}, shape);
}

bool is_whole_local(const Program& program, const Place& place) {
  const Buffer& buffer = program.buffers[place.buffer];
  return buffer.is_local() && is_in_order(place.layout, buffer.bytes / itemsize(place.dtype));
}

std::optional<Layout> follow_view(const Layout& operand, const Layout& view) {
  /// Neighbouring dimensions through which the operand steps evenly.
  struct Run {
    /// In the contiguous array.
    int64_t pitch;
    int64_t length;
    int64_t stride;
    /// The positions along it that the view reaches.
    int64_t lowest = 0;
    int64_t highest = 0;
  };
  std::vector<Run> runs;
  int64_t pitch = 1;
  for (int d = operand.shape.size() - 1; d >= 0; pitch *= operand.shape[d--]) {
    if (operand.shape[d] == 1) continue;
    if (!runs.empty() && operand.strides[d] == runs.back().stride * runs.back().length) {
      runs.back().length *= operand.shape[d];
    } else {
      runs.push_back({pitch, operand.shape[d], operand.strides[d]});
    }
  }
  Layout result{view.shape, Dims::filled(view.shape.size(), 0), operand.offset};
  for (Run& run : runs) {
    run.lowest = run.highest = view.offset / run.pitch % run.length;
    result.offset += run.lowest * run.stride;
  }
  for (int d = 0; d < view.shape.size(); ++d) {
    const int64_t stride = view.strides[d];
    if (view.shape[d] == 1 || stride == 0) continue;
    const auto run = std::find_if(runs.rbegin(), runs.rend(),
                                  [&](const Run& each) { return each.pitch <= std::abs(stride); });
    if (stride % run->pitch != 0) return std::nullopt;
    (stride < 0 ? run->lowest : run->highest) += stride / run->pitch * (view.shape[d] - 1);
    if (run->lowest < 0 || run->highest >= run->length) return std::nullopt;
    result.strides[d] = stride / run->pitch * run->stride;
  }
  return result;
}

bool can_share(const Place& input, const Place& result) {
  if (input.buffer != result.buffer) return true;
  const Dims& shape = result.layout.shape;
  return input.layout.shape == shape &&
         broadcast_layout(input.layout, shape) == broadcast_layout(result.layout, shape);
}

double arithmetic_of(const ir::Formula& formula) {
  const auto weight_of = [](const ir::Node& node) -> double {
    switch (node.op) {
      case ir::Op::kInput:
      case ir::Op::kConstant:
      case ir::Op::kUniform: return 0;
      case ir::Op::kDivide:
      case ir::Op::kRemainder: return is_floating(node.type) ? 4 : 20;
      case ir::Op::kRepeat: {
        const ir::Repetition& repetition = ir::Repetition::of(node.immediate);
        return std::min(repetition.most, 8) * arithmetic_of(repetition.step);
      }
      case ir::Op::kFunction: {
        const auto function = static_cast<ir::Function>(node.immediate);
        if (function == ir::Function::sqrt) return 4;
        return function <= ir::Function::rint ? 1 : node.args.size() == 1 ? 12 : 40;
      }
      default: return 1;
    }
  };
  return formula.derived.get(MemoKey("arithmetic"), [&] {
    double total = 0;
    for (const ir::Node& node : formula.nodes)
      total += weight_of(node) * (itemsize(node.type) > 4 ? 2 : 1);
    return total;
  });
}

std::string fused_name(const std::vector<std::string_view>& names) {
  constexpr size_t kLongest = 48;
  std::string name;
  for (size_t i = 0; i + 1 < names.size(); ++i) {
    if (std::find(names.begin(), names.end(), names[i]) != names.begin() + i ||
        names[i] == names.back())
      continue;
    if (name.size() + names[i].size() > kLongest) break;
    name.append(names[i]).append("_");
  }
  return name.append(names.back());
}

}  // namespace numweft::tracing
