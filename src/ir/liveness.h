#pragma once

#include <vector>

#include "ir/node.h"

namespace numweft::ir {

/// For each node, whether it is live: it is one of `results`, it has an effect, or a live node
/// reads it. A node flagged in `is_given` has its value from elsewhere, and so reads nothing.
inline std::vector<bool> liveness(const Nodes& nodes, const std::vector<int>& results,
                                  const std::vector<bool>& is_given = {}) {
  std::vector<bool> is_live(nodes.size());
  for (const int id : results) is_live[id] = true;
  for (size_t id = nodes.size(); id-- > 0;) {
    if (has_effect(nodes[id].op)) is_live[id] = true;
    if (!is_live[id] || (!is_given.empty() && is_given[id])) continue;
    for (const int arg : nodes[id].args) is_live[arg] = true;
  }
  return is_live;
}

}  // namespace numweft::ir
