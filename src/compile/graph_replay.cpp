#include <algorithm>
#include <map>

#include "compile/plan.h"
#include "core/index_check.h"
#include "core/observers.h"

namespace numweft::tracing {

GraphReplay::GraphReplay(const Program& program, const Lifetimes& lifetimes,
                         std::unique_ptr<LaunchGraph> graph)
    : program_(program),
      lifetimes_(lifetimes),

      graph_(std::move(graph)) {
  plan_memory();
}

void GraphReplay::plan_memory() {
  std::vector<Buffer> blocks;
  std::multimap<int64_t, size_t> free_blocks;
  std::map<int, size_t> block_of;
  for (size_t step = 0; step < program_.steps.size(); ++step) {
    for (const int buffer : lifetimes_.born[step]) {
      const int64_t bytes = program_.buffers[buffer].bytes;
      // The smallest that is large enough, or else the largest, which grows.
      auto block = free_blocks.lower_bound(bytes);
      if (block == free_blocks.end() && !free_blocks.empty()) --block;
      if (block == free_blocks.end()) blocks.push_back(program_.buffers[buffer]);
      const size_t chosen =
          block == free_blocks.end() ? blocks.size() - 1 : free_blocks.extract(block).mapped();
      blocks[chosen].bytes = std::max(blocks[chosen].bytes, bytes);
      block_of[buffer] = chosen;
    }
    for (const int buffer : lifetimes_.dead[step])
      free_blocks.emplace(blocks[block_of[buffer]].bytes, block_of[buffer]);
  }
  std::ranges::transform(blocks, std::back_inserter(blocks_), allocate);
  for (const auto& [buffer, block] : block_of)
    locals_.emplace_back(buffer, Binding{blocks_[block]});
}

void GraphReplay::rehearse_moved_steps(Bindings& bindings) {
  // If this fails half way, the next replay starts afresh.
  const auto before = std::exchange(addresses_, {});
  decltype(addresses_) now;
  for (const Binding& binding : bindings)
    now.emplace_back(binding.storage ? binding.storage->data() : nullptr, binding.offset);
  if (now != before) {
    for (const auto& [buffer, binding] : locals_) bindings[buffer] = binding;
    const auto has_moved = [&](const Place& x) {
      return before.empty() || before[x.buffer] != now[x.buffer];
    };
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const Step& step = program_.steps[i];
      if (std::ranges::none_of(step.inputs, has_moved) &&
          std::ranges::none_of(step.results, has_moved))
        continue;
      const Tensors inputs = tensors_at(program_, step.inputs, bindings);
      const Tensors results = tensors_at(program_, step.results, bindings);
      if (std::ranges::all_of(results, [](const Tensor& x) { return x.size() == 0; })) continue;
      offenders_.begin_step(i);
      const Rehearsal rehearsal(workspaces_, offenders_);
      graph_->rehearse(i, [&] {
        step.operation->evaluate({*step.operation, inputs, step.attributes, step.name}, results);
      });
    }
  }
  addresses_ = std::move(now);
}

// All that the graph writes shares one list, so in a loop there is seldom more than one to merge.
void GraphReplay::pass_checks_on(const Bindings& bindings) const {
  std::vector<std::shared_ptr<const IndexChecks>> lists;
  for (const std::vector<int>* buffers : {&lifetimes_.written, &lifetimes_.read}) {
    for (const int buffer : *buffers) {
      const Storage& storage = *bindings[buffer].storage;
      const auto list = storage.has_checks() ? storage.checks() : nullptr;
      if (list && std::ranges::count(lists, list) == 0) lists.push_back(list);
    }
  }
  IndexChecks added;
  for (size_t i = 1; i < lists.size(); ++i)
    added.insert(added.end(), lists[i]->begin(), lists[i]->end());
  std::ranges::move(offenders_.snapshot(), std::back_inserter(added));
  if (lists.empty() && added.empty()) return;
  const std::shared_ptr<const IndexChecks> all =
      joined_checks(lists.empty() ? nullptr : lists[0], added);
  for (const int buffer : lifetimes_.written) bindings[buffer].storage->set_checks(all);
}

void GraphReplay::run(Bindings& bindings) {
  const ToolRange range("graph");
  const std::lock_guard lock(mutex_);
  rehearse_moved_steps(bindings);
  std::vector<Storage*> read;
  std::vector<Storage*> written;
  for (const int buffer : lifetimes_.read) read.push_back(bindings[buffer].storage.get());
  for (const int buffer : lifetimes_.written) written.push_back(bindings[buffer].storage.get());
  for (const std::shared_ptr<Storage>& block : blocks_) written.push_back(block.get());
  for (const Rehearsal::Workspace& workspace : workspaces_)
    written.push_back(workspace.storage.get());
  offenders_.list_storages(written);
  graph_->launch(read, written);
  pass_checks_on(bindings);
}

}  // namespace numweft::tracing
