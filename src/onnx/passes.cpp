// Ordering and pruning a graph's nodes, and finding how long each value lives.

#include <algorithm>
#include <set>

#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

/// Adds what `nodes` read to `read`, and what they define to `defined`.
void survey(const std::vector<Node>& nodes, std::set<ValueId>& read, std::set<ValueId>& defined) {
  for (const Node& node : nodes) {
    read.insert(node.inputs.begin(), node.inputs.end());
    defined.insert(node.outputs.begin(), node.outputs.end());
    survey(node.spelled_out, read, defined);
    for (const auto& [name, body] : node.bodies) {
      read.insert(body.outputs.begin(), body.outputs.end());
      defined.insert(body.inputs.begin(), body.inputs.end());
      survey(body.nodes, read, defined);
    }
  }
}

}  // namespace

std::vector<ValueId> reads_of(const Node& node) {
  std::set<ValueId> read(node.inputs.begin(), node.inputs.end());
  std::set<ValueId> defined{kAbsent};
  survey(node.spelled_out, read, defined);
  for (const auto& [name, body] : node.bodies) {
    read.insert(body.outputs.begin(), body.outputs.end());
    defined.insert(body.inputs.begin(), body.inputs.end());
    survey(body.nodes, read, defined);
  }
  std::erase_if(read, [&](ValueId id) { return defined.contains(id); });
  return {read.begin(), read.end()};
}

void sort_nodes(Graph& graph) {
  const size_t count = graph.nodes.size();
  std::map<ValueId, size_t> producers;
  for (size_t i = 0; i < count; ++i) {
    for (const ValueId id : graph.nodes[i].outputs) producers[id] = i;
  }
  std::vector<std::vector<size_t>> readers(count);
  std::vector<size_t> awaited(count);
  // The earliest node that is ready goes next, so an order that is already right stays.
  std::set<size_t> ready;
  for (size_t i = 0; i < count; ++i) {
    for (const ValueId id : reads_of(graph.nodes[i])) {
      const auto producer = producers.find(id);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.insert(i);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const size_t next = ready.extract(ready.begin()).value();
    sorted.push_back(std::move(graph.nodes[next]));
    for (const size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.insert(reader);
    }
  }
  for (size_t i = 0; i < count; ++i) {
    if (awaited[i] > 0)
      fail<ValueError>("the graph has a cycle, which {} depends on", describe(graph.nodes[i]));
  }
  graph.nodes = std::move(sorted);
}

void drop_idle_nodes(Graph& graph, std::map<ValueId, ValueId>& aliases) {
  const auto resolve = [&](std::vector<ValueId>& ids) {
    for (ValueId& id : ids) {
      if (const auto alias = aliases.find(id); alias != aliases.end()) id = alias->second;
    }
  };
  for (Node& node : graph.nodes) {
    resolve(node.inputs);
    for (auto& [name, body] : node.bodies) drop_idle_nodes(body, aliases);
    if (node.op->type == "Identity" && node.inputs.size() == 1 && node.outputs.size() == 1 &&
        node.outputs[0] != kAbsent)
      aliases[node.outputs[0]] = node.inputs[0];
  }
  resolve(graph.outputs);

  std::set<ValueId> needed(graph.outputs.begin(), graph.outputs.end());
  needed.erase(kAbsent);
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return needed.contains(id); }))
      continue;
    std::ranges::replace_if(
        node->outputs, [&](ValueId id) { return !needed.contains(id); }, kAbsent);
    for (const ValueId id : reads_of(*node)) needed.insert(id);
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

void find_lifetimes(Graph& graph) {
  std::set<ValueId> mortal;
  for (const Node& node : graph.nodes) mortal.insert(node.outputs.begin(), node.outputs.end());
  for (const ValueId id : graph.outputs) mortal.erase(id);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (auto& [name, body] : node->bodies) find_lifetimes(body);
    for (Node& part : node->spelled_out) part.reads = reads_of(part);
    node->reads = reads_of(*node);
    for (const ValueId id : node->reads) {
      if (mortal.erase(id) > 0) node->last_uses.push_back(id);
    }
  }
}

}  // namespace numweft::onnx
