#include "backends/webgpu/kernel_cost.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/dtypes.h"

namespace numweft::webgpu {
namespace {

using ir::Node;
using ir::Op;

/// Longer loops of constant length are series, which nearly always stop early.
constexpr int64_t kMostConstantRounds = 64;

double cost_of(const Node& node, const ir::Nodes& nodes) {
  const double width = is_complex(node.type) || itemsize(node.type) == 8 ? 4 : 1;
  switch (node.op) {
    case Op::kConstant:
    case Op::kInput:
    case Op::kLane:
    case Op::kVariable:
    case Op::kRead:
    case Op::kAssign: return 0;
    case Op::kLoad:
    case Op::kStore: return nodes[node.args[0]].op == Op::kShared ? 2 : 32;
    case Op::kDivide:
    case Op::kRemainder: return 8 * width;
    // These compare bit patterns, to propagate NaN.
    case Op::kMinimum:
    case Op::kMaximum: return 4 * width;
    case Op::kFunction:
    case Op::kBarrier: return 32;
    default: return width;
  }
}

std::optional<int64_t> constant_rounds(const Node& loop, const ir::Nodes& nodes) {
  if (!std::ranges::all_of(loop.args, [&](int arg) { return nodes[arg].op == Op::kConstant; }))
    return std::nullopt;
  const auto value = [&](int i) { return static_cast<int64_t>(nodes[loop.args[i]].immediate); };
  return std::clamp<int64_t>(ceil_div(value(1) - value(0), value(2)), 1, kMostConstantRounds);
}

}  // namespace

KernelCost::KernelCost(const ir::Kernel& kernel) {
  struct Scope {
    size_t depth;
    double repeats;
  };
  std::vector<Scope> scopes{{0, 1}};
  for (const Node& node : kernel.nodes) {
    const auto [depth, repeats] = scopes.back();
    by_depth_[std::min(depth, by_depth_.size() - 1)] += repeats * cost_of(node, kernel.nodes);
    if (node.op == Op::kEnd) scopes.pop_back();
    if (node.op == Op::kIf) scopes.push_back({depth, repeats});
    if (node.op == Op::kLoop) {
      const std::optional<int64_t> rounds = constant_rounds(node, kernel.nodes);
      scopes.push_back(rounds ? Scope{depth, repeats * static_cast<double>(*rounds)}
                              : Scope{depth + 1, repeats});
    }
  }
}

double KernelCost::of_group(const gpu::TripCounts& rounds) const {
  double cost = by_depth_.back();
  for (size_t depth = rounds.size(); depth-- > 0;)
    cost = by_depth_[depth] + cost * static_cast<double>(std::max<int64_t>(rounds[depth], 1));
  return cost * ir::kGroupSize;
}

}  // namespace numweft::webgpu
