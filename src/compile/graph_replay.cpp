#include <algorithm>
#include <map>

#include "compile/plan.h"
#include "core/index_check.h"
#include "core/observers.h"

namespace numweft::tracing {

GraphReplay::GraphReplay(const Program& program, const Lifetimes& lifetimes,
                         std::unique_ptr<LaunchGraph> graph, std::shared_ptr<Scratch> scratch)
    : program_(program),
      lifetimes_(lifetimes),
      scratch_(std::move(scratch)),
      graph_(std::move(graph)) {
  plan_memory();
}

// The largest choose first. In the order of the steps, a small local that lives long would keep a
// large block from the next that needs it.
void GraphReplay::plan_memory() {
  struct Local {
    int buffer;
    size_t born;
  };
  std::vector<Local> locals;
  std::vector<size_t> last_step(program_.buffers.size());
  for (size_t step = 0; step < program_.steps.size(); ++step) {
    for (const int buffer : lifetimes_.born[step]) locals.push_back({buffer, step});
    for (const int buffer : lifetimes_.dead[step]) last_step[buffer] = step;
  }
  std::ranges::stable_sort(locals, std::greater(),
                           [&](const Local& x) { return program_.buffers[x.buffer].bytes; });
  // For each block, from the last step of each of its stays to the first.
  std::vector<std::map<size_t, size_t>> stays;
  for (const Local& local : locals) {
    const size_t last = last_step[local.buffer];
    auto block = static_cast<size_t>(
        std::ranges::find_if(stays,
                             [&](const auto& taken) {
                               const auto next = taken.lower_bound(local.born);
                               return next == taken.end() || next->second > last;
                             }) -
        stays.begin());
    if (block == stays.size()) {
      stays.emplace_back();
      largest_locals_.push_back(local.buffer);
    }
    stays[block].emplace(last, local.born);
    locals_.emplace_back(local.buffer, block);
  }
}

std::vector<std::shared_ptr<Storage>> GraphReplay::claim_blocks() {
  std::vector<std::shared_ptr<Storage>> claimed;
  for (const int buffer : largest_locals_) {
    const Buffer& local = program_.buffers[buffer];
    std::vector<Scratch::Block>& blocks = scratch_->blocks[local.backend];
    blocks.resize(std::max(blocks.size(), claimed.size() + 1));
    Scratch::Block& block = blocks[claimed.size()];
    if (!block.storage || block.bytes < local.bytes) {
      if (block.storage) ++scratch_->replacements;
      // The old one goes first, so that the two need not fit together.
      block = {};
      block = {allocate(local), local.bytes};
    }
    claimed.push_back(block.storage);
  }
  if (std::exchange(replacements_, scratch_->replacements) != scratch_->replacements)
    addresses_.clear();
  return claimed;
}

std::vector<GraphCapture::Workspace>& GraphReplay::workspaces() const {
  return scratch_->workspaces[program_.buffers[program_.steps[0].results[0].buffer].backend];
}

void GraphReplay::recapture_moved_steps(const Bindings& bindings,
                                        const std::vector<std::shared_ptr<Storage>>& blocks) {
  // If this fails half way, the next replay starts afresh.
  const auto before = std::exchange(addresses_, {});
  decltype(addresses_) now;
  for (const Binding& binding : bindings)
    now.emplace_back(binding.storage ? binding.storage->data() : nullptr, binding.offset);
  if (now != before) {
    Bindings all = bindings;
    for (const auto& [buffer, block] : locals_) all[buffer] = {blocks[block]};
    const auto has_moved = [&](const Place& x) {
      return before.empty() || before[x.buffer] != now[x.buffer];
    };
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const Step& step = program_.steps[i];
      if (std::ranges::none_of(step.inputs, has_moved) &&
          std::ranges::none_of(step.results, has_moved))
        continue;
      const Tensors inputs = tensors_at(program_, step.inputs, all);
      const Tensors results = tensors_at(program_, step.results, all);
      if (std::ranges::all_of(results, [](const Tensor& x) { return x.size() == 0; })) continue;
      bad_indices_.begin_step(i);
      const GraphCapture graph_capture(workspaces(), bad_indices_);
      graph_->capture(i, [&] {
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
  std::ranges::move(bad_indices_.snapshot(), std::back_inserter(added));
  if (lists.empty() && added.empty()) return;
  const std::shared_ptr<const IndexChecks> all =
      joined_checks(lists.empty() ? nullptr : lists[0], added);
  for (const int buffer : lifetimes_.written) bindings[buffer].storage->set_checks(all);
}

void GraphReplay::run(Bindings& bindings) {
  const ToolRange range("graph");
  const std::lock_guard lock(scratch_->mutex);
  const std::vector<std::shared_ptr<Storage>> blocks = claim_blocks();
  const size_t inherited = workspaces().size();
  recapture_moved_steps(bindings, blocks);
  // A new plan that has outgrown the workspaces replaces them, or each size would add its own.
  if (!std::exchange(has_been_captured_, true) && inherited > 0 &&
      workspaces().size() > inherited) {
    workspaces().clear();
    replacements_ = ++scratch_->replacements;
    addresses_.clear();
    recapture_moved_steps(bindings, blocks);
  }
  std::vector<Storage*> read;
  std::vector<Storage*> written;
  for (const int buffer : lifetimes_.read) read.push_back(bindings[buffer].storage.get());
  for (const int buffer : lifetimes_.written) written.push_back(bindings[buffer].storage.get());
  for (const std::shared_ptr<Storage>& block : blocks) written.push_back(block.get());
  for (const GraphCapture::Workspace& workspace : workspaces())
    written.push_back(workspace.storage.get());
  bad_indices_.list_storages(written);
  graph_->launch(read, written);
  pass_checks_on(bindings);
}

}  // namespace numweft::tracing
