// A GPU's compiler takes a tenth of a second or so over each new kernel, on one core. A plan knows
// its fused kernels beforehand, so it compiles them on all cores at once.

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/host_threads.h"
#include "compile/plan.h"
#include "compile/symbolic_storage.h"
#include "core/dry_run.h"
#include "nn/conv_operation.h"
#include "ops/elementwise/map_operation.h"
#include "ops/reduce/reduce_operation.h"

namespace numweft::tracing {
namespace {

bool is_same_convolution(const Step& a, const Step& b) {
  const auto lie_alike = [](const Place& x, const Place& y) {
    return x.dtype == y.dtype && x.layout.shape == y.layout.shape &&
           x.layout.strides == y.layout.strides;
  };
  return a.operation == b.operation && a.attributes.equals(b.attributes) &&
         std::ranges::equal(a.inputs, b.inputs, lie_alike);
}

/// The first step of each fused formula and of each convolution on a GPU. These heed a dry run.
std::vector<const Step*> fused_steps(const Program& program) {
  std::set<const ir::Formula*> seen;
  std::vector<const Step*> steps;
  for (const Step& step : program.steps) {
    const bool is_portable =
        step.operation == &kMap || step.operation == &kRows || step.operation == &kReduce;
    const auto is_empty = [](const Place& x) { return element_count(x.layout.shape) == 0; };
    const auto is_new = [&] {
      if (is_portable) return step.fused && seen.insert(step.fused.get()).second;
      return step.operation == &nn::kConv && std::ranges::none_of(steps, [&](const Step* other) {
               return is_same_convolution(step, *other);
             });
    };
    if (!step.results.empty() && std::ranges::none_of(step.results, is_empty) &&
        program.buffers[step.results[0].buffer].backend->capabilities().queues_work && is_new())
      steps.push_back(&step);
  }
  return steps;
}

/// Bindings without memory, which are aligned as these are, since that may pick the kernel.
Bindings stand_ins_for(Bindings bindings) {
  constexpr uintptr_t kAlignment = 256;
  for (size_t i = 0; i < bindings.size(); ++i) {
    std::shared_ptr<Storage>& storage = bindings[i].storage;
    const uintptr_t low = storage ? reinterpret_cast<uintptr_t>(storage->data()) % kAlignment : 0;
    storage = std::make_shared<SymbolicStorage>(((i + 1) << 40) + low, 0, static_cast<int>(i));
  }
  return bindings;
}

}  // namespace

void precompile(const Program& program, const Bindings& bindings) {
  const std::vector<const Step*> steps = fused_steps(program);
  if (steps.size() < 2) return;
  const Bindings stand_ins = stand_ins_for(bindings);
  run_on_host_threads(std::ssize(steps), 1, [&](int64_t first, int64_t last) {
    const DryRun dry_run;
    for (int64_t i = first; i < last; ++i) {
      const Step& step = *steps[i];
      const Tensors inputs = tensors_at(program, step.inputs, stand_ins);
      try {
        step.operation->evaluate({*step.operation, inputs, step.attributes, step.name},
                                 tensors_at(program, step.results, stand_ins));
      } catch (const MemoryError&) {
        // The workspaces of many steps may not fit at once. The rest are compiled when they run.
        return;
      }
    }
  });
}

}  // namespace numweft::tracing
