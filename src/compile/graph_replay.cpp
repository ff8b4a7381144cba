#include <algorithm>

#include "compile/plan.h"
#include "core/index_check.h"
#include "core/observers.h"
#include "ir/arithmetic.h"
#include "primitives/map.h"

namespace numweft::tracing {
namespace {

/// Whether an array of these steps is not where it was. All are, if `before` is empty.
bool has_moved(std::span<const Step> steps, const auto& before, const auto& now) {
  const auto differs = [&](const Place& x) { return before[x.buffer] != now[x.buffer]; };
  return before.empty() || std::ranges::any_of(steps, [&](const Step& step) {
           return std::ranges::any_of(step.inputs, differs) ||
                  std::ranges::any_of(step.results, differs);
         });
}

void move_and_clear(const Tensor& page, const Tensor& copy) {
  // It is never destroyed, as the devices that hold its kernels may be gone by then.
  static const ir::Formula& kMove =
      *new ir::Formula(ir::make_plain_formula("take_bad_indices", {int64}, [](const ir::Values& x) {
        return ir::Values{x[0], ir::like(x[0], 0)};
      }));
  const Dims& shape = page.shape();
  MapTask task{
      &kMove, shape, {Access::of(page, shape), Access::of(copy, shape), Access::of(page, shape)}};
  run_map(backend_of(page), task);
}

}  // namespace

GraphReplay::GraphReplay(const Program& program, const Lifetimes& lifetimes,
                         std::unique_ptr<LaunchGraph> graph, std::shared_ptr<Scratch> scratch)
    : program_(program),
      lifetimes_(lifetimes),
      scratch_(std::move(scratch)),
      memory_(program, lifetimes),
      graph_(std::move(graph)) {}

std::vector<std::shared_ptr<Storage>> GraphReplay::claim_blocks() {
  std::vector<std::shared_ptr<Storage>> claimed;
  for (const int buffer : memory_.largest_locals) {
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

void GraphReplay::capture_batch(size_t batch, const Bindings& bindings) {
  const std::span<const Step> steps = lifetimes_.batches[batch];
  bad_indices_.begin_step(batch);
  const GraphCapture graph_capture(workspaces(), bad_indices_,
                                   /*runs_side_by_side=*/steps.size() > 1);
  const auto capture_step = [&](int64_t i) {
    const Step& step = steps[i];
    const Tensors inputs = tensors_at(program_, step.inputs, bindings);
    const Tensors results = tensors_at(program_, step.results, bindings);
    if (std::ranges::all_of(results, [](const Tensor& x) { return x.size() == 0; })) return;
    step.operation->evaluate({*step.operation, inputs, step.attributes, step.name}, results);
  };
  graph_->capture(batch, [&] {
    steps.size() == 1
        ? capture_step(0)
        : backend_of(program_, steps[0]).side_by_side(std::ssize(steps), capture_step);
  });
}

void GraphReplay::recapture_moved_steps(const Bindings& bindings, const Addresses& now,
                                        const std::vector<std::shared_ptr<Storage>>& blocks) {
  if (now == addresses_) return;
  // If this fails half way, the next replay starts afresh.
  const Addresses before = std::exchange(addresses_, {});
  Bindings all = bindings;
  for (const auto& [buffer, block, offset] : memory_.homes) all[buffer] = {blocks[block], offset};
  for (size_t i = 0; i < lifetimes_.batches.size(); ++i) {
    if (has_moved(lifetimes_.batches[i], before, now)) capture_batch(i, all);
  }
  addresses_ = now;
}

// Changing a kernel of a graph costs about as much as launching it. So a short plan whose arrays
// move at every call does better without its graph.
bool GraphReplay::is_worth_updating(const Addresses& now) {
  constexpr size_t kLongPlan = 12;
  const size_t count = lifetimes_.batches.size();
  if (count >= kLongPlan || addresses_.empty() || bad_indices_.spares_a_wait) return true;
  if (std::exchange(previous_, now) == now) return true;
  const size_t moved = std::ranges::count_if(lifetimes_.batches, [&](std::span<const Step> batch) {
    return has_moved(batch, addresses_, now);
  });
  return moved == 0 || 2 * moved + 2 < count;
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
  std::ranges::move(bad_indices_.snapshot(
                        [](const Tensor& page, const Tensor& copy) { move_and_clear(page, copy); }),
                    std::back_inserter(added));
  if (lists.empty() && added.empty()) return;
  const std::shared_ptr<const IndexChecks> all =
      joined_checks(lists.empty() ? nullptr : lists[0], added);
  for (const int buffer : lifetimes_.written) bindings[buffer].storage->set_checks(all);
}

bool GraphReplay::run(Bindings& bindings, Repetition* repetition) {
  Addresses now;
  now.reserve(bindings.size());
  for (const Binding& binding : bindings)
    now.emplace_back(binding.storage ? binding.storage->data() : nullptr, binding.offset);
  const std::lock_guard lock(scratch_->mutex);
  if (repetition == nullptr && !is_worth_updating(now)) return false;
  const ToolRange range("graph");
  const std::vector<std::shared_ptr<Storage>> blocks = claim_blocks();
  const size_t inherited = workspaces().size();
  recapture_moved_steps(bindings, now, blocks);
  // A new plan that has outgrown the workspaces replaces them, or each size would add its own.
  if (!std::exchange(has_been_captured_, true) && inherited > 0 &&
      workspaces().size() > inherited) {
    workspaces().clear();
    replacements_ = ++scratch_->replacements;
    addresses_.clear();
    recapture_moved_steps(bindings, now, blocks);
  }
  std::vector<Storage*> read;
  std::vector<Storage*> written;
  for (const int buffer : lifetimes_.read) read.push_back(bindings[buffer].storage.get());
  for (const int buffer : lifetimes_.written) written.push_back(bindings[buffer].storage.get());
  for (const std::shared_ptr<Storage>& block : blocks) written.push_back(block.get());
  for (const GraphCapture::Workspace& workspace : workspaces())
    written.push_back(workspace.storage.get());
  bad_indices_.list_storages(written);
  if (repetition != nullptr && repetition->goes_on != nullptr)
    graph_->repeat_while(*repetition->goes_on, bad_indices_.used_slots());
  graph_->launch(read, written);
  // The caller gets its turn now and then, to allow an interruption.
  constexpr int kMostTurns = 256;
  const bool repeats = repetition != nullptr && bad_indices_.keeps_reports();
  for (int turn = 1; repeats && turn < kMostTurns && repetition->turns > 1;
       ++turn, --repetition->turns)
    graph_->launch(read, written);
  pass_checks_on(bindings);
  return true;
}

}  // namespace numweft::tracing
