#include "compile/plan.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/interrupts.h"
#include "compile/fused_formulas.h"
#include "core/body_tracer.h"
#include "core/observers.h"
#include "core/transform.h"
#include "core/user_kernels.h"
#include "ops/index/index_operation.h"

namespace numweft::tracing {
namespace {

/// A GPU's scatter would otherwise wait for the check of its indices.
void defer_checks_of_scatters(Program& program) {
  for (Step& step : program.steps) {
    if (step.operation != &kScatter || !backend_of(program, step).capabilities().queues_work)
      continue;
    Selection selection = step.attributes.as<Selection>();
    selection.defers_check = true;
    step.set_attributes(selection);
  }
}

/// What a profile sees of a batch. Its attributes are the work.
const Operation kBatch{.name = "batch",
                       .evaluate = [](const Call& call, std::span<const Tensor> /*results*/) {
                         call.attributes.as<FunctionRef<void()>>()();
                       }};

Program optimized(Program program) {
  defer_checks_of_scatters(program);
  merge_repeats(program);
  drop_dead_steps(program);
  spare_saved_values(program);
  unroll_small_pools(program);
  sum_vector_products(program);
  choose_layouts(program);
  fuse_formulas(program);
  fuse_epilogues(program);
  drop_dead_steps(program);
  rematerialize_late_values(program);
  store_in_reductions(program);
  reuse_input_buffers(program);
  batch_like_steps(program);
  free_unused_formulas();
  return program;
}

}  // namespace

Lifetimes::Lifetimes(const Program& program) {
  std::vector<size_t> batch_of;
  for (const Step& step : program.steps) {
    if (!step.joins_batch) batches.emplace_back(&step, 0);
    batches.back() = {batches.back().data(), &step + 1};
    batch_of.push_back(batches.size() - 1);
  }
  born.resize(batches.size());
  dead.resize(batches.size());
  const Uses uses(program);
  for (int buffer = 0; buffer < std::ssize(program.buffers); ++buffer) {
    const std::vector<int>& readers = uses.readers[buffer];
    const std::vector<int>& writers = uses.writers[buffer];
    const bool is_local = program.buffers[buffer].is_local();
    if (is_local && uses.is_output[buffer]) local_outputs.push_back(buffer);
    if (readers.empty() && writers.empty()) continue;
    if (!is_local || uses.is_output[buffer]) {
      (writers.empty() ? read : written).push_back(buffer);
    } else {
      born[batch_of[writers.front()]].push_back(buffer);
      dead[batch_of[std::max(writers.back(), readers.empty() ? 0 : readers.back())]].push_back(
          buffer);
    }
  }
}

Tensors tensors_at(const Program& program, const std::vector<Place>& places,
                   const Bindings& bindings) {
  Tensors tensors;
  tensors.reserve(places.size());
  for (const auto& [buffer, dtype, layout] : places) {
    const Binding& binding = bindings[buffer];
    tensors.push_back(make_tensor(binding.storage, *program.buffers[buffer].backend, dtype,
                                  {layout.shape, layout.strides, layout.offset + binding.offset}));
  }
  return tensors;
}

std::shared_ptr<Storage> allocate(const Buffer& local) {
  return allocate_tensor("compile", {local.bytes}, uint8, *local.backend).internal().storage;
}

Plan::Plan(Program program, bool fixes_outputs, std::shared_ptr<Scratch> scratch)
    : program_(optimized(std::move(program))),
      lifetimes_(program_),
      extents_(program_.buffers.size()),
      fixed_(program_.buffers.size()) {
  std::set<Backend*> backends;
  for (const Step& step : program_.steps) {
    for (const std::vector<Place>* places : {&step.inputs, &step.results}) {
      for (const auto& [buffer, dtype, layout] : *places) {
        backends.insert(program_.buffers[buffer].backend);
        if (element_count(layout.shape) == 0) continue;
        const Extent reach = extent_of(layout.shape, layout.strides);
        const Extent bytes{(layout.offset + reach.lowest) * itemsize(dtype),
                           (layout.offset + reach.highest + 1) * itemsize(dtype) - 1};
        const Extent before = extents_[buffer].value_or(bytes);
        extents_[buffer] = {std::min(before.lowest, bytes.lowest),
                            std::max(before.highest, bytes.highest)};
      }
    }
  }
  for (size_t i = 0; i < fixed_.size(); ++i) fixed_[i].storage = program_.buffers[i].captured;
  for (const int buffer : fixes_outputs ? lifetimes_.local_outputs : std::vector<int>())
    fixed_[buffer].storage = allocate(program_.buffers[buffer]);
  // One kernel starts sooner by itself. The bodies of loops and branches have graphs of their own,
  // and a user's kernel is launched as the user has said.
  const auto stays_outside = [](const Step& step) {
    return holds_bodies(*step.operation) || step.operation == &kUserKernel;
  };
  if (backends.size() == 1 && program_.steps.size() > 1 &&
      std::ranges::none_of(program_.steps, stays_outside)) {
    if (std::unique_ptr<LaunchGraph> graph = (*backends.begin())->make_graph())
      graph_.emplace(program_, lifetimes_, std::move(graph), std::move(scratch));
  }
}

bool Plan::is_outdated() const {
  const auto was_adopted = [](const Buffer& x) {
    return x.captured && x.captured->adoptions() != x.adoptions;
  };
  return std::ranges::any_of(program_.buffers, was_adopted) ||
         std::ranges::any_of(program_.dependencies,
                             [](const auto& has_changed) { return has_changed(); });
}

bool Plan::bypasses_a_transform() const {
  return std::ranges::any_of(program_.buffers, [](const Buffer& x) {
    if (!x.captured || x.captured->adoptions() == x.adoptions) return false;
    const std::shared_ptr<TensorData> root = x.root.lock();
    if (!root) return false;
    const auto tag = root_of(without_idle_tags("replay", Tensor(root))).tag;
    return tag && !tag->is_spent();
  });
}

bool Plan::draws() const {
  return std::ranges::count(program_.buffers, Buffer::Kind::kFeed, &Buffer::kind) > 0;
}

const char* Plan::obstacle_for(const Tensors& arguments) const {
  if (std::ranges::any_of(program_.slots, [](const SlotUse& use) {
        return use.must_be_empty && use.slot->get();
      })) {
    return "uses a grad that was there before it began";
  }
  struct Span {
    const Backend* backend;
    Extent bytes;
    bool is_written;
  };
  std::vector<Span> spans;
  for (const bool is_written : {true, false}) {
    for (const int i : is_written ? lifetimes_.written : lifetimes_.read) {
      const Buffer& buffer = program_.buffers[i];
      if (!extents_[i] || (buffer.kind != Buffer::Kind::kArgument && !buffer.captured)) continue;
      const auto start = reinterpret_cast<intptr_t>(buffer.captured ? buffer.captured->data()
                                                                    : address_of(arguments[i]));
      spans.push_back({buffer.backend,
                       {start + extents_[i]->lowest, start + extents_[i]->highest},
                       is_written});
    }
    if (spans.empty()) return nullptr;
  }
  std::ranges::sort(spans, {},
                    [](const Span& span) { return std::pair(span.backend, span.bytes.lowest); });
  for (auto span = spans.begin(); span != spans.end(); ++span) {
    for (auto next = span + 1; next != spans.end() && next->backend == span->backend &&
                               next->bytes.lowest <= span->bytes.highest;
         ++next) {
      if (span->is_written || next->is_written)
        return "writes to an array that shares memory with another that it uses";
    }
  }
  return nullptr;
}

std::vector<std::string> Plan::kernels() const {
  std::vector<std::string> lines;
  for (const std::span<const Step> batch : lifetimes_.batches) {
    const Step& step = batch[0];
    std::string& line = lines.emplace_back(step.name);
    for (const Place& result : step.results) {
      line += fmt::format("{} {} {}", &result == step.results.data() ? " ->" : ",", result.dtype,
                          result.layout.shape);
    }
    if (batch.size() > 1) line += fmt::format(", beside {} more like it", batch.size() - 1);
  }
  return lines;
}

Bindings Plan::bind(const Tensors& arguments) const {
  Bindings bindings = fixed_;
  for (size_t i = 0; i < bindings.size(); ++i) {
    const Buffer& buffer = program_.buffers[i];
    if (buffer.kind != Buffer::Kind::kArgument && buffer.kind != Buffer::Kind::kFeed) continue;
    const Tensor given = buffer.feed ? buffer.feed() : arguments[i];
    bindings[i] = {given.internal().storage, given.internal().layout.offset};
  }
  for (const int buffer : lifetimes_.local_outputs) {
    std::shared_ptr<Storage>& storage = bindings[buffer].storage;
    if (!storage) storage = allocate(program_.buffers[buffer]);
    if (storage->has_checks()) storage->set_checks(nullptr);
  }
  for (const int buffer : lifetimes_.written) bindings[buffer].storage->note_write();
  return bindings;
}

void Plan::run_steps(Bindings& bindings) const {
  for (size_t i = 0; i < lifetimes_.batches.size(); ++i) {
    if (i > 0) allow_interruption();
    for (const int buffer : lifetimes_.born[i])
      bindings[buffer].storage = allocate(program_.buffers[buffer]);
    run_batch(lifetimes_.batches[i], bindings);
    for (const int buffer : lifetimes_.dead[i]) bindings[buffer] = {};
  }
}

void Plan::run_batch(std::span<const Step> batch, const Bindings& bindings) const {
  const auto run_step = [&](int64_t i) {
    const Step& step = batch[i];
    evaluate(
        {*step.operation, tensors_at(program_, step.inputs, bindings), step.attributes, step.name},
        tensors_at(program_, step.results, bindings));
  };
  if (batch.size() == 1) return run_step(0);
  const auto run_all = [&] {
    backend_of(program_, batch[0]).side_by_side(std::ssize(batch), run_step);
  };
  if (!is_observed()) return run_all();
  Step all{};
  for (const Step& step : batch) {
    std::ranges::copy(step.inputs, std::back_inserter(all.inputs));
    std::ranges::copy(step.results, std::back_inserter(all.results));
  }
  const FunctionRef<void()> work = run_all;
  evaluate_observed(
      {kBatch, tensors_at(program_, all.inputs, bindings), Attributes(work), batch[0].name},
      tensors_at(program_, all.results, bindings));
}

Tensors Plan::outputs_at(const Bindings& bindings) const {
  Tensors outputs;
  for (const Output& output : program_.outputs) {
    outputs.push_back(tensors_at(program_, {output.place}, bindings)[0]);
    root_of(outputs.back()).writable = output.writable;
  }
  return outputs;
}

Tensors Plan::fixed_outputs() const {
  Tensors outputs = outputs_at(fixed_);
  outputs.resize(outputs.size() - std::ranges::count(program_.slots, true, &SlotUse::is_filled));
  return outputs;
}

Tensors Plan::run(const Tensors& arguments, Repetition* repetition) {
  Bindings bindings = bind(arguments);
  if (!has_run_ && !has_run_.exchange(true)) precompile(program_, bindings);
  if (!graph_ || is_profiled() || !graph_->run(bindings, repetition)) run_steps(bindings);
  Tensors outputs = outputs_at(bindings);
  for (auto use = program_.slots.rbegin(); use != program_.slots.rend(); ++use) {
    use->slot->set(use->is_filled ? std::optional(outputs.back()) : std::nullopt);
    if (use->is_filled) outputs.pop_back();
  }
  return outputs;
}

}  // namespace numweft::tracing
